//! The two plain HTTP ports: probes and metrics.

use std::sync::Arc;

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use http::{StatusCode, header};

use super::App;

/// Liveness depends on nothing outside the process: a restart would repair none of that.
pub fn health(app: Arc<App>) -> Router {
    let alive = get(async || "ok");
    Router::new()
        .route("/healthz", alive.clone())
        .route("/healthz/ping", alive.clone())
        .route("/livez", alive)
        .route("/healthz/ready", get(ready))
        .route("/readyz", get(ready))
        .with_state(app)
}

pub fn metrics(app: Arc<App>) -> Router {
    let scrape = async |State(app): State<Arc<App>>| {
        app.metrics.ready.set(reasons_not_ready(&app).is_empty().into());
        ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], app.metrics.render())
    };
    Router::new().route("/metrics", get(scrape)).with_state(app)
}

async fn ready(State(app): State<Arc<App>>) -> impl IntoResponse {
    match &reasons_not_ready(&app)[..] {
        [] => (StatusCode::OK, "ok".to_owned()),
        reasons => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("not ready:\n- {}\n", reasons.join("\n- ")))
        }
    }
}

fn reasons_not_ready(app: &App) -> Vec<String> {
    let mut reasons = app.cluster.reasons_not_ready();
    reasons.extend(app.tls.reason_not_ready());
    reasons.extend(app.shutting_down.is_cancelled().then(|| "shutting down".to_owned()));
    reasons
}
