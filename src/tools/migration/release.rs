//! Finding the installed catalog. A tenant can label anything, so the search starts at the webhook
//! configuration, which only the cluster's administrators can write.

use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration, apps::v1::Deployment,
};
use kube::ResourceExt;

use super::Controller;
use crate::{
    admission::routes::Route,
    k8s::{Collection, RetryingClient},
};

/// The controller, as far as it is given or can be found. Each name that cannot is empty.
pub async fn find(
    api: &RetryingClient,
    namespace: Option<String>,
    name: Option<String>,
) -> Controller {
    let namespace = match namespace {
        Some(namespace) => namespace,
        None => webhooks_namespace(api).await.unwrap_or_default(),
    };
    let mut controller = Controller { namespace, name: name.clone().unwrap_or_default() };
    if name.is_none() && !controller.namespace.is_empty() {
        let mut names = Vec::new();
        let listed = api.list(controller.deployments().all(), |json| {
            let deployment: Deployment = serde_json::from_str(json.get()).unwrap_or_default();
            let name = deployment.name_any();
            names.extend(controller_arguments(deployment).map(|_| name));
        });
        if let (Ok(()), [only]) = (listed.await, &names[..]) {
            controller.name.clone_from(only);
        }
    }
    controller
}

/// The arguments of the controller-manager, if the Deployment runs one.
pub fn controller_arguments(deployment: Deployment) -> Option<Vec<String>> {
    let containers = deployment.spec?.template.spec?.containers;
    let mut arguments = containers.into_iter().filter_map(|container| container.args);
    arguments.find(|arguments| arguments.first().is_some_and(|first| first == "controller-manager"))
}

/// The namespace of the Service that the catalog's webhooks are registered with.
async fn webhooks_namespace(api: &RetryingClient) -> Option<String> {
    let mut found = None;
    let pages = Collection::cluster::<ValidatingWebhookConfiguration>().all();
    let listed = api.list(pages, |json| {
        let configuration: ValidatingWebhookConfiguration =
            serde_json::from_str(json.get()).unwrap_or_default();
        let webhooks = configuration.webhooks.into_iter().flatten();
        let mut services = webhooks.filter_map(|webhook| webhook.client_config.service);
        let ours =
            services.find(|service| Route::all().any(|route| Some(route.path()) == service.path));
        found = found.take().or(ours.map(|service| service.namespace));
    });
    listed.await.ok().and(found)
}
