//! Finding the cluster and the credentials for it.

use std::{env, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::Client;
use crate::webhook::metrics::Metrics;

/// Which cluster to talk to.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// Kubeconfig file. Without it: $KUBECONFIG, else the pod's service account, else ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Address of the API server, in place of the one in the kubeconfig
    #[arg(long, value_name = "URL")]
    pub master: Option<http::Uri>,
}

impl Connection {
    /// A client. It makes no call yet.
    pub async fn client(&self, metrics: Option<Arc<Metrics>>) -> anyhow::Result<Client> {
        let mut config = self.config().await?;
        config.cluster_url = self.master.clone().unwrap_or(config.cluster_url);
        config.connect_timeout = Some(Duration::from_secs(5));
        // kube would retry for minutes. Each caller knows how long it can wait.
        config.default_retry = false;
        let url = &config.cluster_url;
        let host =
            format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443)).into();
        let kube = config.try_into().context("cannot use the cluster's credentials")?;
        Ok(Client { kube, host, metrics })
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None if !is_set("KUBECONFIG") && is_set("KUBERNETES_SERVICE_HOST") => {
                return Config::incluster().context("cannot use the pod's service account");
            }
            None => Kubeconfig::read(),
        };
        let file = file.map_err(|error| match error {
            // The parser's message would quote the file, credentials and all.
            kube::config::KubeconfigError::Parse(_) => {
                anyhow::anyhow!("it is not a valid kubeconfig")
            }
            other => anyhow::anyhow!("{other}"),
        });
        let file = file.context("cannot load the kubeconfig (see --kubeconfig)")?;
        Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
            .await
            .context("cannot use the kubeconfig")
    }
}
