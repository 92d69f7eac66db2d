//! Secrets. They are read one by one, and never listed or watched.

use anyhow::Context;
use k8s_openapi::{ByteString, api::core::v1 as core};
use kube::{Resource, ResourceExt, api::ObjectMeta};

use super::Controller;
use crate::{
    api::{Kind, StoredObject},
    k8s::{Collection, Error, optional},
    reconcile::{
        SecretChange, SecretContent,
        cache::{Secret, SecretName, controller_of},
    },
    syntax::Quoted,
};

pub fn collection(namespace: &str) -> Collection {
    Collection::namespaced::<core::Secret>(namespace)
}

fn filled(mut secret: core::Secret, content: &SecretContent) -> core::Secret {
    if let Some(data) = content.data.clone() {
        secret.data = Some(data.into_iter().map(|(key, value)| (key, ByteString(value))).collect());
    }
    let ObjectMeta { labels, annotations, .. } = &mut secret.metadata;
    content.change_keys(labels.get_or_insert_default(), annotations.get_or_insert_default());
    secret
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
    ) -> Result<Option<Box<Secret>>, String> {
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
    ) -> anyhow::Result<Option<Box<Secret>>> {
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
        let claimed = |mut secret: core::Secret| {
            let mut owner =
                binding.controller_owner_ref(&Kind::BINDING).context("the binding has no UID")?;
            owner.block_owner_deletion = Some(true);
            let owners = secret.owner_references_mut();
            owners.retain(|other| other.controller != Some(true) && other.uid != owner.uid);
            owners.insert(0, owner);
            anyhow::Ok(secret)
        };
        let call = match change {
            SecretChange::Create { r#type, content } => {
                let mut secret = core::Secret { type_: Some(r#type.clone()), ..Default::default() };
                secret.metadata.name = Some(name.name.clone());
                secrets.create(&claimed(filled(secret, content))?)
            }
            SecretChange::Update { uid, content } => {
                let secret = own(uid).await?.context("it has changed meanwhile")?;
                secrets.replace(&name.name, &claimed(filled(secret, content))?)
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
                self.client.delete(&secrets.delete_unchanged(&read)).await?;
                return Ok(None);
            }
        };
        Ok(Some(Secret::from(self.client.call::<core::Secret>(&call).await?).into()))
    }
}
