//! A way to the real API server on which a test can watch, refuse or hold up each request.

use std::{process::Command, sync::Arc};

use axum::{
    Router,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use xtask::harness::{ControlPlane, http::Reply};

use xtask::harness::Loopback;

pub struct Proxy(Loopback);

impl Proxy {
    /// `meddle` gets the method, the URL and a function that passes the request on.
    pub fn start(
        plane: &ControlPlane,
        meddle: impl Fn(&str, &str, &dyn Fn() -> Reply) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let api = plane.api.clone();
        let meddle = Arc::new(meddle);
        let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let work = move || {
                let header = |name: &str| {
                    headers.get(name).map_or("application/json", |value| value.to_str().unwrap())
                };
                let method = method.as_str();
                let url = uri.to_string();
                meddle(method, &url, &|| {
                    api.with_header("Accept", header("accept"))
                        .send(method, &url, header("content-type"), &body)
                        .unwrap()
                })
            };
            let reply = tokio::task::spawn_blocking(work).await.unwrap();
            (StatusCode::from_u16(reply.code).unwrap(), reply.text)
        };
        Self(Loopback::serve(Router::new().fallback(handle)).unwrap())
    }

    /// Sends one of our commands through the proxy.
    pub fn route(&self, mut command: Command) -> Command {
        command.args(["--master", &self.0.url]);
        command
    }
}

pub fn refusal(code: u16, text: &str) -> Reply {
    Reply { code, text: text.into(), warnings: Vec::new() }
}

/// Whether a request changes the cluster.
pub fn is_write(method: &str, url: &str) -> bool {
    method != "GET" && !url.contains("dryRun") && !url.contains("accessreviews")
}

/// A URL without its query.
pub fn path_of(url: &str) -> &str {
    url.split('?').next().unwrap()
}
