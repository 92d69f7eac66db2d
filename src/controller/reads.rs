//! Reading what a decision needs.

use k8s_openapi::api::core::v1::Namespace;
use kube::{ResourceExt, api::ListParams};
use serde_json::value::RawValue;
use tokio::{sync::Mutex, time::Instant};

use super::Controller;
use crate::{
    api::{Concept, Key, Kind, StoredObject, Tier, labels},
    k8s::{Client, Collection, Crds, Error, optional},
    proof::CrdHistory,
    reconcile::{Fact, Need, cache::Binding},
};

/// The latest look at the CRDs: when it began, and its result.
#[derive(Default)]
pub struct CrdCheck(Mutex<Option<(Instant, CrdHistory)>>);

impl CrdCheck {
    /// Many deletions share one check, but never one that began before they asked.
    async fn run(&self, client: &Client) -> Result<CrdHistory, Error> {
        let asked = Instant::now();
        let mut latest = self.0.lock().await;
        if let Some((_, history)) = latest.filter(|(began, _)| *began > asked) {
            return Ok(history);
        }
        let began = Instant::now();
        Ok(latest.insert((began, Crds::history(client).await?)).1)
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
                let uid = namespace.map(|found| found.uid().unwrap_or_default());
                Fact::Namespace(uid.map_err(|error| error.to_string()))
            }
            Need::Login(broker) => Fact::Login(broker.key.clone(), self.read_login(broker).await),
            Need::Bindings => Fact::Bindings(self.list_bindings(subject).await?),
            Need::Instances(offerings) => Fact::Instances(self.count_instances(offerings).await?),
            Need::CrdHistory => Fact::CrdHistory(self.crd_check.run(&self.client).await?),
        })
    }

    pub(super) async fn read_object(&self, key: &Key) -> Result<Option<StoredObject>, Error> {
        optional(self.client.call(&Collection::of(key).get(&key.name)).await)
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

    /// The offerings are all of one kind and namespace.
    async fn count_instances(&self, offerings: &[Key]) -> Result<usize, Error> {
        let mut count = 0;
        for some in offerings.chunks(50) {
            let Key { kind, namespace, .. } = &some[0];
            let tier = if kind.concept == Concept::Class { Tier::Class } else { Tier::Plan };
            let label = labels::key(&format!("{}.name", kind.scope.ref_field(tier)));
            let values: Vec<_> =
                some.iter().map(|offering| labels::value(&offering.name)).collect();
            let selector =
                ListParams::default().labels(&format!("{label} in ({})", values.join(",")));
            let instances = Collection::catalog(Kind::INSTANCE, namespace).matching(selector);
            self.client.list(instances.metadata_only(), |_| count += 1).await?;
        }
        Ok(count)
    }
}
