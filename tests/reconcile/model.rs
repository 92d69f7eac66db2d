//! Wakes objects as the controller does, and has its worker run on the models. It
//! has no resync, so a missed wake-up shows as an object that is stuck.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use service_catalog::{
    api::{Key, Kind, Scope},
    controller::{recent::Recent, worker::State},
    k8s::version_in,
    proof::Creation,
    reconcile::{
        Settings, Wait,
        cache::{Index, Record},
    },
};

use crate::{
    broker::{Behaviour, Broker},
    cluster::{self, Cluster, Snapshot, start_of_time, stored},
    effects,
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
    pub started: Duration,
    pub index: Index,
    pub recent: Recent,
    pub secret_reads: usize,
    states: BTreeMap<Key, State>,
    pub due: BTreeMap<Key, Duration>,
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
            recent: Recent::default(),
            secret_reads: 0,
            states: BTreeMap::new(),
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
            let json = object.map(|object| serde_json::value::to_raw_value(object).unwrap());
            let object = object.map(stored);
            let record = object.as_ref().map(|object| Record::of(&key, object));
            let needs_work = record
                .as_ref()
                .and_then(Record::instance_or_binding)
                .is_some_and(|one| !one.is_at_rest);
            let is_news = match json.as_deref() {
                Some(json) => {
                    self.recent.note_watched(&key, version_in(json), needs_work.then_some(json))
                }
                None => {
                    self.recent.remove(&key);
                    true
                }
            };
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
            woken.extend(
                (object.is_none() || (is_news && !self.index.is_at_rest(&key))).then_some(key),
            );
            self.due.extend(woken.into_iter().map(|key| (key, self.uptime)));
        }
    }

    /// Loses all that is in memory, and lists again.
    pub fn restart(&mut self) -> &mut Self {
        self.started = self.uptime;
        self.index = Index::default();
        self.states.clear();
        self.due.clear();
        self.list_again()
    }

    /// What a watch that has broken off is followed by.
    fn list_again(&mut self) -> &mut Self {
        for kind in Kind::ALL {
            self.index.forget_creations(kind);
            self.recent.forget(kind);
        }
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
        let mut state = self.states.remove(&key).unwrap_or_default();
        let pause = match effects::work_on(self, &key, &mut state, fate) {
            None => {
                self.restart();
                return true;
            }
            Some(Wait::Rest) => return true,
            Some(Wait::Timer(pause)) => {
                self.due.entry(key).or_insert(self.uptime + pause);
                return true;
            }
            Some(Wait::For(pause)) => Some(pause.min(MINUTE * 24 * 60)),
            Some(Wait::Change) => None,
        };
        match pause {
            Some(pause) => drop(self.due.entry(key.clone()).or_insert(self.uptime + pause)),
            None => self.waiting.push(key.clone()),
        }
        self.states.insert(key, state);
        true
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
