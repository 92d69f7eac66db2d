//! The ID by which brokers know this cluster. It is kept in a ConfigMap.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::k8s::{Client, Collection, Error, optional};

const KEY: &str = "id";
const INTERVAL: Duration = Duration::from_secs(15);

/// Where an object is.
pub struct Location {
    pub namespace: String,
    pub name: String,
}

pub struct ClusterId {
    location: Location,
    /// Empty until it has been learnt.
    id: ArcSwap<String>,
}

impl ClusterId {
    pub fn new(location: Location) -> Self {
        Self { location, id: ArcSwap::default() }
    }

    pub fn get(&self) -> Arc<String> {
        self.id.load_full()
    }

    /// Waits until the ID is known. No broker is called before.
    pub async fn learn(&self, client: &Client) {
        while let Err(error) = self.refresh(client).await {
            warn!(%error, "cannot learn the cluster's ID; retrying");
            sleep(Duration::from_secs(2)).await;
        }
    }

    /// Takes up any change, for ever.
    pub async fn follow(&self, client: &Client) {
        loop {
            sleep(INTERVAL).await;
            if let Err(error) = self.refresh(client).await {
                warn!(%error, "cannot read the cluster's ID; keeping the one that is known");
            }
        }
    }

    /// Reads the ID. If there is none, it stores the one that we know, or else a new one.
    async fn refresh(&self, client: &Client) -> Result<(), Error> {
        let Location { namespace, name } = &self.location;
        let maps = Collection::namespaced::<ConfigMap>(namespace);
        let stored: Option<ConfigMap> = optional(client.call(&maps.get(name)).await)?;
        let exists = stored.is_some();
        let mut map = stored.unwrap_or_default();
        let known = self.get();
        let id = map.data.get_or_insert_default().entry(KEY.into()).or_default();
        let is_missing = id.is_empty();
        if is_missing {
            let new = || uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string();
            *id = if known.is_empty() { new() } else { known.to_string() };
        }
        let id = id.clone();
        if is_missing {
            map.metadata.name = Some(name.clone());
            client
                .call::<ConfigMap>(&if exists {
                    maps.replace(name, &map)
                } else {
                    maps.create(&map)
                })
                .await?;
        }
        if id != *known {
            info!(id, "learnt the cluster's ID");
            self.id.store(id.into());
        }
        Ok(())
    }
}
