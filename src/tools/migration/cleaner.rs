//! Removing the catalog completely. No broker is called, so what was provisioned stays there.

use std::io::{self, Write};

use anyhow::{Context, ensure};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};

use super::{Controller, object};
use crate::{
    api::{Concept, FINALIZER, Key, Kind, StoredObject, policy},
    k8s::{Collection, Crds, RetryingClient, optional},
    syntax::{Quoted, printable},
    tools::{progress, report::Report},
};

/// What to remove.
pub struct Options {
    pub controller: Controller,
    pub configurations: Vec<String>,
    pub abandon_services: bool,
    pub dry_run: bool,
}

/// Says what would be abandoned and, if that is nothing or is allowed, removes everything.
pub async fn run(
    api: &RetryingClient,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let abandoned = services(api).await?;
    if !abandoned.is_empty() {
        // Printed at once and not in the final report, since it is the only record of what is
        // abandoned.
        let mut out = io::stdout().lock();
        writeln!(
            out,
            "These would be abandoned at their brokers, and the bindings' Secrets deleted:"
        )?;
        abandoned.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
    }
    note_unknown_names(api, options, report).await?;
    let refusal = "instances, bindings or protected brokers exist; delete them, or pass \
                   --abandon-services. After a failed helm uninstall, run it again or, to keep the \
                   catalog, run helm rollback";
    if options.dry_run {
        report.note(
            "Dry run: a real one would stop the controller and delete the webhook \
             configurations and the CRDs, with every object.",
        );
        report.note(if abandoned.is_empty() || options.abandon_services {
            "Nothing was changed.".into()
        } else {
            format!("It would refuse: {refusal}.")
        });
        return Ok(());
    }
    ensure!(abandoned.is_empty() || options.abandon_services, "nothing was changed: {refusal}");
    options.controller.stop(api).await?;
    if !options.abandon_services && !services(api).await?.is_empty() {
        options.controller.start(api, None).await?;
        anyhow::bail!("nothing was changed: {refusal}");
    }
    for name in &options.configurations {
        for collection in configurations() {
            optional(api.send(collection.delete(name, None)).await)?;
        }
    }
    // Finalizers go before anything is deleted. A controller that runs after all would otherwise
    // deprovision what is meant to stay.
    for kind in [Kind::INSTANCE, Kind::BINDING] {
        remove_finalizers(api, kind).await?;
    }
    // Instances first: they may need the webhook for conversion, and it turns unready once a CRD is
    // gone.
    for kind in [Kind::INSTANCE]
        .into_iter()
        .chain(Kind::ALL.into_iter().rev().filter(|&kind| kind != Kind::INSTANCE))
    {
        remove(api, kind, report)
            .await
            .unwrap_or_else(|error| report.error(kind.crd_name(), error));
    }
    optional(api.send(Crds::collection().delete(policy::CRD_NAME, None)).await)?;
    Ok(())
}

/// A rerun finds these gone too, so a name that matches nothing is no error.
async fn note_unknown_names(
    api: &RetryingClient,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let Controller { namespace, name } = &options.controller;
    if !name.is_empty() && !options.controller.exists(api).await? {
        report
            .note(format!("There is no Deployment {namespace}/{name} to stop. Is its name right?"));
    }
    for name in &options.configurations {
        let mut found = false;
        for collection in configurations() {
            // The Job's account may delete these, but not read them.
            found |= optional(api.send(collection.dry_run().delete(name, None)).await)?.is_some();
        }
        if !found {
            report.note(format!(
                "There is no webhook configuration {name} to delete. Is its name right?"
            ));
        }
    }
    Ok(())
}

/// A line for each instance and binding, and for each broker that is protected from deletion.
async fn services(api: &RetryingClient) -> anyhow::Result<Vec<String>> {
    let mut lines = Vec::new();
    for kind in Kind::ALL.into_iter().filter(|kind| kind.has_finalizer()) {
        if has_crd(api, kind).await? {
            object::for_each(api, kind, |object, _| {
                let key = Key::of(kind, &object);
                let protected =
                    if object.is_protected() { " (protected from deletion)" } else { "" };
                if kind.concept != Concept::Broker {
                    lines.push(format!(
                        "{key}, externalID {}{protected}",
                        Quoted(&object::identity(kind, &object))
                    ));
                } else if object.is_protected() {
                    lines.push(format!("{key}{protected}"));
                }
            })
            .await?;
        }
    }
    Ok(lines)
}

/// Each object of a kind, and whether it has our finalizer.
async fn list(api: &RetryingClient, kind: Kind) -> anyhow::Result<Vec<(Key, bool)>> {
    let mut objects = Vec::new();
    let pages = Collection::catalog(kind, "").all().metadata_only();
    let add = |json: &_| {
        let object = StoredObject::metadata_of(json);
        objects.extend(object.map(|object| (Key::of(kind, &object), object.has_finalizer())))
    };
    optional(api.list(pages, add).await)?;
    Ok(objects)
}

/// Returns the first of the objects that there were.
async fn remove_finalizers(api: &RetryingClient, kind: Kind) -> anyhow::Result<Option<Key>> {
    let objects = list(api, kind).await?;
    let held = objects.iter().filter_map(|(key, has_finalizer)| has_finalizer.then_some(key));
    let remove = async |key| object::remove_finalizer(api, key, FINALIZER).await;
    for (key, removed) in progress::each(kind.plural(), &Vec::from_iter(held), remove).await {
        removed.with_context(|| key.to_string())?;
    }
    Ok(objects.into_iter().next().map(|(key, _)| key))
}

async fn remove(api: &RetryingClient, kind: Kind, report: &mut Report) -> anyhow::Result<()> {
    let count = list(api, kind).await?.len();
    optional(api.send(Crds::collection().delete(&kind.crd_name(), None)).await)?;
    let gone = async || {
        let first = remove_finalizers(api, kind).await?;
        let held = first.map_or(format!("CRD {} is still there", kind.crd_name()), |key| {
            format!("{key} is still there; does it have another finalizer?")
        });
        ensure!(!has_crd(api, kind).await?, held);
        Ok(())
    };
    progress::wait_until(api.timeout, gone).await?;
    report.count(kind.name(), "removed", count);
    Ok(())
}

async fn has_crd(api: &RetryingClient, kind: Kind) -> anyhow::Result<bool> {
    Ok(api.exists(Crds::collection().get_metadata(&kind.crd_name())).await?)
}

fn configurations() -> [Collection; 2] {
    [
        Collection::cluster::<MutatingWebhookConfiguration>(),
        Collection::cluster::<ValidatingWebhookConfiguration>(),
    ]
}
