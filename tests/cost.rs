//! What an input may cost: a constant, and a small multiple of its size.
//!
//! Work is measured as allocations, which unlike time are the same on every run. The fuzz targets
//! hold the time. A vector that grows counts with up to three times the memory that it touches.

use allocation_counter::{AllocationInfo, measure};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json, value::to_raw_value};
use service_catalog::{
    admission::{
        self, Context,
        index::Index,
        json_schema::{Cache, Schema},
        routes::Route,
        rules::{Entropy, Settings, facts::Facts},
    },
    api::{GROUP, Kind, VERSION, schema},
    tools::check,
};
use xtask::harness::Scratch;

const MIB: usize = 1 << 20;

fn config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    }
}

#[track_caller]
fn assert_within(cost: AllocationInfo, peak: usize, allocations: usize, what: &str) {
    assert!(cost.bytes_max as usize <= peak, "{} bytes at once for {what:.300}", cost.bytes_max);
    assert!(
        cost.count_total as usize <= allocations,
        "{} allocations for {what:.300}",
        cost.count_total
    );
}

/// Each place in an object that can hold a large value, as an object with "@" there.
fn places(schema: &Value) -> Vec<Value> {
    let mut found = Vec::new();
    if !matches!(schema["type"].as_str(), Some("boolean" | "integer" | "string")) {
        found.push(json!("@"));
    }
    for (key, field) in schema["properties"].as_object().into_iter().flatten() {
        found.extend(places(field).into_iter().map(|place| json!({key: place})));
    }
    found.extend(schema.get("items").into_iter().flat_map(places).map(|place| json!([place])));
    found
}

/// About `size` bytes of JSON, made of one small piece. `last` makes two such values differ.
fn bulk(shape: &str, piece: &str, size: usize, last: u8) -> String {
    let count = size / (piece.len() + 1);
    match shape {
        "list" => format!("[{}{last}]", format!("{piece},").repeat(count)),
        "nest" => {
            format!("{}{last}{}", format!("[{piece},").repeat(count / 2), "]".repeat(count / 2))
        }
        _ => {
            let members: String =
                (0..size / (piece.len() + 8)).map(|n| format!(r#""{n:x}":{piece},"#)).collect();
            format!(r#"{{{members}"last":{last}}}"#)
        }
    }
}

fn large_object() -> impl Strategy<Value = (Kind, Value, &'static str, &'static str)> {
    let of_kind = |kind| places(&schema::of_kind(kind)).into_iter().map(move |place| (kind, place));
    let places: Vec<_> = Kind::ALL.into_iter().flat_map(of_kind).collect();
    let pieces =
        vec!["1", r#""""#, "{}", "[]", "null", r#"{"a":1}"#, r#"{"secretKeyRef":{"name":"a"}}"#];
    (select(places), select(vec!["list", "nest", "map"]), select(pieces))
        .prop_map(|((kind, place), shape, piece)| (kind, place, shape, piece))
}

fn assert_review_is_cheap(kind: Kind, place: &Value, shape: &str, piece: &str) {
    let [new, old] =
        [1, 2].map(|last| place.to_string().replace(r#""@""#, &bulk(shape, piece, MIB / 4, last)));
    let header = json!({"group": GROUP, "version": VERSION, "kind": kind.name()});
    let request =
        format!(r#""operation":"UPDATE","kind":{header},"object":{new},"oldObject":{old}"#);
    let body = format!(r#"{{"apiVersion":"admission.k8s.io/v1","request":{{{request}}}}}"#);
    let index = Index::default();
    let schemas = Cache::default();
    for route in Route::all().filter(|route| route.kind == kind) {
        let cost = measure(|| {
            let facts = &Facts::new(&index, &schemas, &[]);
            let context = Context {
                route,
                settings: &Settings::default(),
                facts,
                entropy: Entropy::default(),
            };
            admission::review(context, body.as_bytes()).to_json();
        });
        assert_within(
            cost,
            MIB + 8 * body.len(),
            10_000 + body.len(),
            &format!("{route:?} {shape} {new}"),
        );
    }
}

#[test]
fn the_fields_that_decode_to_the_most_are_cheap() {
    for (kind, place, shape, piece) in [
        (Kind::BINDING, json!({"spec": {"secretTransforms": "@"}}), "list", "{}"),
        (
            Kind::INSTANCE,
            json!({"spec": {"parametersFrom": "@"}}),
            "list",
            r#"{"secretKeyRef":{"name":"a"}}"#,
        ),
        (Kind::INSTANCE, json!({"spec": {"parameters": {"a": "@"}}}), "list", "1"),
        (Kind::INSTANCE, json!({"spec": {"parameters": "@"}}), "map", "[]"),
        (Kind::INSTANCE, json!({"spec": {"userInfo": {"extra": "@"}}}), "map", "[]"),
        (Kind::INSTANCE, json!({"spec": "@"}), "map", "1"),
        (Kind::INSTANCE, json!({"metadata": {"finalizers": "@"}}), "list", r#""""#),
    ] {
        assert_review_is_cheap(kind, &place, shape, piece);
    }
}

fn pattern() -> impl Strategy<Value = String> {
    let atoms = vec![
        r"\p{Any}",
        r"\pL",
        r"[\x00-\x{10FFFF}]",
        r"[\W\w]",
        ".",
        "(a|b)",
        "()",
        r"\b",
        r"\1",
        "(?i)",
        "(?=a)",
    ];
    let piece = (
        select(atoms),
        select(vec!["", "*", "?", "{1,40}", "{999}", "{99999999}"]),
        select(vec![1, 8, 200]),
    );
    vec(piece, 1..4).prop_map(|pieces| {
        pieces
            .into_iter()
            .map(|(atom, count, times)| [atom, count].concat().repeat(times))
            .collect()
    })
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn a_review_costs_a_small_multiple_of_its_body((kind, place, shape, piece) in large_object()) {
        assert_review_is_cheap(kind, &place, shape, piece);
    }
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn a_schema_costs_a_constant(pattern in pattern(), shape in select(vec!["list", "map"])) {
        let each: Vec<_> = (0..128).map(|n| json!({"pattern": format!("{pattern}{n}")})).collect();
        let each = json!({"allOf": each[..each.len().min(100_000 / pattern.len())]});
        let schema = to_raw_value(&json!({"additionalProperties": each})).unwrap();
        let parameters = format!(r#"{{"a":"{}","b":{}}}"#, "a".repeat(100), bulk(shape, "1", MIB / 4, 1));
        let cost = measure(|| {
            Schema::compile(&schema).check(serde_json::from_str(&parameters).ok(), &|_| false);
        });
        assert_within(cost, 16 * MIB, 3_000_000, &pattern);
    }
}

#[test]
fn check_holds_a_small_multiple_of_a_file() {
    let scratch = Scratch::new().unwrap();
    for (spec, shape, piece) in [
        ("@", "map", "1"),
        ("{parameters: {a: @}}", "list", "{a: 1}"),
        ("{parameters: {a: @}}", "list", "1"),
    ] {
        let spec = spec.replace('@', &bulk(shape, piece, MIB / 2, 1));
        let text = format!("apiVersion: {GROUP}/{VERSION}\nkind: ServiceInstance\nspec: {spec}\n");
        let options = check::Options {
            paths: vec![scratch.write("large.yaml", &text).unwrap()],
            search: Default::default(),
            catalogs: Vec::new(),
            namespace: "default".into(),
            parameter_schema: Default::default(),
            keep_objects: false,
        };
        let cost = measure(|| assert_eq!(check::run(&options).denied, 1));
        assert_within(cost, 2 * MIB + 32 * text.len(), 10 * text.len(), &spec);
    }
}
