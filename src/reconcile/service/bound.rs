//! A binding whose first bind is over. Its Secret is kept in shape, and its credentials are rotated.
//!
//! Each of the two has its own pauses, so that a failure of one does not hold up the other.

use super::{
    Draft,
    answer::Answer,
    binding, bound_instance, circumstances, comparison, credentials, expiry, injection,
    memory::{InHand, Purpose},
    pause, rotation,
    secret::{self, Standing},
    subject::Subject,
    template,
};
use crate::{
    api::{
        BindingSpec, OrEmpty, READY, Reason, SECRET_UP_TO_DATE, TRANSFORMS_CHANGED_ANNOTATION, Time,
    },
    osb::Verdict,
    reconcile::{
        cache::{Secret, schedule},
        pass::{Ending, Flow, Step, Wait, break_off, end},
    },
};

const AWAITS_ROTATION: &str = "the broker does not hand the same credentials over again, so the changed \
    secretTransforms apply with the next rotation; raise spec.rotateRequests to rotate now";

pub fn decide(draft: &mut Draft<'_>) -> Ending {
    let spec = draft.object.spec.try_view::<BindingSpec>();
    let Some(spec) = spec.filter(|spec| !spec.external_id.is_empty()) else {
        return end(Step::Wait(Wait::Rest));
    };
    if draft.status.credentials.external_id != &*draft.current_id() {
        return complete_status(draft, &spec);
    }
    draft.memory.has_completed_status = false;
    let ids = [draft.current_id(), draft.status.successor.external_id.to_string()];
    draft.memory.credentials.take_if(|in_hand| !ids.contains(&in_hand.id));
    rotation::catch_up(draft)?;
    let for_secret = waiting(keep_secret(draft, &spec))?;
    draft.reports_to = READY;
    let for_expiry = take_up(draft, &spec);
    draft.save_first()?;
    let for_rotation = waiting(rotation::apart(draft, |draft| rotation::decide(draft, &spec)))?;
    end(Step::Wait(for_secret.sooner(for_expiry).sooner(for_rotation)))
}

/// Records the credentials of a binding that another controller has bound.
fn complete_status(draft: &mut Draft<'_>, spec: &BindingSpec<'_>) -> Ending {
    if std::mem::replace(&mut draft.memory.has_completed_status, true) {
        return end(Step::Wait(Wait::Rest));
    }
    let id = draft.current_id();
    let secret = secret::own(draft)?.filter(|secret| secret.binding_id() == Some(&id));
    let mut record = secret.map(Secret::record).unwrap_or_default();
    let is_edited = *draft.status.reconciled_generation < draft.generation();
    if record.transforms.is_empty()
        && draft.object.annotation(TRANSFORMS_CHANGED_ANNOTATION).is_some()
    {
        record.transforms = "unknown".into();
    }
    injection::record(draft, id, record);
    if is_edited {
        draft.status.observed_generation = draft.status.reconciled_generation;
    } else {
        take_up(draft, spec);
    }
    draft.save()
}

/// What one part of the work waits for. Any other step of it ends the decision.
fn waiting(ending: Ending) -> Flow<Wait> {
    let Err(step) = ending;
    if let Step::Wait(wait) = step { Ok(wait) } else { end(step) }
}

/// Brings the status in line with the spec and the clock. Returns when the clock next matters.
pub fn take_up(draft: &mut Draft<'_>, spec: &BindingSpec<'_>) -> Wait {
    draft.status.observed_generation = OrEmpty(draft.generation());
    draft.status.reconciled_generation = OrEmpty(draft.generation());
    draft.status.credentials.rotates_at = schedule::next_rotation(spec, &draft.status);
    let end_of_overlap = schedule::end_of_overlap(spec, &draft.status);
    for old in &mut draft.status.retiring.0 {
        let late = old.late_bind_until.map_or(0, Time::seconds);
        old.retires_at = end_of_overlap.map(|end| Time::at(end.seconds().max(late)));
    }
    let rotates_at =
        draft.status.credentials.rotates_at.filter(|time| time.0 > draft.environment.now);
    expiry::update(draft).sooner(rotates_at.map_or(Wait::Rest, |time| draft.timer(time.seconds())))
}

/// Brings the Secret back if it is gone, and gives it the shape that the spec asks for. Edits to its data
/// are left alone.
fn keep_secret(draft: &mut Draft<'_>, spec: &BindingSpec<'_>) -> Ending {
    draft.pace.note_circumstances(circumstances(draft));
    draft.keep_pace()?;
    let was_missing = draft.status.has_reason(Reason::SecretMissing);
    let message = match secret::claim(draft)? {
        Ok(Some((Standing::Foreign, secret))) => secret::explain_foreign(draft, secret),
        Ok(Some((_, secret))) if holds_revoked(draft, secret) => {
            return fetch_again(draft, "holds credentials that have been unbound");
        }
        Ok(Some((_, secret))) if was_missing => {
            injection::finish(draft, secret);
            return draft.save();
        }
        Ok(Some((Standing::Own, secret))) => return shape(draft, spec, secret),
        Ok(Some(_)) => return end(Step::Wait(Wait::Rest)),
        Err(_) if !was_missing => {
            draft.pace.schedule_check(draft.environment);
            return draft.save();
        }
        Err(message) => message,
        Ok(None) => return fetch_again(draft, "is gone"),
    };
    draft.check_later(Reason::SecretMissing, message)
}

fn holds_revoked(draft: &Draft<'_>, secret: &Secret) -> bool {
    let is_still_bound = |id| draft.status.retiring.iter().any(|old| old.external_id == id);
    secret::is_behind(draft, secret) && !secret.binding_id().is_some_and(is_still_bound)
}

fn shape(draft: &mut Draft<'_>, spec: &BindingSpec<'_>, secret: &Secret) -> Ending {
    draft.reports_to = SECRET_UP_TO_DATE;
    template::apply(draft, spec, secret)?;
    let is_behind = secret::is_behind(draft, secret);
    if template::has_transforms(draft, spec) && !is_behind && !draft.facts.is_secret_written {
        if draft.status.is_false(SECRET_UP_TO_DATE) {
            template::set_up_to_date(draft);
        }
        draft.memory.credentials.take_if(|in_hand| Some(&*in_hand.id) == secret.binding_id());
        return end(Step::Wait(Wait::Rest));
    }
    if !is_behind && !draft.facts.is_secret_written {
        drop_unless_whole(draft, spec, secret)?;
    }
    inject_if_in_hand(draft)?;
    let is_hopeless = draft.status.reason_of(SECRET_UP_TO_DATE) == Some(Reason::AwaitingRotation);
    if let Err(message) = credentials::check(draft, spec)? {
        return draft.check_later(Reason::ErrorInjectingBindResult, message);
    }
    match fetchable(draft)? {
        Ok(subject) if !is_hopeless => {
            // So that the status says how it has gone, once the Secret is written.
            if !draft.status.is_false(SECRET_UP_TO_DATE) {
                draft.set_not_ready(
                    Reason::BindingRequestInFlight,
                    "the credentials are being fetched again",
                );
            }
            binding::fetch(draft, Purpose::Refetch, &subject)
        }
        Err(Some(why)) => draft.check_later(Reason::FetchingBindingFailed, why),
        _ if is_behind => end(Step::Wait(Wait::Rest)),
        _ => {
            draft.set_not_ready(Reason::AwaitingRotation, AWAITS_ROTATION);
            end(Step::Wait(Wait::Rest))
        }
    }
}

/// Keeps what a fetch has given from the Secret, if it is less than the Secret has.
fn drop_unless_whole(draft: &mut Draft<'_>, spec: &BindingSpec<'_>, secret: &Secret) -> Flow<()> {
    let fetched = draft.memory.credentials.clone().filter(|one| one.id == draft.current_id());
    if let Some(fetched) = fetched
        && let Ok(data) = credentials::secret_data(draft, spec, &fetched.json)?
        && !comparison::are_whole(&fetched.json, &data, secret)
    {
        draft.memory.credentials = None;
        draft.set_not_ready(Reason::AwaitingRotation, AWAITS_ROTATION);
    }
    Ok(())
}

fn inject_if_in_hand(draft: &mut Draft<'_>) -> Flow<()> {
    match draft.memory.credentials.clone() {
        Some(in_hand) if in_hand.id == draft.current_id() => {
            break_off(injection::inject(draft, &in_hand))
        }
        // The successor is about to be written.
        Some(_) => end(Step::Wait(Wait::Rest)),
        None => Ok(()),
    }
}

/// Whom to ask for the credentials. An error says what stands in the way, or is `None` if the broker never
/// hands them over again.
fn fetchable<'a>(draft: &Draft<'a>) -> Flow<Result<Subject<'a>, Option<String>>> {
    let subject = bound_instance::at_broker(draft)?
        .and_then(|instance| Subject::if_reachable(draft, instance));
    let Some(subject) = subject else {
        return Ok(Err(Some("its instance or its broker is gone".into())));
    };
    Ok(if !subject.route.is_binding_retrievable {
        Err(None)
    } else if draft.facts.login(&subject.route.broker)?.is_err() {
        Err(Some("the broker's login cannot be read".into()))
    } else {
        pause::cause(draft, Some(&subject.route.broker))?
            .map_or(Ok(subject), |cause| Err(Some(cause)))
    })
}

/// Any other reason in `Ready` would end the checks of the Secret, so nothing here may give one.
fn fetch_again(draft: &mut Draft<'_>, what: &str) -> Ending {
    inject_if_in_hand(draft)?;
    let why = match fetchable(draft)? {
        Ok(subject) => return binding::fetch(draft, Purpose::Fetch, &subject),
        Err(why) => why.unwrap_or_else(|| {
            "the credentials cannot be fetched again; restore it, or raise spec.rotateRequests for new ones".into()
        }),
    };
    draft.check_later(Reason::SecretMissing, format!("{} {what}, and {why}", secret::named(draft)))
}

/// Records the answer to a fetch for corrected transforms.
pub fn apply_refetch(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    let outcome = answer.outcome;
    draft.reports_to = SECRET_UP_TO_DATE;
    if outcome.verdict != Verdict::Done {
        draft.set_not_ready(Reason::FetchingBindingFailed, answer.failed_fetch());
        draft.pace.back_off(draft.environment, outcome.retry_after);
    } else if outcome.reply.has_credentials() {
        draft.memory.credentials = Some(InHand::of(&draft.current_id(), outcome));
    } else {
        draft.set_not_ready(Reason::AwaitingRotation, AWAITS_ROTATION);
    }
}
