//! A ConfigMap that says that a backup has been restored. Without it, a later run would bring back
//! every object that has been deleted since.

use std::collections::BTreeMap;

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ObjectMeta};
use time::OffsetDateTime;

use crate::{
    api::{Kind, StoredObject},
    k8s::{Collection, Crds, RetryingClient},
    tools::migration::archive::Archive,
};

pub struct Receipt {
    pub name: String,
    config_maps: Collection,
    /// The UID of the instances' CRD, so that a receipt does not outlive the objects.
    crd: Option<String>,
    /// The receipt as it was when this run began.
    earlier: Option<ConfigMap>,
}

impl Receipt {
    pub async fn read(
        api: &RetryingClient,
        namespace: &str,
        archive: &Archive,
    ) -> anyhow::Result<Self> {
        let crd: Option<StoredObject> =
            api.read(Crds::collection().get_metadata(&Kind::INSTANCE.crd_name())).await?;
        let mut receipt = Self {
            name: format!("service-catalog-restore-{}", archive.id),
            config_maps: Collection::namespaced::<ConfigMap>(namespace),
            crd: crd.and_then(|crd| crd.uid()),
            earlier: None,
        };
        receipt.earlier = receipt.fetch(api).await?;
        Ok(receipt)
    }

    /// Whether the cluster has the catalog's CRDs.
    pub fn has_crds(&self) -> bool {
        self.crd.is_some()
    }

    /// Whether the backup had been restored before this run began.
    pub fn existed(&self) -> bool {
        self.earlier.is_some()
    }

    /// Whether another run has finished this restore since ours began.
    pub async fn is_written_meanwhile(&self, api: &RetryingClient) -> anyhow::Result<bool> {
        let version =
            |receipt: &Option<ConfigMap>| receipt.as_ref().and_then(ResourceExt::resource_version);
        let now = self.fetch(api).await?;
        Ok(now.is_some() && version(&now) != version(&self.earlier))
    }

    pub async fn write(&self, api: &RetryingClient) -> anyhow::Result<()> {
        let Some(crd) = &self.crd else { return Ok(()) };
        // The time makes every write a change, which another run can notice.
        let data = [("crd", crd.clone()), ("restored", OffsetDateTime::now_utc().to_string())];
        let receipt = ConfigMap {
            metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() },
            data: Some(BTreeMap::from(data.map(|(key, value)| (key.to_owned(), value)))),
            ..ConfigMap::default()
        };
        api.send(self.config_maps.force_apply(&self.name, &receipt))
            .await
            .context("cannot record the restore")
    }

    async fn fetch(&self, api: &RetryingClient) -> anyhow::Result<Option<ConfigMap>> {
        let stored: Option<ConfigMap> = api.read(self.config_maps.get(&self.name)).await?;
        let is_for_these_crds = |stored: &ConfigMap| {
            self.crd.is_some()
                && stored.data.as_ref().and_then(|data| data.get("crd")) == self.crd.as_ref()
        };
        Ok(stored.filter(is_for_these_crds))
    }
}
