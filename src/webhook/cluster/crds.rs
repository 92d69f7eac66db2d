//! Whether the eight CRDs are Established. This polls, because the original's RBAC may only list.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::Cluster;
use crate::{
    api::{
        Kind,
        meta::Resource,
        shared::Condition,
        wire::{List, Object},
    },
    k8s::{CRDS, Client, Error, with_query},
};

const INTERVAL: Duration = Duration::from_secs(4);
const INTERVAL_WHILE_MISSING: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status<'a> {
    #[serde(borrow)]
    conditions: List<Object<Condition<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    conversion: Value,
}

/// The state of the catalog's CRDs.
pub struct Crds {
    /// The names of those that are absent or not Established.
    pub missing: BTreeSet<String>,
    converts: bool,
}

impl Crds {
    /// Asks the API server.
    pub async fn list(client: &Client) -> Result<Self, Error> {
        let mut crds = Self { missing: Kind::ALL.map(Kind::crd_name).into(), converts: false };
        client
            .list(&with_query(CRDS, &[("labelSelector", "svcat=true")]), |crd| crds.tick_off(crd))
            .await?;
        // One that has lost its label still works for us.
        for name in crds.missing.clone() {
            let named = with_query(CRDS, &[("fieldSelector", &format!("metadata.name={name}"))]);
            client.list(&named, |crd| crds.tick_off(crd)).await?;
        }
        Ok(crds)
    }

    fn tick_off(&mut self, crd: &RawValue) {
        let Ok(crd) = serde_json::from_str::<Resource<Spec, Status>>(crd.get()) else { return };
        if crd
            .status
            .conditions
            .iter()
            .any(|condition| condition.r#type == "Established" && condition.status == "True")
        {
            self.missing.remove(&*crd.metadata.name);
        }
        self.converts |= crd.spec.conversion["strategy"] == "Webhook";
    }
}

impl Cluster {
    pub(super) async fn keep_checking_crds(self: Arc<Self>) {
        let mut reported = String::new();
        loop {
            match timeout(TIMEOUT, Crds::list(&self.client)).await.unwrap_or(Err(Error::Timeout)) {
                Ok(Crds { missing, converts }) => {
                    self.converts.store(converts, Relaxed);
                    reported.clear();
                    self.record(missing);
                }
                // No answer is no news: an API server's hiccup must not take every replica away.
                Err(error) if reported != error.to_string() => {
                    reported = error.to_string();
                    warn!(error = reported, "cannot list the CRDs; retrying");
                }
                Err(_) => {}
            }
            let complete = self.crd_problems.lock().as_ref().is_some_and(Vec::is_empty);
            sleep(if complete { INTERVAL } else { INTERVAL_WHILE_MISSING }).await;
        }
    }

    fn record(&self, missing: BTreeSet<String>) {
        let problems: Vec<_> =
            missing.iter().map(|name| format!("CRD {name} is not Established")).collect();
        if self.crd_problems.lock().replace(problems.clone()) == Some(problems) {
            return;
        }
        if missing.is_empty() {
            info!("all eight CRDs are Established");
        } else {
            warn!(missing = Vec::from_iter(missing).join(" "), "waiting for CRDs");
        }
    }
}
