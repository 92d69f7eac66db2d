//! Removing the catalog completely. No broker is called, so what was provisioned stays there.

use anyhow::{Context, ensure};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Controller, object, object::Id};
use crate::{
    api::Kind,
    k8s::{
        CRDS, MUTATING_CONFIGURATIONS, Metadata, RetryingClient, VALIDATING_CONFIGURATIONS, Write,
        optional,
    },
    syntax::path::{Quoted, printable},
    tools::{report, report::Report},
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
        println!("These would be abandoned at their brokers, and the bindings' Secrets deleted:");
        abandoned.iter().for_each(|line| println!("  {}", printable(line)));
    }
    note_unknown_names(api, options, report).await?;
    let refusal = "instances or bindings exist; delete them, or pass --abandon-services";
    if options.dry_run {
        report.note("Dry run: a real one would stop the controller and delete the webhook configurations and the CRDs, with every object.");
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
        for collection in [MUTATING_CONFIGURATIONS, VALIDATING_CONFIGURATIONS] {
            delete(api, &format!("{collection}/{name}")).await?;
        }
    }
    // Finalizers go before anything is deleted. A controller that runs after all would otherwise
    // deprovision what is meant to stay.
    for kind in [Kind::INSTANCE, Kind::BINDING] {
        release_all(api, kind).await?;
    }
    // Instances first: they may need the webhook for conversion, and it turns unready once a CRD is gone.
    for kind in [Kind::INSTANCE]
        .into_iter()
        .chain(Kind::ALL.into_iter().rev().filter(|&kind| kind != Kind::INSTANCE))
    {
        remove(api, kind, report)
            .await
            .unwrap_or_else(|error| report.problem(kind.crd_name(), error));
    }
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
        for collection in [MUTATING_CONFIGURATIONS, VALIDATING_CONFIGURATIONS] {
            // The Job's account may delete these, but not read them.
            let (url, rehearsal) = (format!("{collection}/{name}"), json!({"dryRun": ["All"]}));
            found |=
                optional(api.write::<IgnoredAny>(Write::Delete, &url, &rehearsal).await)?.is_some();
        }
        if !found {
            report.note(format!(
                "There is no webhook configuration {name} to delete. Is its name right?"
            ));
        }
    }
    Ok(())
}

async fn services(api: &RetryingClient) -> anyhow::Result<Vec<String>> {
    let mut lines = Vec::new();
    for kind in [Kind::INSTANCE, Kind::BINDING] {
        if api.get::<IgnoredAny>(&crd_url(kind)).await?.is_some() {
            object::for_each(api, kind, |object, _| {
                lines.push(format!(
                    "{}, externalID {}",
                    Id::of(kind, &object.metadata),
                    Quoted(&object.identity(kind))
                ))
            })
            .await?;
        }
    }
    Ok(lines)
}

async fn list(api: &RetryingClient, kind: Kind) -> anyhow::Result<Vec<Id>> {
    let mut ids = Vec::new();
    optional(
        api.list(&kind.url(""), |raw| {
            ids.extend(Metadata::of(raw).map(|metadata| Id::of(kind, &metadata)))
        })
        .await,
    )?;
    Ok(ids)
}

/// Returns the objects that there were.
async fn release_all(api: &RetryingClient, kind: Kind) -> anyhow::Result<Vec<Id>> {
    let ids = list(api, kind).await?;
    let bar = report::progress(kind.plural(), Some(ids.len()));
    for (id, released) in
        report::each(&bar, &Vec::from_iter(&ids), async |id| id.release(api).await).await
    {
        released.with_context(|| id.to_string())?;
    }
    Ok(ids)
}

async fn remove(api: &RetryingClient, kind: Kind, report: &mut Report) -> anyhow::Result<()> {
    let count = list(api, kind).await?.len();
    delete(api, &crd_url(kind)).await?;
    let gone = async || {
        let ids = release_all(api, kind).await?;
        let held = ids.first().map_or(format!("CRD {} is still there", kind.crd_name()), |id| {
            format!("{id} is still there; does it have another finalizer?")
        });
        ensure!(api.get::<IgnoredAny>(&crd_url(kind)).await?.is_none(), held);
        Ok(())
    };
    api.wait(gone).await?;
    report.count(kind.name(), "removed", count);
    Ok(())
}

fn crd_url(kind: Kind) -> String {
    format!("{CRDS}/{}", kind.crd_name())
}

async fn delete(api: &RetryingClient, url: &str) -> anyhow::Result<()> {
    Ok(optional(api.write::<IgnoredAny>(Write::Delete, url, &json!({})).await).map(drop)?)
}
