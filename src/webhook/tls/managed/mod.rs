//! Certificates that the server looks after itself.
//!
//! Replicas share their CAs through one Secret and never talk to each other. Each repeats three
//! steps, whose order is what keeps every call working through a rotation:
//!
//! 1. Keep a CA with a third of its life left in the Secret, beside any older one.
//! 2. Keep all of them in the `caBundle` of each registration.
//! 3. Serve a certificate from the newest CA that has been in every bundle for a while.

mod bundle;
mod secret;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Context;
use rustls::pki_types::CertificateDer;
use time::OffsetDateTime;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{info, warn};

pub use self::bundle::Registration;
use super::{Tls, authority::Authority};
use crate::k8s::{Client, with_query};

/// Changes arrive through watches. This pace is for the clock, and for a watch that has failed.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);

/// What to manage.
#[derive(Clone, Debug)]
pub struct Options {
    pub namespace: String,
    pub secret: String,
    /// The Service in that namespace that the API server calls.
    pub service: String,
    pub registrations: Vec<Registration>,
    pub ca_lifetime: Duration,
    pub certificate_lifetime: Duration,
}

impl Options {
    /// How long a CA is in the bundles before it is used: time for every API server to see it.
    fn settling_time(&self) -> Duration {
        (self.ca_lifetime / 12).min(Duration::from_secs(30))
    }
}

/// Starts looking after the certificate. The server is not ready until the first is trusted.
pub fn start(tls: Arc<Tls>, client: Client, options: Options) {
    let changed = Arc::new(Notify::new());
    let registrations = options
        .registrations
        .iter()
        .map(|registration| (registration.collection.to_owned(), registration.name.clone()));
    for (collection, name) in
        registrations.chain([(secret::collection(&options), options.secret.clone())])
    {
        // RBAC by name allows a watch only with this selector.
        let url = with_query(&collection, &[("fieldSelector", &format!("metadata.name={name}"))]);
        let (client, changed) = (client.clone(), changed.clone());
        tokio::spawn(async move {
            loop {
                client.watch(&url, String::new(), |_| changed.notify_one()).await;
                sleep(PAUSE_AFTER_FAILURE).await;
                changed.notify_one();
            }
        });
    }
    let keeper = Keeper {
        tls,
        client,
        options,
        trusted: Vec::new(),
        strangers: HashMap::new(),
        serving: None,
    };
    tokio::spawn(keeper.run(changed));
}

struct Keeper {
    tls: Arc<Tls>,
    client: Client,
    options: Options,
    /// The Secret's CAs, oldest first, and since when each has been in every bundle.
    trusted: Vec<(Authority, OffsetDateTime)>,
    /// CAs that are in a bundle but not in the Secret, and since when.
    strangers: HashMap<CertificateDer<'static>, OffsetDateTime>,
    /// The CA of the certificate in use, and when that certificate expires.
    serving: Option<(CertificateDer<'static>, OffsetDateTime)>,
}

impl Keeper {
    async fn run(mut self, changed: Arc<Notify>) {
        let pace = LONGEST_PAUSE
            .min(self.options.settling_time())
            .min(self.options.certificate_lifetime / 12);
        let mut reported = String::new();
        loop {
            let synced = timeout(TIMEOUT, self.sync())
                .await
                .context("the API server did not answer in time")
                .flatten();
            // Renewal needs no API server, so it goes on through an outage.
            let result = self.renew(OffsetDateTime::now_utc()).and(synced);
            let problem =
                result.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !problem.is_empty() {
                self.tls.metrics.certificate_errors.inc();
                if problem != reported {
                    warn!(error = problem, "cannot keep the certificates in order; retrying");
                }
                self.tls.waiting_for.store(Arc::new(problem.clone()));
            }
            reported = problem;
            // The floor keeps a tool that fights over `caBundle` from driving a tight loop.
            sleep(Duration::from_millis(50)).await;
            let pause = if result.is_ok() { pace } else { pace.min(PAUSE_AFTER_FAILURE) };
            drop(timeout(pause, changed.notified()).await);
        }
    }

    async fn sync(&mut self) -> anyhow::Result<()> {
        let authorities = secret::sync(&self.client, &self.options).await?;
        let mut ours: Vec<_> =
            authorities.iter().map(|authority| authority.certificate.clone()).collect();
        // A deleted Secret takes with it the CA that this replica is still serving from.
        ours.extend(
            self.serving
                .iter()
                .map(|(ca, _)| ca.clone())
                .filter(|ca| !authorities.iter().any(|a| a.certificate == *ca)),
        );
        let mut bundles = bundle::Bundles::new(&ours, &self.strangers);
        for registration in &self.options.registrations {
            let exists = bundles.sync(&self.client, registration).await?;
            // Deleting a registration is how an operator switches the webhook off for a while.
            anyhow::ensure!(exists || self.serving.is_some(), "{registration} does not exist");
        }
        self.strangers = bundles.into_strangers();
        let since = |authority: &Authority| {
            let known =
                self.trusted.iter().find(|(known, _)| known.certificate == authority.certificate);
            known.map_or_else(OffsetDateTime::now_utc, |&(_, since)| since)
        };
        self.trusted = authorities
            .into_iter()
            .map(|authority| (authority.clone(), since(&authority)))
            .collect();
        Ok(())
    }

    fn renew(&mut self, now: OffsetDateTime) -> anyhow::Result<()> {
        let Options { namespace, service, certificate_lifetime, .. } = &self.options;
        let valid = || self.trusted.iter().filter(|(authority, _)| authority.expiry > now);
        let settled = valid().rfind(|(_, since)| *since + self.options.settling_time() <= now);
        let due = self
            .serving
            .as_ref()
            .is_none_or(|&(_, expiry)| expiry - *certificate_lifetime / 3 <= now);
        // With none settled, the oldest is the likeliest to be known everywhere.
        let Some((authority, _)) = settled.or(valid().next().filter(|_| due)) else {
            return Ok(());
        };
        if self.serving.as_ref().is_some_and(|(ca, expiry)| {
            *ca == authority.certificate && (!due || *expiry == authority.expiry)
        }) {
            return Ok(());
        }
        self.tls.metrics.certificate_reads.inc();
        let names = [format!("{service}.{namespace}.svc"), format!("{service}.{namespace}")];
        let leaf = authority.issue(&names, now, *certificate_lifetime)?;
        self.tls.serve(vec![leaf.certificate], leaf.key)?;
        self.tls.metrics.expiry("ca", authority.expiry.unix_timestamp());
        info!(expires = %leaf.expiry, ca_expires = %authority.expiry, "issued a certificate");
        self.serving = Some((authority.certificate.clone(), leaf.expiry));
        Ok(())
    }
}
