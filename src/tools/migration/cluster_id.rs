//! The ID by which brokers know a cluster. The controller keeps it in a ConfigMap.
//!
//! Anyone can make a ConfigMap of that name, so it is never searched for: its place is what the
//! controller has been told.

use std::fmt::{self, Display, Formatter};

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use super::{Controller, release};
use crate::k8s::{Collection, RetryingClient};

const KEY: &str = "id";

/// What the operator has said about the ConfigMap's place.
#[derive(Clone, Default)]
pub struct Given {
    pub namespace: Option<String>,
    pub name: Option<String>,
}

/// Where the ConfigMap is.
pub struct Place {
    namespace: String,
    name: String,
}

impl Place {
    /// What is not given comes from the controller's arguments or, if those cannot be read, is as the
    /// chart has it.
    pub async fn find(
        api: &RetryingClient,
        given: &Given,
        controller: &Controller,
    ) -> anyhow::Result<Self> {
        let home = Some(&controller.namespace)
            .filter(|name| !name.is_empty())
            .or(given.namespace.as_ref());
        let home =
            home.context("the catalog's namespace is not known; pass --service-catalog-namespace")?;
        let name = match &*controller.name {
            "" => release::controller(api, home).await.unwrap_or_default(),
            name => name.into(),
        };
        let controller = Controller { namespace: home.clone(), name };
        let deployment = controller.find(api).await.ok().flatten();
        let arguments = deployment.and_then(release::controller_arguments);
        let flag = |name, default| Some(value_of(arguments.as_ref()?, name).unwrap_or(default));
        let namespace = flag("--cluster-id-configmap-namespace", "default").unwrap_or(home);
        let name = flag("--cluster-id-configmap-name", "cluster-info").unwrap_or("cluster-info");
        Ok(Self {
            namespace: given.namespace.clone().unwrap_or_else(|| namespace.into()),
            name: given.name.clone().unwrap_or_else(|| name.into()),
        })
    }

    /// The ID, if there is one.
    pub async fn read(&self, api: &RetryingClient) -> anyhow::Result<Option<String>> {
        let map = api.read::<ConfigMap>(self.config_maps().get(&self.name)).await;
        let map = map.with_context(|| format!("cannot read {self}"))?;
        Ok(map.and_then(|map| map.data?.remove(KEY)))
    }

    pub async fn write(&self, api: &RetryingClient, id: &str) -> anyhow::Result<()> {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.name}, "data": {KEY: id}});
        let written = api.send(self.config_maps().force_apply(&self.name, &map)).await;
        written.with_context(|| format!("cannot write {self}"))
    }

    fn config_maps(&self) -> Collection {
        Collection::namespaced::<ConfigMap>(&self.namespace)
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "ConfigMap {}/{}", self.namespace, self.name)
    }
}

/// The last value of a flag, given as `--flag=value` or as `--flag value`.
fn value_of<'a>(arguments: &'a [String], flag: &str) -> Option<&'a str> {
    let words: Vec<_> = arguments.iter().flat_map(|argument| argument.splitn(2, '=')).collect();
    words.windows(2).rfind(|pair| pair[0] == flag).map(|pair| pair[1])
}

#[cfg(test)]
mod tests {
    use super::value_of;

    #[test]
    fn the_last_value_of_a_flag_counts_in_either_spelling() {
        for (line, wanted) in
            [("--a=1 --a 2", Some("2")), ("--a 1 --a=x=y", Some("x=y")), ("--ab=1 --a", None)]
        {
            let arguments: Vec<_> = line.split(' ').map(String::from).collect();
            assert_eq!(value_of(&arguments, "--a"), wanted, "{line}");
        }
    }
}
