//! The `webhook` command: three ports, and the order in which they open and close.

mod body;
mod cluster;
pub mod metrics;
mod probes;
mod reviews;
pub mod tls;

use std::{net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use rustls::SupportedProtocolVersion;
use tokio::{runtime::Handle, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    admission::rules::Settings,
    api::Scope,
    k8s::Connection,
    serve::{self, Port, Signals, bind},
    webhook::{cluster::Cluster, metrics::Metrics, tls::Tls},
};

/// With the default delay this ends inside a pod's default grace period of 30 s.
const DRAIN: Duration = Duration::from_secs(20);

/// Everything that the command line decides.
pub struct Options {
    /// `None` listens on every interface.
    pub address: Option<IpAddr>,
    pub secure_port: u16,
    pub health_port: u16,
    pub metrics_port: u16,
    pub certificate: Certificate,
    pub client_ca: Option<PathBuf>,
    pub tls_versions: &'static [&'static SupportedProtocolVersion],
    pub connection: Connection,
    pub settings: Settings,
    /// The scopes whose classes and plans are cached.
    pub broker_scopes: &'static [Scope],
    pub shutdown_delay: Duration,
}

/// Where the serving certificate comes from.
pub enum Certificate {
    Files { certificate: PathBuf, key: PathBuf },
    Managed(tls::managed::Options),
}

/// What every request handler shares.
struct App {
    settings: Settings,
    cluster: Arc<Cluster>,
    tls: Arc<Tls>,
    metrics: Arc<Metrics>,
    budget: body::Budget,
    /// The threads for all but the webhooks' port. Large reviews are judged there.
    workers: Handle,
    /// Set by the first signal.
    shutting_down: CancellationToken,
}

/// Serves until a signal has come and every request is answered.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut signals = Signals::catch()?;
    let metrics = Arc::new(Metrics::new()?);
    let tls = Tls::new(options.tls_versions, metrics.clone())?;
    if let Certificate::Files { certificate, key } = &options.certificate {
        tls::files::serve(&tls, certificate.clone(), key.clone())?;
    }
    options.client_ca.map(|file| tls::files::require_clients(&tls, file)).transpose()?;
    let health = bind(options.address, options.health_port, "--healthz-server-bind-port")?;
    let secure = bind(options.address, options.secure_port, "--secure-port")?;
    let scrape =
        bind(options.address, options.metrics_port, "--controller-manager-metrics-bind-port")?;
    let client = options.connection.client(Some(metrics.client.clone())).await?;
    info!(
        version = env!("CARGO_PKG_VERSION"),
        webhooks = %secure.local_addr()?,
        probes = %health.local_addr()?,
        metrics = %scrape.local_addr()?,
        api_server = client.host(),
        "listening"
    );
    if let Certificate::Managed(managed) = options.certificate {
        tls::managed::start(tls.clone(), client.clone(), managed);
    }
    let app = Arc::new(App {
        settings: options.settings,
        cluster: Cluster::start(client, metrics.clone(), options.broker_scopes),
        tls: tls.clone(),
        metrics: metrics.clone(),
        budget: body::Budget::new(),
        workers: Handle::current(),
        shutting_down: CancellationToken::new(),
    });

    // Probes and metrics answer until the process ends.
    for (listener, router) in
        [(health, probes::health(app.clone())), (scrape, probes::metrics(app.clone()))]
    {
        tokio::spawn(
            Port::new(serve::routes(router), None, metrics.dropped.clone())
                .serve(listener, CancellationToken::new()),
        );
    }
    let closing = CancellationToken::new();
    let acceptors = Box::new(move || tls.acceptor());
    let webhooks = Port::new(reviews::routes(&app), Some(acceptors), metrics.dropped.clone())
        .serve_on_one_thread(secure, closing.clone())?;

    signals.next().await;
    app.shutting_down.cancel();
    info!(delay = ?options.shutdown_delay, "shutting down after a delay, \
        in which the Service stops sending requests");
    let drain = async {
        sleep(options.shutdown_delay).await;
        closing.cancel();
        tokio::time::timeout(DRAIN, webhooks).await
    };
    let drained = tokio::select! { ended = drain => ended.is_ok(), () = signals.next() => false };
    if drained {
        info!("stopped");
    } else {
        warn!("stopped without waiting for every request");
    }
    Ok(())
}
