//! What holds for any object. The objects are made from the schemas, with wrong types mixed in.

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json, value::to_raw_value};
use service_catalog::{
    admission::routes::{Phase, Route},
    api::{
        BindingSpec, BrokerSpec, Concept, Fields, InstanceSpec, Kind, OfferingSpec, OfferingStatus,
        Scope, Status, StoredObject, schema,
    },
    syntax::{duration, json, selector},
    yaml,
};

use crate::world::World;

pub fn config() -> Config {
    Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn any_json() -> BoxedStrategy<Value> {
    let leaf = select(vec![
        json!(null),
        json!(true),
        json!(0),
        json!(-3),
        json!(0.5),
        json!(""),
        json!("a\"\\/~é"),
        json!("b"),
    ]);
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map("[ab~/]", inner, 0..3).prop_map(|map| json!(map))
        ]
    })
    .boxed()
}

/// A value for a schema, in which one field in `odds` has any type at all.
pub fn shaped(schema: &Value, odds: u32) -> BoxedStrategy<Value> {
    let fitting = match (schema["type"].as_str(), schema["format"].as_str()) {
        (_, Some("go-duration")) => select(vec![json!("15m"), json!("0")]).boxed(),
        (_, Some("byte")) => select(vec![json!("Y2E="), json!("")]).boxed(),
        (_, Some("date-time")) => Just(json!("2024-03-01T10:00:00Z")).boxed(),
        (Some("string"), _) => {
            select(vec!["", "", "a", "postgres", "A/b", "Provision", "Duration"])
                .prop_map(Value::from)
                .boxed()
        }
        (Some("integer"), _) => (-1..3).prop_map(Value::from).boxed(),
        (Some("boolean"), _) => any::<bool>().prop_map(Value::from).boxed(),
        (Some("array"), _) => {
            vec(shaped(&schema["items"], odds), 0..3).prop_map(Value::from).boxed()
        }
        (Some(_), _) => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            let fields = fields.map(|(key, field)| {
                (Just(key.clone()), proptest::option::weighted(0.35, shaped(field, odds)))
            });
            let present = |(key, value): (String, Option<Value>)| Some((key, value?));
            fields
                .collect::<Vec<_>>()
                .prop_map(move |fields| fields.into_iter().filter_map(present).collect())
                .boxed()
        }
        (None, _) => any_json(),
    };
    prop_oneof![odds => fitting, 1 => any_json()].boxed()
}

fn object(kind: Kind, odds: u32) -> BoxedStrategy<Value> {
    let schema = &schema::of_kind(kind)["properties"];
    let parts = (shaped(&schema["spec"], odds), shaped(&schema["status"], odds));
    let metadata = json!({
        "name": "db",
        "namespace": kind.namespace_for("team"),
        "uid": "u1",
        "generation": 2,
    });
    parts
        .prop_map(move |(spec, status)| {
            json!({
                "kind": kind.name(),
                "metadata": metadata,
                "spec": spec,
                "status": status,
            })
        })
        .boxed()
}

/// Two objects of one kind.
fn pair(odds: u32) -> BoxedStrategy<(Value, Value)> {
    prop::strategy::Union::new(Kind::ALL.map(|kind| (object(kind, odds), object(kind, odds))))
        .boxed()
}

fn world() -> World {
    let mut w = World::new(Scope::Cluster);
    for scope in Scope::BOTH {
        w.scope = scope;
        w.offer("", "");
    }
    w
}

/// What a Go client does to a spec: it adds some zero values and drops others.
fn respell(value: &mut Value, schema: &Value, flip: &mut impl FnMut() -> bool) {
    value
        .as_array_mut()
        .into_iter()
        .flatten()
        .for_each(|item| respell(item, &schema["items"], flip));
    let (Some(object), Some(fields)) = (value.as_object_mut(), schema["properties"].as_object())
    else {
        return;
    };
    for (key, field) in fields {
        let zero = match (field["type"].as_str(), key.as_str()) {
            (_, "stringValue" | "jsonPathExpression" | "value") => Value::Null,
            (Some("string"), _) if field["format"] != "go-duration" => json!(""),
            (Some("integer"), _) => json!(0),
            (Some("array"), _) => json!([]),
            _ => Value::Null,
        };
        match object.get_mut(key) {
            None if flip() => drop(object.insert(key.clone(), zero)),
            Some(present) if *present == zero && flip() => drop(object.remove(key)),
            Some(present) => respell(present, field, flip),
            None => {}
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn mutating_twice_changes_nothing((new, old) in pair(200), update: bool) {
        let w = world();
        let old = update.then_some(&old);
        let first = w.review(Phase::Mutate, &new, old);
        if first.response["allowed"] == true {
            let second = w.review(Phase::Mutate, &first.object, old).expect("");
            prop_assert_eq!(second.object, first.object);
        }
    }

    #[test]
    fn any_stored_object_can_lose_its_finalizer((old, _) in pair(12)) {
        let mut w = world();
        w.api_server_down = true;
        let old = w.with(&old, "metadata: {finalizers: [kubernetes-incubator/service-catalog]}");
        w.patch(&old, "metadata: {finalizers: null}").expect("");
    }

    #[test]
    fn every_denial_names_a_field(
        (new, old) in pair(12),
        phase in select(vec![Phase::Mutate, Phase::Validate, Phase::Status]),
    ) {
        let response = world().review(phase, &new, Some(&old)).response;
        let field = &response["status"]["details"]["causes"][0]["field"];
        prop_assert!(response["allowed"] == true || field.is_string(), "{response}");
    }

    #[test]
    fn spelling_never_raises_the_generation(
        old in prop_oneof![object(Kind::INSTANCE, 1_000_000), object(Kind::BINDING, 1_000_000)], mut flips: u64,
    ) {
        let mut new = old.clone();
        let schema = schema::of_kind(crate::world::kind_of(&old));
        respell(&mut new["spec"], &schema["properties"]["spec"], &mut || {
            flips = flips.rotate_left(1);
            flips % 2 == 0
        });
        prop_assert_eq!(&world().write(new, Some(&old)).admitted()["spec"], &old["spec"]);
    }

    #[test]
    fn both_scopes_agree(
        new in prop_oneof![
            object(Kind::INSTANCE, 200),
            object(Kind { concept: Concept::Plan, scope: Scope::Cluster }, 200),
        ],
    ) {
        let in_other_scope = new
            .to_string()
            .replace("\"service", "\"\0")
            .replace("clusterService", "service")
            .replace('\0', "clusterService")
            .replace("ClusterServicePlan", "ServicePlan");
        let mut twin: Value = serde_json::from_str(&in_other_scope).unwrap();
        twin["metadata"]["namespace"] = "team".into();
        let causes = |object| {
            let response = world().write(object, None).response;
            let causes = response["status"]["details"]["causes"].as_array().into_iter().flatten();
            let mut causes: Vec<_> = causes
                .map(|cause| format!("{} {}", cause["field"], cause["reason"]))
                .map(|cause| cause.replace("clusterService", "service"))
                .collect();
            causes.sort();
            causes
        };
        prop_assert_eq!(causes(new), causes(twin));
    }

    #[test]
    fn a_damaged_review_is_refused_without_a_panic(at in 0..2700_usize, byte: u8, cut: bool) {
        let mut body = include_bytes!("../../benches/data/instance-create.json").trim_ascii().to_vec();
        let at = at % body.len();
        if cut { body.truncate(at) } else { body[at] = byte }
        let reply = world().answer(Route { kind: Kind::INSTANCE, phase: Phase::Mutate }, &body);
        prop_assert!(reply["response"]["allowed"] == false || serde_json::from_slice::<Value>(&body).is_ok());
    }

    #[test]
    fn a_written_spec_or_status_reads_back_the_same((object, _) in pair(1_000_000)) {
        let stored: StoredObject = serde_json::from_str(&object.to_string()).unwrap();
        macro_rules! round_trip {
            ($fields:expr, $($type:ty),+) => {$(
                let view: $type = $fields.view();
                let written = Fields::of(&view);
                prop_assert_eq!(written.view::<$type>(), view);
            )+};
        }
        round_trip!(stored.spec, BrokerSpec, OfferingSpec, InstanceSpec, BindingSpec);
        round_trip!(stored.status, Status, OfferingStatus);
    }

    #[test]
    fn json_and_yaml_of_a_value_read_as_that_value(value in any_json()) {
        let document = json!({"value": value});
        for text in [format!("{document:#}"), yaml::to_yaml(&to_raw_value(&document).unwrap())] {
            let read = yaml::documents(&text).swap_remove(0).unwrap();
            prop_assert_eq!(&serde_json::from_str::<Value>(read.json.get()).unwrap(), &document);
        }
    }

    #[test]
    fn sameness_is_that_of_parsed_values(a in any_json(), b in any_json()) {
        let pretty = serde_json::value::RawValue::from_string(format!("{a:#}")).unwrap();
        prop_assert!(json::same(&pretty, &to_raw_value(&a).unwrap()));
        prop_assert_eq!(json::same(&pretty, &to_raw_value(&b).unwrap()), a == b);
    }

    #[test]
    fn a_duration_is_the_sum_of_its_terms(hours in 0..2_000_000_i64, seconds in 0..1000_i64, millis in 0..1000_i64) {
        let nanos = (hours * 3600 + seconds) * 1_000_000_000 + millis * 1_000_000;
        prop_assert_eq!(duration::parse(&format!("-{hours}h{seconds}.{millis:03}s")), Some(-nanos));
    }

    #[test]
    fn a_selector_yields_its_keys(
        requirements in vec(
            ("[a-z]{1,3}", select(vec!["", "=a", " != ", " in (a, b)", " notin()", ">1"])),
            1..5,
        ),
    ) {
        let text = requirements.iter().map(|(key, rest)| format!("{key}{rest}")).collect::<Vec<_>>().join(",");
        prop_assert_eq!(selector::keys(&text), Ok(requirements.iter().map(|(key, _)| key.as_str()).collect()));
    }
}
