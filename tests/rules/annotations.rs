//! The annotations that say which plan an instance is on.

use serde_json::{Value, json};
use service_catalog::api::GENERATED_ID_ANNOTATION;

use crate::world::{CONTROLLER, RESTORE, RESTORER, World, both};

/// The broker, class, plan, scope and price, with `-` for what is absent.
fn facts(instance: &Value) -> String {
    let value = |key| {
        instance["metadata"]["annotations"][format!("servicecatalog.k8s.io/{key}")]
            .as_str()
            .unwrap_or("-")
    };
    ["broker", "class", "plan", "scope", "free"].map(value).join(" ")
}

fn scope(w: &World) -> &str {
    w.scope.pick("Cluster", "Namespace")
}

const FORGED: &str = "metadata: {annotations: {servicecatalog.k8s.io/plan: tiny, \
    servicecatalog.k8s.io/free: 'true', servicecatalog.k8s.io/broker: other}}";

#[test]
fn every_way_of_selecting_gives_the_same_facts() {
    both(|mut w| {
        w.offer("", "");
        let no_names = "<class>ExternalName: null, <plan>ExternalName: null";
        for spec in [
            String::new(),
            "<plan>ExternalName: null".into(),
            format!("{no_names}, <class>ExternalID: c1-id, <plan>ExternalID: p1-id"),
            format!("{no_names}, <class>Name: c1, <plan>Name: p1"),
        ] {
            let created = w.create("instance", &format!("{FORGED}, spec: {{{spec}}}")).admitted();
            let wanted = format!("depot postgres small {} false", scope(&w));
            assert_eq!(facts(&created), wanted, "{spec}");
            assert_eq!(facts(&w.patch(&created, FORGED).admitted()), wanted);
            let emptied = w.patch(&created, "metadata: {annotations: null}");
            assert_eq!(facts(&emptied.admitted()), wanted);
        }
    });
}

#[test]
fn what_is_unknown_is_absent_until_the_refs_are_set() {
    both(|mut w| {
        let created = w.create("instance", FORGED).admitted();
        assert_eq!(facts(&created), "- - - - -");
        w.add(w.object("class", ""));
        let touched = w.patch(&created, FORGED).admitted();
        assert_eq!(facts(&touched), format!("depot postgres - {} -", scope(&w)));

        // The controller may hear of a plan before this replica does.
        w.live.push(w.object("plan", "spec: {free: true}"));
        w.grants.push(CONTROLLER);
        let refs = "spec: {<class>Ref: {name: c1}, <plan>Ref: {name: p1}}";
        let resolved = w.patch(&created, refs).admitted();
        assert_eq!(facts(&resolved), format!("depot postgres small {} true", scope(&w)));

        let gone = World::new(w.scope);
        assert_eq!(facts(&gone.patch(&resolved, FORGED).admitted()), facts(&resolved));
    });
}

#[test]
fn filling_the_room_for_annotations_hides_nothing_and_blocks_no_restore() {
    both(|mut w| {
        w.offer("", "");
        let padded = |mut object: Value| {
            object["metadata"]["annotations"]["padding"] = json!("x".repeat((256 << 10) - 100));
            object
        };
        // The API server then refuses these two.
        assert!(facts(&w.write(padded(w.object("instance", "")), None).object).contains("small"));
        let created = w.create("instance", "").admitted();
        let emptied = padded(w.with(&created, "metadata: {annotations: null}"));
        assert!(facts(&w.write(emptied, Some(&created)).object).contains("small"));

        let earlier = padded(w.resolved(""));
        assert_eq!(facts(&w.patch(&earlier, "metadata: {labels: {a: b}}").admitted()), "- - - - -");
        w.grants.push(RESTORER);
        assert_eq!(
            facts(&w.write(padded(created.clone()), Some(&created)).admitted()),
            "- - - - -"
        );
        assert_eq!(
            facts(&w.write(padded(w.object("instance", RESTORE)), None).admitted()),
            "- - - - -"
        );
    });
}

#[test]
fn the_broker_stays_when_another_takes_the_class() {
    both(|mut w| {
        w.offer("", "");
        let instance = w.patch(&w.resolved(""), "").admitted();
        w.add(w.object("class", "spec: {<broker>Name: rival}"));
        assert!(facts(&w.patch(&instance, FORGED).admitted()).starts_with("depot "));
    });
}

#[test]
fn only_an_id_that_the_webhook_generates_is_noted() {
    both(|mut w| {
        w.grants.push("*");
        for what in ["instance", "binding"] {
            let created = w.create(what, "").admitted();
            let note = &created["metadata"]["annotations"][GENERATED_ID_ANNOTATION];
            assert!(note.is_string() && *note == created["spec"]["externalID"]);
            for overlay in ["spec: {externalID: chosen}", RESTORE] {
                let created = w.create(what, overlay).admitted();
                assert_eq!(created["metadata"]["annotations"].get(GENERATED_ID_ANNOTATION), None);
            }
        }
    });
}
