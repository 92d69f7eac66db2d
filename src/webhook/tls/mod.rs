//! The HTTPS port's certificate, and whom it lets in.

mod authority;
pub mod files;
pub mod managed;

use std::sync::Arc;

use anyhow::{Context, ensure};
use arc_swap::{ArcSwap, ArcSwapOption};
use rustls::{
    RootCertStore, ServerConfig, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{
        ClientHello, NoClientAuth, ResolvesServerCert, WebPkiClientVerifier,
        danger::ClientCertVerifier,
    },
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use crate::{serve::provider, syntax::without_bom, webhook::metrics::Metrics};

/// The TLS settings for new connections. Those that are open keep the ones that they began with.
pub struct Tls {
    certificate: Arc<Current>,
    config: ArcSwap<ServerConfig>,
    versions: &'static [&'static SupportedProtocolVersion],
    /// Why there is no certificate yet.
    waiting_for: ArcSwap<String>,
    metrics: Arc<Metrics>,
}

#[derive(Debug, Default)]
struct Current(ArcSwapOption<CertifiedKey>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.load_full()
    }
}

impl Tls {
    /// Settings with no certificate yet.
    pub fn new(
        versions: &'static [&'static SupportedProtocolVersion],
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<Arc<Self>> {
        let certificate = Arc::<Current>::default();
        let config =
            ArcSwap::new(configure(versions, certificate.clone(), Arc::new(NoClientAuth))?);
        let waiting_for = ArcSwap::from_pointee("it is being issued".to_owned());
        Ok(Arc::new(Self { certificate, config, versions, waiting_for, metrics }))
    }

    /// The acceptor for the next connection.
    pub fn acceptor(&self) -> TlsAcceptor {
        self.config.load_full().into()
    }

    /// Why the server is not ready, if it has no certificate.
    pub fn reason_not_ready(&self) -> Option<String> {
        self.certificate
            .0
            .load()
            .is_none()
            .then(|| format!("there is no certificate: {}", self.waiting_for.load()))
    }

    /// Serves this certificate from now on, if it fits the key.
    fn serve(
        &self,
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> anyhow::Result<()> {
        let expiry = authority::validity(chain.first().context("there is no certificate")?)?.end;
        let pair = CertifiedKey::from_der(chain, key, &provider())
            .context("the key does not fit the certificate")?;
        self.certificate.0.store(Some(Arc::new(pair)));
        self.metrics.expiry("serving", expiry.unix_timestamp());
        Ok(())
    }

    /// From now on, lets in only clients with a certificate from one of these authorities.
    fn require_clients_of(&self, pem: &[u8]) -> anyhow::Result<()> {
        let mut roots = RootCertStore::empty();
        certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
        self.config.store(configure(self.versions, self.certificate.clone(), clients)?);
        Ok(())
    }
}

fn configure(
    versions: &[&'static SupportedProtocolVersion],
    certificate: Arc<Current>,
    clients: Arc<dyn ClientCertVerifier>,
) -> anyhow::Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(versions)?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(certificate);
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config))
}

fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(without_bom(pem))
        .collect::<Result<_, _>>()
        .ok()
        .context("the PEM is damaged")?;
    ensure!(!found.is_empty(), "there is no PEM certificate in it");
    Ok(found)
}
