//! When each object is worked on. One object has one pass at a time.

use std::{
    collections::{HashMap, hash_map::Entry},
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{StreamExt, channel::mpsc};
use kube_runtime::scheduler::{ScheduleRequest, scheduler};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::Notify,
    task::{JoinError, JoinSet},
    time::{Instant, MissedTickBehavior, interval},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Controller, worker::State};
use crate::{
    api::{Concept, Key, Kind},
    reconcile::{Wait, cache::Record},
};

/// How often the objects that wait for a class, plan or broker are woken, if any has changed. A
/// relist of a thousand plans then wakes each a few times, and not a thousand.
const WAKING: Duration = Duration::from_millis(250);

/// Timers are set by the API server's clock, and run on ours, which stops while a node is suspended.
const LONGEST_TIMER: Duration = Duration::from_secs(6 * 3600);

/// Why a pass is asked for. Most changes are our own writes, which need no further pass.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Trigger {
    Version(u64),
    Other,
}

#[derive(Default)]
pub struct Queue {
    /// Unset until we are the leader, so that nothing piles up in a standby.
    requests: OnceLock<mpsc::UnboundedSender<ScheduleRequest<(Key, Trigger)>>>,
    /// What is remembered of each object that is not at rest, between its passes.
    states: Mutex<HashMap<Key, Box<State>>>,
}

impl Queue {
    /// Asks for a pass. Of several requests for one object, the earliest counts.
    pub fn add(&self, key: Key, delay: Duration) {
        self.request((key, Trigger::Other), delay);
    }

    /// Asks for a pass, unless one has already seen this version of the object.
    pub fn note_change(&self, key: Key, version: u64) {
        self.request((key, Trigger::Version(version)), Duration::ZERO);
    }

    fn request(&self, message: (Key, Trigger), delay: Duration) {
        if let Some(requests) = self.requests.get() {
            drop(
                requests
                    .unbounded_send(ScheduleRequest { message, run_at: Instant::now() + delay }),
            );
        }
    }

    /// Asks for a pass even if the object looks as if it is at rest.
    pub fn force(&self, key: Key) {
        self.states.lock().entry(key.clone()).or_default();
        self.add(key, Duration::ZERO);
    }

    /// How many objects wait for their next try, or for another object.
    pub fn waiting(&self) -> usize {
        self.states.lock().len()
    }
}

/// A pass in progress.
struct Running {
    /// The count of catalog changes when it began.
    catalog_changes: u64,
    /// The strongest request that has come meanwhile.
    asked_again: Trigger,
    /// Ends a wait for a busy broker.
    interrupt: Arc<Notify>,
}

/// What a pass leaves behind.
type Ended = (Key, Box<State>, Wait);

struct Dispatcher<'c> {
    controller: &'c Arc<Controller>,
    tasks: JoinSet<Result<Ended, JoinError>>,
    running: HashMap<Key, Running>,
    /// Each object that waits for a change, and the count of catalog changes that it has seen.
    waiting: HashMap<Key, u64>,
}

impl Controller {
    /// Runs passes until a signal has come and those in progress have ended.
    pub(super) async fn work_through_queue(self: &Arc<Self>) {
        let (sender, requests) = mpsc::unbounded();
        self.queue.requests.get_or_init(|| sender);
        let index = self.cache.index();
        for (key, _) in Kind::ALL.into_iter().flat_map(|kind| index.of_kind(kind)) {
            if !index.is_at_rest(key) {
                self.queue.add(key.clone(), Duration::ZERO);
            }
        }
        drop(index);

        let mut due = pin!(scheduler(requests));
        let mut waking = interval(WAKING);
        waking.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut dispatcher = Dispatcher {
            controller: self,
            tasks: JoinSet::new(),
            running: HashMap::new(),
            waiting: HashMap::new(),
        };
        loop {
            self.metrics.queue_depth.set(dispatcher.running.len() as i64);
            tokio::select! {
                Some((key, trigger)) = due.next() => dispatcher.start(key, trigger),
                Some(Ok(Ok((key, state, wait)))) = dispatcher.tasks.join_next() => dispatcher.finish(key, state, wait),
                _ = waking.tick(), if !dispatcher.waiting.is_empty() => dispatcher.wake(),
                () = self.stopping.cancelled() => break,
            }
        }
        while dispatcher.tasks.join_next().await.is_some() {}
    }
}

impl Dispatcher<'_> {
    fn start(&mut self, key: Key, trigger: Trigger) {
        let index = self.controller.cache.index();
        if let Some(running) = self.running.get_mut(&key) {
            running.asked_again = running.asked_again.max(trigger);
            // A deletion may need no call, and then must not wait for a broker that hangs.
            if index.get(&key).is_none_or(Record::is_deleting) {
                running.interrupt.notify_one();
            }
            return;
        }
        let state = match self.controller.queue.states.lock().entry(key.clone()) {
            Entry::Occupied(state) if trigger <= Trigger::Version(state.get().version) => return,
            Entry::Occupied(state) => Some(state.remove()),
            Entry::Vacant(_) => None,
        };
        self.waiting.remove(&key);
        if state.is_none() && index.is_at_rest(&key) {
            return;
        }
        let interrupt = Arc::new(Notify::new());
        let catalog_changes = self.controller.cache.catalog_changes();
        let asked_again = Trigger::Version(0);
        let running = Running { catalog_changes, asked_again, interrupt: interrupt.clone() };
        self.running.insert(key.clone(), running);
        let controller = self.controller.clone();
        let is_large = Arc::new(Notify::new());
        if key.kind.concept == Concept::Broker {
            is_large.notify_one();
        }
        let told = is_large.clone();
        let pass = async move {
            let mut state = state.unwrap_or_default();
            let wait = controller.work_on(&key, &mut state, &interrupt, &told).await;
            (key, state, wait)
        };
        self.tasks.spawn(move_if_large(Box::pin(pass), is_large, self.controller.workers.clone()));
    }

    fn finish(&mut self, key: Key, state: Box<State>, wait: Wait) {
        let Some(running) = self.running.remove(&key) else { return };
        let queue = &self.controller.queue;
        // The random part spreads the objects that would otherwise come up together.
        let resync = self.controller.resync_interval.mul_f64(rand::random_range(0.5..1.0));
        let is_asked_again = running.asked_again > Trigger::Version(state.version);
        if !matches!(wait, Wait::Rest | Wait::Timer(_)) {
            queue.states.lock().insert(key.clone(), state);
        }
        match wait {
            _ if is_asked_again => queue.add(key, Duration::ZERO),
            Wait::Rest => {}
            Wait::For(pause) => queue.add(key, pause.min(resync)),
            Wait::Timer(pause) => queue.add(key, pause.min(LONGEST_TIMER)),
            Wait::Change => {
                if !matches!(key.kind.concept, Concept::Class | Concept::Plan) {
                    self.waiting.insert(key.clone(), running.catalog_changes);
                }
                queue.add(key, resync);
            }
        }
    }

    fn wake(&mut self) {
        let changes = self.controller.cache.catalog_changes();
        for (key, _) in self.waiting.extract_if(|_, seen| *seen != changes) {
            self.controller.queue.add(key, Duration::ZERO);
        }
    }
}

/// One thread does all small passes. A large one goes on at the workers, so that it holds up no other.
async fn move_if_large<T: Send + 'static>(
    mut pass: impl Future<Output = T> + Unpin + Send + 'static,
    is_large: Arc<Notify>,
    workers: Handle,
) -> Result<T, JoinError> {
    tokio::select! {
        biased;
        () = is_large.notified() => AbortOnDropHandle::new(workers.spawn(pass)).await,
        ended = &mut pass => Ok(ended),
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use tokio::{runtime::Builder, task::yield_now};

    use super::*;

    #[test]
    fn a_pass_changes_threads_only_once_it_is_large() {
        let workers = Builder::new_multi_thread().worker_threads(1).build().unwrap();
        let is_large = Arc::new(Notify::new());
        let told = is_large.clone();
        let pass = Box::pin(async move {
            yield_now().await;
            let small = thread::current().id();
            told.notify_one();
            yield_now().await;
            [small, thread::current().id()]
        });
        let run = move_if_large(pass, is_large, workers.handle().clone());
        let threads = Builder::new_current_thread().build().unwrap().block_on(run).unwrap();
        assert_eq!(threads.map(|id| id == thread::current().id()), [true, false]);
    }
}
