use std::fs;

use serde_json::{Value, json};
use xtask::harness::{ControlPlane, Pod, output, tools};

use crate::fixture::{binary, inventory, object, populate, url};

const CONTROLLER: &str =
    "/apis/apps/v1/namespaces/catalog/deployments/catalog-catalog-controller-manager";

/// Starts the installed Deployment, and checks that reviews get through and nothing is lost.
fn serves(plane: &ControlPlane, objects: &[Value]) -> Pod {
    let pod = Pod::start(plane, binary(), plane.webhook_port, &[]).unwrap();
    pod.wait_until_ready().unwrap();
    plane.wait_for_webhooks().unwrap();
    assert_eq!(inventory(plane), objects);
    pod
}

fn whole_life(helm: &tools::Package) {
    let plane = ControlPlane::start(&tools::KUBERNETES).unwrap();
    let run = |arguments: &[&str]| output(plane.helm(helm).unwrap().args(arguments), "");
    let [old_chart, chart] = ["tests/data/old-chart", "charts/catalog"]
        .map(|path| xtask::repo(path).display().to_string());
    run(&[
        "install",
        "catalog",
        &old_chart,
        "--create-namespace",
        &format!("--set=webhook.service.port={}", plane.webhook_port),
    ])
    .unwrap();

    // First as a mere swap of the image: the old arguments, certificate and RBAC.
    let mut pod = Some(serves(&plane, &[]));
    populate(&plane);
    let objects = inventory(&plane);
    let controller = plane.api.get(CONTROLLER).unwrap().ok().unwrap();

    for (setting, words) in [
        ("--reuse-values", "--reset-then-reuse-values"),
        ("--set=crds.enabled=false", "deletes any CRD"),
    ] {
        assert!(
            run(&["upgrade", "catalog", &chart, setting])
                .is_err_and(|error| error.to_string().contains(words)),
            "{setting}"
        );
    }
    let values: Value =
        serde_saphyr::from_str(&fs::read_to_string(format!("{old_chart}/values.yaml")).unwrap())
            .unwrap();
    let mut after = |step: &dyn Fn() -> anyhow::Result<String>| {
        step().unwrap();
        pod = None;
        pod = Some(serves(&plane, &objects));
    };
    after(&|| plane.install(helm, values.clone()));
    let upgraded = plane.api.get(CONTROLLER).unwrap().ok().unwrap();
    let template = &upgraded["spec"]["template"];
    assert_eq!(upgraded["metadata"]["uid"], controller["metadata"]["uid"]);
    assert_eq!(upgraded["spec"]["strategy"], json!({"type": "Recreate"}));
    assert_eq!(template["spec"]["containers"][0]["image"], "example.com/service-catalog:old");
    assert_eq!(
        [
            &template["metadata"]["labels"]["owner"],
            &template["spec"]["securityContext"]["runAsUser"]
        ],
        [&json!("catalog"), &json!(1000)]
    );
    assert!(
        ["--osb-api-request-timeout=90s", "resource-lock=leases"]
            .iter()
            .all(|flag| template.to_string().contains(flag))
    );
    let unknown =
        object("ServiceBroker", "b", json!({"url": "https://b.example", "colour": "red"}));
    xtask::harness::eventually("our CRDs count", || {
        let reply = plane.api.post(
            &(url("ServiceBroker", "default") + "?dryRun=All&fieldValidation=Strict"),
            &unknown,
        )?;
        anyhow::ensure!(reply.text.contains("unknown field"));
        Ok(())
    })
    .unwrap();

    after(&|| plane.install(helm, json!({"webhook": {"replicas": 3}})));
    after(&|| run(&["rollback", "catalog", "2"]));
    let force = if run(&["version", "--short"]).unwrap().starts_with("v4") {
        "--force-conflicts"
    } else {
        "--debug=false"
    };
    after(&|| run(&["rollback", "catalog", "1", force]));
    after(&|| plane.install(helm, values.clone()));
    after(&|| {
        run(&["uninstall", "catalog"])?;
        assert_eq!((inventory(&plane), plane.api.get(CONTROLLER)?.code), (objects.clone(), 404));
        plane.install(helm, json!({}))
    });
}

#[test]
fn objects_survive_a_releases_whole_life_with_helm_3() {
    whole_life(&tools::HELM_3);
}

#[test]
fn objects_survive_a_releases_whole_life_with_helm_4() {
    whole_life(&tools::HELM);
}
