//! Reporting each instance and binding that has gone while its broker may still hold it. The watch
//! shows that whichever way the object went.

use kube::ResourceExt;
use serde_json::value::RawValue;

use super::Controller;
use crate::{
    api::{Key, Reason, StoredObject},
    reconcile::Event,
    syntax::Quoted,
};

impl Controller {
    /// `last` is the object as it was last stored. The cache must have forgotten it.
    pub(super) fn report_if_abandoned(&self, key: &Key, last: &RawValue) {
        if key.kind.is_instance_or_binding()
            && self.leading_since.get().is_some()
            && let Some(object) =
                StoredObject::salvage(last).filter(StoredObject::leaves_service_behind)
            && self.cache.index().holders(key.kind, &object.external_id()).next().is_none()
        {
            self.metrics.abandoned.with_label_values(&[key.kind.name()]).inc();
            let id = object.external_id();
            let message =
                format!("the broker was not told of the deletion, and keeps {}", Quoted(&id));
            self.events.record(
                key,
                object.uid().unwrap_or_default(),
                Event { reason: Reason::Abandoned, message },
            );
        }
    }
}
