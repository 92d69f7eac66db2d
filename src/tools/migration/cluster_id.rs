//! The ID by which brokers know a cluster. The controller keeps it in a ConfigMap.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use serde_json::json;

use crate::k8s::{Collection, RetryingClient};

pub const NAME: &str = "cluster-info";
const KEY: &str = "id";

/// The ID in a namespace or, with an empty one, the only ID in any. `None` also if it cannot be read,
/// since a backup is worth having without it.
pub async fn read(api: &RetryingClient, namespace: &str) -> Option<String> {
    let maps = Collection::namespaced::<ConfigMap>(namespace);
    let mut found: Vec<ConfigMap> = Vec::new();
    if namespace.is_empty() {
        let named = maps.matching(ListParams::default().fields(&format!("metadata.name={NAME}")));
        api.list(named, |json| found.extend(serde_json::from_str(json.get()).ok())).await.ok()?;
    } else {
        found.extend(api.read(maps.get(NAME)).await.ok()?);
    }
    let mut ids = found.into_iter().filter_map(|map| map.data?.remove(KEY));
    ids.next().filter(|_| ids.next().is_none())
}

pub async fn write(api: &RetryingClient, namespace: &str, id: &str) -> anyhow::Result<()> {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": {KEY: id}});
    Ok(api.send(Collection::namespaced::<ConfigMap>(namespace).force_apply(NAME, &map)).await?)
}
