//! Under which IDs a call is made, and what it says about its place in the cluster.

use serde_json::json;

use super::{
    Draft, plans,
    route::{self, Route},
};
use crate::{
    api::{Reason, StoredObject, Text, UserInfo},
    osb::{Context, Target},
    reconcile::{cache::Refs, pass::Flow},
};

/// What to tell people about an object with no ID.
pub const NO_ID: &str = "it has no usable externalID, since it was written while no webhook was \
    registered. If it has had a service, restore it from a backup; otherwise create it again";

/// The instance that a call is about, or that its binding belongs to.
pub struct Subject<'a> {
    pub route: Route,
    pub instance: &'a StoredObject,
    pub plan_id: String,
}

/// Breaks off unless the object has an ID that can be sent.
pub fn check_id(draft: &mut Draft<'_>, object: &StoredObject) -> Flow<()> {
    if Target::is_usable_id(&object.external_id()) {
        return Ok(());
    }
    draft.wait_for_change(Reason::NotAdmitted, NO_ID)
}

impl<'a> Subject<'a> {
    /// For a poll or a deprovision of the instance itself.
    pub fn of_own_instance(draft: &mut Draft<'a>) -> Flow<Self> {
        let plan_id =
            plans::recorded_properties(draft).map(|properties| properties.plan_id().into());
        Self::of_existing(draft, draft.object, plan_id)
    }

    /// For any call about a binding of this instance.
    pub fn of_binding(draft: &mut Draft<'a>, instance: &'a StoredObject) -> Flow<Self> {
        check_id(draft, draft.object)?;
        Self::of_existing(draft, instance, plans::in_force(draft, instance))
    }

    /// As [`Self::of_binding`], but `None` where that would wait.
    pub fn if_reachable(draft: &Draft<'_>, instance: &'a StoredObject) -> Option<Self> {
        let class = draft.environment.index.offering(&Refs::of(instance)?.class)?;
        let has_ids =
            [draft.object, instance].iter().all(|one| Target::is_usable_id(&one.external_id()));
        let route = route::find(draft, instance, class).ok()?;
        has_ids.then(|| Self::on_route(draft, instance, route))
    }

    /// For an update of this instance, or for a bind to it.
    pub fn on_route(draft: &Draft<'_>, instance: &'a StoredObject, route: Route) -> Self {
        Self { route, instance, plan_id: plans::in_force(draft, instance).unwrap_or_default() }
    }

    fn of_existing(
        draft: &mut Draft<'a>,
        instance: &'a StoredObject,
        plan_id: Option<String>,
    ) -> Flow<Self> {
        check_id(draft, instance)?;
        let Some(plan_id) = plan_id else {
            let message = "the instance's plan is gone, and its status records none";
            return draft.wait_for_change(Reason::ReferencesNonexistentServicePlan, message);
        };
        let Some(refs) = Refs::of(instance) else {
            let message = "the instance has no class ref";
            return draft.wait_for_change(Reason::ReferencesNonexistentServiceClass, message);
        };
        let class = route::existing(draft, &refs.class)?;
        Ok(Self { route: route::through(draft, instance, class)?, instance, plan_id })
    }

    pub fn target(&self, draft: &Draft<'_>) -> Target {
        let settings = draft.environment.settings;
        let user: Option<UserInfo> = draft.object.spec.get("userInfo");
        let user = user.filter(|_| settings.originating_identity);
        let owned = |id: Text<'_>| id.0.into_owned();
        Target {
            instance_id: owned(self.instance.external_id()),
            binding_id: draft.pick(None, Some(draft.current_id())),
            service_id: self.route.service_id.to_string(),
            plan_id: self.plan_id.clone(),
            accepts_incomplete: draft.is_instance()
                || (settings.async_bindings && self.route.is_binding_retrievable),
            user: user.map(|UserInfo { username, uid, groups, extra }| {
                // The Open Service Broker API requires all four, even when they are empty.
                json!({"username": username, "uid": uid, "groups": groups, "extra": extra})
                    .to_string()
            }),
        }
    }

    /// The target for other credentials of the binding than those in its Secret.
    pub fn target_for(&self, draft: &Draft<'_>, id: &str) -> Target {
        Target { binding_id: Some(id.into()), ..self.target(draft) }
    }

    pub fn context(&self, draft: &mut Draft<'a>) -> Flow<Context<'a>> {
        match draft.facts.namespace_uid()? {
            Ok(namespace_uid) => Ok(Context {
                cluster_id: draft.environment.cluster_id,
                namespace: &draft.key.namespace,
                namespace_uid,
                instance_name: self.instance.metadata.name.as_deref().unwrap_or_default(),
            }),
            Err(why) => {
                let message = format!("cannot read the namespace: {why}");
                draft.check_later(Reason::ErrorFindingNamespaceForInstance, message)
            }
        }
    }
}
