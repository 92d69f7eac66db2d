//! Carries the controller's steps out on the models, and wakes objects as the controller does. It
//! has no resync, so a missed wake-up shows as an object that is stuck.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use service_catalog::{
    api::{Concept, FINALIZER, Kind, Scope, StoredObject},
    osb::{Method, Outcome},
    reconcile::{
        Done, Environment, Fact, Key, Memory, Need, Pass, Secret, SecretChange, SecretName,
        Settings, Step, Wait,
        catalog::{self, Action, Change},
        index::Index,
        records::{self, Binding, Record, Refs},
    },
};
use time::OffsetDateTime;

use crate::{
    broker::{Behaviour, Broker},
    cluster::{Cluster, stored},
};

pub const MINUTE: Duration = Duration::from_secs(60);

pub struct Model {
    pub cluster: Cluster,
    pub broker: Broker,
    pub settings: Settings,
    pub uptime: Duration,
    /// Each as `Reason: message`.
    pub events: Vec<String>,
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

fn to_value(object: &impl serde::Serialize) -> Value {
    serde_json::from_str(&serde_json::to_string(object).unwrap()).unwrap()
}

impl Model {
    pub fn new(scope: Scope) -> Self {
        let mut model = Self {
            cluster: Cluster::new(scope),
            broker: Broker::new(),
            settings: Settings {
                relist_interval: MINUTE * 24 * 60,
                deadline: MINUTE * 60,
                max_backoff: MINUTE,
                originating_identity: true,
                plan_defaults: false,
                async_bindings: true,
                update_dashboard_url: false,
                cascading_deletion: false,
            },
            uptime: Duration::ZERO,
            events: Vec::new(),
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
        for (key, object) in Vec::from_iter(self.cluster.changes.drain(..count)) {
            let record = object.map(|object| Record::of(&key, &stored(&object)));
            let mut woken = Vec::from_iter(
                record.as_ref().is_none_or(|record| !record.is_at_rest()).then(|| key.clone()),
            );
            if self.index.get(&key) != record.as_ref()
                && ![Kind::INSTANCE, Kind::BINDING].contains(&key.kind)
            {
                woken.append(&mut self.waiting);
            }
            woken.extend(self.index.update(&key, record));
            self.due.extend(woken.into_iter().map(|key| (key, self.uptime)));
        }
    }

    /// Loses all that is in memory, and lists again.
    pub fn restart(&mut self) -> &mut Self {
        self.index = Index::default();
        self.memories.clear();
        self.due.clear();
        let objects = self.cluster.objects.iter();
        self.cluster.changes =
            objects.map(|(key, object)| (key.clone(), Some(object.clone()))).collect();
        self.deliver(usize::MAX);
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
        self.uptime = self.uptime.max(due);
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
                now: OffsetDateTime::from_unix_timestamp(1_800_000_000).unwrap() + self.uptime,
                uptime: self.uptime,
                jitter: 0.0,
            });
            let step = &decision.step;
            let wait = if let Step::Wait(wait) = step { Some(*wait) } else { None };
            let is_write =
                matches!(step, Step::WriteStatus(_) | Step::WriteSpec(_) | Step::RemoveFinalizer);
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
                Done::Stored(stored(&self.cluster.write_status(key, to_value(status))).into())
            }
            Step::Read(need) => Done::Read(self.read(key, need)),
            Step::Delete => {
                self.cluster.delete(key);
                return None;
            }
            Step::DeleteBindings(bindings) => {
                bindings.iter().for_each(|(binding, _)| self.cluster.delete(binding));
                return None;
            }
            Step::ChangeSecret(name, change) => {
                Done::SecretChanged(self.change_secret(&pass.object, name, change))
            }
            Step::ChangeEntries(changes) => {
                let broker = records::Broker::of(key, &pass.object);
                let problems = changes
                    .iter()
                    .filter_map(|change| self.change_entry(&broker, change).err())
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

    /// Holds in every test: a DELETE needs a deletion, or a creation that is in doubt.
    fn check_deletion(&self, object: &StoredObject, path: &str) {
        let status = to_value(&object.status);
        let is_late = status.to_string().contains("ErrorReconciliationRetryTimeout");
        let is_in_doubt = (self.broker.in_doubt.contains(path) || is_late)
            && status["provisionStatus"] != "Provisioned"
            && status["conditions"][0]["status"] != "True";
        assert!(!object.is_protected(), "a DELETE of the protected {path}");
        assert!(object.is_deleting() || is_in_doubt, "a DELETE of {path} with {status}");
    }

    fn read(&self, subject: &Key, need: &Need) -> Fact {
        let objects = &self.cluster.objects;
        let of_kind = |kind| {
            objects
                .iter()
                .filter(move |(key, _)| key.kind == kind)
                .map(|(key, object)| (key, stored(object)))
        };
        match need {
            Need::Object(key) => {
                Fact::Object(key.clone(), objects.get(key).map(|object| stored(object).into()))
            }
            Need::Secret(name) => {
                Fact::Secret(name.clone(), Ok(self.cluster.secrets.get(name).cloned()))
            }
            Need::Namespace => Fact::Namespace(Ok("team-uid".into())),
            Need::Login(broker) => {
                let auth = broker.auth.as_ref().unwrap();
                Fact::Login(
                    broker.key.clone(),
                    auth.login(self.cluster.secrets.get(&auth.secret)).map(Some),
                )
            }
            Need::Bindings => {
                let bindings =
                    of_kind(Kind::BINDING).map(|(key, object)| (key.clone(), Binding::of(&object)));
                Fact::Bindings(
                    bindings.filter(|(_, binding)| binding.instance == *subject).collect(),
                )
            }
            Need::Instances(entries) => {
                let refs = of_kind(Kind::INSTANCE)
                    .filter_map(|(_, object)| Refs::of("team", &object.spec.view()));
                Fact::Instances(
                    refs.filter(|refs| refs.keys().any(|key| entries.contains(key))).count(),
                )
            }
            Need::CatalogRemoval => Fact::CatalogRemoval(self.cluster.is_being_removed),
            Need::Listings { scope, plan_id } => {
                let brokers =
                    self.index.brokers(Kind { concept: Concept::Broker, scope: *scope }, "team");
                let catalog = self.broker.catalog.to_string();
                Fact::Listings(
                    brokers.map(|broker| catalog::listing(broker, &catalog, plan_id)).collect(),
                )
            }
        }
    }

    /// Holds in every test: only the binding's own Secret changes.
    fn change_secret(
        &mut self,
        binding: &StoredObject,
        name: &SecretName,
        change: &SecretChange,
    ) -> Result<(), String> {
        let secrets = &mut self.cluster.secrets;
        let controller = binding.metadata.uid.clone();
        match (change, secrets.get(name)) {
            (SecretChange::Create(data), None) => {
                let uid = format!("secret-{}", self.cluster.writes);
                secrets.insert(name.clone(), Secret { uid, controller, data: data.clone() });
            }
            (SecretChange::Replace { uid, .. } | SecretChange::Delete { uid }, Some(secret))
                if *uid == secret.uid =>
            {
                assert_eq!(secret.controller, controller, "a foreign Secret is changed");
                let old = secrets.remove(name).unwrap();
                if let SecretChange::Replace { data, .. } = change {
                    secrets.insert(name.clone(), Secret { data: data.clone(), ..old });
                }
            }
            (SecretChange::Delete { .. }, _) => {}
            _ => return Err("the Secret has changed meanwhile".into()),
        }
        Ok(())
    }

    fn change_entry(&mut self, broker: &records::Broker, change: &Change) -> Result<(), String> {
        let key = &change.key;
        if let Action::Write { spec, .. } = &change.action {
            let object = match self.cluster.objects.get(key) {
                None => Some(catalog::created(key, spec, change.class.as_deref(), broker)),
                Some(object) => catalog::updated(key, &stored(object), spec, broker)?,
            };
            object.map(|object| self.cluster.write(to_value(&object))).transpose()?;
        }
        match change.action {
            Action::Delete => self.cluster.delete(key),
            _ => {
                let is_removed = matches!(change.action, Action::MarkRemoved);
                self.cluster.write_status(key, json!({"removedFromBrokerCatalog": is_removed}));
            }
        }
        Ok(())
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
                self.uptime = end;
                return self;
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
