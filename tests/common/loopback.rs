//! Serves a router on loopback for a test that is not async itself.

use std::time::Duration;

use axum::Router;
use tokio::{net::TcpListener, runtime};

pub struct Loopback {
    pub url: String,
    runtime: Option<runtime::Runtime>,
}

impl Loopback {
    pub fn serve(router: Router) -> Self {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { url, runtime: Some(runtime) }
    }
}

/// Waits for handlers that block, so that none takes effect after the test has moved on.
impl Drop for Loopback {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_timeout(Duration::from_secs(30));
    }
}
