use crate::world::both;

#[test]
fn filter_labels_are_the_originals() {
    both(|w| {
        let plan = w.create(
            "plan",
            "metadata: {labels: {team: blue}}, \
            spec: {externalName: postgres, externalID: c1, <broker>Name: c1}",
        );
        let wanted = w.yaml(
            "team: blue,
            servicecatalog.k8s.io/spec.externalName: 5d8da7f8dafede7ed35d07f1500855ea0a71bad43242226140395511,
            servicecatalog.k8s.io/spec.externalID: &c1 d66f549981016f878412f309d4cee62ddd2a59484676dacedce0890e,
            servicecatalog.k8s.io/spec.<broker>Name: *c1, servicecatalog.k8s.io/spec.<class>Ref.name: *c1",
        );
        assert_eq!(plan.admitted()["metadata"]["labels"], wanted);
        let class = w.create("class", "").admitted();
        assert_eq!(class["metadata"]["labels"].as_object().unwrap().len(), 3);
        assert_eq!(class["metadata"].get("finalizers"), None);
    });
}

#[test]
fn rules_that_classes_and_plans_share() {
    both(|w| {
        for (overlay, denials) in [
            ("metadata: {name: <x63>}, spec: {externalName: 'Größe 1', externalID: <x255>}", ""),
            ("metadata: {name: <x64>}", "metadata.name=Invalid"),
            ("spec: {<broker>Name: null}", "spec.<broker>Name=Required"),
            ("spec: {externalID: ''}", "spec.externalID=Required spec.externalID=Invalid"),
            (
                "spec: {externalID: <x256>, externalName: null}",
                "spec.externalID=Invalid spec.externalName=Invalid",
            ),
            ("spec: {description: null}", "spec.description=Required"),
            ("spec: {bindable: 'yes'}", "spec.bindable=TypeInvalid"),
        ] {
            w.create("class", overlay).expect(denials);
            w.create("plan", overlay).expect(denials);
        }
    });
}

#[test]
fn rules_for_plans() {
    both(|w| {
        w.create("plan", "spec: {<class>Ref: null}")
            .expect("spec.<class>Ref=Required spec.<class>Ref.name=Invalid");
        w.create("plan", "spec: {<class>Ref: {name: <x64>}}")
            .expect("spec.<class>Ref.name=Invalid");
        w.create(
            "plan",
            "spec: {instanceCreateParameterSchema: eyJ9, instanceUpdateParameterSchema: true}",
        )
        .expect("");
        w.patch(&w.stored("plan", ""), "spec: {externalID: other}")
            .expect("spec.externalID=Invalid");
        w.patch(&w.stored("class", ""), "spec: {externalID: other}").expect("");
    });
}

#[test]
fn owners_and_labels_cannot_be_changed() {
    both(|w| {
        let tampered = "metadata: {labels: {servicecatalog.k8s.io/spec.externalID: x}}, \
            spec: {<broker>Name: other";
        for (what, rest) in [("class", "}"), ("plan", ", <class>Ref: {name: other}}")] {
            let old = w.stored(what, "");
            assert_eq!(w.patch(&old, &[tampered, rest].concat()).admitted(), old);
        }
    });
}

#[test]
fn only_a_plans_bindable_has_a_third_state() {
    both(|w| {
        let respelled = |what| {
            w.patch(
                &w.stored(what, "spec: {bindable: null, description: null}"),
                "spec: {bindable: false}",
            )
        };
        respelled("class").expect("");
        respelled("plan").expect("spec.description=Required");
    });
}
