//! The commands of the README and of `docs/walkthrough.md`, as a tenant with the built-in `edit` role.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;
use xtask::{
    harness::{
        Catalog, ControlPlane, Manager, Pod,
        broker::{Broker, example_catalog},
        eventually, output, tools,
    },
    repo,
};

use super::{Team, catalog_for_tenants};
use crate::fixture::binary;

/// Runs a script in the checkout, and returns its standard output.
fn run(plane: &ControlPlane, kubeconfig: &Path, script: &str) -> anyhow::Result<String> {
    let mut shell = plane.isolated("/bin/sh");
    shell.args(["-ec", script]).current_dir(repo(""));
    output(shell.env("PATH", plane.search_path(binary())?).env("KUBECONFIG", kubeconfig), "")
}

/// The blocks of a page that are in one language.
fn blocks<'p>(page: &'p str, language: &str) -> Vec<&'p str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

impl Team<'_> {
    /// [`Self::tenant`] with the role `edit`, once that has gathered the catalog's rules.
    pub(super) fn editor(self) -> PathBuf {
        let kubeconfig = self.tenant("edit");
        let probe =
            "kubectl auth can-i create deployments && kubectl auth can-i create servicebindings";
        eventually("the role has its rules", || run(self.plane, &kubeconfig, probe)).unwrap();
        kubeconfig
    }
}

#[test]
fn the_readme_leads_from_the_install_to_a_deletion() {
    let readme = fs::read_to_string(repo("README.md")).unwrap();
    let script = |with| *blocks(&readme, "sh").iter().find(|block| block.contains(with)).unwrap();
    let mut plane = ControlPlane::start(&tools::KUBERNETES).unwrap();
    plane.start_controllers("clusterrole-aggregation").unwrap();
    let (plane, admin) = (&plane, &plane.kubeconfig());
    // There is no node, so the harness plays the image and the pods.
    let install = &script("helm install")[script("helm install").find("helm install").unwrap()..];
    let service = format!("type=ExternalName,externalName=localhost,port={}", plane.webhook_port);
    let service: Vec<_> =
        service.split(',').map(|value| format!("--set webhook.service.{value}")).collect();
    run(plane, admin, &install.replace("--wait", &service.join(" "))).unwrap();
    let pod = Pod::start(plane, binary(), plane.webhook_port, &[]).unwrap();
    pod.wait_until_ready().unwrap();
    plane.wait_for_webhooks().unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let broker = Broker::start(example_catalog().unwrap()).unwrap();
    run(
        plane,
        admin,
        &script("ClusterServiceBroker").replace("https://broker.example.com", &broker.url),
    )
    .unwrap();
    pod.wait_for_cache("ClusterServicePlan", 3).unwrap();

    let team = Team::new(plane, "shop");
    let tenant = team.editor();
    let transcripts =
        blocks(&readme, "console").into_iter().filter(|block| block.starts_with("$ kubectl"));
    for step in format!("\n{}", transcripts.collect::<String>()).split("\n$ ").skip(1) {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        assert_eq!(run(plane, &tenant, command).unwrap().trim_end(), shown.trim_end(), "{command}");
        if command.contains("set env") {
            let shown = team.kubectl("get deployment shop -o yaml", "").unwrap();
            assert!(shown.contains("name: DB_PASSWORD"), "{shown}");
        }
    }
    assert_eq!((broker.calls("PUT").len(), broker.held()), (3, 0));
}

#[test]
fn a_tenant_can_follow_the_walkthrough() {
    let Catalog { plane, pod } = &catalog_for_tenants();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "shop");
    let broker = team.example_broker("ClusterServiceBroker");
    pod.wait_for_cache("ClusterServicePlan", 3).unwrap();
    let tenant = team.editor();

    let page = fs::read_to_string(repo("docs/walkthrough.md")).unwrap();
    let said: String =
        blocks(&page, "sh").iter().map(|block| run(plane, &tenant, block).unwrap()).collect();
    for words in
        ["storageGiB", "Keys: password", "deployment.apps/shop env updated", "240.00 EUR/month"]
    {
        assert!(said.contains(words), "{words}: {said}");
    }
    assert_eq!((broker.calls("PATCH").len(), broker.held()), (1, 0));
}

#[test]
fn the_recipes_work() {
    let Catalog { mut plane, pod } = Catalog::start(binary(), json!({})).unwrap();
    plane.start_controllers("garbagecollector").unwrap();
    let (plane, admin) = (&plane, &plane.kubeconfig());
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let [shop, orders] = ["shop", "orders"].map(|name| Team::new(plane, name));
    let broker = shop.example_broker("ClusterServiceBroker");
    pod.wait_for_cache("ClusterServicePlan", 3).unwrap();
    let page = fs::read_to_string(repo("docs/recipes.md")).unwrap();
    let [attach, relocate, keep_secret] = blocks(&page, "sh")[..] else { panic!("three recipes") };
    run(plane, admin, &format!("{attach}\n{relocate}")).unwrap();
    run(plane, admin, "kubectl catalog -n orders bind shop-db --wait").unwrap();
    run(plane, admin, keep_secret).unwrap();

    assert_eq!(shop.get("ServiceInstance", "shop-db")["code"], 404);
    assert_eq!(orders.get("ServiceInstance", "shop-db")["spec"]["externalID"], "legacy-db-17");
    assert_eq!(orders.get("ServiceBinding", "shop-db")["code"], 404);
    let secret = orders.get("Secret", "shop-db");
    assert!(
        secret["data"]["password"].is_string() && secret["metadata"]["ownerReferences"].is_null()
    );
    assert_eq!((broker.calls("DELETE").len(), broker.held()), (0, 2));

    // The page on credentials has whole manifests too.
    let page = fs::read_to_string(repo("docs/credentials.md")).unwrap();
    for manifest in blocks(&page, "yaml")
        .iter()
        .filter(|block| block.contains("apiVersion: servicecatalog.k8s.io/v1beta1\n"))
    {
        shop.kubectl("apply --dry-run=server -f -", manifest).unwrap();
    }
}
