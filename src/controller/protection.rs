//! Bringing `protect` to the instances and bindings that have come to match a policy.
//!
//! The controller only picks them out, and sends each an update that changes nothing. The webhook sets
//! the label. So nobody manages that field, and a manifest can later set it with no conflict.

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::sleep;
use tracing::{info, warn};

use super::Controller;
use crate::{
    admission::{self, policy::PlanFacts},
    api::{Key, PROTECTION_MANAGER, StoredObject},
    k8s::{Collection, Error},
    reconcile::cache::{Index, Instance},
};

const INTERVAL: Duration = Duration::from_secs(3);
/// The pause after a round in which an object could not be protected.
const AFTER_FAILURE: Duration = Duration::from_secs(15);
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
            let mut failure = None;
            while let Some((result, object)) = results.next().await {
                match result {
                    Ok(true) => {
                        info!(object = %object.0, "protected it from deletion, as a policy asks");
                        done.insert(object);
                    }
                    // The webhook's cache is behind ours.
                    Ok(false) => {}
                    Err(error) if error.is(http::StatusCode::CONFLICT) => {}
                    Err(error) => failure = Some((object.0, error.without_values())),
                }
            }
            if let Some((key, error)) = failure {
                warn!(object = %key, error, "cannot protect it from deletion; retrying");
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
        let call = Collection::of(key).managed_by(PROTECTION_MANAGER).replace(&key.name, &object);
        Ok(self.client.call::<StoredObject>(&call).await?.is_protected())
    }
}

/// The instances and bindings that a policy has yet to protect, each with its UID.
fn due(index: &Index, policies: &admission::index::Index) -> Vec<(Key, Box<str>)> {
    if !policies.policies().any(|policy| policy.has_protect()) {
        return Vec::new();
    }
    let mut due = Vec::new();
    for (key, instance) in index.instances() {
        let bindings = index.bindings_of(key).filter(|_| instance.common.is_protected);
        let open = [key].into_iter().chain(bindings).filter_map(|key| {
            let object = index.get(key)?.instance_or_binding()?;
            object.is_open_to_protection.then(|| (key.clone(), object.uid.clone()))
        });
        let matches = |plan| {
            let selecting = policies.policies_for(policies.labels(&key.namespace));
            selecting.iter().any(|policy| policy.protects(plan))
        };
        let mut open = open.peekable();
        if open.peek().is_some() && plans_of(index, instance).any(matches) {
            due.extend(open);
        }
    }
    due
}

fn plans_of<'i>(index: &'i Index, instance: &'i Instance) -> impl Iterator<Item = PlanFacts<'i>> {
    index.plans_of(instance).into_iter().flatten().filter_map(|plan| {
        let key = &instance.refs.as_ref()?.class;
        let class = index.offering(key)?;
        Some(PlanFacts {
            scope: key.kind.scope,
            broker: &class.broker.name,
            class: &class.external_name,
            class_id: &class.external_id,
            plan: &plan.external_name,
            plan_id: &plan.external_id,
            is_free: plan.is_free,
        })
    })
}
