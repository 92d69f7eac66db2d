//! Accepting connections and serving HTTP on them. axum's own listener has no limit on connections,
//! and no timeouts.

mod connections;

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::{Router, body::Body, response::Response};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::{HeaderValue, Request, Version, header};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use prometheus::IntCounterVec;
use rustls::crypto::CryptoProvider;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::{TcpListener, TcpSocket, TcpStream},
    runtime,
    signal::unix::{Signal, SignalKind, signal},
    task::{JoinHandle, spawn_blocking},
    time::sleep,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::{either::Either, sync::CancellationToken, task::TaskTracker};
use tower::Service;
use tracing::{debug, warn};

use self::connections::{Connection, Connections, Limits, Stage};

const SECURE_LIMITS: Limits = Limits { slots: 512, few: 32, reserve: 128, waiting: 4096 };
const PLAIN_LIMITS: Limits = Limits { slots: 64, few: 4, reserve: 16, waiting: 256 };
/// Bounds the headers of a request, and what is read ahead of its handler.
const MAX_BUFFER: usize = 64 << 10;
const MAX_STREAMS: u32 = 100;
/// Room for a whole TLS record. By itself, rustls makes a system call for every 4 KiB.
const TLS_RECORD: usize = 17 << 10;
/// At shutdown, the time for a client that has only just connected to send its request.
const LAST_CHANCE: Duration = Duration::from_secs(1);

/// How many connections the kernel holds until we accept them. A burst of writes opens hundreds.
const BACKLOG: u32 = 4096;
const MAX_OPEN_FILES: u64 = 8192;

/// Gives the TLS settings for the next connection.
pub type Acceptors = Box<dyn Fn() -> TlsAcceptor + Send + Sync>;

type Stream = Either<TcpStream, TlsStream<BufReader<TcpStream>>>;

/// Answers a request, which has come from the given address.
pub type Routes =
    Box<dyn Fn(Request<Body>, SocketAddr) -> BoxFuture<'static, Response> + Send + Sync>;

pub fn routes(router: Router) -> Routes {
    Box::new(move |request, _| router.clone().call(request).map(|Ok(response)| response).boxed())
}

/// One port's routes and settings.
pub struct Port {
    routes: Routes,
    tls: Option<Acceptors>,
    http: auto::Builder<TokioExecutor>,
    dropped: IntCounterVec,
}

impl Port {
    /// `dropped` counts the connections that did not end as their client wished, by reason.
    pub fn new(routes: Routes, tls: Option<Acceptors>, dropped: IntCounterVec) -> Arc<Self> {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().max_buf_size(MAX_BUFFER);
        // A small window for each stream keeps one that waits for memory from stalling the others.
        http.http2()
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(MAX_BUFFER as u32);
        Arc::new(Self { routes, tls, http, dropped })
    }

    /// As [`Self::serve`], on a thread of its own. Under load, threads that share the work spend a
    /// sixth of their time on waking each other.
    pub fn serve_on_one_thread(
        self: Arc<Self>,
        listener: TcpListener,
        closing: CancellationToken,
    ) -> io::Result<JoinHandle<io::Result<()>>> {
        let listener = listener.into_std()?;
        Ok(spawn_blocking(move || {
            runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                self.serve(TcpListener::from_std(listener)?, closing).await;
                Ok(())
            })
        }))
    }

    /// Serves until `closing`, and then until every request is answered.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, closing: CancellationToken) {
        let limits = if self.tls.is_some() { SECURE_LIMITS } else { PLAIN_LIMITS };
        let connections = Connections::new(limits);
        let tasks = TaskTracker::new();
        while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, peer)) => {
                    let connection = connections.accept(peer.ip());
                    tasks.spawn(self.clone().connection(stream, peer, connection, closing.clone()));
                }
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
        peer: SocketAddr,
        connection: Arc<Connection>,
        closing: CancellationToken,
    ) {
        let serve = async {
            let stream = tokio::select! {
                stream = self.set_up(stream, peer, &connection) => stream,
                () = async { closing.cancelled().await; sleep(LAST_CHANCE).await } => None,
            };
            if let Some(stream) = stream {
                self.http(stream, peer, &connection, &closing).await;
            }
        };
        tokio::select! {
            () = serve => {}
            reason = when_woken(connection.expired()) => self.dropped.with_label_values(&[reason]).inc(),
        }
    }

    /// Waits until the first request begins to arrive, after any TLS handshake.
    async fn set_up(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        connection: &Connection,
    ) -> Option<Stream> {
        // Without this a reply can wait 40 ms for an acknowledgement.
        drop(stream.set_nodelay(true));
        stream.peek(&mut [0]).await.ok()?;
        connection.take_slot().await;
        let Some(tls) = &self.tls else { return Some(Either::Left(stream)) };
        let stream = BufReader::with_capacity(TLS_RECORD, stream);
        let handshake = tls().accept(stream).await.inspect_err(|error| {
            self.dropped.with_label_values(&["handshake"]).inc();
            debug!(%peer, %error, "a TLS handshake failed");
        });
        let mut stream = handshake.ok()?;
        connection.enter(Stage::Unused);
        // An HTTP/2 client sends its preface at once, whether it has a request or not.
        if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
            stream.fill_buf().await.ok()?;
            connection.enter(Stage::SettingUp);
        }
        Some(Either::Right(stream))
    }

    async fn http(
        &self,
        stream: Stream,
        peer: SocketAddr,
        connection: &Arc<Connection>,
        closing: &CancellationToken,
    ) {
        let service = service_fn(|request: Request<Incoming>| {
            let connection = connection.clone();
            let in_progress = connection.begin_request();
            let version = request.version();
            (self.routes)(request.map(Body::new), peer).map(move |mut response| {
                if connection.is_wanted_by_another() {
                    close_after(&mut response, version);
                }
                drop(in_progress);
                Ok::<_, Infallible>(response)
            })
        });
        let mut served = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let close = async {
            closing.cancelled().await;
            if !connection.was_used() {
                sleep(LAST_CHANCE).await;
            }
        };
        tokio::select! {
            _ = &mut served => {}
            () = when_woken(close) => {
                served.as_mut().graceful_shutdown();
                drop(served.await);
            }
        }
    }
}

/// Tells an HTTP/1 client that the connection ends with this response, so that it sends no other
/// request on it.
pub fn close_after(response: &mut Response, version: Version) {
    if version < Version::HTTP_2 {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
}

/// Polls a future only when it has been woken itself, and not for every request on its connection.
async fn when_woken<T: Default>(future: impl Future<Output = T>) -> T {
    FuturesUnordered::from_iter([future]).next().await.unwrap_or_default()
}

/// Opens a port. With no address it listens on every interface. `flag` is named in an error.
pub fn bind(address: Option<IpAddr>, port: u16, flag: &str) -> anyhow::Result<TcpListener> {
    // Some container runtimes start a process with 1,024, fewer than the connections that may wait.
    rlimit::increase_nofile_limit(MAX_OPEN_FILES)
        .context("cannot raise the limit on open files")?;
    let on = |address: IpAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(SocketAddr::new(address, port))?;
        socket.listen(BACKLOG)
    };
    // `::` takes IPv4 as well, but some nodes have no IPv6.
    let listener = match on(address.unwrap_or(Ipv6Addr::UNSPECIFIED.into())) {
        Err(error) if address.is_none() && error.kind() != io::ErrorKind::AddrInUse => {
            on(Ipv4Addr::UNSPECIFIED.into())
        }
        other => other,
    };
    let host = address.map(|address| format!(" of {address}")).unwrap_or_default();
    listener.with_context(|| format!("cannot listen on port {port}{host} ({flag})"))
}

/// The signals that ask a server to stop.
pub struct Signals([Signal; 2]);

impl Signals {
    /// From now on, SIGTERM and SIGINT no longer end the process.
    pub fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// Waits for the next of either.
    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

/// The cryptography for every connection, in and out. Unlike ring, aws-lc verifies P-521 and SHA-512.
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}
