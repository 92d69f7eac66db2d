//! Whether the eight CRDs are Established. This polls, because the original's RBAC may only list.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::value::RawValue;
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
    client::{CRDS, Client, Error, with_query},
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

/// The names of the CRDs that are absent or not Established.
pub async fn missing_crds(client: &Client) -> Result<BTreeSet<String>, Error> {
    let mut missing = BTreeSet::from(Kind::ALL.map(Kind::crd_name));
    let labelled = with_query(CRDS, &[("labelSelector", "svcat=true")]);
    client.list(&labelled, |crd| tick_off(crd, &mut missing)).await?;
    // One that has lost its label still works for us.
    for name in missing.clone() {
        let named = with_query(CRDS, &[("fieldSelector", &format!("metadata.name={name}"))]);
        client.list(&named, |crd| tick_off(crd, &mut missing)).await?;
    }
    Ok(missing)
}

fn tick_off(crd: &RawValue, missing: &mut BTreeSet<String>) {
    let Ok(crd) = serde_json::from_str::<Resource<serde::de::IgnoredAny, Status>>(crd.get()) else {
        return;
    };
    if crd
        .status
        .conditions
        .iter()
        .any(|condition| condition.r#type == "Established" && condition.status == "True")
    {
        missing.remove(&*crd.metadata.name);
    }
}

impl Cluster {
    pub(super) async fn keep_checking_crds(self: Arc<Self>) {
        let mut reported = String::new();
        loop {
            match timeout(TIMEOUT, missing_crds(&self.client)).await.unwrap_or(Err(Error::Timeout))
            {
                Ok(missing) => {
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
