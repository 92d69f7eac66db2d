//! The one HTTPS port, for probes and metrics.

use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::Controller;
use crate::serve::{self, Port};

/// Serves the key pair in these files or, with none, a self-signed one that stays in memory.
pub fn acceptor(files: Option<&[PathBuf; 2]>) -> anyhow::Result<TlsAcceptor> {
    let (chain, key) = match files {
        Some([certificate, key]) => {
            // The PEM reader's errors can quote the file.
            let unreadable =
                |file: &PathBuf, what| format!("cannot read a PEM {what} from {}", file.display());
            let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
            (
                chain.ok().with_context(|| unreadable(certificate, "certificate"))?,
                PrivateKeyDer::from_pem_file(key)
                    .ok()
                    .with_context(|| unreadable(key, "private key"))?,
            )
        }
        None => {
            let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
            (vec![made.cert.der().clone()], made.signing_key.into())
        }
    };
    let config = ServerConfig::builder_with_provider(serve::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Ok(Arc::new(config.context("cannot use --tls-cert-file with --tls-private-key-file")?).into())
}

/// Serves until the process ends.
pub async fn serve(controller: Arc<Controller>, listener: TcpListener, acceptor: TlsAcceptor) {
    let alive = get(async || "ok");
    let ready =
        async |State(controller): State<Arc<Controller>>| match &controller.cache.unfilled()[..] {
            [] => (StatusCode::OK, "ok".to_owned()),
            kinds => (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("not ready: {} are not listed yet\n", kinds.join(", ")),
            ),
        };
    let scrape = async |State(controller): State<Arc<Controller>>| {
        let Controller { metrics, cache, queue, halt, client, .. } = &*controller;
        metrics.waiting.set(queue.waiting() as i64);
        metrics.halted.set(halt.was_set().into());
        let text = metrics.render(&cache.index(), client.server_time().unix_timestamp());
        ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
    };
    let dropped = controller.metrics.dropped.clone();
    let router = Router::new()
        .route("/healthz", alive.clone())
        .route("/healthz/ping", alive)
        .route("/healthz/ready", get(ready))
        .route("/metrics", get(scrape))
        .with_state(controller);
    let port = Port::new(serve::routes(router), Some(Box::new(move || acceptor.clone())), dropped);
    port.serve(listener, CancellationToken::new()).await;
}
