//! Changes to a running release that the chart refuses, and the routes that it leaves open.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use xtask::harness::{ControlPlane, Pod, WEBHOOK, free_port, output, pki::Ca, tools};

use crate::fixture::{binary, under_writes};

#[track_caller]
fn assert_refused(plane: &ControlPlane, helm: &tools::Package, values: Value, words: &str) {
    let result = plane.install(helm, values);
    assert!(result.as_ref().is_err_and(|error| error.to_string().contains(words)), "{result:?}");
}

#[test]
fn a_release_of_the_aggregated_server_is_upgraded_only_with_a_migration() {
    let plane = &ControlPlane::start(&tools::KUBERNETES).unwrap();
    plane.install(&tools::HELM, json!({})).unwrap();
    plane
        .kubectl(
            &["create", "deployment", "catalog-catalog-apiserver", "-n", "catalog", "--image=old"],
            "",
        )
        .unwrap();
    for helm in [tools::HELM_3, tools::HELM] {
        assert_refused(plane, &helm, json!({}), "Set migration.enabled=true");
    }
}

#[test]
fn a_failed_change_of_port_is_undone_by_upgrading() {
    for helm in [tools::HELM_3, tools::HELM] {
        let plane = &ControlPlane::start(&tools::KUBERNETES).unwrap();
        let chart = xtask::repo("charts/catalog");
        let upgrade = |flags: &[&str]| {
            output(
                plane
                    .helm(&helm)?
                    .args(["upgrade", "--install", "--create-namespace", "catalog"])
                    .arg(&chart)
                    .args(flags),
                "",
            )
        };
        upgrade(&[]).unwrap();
        // No pod starts here, so waiting for one fails.
        upgrade(&["--set=webhook.port=10250", "--wait", "--timeout=2s"]).unwrap_err();
        upgrade(&[]).unwrap();
        let service = plane
            .api
            .get(&format!("/api/v1/namespaces/catalog/services/{WEBHOOK}"))
            .unwrap()
            .json();
        assert_eq!(service["spec"]["ports"][0]["targetPort"], 8443);
    }
}

/// The old pod keeps the Service's port throughout, as it does while new ones start.
fn change_certificate_mode(helm: &tools::Package) {
    let plane = ControlPlane::start(&tools::KUBERNETES).unwrap();
    plane.install(helm, json!({})).unwrap();
    let managed = Pod::start(&plane, binary(), plane.webhook_port, &[]).unwrap();
    managed.wait_until_ready().unwrap();
    plane.wait_for_webhooks().unwrap();
    let own = Ca::new("own").unwrap();
    plane.store_certificate("my-tls", &own).unwrap();
    let secret =
        plane.api.get(&format!("/api/v1/namespaces/catalog/secrets/{WEBHOOK}-ca")).unwrap().json();
    let managed_ca = BASE64_STANDARD.decode(secret["data"]["ca.crt"].as_str().unwrap()).unwrap();
    let both = own.pem() + str::from_utf8(&managed_ca).unwrap();
    let values = |mode: &str, name: &str, bundle: &str| {
        json!({
            "certificates": {"mode": mode, "existingSecret": {"name": name, "caBundle": bundle}},
        })
    };

    under_writes(&plane.api, || {
        assert_refused(
            &plane,
            helm,
            values("existingSecret", "my-tsl", &both),
            "there is no Secret catalog/my-tsl",
        );
        assert_refused(
            &plane,
            helm,
            values("existingSecret", "my-tls", &own.pem()),
            "would no longer be trusted",
        );
        let only_old = values("existingSecret", "my-tls", str::from_utf8(&managed_ca).unwrap());
        assert_refused(&plane, helm, only_old, "new pods would not be trusted");
        plane.install(helm, values("existingSecret", "my-tls", &both)).unwrap();
    });
    drop(managed);
    let existing = Pod::start(&plane, binary(), plane.webhook_port, &[]).unwrap();
    existing.wait_until_ready().unwrap();
    plane.wait_for_webhooks().unwrap();

    under_writes(&plane.api, || {
        plane.install(helm, values("existingSecret", "my-tls", &own.pem())).unwrap();
        assert_refused(&plane, helm, values("managed", "", ""), "keep their CA");
        plane.install(helm, values("managed", "", &own.pem())).unwrap();
        Pod::start(&plane, binary(), free_port(), &[]).unwrap().wait_until_ready().unwrap();
    });
    drop(existing);
    let managed = Pod::start(&plane, binary(), plane.webhook_port, &[]).unwrap();
    managed.wait_until_ready().unwrap();
    plane.install(helm, json!({})).unwrap();
    plane.wait_for_webhooks().unwrap();
}

#[test]
fn the_certificate_mode_changes_with_no_failed_call_with_helm_3() {
    change_certificate_mode(&tools::HELM_3);
}

#[test]
fn the_certificate_mode_changes_with_no_failed_call_with_helm_4() {
    change_certificate_mode(&tools::HELM);
}
