//! Whether the catalog's eight CRDs are Established.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::time::sleep;

use super::{Client, Collection, Error, client::decode, list::List as Page};
use crate::{
    api::{AnyKind, Condition, Kind, List, Object, Resource, StoredObject},
    proof::CrdHistory,
};

/// The label of the catalog's CRDs.
const LABEL: &str = "svcat=true";

/// The few fields that are read. The whole type would decode every schema.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status<'a> {
    #[serde(borrow)]
    conditions: List<Object<Condition<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    conversion: Value,
}

/// The state of the catalog's CRDs.
#[derive(Clone, PartialEq)]
pub struct Crds {
    /// The names of those that are absent or not Established.
    pub missing: BTreeSet<String>,
    /// Whether any has a conversion webhook.
    pub has_conversion: bool,
}

/// Whether one CRD is there. `created` is a Unix time.
#[derive(Clone, Copy, PartialEq)]
pub enum CrdState {
    Absent,
    BeingDeleted,
    Installed { created: Option<i64> },
}

impl CrdState {
    fn of(crd: &StoredObject) -> Self {
        if crd.is_deleting() {
            Self::BeingDeleted
        } else {
            Self::Installed { created: crd.created() }
        }
    }
}

impl Crds {
    /// The collection of all CRDs.
    pub fn collection() -> Collection {
        Collection::cluster::<CustomResourceDefinition>()
    }

    /// Asks the API server. It uses lists, because the original's RBAC allows nothing else.
    pub async fn read(client: &Client) -> Result<Self, Error> {
        let mut crds =
            Self { missing: Kind::ALL.map(Kind::crd_name).into(), has_conversion: false };
        crds.list(client, ListParams::default().labels(LABEL)).await?;
        // A CRD that has lost its label still counts, so it is looked up by name.
        for name in crds.missing.clone() {
            crds.list(client, ListParams::default().fields(&format!("metadata.name={name}")))
                .await?;
        }
        Ok(crds)
    }

    /// Whether any one CRD is Established.
    pub async fn exists(client: &Client, name: &str) -> Result<bool, Error> {
        let mut crds = Self { missing: [name.to_owned()].into(), has_conversion: false };
        crds.list(client, ListParams::default().fields(&format!("metadata.name={name}"))).await?;
        Ok(crds.missing.is_empty())
    }

    /// Waits until a CRD is Established, and calls `while_absent` each time that it is not.
    pub async fn wait_for(
        client: &Client,
        name: &str,
        mut while_absent: impl FnMut(),
    ) -> Result<(), Error> {
        while !Self::exists(client, name).await? {
            while_absent();
            sleep(Duration::from_secs(4)).await;
        }
        Ok(())
    }

    /// The metadata of one kind's CRD as it is now, unless that is absent.
    pub async fn metadata(
        client: &Client,
        kind: impl Into<AnyKind>,
    ) -> Result<Option<StoredObject>, Error> {
        let name = kind.into().crd_name();
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let mut found = None;
        let pages = Self::collection().matching(named).metadata_only();
        client.list(pages, |crd| found = StoredObject::metadata_of(crd)).await?;
        Ok(found)
    }

    /// The state of one kind's CRD, as of now.
    pub async fn state(client: &Client, kind: impl Into<AnyKind>) -> Result<CrdState, Error> {
        Ok(Self::metadata(client, kind).await?.as_ref().map_or(CrdState::Absent, CrdState::of))
    }

    /// What has happened to the eight CRDs, as of now.
    pub async fn history(client: &Client) -> Result<CrdHistory, Error> {
        let mut history = CrdHistory::default();
        let mut labelled = HashMap::new();
        let pages =
            Self::collection().matching(ListParams::default().labels(LABEL)).metadata_only();
        let note = |crd: &RawValue| {
            labelled.extend(
                StoredObject::metadata_of(crd).map(|crd| (crd.name_any(), CrdState::of(&crd))),
            )
        };
        client.list(pages, note).await?;
        for kind in Kind::ALL {
            // A CRD that has lost its label still counts.
            let state = match labelled.remove(&kind.crd_name()) {
                Some(state) => state,
                None => Self::state(client, kind).await?,
            };
            match state {
                CrdState::Installed { created } => {
                    history.last_created = history.last_created.max(created)
                }
                CrdState::Absent | CrdState::BeingDeleted => history.is_being_removed = true,
            }
        }
        Ok(history)
    }

    /// Resource version 0 is answered from the API server's cache. Without it, older servers read
    /// every CRD of the cluster from etcd.
    async fn list(&mut self, client: &Client, selector: ListParams) -> Result<(), Error> {
        let call = Self::collection().requests.list(&selector.at("0")).into();
        let body = client.read(&call, |_| true).await?;
        decode::<Page>(&body)?.items.into_iter().flatten().for_each(|crd| self.record(crd));
        Ok(())
    }

    fn record(&mut self, crd: &RawValue) {
        let Ok(crd) = serde_json::from_str::<Resource<Spec, Status>>(crd.get()) else { return };
        let mut conditions = crd.status.conditions.iter();
        if conditions
            .any(|condition| condition.r#type == "Established" && condition.status == "True")
        {
            self.missing.remove(&*crd.metadata.name);
        }
        self.has_conversion |= crd.spec.conversion["strategy"] == "Webhook";
    }
}
