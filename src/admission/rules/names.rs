//! An object's name and namespace.

use super::{
    Request,
    edits::{Edits, Parent},
};
use crate::{
    admission::{Cause, Findings},
    api::{Concept, Metadata, Object, Scope},
    syntax::Name,
};

/// The name that the API server would make from `generateName`.
pub fn generate_name(prefix: &str, entropy: [u8; 5]) -> String {
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let suffix = entropy.map(|byte| char::from(LETTERS[usize::from(byte) % LETTERS.len()]));
    prefix[..prefix.floor_char_boundary(63 - suffix.len())].chars().chain(suffix).collect()
}

/// Gives a new object its name now. The API server would make that only after the last mutator, and the
/// generated ID and a binding's Secret depend on it.
pub fn settle(request: &Request<'_, '_>, metadata: &mut Object<Metadata<'_>>, edits: &mut Edits) {
    if metadata.name.is_empty() && !metadata.generate_name.is_empty() {
        metadata.name = generate_name(&metadata.generate_name, request.entropy.name).into();
        edits.set(Parent::Metadata, "name", &metadata.name);
    }
}

/// The API server checks all this first, except the length of a class's or plan's name.
pub fn check(request: &Request<'_, '_>, metadata: &Metadata<'_>, out: &mut Findings) {
    let rule = match request.kind.concept {
        Concept::Class | Concept::Plan => Name::Short,
        _ => Name::Subdomain,
    };
    if metadata.name.is_empty() {
        out.deny("metadata.name", Cause::Required, "give a name or a generateName");
    } else {
        out.check_name(rule, &metadata.name, || "metadata.name".into());
    }
    let prefix = &*metadata.generate_name;
    if !prefix.is_empty()
        && !prefix.strip_suffix('-').is_some_and(|stem| rule.fits(&format!("{stem}x")))
    {
        out.check_name(rule, prefix, || "metadata.generateName".into());
    }
    match (request.kind.scope, request.namespace) {
        (Scope::Cluster, _) if metadata.namespace.is_empty() => {}
        (Scope::Cluster, _) => out.deny(
            "metadata.namespace",
            Cause::Forbidden,
            format!("a {} has no namespace", request.kind),
        ),
        (Scope::Namespaced, "") => out.deny(
            "metadata.namespace",
            Cause::Required,
            format!("a {} is in a namespace", request.kind),
        ),
        (Scope::Namespaced, namespace) => {
            out.check_name(Name::DnsLabel, namespace, || "metadata.namespace".into());
        }
    }
}
