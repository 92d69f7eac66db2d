//! Which changes of plan are admitted.

use crate::world::{World, both};

const ON_SMALL: &str = "provisionStatus: Provisioned, \
    externalProperties: {<plan>ExternalName: small, <plan>ExternalID: p1-id}";
const DENIED: &str = "spec.<plan>ExternalName=Forbidden";

fn add_plan(w: &mut World, name: &str) {
    let fields = format!("externalName: {name}, externalID: {name}-id, planUpdatable: true");
    w.add(w.object("plan", &format!("metadata: {{name: {name}}}, spec: {{{fields}}}")));
}

#[test]
fn the_plan_in_force_has_the_last_word_and_then_its_class() {
    for (class, plan, denials) in [
        ("null", "true", ""),
        ("true", "false", DENIED),
        ("true", "null", ""),
        ("null", "null", DENIED),
    ] {
        both(|mut w| {
            let flag = |value| format!("spec: {{planUpdatable: {value}}}");
            w.offer(&flag(class), &flag(plan));
            add_plan(&mut w, "large");
            let old = w.resolved(&format!("status: {{{ON_SMALL}}}"));
            w.patch(&old, "spec: {<plan>ExternalName: large}").expect(denials);
            // A refused change has left the ref on a plan whose word does not count.
            let refused =
                w.with(&old, "spec: {<plan>ExternalName: large, <plan>Ref: {name: large}}");
            w.patch(&refused, "spec: {<plan>ExternalName: huge}").expect(denials);
            w.patch(&refused, "spec: {<plan>ExternalName: small}").expect("");
        });
    }
}

#[test]
fn a_change_that_is_only_being_retried_can_be_taken_back() {
    both(|mut w| {
        w.offer("spec: {planUpdatable: true}", "");
        ["large", "huge"].into_iter().for_each(|name| add_plan(&mut w, name));
        for (reason, denials) in [
            ("UpdateInstanceCallFailed", ""),
            ("ErrorCallingUpdateInstance", ""),
            ("UpdateInstanceRequestInFlight", DENIED),
            ("UpdatingInstance", DENIED),
        ] {
            let old = w.resolved(&format!(
                "spec: {{<plan>ExternalName: large, <plan>Ref: {{name: large}}}}, status: {{{ON_SMALL}, \
                 currentOperation: Update, conditions: [{{type: Ready, status: 'False', reason: {reason}}}]}}"
            ));
            w.patch(&old, "spec: {<plan>ExternalName: small}").expect(denials);
            w.patch(&old, "spec: {<plan>ExternalName: huge}").expect(DENIED);
        }
    });
}
