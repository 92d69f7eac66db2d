//! A way to the real API server on which a test can watch, refuse or hold up each request.

use std::{process::Command, sync::Arc};

use axum::{
    Router,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use xtask::harness::{ControlPlane, http::Reply};

pub struct Proxy {
    url: String,
    runtime: Option<tokio::runtime::Runtime>,
}

impl Proxy {
    /// `meddle` gets the method, the URL and a function that passes the request on.
    pub fn start(
        plane: &ControlPlane,
        meddle: impl Fn(&str, &str, &dyn Fn() -> Reply) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let (api, meddle) = (plane.api.clone(), Arc::new(meddle));
        let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let work = move || {
                let header = |name: &str| {
                    headers.get(name).map_or("application/json", |value| value.to_str().unwrap())
                };
                let (method, url) = (method.as_str(), uri.to_string());
                meddle(method, &url, &|| {
                    api.with_header("Accept", header("accept"))
                        .send(method, &url, header("content-type"), &body)
                        .unwrap()
                })
            };
            let reply = tokio::task::spawn_blocking(work).await.unwrap();
            (StatusCode::from_u16(reply.code).unwrap(), reply.text)
        };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
        Self { url, runtime: Some(runtime) }
    }

    /// Sends one of our commands through the proxy.
    pub fn route(&self, mut command: Command) -> Command {
        command.args(["--master", &self.url]);
        command
    }
}

/// Waits for the requests that are being passed on, so that none lands after the test has moved on.
impl Drop for Proxy {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_timeout(std::time::Duration::from_secs(30));
    }
}

pub fn refusal(code: u16, text: &str) -> Reply {
    Reply { code, text: text.into(), warnings: Vec::new() }
}

/// Whether a request changes the cluster.
pub fn is_write(method: &str, url: &str) -> bool {
    method != "GET" && !url.contains("dryRun") && !url.contains("accessreviews")
}
