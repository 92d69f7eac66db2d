use std::net::TcpStream;

use anyhow::ensure;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use xtask::harness::{ControlPlane, Pod, WEBHOOK, eventually, pki::Ca, tools};

use crate::{
    fixture::{MUTATING_CONFIGURATIONS, VALIDATING_CONFIGURATIONS, binary, under_writes},
    service::Service,
};

const SECRET: &str = "/api/v1/namespaces/catalog/secrets/catalog-catalog-webhook-ca";

/// A cluster with two replicas that started at the same moment.
fn two_replicas(values: serde_json::Value) -> ([Pod; 2], Service, ControlPlane) {
    let plane = ControlPlane::start(&tools::KUBERNETES).unwrap();
    plane.install(&tools::HELM, values).unwrap();
    let service = Service::start(plane.webhook_port);
    let pods = [(); 2].map(|()| service.add(&plane));
    pods.iter().for_each(|pod| service.wait_for(pod));
    plane.wait_for_webhooks().unwrap();
    (pods, service, plane)
}

fn decoded(value: &serde_json::Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap()).unwrap()
}

fn authorities(plane: &ControlPlane) -> anyhow::Result<String> {
    Ok(decoded(&plane.api.get(SECRET)?.ok()?["data"]["ca.crt"]))
}

fn store_ca(plane: &ControlPlane, ca: &Ca, format: &str) {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": "catalog-catalog-webhook-ca",
            "annotations": {"servicecatalog.k8s.io/ca-format": format},
        },
        "stringData": {"ca.crt": ca.pem(), "ca.key": ca.key()},
    });
    plane.api.apply(SECRET, secret).unwrap().ok().unwrap();
}

/// The `caBundle` of every webhook.
fn bundles(plane: &ControlPlane) -> Vec<String> {
    let urls = [
        format!("{MUTATING_CONFIGURATIONS}/{WEBHOOK}"),
        format!("{VALIDATING_CONFIGURATIONS}/catalog-catalog-validating-webhook"),
    ];
    let configurations = urls.map(|url| plane.api.get(&url).unwrap().ok().unwrap());
    configurations
        .iter()
        .flat_map(|c| c["webhooks"].as_array().unwrap())
        .map(|webhook| decoded(&webhook["clientConfig"]["caBundle"]))
        .collect()
}

/// Shakes hands as an API server would that had just connected. The real one keeps its
/// connections, and would not notice a bad certificate.
fn is_trusted(plane: &ControlPlane, pod: &Pod) -> anyhow::Result<()> {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_slice_iter(bundles(plane).pop().unwrap().as_bytes()).flatten(),
    );
    let config = rustls::ClientConfig::builder_with_provider(service_catalog::serve::provider())
        .with_safe_default_protocol_versions()?;
    let name = format!("{WEBHOOK}.catalog.svc").try_into()?;
    let mut connection = rustls::ClientConnection::new(
        config.with_root_certificates(roots).with_no_client_auth().into(),
        name,
    )?;
    Ok(connection.complete_io(&mut TcpStream::connect(("127.0.0.1", pod.port))?).map(drop)?)
}

#[test]
fn no_call_fails_through_renewals_and_a_whole_rotation() {
    let (pods, _service, plane) = two_replicas(
        json!({"certificates": {"managed": {"caLifetime": "36s", "lifetime": "12s"}}}),
    );
    let first = authorities(&plane).unwrap();
    assert_eq!(first.matches("BEGIN").count(), 1, "replicas that start at once make one CA");
    under_writes(&plane.api, || {
        eventually("the first CA is gone", || {
            pods.iter().for_each(|pod| is_trusted(&plane, pod).unwrap());
            ensure!(
                !authorities(&plane)?.contains(&first)
                    && bundles(&plane).iter().all(|bundle| !bundle.contains(&first))
            );
            Ok(())
        })
        .unwrap();
    });
    for pod in &pods {
        assert!(pod.metric("certwatcher_read_certificate_total", &[]).unwrap() >= 4.0);
        is_trusted(&plane, pod).unwrap();
    }
}

#[test]
fn no_call_fails_through_an_upgrade_and_a_rolling_restart() {
    let (pods, service, plane) = two_replicas(json!({}));
    let before = bundles(&plane);
    let mut successors = Vec::new();
    under_writes(&plane.api, || {
        plane
            .install(&tools::HELM, json!({"webhook": {"timeoutSeconds": 12, "logFormat": "json"}}))
            .unwrap();
        for mut old in pods {
            successors.push(service.add(&plane));
            service.wait_for(successors.last().unwrap());
            old.process.signal("SIGTERM").unwrap();
            assert!(old.process.wait().unwrap().success());
        }
        plane.install(&tools::HELM_3, json!({})).unwrap();
    });
    assert_eq!(bundles(&plane), before);
    assert!(successors[0].process.log().starts_with('{'));
}

#[test]
fn a_deleted_secret_and_a_wiped_bundle_heal() {
    let (pods, service, plane) =
        two_replicas(json!({"certificates": {"managed": {"caLifetime": "120s"}}}));
    let first = authorities(&plane).unwrap();
    under_writes(&plane.api, || {
        plane.api.delete(SECRET).unwrap().ok().unwrap();
        eventually("both serve from a new CA", || {
            pods.iter().for_each(|pod| is_trusted(&plane, pod).unwrap());
            let renewed = |pod: &Pod| {
                pod.metric("certwatcher_read_certificate_total", &[])
                    .is_ok_and(|count| count >= 2.0)
            };
            ensure!(authorities(&plane)? != first && pods.iter().all(renewed));
            Ok(())
        })
        .unwrap();
    });

    let wipe = json!([
        {"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"},
        {"op": "add", "path": "/webhooks/1/clientConfig/caBundle", "value": "Cg=="},
    ]);
    plane
        .api
        .send(
            "PATCH",
            &format!("{MUTATING_CONFIGURATIONS}/{WEBHOOK}"),
            "application/json-patch+json",
            wipe,
        )
        .unwrap()
        .ok()
        .unwrap();
    eventually("every bundle is right", || {
        let current = authorities(&plane)?;
        ensure!(bundles(&plane).iter().all(|bundle| bundle.contains(&current)));
        Ok(())
    })
    .unwrap();
    plane.wait_for_webhooks().unwrap();

    plane.api.delete(&format!("{MUTATING_CONFIGURATIONS}/{WEBHOOK}")).unwrap().ok().unwrap();
    let late = service.add(&plane);
    eventually("it waits for the registration", || {
        ensure!(
            late.probes
                .get("/readyz")?
                .text
                .contains("mutatingwebhookconfigurations/catalog-catalog-webhook does not exist")
        );
        Ok(())
    })
    .unwrap();
    assert_eq!(pods[0].probes.get("/readyz").unwrap().code, 200);
}

#[test]
fn a_ca_that_was_made_on_a_wrong_clock_is_replaced() {
    let plane = ControlPlane::start(&tools::KUBERNETES).unwrap();
    plane.install(&tools::HELM, json!({})).unwrap();
    let early = Ca::valid_from("early", 3000).unwrap();
    store_ca(&plane, &early, "1");
    let pod = Pod::start(&plane, binary(), plane.webhook_port, &[]).unwrap();
    pod.wait_until_ready().unwrap();
    plane.wait_for_webhooks().unwrap();
    assert!(!authorities(&plane).unwrap().contains(&early.pem()));
}

#[test]
fn the_first_format_of_the_secret_is_read_and_another_is_left_alone() {
    let plane = ControlPlane::start(&tools::KUBERNETES).unwrap();
    plane.install(&tools::HELM, json!({})).unwrap();
    let own = Ca::new("stored").unwrap();
    store_ca(&plane, &own, "2");
    let pod = Pod::start(&plane, binary(), plane.webhook_port, &[]).unwrap();
    eventually("it says why it waits", || {
        ensure!(pod.probes.get("/readyz")?.text.contains("from a later release"));
        Ok(())
    })
    .unwrap();
    store_ca(&plane, &own, "1");
    pod.wait_until_ready().unwrap();
    plane.wait_for_webhooks().unwrap();
    assert!(
        authorities(&plane).unwrap() == own.pem()
            && bundles(&plane).iter().all(|bundle| *bundle == own.pem())
    );
}

#[test]
fn an_existing_secret_is_served() {
    let plane = ControlPlane::start(&tools::KUBERNETES).unwrap();
    let ca = Ca::new("own").unwrap();
    plane
        .install(
            &tools::HELM,
            json!({
                "certificates": {
                    "mode": "existingSecret",
                    "existingSecret": {"name": "own", "caBundle": ca.pem()},
                },
            }),
        )
        .unwrap();
    plane.store_certificate("own", &ca).unwrap();
    let pod = Pod::start(&plane, binary(), plane.webhook_port, &[]).unwrap();
    pod.wait_until_ready().unwrap();
    plane.wait_for_webhooks().unwrap();
    assert_eq!(plane.api.get(SECRET).unwrap().code, 404);
}
