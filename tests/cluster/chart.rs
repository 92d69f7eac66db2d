use std::{collections::BTreeSet, fs, process::Command};

use anyhow::ensure;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use service_catalog::{controller, webhook};
use xtask::harness::{CRDS, ControlPlane, Pod, WEBHOOK, eventually, output, pki::Ca, tools};

use crate::fixture::{binary, documents, shared};

fn render(helm: &tools::Package, settings: &str) -> anyhow::Result<String> {
    let mut command = Command::new(helm.program("helm")?);
    output(
        command
            .args(["template", "catalog", "--namespace=catalog", "--skip-tests", "--set", settings])
            .arg(xtask::repo("charts/catalog")),
        "",
    )
}

const EVERYTHING: &str = "networkPolicy.enabled=true,networkPolicy.metricsFrom[0].podSelector.matchLabels.a=b,\
    monitoring.serviceMonitor.enabled=true,monitoring.prometheusRule.enabled=true,monitoring.dashboard.enabled=true,\
    userRoles.catalogReaders={system:authenticated},certificates.clientCA.configMap=clients,\
    controllerManager.replicas=2,backup.enabled=true,backup.volume.persistentVolumeClaim.claimName=c,\
    webhook.hostNetwork=true,webhook.strategy.type=Recreate,webhook.parameterSchema=off,tolerations[0].operator=Exists";

#[test]
fn rendering_is_the_same_every_time_and_has_no_hook() {
    let first = render(&tools::HELM, EVERYTHING).unwrap();
    assert_eq!(first, render(&tools::HELM, EVERYTHING).unwrap());
    let objects =
        |yaml: &str| documents(yaml).iter().map(Value::to_string).collect::<BTreeSet<_>>();
    assert_eq!(objects(&first), objects(&render(&tools::HELM_3, EVERYTHING).unwrap()));
    assert!(
        !first.contains("helm.sh/hook")
            && !first.contains("caBundle: \"")
            && !first.contains("PRIVATE KEY")
    );
    assert!(
        first.contains("--leader-election-namespace=catalog")
            && first.contains("--parameter-schema=off")
    );

    let built_in = |object: &&Value| object["apiVersion"] != "monitoring.coreos.com/v1";
    let list = json!({
        "apiVersion": "v1",
        "kind": "List",
        "items": documents(&first).iter().filter(built_in).collect::<Vec<_>>(),
    });
    let renamed = list.to_string().replace("catalog-catalog", "other");
    shared().plane.kubectl(&["apply", "--dry-run=server", "-f", "-"], &renamed).unwrap();
}

#[test]
fn mistakes_in_values_are_named() {
    for (settings, words) in [
        ("webhook.replica=3", "replica"),
        ("certificates.managed.caLifetime=365d", "caLifetime"),
        ("webhook.image.repository=registry.example.com:5000/catalog:1", "repository"),
        ("certificates.mode=self", "mode"),
        ("webhook.timeoutSeconds=31", "timeoutSeconds"),
        ("webhook.port=8081", "must differ"),
        ("backup.enabled=true", "needs backup.volume"),
        ("certificates.existingSecret.name=a", "only with certificates.mode"),
        ("certificates.mode=existingSecret,certificates.existingSecret.name=a", "caBundle"),
    ] {
        assert!(
            render(&tools::HELM, settings).is_err_and(|error| error.to_string().contains(words)),
            "{settings}"
        );
    }
}

#[test]
fn pods_pass_the_restricted_level() {
    let plane = &shared().plane;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    plane
        .api
        .post("/api/v1/namespaces", json!({"metadata": {"name": "restricted", "labels": labels}}))
        .unwrap()
        .ok()
        .unwrap();
    let mut workloads = documents(&render(&tools::HELM, "certificates.mode=certManager").unwrap());
    workloads.retain(|object| object["spec"]["template"].is_object());
    assert_eq!(workloads.len(), 2);
    for mut pod in workloads.into_iter().map(|mut workload| workload["spec"]["template"].take()) {
        pod["metadata"]["name"] = "trial".into();
        plane
            .api
            .post(
                "/api/v1/namespaces/restricted/serviceaccounts",
                json!({"metadata": {"name": pod["spec"]["serviceAccountName"]}}),
            )
            .unwrap();
        let create = |pod: &Value| {
            plane.api.post("/api/v1/namespaces/restricted/pods?dryRun=All", pod).unwrap()
        };
        create(&pod).ok().unwrap();
        pod["spec"]["securityContext"].take();
        assert!(create(&pod).text.contains("violates PodSecurity"));
    }
}

#[test]
fn the_webhook_may_do_only_what_it_needs() {
    let may = |what: &str| {
        let arguments = format!(
            "auth can-i --as=system:serviceaccount:catalog:service-catalog-webhook -n catalog {what}"
        );
        shared().plane.kubectl(&arguments.split(' ').collect::<Vec<_>>(), "").is_ok()
    };
    assert!(may("update secrets/catalog-catalog-webhook-ca") && may("list crds"));
    for what in [
        "get secrets/other",
        "list secrets",
        "create secrets",
        "patch validatingwebhookconfigurations/other",
        "create mutatingwebhookconfigurations",
        "update serviceinstances",
        "watch crds",
        "patch crds",
        "list clusterservicebrokers",
    ] {
        assert!(!may(what), "{what}");
    }
}

#[test]
fn alerts_and_panels_use_only_series_that_exist() {
    let of_webhook = webhook::metrics::Metrics::new().unwrap().registry.descriptions().to_vec();
    let of_controller =
        controller::metrics::Metrics::new().unwrap().registry.descriptions().to_vec();
    let exported: BTreeSet<_> =
        of_webhook.iter().chain(&of_controller).map(|metric| metric.name).collect();
    let scraped = shared().pod.scrape.get("/metrics").unwrap().text;
    for file in
        ["alerts/webhook.yaml", "alerts/controller.yaml", "alerts/backup.yaml", "dashboard.json"]
    {
        let text = fs::read_to_string(xtask::repo("charts/catalog/files").join(file)).unwrap();
        let selectors: Vec<_> = text
            .split("{job=")
            .map(|before| before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
            .collect();
        assert!(selectors.len() > 1);
        for name in &selectors[..selectors.len() - 1] {
            assert!(
                exported.contains(name.trim_end_matches("_bucket"))
                    || scraped.contains(&format!("\n{name} ")),
                "{file}: {name}"
            );
        }
    }
}

#[test]
fn each_alert_has_a_runbook_entry_and_a_test() {
    let alerts = |settings: &str| {
        let objects = documents(&render(&tools::HELM, settings).unwrap());
        let rule = objects.iter().find(|object| object["kind"] == "PrometheusRule").unwrap();
        let groups = rule["spec"]["groups"].as_array().unwrap().iter();
        groups.flat_map(|group| group["rules"].as_array().unwrap().clone()).collect::<Vec<_>>()
    };
    let runbooks = fs::read_to_string(xtask::repo("docs/runbooks.md")).unwrap();
    let all = alerts(EVERYTHING);
    for alert in &all {
        let name = alert["alert"].as_str().unwrap();
        assert_eq!(
            alert["annotations"]["runbook_url"],
            format!("docs/runbooks.md#{}", name.to_lowercase())
        );
        assert!(runbooks.contains(&format!("\n## {name}\n")), "{name}");
        assert!(
            include_str!("../data/alerts-test.yaml").contains(&format!("name: {name}\n")),
            "{name}"
        );
    }
    assert_eq!(runbooks.matches("\n## ServiceCatalog").count(), all.len());
    // The Go controller would look as if it had no leader.
    let beside_go = alerts(&format!("{EVERYTHING},imageTag=go"));
    assert!(
        beside_go.iter().all(|alert| !alert["expr"].to_string().contains("controller-manager"))
    );
}

#[test]
fn kustomize_installs_the_cert_manager_variant() {
    let mut plane = ControlPlane::start(&tools::KUBERNETES).unwrap();
    for (kind, plural) in [("Issuer", "issuers"), ("Certificate", "certificates")] {
        let version = json!({
            "name": "v1",
            "served": true,
            "storage": true,
            "schema": {
                "openAPIV3Schema": {
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                },
            },
        });
        let spec = json!({
            "group": "cert-manager.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        });
        plane
            .api
            .post(
                CRDS,
                json!({"metadata": {"name": format!("{plural}.cert-manager.io")}, "spec": spec}),
            )
            .unwrap()
            .ok()
            .unwrap();
    }
    eventually("it applies", || {
        plane.kubectl(&["apply", "-k", xtask::repo("").to_str().unwrap()], "")
    })
    .unwrap();

    // What cert-manager would do, going by the objects that ask for it.
    let ca = Ca::new("cert-manager").unwrap();
    for kind in ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"] {
        let mut configuration: Value = serde_json::from_str::<Value>(
            &plane.kubectl(&["get", kind, "-o", "json"], "").unwrap(),
        )
        .unwrap()["items"][0]
            .take();
        let source = configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
            .as_str()
            .unwrap()
            .replace('/', "/certificates/");
        let certificate = plane
            .api
            .get(&format!("/apis/cert-manager.io/v1/namespaces/{source}"))
            .unwrap()
            .ok()
            .unwrap();
        assert_eq!(certificate["spec"]["dnsNames"], json!([format!("{WEBHOOK}.catalog.svc")]));
        plane.store_certificate(certificate["spec"]["secretName"].as_str().unwrap(), &ca).unwrap();
        for webhook in configuration["webhooks"].as_array_mut().unwrap() {
            webhook["clientConfig"]["caBundle"] = BASE64_STANDARD.encode(ca.pem()).into();
            webhook["clientConfig"]["service"]["port"] = plane.webhook_port.into();
        }
        plane.kubectl(&["replace", "-f", "-"], &configuration.to_string()).unwrap();
    }
    plane
        .api
        .patch(
            &format!("/api/v1/namespaces/catalog/services/{WEBHOOK}"),
            json!({"spec": {"type": "ExternalName", "externalName": "localhost"}}),
        )
        .unwrap()
        .ok()
        .unwrap();
    let pod = Pod::start(&plane, binary(), plane.webhook_port, &[]).unwrap();
    pod.wait_until_ready().unwrap();
    plane.wait_for_webhooks().unwrap();

    plane.start_controllers("clusterrole-aggregation").unwrap();
    for role in ["view", "edit", "admin"] {
        plane
            .kubectl(&["create", "rolebinding", role, "--clusterrole", role, "--user", role], "")
            .unwrap();
    }
    let may = |user: &str, what: &str| {
        plane
            .kubectl(&format!("auth can-i --as={user} {what}").split(' ').collect::<Vec<_>>(), "")
            .is_ok()
    };
    eventually("the roles aggregate", || {
        ensure!(
            may("view", "list serviceplans")
                && may("edit", "create servicebindings")
                && may("admin", "delete serviceinstances")
        );
        Ok(())
    })
    .unwrap();
    assert!(
        !may("view", "create serviceinstances")
            && !may("admin", "update serviceinstances --subresource=status")
            && !may("admin", "create serviceplans")
            && !may("admin", "create servicebrokers")
    );
}

#[test]
fn the_chart_fits_where_it_is_used() {
    let scratch = xtask::harness::Scratch::new().unwrap();
    let chart = xtask::repo("charts/catalog");
    let template = |release: &str, flags: &[&str]| {
        let mut command = Command::new(tools::HELM.program("helm").unwrap());
        output(command.args(["template", release]).arg(&chart).args(flags), "")
            .unwrap_or_else(|error| error.to_string())
    };
    let numeric_tag = scratch.write("values.yaml", "imageTag: 20260314").unwrap();
    let as_argo_cd = ["--set=crds.enabled=false", "--api-versions=servicecatalog.k8s.io/v1beta1"];
    for (release, flags, words) in [
        ("c", &["-f", numeric_tag.to_str().unwrap()][..], "put imageTag in quotes"),
        ("c", &["--set=imageTag=20260314"], "service-catalog:20260314\""),
        (
            "c",
            &["--set=imageRegistry=mirror.example"],
            "mirror.example/drycc-addons/service-catalog:0.5.3\"",
        ),
        ("c", &["--set=image=go"], "--leader-elect-resource-lock=leases"),
        ("c", &[], "- name: controller-manager\n          image: \"service-catalog:"),
        (
            "c",
            &["--set=controllerManager.osbApiRequestTimeout=2m30s"],
            "terminationGracePeriodSeconds: 170",
        ),
        ("c", &[], "unhealthyPodEvictionPolicy: AlwaysAllow"),
        ("c", &["--kube-version=1.27.0"], "flowcontrol.apiserver.k8s.io/v1beta3"),
        (
            "c",
            &["--set=controllerManager.strategy.rollingUpdate.maxUnavailable=0"],
            "type: Recreate",
        ),
        ("c", &["--set=userRoles.editBrokers=true"], "servicebindings, servicebrokers]"),
        ("c", &as_argo_cd, "set crds.managedElsewhere=true"),
        (&"c".repeat(37), &[], "at most 36 characters"),
        ("1st", &[], "must begin with a letter"),
    ] {
        let said = template(release, flags);
        assert!(said.contains(words), "{release} {flags:?}: {said:.500}");
    }
    let on_openshift =
        template("c", &["--api-versions=security.openshift.io/v1", "--set=migration.enabled=true"]);
    assert!(on_openshift.contains("runAsNonRoot: true") && !on_openshift.contains("65532"));
    let longest = template(
        &"c".repeat(36),
        &[
            "--set=crds.enabled=false,migration.enabled=true,cleanup.enabled=true",
            "--skip-tests",
            "--set=backup.enabled=true,backup.volume.emptyDir.medium=Memory",
        ],
    );
    shared().plane.kubectl(&["apply", "--dry-run=server", "-f", "-"], &longest).unwrap();

    let dependency = json!({"name": "catalog", "version": "*", "condition": "catalog.enabled"});
    let parent = json!({
        "apiVersion": "v2",
        "name": "platform",
        "version": "1.0.0",
        "dependencies": [dependency],
    });
    scratch.write("parent/Chart.yaml", parent.to_string()).unwrap();
    scratch.write("parent/values.yaml", "catalog: {enabled: true}").unwrap();
    fs::create_dir(scratch.path("parent/charts")).unwrap();
    std::os::unix::fs::symlink(&chart, scratch.path("parent/charts/catalog")).unwrap();
    let mut command = Command::new(tools::HELM.program("helm").unwrap());
    assert!(
        output(command.args(["template", "p"]).arg(scratch.path("parent")), "")
            .unwrap()
            .contains("p-catalog-webhook")
    );
}
