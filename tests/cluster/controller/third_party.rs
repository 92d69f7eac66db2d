//! A broker whose protocol we did not write: one on the Python library `openbrokerapi`, over TLS.

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::json;
use xtask::harness::{Process, Scratch, free_port, tools};

use super::{Team, brokers::running};

#[test]
fn a_services_whole_life_at_an_openbrokerapi_broker() {
    // As `openssl req -x509` makes it: self-signed, and marked as a CA.
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap().pem();
    let scratch = Scratch::new().unwrap();
    let port = free_port();
    let mut python = Command::new(tools::python("python3").unwrap());
    python.arg(xtask::repo("tests/brokers/openbrokerapi_broker.py")).arg(port.to_string());
    python.arg(scratch.write("tls.pem", certificate.clone() + &key.serialize_pem()).unwrap());
    let broker = Process::start(&mut python, scratch.path("log")).unwrap();

    let team = Team::new(&running().0.plane, "third-party");
    team.secret("login", json!({"username": "catalog", "password": "hush-3"}));
    let auth = json!({"basic": {"secretRef": {"name": "login"}}});
    team.create(
        "ServiceBroker",
        "py",
        json!({"url": format!("https://localhost:{port}"), "authInfo": auth}),
    );
    team.wait_for("ServiceBroker", "py", "put this very certificate into caBundle");
    team.patch(
        "ServiceBroker",
        "py",
        json!({"spec": {"caBundle": BASE64_STANDARD.encode(certificate)}}),
    );
    team.wait_for("ServiceBroker", "py", "not valid for name");
    team.patch(
        "ServiceBroker",
        "py",
        json!({"spec": {"url": format!("https://127.0.0.1:{port}")}}),
    );
    team.wait_for("ServiceBroker", "py", "FetchedCatalog");

    let spec = json!({
        "serviceClassExternalName": "queue",
        "servicePlanExternalName": "small",
        "parameters": {"size": 3},
    });
    team.create("ServiceInstance", "a", spec);
    team.wait_for("ServiceInstance", "a", "ProvisionedSuccessfully");
    team.patch("ServiceInstance", "a", json!({"spec": {"servicePlanExternalName": "large"}}));
    team.wait_for("ServiceInstance", "a", "InstanceUpdatedSuccessfully");
    team.create("ServiceBinding", "a", json!({"instanceRef": {"name": "a"}}));
    team.wait_for("ServiceBinding", "a", "InjectedBindResult");
    let data = team.get("Secret", "a")["data"].take();
    for (key, value) in [("plan", "plan-large"), ("size", "3"), ("namespace", "third-party")] {
        assert_eq!(data[key], BASE64_STANDARD.encode(value), "{key}");
    }

    team.delete("ServiceBinding", "a");
    team.delete("ServiceInstance", "a");
    team.wait_until_gone("ServiceInstance", "a");
    assert!(broker.log().contains("instances: 0, bindings: 0"), "{}", broker.log());
    assert!(!broker.log().contains("Traceback"), "{}", broker.log());
}
