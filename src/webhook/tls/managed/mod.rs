//! Certificates that the server looks after itself.
//!
//! Replicas share their CAs through one Secret and never talk to each other. Each repeats three
//! steps, whose order is what keeps every call working through a rotation:
//!
//! 1. Keep a CA with a third of its life left in the Secret, beside any older one.
//! 2. Keep all of them in the `caBundle` of each registration.
//! 3. Serve a certificate from the newest CA that has been in every bundle for a while.
//!
//! Every decision goes by the API server's clock. That is the one which judges the certificates,
//! and a replica's own may be wrong.

mod bundle;
mod rotation;
mod secret;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use kube::api::WatchParams;
use time::OffsetDateTime;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{info, warn};

pub use self::{bundle::Registration, rotation::Lifetimes};
use self::{
    bundle::{Bundles, ForeignCas},
    rotation::{Serving, Trusted},
};
use super::Tls;
use crate::k8s::Client;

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
    pub lifetimes: Lifetimes,
}

/// Starts looking after the certificate. The server is not ready until the first is trusted.
pub fn start(tls: Arc<Tls>, client: Client, options: Options) {
    let changed = Arc::new(Notify::new());
    let registrations = options
        .registrations
        .iter()
        .map(|registration| (registration.collection.clone(), registration.name.clone()));
    for (collection, name) in
        registrations.chain([(secret::collection(&options), options.secret.clone())])
    {
        // RBAC by name allows a watch only with this selector.
        let params = WatchParams::default().fields(&format!("metadata.name={name}"));
        let client = client.clone();
        let changed = changed.clone();
        tokio::spawn(async move {
            loop {
                client
                    .watch(&collection, params.clone(), String::new(), |_| changed.notify_one())
                    .await;
                sleep(PAUSE_AFTER_FAILURE).await;
                changed.notify_one();
            }
        });
    }
    let manager = Manager {
        tls,
        client,
        options,
        trusted: Vec::new(),
        foreign: ForeignCas::new(),
        serving: None,
    };
    tokio::spawn(manager.run(changed));
}

struct Manager {
    tls: Arc<Tls>,
    client: Client,
    options: Options,
    /// The Secret's CAs, oldest first.
    trusted: Vec<Trusted>,
    foreign: ForeignCas,
    serving: Option<Serving>,
}

impl Manager {
    async fn run(mut self, changed: Arc<Notify>) {
        let lifetimes = self.options.lifetimes;
        let pace = LONGEST_PAUSE.min(lifetimes.settling_time()).min(lifetimes.certificate / 12);
        let mut reported = String::new();
        loop {
            let synced = timeout(TIMEOUT, self.sync())
                .await
                .context("the API server did not answer in time")
                .flatten();
            // Renewal needs no API server, so it goes on through an outage.
            let result = self.renew(self.client.server_time()).and(synced);
            let failure =
                result.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !failure.is_empty() {
                self.tls.metrics.certificate_errors.inc();
                if failure != reported {
                    warn!(error = failure, "cannot keep the certificates in order; retrying");
                }
                self.tls.waiting_for.store(Arc::new(failure.clone()));
            }
            reported = failure;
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
        if let Some(serving) = self.serving.as_ref().filter(|serving| !ours.contains(&serving.ca)) {
            ours.push(serving.ca.clone());
        }
        let bundles =
            Bundles { ours: &ours, foreign: &self.foreign, now: self.client.server_time() };
        let mut foreign = ForeignCas::new();
        for registration in &self.options.registrations {
            let found = bundles.sync(&self.client, registration).await?;
            // Deleting a registration is how an operator switches the webhook off for a while.
            anyhow::ensure!(
                found.is_some() || self.serving.is_some(),
                "{registration} does not exist"
            );
            foreign.extend(found.into_iter().flatten());
        }
        self.foreign = foreign;
        let now = self.client.server_time();
        let trusted = authorities.into_iter().map(|authority| {
            let known = self
                .trusted
                .iter()
                .find(|known| known.authority.certificate == authority.certificate);
            Trusted { since: known.map_or(now, |known| known.since.min(now)), authority }
        });
        self.trusted = trusted.collect();
        Ok(())
    }

    fn renew(&mut self, now: OffsetDateTime) -> anyhow::Result<()> {
        let Options { namespace, service, lifetimes, .. } = &self.options;
        let Some(authority) = lifetimes.issuer(&self.trusted, self.serving.as_ref(), now) else {
            return Ok(());
        };
        self.tls.metrics.certificate_reads.inc();
        let names = [format!("{service}.{namespace}.svc"), format!("{service}.{namespace}")];
        let leaf = authority.issue(&names, now, lifetimes.certificate)?;
        self.tls.serve(vec![leaf.certificate], leaf.key)?;
        self.tls.metrics.expiry("ca", authority.validity.end.unix_timestamp());
        info!(expires = %leaf.validity.end, ca_expires = %authority.validity.end, "issued a certificate");
        let validity = leaf.validity.start.max(authority.validity.start)..leaf.validity.end;
        self.serving = Some(Serving { ca: authority.certificate.clone(), validity });
        Ok(())
    }
}
