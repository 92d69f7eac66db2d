//! The label that prevents deletion.

use serde_json::Value;
use service_catalog::{
    admission::routes::{Endpoint, Phase},
    api::{PROTECTED_BY_ANNOTATION, PROTECTION_LABEL, field_manager},
};

use crate::{
    policies::{LARGE, LARGE_REFS, as_controller, provisioned, says, with_two_plans},
    world::{RESTORE, World, both},
};

const PROTECTED: &str = "metadata: {labels: {servicecatalog.k8s.io/prevent-deletion: 'true'}}";
const UNPROTECTED: &str = "metadata: {labels: {servicecatalog.k8s.io/prevent-deletion: null}}";

fn is_protected(object: &Value) -> bool {
    object["metadata"]["labels"][PROTECTION_LABEL] == "true"
}

#[test]
fn a_policy_protects_once_and_only_a_person_lifts_that() {
    with_two_plans(|mut w| {
        w.govern("protect: [{plans: [large]}]");
        assert!(!is_protected(&w.create("instance", "").admitted()));
        let created = w.create("instance", LARGE).admitted();
        assert!(is_protected(&created));
        assert!(is_protected(&w.write(w.object("instance", LARGE), Some(&created)).admitted()));
        let by = |field_manager| {
            World { field_manager, ..w.clone() }.patch(&created, UNPROTECTED).admitted()
        };
        assert!(["helm", "kubectl-client-side-apply"].map(by).iter().all(is_protected));
        for lifted in ["kubectl-label", "kubectl-patch", "kubectl-edit"].map(by) {
            assert!(!is_protected(&as_controller(&w).patch(&lifted, LARGE_REFS).admitted()));
        }

        let early = World::new(w.scope).create("instance", LARGE).admitted();
        assert!(is_protected(&as_controller(&w).patch(&early, LARGE_REFS).admitted()));
    });
}

#[test]
fn neither_a_protected_object_nor_its_namespace_can_be_deleted() {
    both(|w| {
        for what in ["instance", "binding", "broker"] {
            let mut w = w.clone();
            let delete =
                |w: &World, endpoint, object| w.review_at(endpoint, &Value::Null, Some(object));
            let namespace = w.namespace("");
            let plain = w.stored(what, "");
            w.add(plain.clone());
            delete(&w, Endpoint::ProtectedDeletion, &plain).admitted();
            delete(&w, Endpoint::NamespaceDeletion, &namespace).admitted();

            let protected = w.stored(what, PROTECTED);
            w.live.push(protected.clone());
            says(&delete(&w, Endpoint::ProtectedDeletion, &protected), "kubectl label");
            let denial = if plain["metadata"]["namespace"].is_null() {
                ""
            } else {
                "metadata.name=Forbidden"
            };
            delete(&w, Endpoint::NamespaceDeletion, &namespace).expect(denial);
            w.api_server_down = true;
            delete(&w, Endpoint::NamespaceDeletion, &namespace).admitted();
        }
    });
}

#[test]
fn a_refused_abandon_leaves_the_finalizer_and_a_near_miss_is_warned_of() {
    with_two_plans(|mut w| {
        let protected = w.stored("instance", PROTECTED);
        says(
            &w.patch(&protected, "metadata: {finalizers: null}"),
            "kubectl label serviceinstance db ",
        );
        let deleted = w.with(&protected, "metadata: {deletionTimestamp: '2027-01-01T00:00:00Z'}");
        w.patch(&deleted, "metadata: {finalizers: null}").admitted();
        w.create("instance", &PROTECTED.replace("true", "True")).warns(&["metadata.labels["]);
        w.govern("protect: [{}]");
        assert!(!is_protected(
            &w.create("instance", &PROTECTED.replace("true", "false"))
                .warns(&["metadata.labels["])
                .object
        ));
        w.field_manager = "kubectl-patch";
        w.patch(&protected, "metadata: {finalizers: null}").admitted();
    });
}

#[test]
fn the_deletion_of_a_paused_object_gets_a_warning() {
    both(|w| {
        for what in ["instance", "binding"] {
            let delete =
                |overlay| w.review(Phase::Validate, &Value::Null, Some(&w.stored(what, overlay)));
            delete("").warns(&[]).admitted();
            let paused = "metadata: {annotations: {servicecatalog.k8s.io/paused: audit}}";
            delete(paused).warns(&["this object is paused"]).admitted();
        }
    });
}

#[test]
fn the_controllers_request_protects_what_runs_and_then_its_bindings() {
    with_two_plans(|mut w| {
        w.govern("protect: [{plans: [large]}]");
        let ask = |w: &World, object: &Value| {
            World { field_manager: field_manager::PROTECTION, ..w.clone() }
                .patch(object, "")
                .admitted()
        };
        let running = provisioned(&w, "db");
        assert!(!is_protected(&w.patch(&running, "").admitted()));
        let refused_change = "spec: {<plan>ExternalName: small, <plan>Ref: {name: p1}}";
        assert!(is_protected(&ask(&w, &w.with(&running, refused_change))));
        let binding = w.stored("binding", "");
        w.add(running.clone());
        assert!(!is_protected(&ask(&w, &binding)));

        let instance = ask(&w, &running);
        w.add(instance.clone());
        for object in [instance, ask(&w, &binding), w.create("binding", "").admitted()] {
            assert!(is_protected(&object));
            let mut lifted = w.with(&object, UNPROTECTED);
            lifted["metadata"]["annotations"][PROTECTED_BY_ANNOTATION] = "forged".into();
            let editor = World { field_manager: "kubectl-edit", ..w.clone() };
            let lifted = editor.write(lifted, Some(&object)).admitted();
            assert!(!is_protected(&ask(&w, &lifted)));

            let restored = as_controller(&w)
                .write(w.with(&w.with(&lifted, RESTORE), "status: null"), None)
                .admitted();
            assert_eq!(restored["metadata"]["annotations"][PROTECTED_BY_ANNOTATION], "dev");
            assert!(!is_protected(&restored));
        }
    });
}

#[test]
fn a_policys_label_does_not_hold_what_was_never_made() {
    with_two_plans(|mut w| {
        w.govern("protect: [{}]");
        let [by_policy, by_hand] =
            [w.create("instance", "").admitted(), w.stored("instance", PROTECTED)];
        let failed = "conditions: [{type: Failed, status: 'True'}]";
        for (object, status, goes) in [
            (&by_policy, failed.to_owned(), true),
            (&by_hand, failed.to_owned(), false),
            (&by_policy, String::new(), false),
            (&by_policy, format!("{failed}, deprovisionStatus: Required"), false),
            (&by_policy, format!("{failed}, provisionStatus: Provisioned"), false),
        ] {
            let stored = w.with(object, &format!("status: {{{status}}}"));
            let deletion = w.review_at(Endpoint::ProtectedDeletion, &Value::Null, Some(&stored));
            assert_eq!(deletion.response["allowed"], goes, "{status}");
        }
    });
}
