use serde_json::Value;
use service_catalog::admission::{Refusal, Verdict, routes::Phase};

use crate::world::both;

#[test]
fn a_class_or_plan_that_is_not_on_offer() {
    both(|mut w| {
        w.offer("", "");
        w.create("instance", "").warns(&[]);
        w.create("instance", "spec: {<class>ExternalName: postgers}")
            .warns(&[r#"spec.<class>ExternalName: no <Kind>Class matches "postgers"; did you mean "postgres"?"#]);
        let misspelled = [
            r#"spec.<plan>ExternalName: no <Kind>Plan of this class matches "smal"; did you mean "small"?"#,
        ];
        let stored = w
            .patch(&w.stored("instance", ""), "spec: {<plan>ExternalName: smal}")
            .warns(&misspelled)
            .object;
        w.patch(&stored, "spec: {updateRequests: 1}").warns(&[]);

        let far = w.create(
            "instance",
            "metadata: {namespace: other}, spec: {<class>ExternalName: postgers}",
        );
        assert_eq!(far.response.to_string().contains("postgres"), w.scope.pick(true, false));

        w.offer(
            "status: {removedFromBrokerCatalog: true}",
            "status: {removedFromBrokerCatalog: true}",
        );
        w.create("instance", "").warns(&[
            r#"spec.<class>ExternalName: "postgres" has been removed"#,
            r#"spec.<plan>ExternalName: "small" has been removed"#,
        ]);
        assert_eq!(*w.lookups.borrow(), []);
    });
}

#[test]
fn a_binding_that_will_fail_or_clash() {
    both(|mut w| {
        w.create("binding", "").warns(&[]);
        w.add(w.resolved(""));
        w.add(w.object("class", "spec: {bindable: false}"));
        w.create("binding", "").warns(&[r#"spec.instanceRef: class "postgres" is not bindable"#]);
        for (class, plan, warnings) in [
            ("true", "null", &[][..]),
            ("false", "true", &[]),
            ("false", "null", &["spec.instanceRef: "]),
            ("true", "false", &["spec.instanceRef: "]),
        ] {
            w.offer(
                &format!("spec: {{bindable: {class}}}"),
                &format!("spec: {{bindable: {plan}}}"),
            );
            w.create("binding", "").warns(warnings);
        }
        w.offer("", "");
        w.add(w.stored("binding", "spec: {externalID: other}"));
        w.create("binding", "").warns(&[]);
        let twin = "spec: {secretName: login}, metadata: {name: twin";
        w.create("binding", &format!("{twin}}}"))
            .warns(&["spec.secretName: this Secret is also written by another ServiceBinding"]);
        w.create("binding", &format!("{twin}, namespace: other}}")).warns(&[]);
    });
}

#[test]
fn a_broker_that_cannot_work_as_written() {
    both(|mut w| {
        for url in [
            "https://me:hunter2@b.example:8443/osb/",
            "HTTP://b",
            "http://[::1]",
            "https://bröker.example/a b",
        ] {
            w.create("broker", &format!("spec: {{url: '{url}'}}")).warns(&[]);
        }
        for url in ["me:hunter2@b.example", "ftp://b.example", "https://${HOST}", "http://", "/osb"]
        {
            let written =
                w.create("broker", &format!("spec: {{url: '{url}'}}")).warns(&["spec.url: "]);
            assert!(!written.response.to_string().contains("hunter2"));
        }
        w.grants = vec!["*"];
        w.create("broker", "spec: {authInfo: {bearer: {secretRef: {name: a, namespace: far}}}}")
            .warns(w.scope.pick(&[], &["spec.authInfo.bearer.secretRef.namespace: is ignored"]));
    });
}

#[test]
fn a_deletion_that_leaves_something_behind() {
    both(|mut w| {
        let delete = |w: &crate::world::World, what, overlay| {
            w.review(Phase::Validate, &Value::Null, Some(&w.stored(what, overlay)))
        };
        w.offer("", "");
        delete(&w, "broker", "").warns(&[]);
        w.add(w.resolved(""));
        w.add(w.stored("binding", ""));
        delete(&w, "broker", "").warns(&["this broker still has instances"]);
        delete(&w, "broker", "metadata: {name: unused}").warns(&[]);
        delete(&w, "instance", "spec: {externalID: 7}")
            .warns(&["this instance is not deprovisioned until its binding is gone"]);
        delete(&w, "instance", "metadata: {namespace: other}").warns(&[]);
    });
}

#[test]
fn a_removed_plan_gives_way_to_its_namesake() {
    both(|mut w| {
        w.offer("", "");
        for n in 0..30 {
            let removed =
                format!("metadata: {{name: a{n}}}, status: {{removedFromBrokerCatalog: true}}");
            w.add(w.object("plan", &removed));
            w.create("instance", "").warns(&[]);
        }
    });
}

#[test]
fn no_trouble_of_the_webhook_stops_a_deletion() {
    for refusal in [Refusal::Busy, Refusal::Incomplete, Refusal::Panic, Refusal::TooLarge(8)] {
        for (operation, allowed) in [("DELETE", true), ("UPDATE", false)] {
            let beginning = format!(r#"{{"request":{{"uid":"u","operation":"{operation}","old"#);
            assert_eq!(Verdict::refusal(beginning.as_bytes(), refusal).reason().is_none(), allowed);
        }
    }
}

#[test]
fn a_name_from_another_scope_style_or_class_is_pointed_out() {
    both(|mut w| {
        w.offer("", "");
        w.offer(
            "metadata: {name: c2}, spec: {externalName: redis, externalID: c2-id}",
            "metadata: {name: p2}, spec: {<class>Ref: {name: c2}, externalName: shared, externalID: p2-id}",
        );
        let other_scope = "<class>ExternalName: null, <plan>ExternalName: null,
            <otherClass>ExternalName: postgres, <otherPlan>ExternalName: small";
        for (spec, hint) in [
            (other_scope, "a <Kind>Class matches it with spec.<class>ExternalName"),
            ("<class>ExternalName: c1-id", "a <Kind>Class matches it with spec.<class>ExternalID"),
            ("<plan>ExternalName: p1", r#"that plan is "small""#),
            ("<plan>ExternalName: shared", r#"it belongs to class "redis""#),
        ] {
            let response = w.create("instance", &format!("spec: {{{spec}}}")).expect("").response;
            assert!(
                response["warnings"][0].as_str().unwrap().ends_with(&w.fill(hint)),
                "{response}"
            );
        }
    });
}
