//! The webhook paths: read a review, run the rules until they need nothing more, and answer.

use std::{
    collections::HashMap, net::SocketAddr, panic::AssertUnwindSafe, sync::Arc, time::Duration,
};

use axum::{Router, body::Body, extract::Request, response::Response, routing::post};
use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderValue, Method, StatusCode, Uri, Version, header, request::Parts};
use prometheus::IntGauge;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info};

use super::{App, cluster::Requester};
use crate::{
    admission,
    admission::{
        Context, Outcome, Refusal, Verdict,
        routes::Endpoint,
        rules::{Entropy, facts, facts::Facts},
    },
    api::conversion,
    serve::{self, Routes, close_after},
    syntax::duration,
    webhook::metrics::{Metrics, RouteMetrics},
};

/// Kubernetes' default and its greatest `timeoutSeconds`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(30);
/// Up to this size, handing a review to another thread would be a large part of its cost.
const QUICK: usize = 64 << 10;

pub fn routes(app: &Arc<App>) -> Routes {
    let handler = |endpoint: Endpoint| {
        let path = endpoint.path();
        let metrics = app.metrics.route(&path);
        (path, Arc::new(Handler { app: app.clone(), endpoint, metrics }))
    };
    let handlers: HashMap<_, _> = Endpoint::all().map(handler).collect();
    let app = app.clone();
    let metrics = app.metrics.route("/convert");
    let convert = async move |request| convert(&app, &metrics, request).await;
    // With a state, axum builds the route's service once, and not on every request.
    let others = serve::routes(Router::new().route("/convert", post(convert)).with_state(()));
    // A small review would spend a noticeable part of its time in axum's router.
    Box::new(move |request, peer| match handlers.get(request.uri().path()) {
        Some(handler) => handler.clone().handle(request, peer).boxed(),
        None => others(request, peer),
    })
}

/// Needs no cache and no lookup, since the caches may themselves be waiting for it.
async fn convert(app: &App, metrics: &RouteMetrics, request: Request) -> Response {
    let started = Instant::now();
    let (head, body) = request.into_parts();
    let response = match app.budget.read(body, started + time_allowed(&head.uri)).await {
        Ok(body) => respond(app, StatusCode::OK, conversion::review(&body.bytes), head.version),
        Err((_, refusal)) => {
            let code = code_without_uid(refusal).max(StatusCode::BAD_REQUEST);
            let reply = serde_json::json!({"message": refusal.to_string()}).to_string();
            let mut response = respond(app, code, reply.into(), head.version);
            close_after(&mut response, head.version);
            response
        }
    };
    app.metrics.requests("/convert", response.status()).inc();
    metrics.latency.observe(started.elapsed().as_secs_f64());
    response
}

fn respond(app: &App, code: StatusCode, json: Vec<u8>, version: Version) -> Response {
    let mut response = Response::new(Body::from(json));
    *response.status_mut() = code;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    // Moves the API server's kept-alive connections to other replicas before this one closes.
    if app.shutting_down.is_cancelled() {
        close_after(&mut response, version);
    }
    response
}

fn code_without_uid(refusal: Refusal) -> StatusCode {
    match refusal {
        Refusal::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
        Refusal::Busy => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::OK,
    }
}

struct Handler {
    app: Arc<App>,
    endpoint: Endpoint,
    metrics: RouteMetrics,
}

impl Handler {
    async fn handle(self: Arc<Self>, request: Request, peer: SocketAddr) -> Response {
        let started = Instant::now();
        let _in_flight = InFlight::enter(&self.metrics.in_flight);
        let (head, body) = request.into_parts();
        let deadline = started + time_allowed(&head.uri);
        let body = self.app.budget.read(body, deadline).await;
        let is_body_read = body.is_ok();
        let verdict = match body {
            Err((beginning, refusal)) => Verdict::refusal_at(self.endpoint, &beginning, refusal),
            Ok(body) if !is_json_post(&head) => Verdict::refusal(&body.bytes, Refusal::NotJson),
            Ok(body) if body.bytes.len() <= QUICK => self.verdict(&body.bytes, deadline).await,
            Ok(body) => self.clone().verdict_of_a_worker(body.bytes.clone(), deadline).await,
        };
        self.log(&verdict, peer);
        // The API server shows a refusal only if it comes with 200 and the review's UID.
        let code = match verdict.outcome {
            Outcome::Refused(refusal) if verdict.header.uid.is_empty() => code_without_uid(refusal),
            _ => StatusCode::OK,
        };
        let mut response = respond(&self.app, code, verdict.to_json(), head.version);
        if !is_body_read {
            close_after(&mut response, head.version);
        }
        self.app.metrics.review(self.endpoint, &verdict);
        match response.status() {
            StatusCode::OK => self.metrics.answered.inc(),
            code => self.app.metrics.requests(&self.endpoint.path(), code).inc(),
        }
        self.metrics.latency.observe(started.elapsed().as_secs_f64());
        response
    }

    async fn verdict(&self, body: &[u8], deadline: Instant) -> Verdict {
        contain_panic(self.judge(body, deadline), self.endpoint, body, &self.app.metrics).await
    }

    /// One thread serves the port, and a large review must not keep the others waiting.
    async fn verdict_of_a_worker(self: Arc<Self>, body: Bytes, deadline: Instant) -> Verdict {
        let (handler, bytes) = (self.clone(), body.clone());
        let task = self.app.workers.spawn(async move { handler.verdict(&bytes, deadline).await });
        let verdict = AbortOnDropHandle::new(task).await;
        verdict.unwrap_or_else(|_| Verdict::refusal_at(self.endpoint, &body, Refusal::Incomplete))
    }

    async fn judge(&self, body: &[u8], deadline: Instant) -> Verdict {
        let App { settings, cluster, .. } = &*self.app;
        let entropy = Entropy { id: rand::random(), name: rand::random() };
        let rules = |facts: &Facts<'_>| match self.endpoint {
            Endpoint::Catalog(route) => {
                admission::review(Context { route, settings, facts, entropy }, body)
            }
            other => admission::review_governance(other, facts, body),
        };
        let fetch = |needs, verdict: &Verdict| {
            let requester = Requester {
                uid: verdict.header.uid.clone(),
                namespace: verdict.header.namespace.clone(),
                user: admission::requester(body).unwrap_or_default(),
                schema_mode: settings.parameter_schema,
                deadline,
            };
            // Boxed, since the state of a lookup would make every request's future large.
            cluster.gather(needs, requester).boxed()
        };
        facts::with_lookups(&cluster.index(), cluster.schemas(), rules, fetch).await
    }

    /// Any pod can send a review in any user's name, so a denial also says where it came from.
    fn log(&self, verdict: &Verdict, peer: SocketAddr) {
        let admission::Header { uid, namespace, name, user, operation, is_dry_run, .. } =
            &verdict.header;
        let dry_run = is_dry_run.then_some(true);
        let kind = self.endpoint.kind_name();
        let phase = self.endpoint.phase().name();
        let operation = operation.name();
        let [uid, namespace, name, user] =
            [uid, namespace, name, user].map(|text| &text[..text.floor_char_boundary(256)]);
        let reason = verdict.reason();
        let detail =
            if reason.is_some() { verdict.message() } else { verdict.warnings().join("; ") };
        if detail.is_empty() {
            return debug!(uid, kind, phase, operation, namespace, name, user, dry_run, "admitted");
        }
        let caller = peer.ip().to_canonical().to_string();
        let message = if reason.is_some() { "denied" } else { "warned" };
        info!(
            uid,
            kind,
            phase,
            operation,
            namespace,
            name,
            user,
            dry_run,
            caller,
            reason,
            detail,
            "{message}"
        );
    }
}

/// A panic denies the one review that caused it.
async fn contain_panic(
    judge: impl Future<Output = Verdict>,
    endpoint: Endpoint,
    body: &[u8],
    metrics: &Metrics,
) -> Verdict {
    AssertUnwindSafe(judge).catch_unwind().await.unwrap_or_else(|_| {
        metrics.panics.inc();
        Verdict::refusal_at(endpoint, body, Refusal::Panic)
    })
}

/// How long a review may take. The API server rounds its `?timeout=` up to whole seconds, and an
/// answer that names the cause has to arrive before it gives up.
fn time_allowed(uri: &Uri) -> Duration {
    let timeout =
        uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("timeout="));
    let timeout = timeout.and_then(duration::parse_unsigned).filter(|timeout| !timeout.is_zero());
    let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT);
    timeout - (timeout / 2).min(Duration::from_millis(1500))
}

fn is_json_post(head: &Parts) -> bool {
    let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
    head.method == Method::POST && media_type.trim().eq_ignore_ascii_case("application/json")
}

/// Counts a request as in flight, also if its connection closes and its handler is dropped.
struct InFlight<'g>(&'g IntGauge);

impl<'g> InFlight<'g> {
    fn enter(gauge: &'g IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_denies_its_review_and_is_counted() {
        let metrics = Metrics::new().unwrap();
        let verdict = contain_panic(
            async { panic!("in a rule") },
            Endpoint::Policy,
            br#"{"request":{"uid":"u1"}}"#,
            &metrics,
        )
        .await;
        assert_eq!((verdict.header.uid.as_str(), verdict.reason()), ("u1", Some("Panic")));
        assert!(metrics.render().contains("controller_runtime_webhook_panics_total 1\n"));
    }

    #[test]
    fn the_deadline_is_inside_the_api_servers() {
        for (query, millis) in [
            ("?timeout=10s", 8500),
            ("?a=b&timeout=1s", 500),
            ("", 8500),
            ("?timeout=-1s", 8500),
            ("?timeout=9h", 28_500),
        ] {
            assert_eq!(
                time_allowed(&format!("/x{query}").parse().unwrap()).as_millis(),
                millis,
                "{query}"
            );
        }
    }
}
