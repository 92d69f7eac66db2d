//! A webhook configuration that stops every write to the catalog, by calling nothing that exists.

use anyhow::Context;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    api::{GROUP, Kind},
    k8s::{RetryingClient, VALIDATING_CONFIGURATIONS, Write, optional, with_query},
};

/// The configuration's name, which is the original's.
pub const NAME: &str = "service-catalog-migration-blocker";

fn url() -> String {
    format!("{VALIDATING_CONFIGURATIONS}/{NAME}")
}

/// Blocks writes, those to subresources included.
pub async fn deploy(api: &RetryingClient) -> anyhow::Result<()> {
    let resources: Vec<_> = Kind::ALL
        .iter()
        .flat_map(|kind| [kind.plural().to_owned(), format!("{}/*", kind.plural())])
        .collect();
    // Kubernetes refuses a resource beside its own wildcard in one rule.
    let rules: Vec<_> = resources.iter().map(|resource| json!({"apiGroups": [GROUP], "apiVersions": ["*"], "resources": [resource], "operations": ["CREATE", "UPDATE", "DELETE"]})).collect();
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": NAME},
        "webhooks": [{
            // A refused user sees this name.
            "name": format!("writes-are-blocked-for-a-migration.{GROUP}"),
            "admissionReviewVersions": ["v1", "v1beta1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "timeoutSeconds": 1,
            "clientConfig": {"service": {"namespace": "kube-system", "name": NAME}},
            "rules": rules,
        }],
    });
    let url = with_query(&url(), &[("fieldManager", "service-catalog"), ("force", "true")]);
    api.write::<IgnoredAny>(Write::Apply, &url, &configuration)
        .await
        .context("cannot block writes")
        .map(drop)
}

/// Lets writes through again.
pub async fn undeploy(api: &RetryingClient) -> anyhow::Result<()> {
    let deleted = optional(api.write::<IgnoredAny>(Write::Delete, &url(), &json!({})).await);
    deleted.context("writes are still blocked; run --action undeploy-blocker").map(drop)
}

/// Whether writes are blocked.
pub async fn is_deployed(api: &RetryingClient) -> anyhow::Result<bool> {
    Ok(api.get::<IgnoredAny>(&url()).await?.is_some())
}
