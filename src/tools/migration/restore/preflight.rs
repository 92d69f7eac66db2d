//! Everything that could stop a restore, found before anything is written.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json, value::to_raw_value};

use super::{Options, UNFINISHED, Uids, owners, phase, translate};
use crate::{
    admission,
    admission::{
        index::Index,
        routes::{Phase, Route},
        rules::{Entropy, Settings, facts::Facts, labels},
    },
    api::{API_VERSION, GROUP, Kind, RESTORE_GROUP, Scope, VERSION, kind::Tier, wire::OrEmpty},
    k8s::{Any, RetryingClient, Write},
    tools::{
        migration::{
            archive::{Archive, Entry},
            blocker, object,
            object::{Id, Object},
            secrets,
        },
        report,
        report::Report,
    },
    webhook::cluster::Crds,
};

/// What a restore has to do.
pub struct Plan<'a> {
    /// The objects that are missing or unfinished.
    pub pending: Vec<&'a Entry>,
    pub uids: Uids,
}

/// What is known of a live object.
pub struct Live {
    uid: String,
    identity: String,
    restoring: Option<String>,
    has_status: bool,
    has_finalizer: bool,
    pub deleting: bool,
}

pub async fn survey(api: &RetryingClient) -> anyhow::Result<HashMap<Id, Live>> {
    let mut live = HashMap::new();
    for kind in Kind::ALL {
        object::for_each(api, kind, |mut object, _| {
            let (id, identity, has_status) =
                (Id::of(kind, &object.metadata), object.identity(kind), !object.status.is_empty());
            let (restoring, deleting) = (
                object.metadata.annotations.remove(UNFINISHED),
                object.metadata.deletion_timestamp.is_some(),
            );
            let has_finalizer = object.has_finalizer();
            live.insert(
                id,
                Live {
                    has_finalizer,
                    uid: object.metadata.uid,
                    identity,
                    restoring,
                    has_status,
                    deleting,
                },
            );
        })
        .await?;
    }
    Ok(live)
}

/// Without CRDs the only restore possible is the way back from a cut-over, which creates nothing.
pub async fn run<'a>(
    api: &RetryingClient,
    archive: &'a Archive,
    options: &Options,
    has_crds: bool,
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
        .unwrap_or_else(|error| report.problem("the controller", error));
    if has_crds {
        api.wait(async || is_ready(api).await).await?;
    }
    let live =
        survey(api).await.context("the catalog's CRDs are not installed, or cannot be read")?;
    let mut plan = sort(archive, &live, report);
    ensure!(has_crds || plan.pending.is_empty(), "the catalog's CRDs are not installed");

    let absent = check_namespaces(api, &plan.pending, report).await?;
    check_permissions(api, archive, &plan.pending, options, report).await?;
    resolve_outside_owners(api, archive, &mut plan, options, report).await;
    let bindings: Vec<_> = plan
        .pending
        .iter()
        .copied()
        .filter(|entry| entry.id.kind == Kind::BINDING && !entry.deleting)
        .collect();
    for (entry, lost) in phase("Finding Secrets", &bindings, report, async |entry| {
        secrets::is_lost(api, &entry.load()?).await
    })
    .await
    {
        if lost {
            report.note(format!("{}: its Secret is not here, and the controller will not write it again. Copy it without its owner, or create the binding anew.", entry.id));
        }
    }
    let new: Vec<_> = plan
        .pending
        .iter()
        .copied()
        .filter(|entry| !live.contains_key(&entry.id) && !absent.contains(&*entry.id.namespace))
        .collect();
    phase("Rehearsing", &new, report, async |entry| rehearse(api, entry).await).await;
    Ok(plan)
}

/// Probes through the API server, so that it works from anywhere.
async fn is_ready(api: &RetryingClient) -> anyhow::Result<()> {
    if let Some(name) = Crds::list(&api.client).await?.missing.first() {
        bail!("CRD {name} is not Established");
    }
    let service: Value = api
        .client
        .get(&format!("/apis/apiregistration.k8s.io/v1/apiservices/{VERSION}.{GROUP}"))
        .await?;
    ensure!(
        service["spec"]["service"].is_null(),
        "the aggregated API server still serves the catalog"
    );
    let kind = Tier::Class.kind(Scope::Cluster);
    let spec = json!({"clusterServiceBrokerName": "x", "externalName": "x", "externalID": "x", "description": "x", "bindable": false, "bindingRetrievable": false, "planUpdatable": false});
    let probe = json!({"apiVersion": API_VERSION, "kind": kind.name(), "metadata": {"generateName": "probe-"}, "spec": spec});
    match api.client.write::<Any>(Write::Create, &(kind.url("") + "?dryRun=All"), &probe).await {
        Ok(answer) => ensure!(
            answer.metadata.labels.contains_key(&labels::key("externalID")),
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

/// Tells apart what is missing, unfinished, already there and in conflict.
fn sort<'a>(archive: &'a Archive, live: &HashMap<Id, Live>, report: &mut Report) -> Plan<'a> {
    let mut plan = Plan { pending: Vec::new(), uids: Uids::new() };
    let mut strangers: HashMap<_, _> =
        live.iter().filter(|(id, _)| [Kind::INSTANCE, Kind::BINDING].contains(&id.kind)).collect();
    for entry in &archive.entries {
        strangers.remove(&entry.id);
    }
    for (id, _) in strangers.iter().filter(|(_, live)| live.restoring.is_some()) {
        report.problem(id, format!("an earlier restore left it unfinished; set its status and remove the annotation {UNFINISHED}, or remove its finalizer and delete it"));
    }
    let holders: HashMap<_, _> =
        strangers.into_iter().map(|(id, live)| ((id.kind, &live.identity), id)).collect();
    Kind::ALL.into_iter().for_each(|kind| report.count(kind.name(), "in backup", 0));
    for entry in &archive.entries {
        report.count(entry.id.kind.name(), "in backup", 1);
        let conflict = match live.get(&entry.id) {
            Some(live) if live.restoring.as_ref() == Some(&entry.uid) => None,
            Some(live) if live.identity != entry.identity => Some("an object of this name exists, and stands for something else at the broker".into()),
            Some(live) if live.deleting && !live.has_finalizer && !entry.deleting => Some("it is being deleted, and waits for another finalizer".into()),
            Some(live) if live.restoring.is_some() || (entry.has_status && !live.has_status) => {
                Some("an object of this name exists without its status; remove its finalizer and delete it".into())
            }
            Some(live) => {
                report.count(entry.id.kind.name(), "already there", 1);
                plan.uids.insert(entry.uid.clone(), Some(live.uid.clone()));
                continue;
            }
            None => holders.get(&(entry.id.kind, &entry.identity)).map(|other| format!("{other} has its externalID")),
        };
        match conflict {
            Some(conflict) => report.problem(&entry.id, format!("conflict: {conflict}")),
            None => plan.pending.push(entry),
        }
    }
    plan
}

/// Returns the namespaces that cannot take objects.
async fn check_namespaces<'e>(
    api: &RetryingClient,
    pending: &[&'e Entry],
    report: &mut Report,
) -> anyhow::Result<BTreeSet<&'e str>> {
    let names: BTreeSet<_> =
        pending.iter().map(|entry| &*entry.id.namespace).filter(|name| !name.is_empty()).collect();
    let mut absent = BTreeSet::new();
    for name in names {
        let found = api.get::<Any>(&format!("/api/v1/namespaces/{name}")).await?;
        if found.is_none_or(|namespace| namespace.metadata.deletion_timestamp.is_some()) {
            report.problem(format!("namespace {name}"), "it does not exist, or is being deleted");
            absent.insert(name);
        }
    }
    Ok(absent)
}

async fn check_permissions(
    api: &RetryingClient,
    archive: &Archive,
    pending: &[&Entry],
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let home = &*options.controller.namespace;
    let mut needed = vec![("create patch", "", "configmaps", "", home)];
    if !options.controller.name.is_empty() {
        needed.extend([("patch", "apps", "deployments", "", home), ("list", "", "pods", "", home)]);
    }
    for kind in
        Kind::ALL.into_iter().filter(|&kind| pending.iter().any(|entry| entry.id.kind == kind))
    {
        needed.extend([
            ("get create patch delete", GROUP, kind.plural(), "", ""),
            ("update", GROUP, kind.plural(), "status", ""),
        ]);
        needed.extend((kind == Kind::INSTANCE || kind == Kind::BINDING).then_some((
            "create",
            RESTORE_GROUP,
            "restores",
            "",
            "",
        )));
    }
    if archive.entries.iter().any(|entry| entry.id.kind == Kind::BINDING) {
        needed.push(("get patch", "", "secrets", "", ""));
    }
    for (verbs, group, resource, subresource, namespace) in BTreeSet::from_iter(needed) {
        for verb in verbs.split(' ') {
            let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace});
            let review = json!({"spec": {"resourceAttributes": attributes}});
            let answer: Value = api
                .write(
                    Write::Create,
                    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
                    &review,
                )
                .await?;
            if answer["status"]["allowed"] != true {
                let place = if namespace.is_empty() {
                    "cluster-wide".into()
                } else {
                    format!("in {namespace}")
                };
                report.problem(
                    "permissions",
                    format!(
                        "you may not {verb} {} {place}",
                        [resource, subresource].join("/").trim_end_matches('/')
                    ),
                );
            }
        }
    }
    Ok(())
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
        plan.pending.iter().flat_map(|&entry| entry.owners.iter().map(move |owner| (entry, owner)));
    let outside: Vec<_> =
        references.filter(|(_, owner)| !inside.contains_key(&*owner.uid)).collect();
    let resolve = async |(entry, owner): (&Entry, _)| {
        owners::resolve(api, &entry.id.namespace, owner, options.outside_owners).await
    };
    for ((entry, owner), uid) in
        report::each(&report::progress("Finding owners", Some(outside.len())), &outside, resolve)
            .await
    {
        match uid {
            Ok(uid) => drop(plan.uids.insert(owner.uid.clone(), uid)),
            Err(error) => report.problem(&entry.id, error),
        }
    }
}

/// A dry run of the create, and our own rules on the status, which cannot have one.
async fn rehearse(api: &RetryingClient, entry: &Entry) -> anyhow::Result<()> {
    let (kind, saved) = (entry.id.kind, entry.load()?);
    let url = kind.url(&entry.id.namespace) + "?dryRun=All";
    let mut created: Object = api
        .write(Write::Create, &url, &translate::typed(kind, &translate::manifest(kind, &saved)))
        .await?;
    let refs = translate::refs(kind, &saved);
    created.metadata.generation += i64::from(!refs.is_empty());
    created.spec.0.extend(refs);
    let differences = translate::spec_differences(kind, &saved, &created);
    ensure!(
        differences.is_empty(),
        "a webhook would change {}; is the original's still running?",
        differences.join(", ")
    );
    if entry.deleting || !kind.has_finalizer() {
        return Ok(());
    }
    let with_status = Object {
        status: OrEmpty(translate::status(kind, &saved, created.metadata.generation)),
        ..created.clone()
    };
    let (old, new) = (to_raw_value(&created)?, to_raw_value(&with_status)?);
    let header = json!({"group": GROUP, "version": VERSION, "kind": kind.name()});
    let body = format!(
        r#"{{"apiVersion":"admission.k8s.io/v1","request":{{"operation":"UPDATE","kind":{header},"object":{new},"oldObject":{old}}}}}"#
    );
    let (catalog, schemas) = (Index::default(), Default::default());
    let (route, facts) =
        (Route { kind, phase: Phase::Status }, Facts::new(&catalog, &schemas, &[]));
    let verdict = admission::review(
        admission::Context {
            route,
            settings: &Settings::default(),
            facts: &facts,
            entropy: Entropy::default(),
        },
        body.as_bytes(),
    );
    ensure!(verdict.reason().is_none(), "its status would be denied: {}", verdict.message());
    Ok(())
}
