//! Finding the cluster and the credentials for it.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use http::HeaderValue;
use kube::{
    Config,
    client::RustlsTlsError,
    config::{KubeConfigOptions, Kubeconfig},
};
use secrecy::ExposeSecret;

use super::{Client, Error, metrics::ClientMetrics};

/// Which cluster to talk to.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// Kubeconfig file. Without it: $KUBECONFIG, else the pod's service account, else
    /// ~/.kube/config
    #[arg(long, value_name = "FILE", global = true)]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context, in place of its current one
    #[arg(long, value_name = "NAME", global = true)]
    pub context: Option<String>,
    /// Address of the API server, in place of the one in the kubeconfig
    #[arg(long, value_name = "URL", global = true)]
    pub master: Option<http::Uri>,
}

impl Connection {
    /// A client. It makes no call yet.
    pub async fn client(&self, metrics: Option<ClientMetrics>) -> anyhow::Result<Client> {
        let mut config = self.config().await?;
        config.cluster_url = self.master.clone().unwrap_or(config.cluster_url);
        config.connect_timeout = Some(Duration::from_secs(5));
        // kube would retry for minutes. Each caller knows how long it can wait.
        config.default_retry = false;
        let url = &config.cluster_url;
        ensure!(
            url.scheme().is_some(),
            "the API server's address lacks its scheme: begin it with https://"
        );
        // kube panics on a token that cannot be put into a header.
        let token = config.auth_info.token.as_ref().map(ExposeSecret::expose_secret);
        ensure!(
            token.is_none_or(|token| HeaderValue::from_str(token).is_ok()),
            "cannot use the kubeconfig: the token holds a line break or another control character"
        );
        let host = format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443));
        let proxy = config.proxy_url.as_ref().and_then(|proxy| proxy.host().map(String::from));
        let kube = config.try_into().map_err(explain).context("cannot use the kubeconfig")?;
        Ok(Client::new(kube, host, proxy, metrics))
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None if self.context.is_none()
                && !is_set("KUBECONFIG")
                && is_set("KUBERNETES_SERVICE_HOST") =>
            {
                return Config::incluster().context("cannot use the pod's service account");
            }
            None => Kubeconfig::read(),
        };
        let file = file.map_err(|error| match error {
            // The parser's message would quote the file, credentials and all.
            kube::config::KubeconfigError::Parse(_) => {
                anyhow::anyhow!("it is not a valid kubeconfig")
            }
            other @ kube::config::KubeconfigError::ReadConfig(..)
                if self.kubeconfig.is_none() && is_set("KUBECONFIG") =>
            {
                anyhow::anyhow!("{other}; every file in $KUBECONFIG must exist")
            }
            other => anyhow::anyhow!("{other}"),
        });
        let file = file.context("cannot load the kubeconfig (see --kubeconfig)")?;
        Config::from_custom_kubeconfig(
            file,
            &KubeConfigOptions { context: self.context.clone(), ..Default::default() },
        )
        .await
        .context("cannot use the kubeconfig")
    }
}

/// kube calls every client certificate that it cannot use an invalid private key, and would quote
/// a proxy's login.
fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(
            rustls::Error::InvalidCertificate(_),
        )) => {
            anyhow::anyhow!(
                "the client certificate is damaged, or is X.509 version 1; issue one of version 3"
            )
        }
        kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(rustls::Error::General(_))) => {
            anyhow::anyhow!(
                "the client key's type is not supported; \
                 use RSA of 2048 bits or more, ECDSA P-256, P-384 or P-521, or Ed25519"
            )
        }
        kube::Error::ProxyProtocolUnsupported { .. }
        | kube::Error::ProxyProtocolDisabled { .. } => {
            anyhow::anyhow!(
                "the proxy's address, in proxy-url or HTTPS_PROXY, must begin with http:// or https://"
            )
        }
        other => match Error::from_kube(&other) {
            Error::Request(cause) => anyhow::anyhow!(cause),
            _ => other.into(),
        },
    }
}
