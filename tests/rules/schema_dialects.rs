//! The drafts, keywords and patterns that brokers put into their schemas.

use crate::schemas::judge;
use serde_json::{Value, json};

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
