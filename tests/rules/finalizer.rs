//! Which writes may remove the catalog's finalizer.

use serde_json::{Value, json};
use service_catalog::api::{FINALIZER, LAST_APPLIED_ANNOTATION};

use crate::world::{World, both};

/// Whether an update without the finalizer keeps it, and whether it is warned.
fn outcome(w: &World, old: &Value, overlay: &str) -> &'static str {
    let written = w.patch(old, &format!("metadata: {{finalizers: [], {overlay}}}")).expect("");
    match (
        written.object["metadata"]["finalizers"][0] == FINALIZER,
        written.response["warnings"].is_array(),
    ) {
        (true, _) => "stays",
        (false, false) => "goes",
        (false, true) => "goes with a warning",
    }
}

fn applied(w: &World, what: &str, manifest: Value) -> Value {
    let mut object = w.stored(what, "");
    object["metadata"]["annotations"][LAST_APPLIED_ANNOTATION] = manifest.to_string().into();
    let fields =
        json!({"f:metadata": {"f:annotations": {format!("f:{LAST_APPLIED_ANNOTATION}"): {}}}});
    object["metadata"]["managedFields"] =
        json!([{"manager": "gitops", "operation": "Update", "fieldsV1": fields}]);
    object
}

#[test]
fn an_apply_keeps_it_and_an_edit_does_not() {
    both(|mut w| {
        for what in ["broker", "instance", "binding"] {
            let plain = w.stored(what, "");
            let listing = applied(&w, what, json!({"metadata": {"finalizers": []}}));
            let not_listing = applied(&w, what, json!({"metadata": {}}));
            let reapplied = format!("annotations: {{{LAST_APPLIED_ANNOTATION}: '{{}}'}}");
            for (manager, old, overlay, wanted) in [
                ("kubectl-client-side-apply", &listing, "", "stays"),
                ("helm", &plain, "", "stays"),
                ("gitops", &listing, "", "stays"),
                ("", &listing, &reapplied, "stays"),
                ("gitops", &not_listing, "", "goes with a warning"),
                ("script", &listing, "", "goes with a warning"),
                ("", &listing, "", "goes with a warning"),
                ("", &plain, "", "goes"),
                ("kubectl-patch", &listing, "", "goes"),
                ("kubectl-edit", &listing, &reapplied, "goes"),
            ] {
                w.field_manager = manager;
                assert_eq!(outcome(&w, old, overlay), wanted, "{what} {manager:?} {overlay}");
            }
        }
    });
}

#[test]
fn it_goes_on_any_write_to_an_object_that_is_being_deleted() {
    both(|mut w| {
        w.field_manager = "kubectl-client-side-apply";
        let deleting =
            w.stored("instance", "metadata: {deletionTimestamp: '2024-03-01T10:00:00Z'}");
        assert_eq!([outcome(&w, &deleting, ""), outcome(&w, &deleting, "uid: null")], ["goes"; 2]);
    });
}
