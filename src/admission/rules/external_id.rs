//! `spec.externalID`: how the broker knows an instance or a binding.
//!
//! Whoever has an object with another tenant's ID can bind to, or delete, that tenant's service. So
//! IDs are generated, and choosing one takes a permission.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{
    Request, access,
    edits::{Edits, Parent, ROOM},
    facts::{Source, Unknown},
    require,
};
use crate::{
    admission::{Cause, Finding, Findings},
    api::{GENERATED_ID_ANNOTATION, MAX_ANNOTATIONS, Metadata, PERMISSIONS_GROUP},
    syntax::Quoted,
};

const PATH: &str = "spec.externalID";

/// How many cached objects with the same ID are confirmed at once. Only restores leave several.
const BATCH: usize = 8;

/// Generates an ID for a new object that has none, and denies one that the requester may not
/// choose. Only the mutator can do that, since the validator cannot tell what the requester sent.
/// The object's name must be settled.
pub fn on_create(
    request: &Request<'_, '_>,
    metadata: &Metadata<'_>,
    id: &str,
    edits: &mut Edits,
    out: &mut Findings,
) {
    if id.is_empty() {
        let id = generate(request, metadata, request.entropy.id);
        // Only this tells the controller that no service can have had the ID before.
        if !metadata.is_restore() && metadata.annotations.size + ROOM <= MAX_ANNOTATIONS {
            edits.set(Parent::Annotations, GENERATED_ID_ANNOTATION, &id);
        }
        return edits.set(Parent::Spec, "externalID", &id);
    }
    // A restore has its own permission checked.
    if metadata.is_restore() || is_generated(request, metadata, id) {
        return;
    }
    let allowed = access::may_choose_id(request);
    if require(allowed, || PATH.into(), "check the permission to choose an ID", out) == Some(false)
    {
        let message = format!(
            "leave this out and an ID is generated; choosing one takes the cluster-wide permission \
             to create externalids.{PERMISSIONS_GROUP}"
        );
        out.deny(PATH, Cause::Forbidden, message);
    }
}

/// A version 4 UUID, of which 48 bits are random and 74 are a hash of those and of the create.
///
/// The API server calls a mutator again if a later one has changed the object, and perhaps on
/// another replica. The hash lets that call recognise our own ID with no shared state. It needs no
/// key: anyone can compute IDs for their own object, but not one that an object of another name has.
fn generate(request: &Request<'_, '_>, metadata: &Metadata<'_>, random: [u8; 6]) -> String {
    let mut hash = Sha256::new_with_prefix(random);
    for part in [request.kind.name(), request.namespace, &metadata.name, &request.user.username] {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    let mut bytes = [0; 16];
    bytes[..6].copy_from_slice(&random);
    bytes[6..].copy_from_slice(&hash.finalize()[..10]);
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

fn is_generated(request: &Request<'_, '_>, metadata: &Metadata<'_>, id: &str) -> bool {
    let random = Uuid::try_parse(id).ok().and_then(|id| id.as_bytes().first_chunk().copied());
    random.is_some_and(|random| generate(request, metadata, random) == id)
}

/// Checks a new object's ID. A restore only gets warnings: its services already exist.
pub fn check(request: &Request<'_, '_>, metadata: &Metadata<'_>, id: &str, out: &mut Findings) {
    for finding in [check_characters(id), check_unique(request, metadata, id)].into_iter().flatten()
    {
        match (metadata.is_restore(), finding.reason) {
            (false, _) => out.push(finding),
            (true, Cause::LookupFailed) => {}
            (true, _) => out.warn(finding.path, finding.message),
        }
    }
}

/// The controller puts the ID into the broker's URL unescaped, so `x#2` would mean `x`.
fn check_characters(id: &str) -> Option<Finding> {
    let is_unsafe = |c: char| c.is_control() || "/?#%".contains(c);
    (id.contains(is_unsafe) || id == "." || id == "..").then(|| {
        let message = "must not hold '/', '?', '#', '%' or a control character, or be '.' or '..': \
                       it becomes part of a URL";
        Finding::new(PATH, Cause::Invalid, format!("{}: {message}", Quoted(id)))
    })
}

/// The message does not say which object has the ID, since any pod can send a review.
fn check_unique(request: &Request<'_, '_>, metadata: &Metadata<'_>, id: &str) -> Option<Finding> {
    match is_taken(request, metadata, id) {
        Ok(false) | Err(Unknown::Pending) => None,
        Ok(true) => {
            let message = format!("another {} already has this ID", request.kind);
            Some(Finding::new(PATH, Cause::Duplicate, message))
        }
        Err(Unknown::Failed(why)) => {
            Some(Finding::lookup_failed(PATH, "check that the ID is free", why))
        }
    }
}

/// Whether another object has the ID. One of the same name does not count: that create gets its
/// 409.
fn is_taken(request: &Request<'_, '_>, metadata: &Metadata<'_>, id: &str) -> Result<bool, Unknown> {
    let Request { kind, facts, namespace, .. } = *request;
    let cache = match facts.cached(&[kind]) {
        _ if id.is_empty() => return Ok(false),
        Some(cache) => cache,
        None if is_generated(request, metadata, id) => return Ok(false),
        None => return Err(Unknown::Failed("the webhook's cache is not up to date".into())),
    };
    let others: Vec<_> = cache
        .with_external_id(kind, id)
        .filter(|other| *other.namespace != *namespace || *other.name != *metadata.name)
        .collect();
    for batch in others.chunks(BATCH) {
        // Collected first, so that the whole batch is asked for in one round.
        let reads: Vec<_> = batch
            .iter()
            .map(|other| facts.with_object(Source::Live, kind, &other.namespace, &other.name))
            .collect();
        for live in reads {
            if live?.with_external_id(kind, id).next().is_some() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
