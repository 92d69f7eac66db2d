//! A binding's Secret: writing it, keeping it, taking it back and deleting it.
//!
//! Only the binding's own Secret is ever changed, and the binding is Ready only beside that.

use serde_json::value::RawValue;

use super::{Draft, binding, bound_instance, credentials, parameters, pause, subject::Subject};
use crate::{
    api::{BINDING_ID_ANNOTATION, BindingSpec, Kind, READY, Reason},
    reconcile::{
        cache::{Secret, SecretName},
        pass::{Ending, Flow, SecretChange, Step, Wait, end},
    },
    syntax::{Quoted, json::Tree},
};

/// Larger credentials are not kept in memory between passes. If their Secret cannot be written they are
/// asked for again, and once it is deleted the broker's words are withheld.
const LARGE_CREDENTIALS: usize = 16 << 10;

/// What the Secret of the binding's `secretName` is to the binding.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Own,
    /// Someone has taken the owner off it, so that it outlives the binding.
    Orphaned,
    /// It has no owner, and is marked with the binding's ID.
    Restored,
    Foreign,
}

/// The Secret, in a sentence.
fn named(draft: &Draft<'_>) -> String {
    format!("Secret {}", Quoted(&SecretName::of(draft.object).name))
}

fn standing(draft: &Draft<'_>, secret: &Secret) -> Standing {
    let is_marked = secret.binding_id.as_deref().map(|id| id == &*draft.object.external_id());
    let was_there_when_ready = draft.status.is_true(READY)
        && secret.created <= draft.status.ready_changed().map(|time| time.0.unix_timestamp());
    match (&secret.controller, is_marked) {
        (Some(owner), _) if owner.uid == draft.uid() => Standing::Own,
        // That binding had this one's name, so it is gone.
        (Some(owner), Some(true))
            if owner.kind == Kind::BINDING.name() && *owner.name == *draft.key.name =>
        {
            Standing::Restored
        }
        (None, None | Some(true)) if was_there_when_ready => Standing::Orphaned,
        (None, Some(true)) => Standing::Restored,
        _ => Standing::Foreign,
    }
}

/// The Secret of that name, whoever owns it. An error is a message.
type Found<'a> = Result<Option<(Standing, &'a Secret)>, String>;

fn read<'a>(draft: &Draft<'a>) -> Flow<Found<'a>> {
    let SecretName { namespace, name } = SecretName::of(draft.object);
    Ok(match draft.facts.secret(&namespace, &name)? {
        Ok(secret) => Ok(secret.map(|secret| (standing(draft, secret), secret))),
        Err(why) => Err(format!("cannot read {}: {why}", named(draft))),
    })
}

/// As [`read`], but it breaks off to take back one that was restored.
fn claim<'a>(draft: &Draft<'a>) -> Flow<Found<'a>> {
    match (read(draft)?, &draft.facts.secret_change) {
        (Ok(Some((Standing::Restored, _))), Some(Err(message))) => Ok(Err(message.clone())),
        (Ok(Some((Standing::Restored, secret))), _) => {
            let change = SecretChange::TakeBack { version: secret.version.clone() };
            end(Step::ChangeSecret(SecretName::of(draft.object), change))
        }
        (found, _) => Ok(found),
    }
}

/// The binding's own Secret, or none. Anyone else's is an error.
pub fn writable<'a>(draft: &Draft<'a>) -> Flow<Result<Option<&'a Secret>, String>> {
    Ok(claim(draft)?.and_then(|found| match found {
        None => Ok(None),
        Some((Standing::Own, secret)) => Ok(Some(secret)),
        Some((_, secret)) => Err(explain_foreign(draft, secret)),
    }))
}

fn explain_foreign(draft: &Draft<'_>, secret: &Secret) -> String {
    let mut message = format!(
        "{} exists and does not belong to this binding; delete it, or create a binding with another \
         secretName",
        named(draft)
    );
    if secret.controller.is_none() && secret.binding_id.is_none() {
        message += &format!(
            ". If it does hold this binding's credentials, set its annotation {BINDING_ID_ANNOTATION} to {}",
            Quoted(&draft.object.external_id())
        );
    }
    message
}

/// Whether the binding's credentials are in its Secret already.
pub fn is_written(draft: &Draft<'_>) -> Flow<bool> {
    Ok(matches!(read(draft)?, Ok(Some((Standing::Own, _)))))
}

/// The values of the binding's credentials, if its Secret is there to tell.
pub fn values(draft: &Draft<'_>) -> Flow<Option<Vec<Vec<u8>>>> {
    let found = read(draft)?.ok().flatten().filter(|(standing, _)| *standing != Standing::Foreign);
    Ok(found.map(|(_, secret)| secret.data.values().cloned().collect()))
}

/// Writes the credentials that are in hand. If that fails, only the write is tried again.
pub fn inject(draft: &mut Draft<'_>, credentials: &RawValue) -> Ending {
    let written = match &draft.facts.secret_change {
        Some(written) => written.clone(),
        None => match change_for(draft, credentials)? {
            Ok(change) => return end(Step::ChangeSecret(SecretName::of(draft.object), change)),
            Err(message) => Err(message),
        },
    };
    let Err(message) = written else {
        finish_bind(draft);
        if Tree::new(credentials).root().entries().next().is_none() {
            let message = format!(
                "the broker's answer had no credentials, so {} has none of its keys",
                named(draft)
            );
            draft.report(Reason::NoCredentials, &message);
            draft.set_ready(Reason::InjectedBindResult, message);
        }
        return draft.save();
    };
    draft.memory.credentials.take_if(|credentials| credentials.get().len() > LARGE_CREDENTIALS);
    let is_binding = draft.status.operation().is_some();
    confirm_properties(draft);
    let reason = if is_binding { Reason::ErrorInjectingBindResult } else { Reason::SecretMissing };
    draft.check_later(reason, message)
}

fn change_for(draft: &mut Draft<'_>, credentials: &RawValue) -> Flow<Result<SecretChange, String>> {
    let spec: BindingSpec = parameters::readable_spec(draft)?;
    let secret = writable(draft)?;
    let data = credentials::secret_data(draft, &spec, credentials)?;
    Ok(secret.and_then(|secret| {
        Ok(match secret {
            None => SecretChange::Create(data?),
            Some(secret) => SecretChange::Replace { uid: secret.uid.clone(), data: data? },
        })
    }))
}

fn confirm_properties(draft: &mut Draft<'_>) {
    if draft.status.operation().is_some() {
        draft.status.external_properties = draft.status.in_progress_properties.clone();
    }
}

/// Records that the credentials are in the Secret.
pub fn finish_bind(draft: &mut Draft<'_>) {
    confirm_properties(draft);
    draft.end_operation();
    draft.reconcile_binding();
    draft.memory.credentials = None;
    let message = format!("the credentials are in {}", named(draft));
    draft.report(Reason::InjectedBindResult, &message);
    draft.set_ready(Reason::InjectedBindResult, message);
}

/// Brings a bound binding's Secret back if it is gone. Edits to it are left alone.
pub fn keep(draft: &mut Draft<'_>) -> Ending {
    let was_missing = draft.status.has_reason(Reason::SecretMissing);
    let is_just_written = draft.facts.secret_change == Some(Ok(()));
    if let Some(credentials) = draft.memory.credentials.clone().filter(|_| is_just_written) {
        return inject(draft, &credentials);
    }
    if !was_missing && (!draft.status.is_true(READY) || is_just_written) {
        return end(Step::Wait(Wait::Rest));
    }
    let message = match claim(draft)? {
        Ok(Some((Standing::Foreign, secret))) => explain_foreign(draft, secret),
        Ok(Some(_)) | Err(_) if !was_missing => return end(Step::Wait(Wait::Rest)),
        Ok(Some(_)) => {
            finish_bind(draft);
            return draft.save();
        }
        Err(message) => message,
        Ok(None) => return fetch_again(draft),
    };
    draft.check_later(Reason::SecretMissing, message)
}

/// Any other reason in `Ready` would end the checks of the Secret, so nothing here may wait.
fn fetch_again(draft: &mut Draft<'_>) -> Ending {
    if let Some(credentials) = draft.memory.credentials.clone() {
        return inject(draft, &credentials);
    }
    let mut why =
        "the credentials cannot be fetched again; restore it, or create another binding".to_owned();
    if let Some(instance) = bound_instance::at_broker(draft)?
        && let Some(subject) = Subject::if_reachable(draft, instance)
        && subject.route.is_binding_retrievable
        && draft.facts.login(&subject.route.broker)?.is_ok()
    {
        match pause::cause(draft, Some(&subject.route.broker))? {
            Some(cause) => why = cause,
            None => return binding::fetch(draft, &subject),
        }
    }
    draft.check_later(Reason::SecretMissing, format!("{} is gone, and {why}", named(draft)))
}

/// Deletes the binding's own Secret, and no other. An instance has none.
pub fn delete(draft: &mut Draft<'_>) -> Flow<()> {
    if draft.is_instance() {
        return Ok(());
    }
    let found = read(draft)?;
    if draft.memory.secret_values.is_none() {
        let in_hand = draft.memory.credentials.take().map(|json| vec![json.get().into()]);
        let is_small =
            |values: &Vec<Vec<u8>>| values.iter().map(Vec::len).sum::<usize>() <= LARGE_CREDENTIALS;
        draft.memory.secret_values = in_hand.or(values(draft)?).filter(is_small).map(Into::into);
    }
    let deleted = match (found, &draft.facts.secret_change) {
        (_, Some(deleted)) => deleted.clone(),
        (Ok(Some((Standing::Own, secret))), None) => {
            let change =
                SecretChange::Delete { uid: secret.uid.clone(), version: secret.version.clone() };
            return end(Step::ChangeSecret(SecretName::of(draft.object), change));
        }
        (found, None) => found.map(drop),
    };
    deleted.or_else(|message| draft.check_later(Reason::ErrorEjectingServiceBinding, message))
}
