//! Lists that are longer than their limit.

use serde_json::{Value, json};

use crate::world::{RESTORE, RESTORER, World, both};

fn with_transforms(binding: &Value, transform: Value, count: usize) -> Value {
    let mut binding = binding.clone();
    binding["spec"]["secretTransforms"] = vec![transform; count].into();
    binding
}

fn add_key(text: &str) -> Value {
    json!({"addKey": {"key": "k", "stringValue": text}})
}

#[test]
fn a_list_past_its_limit_is_denied() {
    both(|w| {
        let binding = w.object("binding", "");
        w.write(with_transforms(&binding, json!({}), 1000), None).expect("");
        w.write(with_transforms(&binding, json!({}), 1001), None)
            .expect("spec.secretTransforms=TooMany");
        for (what, field) in [("instance", "parametersFrom"), ("class", "tags")] {
            let mut object = w.object(what, "");
            object["spec"][field] = vec![Value::Null; 1001].into();
            w.write(object, None).expect(&format!("spec.{field}=TooMany"));
        }
        let mut broker = w.object("broker", "");
        broker["spec"]["catalogRestrictions"]["servicePlan"] = json!(["name,".repeat(60_000)]);
        w.write(broker, None).expect("spec.catalogRestrictions.servicePlan=TooLong");
    });
}

#[test]
fn a_stored_one_can_be_written_deleted_and_restored_but_not_changed() {
    both(|w| {
        let old = with_transforms(&w.stored("binding", ""), add_key("a"), 1500);
        w.patch_status(&old, "unbindStatus: Required").expect("");

        let as_go_writes_it = json!({
            "addKey": {"key": "k", "value": null, "stringValue": "a", "jsonPathExpression": null},
        });
        let released =
            w.with(&with_transforms(&old, as_go_writes_it, 1500), "metadata: {finalizers: null}");
        w.write(released, Some(&old)).expect("");

        let mut changed = old.clone();
        changed["spec"]["secretTransforms"][1499] = add_key("b");
        w.write(changed, Some(&old)).expect("spec.secretTransforms=TooMany");

        let restore = with_transforms(&w.object("binding", RESTORE), add_key("a"), 1500);
        w.write(restore.clone(), None).expect("metadata.annotations=Forbidden");
        World { grants: vec![RESTORER], ..w }.write(restore, None).expect("");
    });
}
