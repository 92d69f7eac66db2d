//! Polling the state of the CRDs. The original's RBAC does not allow a watch.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::Cluster;
use crate::k8s::{Crds, Error};

const INTERVAL: Duration = Duration::from_secs(4);
const INTERVAL_WHILE_MISSING: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

impl Cluster {
    pub(super) async fn keep_checking_crds(self: Arc<Self>) {
        let mut logged = String::new();
        loop {
            match timeout(TIMEOUT, Crds::read(&self.client)).await.unwrap_or(Err(Error::Timeout)) {
                Ok(crds) => {
                    logged.clear();
                    self.record(crds);
                }
                // The last answer stands, so that an API server's outage leaves the replicas ready.
                Err(error) if logged != error.to_string() => {
                    logged = error.to_string();
                    warn!(error = logged, "cannot list the CRDs; retrying");
                }
                Err(_) => {}
            }
            let is_complete = self.crds.lock().as_ref().is_some_and(|crds| crds.missing.is_empty());
            sleep(if is_complete { INTERVAL } else { INTERVAL_WHILE_MISSING }).await;
        }
    }

    fn record(&self, crds: Crds) {
        let missing = crds.missing.clone();
        if self.crds.lock().replace(crds).is_some_and(|before| before.missing == missing) {
            return;
        }
        if missing.is_empty() {
            info!("all eight CRDs are Established");
        } else {
            warn!(missing = Vec::from_iter(missing).join(" "), "waiting for CRDs");
        }
    }
}
