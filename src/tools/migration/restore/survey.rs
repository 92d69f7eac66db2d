//! Reading the state of the cluster that a restore is planned on.

use std::collections::HashMap;

use kube::ResourceExt;

use super::{
    Mode, Options,
    plan::{Live, Situation},
    receipt::Receipt,
    undelete::freeze,
};
use crate::{
    api::{Key, Kind, RESTORING_ANNOTATION},
    k8s::RetryingClient,
    tools::migration::{archive::Archive, halt, object},
};

pub async fn situation(
    api: &RetryingClient,
    archive: &Archive,
    options: &Options,
    receipt: &Receipt,
) -> anyhow::Result<Situation> {
    let controller = &options.controller;
    let is_listed = options.mode == Mode::Drill || options.is_partial();
    Ok(Situation {
        was_restored: receipt.existed(),
        is_awaited: controller.waits_for(api, Some(&archive.id)).await?,
        is_halted_for_drill: halt::read(api).await?.as_deref() == Some(halt::DRILL),
        obeys_halt: controller.obeys_halt(api).await?,
        obeys_restoring: controller.obeys_restoring(api).await?,
        live: if is_listed && receipt.has_crds() {
            live_objects(api).await?
        } else {
            HashMap::new()
        },
    })
}

pub async fn live_objects(api: &RetryingClient) -> anyhow::Result<HashMap<Key, Live>> {
    let mut objects = HashMap::new();
    for kind in Kind::ALL {
        object::for_each(api, kind, |object, _| {
            let (mark, frozen_by) =
                (object.annotation(RESTORING_ANNOTATION), freeze::frozen_by(&object));
            let live = Live {
                uid: object.uid().unwrap_or_default(),
                identity: object::identity(kind, &object),
                restoring: mark.filter(|_| frozen_by.is_none()).map(Into::into),
                frozen_by: frozen_by.map(Into::into),
                has_status: object.has_status(),
                has_finalizer: object.has_finalizer(),
                deleting: object.is_deleting(),
            };
            objects.insert(Key::of(kind, &object), live);
        })
        .await?;
    }
    Ok(objects)
}
