//! The worker's effects on a real cluster, within the limits on work in progress.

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
use uuid::Uuid;

use super::{
    Controller,
    worker::{self, Effects, State, Stop, Write},
};
use crate::{
    api::{ATTEMPT_MANAGER, Key, StoredObject},
    k8s::{Call, Collection, Error},
    osb::{Login, Method, Outcome, Request},
    reconcile::{
        Change, Decision, Done, Environment, Event, Fact, Need, Pass, SecretChange, Wait,
        cache::{Broker, SecretName, Suspicion},
    },
};

/// How long a pass keeps its object in memory while it waits for the permit to write the spec.
const SPEC_PERMIT: Duration = Duration::from_millis(250);
/// How long that permit is kept after a write has had no clear answer.
const WRITE_IN_DOUBT: Duration = Duration::from_secs(2);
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

struct Work<'c> {
    controller: &'c Controller,
    key: &'c Key,
    /// Ends a wait for a busy broker.
    interrupt: &'c Notify,
    pass_permit: Option<SemaphorePermit<'c>>,
    /// The semaphore that had no permit for the last pass.
    busy: Option<Arc<Semaphore>>,
    /// Its permit, once that has been waited for.
    permit: Option<OwnedSemaphorePermit>,
}

impl Controller {
    pub(super) async fn work_on(&self, key: &Key, state: &mut State, interrupt: &Notify) -> Wait {
        let mut work =
            Work { controller: self, key, interrupt, pass_permit: None, busy: None, permit: None };
        let ended =
            Box::pin(AssertUnwindSafe(worker::work_on(&mut work, key, state)).catch_unwind());
        ended.await.unwrap_or_else(|_| {
            Wait::For(state.back_off(work.note_failure("an internal error; please report it")))
        })
    }
}

impl Work<'_> {
    fn try_permit(&mut self, semaphore: &Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
        let held = self.permit.take().filter(|permit| Arc::ptr_eq(permit.semaphore(), semaphore));
        held.or_else(|| semaphore.clone().try_acquire_owned().ok())
    }

    fn wait_for(&mut self, semaphore: &Arc<Semaphore>) -> Stop {
        self.busy = Some(semaphore.clone());
        Stop::Busy
    }

    async fn ask_policies(&self, instance: &StoredObject) -> Result<Done, Stop> {
        if self.controller.policies.are_absent() {
            return Ok(Done::Allowed);
        }
        let instances = Collection::of(self.key).dry_run().managed_by(ATTEMPT_MANAGER);
        let call = instances.replace(&self.key.name, instance);
        match self.controller.client.call::<IgnoredAny>(&call).await {
            Ok(_) => Ok(Done::Allowed),
            Err(error) => {
                error.denial().map(|denial| Done::Denied(denial.into())).ok_or(error.into())
            }
        }
    }

    async fn write_spec(&mut self, call: Call) -> Result<Done, Stop> {
        let semaphore = self.controller.spec_writes.of(&self.key.namespace);
        let mut permit = self.try_permit(&semaphore);
        if permit.is_none() {
            // The write ahead usually takes milliseconds. Other namespaces do not wait for it.
            self.pass_permit = None;
            let acquired = timeout(SPEC_PERMIT, semaphore.clone().acquire_owned()).await;
            permit = acquired.map_err(|_| self.wait_for(&semaphore))?.ok();
        }
        let error = match self.controller.client.call(&call).await {
            Ok(stored) => return Ok(Done::Stored(stored)),
            Err(error) => error,
        };
        if let Some(denial) = error.denial() {
            return Ok(Done::Denied(denial.into()));
        }
        if error.is_transient() {
            // The write may yet be stored, and the next instance's count must include it.
            tokio::spawn(sleep(WRITE_IN_DOUBT).map(|()| drop(permit)));
        }
        Err(error.into())
    }
}

impl Effects for Work<'_> {
    async fn begin(&mut self, holds_answer: bool) -> Result<Option<StoredObject>, Stop> {
        let Controller { halt, passes, stopping, client, .. } = self.controller;
        (self.pass_permit, self.permit) = (None, None);
        // Whoever has waited for a permit, or has a broker's answer, goes first.
        if let Some(semaphore) = self.busy.take() {
            tokio::select! {
                permit = semaphore.acquire_owned() => self.permit = permit.ok(),
                () = self.interrupt.notified() => return Err(Stop::Wait(Wait::For(Duration::ZERO))),
                () = stopping.cancelled() => return Err(MAY_NOT_GO_ON),
            }
        } else if !holds_answer {
            let permit = stopping.run_until_cancelled(async {
                halt.wait_until_lifted().await;
                passes.acquire().await
            });
            self.pass_permit = permit.await.ok_or(MAY_NOT_GO_ON)?.ok();
        }
        if !holds_answer && halt.is_set(client).await? {
            return Err(MAY_NOT_GO_ON);
        }
        Ok(self.controller.read_object(self.key).await?)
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
        Ok(self.controller.read(self.key, need).await?)
    }

    async fn write(&mut self, key: &Key, write: Write<'_>) -> Result<Done, Stop> {
        let (client, objects) = (&self.controller.client, Collection::of(key));
        let call = match write {
            Write::Spec(object) => {
                return self.write_spec(objects.replace(&key.name, object)).await;
            }
            Write::Attempt(object) => return self.ask_policies(object).await,
            Write::Status(object) => objects.replace_status(&key.name, object),
            Write::Finalizers(object) => objects.replace(&key.name, object),
            Write::Delete(object) => objects.delete_unchanged(&object.metadata),
            Write::DeleteUid(uid) => objects.delete(&key.name, Some(uid)),
        };
        if let Write::Delete(_) | Write::DeleteUid(_) = write {
            client.delete(&call).await?;
            return Ok(Done::Deleted);
        }
        Ok(Done::Stored(client.call(&call).await?))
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
        let permit = self.try_permit(&connection.permits);
        // The catalog shows a broker's health, so it must not queue behind calls that hang.
        if permit.is_none() && request.method != Method::GetCatalog {
            return Err(self.wait_for(&connection.permits));
        }
        if !self.controller.may_call().await? {
            return Err(MAY_NOT_GO_ON);
        }
        self.pass_permit = None;
        let id = Uuid::new_v4();
        let outcome = self.controller.call(&connection, broker, login, request, id).await;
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
        tokio::select! {
            () = sleep(pause) => {}
            () = self.interrupt.notified() => {}
            () = self.controller.stopping.cancelled().then(|()| sleep(Duration::from_millis(500))) => {}
        }
    }
}
