//! Access reviews. The controller can read every Secret, so nobody may point it at one that they
//! cannot read themselves.

use std::collections::HashMap;

use super::{Request, facts::Unknown, require};
use crate::{
    admission::{Cause, Findings},
    api::{GROUP, Kind, PERMISSIONS_GROUP, Permission, RESTORE_ANNOTATION, VERSION},
    syntax::{Path, Quoted},
};

/// The most Secrets that one write may newly name. Each costs an access review.
const MAX_SECRETS: usize = 100;

/// A Secret that a spec names.
pub struct Secret<'s> {
    pub path: Path,
    pub namespace: &'s str,
    pub name: &'s str,
}

/// Denies each mention of a Secret that the requester may not `get`. The Secret need not exist.
pub fn secrets<'s>(
    request: &Request<'_, '_>,
    named: impl IntoIterator<Item = Secret<'s>>,
    out: &mut Findings,
) {
    let mut paths = HashMap::<_, Vec<Path>>::new();
    let mut order = Vec::new();
    for Secret { path, namespace, name } in named {
        let mentions = paths.entry((namespace, name)).or_default();
        if mentions.is_empty() {
            order.push((namespace, name));
        }
        if order.len() > MAX_SECRETS {
            let list = Path(path.0.into_iter().take(2).collect());
            let message = format!("one write may name at most {MAX_SECRETS} Secrets");
            return out.deny(list, Cause::Forbidden, message);
        }
        mentions.push(path);
    }
    for (namespace, name) in order {
        for path in paths.remove(&(namespace, name)).unwrap_or_default() {
            let allowed = request.facts.may(Permission {
                verb: "get",
                version: "v1",
                resource: "secrets",
                namespace: namespace.to_owned(),
                name: name.to_owned(),
                ..Permission::default()
            });
            if require(allowed, || path.clone(), "check access to the Secret", out) == Some(false) {
                let [user, name, namespace] =
                    [&*request.user.username, name, namespace].map(Quoted);
                let message =
                    format!("user {user} may not get Secret {name} in namespace {namespace}");
                out.deny(path, Cause::Forbidden, message);
            }
        }
    }
}

/// Whether the requester may act as the controller on this instance.
pub fn may_resolve(request: &Request<'_, '_>, instance: &str) -> Result<bool, Unknown> {
    let may_update = |subresource| {
        request.facts.may(Permission {
            verb: "update",
            group: GROUP,
            version: VERSION,
            resource: Kind::INSTANCE.plural(),
            subresource,
            namespace: request.namespace.to_owned(),
            name: instance.to_owned(),
        })
    };
    Ok(may_update("status")? || may_update("reference")?)
}

/// Whether the requester may leave this instance's service at its broker. The verb is `delete`, so that
/// the garbage collector and a namespace's deletion, which may delete anything, are not held up.
pub fn may_abandon(request: &Request<'_, '_>, instance: &str) -> Result<bool, Unknown> {
    let namespace = request.namespace.to_owned();
    let permission =
        Permission { verb: "delete", namespace, ..Permission::of_catalog("abandonedservices") };
    Ok(request.facts.may(permission)? || may_resolve(request, instance)?)
}

/// Whether the requester may choose an `externalID`.
pub fn may_choose_id(request: &Request<'_, '_>) -> Result<bool, Unknown> {
    Ok(request.facts.may(Permission::of_catalog("externalids"))? || may_restore(request)?)
}

pub fn may_restore(request: &Request<'_, '_>) -> Result<bool, Unknown> {
    request.facts.may(Permission::of_catalog("restores"))
}

/// Denies a restore by someone who lacks the cluster-wide permission. Returns whether it may go on.
pub fn restore(request: &Request<'_, '_>, out: &mut Findings) -> bool {
    let path = || Path::from("metadata.annotations");
    let allowed = require(may_restore(request), path, "check the permission to restore", out);
    if allowed == Some(false) {
        let message = format!(
            "{RESTORE_ANNOTATION} is for those who may create restores.{PERMISSIONS_GROUP} \
             cluster-wide; remove it to create a new object"
        );
        out.deny(path(), Cause::Forbidden, message);
    }
    allowed == Some(true)
}
