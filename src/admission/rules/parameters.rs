//! `parameters` and `parametersFrom`, which instances and bindings share.

use std::collections::HashSet;

use super::access::Secret;
use crate::{
    admission::{Cause, Findings},
    api::{Object, ParametersFrom, RawJson},
    syntax::Path,
};

/// Checks the shape of both fields.
pub fn check(parameters: &RawJson<'_>, sources: &[Object<ParametersFrom<'_>>], out: &mut Findings) {
    if parameters.is_not_an_object() {
        out.deny("spec.parameters", Cause::Invalid, "must be an object of names and values");
    }
    for (index, source) in sources.iter().enumerate() {
        let path = || Path::spec("parametersFrom").index(index);
        let Some(secret) = source.secret_key_ref.get() else {
            out.deny(path(), Cause::Required, "give a secretKeyRef");
            continue;
        };
        for (field, value) in [("name", &secret.name), ("key", &secret.key)] {
            if value.is_empty() {
                let message = format!("give the Secret's {field}");
                out.deny(path().key("secretKeyRef").key(field), Cause::Required, message);
            }
        }
    }
}

/// The Secrets that `sources` names and `stored` does not. Another key of a Secret counts as new.
pub fn new_secrets<'s>(
    namespace: &'s str,
    sources: &'s [Object<ParametersFrom<'s>>],
    stored: &'s [Object<ParametersFrom<'s>>],
) -> impl Iterator<Item = Secret<'s>> {
    let stored: HashSet<_> = stored.iter().map(|source| &*source.secret_key_ref).collect();
    (sources.iter().map(|source| &*source.secret_key_ref).enumerate())
        .filter(move |(_, secret)| !secret.name.is_empty() && !stored.contains(secret))
        .map(move |(index, secret)| Secret {
            path: Path::spec("parametersFrom").index(index).key("secretKeyRef"),
            namespace,
            name: &secret.name,
        })
}
