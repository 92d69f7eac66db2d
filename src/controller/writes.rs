//! Writing catalog objects.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::time::sleep;

use super::{
    cache::version_of,
    effects::Work,
    worker::{Stop, Write},
};
use crate::{
    api::{Key, Kind, Status, StoredObject, field_manager},
    k8s::{Call, Collection, Error},
    reconcile::Done,
};

/// How long no other spec of the namespace is written after a write has had no clear answer.
const WRITE_IN_DOUBT: Duration = Duration::from_secs(2);

impl Work<'_> {
    pub(super) async fn write_object(&mut self, key: &Key, write: Write<'_>) -> Result<Done, Stop> {
        let objects = Collection::of(key);
        let deletion = match write {
            Write::Spec(object) => return self.write_spec(object).await,
            Write::Attempt(object) => return self.ask_policies(object).await,
            Write::Status(object) => {
                return Ok(self.store(key, &objects.replace_status(&key.name, object)).await?);
            }
            Write::Finalizers(object) => {
                return Ok(self.store(key, &objects.replace(&key.name, object)).await?);
            }
            Write::Delete(object) => objects.delete_unchanged(&object.metadata),
            Write::DeleteUid(uid) => objects.delete(&key.name, Some(uid)),
        };
        self.controller.client.delete(&deletion).await?;
        Ok(Done::Deleted)
    }

    async fn store(&self, key: &Key, call: &Call) -> Result<Done, Error> {
        let json: Box<RawValue> = self.controller.client.call(call).await?;
        let object: StoredObject =
            serde_json::from_str(json.get()).map_err(|_| Error::Malformed)?;
        let version = version_of(&object);
        if key == self.key {
            // The reply to the write that ends a deletion can still show the finalizer.
            let json = Some(&*json).filter(|_| {
                !object.is_deleting() || object.status.view::<Status>().teardown().may_exist()
            });
            self.controller.cache.recent.lock().note_own(key, version, json);
        }
        if key.kind == Kind::INSTANCE && !object.is_deleting() {
            let last_write = &mut self.controller.namespaces.of(&key.namespace).last_write;
            *last_write = Some(version).max(*last_write);
        }
        Ok(Done::Stored(object.into()))
    }

    /// The namespace's instances, for a write that the policies judge.
    fn judged_as(&self, manager: &str) -> Collection {
        let controller = self.controller;
        let last_write = controller.namespaces.of(&self.key.namespace).last_write;
        let as_of = last_write.filter(|_| !controller.policies.are_absent());
        let as_of = as_of.map(|version| version.max(controller.cache.version(Kind::INSTANCE)));
        Collection::of(self.key).managed_by(field_manager::with_as_of(manager, as_of))
    }

    async fn ask_policies(&self, instance: &StoredObject) -> Result<Done, Stop> {
        if self.controller.policies.are_absent() {
            return Ok(Done::Allowed);
        }
        let call =
            self.judged_as(field_manager::ATTEMPT).dry_run().replace(&self.key.name, instance);
        match self.controller.client.call::<IgnoredAny>(&call).await {
            Ok(_) => Ok(Done::Allowed),
            Err(error) => {
                error.denial().map(|denial| Done::Denied(denial.into())).ok_or(error.into())
            }
        }
    }

    async fn write_spec(&mut self, instance: &StoredObject) -> Result<Done, Stop> {
        let Self { controller, key, .. } = *self;
        let permit = self.permit_from(&controller.spec_writes).await?;
        let call = self.judged_as(field_manager::RESOLUTION).replace(&key.name, instance);
        let error = match self.store(key, &call).await {
            Ok(stored) => return Ok(stored),
            Err(error) => error,
        };
        if let Some(denial) = error.denial() {
            return Ok(Done::Denied(denial.into()));
        }
        if error.is_transient() {
            // The write may yet be stored, and the next instance's count must include it.
            let (controller, namespace) = (controller.clone(), key.namespace.clone());
            tokio::spawn(async move {
                sleep(WRITE_IN_DOUBT).await;
                controller.namespaces.forget(&namespace);
                drop(permit);
            });
        }
        Err(error.into())
    }
}
