//! Just enough of an API server, for the faults that a real one cannot be made to have.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures::{FutureExt, Stream, StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use service_catalog::api::Kind;

use xtask::harness::Loopback;

#[derive(Default)]
pub struct Script {
    /// The objects of each resource. Changing them sends no event.
    pub objects: HashMap<&'static str, Vec<Value>>,
    /// Answer every call with this code.
    pub failing: Option<u16>,
    /// Answer this many further access reviews with 429 and `Retry-After`.
    pub throttled: usize,
    /// The status of an access review, in place of one that allows.
    pub access: Option<Value>,
    /// Events for the watch of each resource to send.
    pub events: HashMap<&'static str, Vec<Value>>,
    /// Answer no access review.
    pub hanging: bool,
    /// Raise it to end every watch with 410.
    pub compactions: usize,
    pub calls: Vec<String>,
}

pub struct Mock {
    pub server: Loopback,
    pub script: Arc<Mutex<Script>>,
}

impl Mock {
    pub fn start() -> Self {
        let script = Arc::default();
        let router = Router::new().fallback(answer).with_state(Arc::clone(&script));
        Self { server: Loopback::serve(router).unwrap(), script }
    }
}

async fn answer(State(script): State<Arc<Mutex<Script>>>, uri: Uri, _body: String) -> Response {
    let query: HashMap<_, _> =
        form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let resource = uri.path().rsplit('/').next().unwrap();
    let (failing, hanging, compactions, mut objects) = {
        let mut script = script.lock();
        script.calls.push(uri.to_string());
        (
            script.failing,
            script.hanging,
            script.compactions,
            script.objects.get(resource).cloned().unwrap_or_default(),
        )
    };
    if let Some(code) = failing {
        return (
            StatusCode::from_u16(code).unwrap(),
            json!({"message": "about another-tenant"}).to_string(),
        )
            .into_response();
    }
    if query.contains_key("watch") {
        return Body::from_stream(watch(script, resource.to_owned(), compactions)).into_response();
    }
    if let Some(object) = named(&script.lock(), uri.path()) {
        return object.to_string().into_response();
    }
    match resource {
        "subjectaccessreviews" if hanging => return std::future::pending().await,
        "subjectaccessreviews" => {
            let mut script = script.lock();
            if script.throttled > 0 {
                script.throttled -= 1;
                return (StatusCode::TOO_MANY_REQUESTS, [("Retry-After", "1")]).into_response();
            }
            let status = script.access.clone().unwrap_or(json!({"allowed": true}));
            return json!({"spec": {}, "status": status}).to_string().into_response();
        }
        "customresourcedefinitions" => {
            let status = json!({"conditions": [{"type": "Established", "status": "True"}]});
            objects = Kind::ALL
                .map(|kind| json!({"metadata": {"name": kind.crd_name()}, "status": status}))
                .into();
        }
        _ => {}
    }
    let number = |name: &str| query.get(name).and_then(|text| text.parse::<usize>().ok());
    let start = number("continue").unwrap_or(0);
    let end = objects.len().min(start + number("limit").unwrap_or(objects.len()));
    let token = if end < objects.len() { end.to_string() } else { String::new() };
    json!({"metadata": {"resourceVersion": "1", "continue": token}, "items": objects[start..end]})
        .to_string()
        .into_response()
}

/// The object that a path ends in, as in `/serviceplans/p`.
fn named(script: &Script, path: &str) -> Option<Value> {
    let mut parts = path.rsplit('/');
    let name = parts.next()?;
    script
        .objects
        .get(parts.next()?)?
        .iter()
        .find(|object| object["metadata"]["name"] == name)
        .cloned()
}

/// The script's events, in frames that end anywhere, even inside a character.
fn watch(
    script: Arc<Mutex<Script>>,
    resource: String,
    compactions: usize,
) -> impl Stream<Item = Result<Vec<u8>, Infallible>> {
    let pause = |millis| tokio::time::sleep(Duration::from_millis(millis));
    let lines = stream::repeat(20).then(pause).map(move |()| {
        let mut script = script.lock();
        let mut events = script.events.remove(&*resource).unwrap_or_default();
        events.extend(
            (script.compactions != compactions)
                .then(|| json!({"type": "ERROR", "object": {"code": 410}})),
        );
        events.iter().map(|event| format!("{event}\n")).collect::<String>()
    });
    let frames = lines.flat_map(|lines| {
        stream::iter(lines.as_bytes().chunks(7).map(Vec::from).collect::<Vec<_>>())
    });
    frames.then(move |frame| pause(1).map(|()| Ok(frame)))
}
