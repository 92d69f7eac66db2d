//! The loop that works on one object. The controller and the simulation each supply its [`Effects`].

use std::time::Duration;

use kube::ResourceExt;

use super::cache::version_of;
use crate::{
    api::{FINALIZER, Key, Reason, StoredObject},
    osb::{ErrorCode, Login, Method, Outcome, Request},
    reconcile::{
        Change, Decision, Done, Event, Fact, Memory, Need, Pass, SecretChange, Step, Wait,
        cache::{Broker, SecretName, Suspicion},
    },
};

/// The most steps in a pass, other than reads. More means that someone undoes our writes.
const MAX_STEPS: usize = 50;
/// How often a pass starts again at once because the object has changed.
const MAX_CONFLICTS: u32 = 5;
/// The longest pause after the API server has failed a step.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The pause after a deletion. One that has no effect must not be repeated in a tight loop.
const AFTER_DELETION: Duration = Duration::from_secs(1);

/// What is kept of an object between its passes.
#[derive(Default)]
pub struct State {
    memory: Memory,
    /// How many passes in a row have failed.
    failures: u32,
    /// The resource version that the last whole pass ended with.
    pub version: u64,
}

impl State {
    /// Counts a failed pass, and returns the pause that follows it.
    pub(super) fn back_off(&mut self, limit: Duration) -> Duration {
        let pause = Duration::from_secs(1 << self.failures.min(6));
        self.failures += 1;
        pause.min(limit).min(LONGEST_PAUSE)
    }
}

/// Why a pass has ended early.
pub enum Stop {
    /// It lacks a permit or memory, which [`Effects::begin`] waits for.
    Busy,
    /// No work may be done on the object for now.
    Wait(Wait),
    /// An object has changed or gone since it was read.
    Conflict,
    Failed(String),
}

/// A write to a catalog object. One that carries an object holds only for that version of it.
pub enum Write<'w> {
    Status(&'w StoredObject),
    Spec(&'w StoredObject),
    /// A dry run that changes nothing, and that the policies judge as an attempt at the broker.
    Attempt(&'w StoredObject),
    Finalizers(&'w StoredObject),
    Delete(&'w StoredObject),
    /// Delete the object with this UID, whatever its version.
    DeleteUid(&'w str),
}

/// What working on one object does to the world.
#[expect(async_fn_in_trait, reason = "only concrete types are ever sent to another thread")]
pub trait Effects {
    /// Waits until a pass may begin.
    async fn begin(&mut self, holds_answer: bool) -> Result<(), Stop>;
    /// The object as it was last seen, if that is at hand. It may have changed since.
    fn recall_object(&mut self) -> Option<StoredObject>;
    async fn read_object(&mut self) -> Result<Option<StoredObject>, Stop>;
    /// Asks the pass for its next step, in the environment as it is now.
    fn decide(&mut self, pass: &Pass<'_>) -> Result<Decision, Stop>;
    async fn read(&mut self, need: &Need) -> Result<Fact, Stop>;
    /// The result is [`Done::Stored`], [`Done::Deleted`], [`Done::Allowed`] or [`Done::Denied`].
    async fn write(&mut self, key: &Key, write: Write<'_>) -> Result<Done, Stop>;
    async fn change_secret(
        &mut self,
        binding: &StoredObject,
        name: &SecretName,
        change: &SecretChange,
    ) -> Result<Done, Stop>;
    async fn change_offerings(
        &mut self,
        broker: &StoredObject,
        changes: &[Change],
    ) -> Result<Done, Stop>;
    async fn call(
        &mut self,
        broker: &Broker,
        login: Option<&Login>,
        request: &Request,
    ) -> Result<Outcome, Stop>;
    fn record(&mut self, object: &StoredObject, event: Event);
    /// Notes that the object's service may have been used.
    fn forget_creation(&mut self);
    /// Notes what a failure suggests about a broker, and wakes that if it is news.
    fn suspect(&mut self, broker: &Key, suspicion: Suspicion);
    /// Notes that this broker has been asked for its catalog.
    fn forget_suspicion(&mut self);
    /// Notes that a pass has failed. Returns the operator's limit on the pause that follows.
    fn note_failure(&mut self, why: &str) -> Duration;
    /// Pauses with a broker's answer in hand.
    async fn sleep(&mut self, pause: Duration);
}

/// Works on an object until it has to wait. A broker's answer is never left unstored.
pub async fn work_on(effects: &mut impl Effects, key: &Key, state: &mut State) -> Wait {
    let mut conflicts = 0;
    loop {
        let why = match pass(effects, key, &mut state.memory, conflicts > 0).await {
            Ok((wait, version)) => {
                state.version = version;
                state.failures = 0;
                return wait;
            }
            Err(Stop::Wait(wait)) => return wait,
            Err(Stop::Busy) => continue,
            Err(Stop::Conflict) if conflicts < MAX_CONFLICTS => {
                conflicts += 1;
                continue;
            }
            Err(Stop::Conflict) => "the object keeps changing".to_owned(),
            Err(Stop::Failed(why)) => why,
        };
        let pause = state.back_off(effects.note_failure(&why));
        if !state.memory.holds_answer() {
            return Wait::For(pause);
        }
        effects.sleep(pause).await;
    }
}

/// Returns what to wait for, and the version of the object that this was decided on.
async fn pass(
    effects: &mut impl Effects,
    key: &Key,
    memory: &mut Memory,
    has_changed: bool,
) -> Result<(Wait, u64), Stop> {
    effects.begin(memory.holds_answer()).await?;
    let mut object =
        if has_changed || memory.holds_answer() { None } else { effects.recall_object() };
    // Whether this pass has read the object, or written it.
    let mut is_current = object.is_none();
    if is_current {
        object = effects.read_object().await?;
    }
    let Some(object) = object else { return Ok((Wait::Rest, 0)) };
    let mut pass = Pass::new(key.clone(), object, memory);
    let mut steps = 0;
    while steps < MAX_STEPS {
        let decision = effects.decide(&pass)?;
        if !is_current && decision.step.relies_on_object() {
            let live = effects.read_object().await?;
            is_current =
                live.is_some_and(|live| live.resource_version() == pass.object.resource_version());
            if !is_current {
                return Err(Stop::Conflict);
            }
        }
        if let Step::Call { .. } = decision.step {
            pass.forget_facts();
        }
        let done = carry_out(effects, &pass, &decision.step).await.inspect_err(|stop| {
            if let Stop::Failed(why) = stop {
                let event = Event { reason: Reason::ErrorReconciling, message: why.clone() };
                effects.record(&pass.object, event);
            }
        })?;
        let wait = match (&decision.step, &done) {
            (Step::Wait(wait), _) => Some(*wait),
            // The next pass shows whether somebody's finalizer keeps what was deleted.
            (_, Done::Deleted) => Some(Wait::For(AFTER_DELETION)),
            _ => None,
        };
        is_current |= matches!(done, Done::Stored(_));
        steps += usize::from(!matches!(decision.step, Step::Read(_)));
        for event in pass.advance(decision, done) {
            effects.record(&pass.object, event);
        }
        if pass.has_succeeded() {
            effects.forget_creation();
        }
        if let Some(wait) = wait {
            return Ok((wait, version_of(&pass.object)));
        }
    }
    Err(Stop::Failed("its writes have no effect; another webhook may be undoing them".into()))
}

async fn carry_out(effects: &mut impl Effects, pass: &Pass<'_>, step: &Step) -> Result<Done, Stop> {
    let Pass { key, object, .. } = pass;
    match step {
        Step::Continue | Step::Wait(_) => Ok(Done::Nothing),
        Step::Read(need) => {
            let fact = effects.read(need).await?;
            if let Fact::Login(broker, Err(_)) = &fact
                && broker != key
            {
                effects.suspect(broker, Suspicion::Down);
            }
            Ok(Done::Read(fact.into()))
        }
        Step::WriteStatus(status) => {
            let changed = StoredObject { status: status.clone(), ..object.clone() };
            effects.write(key, Write::Status(&changed)).await
        }
        Step::WriteSpec(spec) => {
            let changed = StoredObject { spec: spec.clone(), ..object.clone() };
            effects.write(key, Write::Spec(&changed)).await
        }
        Step::AskPolicies => effects.write(key, Write::Attempt(object)).await,
        Step::AddFinalizer | Step::RemoveFinalizer => {
            let mut changed = object.clone();
            changed.finalizers_mut().retain(|name| name != FINALIZER);
            changed
                .finalizers_mut()
                .extend(matches!(step, Step::AddFinalizer).then(|| FINALIZER.into()));
            let stored = effects.write(key, Write::Finalizers(&changed)).await?;
            // The reply to the write that ends a deletion can still show the finalizer.
            Ok(if object.is_deleting() { Done::Stored(changed.into()) } else { stored })
        }
        Step::HandOver(key, heir) => {
            effects.write(key, Write::Status(heir)).await.map(|_| Done::HandedOver)
        }
        Step::Delete => effects.write(key, Write::Delete(object)).await,
        Step::DeleteBindings(bindings) => {
            for (binding, uid) in bindings {
                effects.write(binding, Write::DeleteUid(uid)).await?;
            }
            Ok(Done::Deleted)
        }
        Step::ChangeSecret(name, change) => effects.change_secret(object, name, change).await,
        Step::ChangeOfferings(changes) => effects.change_offerings(object, changes).await,
        Step::Call { broker, login, request } => {
            Ok(Done::Answered(call(effects, broker, login.as_ref(), request).await?.into()))
        }
    }
}

async fn call(
    effects: &mut impl Effects,
    broker: &Broker,
    login: Option<&Login>,
    request: &Request,
) -> Result<Outcome, Stop> {
    let outcome = effects.call(broker, login, request).await?;
    if request.method == Method::GetCatalog {
        effects.forget_suspicion();
    } else if outcome.reply.error == Some(ErrorCode::MaintenanceInfoConflict) {
        effects.suspect(&broker.key, Suspicion::NewCatalog);
    } else if outcome.casts_doubt_on_broker() {
        effects.suspect(&broker.key, Suspicion::Down);
    }
    Ok(outcome)
}
