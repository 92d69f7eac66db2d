//! Reading what a decision needs.

use std::sync::Arc;

use futures::{StreamExt, future::try_join_all, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{ResourceExt, api::ListParams};
use serde_json::value::RawValue;
use tokio::{sync::Mutex, time::Instant};

use super::Controller;
use crate::{
    api::{Concept, Kind, StoredObject, kind::Tier, labels},
    k8s::{Client, Collection, Crds, Error, optional},
    osb::{Body, Request, Verdict},
    reconcile::{
        Fact, Key, Listing, Need, catalog,
        records::{Binding, Broker},
    },
    syntax::names::Name,
};

/// The latest check of whether the catalog is being removed: when it began, and its result.
#[derive(Default)]
pub struct RemovalCheck(Mutex<Option<(Instant, bool)>>);

impl RemovalCheck {
    /// Many deletions share one check, but never one that began before they asked.
    async fn run(&self, client: &Client) -> Result<bool, Error> {
        let asked = Instant::now();
        let mut latest = self.0.lock().await;
        if let Some((_, is_removed)) = latest.filter(|(began, _)| *began > asked) {
            return Ok(is_removed);
        }
        let began = Instant::now();
        let crds = try_join_all(Kind::ALL.map(|kind| Crds::metadata(client, kind))).await?;
        let is_removed = crds.iter().any(|crd| crd.as_ref().is_none_or(StoredObject::is_deleting));
        Ok(latest.insert((began, is_removed)).1)
    }
}

impl Controller {
    /// `subject` is the object that the decision is about.
    pub(super) async fn read(&self, subject: &Key, need: &Need) -> Result<Fact, Error> {
        Ok(match need {
            Need::Object(key) => {
                Fact::Object(key.clone(), self.read_object(key).await?.map(Box::new))
            }
            Need::Secret(name) => Fact::Secret(
                name.clone(),
                self.read_secret(name).await.map_err(|error| error.to_string()),
            ),
            Need::Namespace => {
                let namespace = self.read_namespace(&subject.namespace).await;
                Fact::Namespace(
                    namespace
                        .map(|found| found.uid().unwrap_or_default())
                        .map_err(|error| error.to_string()),
                )
            }
            Need::Login(broker) => Fact::Login(broker.key.clone(), self.read_login(broker).await),
            Need::Bindings => Fact::Bindings(self.list_bindings(subject).await?),
            Need::Instances(entries) => Fact::Instances(self.count_instances(entries).await?),
            Need::CatalogRemoval => Fact::CatalogRemoval(self.removal.run(&self.client).await?),
            Need::Listings { scope, plan_id } => {
                let kind = Kind { concept: Concept::Broker, scope: *scope };
                let brokers: Vec<_> =
                    self.cache.index().brokers(kind, &subject.namespace).cloned().collect();
                let searches: Vec<_> =
                    brokers.iter().map(|broker| self.search_catalog(broker, plan_id)).collect();
                Fact::Listings(stream::iter(searches).buffer_unordered(8).collect().await)
            }
        })
    }

    pub(super) async fn read_object(&self, key: &Key) -> Result<Option<StoredObject>, Error> {
        // The name may be a tenant's text, which must not change the URL.
        if !Name::Subdomain.fits(&key.name) {
            return Ok(None);
        }
        optional(
            self.client.call(&Collection::catalog(key.kind, &key.namespace).get(&key.name)).await,
        )
    }

    pub(super) async fn read_namespace(&self, name: &str) -> Result<StoredObject, Error> {
        self.client.call(&Collection::cluster::<Namespace>().get_metadata(name)).await
    }

    /// No label or field selector finds an instance's bindings, so its namespace is listed.
    async fn list_bindings(&self, instance: &Key) -> Result<Vec<(Key, Binding)>, Error> {
        let mut found = Vec::new();
        let each = |json: &RawValue| {
            let Ok(object) = serde_json::from_str(json.get()) else { return };
            let binding = Binding::of(&object);
            if binding.instance == *instance {
                found.push((Key::of(Kind::BINDING, &object), binding));
            }
        };
        self.client
            .list(Collection::catalog(Kind::BINDING, &instance.namespace).all(), each)
            .await?;
        Ok(found)
    }

    /// The entries are all of one kind and namespace.
    async fn count_instances(&self, entries: &[Key]) -> Result<usize, Error> {
        let mut count = 0;
        for some in entries.chunks(50) {
            let Key { kind, namespace, .. } = &some[0];
            let tier = if kind.concept == Concept::Class { Tier::Class } else { Tier::Plan };
            let label = labels::key(&format!("{}.name", kind.scope.ref_field(tier)));
            let values: Vec<_> = some.iter().map(|entry| labels::value(&entry.name)).collect();
            let selector =
                ListParams::default().labels(&format!("{label} in ({})", values.join(",")));
            let instances = Collection::catalog(Kind::INSTANCE, namespace).matching(selector);
            self.client.list(instances.metadata_only(), |_| count += 1).await?;
        }
        Ok(count)
    }

    async fn search_catalog(&self, broker: &Arc<Broker>, plan_id: &str) -> Listing {
        let Some(catalog) = self.fetch_catalog(broker).await else {
            return Listing::Unknown(broker.key.clone());
        };
        catalog::listing(broker, &catalog.text, plan_id)
    }

    async fn fetch_catalog(&self, broker: &Broker) -> Option<Body> {
        let login = self.read_login(broker).await.ok()?;
        let line = self.brokers.line(broker);
        let _place = line.places.acquire().await.ok()?;
        self.may_call().await.ok().filter(|may_call| *may_call)?;
        let outcome = self.call(&line, broker, login.as_ref(), &Request::catalog()).await;
        (outcome.verdict == Verdict::Done).then_some(outcome.catalog)
    }
}
