//! Stopping and starting the controller-manager.

use anyhow::{Context, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::core::Selector;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::k8s::{RetryingClient, Write, with_query};

/// On a Deployment that we have stopped: how many replicas it had.
const REPLICAS: &str = "migration.servicecatalog.k8s.io/replicas";

/// And the ID of the backup that must be restored before it may run again.
const BACKUP: &str = "migration.servicecatalog.k8s.io/backup";

const MANAGER: &str = "service-catalog-migration";

/// The controller-manager's Deployment. With no name there is none, and nothing is done.
#[derive(Clone, Default)]
pub struct Controller {
    pub namespace: String,
    pub name: String,
}

impl Controller {
    /// The URL of a Deployment in the catalog's namespace.
    pub fn deployment_url(&self, name: &str) -> String {
        format!("/apis/apps/v1/namespaces/{}/deployments/{name}", self.namespace)
    }

    async fn find(&self, api: &RetryingClient) -> anyhow::Result<Option<Deployment>> {
        if self.name.is_empty() {
            Ok(None)
        } else {
            Ok(api.get(&self.deployment_url(&self.name)).await?)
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
        let Some(awaited) = self
            .find(api)
            .await?
            .and_then(|deployment| deployment.metadata.annotations?.remove(BACKUP))
        else {
            return Ok(false);
        };
        ensure!(
            backup == Some(&awaited),
            "a migration is under way with the backup whose id is {awaited}, which is not in this folder. Use its folder \
             (chart: migration.existingClaim) or, if it is lost, remove the annotation {BACKUP} from Deployment {}",
            self.name
        );
        Ok(true)
    }

    /// Notes that it must not run until this backup is restored.
    pub async fn hold_for(&self, api: &RetryingClient, backup: &str) -> anyhow::Result<()> {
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
        self.patch(api, json!({"metadata": {"annotations": {REPLICAS: replicas.to_string()}}, "spec": {"replicas": 0}})).await?;
        let selector = Selector::try_from(spec.selector)?.to_string();
        let pods = format!("/api/v1/namespaces/{}/pods", self.namespace);
        let pods = with_query(
            &pods,
            &[
                ("labelSelector", &selector),
                ("fieldSelector", "status.phase!=Failed,status.phase!=Succeeded"),
            ],
        );
        let gone = async || {
            let mut count = 0;
            api.list(&pods, |_| count += 1).await?;
            ensure!(count == 0, "{count} of the controller's pods have not ended");
            Ok(())
        };
        api.wait(gone).await.context("cannot stop the controller")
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
        let replicas =
            self.find(api).await?.and_then(|deployment| replicas.or(remembered(&deployment)));
        if replicas.is_some() {
            self.patch(api, json!({"metadata": {"annotations": {REPLICAS: null, BACKUP: null}}, "spec": {"replicas": replicas}})).await?;
        }
        Ok(replicas)
    }

    async fn patch(&self, api: &RetryingClient, patch: Value) -> anyhow::Result<()> {
        let url = with_query(&self.deployment_url(&self.name), &[("fieldManager", MANAGER)]);
        let scaled: Deployment = api
            .write(Write::MergePatch, &url, &patch)
            .await
            .context("cannot scale the controller")?;
        // As the field's manager we would be in conflict with Helm's next server-side apply.
        let mut managers = scaled.metadata.managed_fields.iter().flatten();
        if let Some(index) = managers.position(|entry| entry.manager.as_deref() == Some(MANAGER)) {
            let path = format!("/metadata/managedFields/{index}");
            let disown = json!([{"op": "test", "path": format!("{path}/manager"), "value": MANAGER}, {"op": "remove", "path": path}]);
            drop(api.write::<IgnoredAny>(Write::JsonPatch, &url, &disown).await);
        }
        Ok(())
    }
}

fn remembered(deployment: &Deployment) -> Option<i32> {
    deployment.metadata.annotations.as_ref()?.get(REPLICAS)?.parse().ok()
}
