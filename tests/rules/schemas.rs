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

pub fn denying(mut w: World, plan: &str) -> World {
    w.settings.parameter_schema = SchemaMode::Deny;
    w.offer("", &format!("spec: {{{plan}}}"));
    w
}

/// Creates an instance with these parameters, of a plan with this schema, in deny mode.
pub fn judge(schema: Value, parameters: Value) -> Written {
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
fn an_outdated_copy_of_a_provisioned_instance_brings_no_warning_from_the_create_schema() {
    both(|mut w| {
        w.offer("", &format!("spec: {{instanceCreateParameterSchema: {SIZED}}}"));
        let waiting = w.resolved("spec: {parameters: {size: 1}}");
        let larger = "spec: {parameters: {size: 50}}";
        w.add(waiting.clone());
        w.patch(&waiting, larger).warns(&["spec.parameters.size"]);

        let ready = w.with(&waiting, "status: {provisionStatus: Provisioned}");
        *w.live.last_mut().unwrap() = ready;
        w.patch(&waiting, larger).warns(&[]);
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
