//! Accepting connections and serving HTTP on them.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::Router;
use futures::{StreamExt, stream::FuturesUnordered};
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::Service;
use tracing::{debug, warn};

use super::connections::{Activity, Connections, Place};
use crate::webhook::{metrics::Metrics, tls::Tls};

const MAX_SECURE_CONNECTIONS: usize = 512;
const MAX_PLAIN_CONNECTIONS: usize = 64;
/// Bounds the headers of a request, and what is read ahead of its handler.
const MAX_BUFFER: usize = 64 << 10;
const MAX_STREAMS: u32 = 100;

/// One port's routes and settings.
pub struct Port {
    router: Router,
    tls: Option<Arc<Tls>>,
    http: auto::Builder<TokioExecutor>,
    metrics: Arc<Metrics>,
}

impl Port {
    pub fn new(router: Router, tls: Option<Arc<Tls>>, metrics: Arc<Metrics>) -> Arc<Self> {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().max_buf_size(MAX_BUFFER);
        // A small window for each stream keeps one that waits for memory from stalling the others.
        http.http2()
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(MAX_BUFFER as u32);
        Arc::new(Self { router, tls, http, metrics })
    }

    /// Serves until `closing`, and then until every request is answered.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, closing: CancellationToken) {
        let connections = Connections::new(if self.tls.is_some() {
            MAX_SECURE_CONNECTIONS
        } else {
            MAX_PLAIN_CONNECTIONS
        });
        let tasks = TaskTracker::new();
        while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) => drop(tasks.spawn(self.clone().connection(
                    stream,
                    connections.admit(),
                    closing.clone(),
                ))),
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(listener);
        tasks.close();
        tasks.wait().await;
    }

    async fn connection(
        self: Arc<Self>,
        stream: TcpStream,
        place: Place,
        closing: CancellationToken,
    ) {
        // Without this a reply can wait 40 ms for an acknowledgement.
        drop(stream.set_nodelay(true));
        let activity = &place.activity;
        let serve = async {
            let Some(tls) = &self.tls else { return self.http(stream, activity, closing).await };
            let peer = stream.peer_addr();
            match tls.acceptor().accept(stream).await {
                Ok(stream) => self.http(stream, activity, closing).await,
                Err(error) => {
                    self.metrics.dropped("handshake");
                    debug!(peer = ?peer.ok(), %error, "a TLS handshake failed");
                }
            }
        };
        tokio::select! {
            () = serve => {}
            reason = rarely(activity.expired()) => self.metrics.dropped(reason),
        }
    }

    async fn http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        activity: &Arc<Activity>,
        closing: CancellationToken,
    ) {
        let (router, touched) = (self.router.clone(), activity.clone());
        let service = service_fn(move |request| {
            touched.touch();
            router.clone().call(request)
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let close = async {
            closing.cancelled().await;
            // A client that has only just connected is about to send its request.
            if !activity.has_asked() {
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            _ = &mut connection => {}
            () = rarely(close) => {
                connection.as_mut().graceful_shutdown();
                drop(connection.await);
            }
        }
    }
}

/// Polls a future only when it has been woken itself, and not for every request on its connection.
async fn rarely<T: Default>(future: impl Future<Output = T>) -> T {
    FuturesUnordered::from_iter([future]).next().await.unwrap_or_default()
}
