//! The labels and annotations of a binding's Secret.

use super::{Draft, secret};
use crate::{
    api::{
        BindingSpec, Map, Reason, SECRET_RECORD_ANNOTATION, SECRET_UP_TO_DATE, SecretRecord, Text,
    },
    reconcile::{
        cache::{Secret, SecretName},
        pass::{Flow, KeyChanges, SecretChange, SecretContent, Step, end},
    },
};

/// The changes that give a Secret the template's keys, and this record. Of the keys that the template no
/// longer has, only those that came from it are removed.
pub fn content(
    spec: &BindingSpec<'_>,
    old: Option<&Secret>,
    mut record: SecretRecord,
) -> Box<SecretContent> {
    let written = old.map(Secret::record).unwrap_or_default();
    let template = &*spec.secret_template;
    let (labels, mut annotations);
    (labels, record.labels) = changes(&template.labels, written.labels);
    (annotations, record.annotations) = changes(&template.annotations, written.annotations);
    let json = serde_json::to_string(&record).ok().filter(|_| record != SecretRecord::default());
    annotations.insert(SECRET_RECORD_ANNOTATION.into(), json);
    Box::new(SecretContent { data: None, labels, annotations })
}

/// Also returns the keys that are then ours.
fn changes(wanted: &Map<'_, Text<'_>, 100>, written: Vec<String>) -> (KeyChanges, Vec<String>) {
    let removals = written.into_iter().map(|key| (key, None));
    let values = wanted.0.iter().map(|(key, value)| (key.to_string(), Some(value.to_string())));
    (removals.chain(values).collect(), wanted.0.keys().map(|key| key.to_string()).collect())
}

/// Breaks off until the binding's own Secret has the template's keys.
pub fn apply(draft: &mut Draft<'_>, spec: &BindingSpec<'_>, secret: &Secret) -> Flow<()> {
    let content = content(spec, Some(secret), secret.record());
    let (mut labels, mut annotations) = (secret.labels.clone(), secret.annotations.clone());
    content.change_keys(&mut labels, &mut annotations);
    if labels == secret.labels && annotations == secret.annotations {
        return Ok(());
    }
    if let Some(message) = &draft.facts.secret_failure {
        return draft.check_later(Reason::ErrorInjectingBindResult, message);
    }
    let change = SecretChange::Update { uid: secret.uid.clone(), content };
    end(Step::ChangeSecret(SecretName::of(draft.object), change))
}

/// Whether the Secret was written with the spec's transforms.
pub fn has_transforms(draft: &Draft<'_>, spec: &BindingSpec<'_>) -> bool {
    draft.status.credentials.transforms_checksum == &*spec.transforms_checksum()
}

pub fn set_up_to_date(draft: &mut Draft<'_>) {
    let message =
        format!("{} has the transforms and the template of the spec", secret::named(draft));
    draft.set_condition(SECRET_UP_TO_DATE, "True", Reason::SecretUpdated, message);
}
