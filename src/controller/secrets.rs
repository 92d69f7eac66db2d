//! Secrets. They are read one by one, and never listed or watched.

use std::{collections::BTreeMap, iter, time::Duration};

use anyhow::Context;
use k8s_openapi::{ByteString, api::core::v1 as core};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::de::IgnoredAny;
use tokio::time::sleep;

use super::Controller;
use crate::{
    api::{BINDING_ID_ANNOTATION, Key, Kind, StoredObject},
    k8s::{Collection, Error, optional},
    reconcile::{
        SecretChange,
        cache::{Binding, Record, Secret, SecretName, controller_of},
    },
    syntax::Quoted,
};

/// At most twenty Secrets are looked for in a second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

pub fn collection(namespace: &str) -> Collection {
    Collection::namespaced::<core::Secret>(namespace)
}

fn wrapped(data: &BTreeMap<String, Vec<u8>>) -> Option<BTreeMap<String, ByteString>> {
    Some(data.iter().map(|(key, value)| (key.clone(), ByteString(value.clone()))).collect())
}

impl Controller {
    async fn get_secret(
        &self,
        SecretName { namespace, name }: &SecretName,
    ) -> Result<Option<core::Secret>, Error> {
        optional(self.client.call(&collection(namespace).get(name)).await)
    }

    pub(super) async fn read_secret(&self, name: &SecretName) -> Result<Option<Secret>, Error> {
        Ok(self.get_secret(name).await?.map(Secret::from))
    }

    /// Writes or deletes a binding's Secret. An error is a message.
    pub(super) async fn change_secret(
        &self,
        binding: &StoredObject,
        name: &SecretName,
        change: &SecretChange,
    ) -> Result<(), String> {
        self.try_change_secret(binding, name, change).await.map_err(|error| {
            let cause =
                error.downcast_ref().map_or_else(|| error.to_string(), Error::without_values);
            let verb =
                if matches!(change, SecretChange::Delete { .. }) { "delete" } else { "write" };
            format!("cannot {verb} Secret {}: {cause}", Quoted(&name.name))
        })
    }

    async fn try_change_secret(
        &self,
        binding: &StoredObject,
        name: &SecretName,
        change: &SecretChange,
    ) -> anyhow::Result<()> {
        let secrets = collection(&name.namespace);
        // It is read again, and the write is for that very version. So it is still the binding's.
        let own = async |uid: &str| {
            let is_own = |secret: &core::Secret| {
                secret.metadata.uid.as_deref() == Some(uid)
                    && controller_of(secret).map(|owner| &owner.uid)
                        == binding.metadata.uid.as_ref()
            };
            self.get_secret(name).await.map(|secret| secret.filter(is_own))
        };
        // Makes it the binding's, and marks it with the binding's ID.
        let claimed = |mut secret: core::Secret| {
            let mut owner =
                binding.controller_owner_ref(&Kind::BINDING).context("the binding has no UID")?;
            owner.block_owner_deletion = Some(true);
            let owners = secret.owner_references_mut();
            owners.retain(|other| other.controller != Some(true) && other.uid != owner.uid);
            owners.insert(0, owner);
            secret
                .annotations_mut()
                .insert(BINDING_ID_ANNOTATION.into(), binding.external_id().to_string());
            anyhow::Ok(secret)
        };
        let call = match change {
            SecretChange::Create(data) => {
                let mut secret = core::Secret {
                    data: wrapped(data),
                    type_: Some("Opaque".into()),
                    ..Default::default()
                };
                secret.metadata.name = Some(name.name.clone());
                secrets.create(&claimed(secret)?)
            }
            SecretChange::Replace { uid, data } => {
                let secret = own(uid).await?.context("it has changed meanwhile")?;
                secrets
                    .replace(&name.name, &claimed(core::Secret { data: wrapped(data), ..secret })?)
            }
            SecretChange::TakeBack { version } => {
                let is_unchanged =
                    |secret: &core::Secret| secret.resource_version().as_ref() == Some(version);
                let secret = self.get_secret(name).await?.filter(is_unchanged);
                secrets.replace(&name.name, &claimed(secret.context("it has changed meanwhile")?)?)
            }
            SecretChange::Delete { uid, version } => {
                let [name, uid, resource_version] =
                    [&name.name, uid, version].map(|text| Some(text.clone()));
                let read = ObjectMeta { name, uid, resource_version, ..ObjectMeta::default() };
                return Ok(self.client.delete(&secrets.delete_unchanged(&read)).await?);
            }
        };
        Ok(self.client.call::<IgnoredAny>(&call).await.map(drop)?)
    }

    /// Goes round the ready bindings once in each resync interval, and has any that owns no Secret
    /// worked on. The first round is a quick one, since a restore may have just ended.
    pub(super) async fn look_for_lost_secrets(&self) {
        for round in iter::once(Duration::ZERO).chain(iter::repeat(self.resync_interval)) {
            let index = self.cache.index();
            let ready = index.of_kind(Kind::BINDING).filter_map(|(key, record)| match record {
                Record::Binding(binding) => {
                    Some((key.clone(), binding.clone())).filter(|_| binding.secret.is_some())
                }
                _ => None,
            });
            let ready: Vec<_> = ready.collect();
            drop(index);
            let pause = (round / (ready.len() as u32 + 1)).max(SHORTEST_PAUSE);
            sleep(pause).await;
            for (key, binding) in ready {
                tokio::join!(self.look_for_secret(key, &binding), sleep(pause));
            }
        }
    }

    async fn look_for_secret(&self, key: Key, binding: &Binding) {
        let call =
            collection(&key.namespace).get_metadata(binding.secret.as_deref().unwrap_or_default());
        let is_own = |secret: StoredObject| {
            controller_of(&secret).is_some_and(|owner| *owner.uid == *binding.common.uid)
        };
        if optional(self.client.call(&call).await).is_ok_and(|secret| !secret.is_some_and(is_own)) {
            self.queue.force(key);
        }
    }
}
