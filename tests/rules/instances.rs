//! Creating instances.

use serde_json::json;
use service_catalog::{admission::routes::Phase, api::FINALIZER};

use crate::world::{CHOOSES_IDS, RESTORE, RESTORER, World, both};

const NO_PLAN: &str = "spec: {<plan>ExternalName: null}";

#[test]
fn a_create_gains_only_an_id_a_user_and_the_finalizer() {
    both(|w| {
        let exported =
            "metadata: {labels: {team: blue, servicecatalog.k8s.io/spec.<plan>Ref.name: x}},
            spec: {<class>Ref: {name: c1}, <otherPlan>Ref: {}, userInfo: {username: root}, \
            parameters: {n: 9007199254740993}}";
        let mut instance = w.create("instance", exported).admitted();
        let id = instance["spec"].as_object_mut().unwrap().remove("externalID").unwrap();
        assert!(id.as_str().unwrap().starts_with("07070707-0707-4"));
        let spec = "<class>ExternalName: postgres, <plan>ExternalName: small, parameters: {n: 9007199254740993},
             userInfo: {username: bob, uid: '', groups: [dev]}";
        assert_eq!(instance["spec"], w.yaml(spec));
        assert_eq!(instance["metadata"]["labels"], json!({"team": "blue"}));
        assert_eq!(instance["metadata"]["finalizers"], json!([FINALIZER]));
        assert_eq!(*w.lookups.borrow(), []);
    });
}

#[test]
fn selectors() {
    let three = |prefix: &str, reason: &str| {
        ["ExternalName", "ExternalID", "Name"]
            .map(|style| format!("spec.{prefix}{style}={reason} "))
            .concat()
    };
    both(|w| {
        for (spec, denials) in [
            ("<class>Name: <x63>, <plan>Name: <x63>, <otherClass>Name: ''", String::new()),
            (
                "<class>Name: a, <otherPlan>Name: b",
                "spec.<class>Name=Invalid spec.<otherPlan>Name=Invalid".into(),
            ),
            ("", three("<class>", "Required") + &three("<otherClass>", "Required")),
            ("<plan>Name: b", three("<class>", "Required")),
            (
                "<class>ExternalID: a, <class>Name: a",
                "spec.<class>ExternalID=Invalid spec.<class>Name=Invalid".into(),
            ),
            (
                "<class>ExternalID: a, <plan>ExternalID: b, <plan>Name: b",
                "spec.<plan>ExternalID=Invalid spec.<plan>Name=Invalid".into(),
            ),
            (
                "<class>Name: <x64>, <plan>Name: <x64>",
                "spec.<class>Name=Invalid spec.<plan>Name=Invalid".into(),
            ),
            ("<class>ExternalName: <x255>, <plan>ExternalName: <x255>", String::new()),
            (
                "<class>ExternalID: <x256>, <plan>ExternalID: <x256>",
                "spec.<class>ExternalID=Invalid spec.<plan>ExternalID=Invalid".into(),
            ),
            ("<class>ExternalID: a, <plan>Name: b", "spec.<plan>ExternalID=Required".into()),
        ] {
            let bare = w.object("instance", "spec: null");
            w.write(w.with(&bare, &format!("spec: {{{spec}}}")), None).expect(&denials);
        }
    });
}

#[test]
fn rules_that_instances_and_bindings_share() {
    both(|mut w| {
        w.grants = vec![CHOOSES_IDS];
        for (spec, denials) in [
            ("parameters: {}, externalID: 'my own.1'", ""),
            ("parameters: hunter2", "spec.parameters=Invalid"),
            (
                "parametersFrom: [{}, {secretKeyRef: {}}]",
                "spec.parametersFrom[0]=Required \
                 spec.parametersFrom[1].secretKeyRef.name=Required \
                 spec.parametersFrom[1].secretKeyRef.key=Required",
            ),
            (
                "parametersFrom: [{secretKeyRef: {name: a, key: k}}], externalID: '..'",
                "spec.parametersFrom[0].secretKeyRef=Forbidden spec.externalID=Invalid",
            ),
            ("externalID: 'a#2'", "spec.externalID=Invalid"),
            (r#"externalID: "a\n""#, "spec.externalID=Invalid"),
            ("externalID: 'a%2F'", "spec.externalID=Invalid"),
            (
                "externalID: 7, parametersFrom: [hunter2]",
                "spec.externalID=TypeInvalid spec.parametersFrom[0]=TypeInvalid",
            ),
        ] {
            for what in ["instance", "binding"] {
                let written = w.create(what, &format!("spec: {{{spec}}}")).expect(denials);
                assert!(!written.response.to_string().contains("hunter2"));
            }
        }
    });
}

#[test]
fn the_validator_does_not_rely_on_the_mutator() {
    both(|w| {
        let validate = |what, overlay| w.review(Phase::Validate, &w.stored(what, overlay), None);
        validate("instance", "spec: {<class>Ref: {}, updateRequests: -1}")
            .expect("spec.<class>Ref=Forbidden spec.updateRequests=Invalid");
        for what in ["instance", "binding"] {
            validate(what, "metadata: {generation: null}")
                .expect("status.reconciledGeneration=Invalid");
            validate(what, RESTORE).expect("metadata.annotations=Forbidden");
        }
    });
}

#[test]
fn the_only_plan_is_the_default_in_the_classs_style() {
    both(|mut w| {
        w.offer("", "");
        w.add(w.object(
            "plan",
            "metadata: {name: p2}, spec: {externalName: old}, \
            status: {removedFromBrokerCatalog: true}",
        ));
        w.add(w.object("plan", "metadata: {name: p3}, spec: {<class>Ref: {name: c2}}"));
        for (style, class, plan) in [
            ("ExternalName", "postgres", "small"),
            ("ExternalID", "c1-id", "p1-id"),
            ("Name", "c1", "p1"),
        ] {
            let new = w.with(
                &w.object("instance", "spec: null"),
                &format!("spec: {{<class>{style}: {class}}}"),
            );
            assert_eq!(w.write(new, None).admitted()["spec"][w.fill("<plan>") + style], plan);
        }
        assert_eq!(*w.lookups.borrow(), []);
        let elsewhere = w.create("instance", &format!("metadata: {{namespace: other}}, {NO_PLAN}"));
        elsewhere.expect(w.scope.pick("", "spec.<class>ExternalName=NotFound"));
    });
}

#[test]
fn the_default_plan_is_that_of_the_class_on_offer() {
    both(|mut w| {
        w.offer("", "");
        let former = "metadata: {name: c0}, spec: {externalID: former}, status: {removedFromBrokerCatalog: true}";
        w.add(w.object("class", former));
        let created = w.create("instance", NO_PLAN).admitted();
        assert_eq!(created["spec"][w.fill("<plan>ExternalName")], "small");
    });
}

#[test]
fn no_default_without_exactly_one_class_and_plan() {
    both(|mut w| {
        w.create("instance", NO_PLAN).expect("spec.<class>ExternalName=NotFound");
        w.add(w.object("class", ""));
        w.create("instance", NO_PLAN).expect("spec.<plan>ExternalName=Required");
        w.add(w.object("plan", ""));
        w.add(w.object("plan", "metadata: {name: p2}, spec: {externalName: large}"));
        let several = w.create("instance", NO_PLAN).expect("spec.<plan>ExternalName=Required");
        assert!(several.message().ends_with(r#"choose one of "large", "small""#));
        w.add(w.object("class", "metadata: {name: c2}"));
        w.create("instance", NO_PLAN).expect("spec.<class>ExternalName=Invalid");
    });
}

#[test]
fn a_lagging_cache_does_not_deny_a_default_plan() {
    both(|mut w| {
        w.offer("", "");
        for cached in [None, Some(vec![]), Some(vec![w.object("class", "")])] {
            w.cached = cached;
            w.review(Phase::Mutate, &w.object("instance", NO_PLAN), None).expect("");
        }
        w.api_server_down = true;
        w.create("instance", NO_PLAN).expect("spec.<plan>ExternalName=InternalError");
    });
}

#[test]
fn an_external_id_has_one_holder() {
    both(|w| {
        for what in ["instance", "binding"] {
            let mut w = w.clone();
            w.grants = vec![CHOOSES_IDS];
            w.add(w.stored(what, "metadata: {name: holder}, spec: {externalID: taken}"));
            let create = |w: &crate::world::World, metadata: &str| {
                w.create(what, &format!("metadata: {{{metadata}}}, spec: {{externalID: taken}}"))
            };
            assert!(
                !create(&w, "").expect("spec.externalID=Duplicate").message().contains("holder")
            );
            let far = create(&w, "namespace: other").expect("spec.externalID=Duplicate");
            assert!(!far.message().contains("holder") && !far.message().contains("team"));
            create(&w, "name: holder").expect("");
            w.live.clear();
            create(&w, "").expect("");
            w.api_server_down = true;
            create(&w, "").expect("spec.externalID=InternalError");
            w.cached = None;
            w.api_server_down = false;
            create(&w, "").expect("spec.externalID=InternalError");
        }
    });
}

#[test]
fn a_restore_keeps_its_user_and_needs_permission() {
    both(|w| {
        for what in ["instance", "binding"] {
            let mut w = w.clone();
            w.add(w.stored(
                what,
                "metadata: {name: holder}, spec: {externalID: a/b, secretName: other}",
            ));
            let restore =
                format!("{RESTORE}, spec: {{externalID: a/b, userInfo: {{username: dana}}}}");
            w.review(Phase::Mutate, &w.object(what, &restore), None)
                .expect("metadata.annotations=Forbidden");
            w.grants = vec![RESTORER];
            assert_eq!(w.create(what, RESTORE).admitted()["spec"].get("userInfo"), None);
            w.offer("", "");
            let restored = w
                .create(what, &restore)
                .warns(&["spec.externalID: \"a/b\"", "spec.externalID: another Service"])
                .object;
            assert_eq!(restored["spec"]["userInfo"], json!({"username": "dana"}));
            let updated = w.patch(&restored, "").admitted();
            assert!(!updated["metadata"]["annotations"].to_string().contains("restore"));
            assert_eq!(updated["spec"], restored["spec"]);
        }
    });
}

#[test]
fn without_the_gate_no_user_is_recorded_or_chosen() {
    both(|mut w| {
        w.settings.originating_identity = false;
        for what in ["instance", "binding"] {
            assert_eq!(
                w.create(what, "spec: {userInfo: {username: root}}").admitted()["spec"]
                    .get("userInfo"),
                None
            );
        }
        let updated = w
            .patch(
                &w.stored("instance", ""),
                "spec: {updateRequests: 1, userInfo: {username: root}}",
            )
            .admitted();
        assert_eq!(updated["spec"]["userInfo"]["username"], "alice");
    });
}

#[test]
fn access_reviews_are_deduplicated_and_bounded() {
    both(|mut w| {
        w.grants = vec!["*"];
        let naming = |distinct: usize| {
            let mut instance = w.object("instance", "");
            instance["spec"]["parametersFrom"] = (0..1000)
                .map(
                    |n| json!({"secretKeyRef": {"name": format!("s{}", n % distinct), "key": "k"}}),
                )
                .collect();
            instance
        };
        w.write(naming(101), None).expect("spec.parametersFrom=Forbidden");
        assert_eq!(w.lookups.borrow().len(), 0);
        w.write(naming(100), None).expect("");
        assert_eq!(w.lookups.borrow().len(), 100);
    });
}

#[test]
fn a_long_list_of_faults_hides_no_other_field() {
    both(|w| {
        let mut instance = w.object("instance", "spec: {updateRequests: -1}");
        instance["spec"]["parametersFrom"] = vec![json!({}); 1000].into();
        let written = w.write(instance, None);
        assert!(
            written.message().contains("spec.updateRequests")
                && written.message().ends_with("and 900 more]")
        );
    });
}

#[test]
fn choosing_an_id_takes_a_permission() {
    both(|mut w| {
        for what in ["instance", "binding"] {
            let chosen = w.object(what, "spec: {externalID: mine}");
            for (grants, denials) in [
                (vec![], "spec.externalID=Forbidden"),
                (vec![CHOOSES_IDS], ""),
                (vec![RESTORER], ""),
            ] {
                w.grants = grants;
                w.review(Phase::Mutate, &chosen, None).expect(denials);
            }
        }
    });
}

#[test]
fn a_generated_id_passes_only_for_the_create_that_it_was_made_for() {
    both(|mut w| {
        for what in ["instance", "binding"] {
            for name in ["name: db", "name: null, generateName: db-"] {
                let first = w
                    .review(Phase::Mutate, &w.object(what, &format!("metadata: {{{name}}}")), None)
                    .admitted();
                assert_eq!(w.review(Phase::Mutate, &first, None).admitted(), first);
                let next = World { name_entropy: [9; 5], ..w.clone() };
                let twin = w.with(&first, "metadata: {name: null, generateName: db-}");
                next.review(Phase::Mutate, &twin, None).expect("spec.externalID=Forbidden");
                let id = first["spec"]["externalID"].as_str().unwrap().to_uppercase();
                for change in [
                    "metadata: {namespace: other}".into(),
                    "metadata: {name: other}".into(),
                    format!("spec: {{externalID: {id}}}"),
                ] {
                    w.review(Phase::Mutate, &w.with(&first, &change), None)
                        .expect("spec.externalID=Forbidden");
                }
            }
        }
        // Nor does it depend on the cache.
        w.cached = None;
        w.create("instance", "").expect("");
    });
}
