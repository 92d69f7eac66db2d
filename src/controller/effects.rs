//! The worker's effects on a real cluster, within the limits on work in progress.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use http::StatusCode;
use kube::ResourceExt;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::{debug, warn};
use uuid::Uuid;

use super::{
    Controller,
    budget::Claim,
    reads::BindingList,
    worker::{self, Effects, State, Stop, Write},
};
use crate::{
    api::{Key, StoredObject},
    k8s::{Error, FairQueue, Permit},
    osb::{Login, Method, Outcome, Request},
    reconcile::{
        Change, Decision, Done, Environment, Event, Fact, Need, Pass, SecretChange, Wait,
        cache::{Broker, SecretName, Suspicion},
    },
};

/// How long a pass keeps what it has read while it waits. After that it ends, and starts again later.
pub const MOMENT: Duration = Duration::from_millis(200);
/// A call that takes this long has the broker's health checked.
const HANGING: Duration = Duration::from_secs(10);
/// We are shutting down, are halted, or are not sure that we are still the leader.
const MAY_NOT_GO_ON: Stop = Stop::Wait(Wait::For(Duration::from_secs(1)));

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

pub struct Work<'c> {
    pub controller: &'c Arc<Controller>,
    pub key: &'c Key,
    pub claim: Claim<'c>,
    /// The namespace's list of bindings, and when this deletion asked for it.
    pub bindings_asked: Option<(Arc<BindingList>, Instant)>,
    /// Ends a wait between passes.
    interrupt: &'c Notify,
    pass_permit: Option<Permit>,
    /// What the last pass lacked.
    awaited: Option<Awaited>,
    /// The permit that has been waited for.
    permit: Option<Permit>,
}

/// What a pass can lack.
pub enum Awaited {
    Permit(Arc<FairQueue>),
    Memory,
    Time(Instant),
}

impl Controller {
    pub(super) async fn work_on(
        self: &Arc<Self>,
        key: &Key,
        state: &mut State,
        interrupt: &Notify,
        is_large: &Notify,
    ) -> Wait {
        let mut work = Work {
            controller: self,
            key,
            claim: self.budget.claim(&key.namespace, is_large),
            bindings_asked: None,
            interrupt,
            pass_permit: None,
            awaited: None,
            permit: None,
        };
        let ended =
            Box::pin(AssertUnwindSafe(worker::work_on(&mut work, key, state)).catch_unwind());
        ended.await.unwrap_or_else(|_| {
            Wait::For(state.back_off(work.note_failure("an internal error; please report it")))
        })
    }
}

impl Work<'_> {
    /// Ends the pass. The next begins once this is there.
    pub fn wait_for(&mut self, awaited: Awaited) -> Stop {
        self.awaited = Some(awaited);
        Stop::Busy
    }

    pub async fn permit_from(&mut self, queue: &Arc<FairQueue>) -> Result<Permit, Stop> {
        if let Some(permit) = self.permit.take().filter(|permit| permit.is_from(queue)) {
            return Ok(permit);
        }
        let acquired = timeout(MOMENT, queue.acquire(&self.key.namespace)).await;
        acquired.map_err(|_| self.wait_for(Awaited::Permit(queue.clone())))
    }

    /// Waits for what the last pass lacked, and then for a turn.
    async fn queue_up(&mut self, holds_answer: bool) {
        let namespace = &self.key.namespace;
        let awaited = self.awaited.take();
        if !matches!(awaited, Some(Awaited::Memory)) {
            self.claim.release();
        }
        match awaited {
            // Whoever has such a permit, or a broker's answer, goes first.
            Some(Awaited::Permit(queue)) => {
                return self.permit = Some(queue.acquire(namespace).await);
            }
            Some(Awaited::Memory) => self.claim.wait_for_more().await,
            Some(Awaited::Time(time)) => sleep_until(time).await,
            None => {}
        }
        if !holds_answer {
            self.controller.halt.wait_until_lifted().await;
            self.pass_permit = Some(self.controller.passes.acquire(namespace).await);
        }
    }
}

impl Effects for Work<'_> {
    async fn begin(&mut self, holds_answer: bool) -> Result<(), Stop> {
        let Self { controller, interrupt, .. } = *self;
        (self.pass_permit, self.permit) = (None, None);
        let waits_for_broker = matches!(self.awaited, Some(Awaited::Permit(_)));
        tokio::select! {
            () = Box::pin(self.queue_up(holds_answer)) => {}
            () = interrupt.notified(), if waits_for_broker => return Err(Stop::Wait(Wait::For(Duration::ZERO))),
            () = controller.stopping.cancelled(), if !holds_answer => return Err(MAY_NOT_GO_ON),
        }
        if !holds_answer && controller.halt.is_set(&controller.client).await? {
            return Err(MAY_NOT_GO_ON);
        }
        Ok(())
    }

    fn recall_object(&mut self) -> Option<StoredObject> {
        let json = self.controller.cache.recent.lock().get(self.key)?;
        self.claim.note_object(json.get().len());
        serde_json::from_str(json.get()).ok()
    }

    async fn read_object(&mut self) -> Result<Option<StoredObject>, Stop> {
        self.read_own_object().await
    }

    fn decide(&mut self, pass: &Pass<'_>) -> Result<Decision, Stop> {
        let controller = self.controller;
        if controller.stopping.is_cancelled() && !pass.holds_answer() {
            return Err(MAY_NOT_GO_ON);
        }
        Ok(pass.decide(Environment {
            settings: &controller.settings,
            index: &controller.cache.index(),
            cluster_id: &controller.cluster_id.get(),
            now: controller.client.server_time(),
            uptime: controller.started.elapsed(),
            leading_for: controller.leading_since.get().map(Instant::elapsed).unwrap_or_default(),
            jitter: rand::random(),
        }))
    }

    async fn read(&mut self, need: &Need) -> Result<Fact, Stop> {
        self.read_fact(need).await
    }

    async fn write(&mut self, key: &Key, write: Write<'_>) -> Result<Done, Stop> {
        self.write_object(key, write).await
    }

    async fn change_secret(
        &mut self,
        binding: &StoredObject,
        name: &SecretName,
        change: &SecretChange,
    ) -> Result<Done, Stop> {
        Ok(Done::SecretChanged(self.controller.change_secret(binding, name, change).await))
    }

    async fn change_offerings(
        &mut self,
        broker: &StoredObject,
        changes: &[Change],
    ) -> Result<Done, Stop> {
        // A large catalog takes a while, and has its own limit on writes.
        (self.pass_permit, self.permit) = (None, None);
        Ok(Done::OfferingsChanged(
            self.controller.change_offerings(self.key, broker, changes).await,
        ))
    }

    async fn call(
        &mut self,
        broker: &Broker,
        login: Option<&Login>,
        request: &Request,
    ) -> Result<Outcome, Stop> {
        let connection = self.controller.brokers.connection(broker);
        let _permit = match request.method {
            // The catalog shows a broker's health, so it must not queue behind calls that hang.
            Method::GetCatalog => {
                self.claim.release();
                None
            }
            _ => Some(self.permit_from(&connection.permits).await?),
        };
        if !self.controller.may_call().await? {
            return Err(MAY_NOT_GO_ON);
        }
        (self.pass_permit, self.bindings_asked) = (None, None);
        self.claim.keep_for_call(request.body.as_ref().map_or(0, |body| body.len()));
        let id = Uuid::new_v4();
        let mut call = Box::pin(self.controller.call(&connection, broker, login, request, id));
        let outcome = match timeout(HANGING, &mut call).await {
            Ok(outcome) => outcome,
            Err(_) => {
                if request.method != Method::GetCatalog {
                    self.suspect(&broker.key, Suspicion::Down);
                }
                call.await
            }
        };
        debug!(object = %self.key, method = ?request.method, %id, result = outcome.summary, "called the broker");
        Ok(outcome)
    }

    fn record(&mut self, object: &StoredObject, event: Event) {
        self.controller.events.record(self.key, object.uid().unwrap_or_default(), event);
    }

    fn forget_creation(&mut self) {
        self.controller.cache.forget_creation(self.key);
    }

    fn suspect(&mut self, broker: &Key, suspicion: Suspicion) {
        if self.controller.cache.suspect(broker, suspicion) {
            self.controller.queue.add(broker.clone(), Duration::ZERO);
        }
    }

    fn forget_suspicion(&mut self) {
        self.controller.cache.forget_suspicion(self.key);
    }

    fn note_failure(&mut self, why: &str) -> Duration {
        warn!(object = %self.key, error = why, "a step failed; retrying");
        self.controller.metrics.failures.with_label_values(&[self.key.kind.name()]).inc();
        self.controller.settings.max_backoff
    }

    async fn sleep(&mut self, pause: Duration) {
        (self.pass_permit, self.permit) = (None, None);
        self.claim.release();
        tokio::select! {
            () = sleep(pause) => {}
            () = self.interrupt.notified() => {}
            () = self.controller.stopping.cancelled().then(|()| sleep(Duration::from_millis(500))) => {}
        }
    }
}
