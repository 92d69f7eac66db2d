//! The checks of the installation. None of them changes anything.

use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::{Verdict, age};
use crate::{
    api::{AnyKind, HALT_ANNOTATION, Kind, LEASE, StoredObject, policy},
    k8s::{BackupJob, Client, Collection, CrdState, Crds, Error, optional},
};

/// A verdict, and the words for it.
pub type Found = Result<(Verdict, String), Error>;

/// A Lease that has not been renewed for this many seconds more than it lasts is not watched again.
const LONG_EXPIRED: i64 = 60;

fn ok(detail: impl Into<String>) -> Found {
    Ok((Verdict::Ok, detail.into()))
}

fn problem(detail: impl Into<String>) -> Found {
    Ok((Verdict::Problem, detail.into()))
}

/// The result of a check that could not be made.
pub fn explain(error: Error) -> (Verdict, String) {
    // A CRD or a namespace that is being deleted also makes a write forbidden.
    if error.is(StatusCode::FORBIDDEN) && error.to_string().contains(" cannot ") {
        (Verdict::Unknown, "you may not look".into())
    } else {
        (Verdict::Problem, error.to_string())
    }
}

async fn list<T: DeserializeOwned>(
    client: &Client,
    collection: Collection,
    selector: ListParams,
) -> Result<Vec<T>, Error> {
    let mut found = Vec::new();
    let pages = collection.matching(selector);
    optional(client.list(pages, |json| found.extend(serde_json::from_str(json.get()).ok())).await)?;
    Ok(found)
}

pub async fn crds(client: &Client) -> Found {
    let mut missing = Crds::read(client).await?.missing;
    if missing.len() == Kind::ALL.len() {
        return problem("none is there, so the catalog is not installed");
    }
    for kind in Kind::ALL {
        if Crds::state(client, kind).await? == CrdState::BeingDeleted {
            let advice =
                "no service is lost yet; see \"A CRD was deleted\" in docs/troubleshooting.md";
            return problem(format!("{} is being deleted; {advice}", kind.crd_name()));
        }
    }
    if Crds::state(client, AnyKind::Policy).await? == CrdState::BeingDeleted {
        return problem(format!("{} is being deleted, and every policy with it", policy::CRD_NAME));
    }
    if !Crds::exists(client, policy::CRD_NAME).await? {
        missing.insert(policy::CRD_NAME.into());
    }
    if missing.is_empty() {
        return ok("all are Established");
    }
    problem(format!("not Established: {}; run helm upgrade", Vec::from_iter(missing).join(", ")))
}

/// Tries to create a binding that names no instance. The mutator must give it a Secret's name, and
/// the validator must deny it.
pub async fn webhooks(client: &Client, namespace: &str) -> Found {
    let mut probe = StoredObject::new(Kind::BINDING);
    probe.metadata.name = Some("service-catalog-status-probe".into());
    let call = Collection::catalog(Kind::BINDING, namespace).dry_run().create(&probe);
    let not_registered =
        |which| problem(format!("the {which} webhook is not registered; run helm upgrade"));
    let error = match client.call::<StoredObject>(&call).await {
        Ok(_) => return not_registered("validating"),
        Err(error) => error,
    };
    let denies = |field: &str| error.denial().is_some_and(|denial| denial.contains(field));
    match &error {
        _ if denies("spec.secretName") => not_registered("mutating"),
        _ if denies("spec.instanceRef") => ok("both answer a dry run"),

        _ if error.is(StatusCode::NOT_FOUND) => problem("the cluster serves no ServiceBindings"),
        // The original's registrations refuse dry runs, and another project's webhook can deny ours.
        _ if error.is(StatusCode::BAD_REQUEST) || error.denial().is_some() => {
            Ok((Verdict::Unknown, format!("a dry run is refused: {error}")))
        }
        _ => Err(error),
    }
}

pub async fn leader(client: &Client) -> Found {
    let crd = Crds::metadata(client, Kind::INSTANCE).await?.unwrap_or_default();
    if let Some(cause) = crd.annotations().get(HALT_ANNOTATION) {
        return problem(format!("halted ({cause}), so no broker is called; see docs/backup.md"));
    }
    let first = holders(client).await?;
    let mut leaders: Vec<_> =
        first.iter().filter(|holder| holder.age <= holder.duration / 3).cloned().collect();
    // It may have just ended, or its clock may be behind. Only a renewal tells.
    if leaders.is_empty() && first.iter().any(|holder| holder.age <= holder.duration + LONG_EXPIRED)
    {
        sleep(Duration::from_secs(5)).await;
        leaders = holders(client).await?;
        leaders.retain(|holder| first.iter().all(|before| before.renewed != holder.renewed));
    }
    match &Vec::from_iter(leaders.into_iter().map(|holder| holder.name))[..] {
        [leader] => ok(format!("{leader} leads")),
        [] => problem("none holds the Lease; see kubectl get pods in the catalog's namespace"),
        several => problem(format!(
            "several lead, so the chart is installed twice: {}",
            several.join(", ")
        )),
    }
}

/// Whoever a Lease names. Times are in seconds.
#[derive(Clone)]
struct Holder {
    name: String,
    renewed: i64,
    age: i64,
    duration: i64,
}

async fn holders(client: &Client) -> Result<Vec<Holder>, Error> {
    let named = ListParams::default().fields(&format!("metadata.name={LEASE}"));
    let leases: Vec<Lease> = list(client, Collection::namespaced::<Lease>(""), named).await?;
    let holder = |lease: &Lease| {
        let spec = lease.spec.as_ref()?;
        let identity = spec.holder_identity.as_deref().filter(|identity| !identity.is_empty())?;
        let pod = identity.split("-external-service-catalog").next().filter(|pod| !pod.is_empty());
        let renewed = spec.renew_time.as_ref()?.0.as_second();
        Some(Holder {
            name: format!("{}/{}", lease.namespace().unwrap_or_default(), pod.unwrap_or(identity)),
            renewed,
            age: client.server_time().unix_timestamp() - renewed,
            duration: spec.lease_duration_seconds?.into(),
        })
    };
    Ok(leases.iter().filter_map(holder).collect())
}

pub async fn backup(client: &Client) -> Found {
    let ours = "app.kubernetes.io/name=service-catalog,app.kubernetes.io/component=backups";
    let jobs: Vec<BackupJob> =
        list(client, BackupJob::collection(""), ListParams::default().labels(ours)).await?;
    let Some(job) = jobs.first() else { return without_backups(client).await };
    let now = client.server_time().unix_timestamp();
    let Some(time) = job.last_success() else {
        return problem("none has succeeded yet; see ServiceCatalogBackupOld in docs/runbooks.md");
    };
    let last = format!("the last good one is {} old", age(now - time));
    if job.is_suspended() {
        problem(format!("the CronJob is suspended, and {last}"))
    } else if job.has_failed(now) {
        problem(format!("the last run failed, and {last}; read its Job's log"))
    } else if job.is_overdue(now) {
        problem(format!("{last}, and its CronJob has missed a run; see kubectl describe cronjob"))
    } else {
        ok(last)
    }
}

/// Another tool may take the backups, so this is no problem.
async fn without_backups(client: &Client) -> Found {
    let instances = Collection::catalog(Kind::INSTANCE, "");
    if optional(client.has_any(&instances).await)? == Some(true) {
        let detail = "there are instances, and no backups are scheduled; see docs/backup.md";
        return Ok((Verdict::Warning, detail.into()));
    }
    ok("none is scheduled, and there is no instance to lose")
}
