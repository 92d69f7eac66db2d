//! The effects of the controller's worker on the models, each of which can meet a fault.

use std::time::Duration;

use futures::FutureExt;
use serde_json::{Value, json, value::to_raw_value};
use service_catalog::{
    api::{Key, StoredObject, field_manager},
    controller::worker::{self, Effects, State, Stop, Write},
    k8s::version_in,
    osb::{Login, Method, Outcome, Request},
    reconcile::{
        Change, Decision, Done, Environment, Event, Fact, Need, Pass, SecretChange, Wait,
        cache::{Broker, SecretName, Suspicion},
    },
};

use crate::{
    cluster::{is_deleting, stored, to_value},
    model::{Fate, Model},
    world::World,
};

/// Runs the real worker. `None` is a crash.
pub fn work_on(
    model: &mut Model,
    key: &Key,
    state: &mut State,
    fate: &mut dyn FnMut(&mut Model) -> Fate,
) -> Option<Wait> {
    let mut work =
        Work { model, key, fate, object: StoredObject::default(), pause: None, has_crashed: false };
    let wait = worker::work_on(&mut work, key, state).now_or_never().unwrap();
    (!work.has_crashed).then_some(wait)
}

struct Work<'w> {
    model: &'w mut Model,
    key: &'w Key,
    fate: &'w mut dyn FnMut(&mut Model) -> Fate,
    /// The object that the last decision was made on.
    object: StoredObject,
    /// The worker is to sleep this long. Other objects are worked on meanwhile.
    pause: Option<Duration>,
    has_crashed: bool,
}

impl Work<'_> {
    /// Has an effect, as its fate allows. Only a write to the API server can fail.
    fn attempt<T>(
        &mut self,
        is_write: bool,
        effect: impl FnOnce(&mut Model) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let fate = (self.fate)(self.model);
        let happens = fate != Fate::CrashBefore && !(is_write && fate == Fate::Fails);
        let result = happens.then(|| effect(self.model));
        self.has_crashed = matches!(fate, Fate::CrashBefore | Fate::CrashAfter);
        match result {
            _ if self.has_crashed => Err(Stop::Wait(Wait::Rest)),
            Some(result) if !(is_write && fate == Fate::SeemsToFail) => result,
            _ => Err(Stop::Failed(FAULT.into())),
        }
    }
}

const FAULT: &str = "the API server did not answer";

impl Effects for Work<'_> {
    async fn begin(&mut self, _: bool) -> Result<(), Stop> {
        self.pause.map_or(Ok(()), |pause| Err(Stop::Wait(Wait::For(pause))))
    }

    fn recall_object(&mut self) -> Option<StoredObject> {
        self.model.recent.get(self.key).map(|json| serde_json::from_str(json.get()).unwrap())
    }

    async fn read_object(&mut self) -> Result<Option<StoredObject>, Stop> {
        self.model.note_own(self.key);
        Ok(self.model.cluster.objects.get(self.key).map(stored))
    }

    fn decide(&mut self, pass: &Pass<'_>) -> Result<Decision, Stop> {
        self.object = pass.object.clone();
        let model = &self.model;
        Ok(pass.decide(Environment {
            settings: &model.settings,
            index: &model.index,
            cluster_id: "cluster",
            now: model.cluster.now,
            uptime: model.uptime,
            leading_for: model.uptime - model.started,
            jitter: 0.0,
        }))
    }

    async fn read(&mut self, need: &Need) -> Result<Fact, Stop> {
        let key = self.key;
        self.model.secret_reads += usize::from(matches!(need, Need::Secret(_)));
        self.attempt(false, |model| Ok(model.cluster.read(key, need)))
    }

    async fn write(&mut self, key: &Key, write: Write<'_>) -> Result<Done, Stop> {
        let done = self.attempt(true, |model| model.write(key, write))?;
        if key == self.key {
            self.model.note_own(key);
        }
        Ok(done)
    }

    async fn change_secret(
        &mut self,
        binding: &StoredObject,
        name: &SecretName,
        change: &SecretChange,
    ) -> Result<Done, Stop> {
        self.attempt(false, |model| {
            Ok(Done::SecretChanged(model.cluster.change_secret(binding, name, change)))
        })
    }

    async fn change_offerings(
        &mut self,
        broker: &StoredObject,
        changes: &[Change],
    ) -> Result<Done, Stop> {
        let broker = Broker::of(self.key, broker);
        self.attempt(false, |model| {
            let failed = |change| model.cluster.change_offering(&broker, change).err();
            let problems = changes.iter().filter_map(failed).collect();
            model.deliver(usize::MAX);
            Ok(Done::OfferingsChanged(problems))
        })
    }

    async fn call(
        &mut self,
        _: &Broker,
        _: Option<&Login>,
        request: &Request,
    ) -> Result<Outcome, Stop> {
        let (object, key) = (self.object.clone(), self.key);
        self.attempt(false, |model| {
            if matches!(request.method, Method::DeprovisionInstance | Method::Unbind) {
                model.check_deletion(&object, &request.path);
            }
            let response = model.broker.call(request, model.uptime);
            if model.index.suspicion(key).is_some() {
                model.broker.calls.pop();
                model.broker.checks.push(model.uptime);
            }
            Ok(Outcome::of(request, response))
        })
    }

    fn record(&mut self, _: &StoredObject, event: Event) {
        self.model.events.push(format!("{}: {}", event.reason.name(), event.message));
    }

    fn forget_creation(&mut self) {
        self.model.index.forget_creation(self.key);
    }

    fn suspect(&mut self, broker: &Key, suspicion: Suspicion) {
        if self.model.index.suspect(broker, suspicion) {
            self.model.due.insert(broker.clone(), self.model.uptime);
        }
    }

    fn forget_suspicion(&mut self) {
        self.model.index.forget_suspicion(self.key);
    }

    fn note_failure(&mut self, why: &str) -> Duration {
        assert!([FAULT, "the object keeps changing"].contains(&why), "{}: {why}", self.key);
        self.model.settings.max_backoff
    }

    async fn sleep(&mut self, pause: Duration) {
        self.pause = Some(pause);
    }
}

impl Model {
    fn note_own(&mut self, key: &Key) {
        match self.cluster.objects.get(key).map(|object| to_raw_value(object).unwrap()) {
            Some(json) => self.recent.note_own(key, version_in(&json), Some(&json)),
            None => self.recent.remove(key),
        }
    }

    fn write(&mut self, key: &Key, write: Write<'_>) -> Result<Done, Stop> {
        let live = self.cluster.objects.get(key).map(stored).unwrap_or_default().metadata;
        let is_current = match write {
            Write::DeleteUid(uid) => live.uid.as_deref().is_none_or(|live| live == uid),
            Write::Status(read)
            | Write::Spec(read)
            | Write::Attempt(read)
            | Write::Finalizers(read)
            | Write::Delete(read) => read.metadata.resource_version == live.resource_version,
        };
        if !is_current {
            return Err(Stop::Conflict);
        }
        let object = match write {
            Write::Status(changed) => self.cluster.write_status(key, to_value(&changed.status)),
            Write::Finalizers(changed) => self.cluster.write(to_value(changed)).unwrap(),
            Write::Spec(changed) => {
                let user = std::mem::replace(
                    &mut self.cluster.rules.user,
                    json!({"username": "controller"}),
                );
                self.cluster.rules.field_manager = field_manager::RESOLUTION;
                let written = self.cluster.write(to_value(changed));
                (self.cluster.rules.user, self.cluster.rules.field_manager) = (user, "");
                match written {
                    Ok(object) => object,
                    Err(denial) => {
                        assert!(denial.contains("CatalogPolicy"), "{denial}");
                        return Ok(Done::Denied(denial));
                    }
                }
            }
            Write::Attempt(object) => {
                let rules =
                    World { field_manager: field_manager::ATTEMPT, ..self.cluster.rules.clone() };
                return Ok(match rules.patch(&to_value(object), "").message() {
                    "" => Done::Allowed,
                    denial => Done::Denied(denial.into()),
                });
            }
            Write::Delete(_) | Write::DeleteUid(_) => {
                self.cluster.delete(key);
                return Ok(Done::Deleted);
            }
        };
        if let Write::Status(_) = write {
            check_health(&object);
            self.use_if_ready(&object);
        }
        Ok(Done::Stored(stored(&object).into()))
    }

    /// An application writes into a service as soon as it is Ready.
    fn use_if_ready(&mut self, object: &Value) {
        if let Some(id) = object["spec"]["externalID"].as_str()
            && is_true(object, "Ready")
        {
            let paths = self.broker.held.iter().filter(|path| path.ends_with(&format!("/{id}")));
            self.ever_ready.extend(paths.clone().cloned());
            self.broker.with_data.extend(paths.cloned());
        }
    }

    /// Holds in every test: a DELETE that no user has asked for hits nothing that was ever Ready, but
    /// for old credentials that differ from those in the Secret.
    fn check_deletion(&mut self, object: &StoredObject, path: &str) {
        let uid = object.metadata.uid.as_ref().unwrap();
        let is_other = !path.ends_with(&format!("/{}", &*object.external_id()));
        if is_other && !object.is_deleting() && to_value(&object.status)["retiring"].is_array() {
            let secret = self.cluster.secrets.get(&SecretName::of(object));
            let password =
                secret.and_then(|secret| secret.data.get("password")).map(|bytes| &bytes[..]);
            let revoked = self.broker.passwords.get(path).map(String::as_bytes);
            assert!(
                revoked.is_none() || revoked != password,
                "a DELETE of the Secret's credentials, {path}"
            );
            self.deleted.insert(path.into());
            return;
        }
        assert!(!object.is_protected(), "a DELETE of the protected {path}");
        if object.is_deleting() && !self.cluster.deleted_with_crd.contains(uid) {
            self.deleted.insert(path.into());
            return;
        }
        let status = to_value(&object.status);
        assert!(
            !self.ever_ready.contains(path),
            "an unasked DELETE of {path}, which was Ready: {}",
            to_value(object)
        );
        let is_late = status.to_string().contains("ErrorReconciliationRetryTimeout");
        assert!(self.broker.in_doubt.contains(path) || is_late, "a DELETE of {path} with {status}");
    }
}

fn is_true(object: &Value, r#type: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|one| one["type"] == r#type && one["status"] == "True")
}

/// Holds in every test: Helm and Flux read a status as current only if this generation is ready, and
/// as failed if it has failed. `svcat` never shows `Stalled`.
fn check_health(object: &Value) {
    let (status, generation) = (&object["status"], &object["metadata"]["generation"]);
    let conditions = status["conditions"].as_array().unwrap();
    assert!(conditions.last().is_none_or(|last| last["type"] != "Stalled"), "{object}");
    assert!(!is_true(object, "Failed") || is_true(object, "Stalled"), "{object}");
    let is_observed =
        status.get("observedGeneration").is_none_or(|observed| observed == generation);
    let is_not_ready =
        conditions.iter().any(|one| one["type"] == "Ready" && one["status"] != "True");
    if is_observed && !is_not_ready && !is_true(object, "Stalled") && !is_deleting(object) {
        assert!(
            is_true(object, "Ready") && status["reconciledGeneration"] == *generation,
            "{object}"
        );
    }
}
