//! What a CatalogPolicy lets a namespace order, and which policies can be written.

use serde_json::Value;
use service_catalog::{
    admission::routes::Endpoint,
    api::{LAST_APPLIED_ANNOTATION, Scope},
};

use crate::world::{CONTROLLER, RESTORE, RESTORER, World, Written, both};

pub const DENIED: &str = "spec.<plan>ExternalName=Forbidden";
pub const LARGE: &str = "spec: {<plan>ExternalName: large}";
pub const LARGE_REFS: &str = "spec: {<class>Ref: {name: c1}, <plan>Ref: {name: p2}}";

/// Runs a test in each scope, with a class that has a free plan `small` and a paid one `large`.
pub fn with_two_plans(test: impl Fn(World)) {
    both(|mut w| {
        w.offer("spec: {planUpdatable: true}", "spec: {free: true}");
        w.add(w.object(
            "plan",
            "metadata: {name: p2}, spec: {externalName: large, externalID: p2-id}",
        ));
        test(w);
    });
}

/// An instance that the broker has provisioned on `large`, before there was a policy.
pub fn provisioned(w: &World, name: &str) -> Value {
    let status = "status: {provisionStatus: Provisioned, externalProperties: \
        {<plan>ExternalName: large, <plan>ExternalID: p2-id}}";
    let spec = "spec: {<plan>ExternalName: large, <plan>Ref: {name: p2}}";
    w.resolved(&format!("metadata: {{name: {name}}}, {spec}, {status}"))
}

pub fn as_controller(w: &World) -> World {
    World { grants: vec!["*"], ..w.clone() }
}

#[track_caller]
pub fn says(written: &Written, words: &str) {
    assert!(written.message().contains(words), "{}", written.message());
}

#[test]
fn a_denial_is_on_the_selector_as_written_and_says_what_to_order() {
    with_two_plans(|mut w| {
        w.govern("deny: [{plans: [large]}], message: \"Ask\\nus.\"");
        w.grants.push("*");
        let denied = w.create("instance", LARGE).expect(DENIED);
        says(&denied, r#"CatalogPolicy "dev" does not allow plan "large" of class "postgres""#);
        says(&denied, w.scope.pick(r#"" here; these"#, "own broker here; these"));
        says(&denied, r#"these plans of the class can be ordered: "small". Ask us."#);
        for (style, class, plan, other) in
            [("ExternalID", "c1-id", "p2-id", "p1-id"), ("Name", "c1", "p2", "p1")]
        {
            let spec = format!(
                "spec: {{<class>ExternalName: null, <plan>ExternalName: null, \
                 <class>{style}: {class}, <plan>{style}: {plan}}}"
            );
            let denied =
                w.create("instance", &spec).expect(&format!("spec.<plan>{style}=Forbidden"));
            says(&denied, &format!("ordered: \"{other}\" (named \"small\")"));
        }
        w.create("instance", "").warns(&[]);

        w.govern("deny: [{classes: [postgres]}]");
        says(&w.create("instance", "").expect(DENIED), "no other plan can be ordered either");
        w.offer(
            "metadata: {name: c2}, spec: {externalName: redis, externalID: c2}",
            "metadata: {name: p3}, spec: {<class>Ref: {name: c2}}",
        );
        says(&w.create("instance", "").expect(DENIED), "of these can: \"redis\"");
    });
}

#[test]
fn matchers() {
    with_two_plans(|mut w| {
        let own = w.scope.pick("Cluster", "Namespace");
        let is_cluster = w.scope == Scope::Cluster;
        for (spec, is_allowed) in [
            ("", true),
            ("message: null, action: null", true),
            ("allow: []", false),
            ("deny: []", true),
            ("deny: [{}]", false),
            (
                "deny: [{brokers: [depot], classes: [a, postgres], plans: [small], free: true}]",
                false,
            ),
            ("deny: [{brokers: [other], plans: [small]}]", true),
            ("deny: [{classes: [c1-id], plans: [p1-id]}]", false),
            ("deny: [{plans: [p2-id, p1]}]", true),
            ("deny: [{plans: []}]", true),
            ("deny: [{free: false}]", true),
            ("deny: [{scope: Namespace}]", is_cluster),
            // A tenant's own broker can call anything free.
            ("allow: [{free: true}]", is_cluster),
            ("allow: [{free: true, scope: <own>}]", true),
            ("allow: [{plans: [large], scope: <own>}]", false),
            ("allow: [{scope: <own>}], deny: [{plans: [small]}]", false),
        ] {
            w.govern(&spec.replace("<own>", own));
            assert_eq!(w.create("instance", "").response["allowed"], is_allowed, "{spec}");
        }
        w.govern("");
        w.add(w.policy("other", "deny: [{}]"));
        w.create("instance", "").expect(DENIED);
    });
}

#[test]
fn namespaces_are_selected_by_their_labels() {
    with_two_plans(|mut w| {
        w.add(w.namespace("tier: dev"));
        let expression = |text| format!("matchExpressions: [{{{text}}}]");
        for (selector, selects) in [
            (String::new(), true),
            ("matchLabels: {tier: dev}".into(), true),
            ("matchLabels: {tier: dev, a: b}".into(), false),
            ("matchLabels: {kubernetes.io/metadata.name: team}".into(), true),
            (expression("key: tier, operator: In, values: [a, dev]"), true),
            (expression("key: tier, operator: NotIn, values: [dev]"), false),
            (expression("key: other, operator: NotIn, values: [dev]"), true),
            (expression("key: tier, operator: Exists"), true),
            (expression("key: tier, operator: DoesNotExist"), false),
        ] {
            w.govern(&format!("namespaceSelector: {{{selector}}}, allow: []"));
            assert_eq!(w.create("instance", "").response["allowed"], !selects, "{selector}");
        }
    });
}

#[test]
fn labels_that_the_cache_has_not_seen_count() {
    with_two_plans(|mut w| {
        w.govern("namespaceSelector: {matchLabels: {tier: dev}}, deny: [{plans: [large]}]");
        w.live.push(w.namespace("tier: dev"));
        w.create("instance", LARGE).expect(DENIED);

        // A stale label lets a create in, but not the write that leads to a broker's call.
        w.cached.get_or_insert_default().push(World::new(w.scope).namespace(""));
        let created = w.create("instance", LARGE).admitted();
        as_controller(&w).patch(&created, LARGE_REFS).expect(DENIED);

        w.add(w.namespace("tier: dev"));
        *w.live.last_mut().unwrap() = w.namespace("tier: prod");
        w.create("instance", LARGE).admitted();
    });
}

#[test]
fn what_cannot_be_read_denies() {
    with_two_plans(|mut w| {
        w.govern("namespaceSelector: {matchLabels: {tier: dev}}");
        w.api_server_down = true;
        says(&w.create("instance", ""), "it is down");
        w.cached = None;
        says(&w.create("instance", ""), "apply the catalog's policies");
        w.patch(&w.resolved(""), "metadata: {labels: {a: b}}").admitted();
    });
}

#[test]
fn the_default_plan_and_a_class_that_comes_later_are_judged() {
    both(|mut w| {
        w.govern("deny: [{plans: [small]}]");
        let created = w.create("instance", "").admitted();
        w.offer("", "");
        w.create("instance", "spec: {<plan>ExternalName: null}").expect(DENIED);
        w.grants.push(CONTROLLER);
        w.patch(&created, "spec: {<class>Ref: {name: c1}, <plan>Ref: {name: p1}}").expect(DENIED);
    });
}

#[test]
fn only_a_change_of_plan_is_judged_and_the_way_back_is_open() {
    with_two_plans(|mut w| {
        w.govern("deny: [{plans: [large]}]");
        w.patch(&w.resolved(""), LARGE).expect(DENIED);
        let stored = provisioned(&w, "db");
        w.patch(&stored, "spec: {parameters: {a: 1}, updateRequests: 1}").warns(&[]);
        w.add(stored.clone());
        w.create("binding", "").warns(&[]);
        let leaving = w.patch(&stored, "spec: {<plan>ExternalName: small}").admitted();
        let back = w.patch(&leaving, LARGE).admitted();
        as_controller(&w).patch(&back, LARGE_REFS).warns(&[]);
    });
}

#[test]
fn warn_and_a_restore_admit() {
    with_two_plans(|mut w| {
        let warning = "spec.<plan>ExternalName: CatalogPolicy \"dev\" does not allow";
        w.govern("action: Warn, allow: []");
        w.create("instance", "").warns(&[warning]);

        w.govern("deny: [{plans: [large]}]");
        let restore = format!("{RESTORE}, {LARGE}");
        assert_eq!(w.create("instance", &restore).response["allowed"], false);
        // The annotation is no way out on an update either.
        let marked = w.patch(&w.resolved(""), RESTORE).object;
        w.patch(&marked, &restore).expect(DENIED);

        w.grants.push(RESTORER);
        let restored = w.create("instance", &restore).warns(&[warning]).object;
        as_controller(&w).patch(&restored, LARGE_REFS).warns(&[warning]);
    });
}

#[test]
fn a_bad_policy_is_refused_and_a_stored_one_allows_nothing() {
    let mut w = World::new(Scope::Cluster);
    w.offer("", "");
    let selector = |text| format!("namespaceSelector: {{{text}}}");
    for (spec, denial) in [
        ("action: Audit".into(), "spec.action=NotSupported"),
        ("message: <x10000>".into(), "spec.message=TooLong"),
        ("deny: [{plan: [a]}]".into(), "spec.deny[0].plan=Invalid"),
        ("allow: null".into(), "spec.allow=Required"),
        ("allow: [{plans: null}]".into(), "spec.allow[0].plans=Required"),
        (selector("matchLabels: null"), "spec.namespaceSelector.matchLabels=Required"),
        (selector("matchLabels: {max: null}"), "spec.namespaceSelector.matchLabels.max=Required"),
        ("alow: []".into(), "spec.alow=Invalid"),
        ("allow: [{plans: a}]".into(), "spec.allow[0].plans=TypeInvalid"),
        ("protect: [{scope: Namespaced}]".into(), "spec.protect[0].scope=NotSupported"),
        (
            "quotas: [{max: -1}, {}]".into(),
            "spec.quotas[0].max=Invalid spec.quotas[1].max=Required",
        ),
        (selector("matchLabels: {a: b c}"), "spec.namespaceSelector.matchLabels.a=Invalid"),
        (selector("tier: dev"), "spec.namespaceSelector.tier=Invalid"),
        (
            selector("matchExpressions: [{key: a, operator: In}, {key: a, operator: Is}]"),
            "spec.namespaceSelector.matchExpressions[0].values=Required \
             spec.namespaceSelector.matchExpressions[1].operator=NotSupported",
        ),
    ] {
        let policy = w.policy("dev", &spec);
        w.review_at(Endpoint::Policy, &policy, None).expect(denial);
        w.review_at(
            Endpoint::Policy,
            &w.with(&policy, "metadata: {finalizers: []}"),
            Some(&policy),
        )
        .admitted();
        w.add(policy);
        says(&w.create("instance", "").expect(DENIED), "is not valid");
    }
}

#[test]
fn many_policies_give_one_suggestion_which_a_warning_does_not_narrow() {
    with_two_plans(|mut w| {
        w.add(w.policy("a-trial", "action: Warn, allow: []"));
        (0..50).for_each(|n| w.add(w.policy(&format!("p{n}"), "deny: [{plans: [large]}]")));
        let denied = w.create("instance", LARGE).expect(&[DENIED; 5].join(" "));
        assert_eq!(denied.message().matches(r#"can be ordered: "small""#).count(), 1);
    });
}

#[test]
fn a_name_that_matches_nothing_is_warned_of() {
    let mut w = World::new(Scope::Cluster);
    let write = |w: &World, spec| w.review_at(Endpoint::Policy, &w.policy("dev", spec), None);
    write(&w, "deny: [{classes: [postgress]}]").warns(&[]);
    w.offer("", "");
    write(&w, "allow: [{classes: [postgres], plans: [small]}, {scope: Namespace, plans: [own]}]")
        .warns(&[]);
    write(&w, "deny: [{classes: [postgress]}], quotas: [{plans: ['*'], max: 1}], protect: [{plans: []}]").warns(&[
        r#"spec.deny[0].classes: the catalog has no class named "postgress"; did you mean "postgres""#,
        "spec.protect[0].plans: an empty list matches nothing",
        r#"spec.quotas[0].plans: the catalog has no plan named "*""#,
    ]);
    w.offer(
        "metadata: {name: c2}, spec: {externalName: redis}",
        "metadata: {name: p9}, spec: {externalName: large, <class>Ref: {name: c2}}",
    );
    write(&w, "deny: [{classes: [c1-id], plans: [p1-id]}, {plans: [large]}]").warns(&[]);
    write(&w, "deny: [{classes: [postgres], plans: [large]}, {brokers: [depo]}]")
        .warns(&["spec.deny[0].plans: the catalog has no plan of these", "spec.deny[1].brokers"]);
}

#[test]
fn a_null_that_the_client_has_dropped_is_still_noticed() {
    let w = World::new(Scope::Cluster);
    let stored = w.policy("dev", "allow: []");
    let mut dropped = w.policy("dev", "");
    w.review_at(Endpoint::Policy, &dropped, Some(&stored)).warns(&["spec.allow: it is removed"]);
    dropped["metadata"]["annotations"][LAST_APPLIED_ANNOTATION] =
        w.policy("dev", "allow: null").to_string().into();
    for old in [None, Some(&stored), Some(&w.policy("dev", ""))] {
        w.review_at(Endpoint::Policy, &dropped, old).expect("spec.allow=Required");
    }
    w.review_at(Endpoint::Policy, &dropped, Some(&dropped)).admitted();
}

#[test]
fn each_attempt_is_judged_until_one_has_succeeded() {
    with_two_plans(|mut w| {
        w.govern("deny: [{plans: [large]}]");
        let touch = |stored: &Value| w.patch(stored, "spec: {updateRequests: 1}");
        let running = provisioned(&w, "db");
        touch(&running).admitted();
        touch(&w.with(&running, "status: {externalProperties: null}")).admitted();
        touch(&w.with(&running, "status: null")).expect(DENIED);
        touch(&w.with(&running, "status: {externalProperties: {<plan>ExternalID: p1-id}}"))
            .expect(DENIED);
    });
}
