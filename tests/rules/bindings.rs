use crate::world::both;

#[test]
fn the_secret_is_named_after_the_binding() {
    both(|w| {
        assert_eq!(w.create("binding", "").admitted()["spec"]["secretName"], "login");
        for (prefix, name) in
            [("web-", "web-bcdfq".to_owned()), ("<x63>", "x".repeat(58) + "bcdfq")]
        {
            let binding = w
                .create("binding", &format!("metadata: {{name: null, generateName: {prefix}}}"))
                .admitted();
            assert_eq!([&binding["metadata"]["name"], &binding["spec"]["secretName"]], [&*name; 2]);
        }
    });
}

#[test]
fn rules_on_create() {
    both(|mut w| {
        w.grants = vec!["get secrets/ team/keys"];
        for (spec, denials) in [
            ("instanceRef: null", "spec.instanceRef.name=Invalid"),
            (
                "instanceRef: {name: <x254>}, secretName: creds-",
                "spec.instanceRef.name=Invalid spec.secretName=Invalid",
            ),
            (
                "secretTransforms: [{}, {addKeysFrom: {}}]",
                "spec.secretTransforms[1].addKeysFrom.secretRef=Required",
            ),
            (
                "secretTransforms: [{addKeysFrom: {secretRef: {name: keys}}}]",
                "spec.secretTransforms[0].addKeysFrom.secretRef.namespace=Required",
            ),
            (
                "secretTransforms: [{addKeysFrom: {secretRef: {namespace: team}}}]",
                "spec.secretTransforms[0].addKeysFrom.secretRef.name=Required",
            ),
            ("secretTransforms: [{addKeysFrom: {secretRef: {name: keys, namespace: team}}}]", ""),
            (
                "secretTransforms: [{addKeysFrom: {secretRef: {name: keys, namespace: far}}}]",
                "spec.secretTransforms[0].addKeysFrom.secretRef=Forbidden",
            ),
            (
                "secretTransforms: [{addKey: {key: a, value: 'not base64'}}]",
                "spec.secretTransforms[0].addKey.value=TypeInvalid",
            ),
        ] {
            w.create("binding", &format!("spec: {{{spec}}}")).expect(denials);
        }
    });
}

#[test]
fn no_binding_to_an_instance_that_is_being_deleted() {
    both(|mut w| {
        w.add(w.stored("instance", "metadata: {deletionTimestamp: '2024-03-01T10:00:00Z'}"));
        w.create("binding", "").expect("spec.instanceRef=Forbidden");
        w.create("binding", "metadata: {namespace: other}").expect("");
        w.live = vec![w.stored("instance", "")];
        w.create("binding", "").expect("");
        w.api_server_down = true;
        w.create("binding", "").expect("spec.instanceRef=InternalError");
    });
}

#[test]
fn the_spec_cannot_change() {
    both(|w| {
        let old =
            w.stored("binding", "spec: {secretTransforms: [{addKey: {key: a, stringValue: b}}]}");
        for (field, value) in [
            ("instanceRef", "{name: other}"),
            ("parameters", "{}"),
            ("parametersFrom", "[{secretKeyRef: {name: a, key: b}}]"),
            ("secretName", "other"),
            ("secretTransforms", "[{addKey: {key: a, stringValue: b, jsonPathExpression: ''}}]"),
            ("externalID", "other"),
        ] {
            w.patch(&old, &format!("spec: {{{field}: {value}}}"))
                .expect(&format!("spec.{field}=Forbidden"));
        }
        let respelled = "spec: {externalID: null, secretName: '', userInfo: {username: root}, \
            parametersFrom: [],
            secretTransforms: [{addKey: {key: a, stringValue: b, value: null, jsonPathExpression: null}}]}";
        assert_eq!(w.patch(&old, respelled).admitted(), old);
    });
}
