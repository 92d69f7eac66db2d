//! Parameters against their plan's schema.

use serde_json::{Value, json};
use service_catalog::{
    admission::{
        routes::Phase,
        rules::{SchemaMode, facts::Need},
    },
    api::Scope,
};

use crate::world::{CONTROLLER, RESTORE, RESTORER, World, Written, both};

const SIZED: &str = "{required: [size], additionalProperties: false, \
    properties: {size: {type: integer, maximum: 9}, zone: {enum: [n1, s1]}}}";

fn denying(mut w: World, plan: &str) -> World {
    w.settings.parameter_schema = SchemaMode::Deny;
    w.offer("", &format!("spec: {{{plan}}}"));
    w
}

/// Creates an instance with these parameters, of a plan with this schema, in deny mode.
fn judge(schema: Value, parameters: Value) -> Written {
    let mut w = denying(World::new(Scope::Cluster), "");
    let mut plan = w.object("plan", "");
    plan["spec"]["instanceCreateParameterSchema"] = schema;
    w.add(plan);
    let mut instance = w.object("instance", "");
    instance["spec"]["parameters"] = parameters;
    w.write(instance, None)
}

#[test]
fn each_mode() {
    both(|w| {
        let mut w = denying(w, &format!("instanceCreateParameterSchema: {SIZED}"));
        let wrong = "spec: {parameters: {sise: hunter2, zone: hunter2}}";
        w.create("instance", "spec: {parameters: {size: 9}}").warns(&[]);
        w.create("instance", "").expect("spec.parameters.size=Required");
        w.create("instance", wrong).expect(
            "spec.parameters.size=Required \
            spec.parameters.sise=Invalid spec.parameters.zone=Invalid",
        );
        w.settings.parameter_schema = SchemaMode::Warn;
        let mut warnings =
            w.create("instance", wrong).expect("").response["warnings"].as_array().unwrap().clone();
        warnings.sort_by_key(Value::to_string);
        assert_eq!(
            warnings,
            [
                r#"spec.parameters.sise: the plan does not take this parameter; did you mean "size"?"#,
                "spec.parameters.size: the plan requires this parameter",
                r#"spec.parameters.zone: must be one of "n1", "s1""#,
            ]
        );
        w.settings.parameter_schema = SchemaMode::Off;
        w.create("instance", wrong).warns(&[]);
    });
}

#[test]
fn a_key_that_comes_from_elsewhere_is_not_missing() {
    both(|w| {
        let schema = "instanceCreateParameterSchema: {required: [a, b, c], \
            allOf: [{properties: {a: {$ref: '#/definitions/a'}}}],
            definitions: {a: {default: 1}}, properties: {disk: {required: [kind, size]}}}";
        let mut w = denying(w, schema);
        let disk = "spec: {parameters: {disk: {size: 1}}}";
        w.create("instance", disk).expect(
            "spec.parameters.b=Required spec.parameters.c=Required \
            spec.parameters.disk.kind=Required",
        );
        w.grants = vec!["*"];
        w.create("instance", "spec: {parametersFrom: [{secretKeyRef: {name: s, key: k}}]}")
            .expect("");
        w.offer(
            "spec: {defaultProvisionParameters: {b: 1, disk: {kind: ssd}}}",
            &format!("spec: {{{schema}, defaultProvisionParameters: {{c: 1}}}}"),
        );
        w.create("instance", disk).expect("");
    });
}

#[test]
fn after_provisioning_only_changes_meet_the_update_schema() {
    both(|w| {
        let update =
            "{required: [token], additionalProperties: false, properties: {size: {maximum: 99}}}";
        let w = denying(
            w,
            &format!(
                "instanceCreateParameterSchema: {SIZED}, instanceUpdateParameterSchema: {update}"
            ),
        );
        let waiting = w.resolved("spec: {parameters: {size: 1, zone: n1}}");
        w.patch(&waiting, "spec: {parameters: {size: 50}}").expect("spec.parameters.size=Invalid");
        let ready = w.with(&waiting, "status: {provisionStatus: Provisioned}");
        w.patch(&ready, "spec: {parameters: {size: 50}}").warns(&[]);
        w.patch(&ready, "spec: {parameters: {size: 100, zone: s1}}")
            .expect("spec.parameters.size=Invalid spec.parameters.zone=Invalid");
        w.patch(&w.resolved("spec: {parameters: {size: 50}}"), "spec: {updateRequests: 1}")
            .warns(&[]);
    });
}

#[test]
fn bindings_meet_the_binding_schema() {
    both(|w| {
        let mut w =
            denying(w, "serviceBindingCreateParameterSchema: {additionalProperties: false}");
        let role = "spec: {parameters: {role: admin}}";
        w.create("binding", role).warns(&[]);
        w.add(w.resolved(""));
        w.create("binding", role).expect("spec.parameters.role=Invalid");
    });
}

#[test]
fn restores_and_merges_of_defaults_are_only_warned() {
    both(|w| {
        let mut w = denying(w, &format!("instanceCreateParameterSchema: {SIZED}"));
        w.grants = vec![RESTORER, CONTROLLER];
        w.create("instance", RESTORE).warns(&["spec.parameters.size: "]);
        w.patch(&w.resolved(""), "spec: {parameters: {size: 10}}")
            .warns(&["spec.parameters.size: must be at most 9"]);
    });
}

#[test]
fn a_failed_or_stale_lookup() {
    both(|w| {
        let mut w = denying(w, &format!("instanceCreateParameterSchema: {SIZED}"));
        w.live[1] = w.object("plan", "spec: {instanceCreateParameterSchema: {}}");
        w.create("instance", "").expect("");
        w.api_server_down = true;
        w.create("instance", "").expect("spec.parameters=InternalError");
        w.settings.parameter_schema = SchemaMode::Warn;
        w.create("instance", "").warns(&[]);
    });
}

#[test]
fn every_draft_is_known_offline() {
    for uri in [
        "http://json-schema.org/draft-04/schema#",
        "http://json-schema.org/draft-04/schema",
        "http://json-schema.org/draft-06/schema#",
        "https://json-schema.org/draft-07/schema",
        "https://json-schema.org/draft/2020-12/schema",
        "http://json-schema.org/schema#",
        "",
    ] {
        let schema = json!({
            "$schema": uri,
            "required": [],
            "properties": {"a": {"id": "/a", "type": "integer", "examples": [1], "enum": null}},
        });
        judge(schema, json!({"a": "x"})).expect("spec.parameters.a=Invalid");
    }
    let draft_4 = json!({"properties": {"a": {"minimum": 1, "exclusiveMinimum": true}}});
    judge(draft_4, json!({"a": 1})).expect("spec.parameters.a=Invalid");
}

#[test]
fn keywords_that_a_draft_lacks_are_ignored() {
    let schema = |draft: &str| {
        json!({
            "$schema": format!("http://json-schema.org/{draft}/schema#"),
            "propertyNames": {"maxLength": 1},
        })
    };
    judge(schema("draft-04"), json!({"long": 1})).warns(&[]);
    judge(schema("draft-06"), json!({"long": 1})).expect("spec.parameters.long=Invalid");
}

#[test]
fn a_choice_written_as_one_of_gives_one_message() {
    let schema = json!({
        "properties": {
            "zones": {
                "items": {
                    "oneOf": [
                        {"enum": ["n"], "title": "North"},
                        {"enum": ["s"], "title": "South"},
                    ],
                },
            },
        },
    });
    let written =
        judge(schema, json!({"zones": ["n", "w"]})).expect("spec.parameters.zones[1]=Invalid");
    assert!(written.message().ends_with(r#"must be one of "n", "s""#));
}

#[test]
fn patterns_as_brokers_write_them() {
    let judge = |pattern: &str, value: &str| {
        judge(
            json!({"properties": {"a": {"pattern": pattern}, "n": {"type": "integer"}}}),
            json!({"a": value}),
        )
    };
    for (pattern, good, bad) in [
        (r"^[a-z][a-z\d\-_~%\.]*$", "a-1", "Sample"),
        (r"^[\w-.]+$", "a-b.c", "two words"),
        (r"^[a-z]+ \<[a-z@]+\>$", "al <a@b>", "al a@b"),
        ("(?i)^[a-z0-9-]+$", "North-1", "north 1"),
        (r"^\d+$", "12", "١٢"),
        (r"^[\p{L} ]+\u0021\z", "Grüß dich!", "a1!"),
        (r"^[[a&&~~]+\/x{$", "[&~/x{", "b/x{"),
        (r"^[[:alpha:]_]+\Q.*\E$", "a_.*", "a_b"),
        (r"^(?P<n>a)(?<m>b)\b[+--]", "ab,", "abc"),
    ] {
        judge(pattern, good).warns(&[]);
        let denied = judge(pattern, bad).expect("spec.parameters.a=Invalid");
        assert!(
            denied.message().ends_with(&format!("must match {pattern:?}")),
            "{}",
            denied.message()
        );
    }
    let folds_everything = format!("(?i)^{}$", r"\p{Any}".repeat(280));
    for unusable in [
        "(",
        r"^(a*)*\1b$",
        "(x{1000}){1000}",
        r"^(?=.*[A-Z])(?=.*\d).{8,}$",
        r"^(b?)((\1){99999999}){99999999}",
        r"(?i)^[\x00-\x{10FFFF}]$",
        &folds_everything,
    ] {
        judge(unusable, &"a".repeat(60)).warns(&[]);
    }
}

#[test]
fn one_odd_keyword_spares_the_other_checks_in_every_draft() {
    for draft in ["draft-04", "draft-07"] {
        for (odd, value) in [
            (json!({"pattern": "(?i)^a$"}), json!("A")),
            (
                json!({"patternProperties": {"(?i)^a$": {}}, "additionalProperties": false}),
                json!({"A": 1}),
            ),
            (
                json!({"patternProperties": {"^(?!x)": {}}, "additionalProperties": false}),
                json!({"a": 1}),
            ),
            (json!({"oneOf": [{"const": "hot"}, {"const": "cold"}]}), json!("cold")),
            (json!({"format": "hostname"}), json!("eu--replica.example.com")),
            (json!({"format": "email"}), json!("ops@eu--mail.example.com")),
        ] {
            let uri = format!("http://json-schema.org/{draft}/schema#");
            let schema = json!({"$schema": uri, "properties": {"a": odd, "n": {"maximum": 5}}});
            judge(schema, json!({"a": value, "n": 50})).expect("spec.parameters.n=Invalid");
        }
    }
    let host = json!({"properties": {"a": {"format": "hostname"}}});
    judge(host, json!({"a": "two words"})).expect("spec.parameters.a=Invalid");
}

#[test]
fn a_value_that_was_read_as_a_key_is_not_repeated() {
    let denied = judge(
        json!({"additionalProperties": false}),
        json!({"pw:hunter2": null, "pw=hunter2": null}),
    );
    assert!(
        denied.message().contains("pw:***") && !denied.response.to_string().contains("hunter2")
    );
}

#[test]
fn a_dropped_pattern_refuses_nothing_and_spares_the_other_checks() {
    let schema = json!({
        "properties": {
            "a": {"not": {"pattern": "("}},
            "b": {"oneOf": [{"pattern": "("}, {"type": "string"}]},
            "n": {"type": "integer"},
        },
    });
    judge(schema, json!({"a": "x", "b": "x", "n": "x"})).expect("spec.parameters.n=Invalid");
}

#[test]
fn an_unusable_schema_never_denies() {
    let chain = |length: usize, link: fn(Value) -> Value| {
        let mut definitions: serde_json::Map<_, _> = (0..length)
            .map(|n| (n.to_string(), link(json!({"$ref": format!("#/definitions/{}", n + 1)}))))
            .collect();
        definitions.insert(length.to_string(), json!({"type": "string"}));
        json!({"$ref": "#/definitions/0", "definitions": definitions})
    };
    let scratch = xtask::harness::Scratch::new().unwrap();
    let file = scratch.write("schema.json", r#"{"type": "string"}"#).unwrap();
    let host = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for schema in [
        json!({"type": "Ledger", "required": ["x"]}),
        json!({"properties": {"a": {"type": "date"}}}),
        json!("eyJ0eXBlIjoic3RyaW5nIn0="),
        json!([1]),
        json!({"properties": {"a": {"type": "integer", "default": "1", "enum": ["1", "2"]}}}),
        json!({"$ref": format!("file://{}", file.display())}),
        json!({"$ref": format!("http://{}/s.json", host.local_addr().unwrap())}),
        json!({"$ref": "#/definitions/absent"}),
        json!({"$ref": "#"}),
        json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}),
        chain(60, |next| json!({"allOf": [next, next]})),
        chain(990, |next| next),
        chain(4000, |next| next),
        json!({"type": "string", "description": "x".repeat(300_000)}),
    ] {
        judge(schema, json!({"a": 1})).warns(&[]);
    }
    host.set_nonblocking(true).unwrap();
    assert!(host.accept().is_err(), "a schema made the server call a host");
}

#[test]
fn a_recursive_schema_is_followed_as_deep_as_is_cheap() {
    let nested = |depth| (0..depth).fold(json!({"n": "x"}), |inner, _| json!({"a": inner}));
    let tree =
        json!({"properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}, "n": {"type": "integer"}}});
    judge(tree.clone(), nested(60))
        .expect(&format!("spec.parameters{}.n=Invalid", ".a".repeat(60)));
    judge(tree, nested(70)).warns(&["spec.parameters: only the small ones"]);
    let twice = json!({"properties": {"a": {"$ref": "#"}, "n": {"type": "integer"}}});
    judge(json!({"anyOf": [twice, twice]}), nested(40))
        .warns(&["spec.parameters: only the small ones"]);
}

#[test]
fn warnings_keep_within_kubernetes_limits() {
    let mut w = World::new(Scope::Cluster);
    w.offer(
        "",
        "spec: {instanceCreateParameterSchema: {additionalProperties: {enum: [a<x63>, \
        b<x63>, c<x63>, d<x63>]}}}",
    );
    let mut instance = w.object("instance", "");
    instance["spec"]["parameters"] = (0..500).map(|n| (format!("é\r\n{n}"), json!(1))).collect();
    let warnings: Vec<String> =
        serde_json::from_value(w.write(instance, None).response["warnings"].take()).unwrap();
    assert_eq!(warnings.last().unwrap(), "and 485 more warnings");
    assert!(
        warnings.iter().all(|warning| warning.len() <= 256 && !warning.contains(char::is_control))
    );
    assert!(warnings.concat().len() <= 4096);
}

#[test]
fn padding_does_not_switch_the_check_off() {
    let schema = json!({
        "required": ["name"],
        "properties": {"size": {"maximum": 10}, "name": {"pattern": "^[a-z]{1,4000}$"}},
    });
    let many: Value = (0..30_000)
        .map(|n| (format!("a{n}"), json!(1)))
        .chain([("name".into(), json!("a"))])
        .collect();
    for mut parameters in
        [json!({"name": "a".repeat(3300)}), json!({"name": "a".repeat(300_000)}), many]
    {
        judge(schema.clone(), parameters.clone()).warns(&["spec.parameters: only the small ones"]);
        parameters["size"] = 999.into();
        judge(schema.clone(), parameters).expect("spec.parameters.size=Invalid");
    }
}

#[test]
fn a_long_key_is_not_copied_for_every_fault_below_it() {
    let key = "k".repeat(100_000);
    let schema = json!({"additionalProperties": {"items": {"type": "string"}}});
    judge(schema, json!({key: vec![1; 2000]})).warns(&["spec.parameters: only the small ones"]);
}

#[test]
fn a_change_is_judged_by_the_values_that_it_touches() {
    both(|w| {
        let w = denying(
            w,
            "instanceUpdateParameterSchema: {required: [size], \
             properties: {net: {required: [cidr]}, other: {items: {maximum: 0}}}}",
        );
        let ready = |parameters: &str| {
            w.resolved(&format!(
                "spec: {{parameters: {parameters}}}, status: {{provisionStatus: Provisioned}}"
            ))
        };
        w.patch(&ready("{size: 1}"), "spec: {parameters: {size: null}}")
            .expect("spec.parameters.size=Required");
        w.patch(&ready("{net: {a: 1}}"), "spec: {parameters: {net: {a: 2}}}").expect("");
        w.patch(&ready("{}"), "spec: {parameters: {net: {a: 2}}}")
            .expect("spec.parameters.net.cidr=Required");
        let other = |last: u8| format!("{{other: [{}{last}]}}", "1, ".repeat(2000));
        w.patch(&ready(&other(0)), &format!("spec: {{parameters: {}}}", other(2)))
            .expect("spec.parameters.other[2000]=Invalid");
    });
}

#[test]
fn a_change_may_not_break_what_is_said_of_the_whole() {
    both(|w| {
        let sizes = "{oneOf: [{required: [size], properties: {size: {const: 1}}}, \
            {required: [size], properties: {size: {const: 2}}}]}";
        let w = denying(w, &format!("instanceUpdateParameterSchema: {sizes}"));
        for (from, to, denials) in [(1, 2, ""), (1, 9, "spec.parameters=Invalid"), (8, 9, "")] {
            let ready = format!(
                "spec: {{parameters: {{size: {from}}}}}, status: {{provisionStatus: Provisioned}}"
            );
            w.patch(&w.resolved(&ready), &format!("spec: {{parameters: {{size: {to}}}}}"))
                .expect(denials);
        }
    });
}

#[test]
fn a_key_that_comes_from_elsewhere_picks_no_branch() {
    let gold = "{properties: {tier: {const: gold}}}";
    let conditional = format!("{{if: {gold}, then: {{required: [key]}}}}");
    for (schema, denial) in [
        (
            format!("{{oneOf: [{gold}, {{properties: {{tier: {{const: basic}}}}}}]}}"),
            "spec.parameters=Invalid",
        ),
        (format!("{{not: {gold}}}"), "spec.parameters=Invalid"),
        ("{minProperties: 1}".into(), "spec.parameters=Invalid"),
        (conditional.clone(), "spec.parameters.key=Required"),
    ] {
        both(|w| {
            let plan = format!("instanceCreateParameterSchema: {schema}");
            let w = denying(w, &plan);
            w.create("instance", "").expect(denial);
            let w = denying(w, &format!("{plan}, defaultProvisionParameters: {{tier: basic}}"));
            w.create("instance", "").warns(&[]);
            if schema == conditional {
                w.create("instance", "spec: {parameters: {tier: gold}}").expect(denial);
            }
        });
    }
}

#[test]
fn who_asks_is_looked_up_beside_the_schema_and_not_after_it() {
    let mut w =
        denying(World::new(Scope::Cluster), &format!("instanceCreateParameterSchema: {SIZED}"));
    w.grants = vec![CONTROLLER];
    let old = w.resolved("");
    w.lookups.borrow_mut().clear();
    // These parameters are valid, so a review that waited for the schema would never ask.
    w.review(Phase::Validate, &w.with(&old, "spec: {parameters: {size: 1}}"), Some(&old))
        .warns(&[]);
    assert!(matches!(w.lookups.borrow()[..], [Need::Schema(_), Need::Access(_)]));
}
