//! A ConfigMap that lets an undelete be run again after it was killed. An object that has been removed is
//! otherwise like one that was really deprovisioned.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::remove::COLLECTOR_IS_IDLE;
use crate::{
    api::{Key, Kind},
    k8s::{Collection, CrdState, Crds, RetryingClient, optional},
    syntax::hex,
    tools::{
        migration::{archive::Archive, object},
        progress,
    },
};

/// The key of the objects to undelete. Each other key is the name of a CRD, and holds its manifest.
const OBJECTS: &str = "objects";

pub struct Record {
    config_maps: Collection,
    name: String,
    /// A hash of the name of each object to undelete, so that 60,000 fit.
    objects: HashSet<String>,
    crds: BTreeMap<String, String>,
    was_stored: bool,
}

fn hash(key: &Key) -> String {
    hex(&Sha256::digest(key.to_string())[..8])
}

impl Record {
    pub async fn read(
        api: &RetryingClient,
        namespace: &str,
        archive: &Archive,
    ) -> anyhow::Result<Self> {
        let config_maps = Collection::namespaced::<ConfigMap>(namespace);
        let name = format!("service-catalog-undelete-{}", archive.id);
        let stored: Option<ConfigMap> = api.read(config_maps.get(&name)).await?;
        let was_stored = stored.is_some();
        let mut crds = stored.and_then(|stored| stored.data).unwrap_or_default();
        let objects =
            crds.remove(OBJECTS).unwrap_or_default().split_whitespace().map(String::from).collect();
        Ok(Self { config_maps, name, objects, crds, was_stored })
    }

    pub fn was_stored(&self) -> bool {
        self.was_stored
    }

    pub fn has(&self, key: &Key) -> bool {
        self.objects.contains(&hash(key))
    }

    pub fn add(&mut self, key: &Key) {
        self.objects.insert(hash(key));
    }

    /// Keeps a CRD's manifest, with the labels and annotations by which Helm knows it.
    pub async fn add_crd(&mut self, api: &RetryingClient, kind: Kind) -> anyhow::Result<()> {
        let Some(mut crd) = api.read::<Value>(Crds::collection().get(&kind.crd_name())).await?
        else {
            return Ok(());
        };
        let metadata = &crd["metadata"];
        crd["metadata"] = json!({
            "name": metadata["name"],
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
        });
        crd.as_object_mut().map(|crd| crd.remove("status"));
        // Whether it can be created again must be known before its last object goes.
        let trial = api.send(Crds::collection().dry_run().create(&crd)).await;
        ensure!(
            !trial.is_err_and(|error| error.is(http::StatusCode::FORBIDDEN)),
            "you may not create CRDs, and {} must be created again",
            kind.crd_name()
        );
        self.crds.insert(kind.crd_name(), crd.to_string());
        Ok(())
    }

    pub async fn write(&self, api: &RetryingClient) -> anyhow::Result<()> {
        let mut data = self.crds.clone();
        data.insert(
            OBJECTS.into(),
            Vec::from_iter(self.objects.iter().map(String::as_str)).join(" "),
        );
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let map = ConfigMap { metadata, data: Some(data), ..ConfigMap::default() };
        api.send(self.config_maps.force_apply(&self.name, &map))
            .await
            .context("cannot record the undelete")
    }

    pub async fn delete(&self, api: &RetryingClient) -> anyhow::Result<()> {
        optional(api.send(self.config_maps.delete(&self.name, None)).await)?;
        Ok(())
    }

    /// Creates each recorded CRD that has gone, or is about to go since its last object has been removed.
    pub async fn recreate_crds(&self, api: &RetryingClient) -> anyhow::Result<()> {
        let crds = Crds::collection();
        for kind in Kind::ALL {
            let name = &kind.crd_name();
            let Some(manifest) = self.crds.get(name) else { continue };
            let manifest: Value = serde_json::from_str(manifest)?;
            let start = Instant::now();
            let is_served = async || {
                match Crds::state(&api.client, kind).await? {
                    CrdState::Absent => {
                        let created = api.send(crds.force_apply(name, &manifest)).await;
                        created.with_context(|| format!("cannot create CRD {name}"))?
                    }
                    CrdState::BeingDeleted if start.elapsed() < COLLECTOR_IS_IDLE => {
                        let mut is_held = false;
                        object::for_each(api, kind, |object, _| is_held |= object.has_finalizer())
                            .await?;
                        ensure!(is_held, "CRD {name} is still being deleted");
                    }
                    _ => {}
                }
                ensure!(Crds::exists(&api.client, name).await?, "CRD {name} is not Established");
                // That answer comes from a cache, which may still hold the CRD that has gone.
                let mut pages = Collection::catalog(kind, "").all().metadata_only();
                Ok(api.next_page(&mut pages, |_| {}).await?)
            };
            progress::wait_until(api.timeout, is_served).await?;
            let crd: Option<Value> = api.read(crds.get_metadata(name)).await?;
            let metadata =
                crd.and_then(|mut crd| serde_json::from_value(crd["metadata"].take()).ok());
            if let Some(disown) = metadata.and_then(|metadata| crds.disown(&metadata)) {
                drop(api.send(disown).await);
            }
        }
        Ok(())
    }

    /// Waits until no recorded CRD is still being deleted.
    pub async fn wait_for_crds_to_go(&self, api: &RetryingClient) -> anyhow::Result<()> {
        let are_gone = async || {
            for kind in
                Kind::ALL.into_iter().filter(|kind| self.crds.contains_key(&kind.crd_name()))
            {
                let is_going = Crds::state(&api.client, kind).await? == CrdState::BeingDeleted;
                ensure!(!is_going, "CRD {} is still being deleted", kind.crd_name());
            }
            Ok(())
        };
        progress::wait_until(api.timeout, are_gone).await
    }
}
