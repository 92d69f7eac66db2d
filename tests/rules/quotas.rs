//! What counts against a quota.

use crate::{
    policies::{DENIED, LARGE, LARGE_REFS, as_controller, provisioned, says, with_two_plans},
    world::World,
};

const ONE_LARGE: &str = "quotas: [{plans: [large], max: 1}]";

#[test]
fn instances_count_while_they_are_deleted_or_change_plans() {
    with_two_plans(|mut w| {
        w.govern(ONE_LARGE);
        let other = provisioned(&w, "other");
        for (overlay, counts) in [
            ("", true),
            ("metadata: {deletionTimestamp: '2027-01-01T00:00:00Z'}", true),
            ("spec: {<plan>ExternalName: small, <plan>Ref: {name: p1}}", true),
            ("spec: {<plan>ExternalName: small, <plan>Ref: null}", true),
            ("spec: {<plan>ExternalName: small, <plan>Ref: {name: p1}}, status: null", false),
            ("status: null", true),
            ("metadata: {namespace: elsewhere}", false),
        ] {
            let mut w = w.clone();
            let created = w.create("instance", LARGE).admitted();
            w.add(w.with(&other, overlay));
            let denial = if counts { DENIED } else { "" };
            w.create("instance", LARGE).expect(denial);
            as_controller(&w).patch(&created, LARGE_REFS).expect(denial);
            w.create("instance", "").admitted();
        }
        w.add(other);
        says(
            &w.create("instance", LARGE),
            "its quota allows 1 in this namespace, which has 1; these plans of the class can be \
             ordered: \"small\"",
        );
    });
}

#[test]
fn of_racing_creates_only_the_first_gets_its_refs() {
    with_two_plans(|mut w| {
        w.govern(ONE_LARGE);
        let create =
            |w: &World, name| w.create("instance", &format!("metadata: {{name: {name}}}, {LARGE}"));
        let [first, second] = ["a", "b"].map(|name| create(&w, name).admitted());
        w.add(first.clone());
        w.add(second.clone());
        create(&w, "c").expect(DENIED);
        let first = as_controller(&w).patch(&first, LARGE_REFS).admitted();
        // The cache has not seen that write.
        w.live.retain(|object| object["metadata"]["name"] != "a");
        w.live.push(first);
        as_controller(&w).patch(&second, LARGE_REFS).expect(DENIED);
        w.live.pop();
        as_controller(&w).patch(&second, LARGE_REFS).admitted();
    });
}

#[test]
fn a_move_within_a_quota_needs_no_room() {
    with_two_plans(|mut w| {
        w.govern("quotas: [{classes: [postgres], max: 1}]");
        let stored = provisioned(&w, "db");
        w.add(stored.clone());
        w.add(provisioned(&w, "other"));
        w.patch(&stored, "spec: {<plan>ExternalName: small}").admitted();
        w.govern("quotas: [{plans: [small], max: 0}]");
        w.patch(&stored, "spec: {<plan>ExternalName: small}").expect(DENIED);
    });
}

#[test]
fn a_full_quota_suggests_no_other_class() {
    with_two_plans(|mut w| {
        w.offer(
            "metadata: {name: c2}, spec: {externalName: redis}",
            "metadata: {name: p9}, spec: {<class>Ref: {name: c2}}",
        );
        w.govern("quotas: [{classes: [postgres], max: 0}]");
        let denied = w.create("instance", "").expect(DENIED);
        assert!(denied.message().contains("to make room") && !denied.message().contains("redis"));
        w.govern("deny: [{classes: [postgres]}]");
        says(&w.create("instance", ""), "redis");
    });
}

#[test]
fn of_instances_that_failed_before_a_quota_only_as_many_as_fit_are_tried_again() {
    with_two_plans(|mut w| {
        w.govern(ONE_LARGE);
        let [a, b] = ["a", "b"].map(|name| w.with(&provisioned(&w, name), "status: null"));
        w.add(a.clone());
        w.add(b.clone());
        let touch = "spec: {updateRequests: 1}";
        w.patch(&a, touch).admitted();
        w.patch(&b, touch).expect(DENIED);
        w.add(w.with(&b, "status: {deprovisionStatus: Required}"));
        w.patch(&a, touch).expect(DENIED);
    });
}
