//! Bringing `protect` to the instances and bindings that have come to match a policy.
//!
//! The controller only picks them out, and sends each an update that changes nothing. The webhook sets
//! the label. So nobody manages that field, and a manifest can later set it with no conflict.

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::sleep;
use tracing::info;

use super::Controller;
use crate::{
    api::{Key, Reason, StoredObject, field_manager},
    k8s::{Collection, Error},
    reconcile::{Event, protection::due},
};

const INTERVAL: Duration = Duration::from_secs(3);
/// The pause after a round in which an object could not be protected.
const AFTER_FAILURE: Duration = Duration::from_secs(30);
/// How many objects are written at once.
const CONCURRENCY: usize = 8;

impl Controller {
    /// Looks for such objects, for ever.
    pub(super) async fn follow_protection(&self) {
        // One with no room for the annotation still looks as if it were due.
        let mut done = HashSet::new();
        loop {
            sleep(INTERVAL).await;
            self.halt.wait_until_lifted().await;
            let due = due(&self.cache.index(), &self.policies.index());
            done = due.iter().filter(|object| done.contains(*object)).cloned().collect();
            let due: Vec<_> = due.into_iter().filter(|object| !done.contains(object)).collect();
            let protect = async |object: (Key, Box<str>)| (self.protect(&object.0).await, object);
            let mut results = stream::iter(due).map(protect).buffer_unordered(CONCURRENCY);
            let mut has_failed = false;
            while let Some((result, object)) = results.next().await {
                match result {
                    Ok(true) => {
                        info!(object = %object.0, "protected it from deletion, as a policy asks");
                        done.insert(object);
                    }
                    // The webhook's cache is behind ours.
                    Ok(false) => {}
                    Err(error) if error.is(http::StatusCode::CONFLICT) => {}
                    Err(error) => {
                        has_failed = true;
                        let message = format!(
                            "a policy asks to protect it, but that fails: {}",
                            error.without_values()
                        );
                        let event = Event { reason: Reason::ErrorProtecting, message };
                        self.events.record(&object.0, object.1.into(), event);
                    }
                }
            }
            if has_failed {
                sleep(AFTER_FAILURE).await;
            }
        }
    }

    /// Returns whether the object is protected now.
    async fn protect(&self, key: &Key) -> Result<bool, Error> {
        let Some(object) = self.read_object(key).await? else { return Ok(false) };
        if object.is_being_restored() {
            return Ok(false);
        }
        let call =
            Collection::of(key).managed_by(field_manager::PROTECTION).replace(&key.name, &object);
        Ok(self.client.call::<StoredObject>(&call).await?.is_protected())
    }
}
