//! Reading what a decision needs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{self as core, Namespace};
use kube::{ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep};

use super::{
    Controller,
    effects::{Awaited, MOMENT, Work},
    secrets,
    shared_read::SharedRead,
    worker::Stop,
};
use crate::{
    api::{Concept, Key, Kind, StoredObject, Tier, labels},
    k8s::{Call, Collection, Crds, Error, optional, version_in},
    proof::CrdHistory,
    reconcile::{
        Fact, Need,
        cache::{Binding, Secret},
    },
};

/// The pause after a list of bindings, for each one in it. So the bytes that deletions list grow with
/// the time that they take, and not with their number times that of the bindings.
const PAUSE_FOR_BINDING: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// A namespace's bindings, by their instance.
pub type BindingList = SharedRead<Arc<HashMap<Key, Vec<(Key, Binding)>>>>;

impl Work<'_> {
    pub(super) async fn read_fact(&mut self, need: &Need) -> Result<Fact, Stop> {
        let controller = self.controller;
        Ok(match need {
            Need::Object(key) => {
                let (object, bytes) = self.get(Collection::of(key).get(&key.name)).await?;
                self.claim.note_fact(bytes);
                Fact::Object(key.clone(), object?)
            }
            Need::Secret(name) => {
                let call = secrets::collection(&name.namespace).get(&name.name);
                let (secret, bytes) = self.get::<core::Secret>(call).await?;
                self.claim.note_fact(bytes);
                let secret = secret.map(|secret| secret.map(Secret::from));
                Fact::Secret(name.clone(), secret.map_err(|error| error.to_string()).into())
            }
            Need::Namespace => {
                let uid = controller.namespace_uid(&self.key.namespace).await;
                Fact::Namespace(uid.map_err(|error| error.to_string()))
            }
            Need::Login(broker) => {
                Fact::Login(broker.key.clone(), controller.read_login(broker).await)
            }
            Need::Bindings => Fact::Bindings(self.read_bindings().await?),
            Need::Instances(offerings) => {
                Fact::Instances(controller.count_instances(offerings).await?)
            }
            Need::CrdHistory => Fact::CrdHistory(controller.read_crd_history().await?),
        })
    }

    pub(super) async fn read_own_object(&mut self) -> Result<Option<StoredObject>, Stop> {
        self.claim.note_object(0);
        let (json, bytes) =
            self.get::<Box<RawValue>>(Collection::of(self.key).get(&self.key.name)).await?;
        self.claim.note_object(bytes);
        let mut recent = self.controller.cache.recent.lock();
        let Some(json) = json? else {
            recent.remove(self.key);
            return Ok(None);
        };
        recent.note_own(self.key, version_in(&json), Some(&json));
        drop(recent);
        Ok(Some(serde_json::from_str(json.get()).map_err(|_| Error::Malformed)?))
    }

    /// Reads within the memory budget, or ends the pass to wait for that. Also returns the size.
    async fn get<T: DeserializeOwned>(
        &mut self,
        call: Call,
    ) -> Result<(Result<Option<T>, Error>, usize), Stop> {
        let mut size = 0;
        let fits = |bytes| {
            size = bytes;
            // A broker's pass may hold a large catalog's room, and must then not wait for more.
            self.key.kind.concept == Concept::Broker || self.claim.fits(bytes)
        };
        match self.controller.client.call_within(&call, fits).await {
            Err(Error::TooLarge) => Err(self.wait_for(Awaited::Memory)),
            read => Ok((optional(read), size)),
        }
    }

    /// No label or field selector finds an instance's bindings, so its namespace is listed.
    async fn read_bindings(&mut self) -> Result<Vec<(Key, Binding)>, Stop> {
        let Self { controller, key, .. } = *self;
        let ask =
            || (controller.binding_lists.of(&key.namespace, Default::default), Instant::now());
        let (list, asked) = self.bindings_asked.take().unwrap_or_else(ask);
        if let Some(due) = list.due(asked).filter(|due| *due > Instant::now() + MOMENT) {
            self.bindings_asked = Some((list, asked));
            return Err(self.wait_for(Awaited::Time(due)));
        }
        let read = async {
            let mut by_instance = HashMap::<_, Vec<_>>::new();
            let mut pause = Duration::ZERO;
            let each = |json: &RawValue| {
                let Ok(object) = serde_json::from_str(json.get()) else { return };
                let binding = Binding::of(&object);
                pause = LONGEST_PAUSE.min(pause + PAUSE_FOR_BINDING);
                by_instance
                    .entry(binding.instance.clone())
                    .or_default()
                    .push((Key::of(Kind::BINDING, &object), binding));
            };
            controller
                .client
                .list(Collection::catalog(Kind::BINDING, &key.namespace).all(), each)
                .await?;
            // The pause holds even if no deletion is waiting.
            let kept = list.clone();
            tokio::spawn(async move {
                sleep(pause).await;
                drop(kept)
            });
            Ok((by_instance.into(), pause))
        };
        let bindings = list.get(asked, read).await?.get(key).cloned().unwrap_or_default();
        // It also serves if the pass has to wait for its broker, but not if it has deleted any.
        self.bindings_asked = bindings.is_empty().then_some((list, asked));
        Ok(bindings)
    }
}

impl Controller {
    pub(super) async fn read_object(&self, key: &Key) -> Result<Option<StoredObject>, Error> {
        optional(self.client.call(&Collection::of(key).get(&key.name)).await)
    }

    pub(super) async fn read_namespace(&self, name: &str) -> Result<StoredObject, Error> {
        self.client.call(&Collection::cluster::<Namespace>().get_metadata(name)).await
    }

    async fn namespace_uid(&self, name: &Arc<str>) -> Result<String, Error> {
        if let Some(uid) = self.namespaces.of(name).uid.clone() {
            return Ok(uid);
        }
        let uid = self.read_namespace(name).await?.uid().unwrap_or_default();
        Ok(self.namespaces.of(name).uid.insert(uid).clone())
    }

    /// An old API server reads every CRD for this. So the pause after it grows with its length.
    async fn read_crd_history(&self) -> Result<CrdHistory, Error> {
        let read = async {
            let began = Instant::now();
            Ok((Crds::history(&self.client).await?, LONGEST_PAUSE.min(2 * began.elapsed())))
        };
        self.crd_history.get(Instant::now(), read).await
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
