//! Finding the installed catalog. A tenant can label anything, so the search starts at the webhook
//! configuration, which only the cluster's administrators can write.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration, apps::v1::Deployment,
};
use kube::ResourceExt;

use crate::{
    admission::routes::Route,
    k8s::{Collection, RetryingClient},
};

/// The namespace of the Service that the catalog's webhooks are registered with.
pub async fn namespace(api: &RetryingClient) -> anyhow::Result<String> {
    let mut found = BTreeSet::new();
    let pages = Collection::cluster::<ValidatingWebhookConfiguration>().all();
    let listed = api.list(pages, |json| {
        let configuration: ValidatingWebhookConfiguration =
            serde_json::from_str(json.get()).unwrap_or_default();
        let webhooks = configuration.webhooks.into_iter().flatten();
        let services = webhooks.filter_map(|webhook| webhook.client_config.service);
        let ours =
            services.filter(|service| Route::all().any(|route| Some(route.path()) == service.path));
        found.extend(ours.map(|service| service.namespace));
    });
    let only = listed.await.map_err(Into::into).and_then(|()| only_one(found));
    only.context("pass --service-catalog-namespace, since the catalog's webhooks do not show it")
}

/// The name of the Deployment that runs the controller-manager.
pub async fn controller(api: &RetryingClient, namespace: &str) -> anyhow::Result<String> {
    let mut found = BTreeSet::new();
    let listed = api.list(Collection::namespaced::<Deployment>(namespace).all(), |json| {
        let deployment: Deployment = serde_json::from_str(json.get()).unwrap_or_default();
        let name = deployment.name_any();
        found.extend(controller_arguments(deployment).map(|_| name));
    });
    listed.await.map_err(Into::into).and_then(|()| only_one(found)).with_context(|| {
        format!(
            "pass --controller-manager-deployment (\"\" if none runs), since namespace {namespace} \
             does not show the controller"
        )
    })
}

/// The arguments of the controller-manager, if the Deployment runs one.
pub fn controller_arguments(deployment: Deployment) -> Option<Vec<String>> {
    let containers = deployment.spec?.template.spec?.containers;
    let mut arguments = containers.into_iter().filter_map(|container| container.args);
    arguments.find(|arguments| arguments.first().is_some_and(|first| first == "controller-manager"))
}

fn only_one(found: BTreeSet<String>) -> anyhow::Result<String> {
    match &Vec::from_iter(found)[..] {
        [only] => Ok(only.clone()),
        [] => bail!("none was found"),
        several => bail!("there are several: {}", several.join(", ")),
    }
}
