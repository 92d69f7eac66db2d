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
fn what_was_ordered_cannot_change() {
    both(|w| {
        let old =
            w.stored("binding", "spec: {secretTransforms: [{addKey: {key: a, stringValue: b}}]}");
        for (field, value) in [
            ("instanceRef", "{name: other}"),
            ("parameters", "{}"),
            ("parametersFrom", "[{secretKeyRef: {name: a, key: b}}]"),
            ("secretName", "other"),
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

#[test]
fn rotation_templates_and_escapes_are_checked() {
    both(|mut w| {
        w.create("binding", "spec: {secretTemplate: {labels: {a: b}}}")
            .expect("spec.secretTemplate=Forbidden");
        w.grants = vec!["create secrets/ team/"];
        for (spec, denials) in [
            ("rotation: {every: 2160h, overlap: 0s}, rotateRequests: 2", ""),
            ("rotation: {every: 90d}", "spec.rotation.every=TypeInvalid"),
            ("rotation: {every: 0s}", "spec.rotation.every=Invalid"),
            ("rotation: {overlap: -1h}", "spec.rotation.overlap=Invalid"),
            ("rotateRequests: -1", "spec.rotateRequests=Invalid"),
            ("secretTemplate: {type: servicebinding.io/postgresql, annotations: {a/b: 'c d'}}", ""),
            (
                "secretTemplate: {type: kubernetes.io/service-account-token}",
                "spec.secretTemplate.type=NotSupported",
            ),
            ("secretTemplate: {labels: {a: 'c d'}}", "spec.secretTemplate.labels.a=Invalid"),
            (
                "secretTransforms: [{addKey: {key: a, jsonPathExpression: x, escape: url}}]",
                "spec.secretTransforms[0].addKey.escape=NotSupported",
            ),
            (
                "secretTransforms: [{addKey: {key: a, stringValue: x, escape: URL}}]",
                "spec.secretTransforms[0].addKey.escape=Forbidden",
            ),
        ] {
            w.create("binding", &format!("spec: {{{spec}}}")).expect(denials);
        }
        let reserved =
            "spec: {secretTemplate: {annotations: {servicecatalog.k8s.io/binding-id: x}}}";
        assert!(w.create("binding", reserved).message().contains("reserved"));
        w.patch(&w.stored("binding", ""), "spec: {secretTemplate: {type: kubernetes.io/tls}}")
            .expect("spec.secretTemplate.type=Forbidden");
    });
}

#[test]
fn whatever_reads_the_secrets_again_takes_access_to_them() {
    both(|mut w| {
        let from = "parametersFrom: [{secretKeyRef: {name: keys, key: k}}]";
        let binding = w.stored("binding", &format!("spec: {{{from}, rotation: {{every: 99h}}}}"));
        let instance = w.resolved(&format!("spec: {{{from}}}"));
        let edits = [
            (&binding, "rotateRequests: 1"),
            (&binding, "rotation: {every: 50h}"),
            (&binding, "secretTransforms: [{removeKey: {key: a}}]"),
            (&instance, "followSecrets: true"),
        ];
        for (grants, denials) in [
            (vec![], "spec.parametersFrom[0].secretKeyRef=Forbidden"),
            (vec!["get secrets/ team/keys"], ""),
        ] {
            w.grants = grants;
            for (object, edit) in edits {
                w.patch(object, &format!("spec: {{{edit}}}")).expect(denials);
            }
        }
    });
}

#[test]
fn only_the_status_names_the_next_id() {
    both(|w| {
        let next = service_catalog::api::binding_id::next("first");
        let edit = format!("spec: {{externalID: {next}}}");
        let old = w.stored("binding", "spec: {externalID: first}");
        w.patch(&old, &edit).expect("spec.externalID=Forbidden");
        let rotated = w
            .patch(
                &w.with(&old, &format!("status: {{credentials: {{externalID: {next}}}}}")),
                &edit,
            )
            .admitted();
        assert_eq!(w.patch(&rotated, "spec: {externalID: first}").admitted(), rotated);
    });
}

#[test]
fn beside_the_go_controller_no_field_is_lost_and_nothing_is_bound_twice() {
    both(|mut w| {
        let transform = "key: a, jsonPathExpression: x";
        let old = w.stored(
            "binding",
            &format!(
                "spec: {{rotation: {{}}, rotateRequests: 2, secretTemplate: {{labels: {{a: b}}}}, \
             secretTransforms: [{{addKey: {{{transform}, escape: URL}}}}]}}"
            ),
        );
        let dropped = format!(
            "spec: {{rotation: null, rotateRequests: null, secretTemplate: null, secretTransforms: [{{addKey: {{{transform}}}}}]}}"
        );
        assert_eq!(w.patch(&old, &dropped).admitted(), old);

        w.field_manager = "kubectl-patch";
        let bound = w.stored(
            "binding",
            "metadata: {managedFields: [{manager: service-catalog, fieldsV1: {'f:status': {}}}]}, \
            status: {reconciledGeneration: 1, conditions: [{type: Ready, status: 'True'}]}",
        );
        w.patch(&bound, "spec: {rotateRequests: 1}").expect("spec=Forbidden");
        w.patch(&w.with(&bound, "status: {observedGeneration: 1}"), "spec: {rotateRequests: 1}")
            .expect("");

        w.offer("metadata: {finalizers: [kubernetes-incubator/service-catalog]}", "");
        let name = &bound["spec"]["instanceRef"]["name"];
        w.add(w.resolved(&format!("metadata: {{name: {name}}}")));
        w.patch(&bound, "spec: {rotateRequests: 1}").expect("");
    });
}
