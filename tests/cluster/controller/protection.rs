//! Every way in which a protected instance might come to be deleted.

use anyhow::ensure;
use serde_json::json;
use service_catalog::api::{API_VERSION, PROTECTION_LABEL};
use xtask::harness::{Catalog, Manager, Pod, broker::reply, eventually};

use super::{Team, delete_instances_crd};
use crate::fixture::{binary, expect, tool};

#[test]
fn a_protected_instance_reaches_no_broker_with_a_delete() {
    let Catalog { mut plane, pod } = Catalog::start(binary(), json!({})).unwrap();
    plane.start_controllers("namespace,garbagecollector").unwrap();
    let plane = &plane;
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    team.govern(json!({"protect": [{}]}));
    pod.wait_for_cache("CatalogPolicy", 1).unwrap();
    let broker = team.broker("db");
    let manifest = "apiVersion: servicecatalog.k8s.io/v1beta1\nkind: ServiceInstance\n\
        metadata: {name: a, labels: {}}\nspec: {serviceClassName: db, servicePlanName: db}";
    let kubectl = |command: &str| {
        let arguments: Vec<_> = command.split(' ').chain(["-n", "team"]).collect();
        plane.kubectl(&arguments, manifest)
    };
    let refused = |command: &str, words: &str| {
        let said = kubectl(command).unwrap_err().to_string();
        assert!(said.contains(words), "{command}: {said}");
    };
    kubectl("apply -f -").unwrap();
    team.wait_for("ServiceInstance", "a", "ProvisionedSuccessfully");
    for command in ["apply -f -", "replace -f -", "apply --server-side -f -"] {
        kubectl(command).unwrap();
        refused("delete serviceinstance a", "kubectl label");
    }
    refused("delete serviceinstances --all", "protected");
    refused(
        "delete --raw /apis/servicecatalog.k8s.io/v1beta1/namespaces/team/serviceinstances",
        "protected",
    );
    refused("delete namespace team", "protected");
    let cleaner = "cleaner --service-catalog-namespace=catalog --controller-manager-deployment= \
        --webhook-configurations=catalog-catalog-webhook";
    assert!(expect(1, tool(plane, cleaner)).contains("(protected from deletion)"));

    let owner = plane
        .api
        .post("/api/v1/namespaces/team/configmaps", json!({"metadata": {"name": "owner"}}));
    let uid = owner.unwrap().ok().unwrap()["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid});
    team.patch("ServiceInstance", "a", json!({"metadata": {"ownerReferences": [owner]}}));
    let denials = || pod.metric("service_catalog_reviews_total", &[r#"kind="Protected""#]).unwrap();
    let before = denials();
    kubectl("delete configmap owner").unwrap();
    eventually("the garbage collector has tried", || {
        ensure!(denials() > before);
        Ok(())
    })
    .unwrap();
    team.patch("ServiceInstance", "a", json!({"metadata": {"ownerReferences": null}}));

    drop(pod);
    refused("delete serviceinstance a", "failed calling webhook");
    plane.namespace("empty").unwrap();
    kubectl("delete namespace empty").unwrap();
    kubectl("delete namespace team --wait=false").unwrap();
    eventually("the namespace's controller has tried", || {
        ensure!(plane.api.get("/api/v1/namespaces/team")?.text.contains("validating.protection"));
        Ok(())
    })
    .unwrap();
    assert!(team.get("ServiceInstance", "a")["metadata"]["deletionTimestamp"].is_null());

    let pod = Pod::start(plane, binary(), plane.webhook_port, &[]).unwrap();
    pod.wait_until_ready().unwrap();
    delete_instances_crd(plane);
    team.wait_for("ServiceInstance", "a", "DeletionPrevented");
    assert_eq!(broker.calls("DELETE").len(), 0);
}

#[test]
fn it_goes_once_its_label_is_removed() {
    let Catalog { plane, pod } = &Catalog::start(binary(), json!({})).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    team.govern(json!({"protect": [{}]}));
    pod.wait_for_cache("CatalogPolicy", 1).unwrap();
    let broker = team.broker("db");
    team.order("a", "db");
    team.wait_for("ServiceInstance", "a", "ProvisionedSuccessfully");
    assert!(plane.api.delete(&team.path("ServiceInstance", "a")).unwrap().code >= 400);
    let unlabel =
        ["label", "-n", "team", "serviceinstance", "a", "servicecatalog.k8s.io/prevent-deletion-"];
    plane.kubectl(&unlabel, "").unwrap();
    team.delete("ServiceInstance", "a");
    team.wait_until_gone("ServiceInstance", "a");
    assert_eq!(broker.held(), 0);
}

#[test]
fn a_policy_reaches_what_runs_however_it_comes_to_match() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let [shop, later] = ["shop", "later"].map(|name| Team::new(plane, name));
    let broker = shop.example_broker("ClusterServiceBroker");
    let chart = shop.chart();
    for (team, release, plan) in [(shop, "a", "large"), (shop, "b", "small"), (later, "c", "large")]
    {
        team.helm(&format!("install {release} {chart} --wait --set plan={plan}")).unwrap();
    }
    let is_protected = |team: Team, name| {
        ["ServiceInstance", "ServiceBinding"]
            .map(|kind| team.get(kind, name)["metadata"]["labels"][PROTECTION_LABEL] == "true")
    };
    let wait = |team, name| {
        eventually("both are protected", || {
            ensure!(is_protected(team, name) == [true; 2]);
            Ok(())
        })
        .unwrap()
    };
    shop.kubectl("label namespace shop tier=production", "").unwrap();
    shop.govern(json!({"namespaceSelector": {"matchLabels": {"tier": "production"}}, "protect": [{"plans": ["plan-3"]}]}));
    wait(shop, "a");
    assert_eq!([is_protected(shop, "b"), is_protected(later, "c")], [[false; 2]; 2]);

    shop.helm("uninstall a").unwrap_err();
    shop.helm("rollback a 1").unwrap();
    shop.helm(&format!("upgrade a {chart} --wait")).unwrap();
    assert_eq!(broker.calls("DELETE").len(), 0);

    shop.kubectl(&format!("label servicebinding/a serviceinstance/a {PROTECTION_LABEL}-"), "")
        .unwrap();
    shop.helm(&format!("upgrade b {chart} --wait --set plan=large")).unwrap();
    wait(shop, "b");
    shop.kubectl("label namespace later tier=production", "").unwrap();
    wait(later, "c");
    assert_eq!(is_protected(shop, "a"), [false; 2]);

    broker.script(|_| Some(reply(400, &json!({}))));
    shop.helm(&format!("install refused {chart} --rollback-on-failure")).unwrap_err();
    shop.wait_until_gone("ServiceInstance", "refused");
    broker.script(|_| None);
    shop.helm(&format!("install refused {chart} --wait")).unwrap();

    // Nobody manages the label, so a manifest can set it with no conflict.
    let lifted = json!({"apiVersion": API_VERSION, "kind": "ServiceBinding", "metadata": {"name": "c", "labels": {PROTECTION_LABEL: "false"}}});
    later.kubectl("apply --server-side -f -", &lifted.to_string()).unwrap();
    assert_eq!(is_protected(later, "c"), [true, false]);

    let blocked = Team::new(plane, "blocked");
    blocked.helm(&format!("install d {chart} --wait")).unwrap();
    let rule = "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: frozen}, \
        spec: {validations: [{expression: 'false'}], matchConstraints: {resourceRules: \
        [{apiGroups: ['*'], apiVersions: ['*'], operations: [UPDATE], resources: [serviceinstances]}]}}}\n---\n\
        {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: frozen}, \
        spec: {policyName: frozen, validationActions: [Deny]}}";
    blocked.kubectl("create -f -", &format!("---\n{rule}")).unwrap();
    eventually("the rule holds", || {
        ensure!(blocked.kubectl("label serviceinstance d a=b --dry-run=server", "").is_err());
        Ok(())
    })
    .unwrap();
    blocked.kubectl("label namespace blocked tier=production", "").unwrap();
    blocked.wait_for_event("ErrorProtecting", 1);
    assert!(expect(1, tool(plane, "status")).contains("blocked/d should be protected"));
    assert!(expect(1, tool(plane, "audit --strict")).contains("a policy should protect it"));
}
