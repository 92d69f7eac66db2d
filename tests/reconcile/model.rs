//! Carries the controller's steps out on the models, and wakes objects as the controller does. It
//! has no resync, so a missed wake-up shows as an object that is stuck.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;
use service_catalog::{
    api::{FINALIZER, Key, Kind, Scope, StoredObject},
    osb::{Method, Outcome},
    proof::Creation,
    reconcile::{
        Done, Environment, Memory, Pass, Settings, Step, Wait,
        index::Index,
        records::{self, Record},
    },
};

use crate::{
    broker::{Behaviour, Broker},
    cluster::{self, Cluster, Snapshot, start_of_time, stored, to_value},
};

pub const MINUTE: Duration = Duration::from_secs(60);
/// The time that a call to the broker may take.
pub const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Model {
    pub cluster: Cluster,
    pub broker: Broker,
    pub settings: Settings,
    pub uptime: Duration,
    /// Each as `Reason: message`.
    pub events: Vec<String>,
    /// The paths at the broker of all that has ever been Ready.
    pub ever_ready: BTreeSet<String>,
    /// The paths of all for which a user's deletion has reached the broker.
    pub deleted: BTreeSet<String>,
    /// The uptime at the last restart.
    started: Duration,
    index: Index,
    memories: BTreeMap<Key, Memory>,
    due: BTreeMap<Key, Duration>,
    waiting: Vec<Key>,
}

/// What happens to a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Succeeds,
    /// The API server does not get it.
    Fails,
    /// It takes effect, but the API server's reply is lost.
    SeemsToFail,
    CrashBefore,
    CrashAfter,
}

/// Runs a test in each scope, with a broker that is registered.
pub fn both(test: impl Fn(Model)) {
    Scope::BOTH.into_iter().map(Model::new).for_each(test);
}

impl Model {
    pub fn new(scope: Scope) -> Self {
        let mut model = Self {
            cluster: Cluster::new(scope),
            broker: Broker::new(),
            settings: Settings {
                relist_interval: MINUTE * 24 * 60,
                deadline: MINUTE * 60,
                request_timeout: TIMEOUT,
                max_backoff: MINUTE,
                originating_identity: true,
                plan_defaults: false,
                async_bindings: true,
                update_dashboard_url: false,
                cascading_deletion: false,
            },
            uptime: Duration::ZERO,
            events: Vec::new(),
            ever_ready: BTreeSet::new(),
            deleted: BTreeSet::new(),
            started: Duration::ZERO,
            index: Index::default(),
            memories: BTreeMap::new(),
            due: BTreeMap::new(),
            waiting: Vec::new(),
        };
        model.create("broker", "").settle().calls();
        model
    }

    /// Delivers this many of the watches' changes.
    pub fn deliver(&mut self, count: usize) {
        let count = count.min(self.cluster.changes.len());
        for (key, change) in Vec::from_iter(self.cluster.changes.drain(..count)) {
            let object = match &change {
                cluster::Change::Created(object) | cluster::Change::Stored(object) => Some(object),
                cluster::Change::Gone => None,
            };
            let object = object.map(stored);
            let record = object.as_ref().map(|object| Record::of(&key, object));
            let mut woken = Vec::new();
            if self.index.get(&key) != record.as_ref()
                && ![Kind::INSTANCE, Kind::BINDING].contains(&key.kind)
            {
                woken.append(&mut self.waiting);
            }
            woken.extend(self.index.update(&key, record));
            if let cluster::Change::Created(_) = change
                && let Some(creation) = object.as_ref().and_then(Creation::of)
            {
                self.index.note_creation(&key, creation);
            }
            woken.extend((object.is_none() || !self.index.is_at_rest(&key)).then_some(key));
            self.due.extend(woken.into_iter().map(|key| (key, self.uptime)));
        }
    }

    /// Loses all that is in memory, and lists again.
    pub fn restart(&mut self) -> &mut Self {
        self.started = self.uptime;
        self.index = Index::default();
        self.memories.clear();
        self.due.clear();
        self.list_again()
    }

    /// What a watch that has broken off is followed by.
    fn list_again(&mut self) -> &mut Self {
        Kind::ALL.into_iter().for_each(|kind| self.index.forget_creations(kind));
        let cached = Kind::ALL.into_iter().flat_map(|kind| self.index.of_kind(kind));
        let gone = cached.filter(|(key, _)| !self.cluster.objects.contains_key(key));
        let gone = gone.map(|(key, _)| (key.clone(), cluster::Change::Gone));
        let objects = self.cluster.objects.clone().into_iter();
        let listed = objects.map(|(key, object)| (key, cluster::Change::Stored(object)));
        self.cluster.changes = gone.chain(listed).collect();
        self.deliver(usize::MAX);
        self
    }

    /// Puts etcd back to an earlier state, under a controller that goes on running.
    pub fn roll_back(&mut self, to: Snapshot) -> &mut Self {
        self.cluster.roll_back(to);
        self.list_again()
    }

    /// Lets time pass with no work being done.
    pub fn skip(&mut self, time: Duration) -> &mut Self {
        self.uptime += time;
        self.cluster.now = start_of_time() + self.uptime;
        self.broker.receive_late_creates(self.uptime);
        self
    }

    /// Makes the next pass that is due within the time. `fate` is asked before each step.
    pub fn pass(&mut self, within: Duration, fate: &mut dyn FnMut(&mut Self) -> Fate) -> bool {
        let next =
            self.due.iter().min_by_key(|(_, due)| **due).map(|(key, due)| (key.clone(), *due));
        let Some((key, due)) = next.filter(|(_, due)| *due <= self.uptime + within) else {
            return false;
        };
        self.due.remove(&key);
        self.skip(due.saturating_sub(self.uptime));
        let mut memory = self.memories.remove(&key).unwrap_or_default();
        let pause = match self.steps(&key, &mut memory, fate) {
            None => {
                self.restart();
                return true;
            }
            Some(Wait::Rest) => return true,
            Some(Wait::For(pause)) => Some(pause.min(MINUTE * 24 * 60)),
            Some(Wait::Change) => None,
        };
        match pause {
            Some(pause) => drop(self.due.entry(key.clone()).or_insert(self.uptime + pause)),
            None => self.waiting.push(key.clone()),
        }
        self.memories.insert(key, memory);
        true
    }

    /// `None` is a crash.
    fn steps(
        &mut self,
        key: &Key,
        memory: &mut Memory,
        fate: &mut dyn FnMut(&mut Self) -> Fate,
    ) -> Option<Wait> {
        const SOON: Wait = Wait::For(Duration::from_secs(1));
        let Some(object) = self.cluster.objects.get(key) else { return Some(Wait::Rest) };
        let mut pass = Pass::new(key.clone(), stored(object), memory);
        for _ in 0..100 {
            let decision = pass.decide(Environment {
                settings: &self.settings,
                index: &self.index,
                cluster_id: "cluster",
                now: self.cluster.now,
                uptime: self.uptime,
                leading_for: self.uptime - self.started,
                jitter: 0.0,
            });
            let step = &decision.step;
            let wait = if let Step::Wait(wait) = step { Some(*wait) } else { None };
            let is_write = matches!(
                step,
                Step::WriteStatus(_)
                    | Step::WriteSpec(_)
                    | Step::AddFinalizer
                    | Step::RemoveFinalizer
            );
            let fate = if wait.is_some() { Fate::Succeeds } else { fate(self) };
            let version =
                self.cluster.objects.get(key).map(|object| &object["metadata"]["resourceVersion"]);
            let is_stale =
                version.and_then(Value::as_str) != pass.object.metadata.resource_version.as_deref();
            match fate {
                Fate::CrashBefore => return None,
                _ if is_write && (is_stale || fate == Fate::Fails) => return Some(SOON),
                _ => {}
            }
            let Some(done) = self.carry_out(&pass, step) else { return Some(SOON) };
            match fate {
                Fate::CrashAfter => return None,
                Fate::SeemsToFail if is_write => return Some(SOON),
                _ => {}
            }
            let events = pass.advance(decision, done).into_iter();
            self.events
                .extend(events.map(|event| format!("{}: {}", event.reason.name(), event.message)));
            if pass.has_succeeded() {
                self.index.forget_creation(key);
            }
            if wait.is_some() {
                return wait;
            }
        }
        panic!("a pass of {key} does not end");
    }

    /// `None` ends the pass.
    fn carry_out(&mut self, pass: &Pass<'_>, step: &Step) -> Option<Done> {
        let key = &pass.key;
        let mut write = |changed: StoredObject| {
            self.cluster
                .write(to_value(&changed))
                .map(|object| Done::Stored(stored(&object).into()))
        };
        Some(match step {
            Step::Continue | Step::Wait(_) => Done::Nothing,
            Step::WriteSpec(spec) => {
                write(StoredObject { spec: spec.clone(), ..pass.object.clone() }).unwrap_or_else(
                    |denial| {
                        assert!(denial.contains("CatalogPolicy"), "{denial}");
                        Done::Denied(denial)
                    },
                )
            }
            Step::AddFinalizer => {
                let mut changed = pass.object.clone();
                changed.metadata.finalizers.get_or_insert_default().push(FINALIZER.into());
                write(changed).unwrap()
            }
            Step::HandOver(key, heir) => {
                let now = self.cluster.objects.get(key).map(stored)?;
                (now.metadata.resource_version == heir.metadata.resource_version).then_some(())?;
                self.cluster.write_status(key, to_value(&heir.status));
                Done::HandedOver
            }
            Step::RemoveFinalizer => {
                let mut changed = pass.object.clone();
                changed
                    .metadata
                    .finalizers
                    .get_or_insert_default()
                    .retain(|name| name != FINALIZER);
                write(changed).unwrap()
            }
            Step::WriteStatus(status) => {
                let object = self.cluster.write_status(key, to_value(status));
                self.use_if_ready(&object);
                Done::Stored(stored(&object).into())
            }
            Step::Read(need) => Done::Read(self.cluster.read(key, need)),
            Step::Delete => {
                self.cluster.delete(key);
                return None;
            }
            Step::DeleteBindings(bindings) => {
                bindings.iter().for_each(|(binding, _)| self.cluster.delete(binding));
                return None;
            }
            Step::ChangeSecret(name, change) => {
                Done::SecretChanged(self.cluster.change_secret(&pass.object, name, change))
            }
            Step::ChangeEntries(changes) => {
                let broker = records::Broker::of(key, &pass.object);
                let problems = changes
                    .iter()
                    .filter_map(|change| self.cluster.change_entry(&broker, change).err())
                    .collect();
                self.deliver(usize::MAX);
                Done::EntriesChanged(problems)
            }
            Step::Call { request, .. } => {
                if matches!(request.method, Method::DeprovisionInstance | Method::Unbind) {
                    self.check_deletion(&pass.object, &request.path);
                }
                Done::Answered(Outcome::of(request, self.broker.call(request, self.uptime)).into())
            }
        })
    }

    /// An application writes into a service as soon as it is Ready.
    fn use_if_ready(&mut self, object: &Value) {
        if let Some(id) = object["spec"]["externalID"].as_str()
            && object["status"]["conditions"][0]["status"] == "True"
        {
            let paths = self.broker.held.iter().filter(|path| path.ends_with(&format!("/{id}")));
            self.ever_ready.extend(paths.clone().cloned());
            self.broker.with_data.extend(paths.cloned());
        }
    }

    /// Holds in every test: a DELETE that no user has asked for hits nothing that was ever Ready.
    fn check_deletion(&mut self, object: &StoredObject, path: &str) {
        let uid = object.metadata.uid.as_ref().unwrap();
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

    /// Has an object looked at, as the search for lost Secrets does.
    pub fn look_at(&mut self, what: &str) -> &mut Self {
        self.due.insert(self.cluster.key(what), self.uptime);
        self
    }

    /// Lets this much time pass with no fault.
    pub fn run(&mut self, time: Duration) -> &mut Self {
        let end = self.uptime + time;
        for _ in 0..10_000 {
            self.deliver(usize::MAX);
            if !self.pass(end - self.uptime, &mut |_| Fate::Succeeds) {
                return self.skip(end - self.uptime);
            }
        }
        panic!("the controller does not come to rest");
    }

    pub fn settle(&mut self) -> &mut Self {
        self.run(MINUTE * 2)
    }

    pub fn script(&mut self, behaviours: impl IntoIterator<Item = Behaviour>) -> &mut Self {
        self.broker.script = behaviours.into_iter().collect();
        self
    }
}
