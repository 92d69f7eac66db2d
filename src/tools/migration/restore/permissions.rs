//! Whether the user may do everything that a restore does.

use std::collections::BTreeSet;

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};

use super::{Mode, Options, Restore};
use crate::{
    api::{GROUP, Kind, PERMISSIONS_GROUP},
    k8s::{Collection, RetryingClient},
    tools::migration::{
        archive::{Archive, Item},
        halt,
    },
};

impl Restore<'_> {
    /// Reports each permission that is missing.
    pub async fn check_permissions(&mut self, pending: &[&Item]) -> anyhow::Result<()> {
        let Self { api, archive, options, .. } = *self;
        for rule in needed(archive, pending, options) {
            for verb in rule.verbs {
                if !is_allowed(api, verb, rule).await? {
                    let resource = [rule.resource, rule.subresource].join("/");
                    let place = if rule.namespace.is_empty() { "cluster-wide" } else { "in " };
                    let denied = format!(
                        "you may not {verb} {} {place}{}",
                        resource.trim_end_matches('/'),
                        rule.namespace
                    );
                    self.report.error("permissions", denied);
                }
            }
        }
        halt::check_permissions(api)
            .await
            .unwrap_or_else(|error| self.report.error("permissions", error));
        Ok(())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rule<'r> {
    verbs: &'r [&'r str],
    group: &'r str,
    resource: &'r str,
    subresource: &'r str,
    /// Empty for every namespace.
    namespace: &'r str,
}

fn needed<'r>(archive: &Archive, pending: &[&Item], options: &'r Options) -> BTreeSet<Rule<'r>> {
    let controller = &options.controller;
    let anywhere = Rule::default();
    let at_home = Rule { namespace: &controller.namespace, ..anywhere };
    let mut rules =
        BTreeSet::from([Rule { verbs: &["create", "patch"], resource: "configmaps", ..at_home }]);
    if options.mode == Mode::Undelete {
        rules.insert(Rule { verbs: &["delete"], resource: "configmaps", ..at_home });
    }
    if !controller.name.is_empty() {
        rules.insert(Rule { verbs: &["patch"], group: "apps", resource: "deployments", ..at_home });
        rules.insert(Rule { verbs: &["list"], resource: "pods", ..at_home });
    }
    for kind in pending.iter().map(|item| item.key.kind) {
        let of_kind = Rule { group: GROUP, resource: kind.plural(), ..anywhere };
        rules.insert(Rule { verbs: &["get", "create", "patch", "delete"], ..of_kind });
        rules.insert(Rule { verbs: &["update"], subresource: "status", ..of_kind });
        if kind.is_instance_or_binding() {
            let restores = Rule { group: PERMISSIONS_GROUP, resource: "restores", ..anywhere };
            rules.insert(Rule { verbs: &["create"], ..restores });
        }
    }
    if archive.items.iter().any(|item| item.key.kind == Kind::BINDING) {
        rules.insert(Rule { verbs: &["get", "patch"], resource: "secrets", ..anywhere });
    }
    rules
}

async fn is_allowed(api: &RetryingClient, verb: &str, rule: Rule<'_>) -> anyhow::Result<bool> {
    let attributes = ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(rule.group.into()),
        resource: Some(rule.resource.into()),
        subresource: Some(rule.subresource.into()),
        namespace: Some(rule.namespace.into()),
        ..ResourceAttributes::default()
    };
    let spec = SelfSubjectAccessReviewSpec {
        resource_attributes: Some(attributes),
        non_resource_attributes: None,
    };
    let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
    let answer: SelfSubjectAccessReview =
        api.write(Collection::cluster::<SelfSubjectAccessReview>().create(&review)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
