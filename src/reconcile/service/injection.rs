//! Writing credentials to a binding's Secret, and recording that they are there.

use std::collections::BTreeMap;

use super::{
    Draft, bound, comparison, credentials, expiry, late_create, memory::InHand, parameters, secret,
    template,
};
use crate::{
    api::{
        BINDING_ID_ANNOTATION, BindingSpec, Credentials, OrEmpty, READY, Reason, Ref,
        SECRET_UP_TO_DATE, SecretRecord, Time, data_checksum,
    },
    reconcile::{
        cache::{Secret, SecretName},
        pass::{Ending, Flow, SecretChange, Step, end},
    },
    syntax::json::Tree,
};

/// Writes the binding's present credentials. If that fails, only the write is tried again.
pub fn inject(draft: &mut Draft<'_>, in_hand: &InHand) -> Ending {
    if draft.facts.is_secret_written
        && let Some(secret) = secret::own(draft)?
    {
        finish(draft, secret);
        if Tree::new(&in_hand.json).root().entries().next().is_none() {
            let message = format!(
                "the broker's answer had no credentials, so {} has none of its keys",
                secret::named(draft)
            );
            draft.report(Reason::NoCredentials, &message);
            expiry::set_ready(draft, message);
        }
        return draft.save();
    }
    let message = write(draft, in_hand)?;
    let is_missing = draft.status.operation().is_none() && draft.reports_to == READY;
    confirm_properties(draft);
    let reason = if is_missing { Reason::SecretMissing } else { Reason::ErrorInjectingBindResult };
    draft.check_later(reason, message)
}

/// Breaks off to write the credentials, all in one write. Returns only to say why that fails.
pub fn write(draft: &mut Draft<'_>, in_hand: &InHand) -> Flow<String> {
    let message = match &draft.facts.secret_failure {
        Some(message) => message.clone(),
        None => match change_for(draft, in_hand)? {
            Ok(change) => return end(Step::ChangeSecret(SecretName::of(draft.object), change)),
            Err(message) => message,
        },
    };
    draft
        .memory
        .credentials
        .take_if(|in_hand| in_hand.json.get().len() > secret::LARGE_CREDENTIALS);
    Ok(message)
}

fn change_for(draft: &mut Draft<'_>, in_hand: &InHand) -> Flow<Result<SecretChange, String>> {
    let spec: BindingSpec = parameters::readable_spec(draft)?;
    let secret = secret::writable(draft)?;
    let data = credentials::secret_data(draft, &spec, &in_hand.json)?;
    Ok(secret.and_then(|secret| {
        let data = data?;
        let mut content =
            template::content(&spec, secret, record_of(draft, &spec, in_hand, secret, &data));
        content.data = Some(data);
        content.annotations.insert(BINDING_ID_ANNOTATION.into(), Some(in_hand.id.clone()));
        Ok(match secret {
            None => {
                SecretChange::Create { r#type: spec.secret_template.secret_type().into(), content }
            }
            Some(secret) => SecretChange::Update { uid: secret.uid.clone(), content },
        })
    }))
}

fn record_of(
    draft: &Draft<'_>,
    spec: &BindingSpec<'_>,
    in_hand: &InHand,
    old: Option<&Secret>,
    data: &BTreeMap<String, Vec<u8>>,
) -> SecretRecord {
    let known = draft.status.credentials.get().filter(|known| known.external_id == &*in_hand.id);
    let is_successor = known.is_none() && in_hand.id != draft.current_id();
    let predecessor = old.filter(|old| is_successor && !secret::is_behind(draft, old));
    let differs = predecessor.map(|old| comparison::are_distinct(&in_hand.json, data, old));
    // A fetch need not repeat the dates.
    let known = known.cloned().unwrap_or_default();
    SecretRecord {
        issued_at: known.issued_at.or(Some(draft.now())),
        expires_at: in_hand.expires_at.map(Time::at).or(known.expires_at),
        renew_before: in_hand.renew_before.map(Time::at).or(known.renew_before),
        distinct: differs.unwrap_or(*known.distinct),
        repeated: differs == Some(false),
        partial: comparison::omits_a_value(&in_hand.json, data),
        credentials: parameters::checksum(&in_hand.json),
        login: comparison::login_checksum(&in_hand.json),
        transforms: spec.transforms_checksum(),
        data: data_checksum(data),
        ..SecretRecord::default()
    }
}

fn confirm_properties(draft: &mut Draft<'_>) {
    if draft.status.operation().is_some() {
        draft.status.external_properties = draft.status.in_progress_properties.clone();
    }
}

/// Records that the binding's present credentials are in this Secret.
pub fn finish(draft: &mut Draft<'_>, secret: &Secret) {
    let is_first = draft.status.operation().is_some();
    let is_news = is_first || draft.status.has_reason(Reason::SecretMissing);
    if is_first {
        confirm_properties(draft);
        draft.end_operation();
        draft.reconcile_binding();
    }
    draft.memory.credentials = None;
    record(draft, draft.current_id(), secret.record());
    if is_news {
        announce(draft);
    }
    if is_first {
        bound::take_up(draft, &draft.object.spec.view());
    }
}

/// Says that the credentials are in the Secret.
pub fn announce(draft: &mut Draft<'_>) {
    let message = format!("the credentials are in {}", secret::named(draft));
    draft.report(Reason::InjectedBindResult, &message);
    expiry::set_ready(draft, message);
}

/// Puts what a Secret's record says of the credentials with this ID into the status. The Secrets of
/// other controllers have an empty record.
pub fn record(draft: &mut Draft<'_>, id: String, record: SecretRecord) {
    let spec: BindingSpec = draft.object.spec.view();
    let before = &*draft.status.credentials;
    let known = if before.external_id == &*id { before.clone() } else { Credentials::default() };
    let oldest = [draft.object.created(), draft.status.ready_changed().map(Time::seconds)];
    let transforms = [record.transforms, known.transforms_checksum.to_string()]
        .into_iter()
        .find(|one| !one.is_empty());
    draft.status.credentials = Credentials {
        external_id: id.into(),
        issued_at: record.issued_at.or(known.issued_at).or(oldest
            .into_iter()
            .flatten()
            .min()
            .map(Time::at)),
        expires_at: record.expires_at.or(known.expires_at),
        renew_before: record.renew_before.or(known.renew_before),
        rotates_at: known.rotates_at,
        rotations: before.rotations,
        distinct: OrEmpty(record.distinct),
        transforms_checksum: transforms.unwrap_or_else(|| spec.transforms_checksum()).into(),
        late_bind_until: late_create::until(draft).or(known.late_bind_until),
    }
    .into();
    if draft.status.is_false(SECRET_UP_TO_DATE) && template::has_transforms(draft, &spec) {
        template::set_up_to_date(draft);
    }
    draft.status.binding = Ref { name: spec.secret_name }.into();
}
