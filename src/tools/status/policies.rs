//! Whether each CatalogPolicy is valid, still names what the catalog has, and protects what it should.

use kube::ResourceExt;
use serde_json::value::RawValue;

use super::{Verdict, components::Found};
use crate::{
    admission::{self, index::Index},
    api::{AnyKind, Scope, StoredObject, Tier},
    k8s::{Collection, RetryingClient, optional},
    syntax::Quoted,
    tools::unprotected,
};

/// An empty namespace is every one.
pub async fn check(api: &RetryingClient, namespace: &str) -> Found {
    let mut policies: Vec<Box<RawValue>> = Vec::new();
    let all = Collection::any(AnyKind::Policy, "").all();
    if optional(api.list(all, |json| policies.push(json.to_owned())).await)?.is_none() {
        let detail =
            "the cluster serves none, so every namespace may order everything; run helm upgrade";
        return Ok((Verdict::Problem, detail.into()));
    }
    if policies.is_empty() {
        return Ok((Verdict::Ok, "there is none".into()));
    }
    let mut index = Index::default();
    for kind in Scope::BOTH.into_iter().flat_map(|scope| Tier::BOTH.map(|tier| tier.kind(scope))) {
        let all = Collection::catalog(kind, "").all();
        optional(api.list(all, |json| index.insert(kind, json)).await)?;
    }
    policies.iter().for_each(|policy| index.insert(AnyKind::Policy, policy));
    let unprotected = unprotected::find(api, &index, namespace).await?;
    let unprotected =
        unprotected.iter().map(|key| format!("{key} should be protected, and is not")).collect();
    let mut invalid = Vec::new();
    let mut unmatched = Vec::new();
    for policy in &policies {
        let name = StoredObject::metadata_of(policy).unwrap_or_default().name_any();
        let name = Quoted(&name);
        let findings = admission::check_policy(&index, policy);
        invalid.extend(
            findings.denials.first().map(|denial| format!("{name} is not valid: {denial}")),
        );
        unmatched.extend(findings.warnings.iter().map(|warning| format!("{name}: {warning}")));
    }
    Ok(match &[invalid, unprotected, unmatched].concat()[..] {
        [] => (Verdict::Ok, "all are valid, and their names match the catalog".into()),
        [only] => (Verdict::Problem, only.clone()),
        [first, more @ ..] => {
            (Verdict::Problem, format!("{first}; audit lists {} more", more.len()))
        }
    })
}
