//! Judging a stored object as if its recorded requester created it today.

use kube::{ResourceExt, api::ObjectMeta};
use serde_json::value::RawValue;

use super::Audit;
use crate::{
    admission::{
        self, Cause, Context, Findings, Outcome, Write,
        routes::{Phase, Route},
        rules::{
            Entropy, Settings,
            facts::{self, Facts},
        },
    },
    api::{
        Fields, Kind, LAST_APPLIED_ANNOTATION, ManagedFields, SCOPES_AND_TIERS, StoredObject,
        UserInfo, conversion::Version,
    },
    syntax::{Path, Quoted, json::Tree},
    tools::check::shape,
};

impl Audit<'_> {
    pub(super) async fn judge(
        &self,
        kind: Kind,
        object: &StoredObject,
        json: &RawValue,
    ) -> Findings {
        // No rule keeps an object from going.
        if object.is_deleting() {
            return Findings::default();
        }
        let user: UserInfo = object.spec.get("userInfo").unwrap_or_default();
        let new = as_new(kind, object).to_json();
        let settings =
            Settings { parameter_schema: self.options.parameter_schema, ..Settings::default() };
        let rules = |facts: &Facts<'_>| {
            let route = Route { kind, phase: Phase::Validate };
            let context =
                Context { route, settings: &settings, facts, entropy: Entropy::default() };
            admission::judge(
                context,
                Write { version: Version::V1beta1, new: &new, old: None, user: &user },
            )
        };
        let fetch = |needs, _: &Outcome| self.lookups.answer(needs, &user);
        let mut findings =
            match facts::with_lookups(&self.index, &self.lookups.schemas, rules, fetch).await {
                Outcome::Judged { findings, .. } => findings,
                Outcome::Refused(_) => {
                    let mut findings = Findings::default();
                    findings.deny("spec", Cause::WrongType, "cannot be read");
                    findings
                }
            };
        // `ownership` reports shared IDs and Secrets, with the names that the rules must keep to
        // themselves. That a binding's instance is being deleted is no fault of the binding.
        findings.denials.retain(|denial| match denial.reason {
            Cause::Duplicate => denial.path != Path::spec("externalID"),
            Cause::Forbidden => denial.path != Path::spec("instanceRef"),
            _ => true,
        });
        findings.warnings.retain(|warning| warning.path != Path::spec("secretName"));

        if has_chosen_id(kind, object) && self.lookups.may_choose_id(&user).await == Some(false) {
            let message = format!(
                "user {} chose this ID, and could not create the object again; leave the ID out of the \
                 manifest, or bind the ClusterRole servicecatalog.k8s.io:choose-external-id",
                Quoted(&user.username)
            );
            findings.deny("spec.externalID", Cause::Forbidden, message);
        }
        let fields = shape::check_fields(
            shape::schema(kind.into(), Version::V1beta1),
            Tree::new(json).root(),
        );
        for field in fields
            .into_iter()
            .filter(|field| field.reason == Cause::UnknownField && field.path.is_under(&["spec"]))
        {
            findings.warn(field.path, format!("the CRD drops this {}", field.message));
        }
        findings
    }
}

/// The object without what the API server and the controller have added.
fn as_new(kind: Kind, object: &StoredObject) -> StoredObject {
    let metadata = ObjectMeta {
        name: object.metadata.name.clone(),
        namespace: object.metadata.namespace.clone(),
        generation: Some(1),
        ..ObjectMeta::default()
    };
    let mut spec = object.spec.clone();
    if kind == Kind::INSTANCE {
        for (scope, tier) in SCOPES_AND_TIERS {
            spec.0.remove(scope.ref_field(tier));
        }
    }
    StoredObject { metadata, spec, ..StoredObject::new(kind) }
}

/// Nothing records who made an ID. It was chosen if it is no UUID, or if a manifest had it.
fn has_chosen_id(kind: Kind, object: &StoredObject) -> bool {
    let id = object.external_id();
    if !kind.is_instance_or_binding() || id.is_empty() {
        return false;
    }
    let applied = object.annotations().get(LAST_APPLIED_ANNOTATION);
    let applied = applied.and_then(|json| serde_json::from_str::<StoredObject>(json).ok());
    // Go clients such as svcat send an empty ID, which makes them its manager too.
    let has_set_it = |entry: ManagedFields<'_>| {
        let applies_manifests = entry.operation == "Apply"
            || ["kubectl", "helm", "argocd"].iter().any(|tool| entry.manager.starts_with(tool));
        let fields = entry.fields.get().and_then(|json| serde_json::from_str(json.get()).ok());
        let spec = fields.and_then(|fields: Fields| fields.get::<Fields>("f:spec"));
        applies_manifests && spec.is_some_and(|spec| spec.0.contains_key("f:externalID"))
    };
    uuid::Uuid::try_parse(&id).is_err()
        || applied.is_some_and(|applied| !applied.external_id().is_empty())
        || object
            .managed_fields
            .iter()
            .filter_map(|entry| serde_json::from_str(entry.get()).ok())
            .any(has_set_it)
}
