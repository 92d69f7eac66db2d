//! Everything that could stop a restore, found before anything is written.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use k8s_openapi::{
    api::core::v1::Namespace, kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::ResourceExt;

use super::{
    Mode, Restore, order, owners, phase,
    plan::{self, Plan},
    surroundings::Surroundings,
    survey, translate,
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
        GROUP, PAUSED_ANNOTATION, Scope, StoredObject, Tier, VERSION, conversion::Version, labels,
    },
    k8s::{Collection, Crds, RetryingClient},
    reconcile::past::Doubt,
    tools::{
        migration::{archive::Item, blocker},
        progress,
        report::Report,
    },
};

impl<'r> Restore<'r> {
    /// Without CRDs the only restore possible is the way back from a cut-over, which creates nothing.
    pub async fn preflight(&mut self) -> anyhow::Result<(Plan<'r>, Surroundings)> {
        let Self { api, archive, options, receipt, .. } = *self;
        let is_blocked = blocker::is_deployed(api).await?;
        ensure!(!is_blocked, "writes are blocked; run migration --action undeploy-blocker first");
        if let Err(error) = options.controller.check(api).await {
            self.report.error("the controller", error);
        }
        if receipt.has_crds() {
            progress::wait_until(api.timeout, async || check_ready(api).await).await?;
        }
        let live = survey::live_objects(api)
            .await
            .context("the catalog's CRDs are not installed, or cannot be read")?;
        if self.stops_controller {
            plan::report_unfinished(archive, &live, self.report);
        }
        let mut plan = plan::compare(archive, &live, self.report);
        ensure!(
            receipt.has_crds() || plan.pending.is_empty(),
            "the catalog's CRDs are not installed"
        );

        let is_new = |item: &Item| !live.contains_key(&item.key) && !item.replaces_deleted;
        if plan::is_from_the_past(archive, options)
            && options.mode != Mode::Drill
            && !options.trust_backup
        {
            self.ask_brokers(&mut plan, is_new).await?;
        }
        note_doubts(&plan.pending, self.report);
        let absent = self.check_namespaces(&plan.pending).await?;
        self.check_permissions(&plan.pending).await?;
        self.resolve_outside_owners(&mut plan).await;
        let surroundings = self.survey_surroundings(&plan.pending, &live).await?;
        order::group_by_plan(&mut plan.pending)?;
        let is_new = |item: &&Item| is_new(item) && !absent.contains(&*item.key.namespace);
        let new: Vec<_> = plan.pending.iter().copied().filter(is_new).collect();
        phase("Trying dry runs", &new, self.report, async |item| dry_run(api, item).await).await;
        Ok((plan, surroundings))
    }

    /// Returns the namespaces that cannot take objects.
    async fn check_namespaces(
        &mut self,
        pending: &[&'r Item],
    ) -> anyhow::Result<BTreeSet<&'r str>> {
        let api = self.api;
        let names: BTreeSet<_> = pending
            .iter()
            .map(|item| &*item.key.namespace)
            .filter(|name| !name.is_empty())
            .collect();
        let mut absent = BTreeSet::new();
        for name in names {
            let found = api
                .read::<StoredObject>(Collection::cluster::<Namespace>().get_metadata(name))
                .await?;
            if found.is_none_or(|namespace| namespace.is_deleting()) {
                self.report
                    .error(format!("namespace {name}"), "it does not exist, or is being deleted");
                absent.insert(name);
            }
        }
        Ok(absent)
    }

    async fn resolve_outside_owners(&mut self, plan: &mut Plan<'_>) {
        let Self { api, archive, options, .. } = *self;
        let inside = archive.by_uid();
        let references = plan
            .pending
            .iter()
            .flat_map(|&item| item.owners.iter().map(move |owner| (item, owner)));
        let outside: Vec<_> =
            references.filter(|(_, owner)| !inside.contains_key(&*owner.uid)).collect();
        let resolve = async |(item, owner): (&Item, _)| {
            owners::resolve(api, &item.key.namespace, owner, options.outside_owners).await
        };
        for ((item, owner), uid) in progress::each("Finding owners", &outside, resolve).await {
            match uid {
                Ok(uid) => drop(plan.uids.insert(owner.uid.clone(), uid)),
                Err(error) => self.report.error(&item.key, error),
            }
        }
    }
}

fn note_doubts(pending: &[&Item], report: &mut Report) {
    let mut is_any_paused = false;
    for item in pending {
        if let Some(why) = item.doubt.borrow().as_ref().map(Doubt::explain) {
            report.count(item.key.kind.name(), "paused", 1);
            report.note_on(&item.key, format!("it comes back paused, since in the backup {why}"));
            is_any_paused = true;
        } else if item.is_undeleted && !item.replaces_deleted {
            report
                .note_on(&item.key, "it was being deleted, and is restored as it was before that");
        }
    }
    if is_any_paused {
        report.note(format!(
            "No broker is called for a paused object. Correct its spec, or delete it if it is to go. In \
             either case, then release it with: kubectl -n NAMESPACE annotate KIND NAME {PAUSED_ANNOTATION}-"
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
    let call = Collection::catalog(kind, "").dry_run().create(&probe);
    match api.client.call::<StoredObject>(&call).await {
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
