//! Whose a binding's Secret is. Taking it back, and deleting it.
//!
//! Only the binding's own Secret is ever changed, and the binding is Ready only beside that.

use super::Draft;
use crate::{
    api::{BINDING_ID_ANNOTATION, BindingSpec, Kind, READY, Reason, binding_id},
    reconcile::{
        cache::{Secret, SecretName},
        pass::{Flow, SecretChange, Step, end},
    },
    syntax::Quoted,
};

/// Larger credentials are not kept in memory between passes. If their Secret cannot be written they are
/// asked for again, and once it is deleted the broker's words are withheld.
pub const LARGE_CREDENTIALS: usize = 16 << 10;

/// What the Secret of the binding's `secretName` is to the binding.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Own,
    /// Someone has taken the owner off it, so that it outlives the binding.
    Orphaned,
    /// It has no owner, and is marked with an ID of the binding.
    Restored,
    Foreign,
}

/// The Secret, in a sentence.
pub fn named(draft: &Draft<'_>) -> String {
    format!("Secret {}", Quoted(&SecretName::of(draft.object).name))
}

fn standing(draft: &Draft<'_>, secret: &Secret) -> Standing {
    let is_marked = secret.binding_id().map(|id| binding_id::are_related(id, &draft.current_id()));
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
pub type Found<'a> = Result<Option<(Standing, &'a Secret)>, String>;

fn read<'a>(draft: &Draft<'a>) -> Flow<Found<'a>> {
    let SecretName { namespace, name } = SecretName::of(draft.object);
    Ok(match draft.facts.secret(&namespace, &name)? {
        Ok(secret) => Ok(secret.map(|secret| (standing(draft, secret), secret))),
        Err(why) => Err(format!("cannot read {}: {why}", named(draft))),
    })
}

/// As [`read`], but it breaks off to take back one that was restored.
pub fn claim<'a>(draft: &Draft<'a>) -> Flow<Found<'a>> {
    match (read(draft)?, &draft.facts.secret_failure) {
        (Ok(Some((Standing::Restored, _))), Some(message)) => Ok(Err(message.clone())),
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
        Some((Standing::Own, secret)) if secret.is_immutable => {
            Err(format!("{} is immutable; delete it, so that it can be written anew", named(draft)))
        }
        Some((Standing::Own, secret)) => Ok(Some(secret)),
        Some((_, secret)) => Err(explain_foreign(draft, secret)),
    }))
}

pub fn explain_foreign(draft: &Draft<'_>, secret: &Secret) -> String {
    let mut message = format!(
        "{} exists and does not belong to this binding; delete it, or create a binding with another \
         secretName",
        named(draft)
    );
    if secret.controller.is_none() && secret.binding_id().is_none() {
        message += &format!(
            ". If it does hold this binding's credentials, set its annotation {BINDING_ID_ANNOTATION} to {}",
            Quoted(&draft.object.external_id())
        );
    }
    message
}

/// The binding's own Secret, if that can be read.
pub fn own<'a>(draft: &Draft<'a>) -> Flow<Option<&'a Secret>> {
    Ok(if let Ok(Some((Standing::Own, secret))) = read(draft)? { Some(secret) } else { None })
}

/// Whether a Secret holds credentials that a rotation has replaced since, as one from a backup can.
pub fn is_behind(draft: &Draft<'_>, secret: &Secret) -> bool {
    secret.binding_id().is_some_and(|id| binding_id::follows(&draft.current_id(), id))
}

/// The values of the binding's credentials, if its Secret is there and has them all.
pub fn values(draft: &Draft<'_>) -> Flow<Option<Vec<Vec<u8>>>> {
    let found = read(draft)?.ok().flatten().filter(|(standing, _)| *standing != Standing::Foreign);
    let is_partial = |secret: &Secret| match secret.record() {
        record if record.credentials.is_empty() => {
            let spec: BindingSpec = draft.object.spec.view();
            spec.secret_transforms.iter().any(|transform| transform.remove_key.is_set())
        }
        record => record.partial,
    };
    let whole = found.map(|(_, secret)| secret).filter(|secret| !is_partial(secret));
    Ok(whole.map(|secret| secret.data.values().cloned().collect()))
}

/// Deletes the binding's own Secret, and no other. An instance has none.
pub fn delete(draft: &mut Draft<'_>) -> Flow<()> {
    if draft.is_instance() {
        return Ok(());
    }
    let found = read(draft)?;
    if draft.memory.secret_values.is_none() {
        let in_hand =
            draft.memory.credentials.take().map(|in_hand| vec![in_hand.json.get().into()]);
        let is_small =
            |values: &Vec<Vec<u8>>| values.iter().map(Vec::len).sum::<usize>() <= LARGE_CREDENTIALS;
        draft.memory.secret_values = in_hand.or(values(draft)?).filter(is_small).map(Into::into);
    }
    let deleted = match (found, &draft.facts.secret_failure) {
        (_, Some(message)) => Err(message.clone()),
        (Ok(Some((Standing::Own, secret))), None) => {
            let change =
                SecretChange::Delete { uid: secret.uid.clone(), version: secret.version.clone() };
            return end(Step::ChangeSecret(SecretName::of(draft.object), change));
        }
        (found, None) => found.map(drop),
    };
    deleted.or_else(|message| draft.check_later(Reason::ErrorEjectingServiceBinding, message))
}
