//! Everything that could stop a restore, found before anything is written.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use k8s_openapi::{
    api::core::v1::Namespace, kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::ResourceExt;

use super::{
    Options, brokers, owners, permissions, phase,
    receipt::Receipt,
    surroundings,
    survey::{self, Plan},
    translate,
};
use crate::{
    admission::{
        self, Write,
        index::Index,
        json_schema::Cache,
        routes::{Phase, Route},
        rules::{Entropy, Settings, facts::Facts},
    },
    api::{
        GROUP, PAUSED_ANNOTATION, Scope, StoredObject, VERSION, conversion::Version, kind::Tier,
        labels,
    },
    k8s::{Collection, Crds, RetryingClient},
    tools::{
        migration::{
            archive::{Archive, Item, Origin},
            blocker,
        },
        progress,
        report::Report,
    },
};

/// Without CRDs the only restore possible is the way back from a cut-over, which creates nothing.
pub async fn run<'a>(
    api: &RetryingClient,
    archive: &'a Archive,
    options: &Options,
    receipt: &Receipt,
    is_stopping: bool,
    report: &mut Report,
) -> anyhow::Result<Plan<'a>> {
    ensure!(
        !blocker::is_deployed(api).await?,
        "writes are blocked; run --action undeploy-blocker first"
    );
    options
        .controller
        .check(api)
        .await
        .unwrap_or_else(|error| report.error("the controller", error));
    if receipt.has_crds() {
        progress::wait_until(api.timeout, async || check_ready(api).await).await?;
    }
    let live = survey::live_objects(api)
        .await
        .context("the catalog's CRDs are not installed, or cannot be read")?;
    if is_stopping {
        survey::report_unfinished(archive, &live, report);
    }
    let mut plan = survey::plan(archive, &live, report);
    ensure!(receipt.has_crds() || plan.pending.is_empty(), "the catalog's CRDs are not installed");

    if (archive.origin == Origin::Running || options.is_partial())
        && !options.drill
        && !options.trust_backup
    {
        let is_new = |item: &Item| !live.contains_key(&item.key) && !item.is_rescued;
        brokers::compare(api, archive, &mut plan, is_new, options, report).await?;
    }
    for item in plan.pending.iter().filter(|item| item.is_undeleted && !item.is_rescued) {
        report.note(format!(
            "{}: it was being deleted, and is restored as it was before that.",
            item.key
        ));
    }
    note_pauses(&plan.pending, report);
    let absent = check_namespaces(api, &plan.pending, report).await?;
    permissions::check(api, archive, &plan.pending, options, report).await?;
    resolve_outside_owners(api, archive, &mut plan, options, report).await;
    surroundings::note_missing_secrets(api, &plan.pending, report).await?;
    surroundings::note_lost_credentials(api, &plan.pending, report).await;
    if !options.undelete {
        let has_own_services = survey::has_own_services(archive, &live);
        plan.cluster_id =
            surroundings::cluster_id_to_take(api, archive, has_own_services, options, report)
                .await?;
    }
    if !options.undelete && receipt.has_crds() {
        let is_same = survey::is_same_catalog(archive, &live);
        plan.governance =
            surroundings::governance_to_restore(api, archive, is_same, options, report).await?;
    }
    let is_new = |item: &&Item| {
        !live.contains_key(&item.key) && !item.is_rescued && !absent.contains(&*item.key.namespace)
    };
    let new: Vec<_> = plan.pending.iter().copied().filter(is_new).collect();
    phase("Trying dry runs", &new, report, async |item| dry_run(api, item).await).await;
    Ok(plan)
}

fn note_pauses(pending: &[&Item], report: &mut Report) {
    let mut is_any_paused = false;
    for item in pending {
        if let Some(doubt) = &*item.doubt.borrow() {
            report.count(item.key.kind.name(), "paused", 1);
            report.note(format!(
                "{}: it comes back paused, since in the backup {}.",
                item.key,
                doubt.explain()
            ));
            is_any_paused = true;
        }
    }
    if is_any_paused {
        report.note(format!(
            "No broker is called for a paused object. Correct its spec, or delete it if it is to go. Then \
             release it with: kubectl -n NAMESPACE annotate KIND NAME {PAUSED_ANNOTATION}-"
        ));
    }
}

/// Probes the webhook through the API server, so that this works from anywhere.
async fn check_ready(api: &RetryingClient) -> anyhow::Result<()> {
    if let Some(name) = Crds::read(&api.client).await?.missing.first() {
        bail!("CRD {name} is not Established");
    }
    let call = Collection::cluster::<APIService>().get(&format!("{VERSION}.{GROUP}"));
    let aggregated = api.client.call::<APIService>(&call).await?.spec.and_then(|spec| spec.service);
    ensure!(aggregated.is_none(), "the aggregated API server still serves the catalog");

    let kind = Tier::Class.kind(Scope::Cluster);
    let mut probe = StoredObject::new(kind);
    probe.metadata.generate_name = Some("probe-".into());
    for field in ["clusterServiceBrokerName", "externalName", "externalID", "description"] {
        probe.spec.set(field, "x");
    }
    // The fork's CRDs require these.
    for field in ["bindable", "bindingRetrievable", "planUpdatable"] {
        probe.spec.set(field, &false);
    }
    match api
        .client
        .call::<StoredObject>(&Collection::catalog(kind, "").dry_run().create(&probe))
        .await
    {
        Ok(answer) => ensure!(
            answer.labels().contains_key(&labels::key("externalID")),
            "the webhooks are not registered"
        ),
        Err(error) if error.is_transient() => {
            return Err(error).context("the webhooks do not answer");
        }
        // The checks that follow say more about a refusal.
        Err(_) => {}
    }
    Ok(())
}

/// Returns the namespaces that cannot take objects.
async fn check_namespaces<'e>(
    api: &RetryingClient,
    pending: &[&'e Item],
    report: &mut Report,
) -> anyhow::Result<BTreeSet<&'e str>> {
    let names: BTreeSet<_> =
        pending.iter().map(|item| &*item.key.namespace).filter(|name| !name.is_empty()).collect();
    let mut absent = BTreeSet::new();
    for name in names {
        let found =
            api.read::<StoredObject>(Collection::cluster::<Namespace>().get_metadata(name)).await?;
        if found.is_none_or(|namespace| namespace.is_deleting()) {
            report.error(format!("namespace {name}"), "it does not exist, or is being deleted");
            absent.insert(name);
        }
    }
    Ok(absent)
}

async fn resolve_outside_owners(
    api: &RetryingClient,
    archive: &Archive,
    plan: &mut Plan<'_>,
    options: &Options,
    report: &mut Report,
) {
    let inside = archive.by_uid();
    let references =
        plan.pending.iter().flat_map(|&item| item.owners.iter().map(move |owner| (item, owner)));
    let outside: Vec<_> =
        references.filter(|(_, owner)| !inside.contains_key(&*owner.uid)).collect();
    let resolve = async |(item, owner): (&Item, _)| {
        owners::resolve(api, &item.key.namespace, owner, options.outside_owners).await
    };
    for ((item, owner), uid) in
        progress::each(&progress::bar("Finding owners", Some(outside.len())), &outside, resolve)
            .await
    {
        match uid {
            Ok(uid) => drop(plan.uids.insert(owner.uid.clone(), uid)),
            Err(error) => report.error(&item.key, error),
        }
    }
}

/// A dry run of the create. A status write cannot have one, so our own rules judge that.
async fn dry_run(api: &RetryingClient, item: &Item) -> anyhow::Result<()> {
    let kind = item.key.kind;
    let saved = item.load()?;
    let call = Collection::of(&item.key).dry_run().create(&translate::manifest(kind, &saved));
    let mut created: StoredObject = api.write(call).await?;
    let refs = translate::refs(kind, &saved);
    let generation =
        created.metadata.generation.unwrap_or_default() + i64::from(!refs.0.is_empty());
    created.metadata.generation = Some(generation);
    created.spec.0.extend(refs.0);
    let differences = translate::spec_differences(kind, &saved, &created);
    ensure!(
        differences.is_empty(),
        "a webhook would change {}; is the original's still running?",
        differences.join(", ")
    );
    if item.deleting || !kind.has_finalizer() {
        return Ok(());
    }
    let without_status = created.to_json();
    created.status = translate::status(&saved, generation);
    let write = Write {
        version: Version::V1beta1,
        new: &created.to_json(),
        old: Some(&without_status),
        user: &Default::default(),
    };
    // The rules for a status look nothing up.
    let index = Index::default();
    let schemas = Cache::default();
    let context = admission::Context {
        route: Route { kind, phase: Phase::Status },
        settings: &Settings::default(),
        facts: &Facts::new(&index, &schemas, &[]),
        entropy: Entropy::default(),
    };
    match admission::judge(context, write).denial() {
        Some(denial) => bail!("its status would be denied: {denial}"),
        None => Ok(()),
    }
}
