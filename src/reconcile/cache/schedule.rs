//! When a binding's credentials are renewed, rotated and retired. All times are Unix times.

use crate::api::{
    BindingSpec, Credentials, RETRY_ANNOTATION, ROTATED, Reason, SECRET_UP_TO_DATE, Status,
    StoredObject, Time,
};

/// Credentials count as expiring for the last third of their life, but for no longer than this.
const LONGEST_NOTICE: i64 = 14 * 86_400;
/// A rotation comes up to this share of its period early, so that bindings of one age drift apart.
const JITTER: f64 = 0.05;
/// The share of the time until a renewal that is left for the rotation itself.
const MARGIN: f64 = 0.1;
/// The pause after a rotation whose credentials were due for renewal as soon as they came.
const AFTER_STALE_DATES: i64 = 3600;

fn issued(credentials: &Credentials<'_>) -> i64 {
    credentials.issued_at.map_or(0, Time::seconds)
}

/// From when the credentials count as expiring.
pub fn renew_by(credentials: &Credentials<'_>) -> Option<i64> {
    let before_expiry = credentials
        .expires_at
        .map(Time::seconds)
        .map(|expires| expires - ((expires - issued(credentials)) / 3).clamp(0, LONGEST_NOTICE));
    before_expiry.into_iter().chain(credentials.renew_before.map(Time::seconds)).min()
}

/// The time at which a period since the credentials were issued is nearly over. It comes from their ID,
/// so every process finds the same.
fn near_end(credentials: &Credentials<'_>, period: i64, margin: f64) -> i64 {
    let mixed = credentials.external_id.bytes().fold(0_u8, |all, one| all.wrapping_mul(31) ^ one);
    let early = margin + JITTER * f64::from(mixed) / 255.0;
    issued(credentials) + (period - (period as f64 * early) as i64).max(1)
}

/// When a rotation has to begin, for the broker's dates.
fn renewal(spec: &BindingSpec<'_>, credentials: &Credentials<'_>) -> Option<i64> {
    let period = renew_by(credentials).filter(|_| spec.rotation.is_set())? - issued(credentials);
    Some(match period {
        1.. => near_end(credentials, period, MARGIN),
        _ if *credentials.rotations == 0 => issued(credentials),
        _ => issued(credentials) + AFTER_STALE_DATES,
    })
}

/// When the next rotation is due. A broker that cannot rotate is not asked again for age alone.
pub fn next_rotation(spec: &BindingSpec<'_>, status: &Status<'_>) -> Option<Time> {
    let credentials = &*status.credentials;
    let every = spec
        .rotation
        .every()
        .filter(|_| status.reason_of(ROTATED) != Some(Reason::BrokerCannotRotate));
    let for_age = every.map(|every| near_end(credentials, every.as_secs() as i64, 0.0));
    for_age.into_iter().chain(renewal(spec, credentials)).min().map(Time::at)
}

/// When the overlap ends, if anything may retire. It never holds up the next renewal.
pub fn end_of_overlap(spec: &BindingSpec<'_>, status: &Status<'_>) -> Option<Time> {
    let credentials = &*status.credentials;
    let end = issued(credentials) + spec.rotation.overlap().as_secs() as i64;
    let end = renewal(spec, credentials).map_or(end, |renewal| renewal.min(end));
    (*credentials.distinct && !status.successor.is_set()).then(|| Time::at(end))
}

/// Whether a binding whose generation is settled has work, now or at a later time.
pub fn has_work(binding: &StoredObject, status: &Status<'_>) -> bool {
    if !status.is_bound() {
        return false;
    }
    let (spec, credentials) = (binding.spec.view::<BindingSpec>(), &*status.credentials);
    let is_retried = binding.annotation(RETRY_ANNOTATION).is_some();
    // What the Go controller has left at rest is not written until somebody changes it.
    if *status.observed_generation == 0 && !status.credentials.is_set() {
        return is_retried;
    }
    is_retried
        || credentials.external_id != spec.external_id
        || spec.rotate_requests != status.reconciled_rotate_requests
        || credentials.rotates_at.or(credentials.expires_at).or(credentials.renew_before).is_some()
        || credentials.transforms_checksum != &*spec.transforms_checksum()
        || status.other_credentials().next().is_some()
        || status.is_false(SECRET_UP_TO_DATE)
        || status.is_false(ROTATED)
}
