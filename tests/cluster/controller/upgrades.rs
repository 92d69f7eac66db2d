//! An instance's life at the model of cloud-service-broker.

use std::sync::Arc;

use anyhow::ensure;
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use xtask::harness::{
    broker::{Broker, reply},
    csb::Csb,
    eventually,
};

use super::{Team, brokers::running};
use crate::fixture::tool;

#[test]
fn an_instance_is_upgraded_on_request_and_counted_until_then() {
    let (catalog, manager, _) = running();
    let team = Team::new(&catalog.plane, "upgrades");
    let csb = Arc::new(Mutex::new(Csb::new("1.0.0")));
    let broker = Broker::start(Value::Null).unwrap();
    let model = csb.clone();
    broker.script(move |call| {
        let (code, body) = model.lock().answer(call.method.as_str(), call.uri.path(), &call.body);
        Some(reply(code, &body))
    });
    team.create("ServiceBroker", "csb", json!({"url": broker.url, "osbAPIVersion": "2.17"}));
    let parameters = json!({"region": "north", "size": 1});
    team.create(
        "ServiceInstance",
        "db",
        json!({"serviceClassName": "pg", "servicePlanName": "small", "parameters": parameters}),
    );
    team.create("ServiceBinding", "db", json!({"instanceRef": {"name": "db"}}));
    team.wait_for("ServiceBinding", "db", "InjectedBindResult");
    team.patch("ServiceInstance", "db", json!({"spec": {"parameters": {"size": 2}}}));
    team.wait_for("ServiceInstance", "db", "InstanceUpdatedSuccessfully");

    csb.lock().version = "2.0.0".into();
    team.patch("ServiceInstance", "db", json!({"spec": {"parameters": {"size": 3}}}));
    team.wait_for("ServiceInstance", "db", "upgrade first: set");
    let behind = || manager.port.metric("service_catalog_instances_behind", &["Behind"]).unwrap();
    let status = tool(team.plane, "status").args(["-n", "upgrades"]).output().unwrap().stdout;
    let status = String::from_utf8(status).unwrap();
    assert!(
        status.contains("upgrades/db  has 1.0.0; its plan has 2.0.0") && behind() == 1.0,
        "{status}"
    );

    team.kubectl(
        r#"patch serviceinstance db --type merge -p {"spec":{"maintenanceVersion":"2.0.0"}}"#,
        "",
    )
    .unwrap();
    // A Go client writes each object back without the fields that it does not know.
    for (kind, name, field) in
        [("ServiceInstance", "db", "maintenanceVersion"), ("ServiceBroker", "csb", "osbAPIVersion")]
    {
        let (written, value) = eventually("the write meets no conflict", || {
            let mut object = team.get(kind, name);
            let value = object["spec"].as_object_mut().unwrap().remove(field).unwrap();
            let client = team.plane.api.with_header("User-Agent", "svcat/v0.3.1");
            Ok((client.put(&team.path(kind, name), object)?.ok()?, value))
        })
        .unwrap();
        assert_eq!(written["spec"][field], value);
    }
    team.wait_for("ServiceInstance", "db", "InstanceUpdatedSuccessfully");
    assert!(
        csb.lock()
            .instances
            .values()
            .all(|one| one.version == "2.0.0" && one.parameters["size"] == 3)
    );
    eventually("none is behind", || {
        ensure!(behind() == 0.0);
        Ok(())
    })
    .unwrap();
    team.kubectl(
        r#"patch serviceinstance db --type merge -p {"spec":{"maintenanceVersion":null}}"#,
        "",
    )
    .unwrap();
    assert!(team.get("ServiceInstance", "db")["spec"]["maintenanceVersion"].is_null());

    team.delete("ServiceBinding", "db");
    team.wait_until_gone("ServiceBinding", "db");
    csb.lock().version = "3.0.0".into();
    team.delete("ServiceInstance", "db");
    team.wait_for("ServiceInstance", "db", "upgrade first: set");
    team.patch("ServiceInstance", "db", json!({"spec": {"maintenanceVersion": "3.0.0"}}));
    team.wait_until_gone("ServiceInstance", "db");
    assert!(csb.lock().instances.is_empty());

    let [provision, bind] = &broker.calls("PUT")[..] else { panic!("two creates were expected") };
    assert_eq!(provision.headers["x-broker-api-version"], "2.17");
    let id = "x-broker-api-request-identity";
    assert_ne!(provision.headers[id], bind.headers[id]);
    assert!(manager.process.log().contains(provision.headers[id].to_str().unwrap()));
    let identity =
        &provision.headers["x-broker-api-originating-identity"].as_bytes()["kubernetes ".len()..];
    let identity: Value =
        serde_json::from_slice(&BASE64_STANDARD.decode(identity).unwrap()).unwrap();
    assert!(identity["groups"].is_array() && identity["extra"].is_object(), "{identity}");
}
