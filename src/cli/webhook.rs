//! The flags of `service-catalog webhook`.

use std::{net::IpAddr, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::ensure;
use rustls::SupportedProtocolVersion;

use super::{
    choices,
    gates::{self, Gate, Setting},
    go_duration,
    ignored::{self, Ignored},
    logging, object_name,
};
use crate::{
    admission::rules::{SchemaMode, Settings},
    k8s::Connection,
    webhook,
    webhook::{
        Certificate,
        tls::{
            managed,
            managed::{Lifetimes, Registration},
        },
    },
};

const TLS_VERSIONS: [&str; 4] = ["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"];
static ONLY_TLS_13: &[&SupportedProtocolVersion] = &[&rustls::version::TLS13];

#[derive(clap::Args)]
pub struct Flags {
    /// Feature gates, separated by commas; may be repeated. OriginatingIdentity records who asked
    /// for a service. OriginatingIdentityLocking refuses changes to an instance's spec during an
    /// operation. NamespacedServiceBroker caches namespaced classes and plans. All three are on by
    /// default, and the controller's gates are accepted and ignored
    #[arg(
        long, value_name = "NAME=BOOL", value_delimiter = ',', value_parser = Setting::parse,
        help_heading = "Rules",
    )]
    feature_gates: Vec<Setting>,
    /// What to do about inline parameters that break their plan's JSON Schema
    #[arg(long, value_name = "MODE", default_value = "warn", help_heading = "Rules")]
    #[arg(value_parser = choices::schema_mode())]
    parameter_schema: SchemaMode,
    #[command(flatten)]
    ports: Ports,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    managed: Managed,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    logging: logging::Flags,
    #[command(flatten)]
    ignored: Ignored<OfWebhook>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
struct Ports {
    /// Address for all three ports [default: every interface]
    #[arg(long, value_name = "IP")]
    bind_address: Option<IpAddr>,
    /// HTTPS port of the webhooks
    #[arg(long, value_name = "PORT", default_value_t = 8444)]
    secure_port: u16,
    /// HTTP port of the probes, /healthz and /healthz/ready
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    healthz_server_bind_port: u16,
    /// HTTP port of /metrics
    #[arg(long, value_name = "PORT", default_value_t = 8082)]
    controller_manager_metrics_bind_port: u16,
    /// How long to go on serving after SIGTERM, while the pod is taken out of its Service
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = go_duration)]
    shutdown_delay: Duration,
    /// Oldest version of TLS to accept. One below 1.2 counts as 1.2
    #[arg(long, value_name = "VERSION", default_value = "VersionTLS12", value_parser = TLS_VERSIONS)]
    tls_min_version: String,
    /// Let in only clients with a certificate from a CA in this PEM file; reloaded on change
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Certificate from files, reloaded on change")]
struct Files {
    /// Folder that holds tls.crt and tls.key
    #[arg(long, value_name = "DIR", default_value = "/var/run/service-catalog-webhook")]
    cert_dir: PathBuf,
    /// PEM certificate chain, in place of tls.crt
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// PEM private key, in place of tls.key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Managed certificate")]
struct Managed {
    /// Issue certificates from a CA that is kept in this Secret, and read no files
    #[arg(
        long, value_name = "NAME", value_parser = object_name, conflicts_with = "Files",
        requires_all = [
            "namespace", "service_name",
            "mutating_webhook_configuration", "validating_webhook_configuration",
        ],
    )]
    ca_secret: Option<String>,
    /// Namespace of that Secret and of the Service
    #[arg(long, value_name = "NAME", value_parser = object_name, requires = "ca_secret")]
    namespace: Option<String>,
    /// Service that the API server calls, which the certificate is issued for
    #[arg(long, value_name = "NAME", value_parser = object_name, requires = "ca_secret")]
    service_name: Option<String>,
    /// MutatingWebhookConfiguration whose caBundle to keep right
    #[arg(long, value_name = "NAME", value_parser = object_name, requires = "ca_secret")]
    mutating_webhook_configuration: Option<String>,
    /// ValidatingWebhookConfiguration whose caBundle to keep right
    #[arg(long, value_name = "NAME", value_parser = object_name, requires = "ca_secret")]
    validating_webhook_configuration: Option<String>,
    /// CRD whose conversion webhook's caBundle to keep right
    #[arg(long, value_name = "NAME", value_parser = object_name, requires = "ca_secret")]
    conversion_crd: Option<String>,
    /// Lifetime of a CA. The next one is made when a third is left
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = lifetime)]
    ca_lifetime: Duration,
    /// Lifetime of a serving certificate. It is renewed when a third is left
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = lifetime)]
    certificate_lifetime: Duration,
}

/// Certificates count in whole seconds, so a shorter life would leave no time to renew.
fn lifetime(text: &str) -> Result<Duration, &'static str> {
    Some(go_duration(text)?).filter(|lifetime| lifetime.as_secs() >= 6).ok_or("must be at least 6s")
}

impl Managed {
    fn options(self) -> Option<managed::Options> {
        Some(managed::Options {
            secret: self.ca_secret?,
            namespace: self.namespace?,
            service: self.service_name?,
            registrations: [
                Registration::mutating(self.mutating_webhook_configuration?),
                Registration::validating(self.validating_webhook_configuration?),
            ]
            .into_iter()
            .chain(self.conversion_crd.map(Registration::conversion))
            .collect(),
            lifetimes: Lifetimes { ca: self.ca_lifetime, certificate: self.certificate_lifetime },
        })
    }
}

impl Flags {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self {
            feature_gates: gates,
            parameter_schema,
            ports,
            files,
            managed,
            connection,
            logging,
            ignored,
        } = self;
        let secure_port = ports.secure_port;
        let health_port = ports.healthz_server_bind_port;
        let metrics_port = ports.controller_manager_metrics_bind_port;
        for (a, b) in
            [(secure_port, health_port), (secure_port, metrics_port), (health_port, metrics_port)]
        {
            ensure!(
                a != b || a == 0,
                "--secure-port, --healthz-server-bind-port and \
                 --controller-manager-metrics-bind-port must differ, but two are {a}"
            );
        }
        logging.init();
        ignored.report();
        let from_files = Certificate::Files {
            certificate: files.tls_cert_file.unwrap_or(files.cert_dir.join("tls.crt")),
            key: files.tls_private_key_file.unwrap_or(files.cert_dir.join("tls.key")),
        };
        super::block_on(webhook::run(webhook::Options {
            address: ports.bind_address,
            secure_port,
            health_port,
            metrics_port,
            certificate: managed.options().map_or(from_files, Certificate::Managed),
            client_ca: ports.client_ca_file,
            tls_versions: if ports.tls_min_version == "VersionTLS13" {
                ONLY_TLS_13
            } else {
                rustls::ALL_VERSIONS
            },
            connection,
            settings: Settings {
                originating_identity: Gate::Identity.is_on(&gates),
                locking: Gate::Locking.is_on(&gates),
                parameter_schema,
            },
            broker_scopes: gates::broker_scopes(&gates),
            shutdown_delay: ports.shutdown_delay,
        }))?;
        Ok(ExitCode::SUCCESS)
    }
}

struct OfWebhook;

impl ignored::Names for OfWebhook {
    const SWITCHES: &[&str] = &[];
    const OPTIONS: &[&str] = &[];
}
