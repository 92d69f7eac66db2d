//! Reporting each instance and binding that has gone while its broker may still hold it. The watch
//! shows that whichever way the object went.

use kube::ResourceExt;
use serde_json::value::RawValue;

use super::Controller;
use crate::{
    api::{Key, Reason, StoredObject},
    reconcile::Event,
    syntax::listed,
};

impl Controller {
    /// `last` is the object as it was last stored. The cache must have forgotten it.
    pub(super) fn report_if_abandoned(&self, key: &Key, last: &RawValue) {
        if key.kind.is_instance_or_binding()
            && self.leading_since.get().is_some()
            && let Some(object) =
                StoredObject::salvage(last).filter(StoredObject::leaves_service_behind)
            && let Some(ids) = self.left_behind(key, &object)
        {
            self.metrics.abandoned.with_label_values(&[key.kind.name()]).inc();
            let message = format!("the broker was not told of the deletion, and keeps {ids}");
            self.events.record(
                key,
                object.uid().unwrap_or_default(),
                Event { reason: Reason::Abandoned, message },
            );
        }
    }

    /// The object's IDs that no other object has, for a message.
    fn left_behind(&self, key: &Key, object: &StoredObject) -> Option<String> {
        let (index, mut ids) = (self.cache.index(), object.external_ids());
        ids.retain(|id| index.holders(key.kind, id).next().is_none());
        (!ids.is_empty()).then(|| listed(ids.iter().map(String::as_str), ids.len()))
    }
}
