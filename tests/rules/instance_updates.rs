use serde_json::Value;
use service_catalog::admission::routes::Phase;

use crate::world::{CONTROLLER, both};

const REFS: &str = "spec: {<class>Ref: {name: c1}, <plan>Ref: {name: p1}}";
const LARGE: &str = "spec: {<plan>ExternalName: large}";

fn user(instance: &Value) -> &str {
    instance["spec"]["userInfo"]["username"].as_str().unwrap()
}

#[test]
fn a_manifest_can_be_applied_again() {
    both(|w| {
        let mut old = w.resolved("spec: {updateRequests: 2, parametersFrom: []}");
        // The note on its ID matters only at its creation.
        old["metadata"].as_object_mut().unwrap().remove("annotations");
        for overlay in [
            "",
            "spec: {<plan>ExternalName: null}",
            "spec: {updateRequests: 0, <class>Name: '', userInfo: {username: root}}",
        ] {
            assert_eq!(w.write(w.object("instance", overlay), Some(&old)).admitted(), old);
        }
        assert_eq!(*w.lookups.borrow(), []);
    });
}

#[test]
fn fixed_fields() {
    both(|w| {
        let old = w.resolved("spec: {updateRequests: 2}");
        w.patch(&old, "spec: {<class>ExternalName: redis}")
            .expect("spec.<class>ExternalName=Invalid");
        w.patch(&old, "spec: {externalID: other, updateRequests: -1}")
            .expect("spec.externalID=Invalid spec.updateRequests=Invalid");
        assert_eq!(user(&w.patch(&old, "spec: {updateRequests: 3}").admitted()), "bob");
        assert_eq!(w.patch(&old, "spec: {updateRequests: 1}").admitted(), old);
        let faulty = w.resolved("spec: {<plan>ExternalName: <x256>}");
        w.patch(&faulty, "spec: {updateRequests: 1}").expect("spec.<plan>ExternalName=Invalid");
        w.patch(&faulty, "metadata: {finalizers: null}").expect("");
    });
}

#[test]
fn only_the_controller_sets_refs() {
    both(|mut w| {
        let old = w.stored("instance", "spec: {parametersFrom: []}");
        w.patch(&old, REFS).expect("spec.<class>Ref=Forbidden spec.<plan>Ref=Forbidden");
        w.patch(&w.resolved(""), "spec: {<plan>Ref: {name: p2}}")
            .expect("spec.<plan>Ref=Forbidden");
        for grant in [CONTROLLER, "update serviceinstances/reference team/db"] {
            w.grants = vec![grant];
            let respelled = w.with(&old, "spec: {parametersFrom: null, updateRequests: 0}");
            let resolved = w.write(w.with(&respelled, REFS), Some(&old)).admitted();
            assert_eq!(resolved["spec"], w.with(&old, REFS)["spec"]);
            let label = w.fill("servicecatalog.k8s.io/spec.<class>Ref.name");
            assert_eq!(
                resolved["metadata"]["labels"][label],
                "d66f549981016f878412f309d4cee62ddd2a59484676dacedce0890e"
            );
        }
        w.patch(&w.resolved(""), "spec: {<otherClass>Ref: {}}")
            .expect("spec.<class>Ref=Invalid spec.<otherClass>Ref=Invalid");
        w.patch(&w.resolved(""), "spec: {<otherPlan>Ref: {}}")
            .expect("spec.<plan>Ref=Invalid spec.<otherPlan>Ref=Invalid");
        w.api_server_down = true;
        w.patch(&old, "spec: {<class>Ref: {name: c1}}").expect("spec.<class>Ref=InternalError");
    });
}

#[test]
fn a_plan_change_needs_an_updatable_class() {
    both(|mut w| {
        let old = w.resolved("");
        w.patch(&w.stored("instance", ""), LARGE).expect("");
        w.patch(&old, LARGE).expect("spec.<plan>ExternalName=Forbidden");
        w.offer("", "");
        w.patch(&old, "spec: {<plan>ExternalName: large, <class>Ref: null}")
            .expect("spec.<plan>ExternalName=Forbidden");

        w.live = vec![w.object("class", "spec: {planUpdatable: true}")];
        let changed = w.patch(&old, LARGE).admitted();
        assert_eq!((changed["spec"].get(w.fill("<plan>Ref")), user(&changed)), (None, "bob"));
        assert_eq!(changed["metadata"]["labels"].as_object().unwrap().len(), 1);
        w.review(Phase::Validate, &w.with(&old, LARGE), Some(&old))
            .expect("spec.<plan>Ref=Forbidden");

        w.api_server_down = true;
        w.patch(&old, LARGE).expect("spec.<plan>ExternalName=InternalError");
        w.patch(&old, "spec: {updateRequests: 1}").expect("");
    });
}

#[test]
fn only_newly_named_secrets_are_reviewed() {
    both(|w| {
        let old =
            w.stored("instance", "spec: {parametersFrom: [{secretKeyRef: {name: a, key: k}}]}");
        w.patch(&old, "spec: {updateRequests: 1}").expect("");
        let another_key = "spec: {parametersFrom: [{secretKeyRef: {name: a, key: k}}, \
            {secretKeyRef: {name: a, key: l}}]}";
        w.patch(&old, another_key).expect("spec.parametersFrom[1].secretKeyRef=Forbidden");
    });
}

#[test]
fn a_merge_of_defaults_keeps_the_user() {
    both(|mut w| {
        let old = w.resolved("spec: {parameters: {n: 9007199254740993, disk: {kind: ssd}}}");
        let merge = "spec: {parameters: {n: 9007199254740992, disk: {size: 1}, zone: north}}";
        assert_eq!(user(&w.patch(&old, merge).admitted()), "bob");
        w.grants = vec![CONTROLLER];
        assert_eq!(user(&w.patch(&old, merge).admitted()), "alice");
        assert_eq!(user(&w.patch(&w.resolved(""), merge).admitted()), "alice");
        for other in [
            "spec: {parameters: {disk: {kind: hdd}}}",
            "spec: {parameters: null}",
            "spec: {parameters: {a: 1}, updateRequests: 1}",
        ] {
            assert_eq!(user(&w.patch(&old, other).admitted()), "bob", "{other}");
        }
        assert_eq!(
            user(
                &w.patch(&w.with(&old, "status: {provisionStatus: Provisioned}"), merge).admitted()
            ),
            "bob"
        );
        w.api_server_down = true;
        w.patch(&old, merge).expect("spec.parameters=InternalError");
    });
}

#[test]
fn the_spec_is_locked_during_an_operation() {
    both(|mut w| {
        let correct = "spec: {parameters: {size: 2}}";
        let failing = |reason: &str, more: &str| {
            let conditions =
                format!("conditions: [{{type: Ready, status: 'False', reason: {reason}}}]");
            w.with(
                &w.resolved(&format!("status: {{currentOperation: Provision, {conditions}}}")),
                &format!("status: {{{more}}}"),
            )
        };
        for (old, denials) in [
            (failing("Provisioning", ""), "spec=Forbidden"),
            (failing("ProvisionCallFailed", ""), ""),
            (failing("ErrorWithParameters", ""), ""),
            (failing("UpdateInstanceCallFailed", "currentOperation: Update"), ""),
            (failing("ProvisionCallFailed", "asyncOpInProgress: true"), "spec=Forbidden"),
            (failing("ProvisionCallFailed", "orphanMitigationInProgress: true"), "spec=Forbidden"),
            (failing("ProvisionCallFailed", "currentOperation: Deprovision"), "spec=Forbidden"),
        ] {
            w.patch(&old, correct).expect(denials);
            w.patch(&old, "spec: {parameters: {size: 2}, updateRequests: 1}")
                .expect("spec=Forbidden");
            w.patch(&old, "metadata: {labels: {a: b}}, spec: {updateRequests: 0}").expect("");
        }
        let busy = failing("Provisioning", "");
        w.grants = vec![CONTROLLER];
        w.patch(&w.with(&busy, "spec: {<plan>Ref: null}"), REFS).expect("");
        w.patch(&busy, "spec: {<plan>Ref: {name: p2}}").expect("spec=Forbidden");
        w.settings.locking = false;
        w.patch(&busy, correct).expect("");
    });
}

#[test]
fn a_changed_spec_must_fit_the_stored_status() {
    both(|mut w| {
        w.settings.locking = false;
        let no_plan = "spec.<plan>Ref=Required spec.<otherPlan>Ref=Required";
        for (stored, denials) in [
            ("status: {reconciledGeneration: 4}", "status.reconciledGeneration=Invalid"),
            (
                "status: {reconciledGeneration: 3, currentOperation: Update}",
                "status.currentOperation=Forbidden",
            ),
            (
                "spec: {<class>Ref: null}, status: {currentOperation: Update}",
                "spec.<class>Ref=Required spec.<otherClass>Ref=Required",
            ),
            ("spec: {<plan>Ref: null}, status: {currentOperation: Update}", no_plan),
            (
                "spec: {<plan>Ref: null}, status: {currentOperation: Deprovision}",
                "status.currentOperation=Invalid",
            ),
            (
                "spec: {<plan>Ref: null}, status: {currentOperation: Deprovision, \
                 externalProperties: {<plan>ExternalID: p}}",
                "",
            ),
        ] {
            w.patch(&w.resolved(stored), "spec: {updateRequests: 1}").expect(denials);
            w.patch(&w.resolved(stored), "metadata: {finalizers: null}").expect("");
        }
    });
}

#[test]
fn a_class_can_be_corrected_until_it_is_resolved() {
    both(|mut w| {
        w.offer("", "");
        let old = w.stored("instance", "spec: {<class>ExternalName: postgers}");
        w.patch(&old, "spec: {<class>ExternalName: postgres}").warns(&[]);
        w.patch(&old, "spec: {<class>ExternalName: postgress}")
            .warns(&["spec.<class>ExternalName: no"]);
        let neither = "<class>ExternalName: null, <plan>ExternalName: null";
        w.patch(&old, &format!("spec: {{{neither}, <otherClass>Name: a, <otherPlan>Name: b}}"))
            .expect("");
        let by_name = w.patch(&old, &format!("spec: {{{neither}, <class>Name: c1}}")).admitted();
        assert_eq!(by_name["spec"][w.fill("<plan>Name")], "p1");
        w.patch(&w.stored("instance", "spec: {<plan>ExternalName: <x256>}"), LARGE).expect("");
    });
}

#[test]
fn a_plan_change_during_an_operation_blames_the_plan() {
    both(|mut w| {
        w.offer("spec: {planUpdatable: true}", "");
        for locking in [true, false] {
            w.settings.locking = locking;
            let busy = w.resolved("status: {currentOperation: Provision}");
            let denied = w.patch(&busy, LARGE).expect("spec.<plan>ExternalName=Forbidden");
            assert!(denied.message().ends_with("being provisioned; wait until it is Ready"));
        }
    });
}
