//! `spec.externalID`: how the broker knows an instance or a binding. Whoever has an object with
//! another tenant's ID can bind to, or delete, that tenant's service.

use super::{
    Request,
    edits::{Edits, Parent},
    facts::{Source, Unknown},
    findings::{Finding, Findings, Reason},
};
use crate::{admission::index::InstanceOrBinding, api::meta::Metadata, syntax::path::Quoted};

const PATH: &str = "spec.externalID";

/// How many cached holders are confirmed at once. More than one is left over from restores.
const BATCH: usize = 8;

/// Generates an ID for a new object that has none.
pub fn default(request: &Request<'_, '_>, id: &str, edits: &mut Edits) {
    if id.is_empty() {
        let id = uuid::Builder::from_random_bytes(request.entropy.id).into_uuid();
        edits.set(Parent::Spec, "externalID", &id.to_string());
    }
}

/// Checks a new object's ID. A restore only gets warnings: its services already exist.
pub fn check(request: &Request<'_, '_>, metadata: &Metadata<'_>, id: &str, out: &mut Findings) {
    for finding in [misleads_url(id), is_taken(request, &metadata.name, id)].into_iter().flatten() {
        match (metadata.is_restore(), finding.reason) {
            (false, _) => out.push(finding),
            (true, Reason::LookupFailed) => {}
            (true, _) => out.warn(finding.path, finding.message),
        }
    }
}

/// The controller puts the ID into the broker's URL unescaped, so `x#2` would mean `x`.
fn misleads_url(id: &str) -> Option<Finding> {
    (id.contains(['/', '?', '#', '%']) || id == "." || id == "..").then(|| {
        let message =
            "must not hold '/', '?', '#' or '%', or be '.' or '..': it becomes part of a URL";
        Finding::new(PATH, Reason::Invalid, format!("{}: {message}", Quoted(id)))
    })
}

fn is_taken(request: &Request<'_, '_>, name: &str, id: &str) -> Option<Finding> {
    let kind = request.kind;
    let message = match holder(request, name, id) {
        Ok(None) | Err(Unknown::Pending) => return None,
        Ok(Some(other)) if *other.namespace == *request.namespace => {
            format!("{kind} {} already has this ID", Quoted(&other.name))
        }
        Ok(Some(_)) => {
            format!("a {kind} in another namespace already has this ID")
        }
        Err(Unknown::Failed(why)) => {
            return Some(Finding::lookup_failed(PATH, "check that the ID is free", why));
        }
    };
    Some(Finding::new(PATH, Reason::Duplicate, message))
}

/// Another object that has the ID. One of the same name is not another: that create gets its 409.
fn holder<'r>(
    request: &Request<'r, '_>,
    name: &str,
    id: &str,
) -> Result<Option<&'r InstanceOrBinding>, Unknown> {
    if id.is_empty() {
        return Ok(None);
    }
    let Request { kind, facts, namespace, .. } = *request;
    let cache = facts
        .cached(&[kind])
        .ok_or_else(|| Unknown::Failed("the webhook is still starting".into()))?;
    let mut others: Vec<_> = cache
        .holders(kind, id)
        .filter(|other| (&*other.namespace, &*other.name) != (namespace, name))
        .collect();
    others.sort_by_key(|other| *other.namespace != *namespace);
    for batch in others.chunks(BATCH) {
        let live: Vec<_> = batch
            .iter()
            .map(|other| facts.with_object(Source::Live, kind, &other.namespace, &other.name))
            .collect();
        for (&other, live) in batch.iter().zip(live) {
            if live?.holders(kind, id).next().is_some() {
                return Ok(Some(other));
            }
        }
    }
    Ok(None)
}
