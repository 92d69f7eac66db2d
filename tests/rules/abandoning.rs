//! Leaving a service at its broker, under a quota.

use serde_json::Value;
use service_catalog::admission::routes::Phase;

use crate::{
    policies::{LARGE, provisioned, says, with_two_plans},
    world::{CONTROLLER, World},
};

const ANNOTATE: &str = "metadata: {annotations: {servicecatalog.k8s.io/on-delete: abandon}}";
const STRIP: &str = "metadata: {finalizers: null}";
const DELETED: &str = "metadata: {deletionTimestamp: '2027-01-01T00:00:00Z'}";
const ROLE: &str = "servicecatalog.k8s.io:abandon-services";

fn running(w: &World) -> Value {
    w.with(&provisioned(w, "db"), "status: {deprovisionStatus: Required}")
}

#[test]
fn every_way_takes_the_permission() {
    with_two_plans(|mut w| {
        w.govern("quotas: [{plans: [large], max: 1}]");
        let running = running(&w);
        let refused_change =
            w.with(&running, "spec: {<plan>ExternalName: small, <plan>Ref: {name: p1}}");
        let on_small =
            w.with(&refused_change, "status: {externalProperties: {<plan>ExternalID: p1-id}}");
        for way in [ANNOTATE, STRIP] {
            for stored in [&running, &w.with(&running, DELETED), &refused_change] {
                says(&w.patch(stored, way), ROLE);
                for grant in ["delete abandonedservices/ team/", CONTROLLER] {
                    World { grants: vec![grant], ..w.clone() }.patch(stored, way).admitted();
                }
            }
            let outside = w.patch(&on_small, way).admitted();
            says(&w.patch(&outside, LARGE), ROLE);

            let from_before = w.with(&running, way);
            w.patch(&from_before, "metadata: {labels: {a: b}}").admitted();
            says(&w.review(Phase::Validate, &Value::Null, Some(&from_before)), ROLE);
        }
        w.review(Phase::Validate, &Value::Null, Some(&running)).admitted();
        says(&w.create("instance", &format!("{ANNOTATE}, {LARGE}")), ROLE);
        says(
            &w.create("instance", &format!("{ANNOTATE}, spec: {{<plan>ExternalName: later}}")),
            ROLE,
        );
        w.create("instance", ANNOTATE).admitted();
    });
}

#[test]
fn nothing_is_asked_without_a_quota_or_without_a_service() {
    with_two_plans(|mut w| {
        let running = running(&w);
        w.govern("deny: [{}]");
        for way in [ANNOTATE, STRIP] {
            w.patch(&running, way).admitted();
        }
        assert!(w.lookups.borrow().is_empty());

        w.govern("quotas: [{max: 1}]");
        let never_made = w.with(&running, "status: {deprovisionStatus: NotRequired}");
        w.patch(&never_made, STRIP).admitted();
        w.patch(&w.with(&never_made, DELETED), ANNOTATE).admitted();
        w.govern("quotas: [{max: 1}], action: Warn");
        w.patch(&running, STRIP).warns(&["metadata.finalizers: CatalogPolicy"]);
    });
}
