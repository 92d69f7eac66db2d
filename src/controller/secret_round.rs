//! The paced round over the Secrets that objects at rest depend on. It takes the place of a watch.

use std::{iter, time::Duration};

use tokio::time::sleep;

use super::{Controller, secrets};
use crate::{
    api::{BINDING_ID_ANNOTATION, Key, Kind, StoredObject},
    k8s::optional,
    reconcile::cache::{Binding, Record, controller_of},
};

/// At most twenty objects are looked at in a second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

impl Controller {
    /// Goes round once in each resync interval. The first round is a quick one, since a restore may have
    /// just ended.
    pub(super) async fn go_round_secrets(&self) {
        for round in iter::once(Duration::ZERO).chain(iter::repeat(self.resync_interval)) {
            let index = self.cache.index();
            let all = index.of_kind(Kind::BINDING).chain(index.of_kind(Kind::INSTANCE));
            let due = all.filter(|(_, record)| match record {
                Record::Binding(binding) => binding.secret.is_some(),
                Record::Instance(instance) => instance.has_secrets,
                Record::Broker(_) | Record::Offering(_) => false,
            });
            let due: Vec<_> = due.map(|(key, _)| key.clone()).collect();
            drop(index);
            let pause = (round / (due.len() as u32 + 1)).max(SHORTEST_PAUSE);
            sleep(pause).await;
            for key in due {
                tokio::join!(self.look_at(key), sleep(pause));
            }
        }
    }

    async fn look_at(&self, key: Key) {
        let record = self.cache.index().get(&key).cloned();
        let needs_pass = match record {
            Some(Record::Binding(binding)) => self.lacks_secret(&key, &binding).await,
            Some(Record::Instance(instance)) => instance.common.is_at_rest,
            _ => false,
        };
        if needs_pass {
            self.queue.force(key);
        }
    }

    /// Whether the binding owns no Secret, or one with other credentials than its own.
    async fn lacks_secret(&self, key: &Key, binding: &Binding) -> bool {
        let Some(name) = &binding.secret else { return false };
        let is_own = |secret: StoredObject| {
            controller_of(&secret).is_some_and(|owner| *owner.uid == *binding.common.uid)
                && secret
                    .annotation(BINDING_ID_ANNOTATION)
                    .is_none_or(|id| *id == *binding.common.external_id)
        };
        let call = secrets::collection(&key.namespace).get_metadata(name);
        optional(self.client.call(&call).await).is_ok_and(|secret| !secret.is_some_and(is_own))
    }
}
