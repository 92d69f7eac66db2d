//! One review, from its bytes to its reply's, for each kind and operation. No socket is involved.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use serde_json::{Value, json, value::to_raw_value};
use service_catalog::{
    admission::{
        self, Context,
        index::{Coverage, Index},
        json_schema::Cache,
        routes::{Phase, Route},
        rules::{Entropy, Settings, facts::Facts},
    },
    api::{Concept, Kind, Purpose, Scope},
    yaml,
};

struct Server {
    catalog: Index,
    schemas: Cache,
}

impl Server {
    /// Warm caches that hold the load test's objects, and more plans of other classes.
    fn new(other_plans: usize) -> Self {
        let mut catalog = Index::default();
        let schemas = Cache::default();
        Index::kinds().for_each(|kind| catalog.set_coverage(kind, Coverage::Cached));
        let mut objects = objects();
        let plan =
            objects.iter().find(|object| object["kind"] == "ClusterServicePlan").unwrap().clone();
        for n in 0..other_plans {
            objects.push(merged(
                &plan,
                json!({
                    "metadata": {"name": format!("p{n}")},
                    "spec": {"clusterServiceClassRef": {"name": format!("c{}", n / 5)}},
                }),
            ));
        }
        for object in objects {
            let raw = to_raw_value(&object).unwrap();
            catalog.insert(Kind::named(object["kind"].as_str().unwrap()).unwrap(), &raw);
            schemas.of_plan(&raw, Purpose::Provision);
        }
        Self { catalog, schemas }
    }

    fn answer(&self, route: Route, body: &[u8]) -> Vec<u8> {
        let facts = Facts::new(&self.catalog, &self.schemas, &[]);
        let verdict = admission::review(
            Context {
                route,
                settings: &Settings::default(),
                facts: &facts,
                entropy: Entropy::default(),
            },
            body,
        );
        assert!(
            verdict.reason().is_none() && facts.into_needs().is_empty(),
            "{route:?}: {}",
            verdict.message()
        );
        verdict.to_json()
    }
}

fn objects() -> Vec<Value> {
    let documents = yaml::documents(include_str!("data/objects.yaml")).into_iter().skip(1);
    documents.map(|document| serde_json::from_str(document.unwrap().json.get()).unwrap()).collect()
}

fn merged(base: &Value, overlay: Value) -> Value {
    let mut value = base.clone();
    json_patch::merge(&mut value, &overlay);
    value
}

fn request(review: &str) -> Value {
    serde_json::from_str::<Value>(review).unwrap()["request"].take()
}

fn body(kind: Kind, new: &Value, old: Option<&Value>) -> Vec<u8> {
    let mut request = request(include_str!("data/instance-create.json"));
    request["kind"]["kind"] = kind.name().into();
    request["operation"] = if old.is_some() { "UPDATE" } else { "CREATE" }.into();
    (request["object"], request["oldObject"]) = (new.clone(), json!(old));
    json!({"apiVersion": "admission.k8s.io/v1", "request": request}).to_string().into()
}

fn kinds(c: &mut Criterion) {
    let server = Server::new(0);
    let cluster = |concept| Kind { concept, scope: Scope::Cluster };
    let broker = json!({
        "metadata": {"name": "b"},
        "spec": {
            "url": "https://b.example",
            "relistBehavior": "Duration",
            "relistDuration": "15m",
        },
    });
    let instance = request(include_str!("data/instance-create.json"));
    let update = request(include_str!("data/instance-update.json"));
    let [plan, binding] =
        [include_str!("data/plan-create.json"), include_str!("data/binding-create.json")]
            .map(|review| request(review)["object"].take());
    let changed = |object: &Value, change| (object.clone(), merged(object, change), object.clone());
    for (kind, (created, new, old)) in [
        (cluster(Concept::Broker), changed(&broker, json!({"spec": {"relistRequests": 1}}))),
        (cluster(Concept::Class), changed(&objects()[0], json!({"spec": {"description": "new"}}))),
        (cluster(Concept::Plan), changed(&plan, json!({"spec": {"description": "new"}}))),
        (
            Kind::INSTANCE,
            (
                merged(&instance["object"], json!({"metadata": {"generation": 1}})),
                update["object"].clone(),
                update["oldObject"].clone(),
            ),
        ),
        (Kind::BINDING, changed(&binding, json!({"metadata": {"labels": {"a": "b"}}}))),
    ] {
        let mut group = c.benchmark_group(kind.name());
        for route in Route::all().filter(|route| route.kind == kind) {
            let operations =
                [("create", body(kind, &created, None)), ("update", body(kind, &new, Some(&old)))];
            for (operation, body) in &operations[usize::from(route.phase == Phase::Status)..] {
                group.bench_function(BenchmarkId::new(route.phase.name(), operation), |b| {
                    b.iter(|| server.answer(route, body))
                });
            }
        }
    }
}

fn default_plan(c: &mut Criterion) {
    let instance = merged(
        &request(include_str!("data/instance-create.json"))["object"],
        json!({"spec": {"clusterServicePlanExternalName": null}}),
    );
    let route = Route { kind: Kind::INSTANCE, phase: Phase::Mutate };
    let body = body(Kind::INSTANCE, &instance, None);
    for plans in [10, 1000] {
        let server = Server::new(plans - 1);
        c.bench_function(&format!("default plan/{plans}"), |b| {
            b.iter(|| server.answer(route, &body))
        });
    }
}

/// The throughput should be the same at each size.
fn growth(c: &mut Criterion) {
    let server = Server::new(0);
    let update = request(include_str!("data/instance-update.json"));
    type Make = fn(usize) -> String;
    let shapes: [(&str, usize, Make); 3] = [
        ("bytes", 1_200_000, |n| format!("\"{}\"", "x".repeat(n))),
        ("depth", 9000, |n| format!("{}1{}", "{\"a\":".repeat(n), "}".repeat(n))),
        ("items", 50_000, |n| format!("[{}1]", "{\"a\":1},".repeat(n))),
    ];
    for (name, largest, make) in shapes {
        let mut group = c.benchmark_group(name);
        for size in [largest / 10, largest] {
            // A difference that comes last makes the comparison read everything.
            let [new, old] = [2, 1].map(|last| {
                merged(&update["oldObject"], json!({"spec": {"parameters": {"zz": ["@", last]}}}))
            });
            let body = String::from_utf8(body(Kind::INSTANCE, &new, Some(&old)))
                .unwrap()
                .replace("\"@\"", &make(size));
            let route = Route { kind: Kind::INSTANCE, phase: Phase::Mutate };
            group.throughput(Throughput::Bytes(body.len() as u64));
            group.bench_function(size.to_string(), |b| {
                b.iter(|| server.answer(route, body.as_bytes()))
            });
        }
    }
}

criterion_group!(benches, kinds, default_plan, growth);
criterion_main!(benches);
