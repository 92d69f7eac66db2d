//! Stopping and starting the controller-manager.

use anyhow::{Context, ensure};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{ResourceExt, api::ListParams, core::Selector};
use serde_json::{Value, json};

use super::halt;
use crate::{
    api::{HALT_ANNOTATION, Kind},
    k8s::{Collection, RetryingClient},
    tools::progress,
};

/// On a Deployment that we have stopped: how many replicas it had.
const REPLICAS: &str = "migration.servicecatalog.k8s.io/replicas";

/// On a Deployment that we have stopped: the ID of the backup that must be restored before it may
/// run again.
const BACKUP: &str = "migration.servicecatalog.k8s.io/backup";

/// On a Deployment that runs this project's controller, and not the Go one.
const OBEYS_HALT: &str = "servicecatalog.k8s.io/obeys-halt";

/// On a Deployment whose controller leaves half-restored objects alone.
const OBEYS_RESTORING: &str = "servicecatalog.k8s.io/obeys-restoring";

/// The controller-manager's Deployment. With no name there is none to scale.
#[derive(Clone, Default)]
pub struct Controller {
    pub namespace: String,
    pub name: String,
}

impl Controller {
    /// The Deployments in the catalog's namespace.
    pub fn deployments(&self) -> Collection {
        Collection::namespaced::<Deployment>(&self.namespace)
    }

    /// The Deployment, if there is one.
    pub(super) async fn find(&self, api: &RetryingClient) -> anyhow::Result<Option<Deployment>> {
        if self.name.is_empty() {
            Ok(None)
        } else {
            Ok(api.read(self.deployments().get(&self.name)).await?)
        }
    }

    /// Whether the Deployment is there.
    pub async fn exists(&self, api: &RetryingClient) -> anyhow::Result<bool> {
        Ok(self.find(api).await?.is_some())
    }

    /// Fails for a name that is not there: the real controller would then go on running.
    pub async fn check(&self, api: &RetryingClient) -> anyhow::Result<()> {
        ensure!(
            self.name.is_empty() || self.exists(api).await?,
            "there is no Deployment {}/{}; give an empty name if no controller runs",
            self.namespace,
            self.name
        );
        Ok(())
    }

    /// Whether it waits for this backup to be restored. Fails if it waits for another, which may
    /// hold the only copy of the catalog.
    pub async fn waits_for(
        &self,
        api: &RetryingClient,
        backup: Option<&str>,
    ) -> anyhow::Result<bool> {
        let noted = self
            .find(api)
            .await?
            .and_then(|deployment| deployment.metadata.annotations?.remove(BACKUP));
        let Some(awaited) = halt::awaited_backup(api).await?.or(noted) else { return Ok(false) };
        ensure!(
            backup == Some(&awaited),
            "a migration is under way with the backup whose id is {awaited}, which is not in this \
             folder. Use its folder (chart: migration.existingClaim) or, if it is lost, remove the \
             annotation {BACKUP} from Deployment {} and {HALT_ANNOTATION} from CRD {}",
            self.name,
            Kind::INSTANCE.crd_name()
        );
        Ok(true)
    }

    /// Whether it is known to obey the halt mark.
    pub async fn obeys_halt(&self, api: &RetryingClient) -> anyhow::Result<bool> {
        self.declares(api, OBEYS_HALT).await
    }

    /// Whether it may go on running beside half-restored objects.
    pub async fn obeys_restoring(&self, api: &RetryingClient) -> anyhow::Result<bool> {
        self.declares(api, OBEYS_RESTORING).await
    }

    async fn declares(&self, api: &RetryingClient, annotation: &str) -> anyhow::Result<bool> {
        let deployment = self.find(api).await?;
        Ok(deployment.is_none_or(|deployment| deployment.annotations().contains_key(annotation)))
    }

    /// Notes that it must not run until this backup is restored.
    pub async fn hold_for(&self, api: &RetryingClient, backup: &str) -> anyhow::Result<()> {
        halt::until_restored(api, backup).await?;
        if self.name.is_empty() {
            Ok(())
        } else {
            self.patch(api, json!({"metadata": {"annotations": {BACKUP: backup}}})).await
        }
    }

    /// Scales it to zero, and waits until its pods are gone.
    pub async fn stop(&self, api: &RetryingClient) -> anyhow::Result<()> {
        let Some(deployment) = self.find(api).await? else { return Ok(()) };
        let spec = deployment.spec.clone().unwrap_or_default();
        let replicas =
            spec.replicas.filter(|&count| count > 0).or(remembered(&deployment)).unwrap_or(0);
        // One write changes the count and notes the old one, so no kill can come between.
        let metadata = json!({"annotations": {REPLICAS: replicas.to_string()}});
        self.patch(api, json!({"metadata": metadata, "spec": {"replicas": 0}})).await?;
        let running = ListParams::default()
            .labels_from(&Selector::try_from(spec.selector)?)
            .fields("status.phase!=Failed,status.phase!=Succeeded");
        let pods = Collection::namespaced::<Pod>(&self.namespace);
        let gone = async || {
            let mut count = 0;
            api.list(pods.matching(running.clone()), |_| count += 1).await?;
            ensure!(count == 0, "{count} of the controller's pods have not ended");
            Ok(())
        };
        progress::wait_until(api.timeout, gone).await.context("cannot stop the controller")
    }

    /// Fails if something, such as a GitOps tool, has scaled it up again.
    pub async fn check_stopped(&self, api: &RetryingClient) -> anyhow::Result<()> {
        let replicas = self.find(api).await?.and_then(|deployment| deployment.spec?.replicas);
        ensure!(
            replicas.unwrap_or(0) == 0,
            "something has started the controller again; suspend whatever manages its Deployment"
        );
        Ok(())
    }

    /// Gives it these replicas or else, if we stopped it, those that it had. Returns how many.
    pub async fn start(
        &self,
        api: &RetryingClient,
        replicas: Option<i32>,
    ) -> anyhow::Result<Option<i32>> {
        halt::lift(api).await?;
        let Some(deployment) = self.find(api).await? else { return Ok(None) };
        let replicas = replicas.or(remembered(&deployment));
        let mut patch = json!({"metadata": {"annotations": {REPLICAS: null, BACKUP: null}}});
        if replicas.is_some() {
            patch["spec"] = json!({"replicas": replicas});
        }
        if replicas.is_some() || deployment.annotations().contains_key(BACKUP) {
            self.patch(api, patch).await?;
        }
        Ok(replicas)
    }

    /// Makes sure, with a dry run, that it can be halted and scaled.
    pub async fn check_permissions(&self, api: &RetryingClient) -> anyhow::Result<()> {
        halt::check_permissions(api).await?;
        if self.name.is_empty() {
            return Ok(());
        }
        let dry_run = self.deployments().dry_run().merge_patch(&self.name, &json!({}));
        api.send(dry_run).await.context("cannot scale the controller")
    }

    async fn patch(&self, api: &RetryingClient, patch: Value) -> anyhow::Result<()> {
        let deployments = self.deployments();
        let call = deployments.merge_patch(&self.name, &patch);
        let scaled: Deployment = api.write(call).await.context("cannot scale the controller")?;
        if let Some(disown) = deployments.disown(&scaled.metadata) {
            drop(api.send(disown).await);
        }
        Ok(())
    }
}

fn remembered(deployment: &Deployment) -> Option<i32> {
    deployment.metadata.annotations.as_ref()?.get(REPLICAS)?.parse().ok()
}
