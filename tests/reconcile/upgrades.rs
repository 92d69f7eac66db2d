//! Maintenance versions, mostly against the model of cloud-service-broker.

use std::{cell::RefCell, rc::Rc};

use serde_json::{Value, json};
use service_catalog::osb::Method;
use xtask::harness::csb::Csb;

use crate::{
    broker::{Behaviour::*, answer},
    catalogs::relist,
    model::{MINUTE, Model, both},
};

const UPDATED: &str = "Ready=True/InstanceUpdatedSuccessfully";
const REFUSED: &str = "Ready=False/UpdateInstanceCallFailed Failed=True/UpdateInstanceCallFailed";
const UPGRADE_FIRST: &str =
    r#"upgrade first: set the instance's spec.maintenanceVersion to "2.0.0""#;

/// Puts the model of cloud-service-broker, at version 1.0.0, in the usual broker's place.
pub fn use_csb(m: &mut Model) -> Rc<RefCell<Csb>> {
    let csb = Rc::new(RefCell::new(Csb::new("1.0.0")));
    let shared = csb.clone();
    m.broker.stand_in = Some(Box::new(move |request| {
        let body = request.body.as_deref().map(|body| serde_json::from_slice(body).unwrap());
        let verb = request.method.verb();
        let (code, body) =
            shared.borrow_mut().answer(verb.as_str(), &request.path, &body.unwrap_or_default());
        answer(code, &body)
    }));
    relist(m, |_| ()).calls();
    csb
}

/// The bodies of the updates since the calls were last asked for.
fn updates(m: &mut Model) -> Vec<Value> {
    let calls = m.broker.calls.drain(..).filter(|(_, call)| call.method == Method::UpdateInstance);
    calls.map(|(_, call)| serde_json::from_slice(&call.body.unwrap()).unwrap()).collect()
}

fn version(m: &Model) -> &Value {
    &m.get("instance")["status"]["maintenanceVersion"]
}

fn offer<'m>(m: &'m mut Model, plan: usize, version: &str) -> &'m mut Model {
    relist(m, |catalog| {
        catalog["services"][0]["plans"][plan]["maintenance_info"] = json!({"version": version})
    })
}

#[test]
fn an_instance_lives_through_the_brokers_upgrades() {
    both(|mut m| {
        let csb = use_csb(&mut m);
        m.create("instance", "spec: {parameters: {region: north, size: 1}}")
            .create("binding", "")
            .settle();
        m.patch("instance", "spec: {parameters: {size: 2}}").settle().is("instance", UPDATED);
        m.patch("instance", "spec: {<plan>ExternalName: large}").settle().is("instance", UPDATED);
        assert_eq!((version(&m), &*csb.borrow().instances["db"].plan), (&json!("1.0.0"), "large"));

        csb.borrow_mut().version = "2.0.0".into();
        m.settings.max_backoff = MINUTE * 20;
        m.patch("instance", "spec: {parameters: {size: 3}}").settle();
        m.is("instance", REFUSED).says("instance", UPGRADE_FIRST);
        m.create("binding/second", "").run(MINUTE * 40).says("binding/second", UPGRADE_FIRST);
        assert_eq!(csb.borrow().instances["db"].version, "1.0.0");
        m.calls();

        m.patch("instance", "spec: {maintenanceVersion: 2.0.0}").run(MINUTE / 4);
        m.is("instance", UPDATED).is("binding/second", "Ready=True/InjectedBindResult");
        let sent = updates(&mut m)
            .into_iter()
            .map(|body| [body["maintenance_info"].clone(), body["parameters"].clone()]);
        assert_eq!(
            json!(Vec::from_iter(sent)),
            json!([[{"version": "2.0.0"}, null], [null, {"size": 3}]])
        );
        assert_eq!(
            json!(csb.borrow().instances["db"].parameters),
            json!({"region": "north", "size": 3})
        );

        csb.borrow_mut().version = "3.0.0".into();
        m.delete("binding").delete("binding/second").delete("instance").settle();
        m.says("binding", "upgrade first")
            .patch("instance", "spec: {maintenanceVersion: 3.0.0}")
            .settle();
        assert!(m.is("instance", "gone").is("binding", "gone").cluster.secrets.is_empty());
        assert!(csb.borrow().instances.is_empty());
    });
}

#[test]
fn a_refused_deprovision_goes_on_after_an_upgrade() {
    both(|mut m| {
        let csb = use_csb(&mut m);
        m.create("instance", "").settle();
        csb.borrow_mut().version = "2.0.0".into();
        m.delete("instance").settle().says("instance", UPGRADE_FIRST);
        assert!(
            updates(m.patch("instance", "spec: {maintenanceVersion: 9.0.0}").settle()).is_empty()
        );
        m.patch("instance", "spec: {maintenanceVersion: 2.0.0}").settle().is("instance", "gone");
        assert!(updates(&mut m).len() == 1 && csb.borrow().instances.is_empty());
    });
}

#[test]
fn an_upgrade_that_fails_does_not_hold_a_deletion_up() {
    for code in [422, 500] {
        both(|mut m| {
            offer(m.provisioned(), 0, "2.0.0")
                .script([Says(500, json!({}))])
                .delete("instance")
                .settle()
                .calls();
            m.script([Says(code, json!({})), AtOnce])
                .patch("instance", "spec: {maintenanceVersion: 2.0.0}");
            m.settle().expect("UpdateInstance DeprovisionInstance").is("instance", "gone");
        });
    }
}

#[test]
fn a_provision_with_an_outdated_version_fetches_the_catalog_and_goes_on() {
    both(|mut m| {
        let csb = use_csb(&mut m);
        m.patch("broker", "spec: {relistBehavior: Manual}").settle();
        csb.borrow_mut().version = "2.0.0".into();
        m.create("instance", "").settle().is("instance", "Ready=True/ProvisionedSuccessfully");
        assert_eq!(version(&m), "2.0.0");
    });
}

#[test]
fn nothing_is_upgraded_unasked_and_an_unknown_version_is_not_guessed() {
    both(|mut m| {
        m.provisioned().patch("instance", "spec: {updateRequests: 1}").settle();
        m.force("instance", "status: {reconciledUpdateRequests: null}");
        offer(&mut m, 0, "2.0.0").calls();
        m.patch("instance", "spec: {maintenanceVersion: 3.0.0}").settle().expect("");
        m.is("instance", UPDATED).reported(r#"VersionNotOffered: spec.maintenanceVersion "3.0.0""#);
        m.patch("instance", "spec: {parameters: {a: 1}}").settle();
        assert!(!m.sent().to_string().contains("maintenance_info") && version(&m).is_null());
        m.calls();
        m.patch("instance", "spec: {maintenanceVersion: 2.0.0}").settle();
        assert_eq!(m.sent()["previous_values"], json!({"service_id": "pg", "plan_id": "small"}));
        assert_eq!(version(m.expect("UpdateInstance").is("instance", UPDATED)), "2.0.0");
        offer(&mut m, 0, "4.0.0").restart().settle().expect("GetCatalog");
    });
}

#[test]
fn a_change_of_plan_brings_its_version_and_going_back_does_not() {
    both(|mut m| {
        offer(offer(&mut m, 0, "1.0.0"), 1, "5.0.0").create("instance", "").settle();
        offer(&mut m, 0, "2.0.0").script([Says(500, json!({}))]);
        m.patch("instance", "spec: {<plan>ExternalName: large}").settle();
        assert_eq!(m.sent()["maintenance_info"]["version"], "5.0.0");
        m.script([AtOnce]).patch("instance", "spec: {<plan>ExternalName: small}").settle();
        assert!(m.sent()["maintenance_info"].is_null() && version(&m) == "1.0.0");
        m.patch("instance", "spec: {<plan>ExternalName: large}").settle();
        assert_eq!(m.sent()["previous_values"]["maintenance_info"]["version"], "1.0.0");
        assert_eq!(version(&m), "5.0.0");
    });
}

#[test]
fn a_failed_upgrade_can_be_withdrawn() {
    for code in [422, 500] {
        both(|mut m| {
            offer(m.provisioned(), 0, "2.0.0").script([Says(code, json!({}))]);
            m.patch("instance", "spec: {maintenanceVersion: 2.0.0}")
                .settle()
                .says("instance", "the upgrade failed")
                .calls();
            m.patch("instance", "spec: {maintenanceVersion: ''}")
                .settle()
                .expect("")
                .is("instance", UPDATED);
            assert!(version(&m).is_null());
        });
    }
}

#[test]
fn a_version_that_the_plan_gets_later_asks_for_nothing_until_it_is_asked_for_again() {
    both(|mut m| {
        m.bound().patch("instance", "spec: {maintenanceVersion: 2.0.0}").settle();
        offer(&mut m, 0, "2.0.0").patch("instance", "spec: {parameters: {a: 1}}").settle();
        assert!(version(&m).is_null());
        m.patch("instance", "spec: {updateRequests: 1}").settle();
        assert_eq!(version(&m), "2.0.0");

        offer(&mut m, 1, "1.5.0").patch("instance", "spec: {<plan>ExternalName: large}").settle();
        offer(&mut m, 1, "2.0.0").calls();
        m.delete("instance").settle().expect("");
        m.patch("instance", "spec: {maintenanceVersion: ''}").settle();
        m.patch("instance", "spec: {maintenanceVersion: 2.0.0}").settle().expect("UpdateInstance");
    });
}
