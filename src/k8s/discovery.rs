//! Finding out which resources the API server has.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use kube::api::ApiResource;

use super::{Call, Error, RetryingClient};
use crate::syntax::Name;

/// A resource that is served.
pub struct Discovered {
    pub api: ApiResource,
    pub is_namespaced: bool,
}

impl RetryingClient {
    /// The resources of an `apiVersion`, without subresources. None if it is not served.
    pub async fn resources_in(&self, api_version: &str) -> Result<Vec<Discovered>, Error> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        // It may come from a tenant's owner reference, and becomes part of a URL.
        if !(group.is_empty() || Name::Subdomain.fits(group)) || !Name::DnsLabel.fits(version) {
            return Ok(Vec::new());
        }
        let path = if group.is_empty() {
            format!("/api/{version}")
        } else {
            format!("/apis/{group}/{version}")
        };
        let listed: APIResourceList = self.read(Call::get(&path)).await?.unwrap_or_default();
        let resources =
            listed.resources.into_iter().filter(|resource| !resource.name.contains('/'));
        let discovered = resources.map(|resource| Discovered {
            is_namespaced: resource.namespaced,
            api: ApiResource {
                group: group.into(),
                version: version.into(),
                api_version: api_version.into(),
                kind: resource.kind,
                plural: resource.name,
            },
        });
        Ok(discovered.collect())
    }

    /// The resource named `plural` or `plural.group`, in the most preferred version that has it.
    pub async fn resource_named(&self, name: &str) -> Result<Option<ApiResource>, Error> {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let mut api_versions = vec!["v1".to_owned()];
        if !group.is_empty() {
            let group: APIGroup =
                self.read(Call::get(&format!("/apis/{group}"))).await?.unwrap_or_default();
            let versions = group.preferred_version.into_iter().chain(group.versions);
            api_versions = versions.map(|version| version.group_version).collect();
        }
        for api_version in api_versions {
            let mut resources = self.resources_in(&api_version).await?.into_iter();
            if let Some(found) = resources.find(|resource| resource.api.plural == plural) {
                return Ok(Some(found.api));
            }
        }
        Ok(None)
    }
}
