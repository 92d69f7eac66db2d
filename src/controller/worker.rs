//! Carrying out the steps for one object.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use http::StatusCode;
use kube::ResourceExt;
use serde::de::IgnoredAny;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::{Instant, sleep, timeout},
};
use tracing::{debug, warn};

use super::{Controller, cache::version_of};
use crate::{
    api::{FINALIZER, Key, Reason, StoredObject},
    k8s::{Call, Collection, Error, optional},
    reconcile::{Done, Environment, Event, Memory, Pass, Step, Wait},
};

/// The most steps in a pass, other than reads. More means that someone undoes our writes.
const MAX_STEPS: usize = 50;
/// How often a pass starts again at once because the object has changed.
const MAX_CONFLICTS: u32 = 5;
/// The longest pause after a step has failed. A broker has no part in that.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// How long a pass keeps its object in memory while it waits for its turn to write refs.
const TURN: Duration = Duration::from_millis(250);

/// How long the turn is kept after such a write has had no clear answer.
const WRITE_IN_DOUBT: Duration = Duration::from_secs(2);

/// What is kept of an object between its passes.
#[derive(Default)]
pub struct State {
    memory: Memory,
    /// How many passes in a row have failed.
    failures: u32,
    /// The resource version that the last whole pass ended with.
    pub version: u64,
}

/// Why a pass has ended early.
enum Stop {
    /// All the places for calls to this broker are taken, or the one for a namespace's refs is.
    Busy(Arc<Semaphore>),
    /// We are shutting down, are halted, or are not sure that we are still the leader.
    MayNotGoOn,
    Conflict,
    Failed(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        // A 404 for a write means that the object has gone, which the next read will show.
        if error.is(StatusCode::CONFLICT) || error.is(StatusCode::NOT_FOUND) {
            Self::Conflict
        } else {
            Self::Failed(error.without_values())
        }
    }
}

/// What a pass may hold to limit the work in progress.
#[derive(Default)]
struct Permits<'c> {
    pass: Option<SemaphorePermit<'c>>,
    /// The place that was waited for after [`Stop::Busy`].
    place: Option<OwnedSemaphorePermit>,
}

impl Permits<'_> {
    fn take_place(&mut self, places: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, Stop> {
        let held = self.place.take().filter(|place| Arc::ptr_eq(place.semaphore(), places));
        held.or_else(|| places.clone().try_acquire_owned().ok())
            .ok_or_else(|| Stop::Busy(places.clone()))
    }
}

impl Controller {
    /// Works on an object until it has to wait. A broker's answer is never left unstored.
    pub(super) async fn work_on(&self, key: &Key, state: &mut State, interrupt: &Notify) -> Wait {
        let mut permits = Permits::default();
        let mut conflicts = 0;
        loop {
            // Whoever has a broker's place or its answer goes first.
            if permits.place.is_none() && !state.memory.holds_answer() {
                let turn = async {
                    self.halt.wait_until_lifted().await;
                    self.passes.acquire().await
                };
                let Some(permit) = self.stopping.run_until_cancelled(turn).await else {
                    return Wait::Change;
                };
                permits.pass = permit.ok();
            }
            let pass = AssertUnwindSafe(self.pass(key, &mut state.memory, permits));
            let ended = Box::pin(pass.catch_unwind()).await;
            permits = Permits::default();
            let why = match ended
                .unwrap_or(Err(Stop::Failed("an internal error; please report it".into())))
            {
                Ok((wait, version)) => {
                    state.version = version;
                    state.failures = 0;
                    return wait;
                }
                Err(Stop::MayNotGoOn) => return Wait::For(Duration::from_secs(1)),
                Err(Stop::Busy(places)) => {
                    // The object is read again afterwards, so no call is made from a stale one.
                    tokio::select! {
                        place = places.acquire_owned() => permits.place = place.ok(),
                        () = interrupt.notified() => return Wait::For(Duration::ZERO),
                        () = self.stopping.cancelled() => return Wait::Change,
                    }
                    continue;
                }
                Err(Stop::Conflict) if conflicts < MAX_CONFLICTS => {
                    conflicts += 1;
                    continue;
                }
                Err(Stop::Conflict) => "the object keeps changing".to_owned(),
                Err(Stop::Failed(why)) => why,
            };
            warn!(object = %key, error = why, "a step failed; retrying");
            self.metrics.failures.with_label_values(&[key.kind.name()]).inc();
            let pause = Duration::from_secs(1 << state.failures.min(6));
            let pause = pause.min(LONGEST_PAUSE).min(self.settings.max_backoff);
            state.failures += 1;
            if !state.memory.holds_answer() {
                return Wait::For(pause);
            }
            tokio::select! {
                () = sleep(pause) => {}
                () = interrupt.notified() => {}
                () = async { self.stopping.cancelled().await; sleep(Duration::from_millis(500)).await } => {}
            }
        }
    }

    /// Returns what to wait for, and the version of the object that this was decided on.
    async fn pass(
        &self,
        key: &Key,
        memory: &mut Memory,
        mut permits: Permits<'_>,
    ) -> Result<(Wait, u64), Stop> {
        if !memory.holds_answer() && self.halt.is_set(&self.client).await? {
            return Err(Stop::MayNotGoOn);
        }
        let Some(object) = self.read_object(key).await? else { return Ok((Wait::Rest, 0)) };
        let mut pass = Pass::new(key.clone(), object, memory);
        let mut steps = 0;
        while steps < MAX_STEPS {
            if self.stopping.is_cancelled() && !pass.holds_answer() {
                return Err(Stop::MayNotGoOn);
            }
            let decision = pass.decide(Environment {
                settings: &self.settings,
                index: &self.cache.index(),
                cluster_id: &self.cluster_id.get(),
                now: self.client.server_time(),
                uptime: self.started.elapsed(),
                leading_for: self.leading_since.get().map(Instant::elapsed).unwrap_or_default(),
                jitter: rand::random(),
            });
            let done =
                self.carry_out(&pass, &decision.step, &mut permits).await.inspect_err(|stop| {
                    if let Stop::Failed(why) = stop {
                        let event =
                            Event { reason: Reason::ErrorReconciling, message: why.clone() };
                        self.events.record(key, &pass.object, event);
                    }
                })?;
            let wait = if let Step::Wait(wait) = decision.step { Some(wait) } else { None };
            steps += usize::from(!matches!(decision.step, Step::Read(_)));
            for event in pass.advance(decision, done) {
                self.events.record(key, &pass.object, event);
            }
            if pass.has_succeeded() {
                self.cache.forget_creation(key);
            }
            if let Some(wait) = wait {
                return Ok((wait, version_of(&pass.object)));
            }
        }
        Err(Stop::Failed("its writes have no effect; another webhook may be undoing them".into()))
    }

    async fn carry_out(
        &self,
        pass: &Pass<'_>,
        step: &Step,
        permits: &mut Permits<'_>,
    ) -> Result<Done, Stop> {
        let Pass { key, object, .. } = pass;
        let collection = Collection::of(key);
        Ok(match step {
            Step::Continue | Step::Wait(_) => Done::Nothing,
            Step::Read(need) => Done::Read(self.read(key, need).await?),
            Step::WriteStatus(status) => {
                let changed = StoredObject { status: status.clone(), ..object.clone() };
                self.write(collection.replace_status(&key.name, &changed)).await?
            }
            Step::WriteSpec(spec) => {
                let turns = self.turns.of(&key.namespace);
                let turn = match permits.take_place(&turns) {
                    Ok(turn) => Some(turn),
                    // The write ahead usually takes milliseconds. Other namespaces do not wait for it.
                    Err(busy) => {
                        *permits = Permits::default();
                        timeout(TURN, turns.acquire_owned()).await.map_err(|_| busy)?.ok()
                    }
                };
                let changed = StoredObject { spec: spec.clone(), ..object.clone() };
                let written = self.write(collection.replace(&key.name, &changed)).await;
                if written
                    .as_ref()
                    .is_err_and(|error| error.denial().is_none() && error.is_transient())
                {
                    // The write may yet be stored, and the next instance's count must include it.
                    tokio::spawn(sleep(WRITE_IN_DOUBT).map(|()| drop(turn)));
                }
                written.or_else(|error| {
                    error.denial().map(|denial| Done::Denied(denial.into())).ok_or(error)
                })?
            }
            Step::AddFinalizer => {
                let mut changed = object.clone();
                changed.finalizers_mut().push(FINALIZER.into());
                self.write(collection.replace(&key.name, &changed)).await?
            }
            Step::RemoveFinalizer => {
                let mut changed = object.clone();
                changed.finalizers_mut().retain(|name| name != FINALIZER);
                let stored = self.write(collection.replace(&key.name, &changed)).await?;
                // The reply to the write that ends a deletion can still show the finalizer.
                if object.is_deleting() { Done::Stored(changed.into()) } else { stored }
            }
            Step::HandOver(key, heir) => {
                let call = Collection::of(key).replace_status(&key.name, heir);
                self.client.call::<IgnoredAny>(&call).await?;
                Done::HandedOver
            }
            Step::Delete => {
                self.client
                    .call::<IgnoredAny>(&collection.delete_unchanged(&object.metadata))
                    .await?;
                // The next read shows whether somebody's finalizer keeps it.
                return Err(Stop::Conflict);
            }
            Step::DeleteBindings(bindings) => {
                for (binding, uid) in bindings {
                    let call = Collection::of(binding).delete(&binding.name, Some(uid));
                    optional(self.client.call::<IgnoredAny>(&call).await)?;
                }
                return Err(Stop::Conflict);
            }
            Step::ChangeSecret(name, change) => {
                Done::SecretChanged(self.change_secret(object, name, change).await)
            }
            Step::ChangeEntries(changes) => {
                // A large catalog takes a while, and has its own limit on writes.
                *permits = Permits::default();
                Done::EntriesChanged(self.change_entries(key, object, changes).await)
            }
            Step::Call { broker, login, request } => {
                let line = self.brokers.line(broker);
                let _place = permits.take_place(&line.places)?;
                if !self.may_call().await? {
                    return Err(Stop::MayNotGoOn);
                }
                permits.pass = None;
                let outcome = self.call(&line, broker, login.as_ref(), request).await;
                debug!(object = %key, method = ?request.method, result = outcome.summary, "called the broker");
                Done::Answered(outcome.into())
            }
        })
    }

    async fn write(&self, call: Call) -> Result<Done, Error> {
        Ok(Done::Stored(self.client.call(&call).await?))
    }
}
