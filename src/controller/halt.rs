//! The mark that keeps the controller from working: in a drill, and after a cut-over.

use std::time::Duration;

use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep},
};
use tracing::{info, warn};

use crate::{
    api::{HALT_ANNOTATION, Kind},
    k8s::{Client, Crds, Error},
};

/// No call starts on older knowledge than this.
const FRESH: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Halt {
    is_set: watch::Sender<bool>,
    /// When the last successful read began.
    read_at: Mutex<Option<Instant>>,
}

impl Halt {
    /// What the last read has found.
    pub fn was_set(&self) -> bool {
        *self.is_set.borrow()
    }

    /// Whether the mark is there now.
    pub async fn is_set(&self, client: &Client) -> Result<bool, Error> {
        let mut read_at = self.read_at.lock().await;
        let began = Instant::now();
        if read_at.is_none_or(|at| began - at > FRESH) {
            // A CRD that has gone takes its mark along, and that must not start anything.
            if let Some(crd) = Crds::metadata(client, Kind::INSTANCE).await? {
                self.record(
                    crd.metadata.annotations.and_then(|mut all| all.remove(HALT_ANNOTATION)),
                );
            }
            *read_at = Some(began);
        }
        Ok(self.was_set())
    }

    fn record(&self, mark: Option<String>) {
        match (self.is_set.send_replace(mark.is_some()), mark) {
            (false, Some(cause)) => {
                warn!(cause, "halted by the annotation {HALT_ANNOTATION} on the instances' CRD");
            }
            (true, None) => info!("no longer halted"),
            _ => {}
        }
    }

    pub async fn wait_until_lifted(&self) {
        drop(self.is_set.subscribe().wait_for(|is_set| !is_set).await);
    }

    /// Waits until it is known whether the mark is there.
    pub async fn learn(&self, client: &Client) {
        while let Err(error) = self.is_set(client).await {
            warn!(%error, "cannot tell whether the catalog is halted; retrying");
            sleep(INTERVAL).await;
        }
    }

    /// Takes up any change, for ever.
    pub async fn follow(&self, client: &Client) {
        loop {
            sleep(INTERVAL).await;
            self.learn(client).await;
        }
    }
}
