//! A name is free for a moment during an undelete, and a GitOps tool may create the object anew.

use anyhow::ensure;
use http::StatusCode;
use kube::ResourceExt;

use crate::{
    k8s::RetryingClient,
    reconcile::cache::InstanceOrBinding,
    syntax::Quoted,
    tools::migration::{archive::Item, object},
};

/// How often a create is tried against a tool that keeps winning.
pub const MAX_TRIES: usize = 10;

/// Deals with the object that has taken an undeleted one's name. Returns its UID if it stays, and `None`
/// if the create can be tried again.
pub async fn settle(api: &RetryingClient, item: &Item) -> anyhow::Result<Option<String>> {
    let key = &item.key;
    let Some(live) = object::get(api, key).await? else { return Ok(None) };
    ensure!(live.uid().as_ref() != Some(&item.uid), "its deleted self has not gone yet");
    let is_service = key.kind.is_instance_or_binding();
    if !is_service || InstanceOrBinding::of(key.kind, &live).may_exist {
        ensure!(
            object::is_same(key.kind, &object::identity(key.kind, &live), &item.identity),
            "it has been created anew meanwhile, and now stands for something else at the broker. What it \
             stood for is unharmed ({}). Suspend whatever creates it, and delete the new object",
            Quoted(&item.identity)
        );
        return Ok(live.uid());
    }
    // No broker has heard of it. The controller stores a call before it makes one, so with this
    // resource version none can come between.
    match object::discard(api, key, &live).await {
        Err(error) if !error.is(StatusCode::CONFLICT) => Err(error.into()),
        _ => Ok(None),
    }
}
