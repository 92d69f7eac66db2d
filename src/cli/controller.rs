//! The flags of `service-catalog controller-manager`.

use std::{net::IpAddr, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::ensure;
use clap::ArgAction;
use http::{HeaderValue, Uri};

use super::{
    gates::{self, Gate, Setting},
    go_bool, go_duration,
    ignored::{self, Ignored},
    logging, object_name,
};
use crate::{
    controller::{self, Location, Timing},
    k8s::Connection,
    osb,
    reconcile::Settings,
};

/// To Go's informers a resync interval of zero means never. Here it means this.
const LONGEST_RESYNC: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
pub struct Flags {
    /// Feature gates, separated by commas; may be repeated. On by default: OriginatingIdentity and
    /// NamespacedServiceBroker. Off by default: ServicePlanDefaults, AsyncBindingOperations,
    /// UpdateDashboardURL and CascadingDeletion
    #[arg(long, value_name = "NAME=BOOL", value_delimiter = ',', value_parser = Setting::parse)]
    feature_gates: Vec<Setting>,
    /// How often waiting objects are looked at again, and bindings' Secrets are looked for
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = go_duration)]
    resync_interval: Duration,
    /// ConfigMap that holds the ID by which brokers know this cluster
    #[arg(long, value_name = "NAME", default_value = "cluster-info", value_parser = object_name)]
    cluster_id_configmap_name: String,
    /// Its namespace
    #[arg(long, value_name = "NAME", default_value = "default", value_parser = object_name)]
    cluster_id_configmap_namespace: String,
    /// CronJob that takes backups, in that same namespace. Its last success becomes a metric
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    backup_cronjob: Option<String>,
    #[command(flatten)]
    brokers: Brokers,
    #[command(flatten)]
    election: Election,
    #[command(flatten)]
    port: Port,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    logging: logging::Flags,
    #[command(flatten)]
    ignored: Ignored<OfController>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Brokers")]
struct Brokers {
    /// How often to fetch the catalog of a broker that has no relistDuration
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = positive)]
    broker_relist_interval: Duration,
    /// How long an operation is retried before it fails. Deletions are retried for ever
    #[arg(long, value_name = "DURATION", default_value = "168h", value_parser = positive)]
    reconciliation_retry_duration: Duration,
    /// The longest pause between retries. Polls are at most a minute apart
    #[arg(long, value_name = "DURATION", default_value = "20m", value_parser = positive)]
    operation_polling_maximum_backoff_duration: Duration,
    /// The time for a whole call
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = positive)]
    osb_api_request_timeout: Duration,
    /// The value of the header X-Broker-API-Version
    #[arg(long, value_name = "VERSION", default_value = "2.14")]
    osb_api_preferred_version: HeaderValue,
    /// How many calls may be in flight to one broker
    #[arg(long, value_name = "COUNT", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    concurrent_syncs: u16,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Leader election")]
struct Election {
    /// Work only while holding the Lease service-catalog-controller-manager
    #[arg(
        long, value_name = "BOOL", default_value = "true", default_missing_value = "true",
        num_args = 0..=1, require_equals = true, action = ArgAction::Set, value_parser = go_bool,
    )]
    leader_elect: bool,
    /// The Lease's namespace
    #[arg(long, value_name = "NAME", default_value = "kube-system", value_parser = object_name)]
    leader_election_namespace: String,
    /// How long others wait for a leader that no longer renews the Lease
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = positive)]
    leader_elect_lease_duration: Duration,
    /// How long the leader tries to renew it before it exits
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive)]
    leader_elect_renew_deadline: Duration,
    /// The pause between tries
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = positive)]
    leader_elect_retry_period: Duration,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Probes and metrics")]
struct Port {
    /// Address of the port [default: every interface]
    #[arg(long, value_name = "IP")]
    bind_address: Option<IpAddr>,
    /// HTTPS port of /healthz, /healthz/ready and /metrics
    #[arg(long, value_name = "PORT", default_value_t = 8444)]
    secure_port: u16,
    /// PEM certificate chain, read at the start [default: a self-signed one]
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
}

/// The original had a pair of flags for each of two API servers. Now there is one.
#[derive(clap::Args)]
struct Cluster {
    #[command(flatten)]
    connection: Connection,
    /// The same as --kubeconfig, and takes precedence
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    k8s_kubeconfig: Option<PathBuf>,
    /// The same as --master, and takes precedence
    #[arg(long, value_name = "URL", help_heading = "Cluster")]
    k8s_api_server_url: Option<Uri>,
    #[arg(long, hide = true)]
    service_catalog_kubeconfig: Option<PathBuf>,
    #[arg(long, hide = true)]
    service_catalog_api_server_url: Option<Uri>,
}

struct OfController;

impl ignored::Names for OfController {
    const SWITCHES: &[&str] = &[
        "profiling",
        "contention-profiling",
        "enable-osb-api-context-profile",
        "service-catalog-insecure-skip-verify",
    ];
    const OPTIONS: &[&str] = &[
        "leader-elect-resource-lock",
        "cert-dir",
        "address",
        "port",
        "api-content-type",
        "tls-min-version",
    ];
}

fn positive(text: &str) -> Result<Duration, &'static str> {
    Some(go_duration(text)?).filter(|duration| !duration.is_zero()).ok_or("must be more than zero")
}

impl Election {
    fn options(self) -> anyhow::Result<Option<(String, Timing)>> {
        let timing = Timing {
            lease_duration: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry_period: self.leader_elect_retry_period,
        };
        ensure!(
            timing.retry_period < timing.renew_deadline
                && timing.renew_deadline < timing.lease_duration,
            "--leader-elect-retry-period must be shorter than --leader-elect-renew-deadline, and \
             that shorter than --leader-elect-lease-duration"
        );
        Ok(self.leader_elect.then_some((self.leader_election_namespace, timing)))
    }
}

impl Cluster {
    fn connection(self) -> Connection {
        Connection {
            kubeconfig: self
                .k8s_kubeconfig
                .or(self.service_catalog_kubeconfig)
                .or(self.connection.kubeconfig),
            master: self
                .k8s_api_server_url
                .or(self.service_catalog_api_server_url)
                .or(self.connection.master),
            context: self.connection.context,
        }
    }
}

impl Flags {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self { feature_gates: gates, brokers, port, .. } = self;
        let election = self.election.options()?;
        self.logging.init();
        self.ignored.report();
        let options = controller::Options {
            address: port.bind_address,
            port: port.secure_port,
            key_pair: port.tls_cert_file.zip(port.tls_private_key_file).map(Into::into),
            connection: self.cluster.connection(),
            settings: Settings {
                relist_interval: brokers.broker_relist_interval,
                deadline: brokers.reconciliation_retry_duration,
                request_timeout: brokers.osb_api_request_timeout,
                max_backoff: brokers.operation_polling_maximum_backoff_duration,
                originating_identity: Gate::Identity.is_on(&gates),
                plan_defaults: Gate::PlanDefaults.is_on(&gates),
                async_bindings: Gate::AsyncBindings.is_on(&gates),
                update_dashboard_url: Gate::UpdateDashboardUrl.is_on(&gates),
                cascading_deletion: Gate::CascadingDeletion.is_on(&gates),
            },
            broker_scopes: gates::broker_scopes(&gates),
            resync_interval: match self.resync_interval {
                Duration::ZERO => LONGEST_RESYNC,
                interval => interval.min(LONGEST_RESYNC),
            },
            osb: osb::Options {
                timeout: brokers.osb_api_request_timeout,
                api_version: brokers.osb_api_preferred_version,
                crypto: crate::serve::provider(),
            },
            calls_per_broker: brokers.concurrent_syncs.into(),
            backup_job: self.backup_cronjob.map(|name| Location {
                namespace: self.cluster_id_configmap_namespace.clone(),
                name,
            }),
            cluster_id: Location {
                namespace: self.cluster_id_configmap_namespace,
                name: self.cluster_id_configmap_name,
            },
            election,
        };
        super::block_on_with_workers(async |workers| controller::run(options, workers).await)?;
        Ok(ExitCode::SUCCESS)
    }
}
