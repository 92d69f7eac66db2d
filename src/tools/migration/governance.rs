//! Backing up and restoring the CatalogPolicies, and the namespace labels that they select on.

use std::collections::{BTreeMap, BTreeSet};

use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;

use super::archive::Governance;
use crate::{
    admission::{self, index::Index},
    api::{AnyKind, LAST_APPLIED_ANNOTATION, StoredObject, policy::PolicySpec},
    k8s::{Collection, Error, RetryingClient, optional},
    syntax::json,
    tools::report::Report,
};

/// The API server gives every namespace this label.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Reads what a backup is to hold.
pub async fn read(api: &RetryingClient) -> Result<Governance, Error> {
    let mut policies = Vec::new();
    let pages = Collection::any(AnyKind::Policy, "").all();
    optional(api.list(pages, |json| policies.extend(StoredObject::salvage(json))).await)?;
    policies.retain(|policy| !policy.is_deleting());
    let mut keys: BTreeSet<_> = policies.iter().flat_map(selected_keys).collect();
    keys.remove(NAME_LABEL);
    let mut namespaces = Vec::new();
    if !keys.is_empty() {
        let pages = Collection::any(AnyKind::Namespace, "").all().metadata_only();
        api.list(pages, |json| {
            let ObjectMeta { name, uid, mut labels, .. } =
                StoredObject::metadata_of(json).unwrap_or_default().metadata;
            labels.get_or_insert_default().retain(|key, _| keys.contains(key));
            let metadata = ObjectMeta { name, uid, labels, ..ObjectMeta::default() };
            let namespace = StoredObject { metadata, ..StoredObject::default() };
            namespaces.extend((!namespace.labels().is_empty()).then_some(namespace));
        })
        .await?;
    }
    Ok(Governance { policies, namespaces })
}

fn selected_keys(policy: &StoredObject) -> Vec<String> {
    let selector = policy.spec.view::<PolicySpec>().namespace_selector;
    let labels = selector.match_labels.0.keys().map(|key| key.to_string());
    labels.chain(selector.match_expressions.iter().map(|part| part.key.to_string())).collect()
}

/// What a cluster lacks of a backup's policies and labels. What it has is never changed.
#[derive(Default)]
pub struct Missing {
    policies: Vec<StoredObject>,
    /// By namespace.
    labels: BTreeMap<String, BTreeMap<String, String>>,
}

impl Missing {
    /// Compares the cluster with the backup, and tries each write with a dry run.
    pub async fn find(
        api: &RetryingClient,
        saved: &Governance,
        report: &mut Report,
    ) -> anyhow::Result<Self> {
        let mut missing = Self::default();
        for policy in &saved.policies {
            missing.look_for_policy(api, policy, report).await?;
        }
        for namespace in &saved.namespaces {
            missing.look_for_labels(api, namespace, report).await?;
        }
        missing.send(api, Collection::dry_run, report).await;
        Ok(missing)
    }

    async fn look_for_policy(
        &mut self,
        api: &RetryingClient,
        saved: &StoredObject,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let (kind, name) = (AnyKind::Policy.name(), saved.name_any());
        report.count(kind, "in backup", 1);
        let call = Collection::any(AnyKind::Policy, "").get(&name);
        let Some(live) = api.read::<StoredObject>(call).await? else {
            let ObjectMeta { name, labels, mut annotations, .. } = saved.metadata.clone();
            // The manifest in this annotation may have a null, which was not always refused.
            if !admission::check_policy(&Index::default(), &saved.to_json()).denials.is_empty() {
                annotations.get_or_insert_default().remove(LAST_APPLIED_ANNOTATION);
            }
            let metadata = ObjectMeta { name, labels, annotations, ..ObjectMeta::default() };
            self.policies.push(StoredObject {
                metadata,
                managed_fields: Vec::new(),
                ..saved.clone()
            });
            return Ok(());
        };
        report.count(kind, "already there", 1);
        let [saved, live] =
            [saved, &live].map(|policy| serde_json::value::to_raw_value(&policy.spec));
        if !json::same(&saved?, &live?) {
            report
                .note(format!("{kind}/{name}: it differs from the backup, and is left as it is."));
        }
        Ok(())
    }

    async fn look_for_labels(
        &mut self,
        api: &RetryingClient,
        saved: &StoredObject,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let name = saved.name_any();
        let call = Collection::any(AnyKind::Namespace, "").get_metadata(&name);
        let Some(live) = api.read::<StoredObject>(call).await? else {
            let labels = listed(saved.labels());
            report.note(format!(
                "Namespace/{name}: it is not here. Policies select on its labels {labels}."
            ));
            return Ok(());
        };
        for (key, value) in
            saved.labels().iter().filter(|(key, value)| live.labels().get(*key) != Some(value))
        {
            // A label is put back only on a namespace that was created anew, and that lacks it.
            if live.uid() == saved.uid() || live.labels().contains_key(key) {
                let note =
                    format!("the backup has its label {key}={value}, but it is left as it is");
                report.note_on(format!("Namespace/{name}"), note);
            } else {
                self.labels.entry(name.clone()).or_default().insert(key.clone(), value.clone());
            }
        }
        Ok(())
    }

    /// Says what is written, under this heading of the report's table.
    pub fn describe(&self, column: &'static str, report: &mut Report) {
        if !self.policies.is_empty() {
            report.count(AnyKind::Policy.name(), column, self.policies.len());
        }
        for (name, labels) in &self.labels {
            report.note(format!("Namespace/{name}: it gets {}, for the policies.", listed(labels)));
        }
    }

    /// Writes what is missing.
    pub async fn restore(&self, api: &RetryingClient, report: &mut Report) {
        self.send(api, |collection| collection, report).await;
    }

    /// The labels come first, so that no policy meets a namespace that lacks its own.
    async fn send(
        &self,
        api: &RetryingClient,
        mode: fn(Collection) -> Collection,
        report: &mut Report,
    ) {
        let [namespaces, policies] =
            [AnyKind::Namespace, AnyKind::Policy].map(|kind| mode(Collection::any(kind, "")));
        for (name, labels) in &self.labels {
            let call = namespaces.merge_patch(name, &json!({"metadata": {"labels": labels}}));
            api.send(call)
                .await
                .unwrap_or_else(|error| report.error(format!("Namespace/{name}"), error));
        }
        for policy in &self.policies {
            match api.send(policies.create(policy)).await {
                Err(error) if !error.is(http::StatusCode::CONFLICT) => {
                    report.error(format!("{}/{}", AnyKind::Policy.name(), policy.name_any()), error)
                }
                _ => {}
            }
        }
    }
}

fn listed(labels: &BTreeMap<String, String>) -> String {
    Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
}
