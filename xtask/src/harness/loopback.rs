//! Serves a router on loopback, for code that is not async itself.

use std::time::Duration;

use axum::Router;
use tokio::{net::TcpListener, runtime};

/// A server that stops when this is dropped.
pub struct Loopback {
    pub url: String,
    runtime: Option<runtime::Runtime>,
}

impl Loopback {
    pub fn serve(router: Router) -> anyhow::Result<Self> {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}", listener.local_addr()?);
        runtime.spawn(axum::serve(listener, router).into_future());
        Ok(Self { url, runtime: Some(runtime) })
    }
}

/// Waits for handlers that block, so that none takes effect after a test has moved on.
impl Drop for Loopback {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(Duration::from_secs(30));
        }
    }
}
