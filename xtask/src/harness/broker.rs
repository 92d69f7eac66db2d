//! A small Open Service Broker for the demo, the tests and the benchmarks. It makes nothing but
//! entries in a set, and answers at once.

use std::{collections::BTreeSet, convert::Infallible, fs, sync::Arc};

use anyhow::ensure;
use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Loopback, eventually};

/// A request that the broker has had.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    /// Null if there is none.
    pub body: Value,
}

/// Gives another answer than the usual one, or `None`.
type Script = Box<dyn FnMut(&Call) -> Option<Response> + Send>;

struct Shared {
    catalog: Mutex<Value>,
    /// The path of each instance and binding.
    held: Mutex<BTreeSet<String>>,
    calls: Mutex<Vec<Call>>,
    script: Mutex<Script>,
    /// Says which calls are kept waiting.
    hangs: watch::Sender<fn(&Call) -> bool>,
}

pub struct Broker {
    pub url: String,
    shared: Arc<Shared>,
    _server: Loopback,
}

/// The catalog that stands behind `examples/catalog.yaml`.
pub fn example_catalog() -> anyhow::Result<Value> {
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(&fs::read_to_string(crate::repo("examples/catalog.yaml"))?)?;
    let specs = |kind| {
        objects.iter().filter(move |object| object["kind"] == kind).map(|object| &object["spec"])
    };
    let plan = |spec: &Value| {
        json!({
            "id": spec["externalID"], "name": spec["externalName"], "description": spec["description"],
            "free": spec["free"], "metadata": spec["externalMetadata"],
            "schemas": {"service_instance": {"create": {"parameters": spec["instanceCreateParameterSchema"]}}},
        })
    };
    let service = |spec: &Value| {
        let plans = specs("ClusterServicePlan")
            .filter(|plan| plan["clusterServiceClassRef"]["name"] == spec["externalID"]);
        json!({
            "id": spec["externalID"], "name": spec["externalName"], "description": spec["description"],
            "bindable": spec["bindable"], "plan_updateable": spec["planUpdatable"],
            "plans": plans.map(plan).collect::<Value>(),
        })
    };
    Ok(json!({"services": specs("ClusterServiceClass").map(service).collect::<Value>()}))
}

/// A catalog of one service with one plan, all named after `name`.
pub fn catalog_of(name: &str) -> Value {
    let plan = json!({"id": name, "name": name, "description": "A plan"});
    let service = json!({
        "id": name, "name": name, "description": "A service", "plans": [plan],
        "bindable": true, "instances_retrievable": true,
    });
    json!({"services": [service]})
}

/// A reply with this code and JSON.
pub fn reply(code: u16, body: &Value) -> Response {
    (StatusCode::from_u16(code).unwrap_or(StatusCode::IM_A_TEAPOT), body.to_string())
        .into_response()
}

/// A reply that sends so many bytes, and then nothing more.
pub fn stalled(bytes: usize) -> Response {
    let beginning = stream::iter([Ok::<_, Infallible>(" ".repeat(bytes))]);
    Body::from_stream(beginning.chain(stream::pending())).into_response()
}

impl Broker {
    pub fn start(catalog: Value) -> anyhow::Result<Self> {
        let shared = Arc::new(Shared {
            catalog: catalog.into(),
            held: Mutex::default(),
            calls: Mutex::default(),
            script: Mutex::new(Box::new(|_| None)),
            hangs: watch::Sender::new(|_| false),
        });
        let server = Loopback::serve(
            Router::new()
                .fallback(answer)
                .layer(DefaultBodyLimit::disable())
                .with_state(shared.clone()),
        )?;
        Ok(Self { url: server.url.clone(), shared, _server: server })
    }

    pub fn script(&self, script: impl FnMut(&Call) -> Option<Response> + Send + 'static) {
        *self.shared.script.lock() = Box::new(script);
    }

    /// Changes what the next relist gets.
    pub fn edit_catalog(&self, edit: impl FnOnce(&mut Value)) {
        edit(&mut self.shared.catalog.lock());
    }

    /// Keeps every call waiting, until [`Self::resume`].
    pub fn hang(&self) {
        self.hang_if(|_| true);
    }

    pub fn hang_if(&self, hangs: fn(&Call) -> bool) {
        self.shared.hangs.send_replace(hangs);
    }

    pub fn resume(&self) {
        self.hang_if(|_| false);
    }

    /// How many instances and bindings it holds.
    pub fn held(&self) -> usize {
        self.shared.held.lock().len()
    }

    /// The calls so far with this method.
    pub fn calls(&self, method: &str) -> Vec<Call> {
        self.shared.calls.lock().iter().filter(|call| call.method == method).cloned().collect()
    }

    pub fn forget_calls(&self) {
        self.shared.calls.lock().clear();
    }

    /// Waits until there have been at least this many.
    pub fn wait_for_calls(&self, method: &str, count: usize) -> anyhow::Result<()> {
        eventually("the broker is called", || {
            ensure!(self.calls(method).len() >= count, "fewer than {count} {method}");
            Ok(())
        })
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let call =
        Call { method, uri, headers, body: serde_json::from_slice(&body).unwrap_or_default() };
    shared.calls.lock().push(call.clone());
    drop(shared.hangs.subscribe().wait_for(|hangs| !hangs(&call)).await);
    if let Some(response) = shared.script.lock()(&call) {
        return response;
    }
    let path = call.uri.path();
    let mut held = shared.held.lock();
    match call.method {
        Method::GET if path == "/v2/catalog" => reply(200, &shared.catalog.lock()),
        Method::PUT => reply(if held.insert(path.into()) { 201 } else { 200 }, &made_at(path)),
        Method::PATCH | Method::GET if held.contains(path) => reply(200, &made_at(path)),
        Method::DELETE => reply(if held.remove(path) { 200 } else { 410 }, &json!({})),
        _ => reply(404, &json!({})),
    }
}

/// What it says of an instance or a binding.
fn made_at(path: &str) -> Value {
    let Some((_, id)) = path.split_once("/service_bindings/") else { return json!({}) };
    let password = format!("example-{}", id.chars().rev().take(8).collect::<String>());
    json!({"credentials": {"uri": "redis://cache.example.com:6379", "username": id, "password": password}})
}
