//! A webhook configuration that stops every write to the catalog, by calling a Service that does
//! not exist.

use anyhow::Context;
use k8s_openapi::api::admissionregistration::v1::{
    RuleWithOperations, ServiceReference, ValidatingWebhook, ValidatingWebhookConfiguration,
    WebhookClientConfig,
};
use kube::api::ObjectMeta;

use crate::{
    api::{GROUP, Kind},
    k8s::{Collection, RetryingClient, optional},
};

/// The configuration's name, which is the original's.
const NAME: &str = "service-catalog-migration-blocker";

fn collection() -> Collection {
    Collection::cluster::<ValidatingWebhookConfiguration>()
}

fn configuration() -> ValidatingWebhookConfiguration {
    let strings = |texts: &[&str]| texts.iter().map(|&text| text.to_owned()).collect::<Vec<_>>();
    // Kubernetes refuses a resource beside its own wildcard in one rule.
    let resources = Kind::ALL
        .iter()
        .flat_map(|kind| [kind.plural().to_owned(), format!("{}/*", kind.plural())]);
    let rules = resources.map(|resource| RuleWithOperations {
        api_groups: Some(strings(&[GROUP])),
        api_versions: Some(strings(&["*"])),
        resources: Some(vec![resource]),
        operations: Some(strings(&["CREATE", "UPDATE", "DELETE"])),
        scope: None,
    });
    let service = ServiceReference {
        namespace: "kube-system".into(),
        name: NAME.into(),
        ..ServiceReference::default()
    };
    let webhook = ValidatingWebhook {
        // A user whose write is blocked sees this name in the error.
        name: format!("writes-are-blocked-for-a-migration.{GROUP}"),
        admission_review_versions: strings(&["v1", "v1beta1"]),
        side_effects: "None".into(),
        failure_policy: Some("Fail".into()),
        timeout_seconds: Some(1),
        client_config: WebhookClientConfig {
            service: Some(service),
            ..WebhookClientConfig::default()
        },
        rules: Some(rules.collect()),
        ..ValidatingWebhook::default()
    };
    let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
    ValidatingWebhookConfiguration { metadata, webhooks: Some(vec![webhook]) }
}

/// Makes sure, with dry runs, that writes can be both blocked and let through again.
pub async fn check_permissions(api: &RetryingClient) -> anyhow::Result<()> {
    let dry_run = collection().dry_run();
    api.send(dry_run.force_apply(NAME, &configuration())).await.context("cannot block writes")?;
    optional(api.send(dry_run.delete(NAME, None)).await)
        .context("could block writes, but not unblock them")?;
    Ok(())
}

/// Blocks writes, those to subresources included.
pub async fn deploy(api: &RetryingClient) -> anyhow::Result<()> {
    api.send(collection().force_apply(NAME, &configuration())).await.context("cannot block writes")
}

/// Lets writes through again.
pub async fn undeploy(api: &RetryingClient) -> anyhow::Result<()> {
    let deleted = optional(api.send(collection().delete(NAME, None)).await);
    deleted
        .context("writes may still be blocked; run migration --action undeploy-blocker")
        .map(drop)
}

/// Whether writes are blocked.
pub async fn is_deployed(api: &RetryingClient) -> anyhow::Result<bool> {
    Ok(api.exists(collection().get(NAME)).await?)
}
