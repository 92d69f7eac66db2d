//! Which broker to call about an instance or a binding, and under which IDs.

use std::sync::Arc;

use super::{
    binding,
    draft::Draft,
    records::{Broker, Entry, Refs},
    step::Flow,
};
use crate::{
    api::{
        BROKER_ANNOTATION, Concept, Key, Properties, Reason, Scope, StoredObject,
        instance::InstanceSpec, shared::UserInfo, status::Status, wire::Text,
    },
    osb::{Context, Login, Target},
    syntax::path::Quoted,
};

/// What to tell people about an object with no ID.
pub const NO_ID: &str = "it has no usable externalID, since it was written while no webhook was \
    registered. If it has had a service, restore it from a backup; otherwise create it again";

/// A service at a broker.
pub(super) struct Route {
    pub broker: Arc<Broker>,
    pub service_id: Arc<str>,
    pub is_binding_retrievable: bool,
}

/// The instance that a call is about, or that its binding belongs to.
pub(super) struct Subject<'a> {
    pub route: Route,
    pub instance: &'a StoredObject,
    pub plan_id: String,
}

/// Properties that name only a plan.
pub(super) fn properties_of(plan: &Entry, scope: Scope) -> Properties<'static> {
    let mut properties = Properties::default();
    properties.set_plan(scope, &plan.external_name, &plan.external_id);
    properties
}

pub(super) fn refs_of(instance: &StoredObject) -> Option<Refs> {
    let namespace = instance.metadata.namespace.as_deref().unwrap_or_default();
    Refs::of(namespace, &instance.spec.view::<InstanceSpec>())
}

/// The plan that an instance's ref names.
fn referenced_plan(draft: &Draft<'_>, instance: &StoredObject) -> Option<Properties<'static>> {
    let key = refs_of(instance)?.plan?;
    Some(properties_of(draft.environment.index.entry(&key)?, key.kind.scope))
}

/// The plan that the broker last confirmed or, if none is recorded, that of the ref.
fn plan_in_force(draft: &Draft<'_>, instance: &StoredObject) -> Option<String> {
    let status: Status = instance.status.view();
    match status.external_properties.plan_id() {
        "" => referenced_plan(draft, instance).map(|properties| properties.plan_id().into()),
        id => Some(id.into()),
    }
}

/// The properties that the broker last confirmed, else those of the provision, else the ref's plan.
pub(super) fn recorded_properties<'a>(draft: &Draft<'a>) -> Option<Properties<'a>> {
    let recorded = [&draft.status.external_properties, &draft.status.in_progress_properties];
    let recorded = recorded.into_iter().find(|properties| !properties.plan_id().is_empty());
    recorded
        .map(|properties| (**properties).clone())
        .or_else(|| referenced_plan(draft, draft.object))
}

/// The broker that the object's calls go to, as far as the cache knows.
pub(super) fn broker_of(draft: &Draft<'_>) -> Option<Arc<Broker>> {
    let index = draft.environment.index;
    let refs = if draft.is_instance() {
        refs_of(draft.object)
    } else {
        index.instance(&binding::instance_key(draft)).and_then(|instance| instance.refs.clone())
    };
    index.broker(&index.entry(&refs?.class)?.broker).cloned()
}

/// The route of an instance's calls through its class. An error is a message.
fn find(draft: &Draft<'_>, instance: &StoredObject, class: &Entry) -> Result<Route, String> {
    let Key { kind, name, .. } = &class.broker;
    // Another broker would answer a DELETE with 410, and the service would be left behind.
    if let Some(own) = instance.annotation(BROKER_ANNOTATION).filter(|own| *own != &**name) {
        let [own, other] = [own, name].map(Quoted);
        return Err(format!(
            "the instance is at {kind} {own}, but its class now belongs to {other}"
        ));
    }
    let broker = draft.environment.index.broker(&class.broker);
    Ok(Route {
        broker: broker.ok_or_else(|| format!("there is no {kind} {}", Quoted(name)))?.clone(),
        service_id: class.external_id.clone(),
        is_binding_retrievable: class.is_binding_retrievable,
    })
}

/// The route of an instance's calls through its class, once its broker exists.
pub(super) fn through(
    draft: &mut Draft<'_>,
    instance: &StoredObject,
    class: &Entry,
) -> Flow<Route> {
    find(draft, instance, class)
        .map_err(|message| draft.await_change(Reason::ReferencesNonexistentBroker, message))
}

/// The class or plan that a ref names, once it exists.
pub(super) fn existing<'a>(draft: &mut Draft<'a>, key: &Key) -> Flow<&'a Entry> {
    draft.environment.index.entry(key).ok_or_else(|| {
        let reason = match key.kind.concept {
            Concept::Class => Reason::ReferencesNonexistentServiceClass,
            _ => Reason::ReferencesNonexistentServicePlan,
        };
        draft.await_change(reason, format!("there is no {} {}", key.kind, Quoted(&key.name)))
    })
}

pub(super) fn login(draft: &mut Draft<'_>, broker: &Arc<Broker>) -> Flow<Option<Login>> {
    // The message would name a Secret that may be none of the tenant's business.
    draft.facts.login(broker)?.map_err(|_| {
        let name = Quoted(&broker.key.name);
        let message =
            format!("the login of {} {name} cannot be read; its events say why", broker.key.kind);
        draft.await_check(Reason::ErrorGettingAuthCredentials, message)
    })
}

/// Breaks off unless the object has an ID that can be sent.
pub(super) fn check_id(draft: &mut Draft<'_>, object: &StoredObject) -> Flow<()> {
    if Target::is_usable_id(&object.external_id()) {
        return Ok(());
    }
    Err(draft.await_change(Reason::NotAdmitted, NO_ID))
}

impl<'a> Subject<'a> {
    /// For a poll or a deprovision of the instance itself.
    pub fn of_own_instance(draft: &mut Draft<'a>) -> Flow<Self> {
        let plan_id = recorded_properties(draft).map(|properties| properties.plan_id().into());
        Self::of_existing(draft, draft.object, plan_id)
    }

    /// For any call about a binding of this instance.
    pub fn of_binding(draft: &mut Draft<'a>, instance: &'a StoredObject) -> Flow<Self> {
        check_id(draft, draft.object)?;
        Self::of_existing(draft, instance, plan_in_force(draft, instance))
    }

    /// As [`Self::of_binding`], but `None` where that would wait.
    pub fn if_reachable(draft: &Draft<'_>, instance: &'a StoredObject) -> Option<Self> {
        let class = draft.environment.index.entry(&refs_of(instance)?.class)?;
        let has_ids =
            [draft.object, instance].iter().all(|one| Target::is_usable_id(&one.external_id()));
        has_ids.then_some(Self::on_route(draft, instance, find(draft, instance, class).ok()?))
    }

    /// For an update of this instance, or for a bind to it.
    pub fn on_route(draft: &Draft<'_>, instance: &'a StoredObject, route: Route) -> Self {
        Self { route, instance, plan_id: plan_in_force(draft, instance).unwrap_or_default() }
    }

    fn of_existing(
        draft: &mut Draft<'a>,
        instance: &'a StoredObject,
        plan_id: Option<String>,
    ) -> Flow<Self> {
        check_id(draft, instance)?;
        let Some(plan_id) = plan_id else {
            let message = "the instance's plan is gone, and its status records none";
            return Err(draft.await_change(Reason::ReferencesNonexistentServicePlan, message));
        };
        let Some(refs) = refs_of(instance) else {
            let message = "the instance has no class ref";
            return Err(draft.await_change(Reason::ReferencesNonexistentServiceClass, message));
        };
        let class = existing(draft, &refs.class)?;
        Ok(Self { route: through(draft, instance, class)?, instance, plan_id })
    }

    pub fn target(&self, draft: &Draft<'_>) -> Target {
        let settings = draft.environment.settings;
        let user: Option<UserInfo> = draft.object.spec.get("userInfo");
        let user = user.filter(|_| settings.originating_identity);
        let owned = |id: Text<'_>| id.0.into_owned();
        Target {
            instance_id: owned(self.instance.external_id()),
            binding_id: draft.pick(None, Some(owned(draft.object.external_id()))),
            service_id: self.route.service_id.to_string(),
            plan_id: self.plan_id.clone(),
            accepts_incomplete: draft.is_instance()
                || (settings.async_bindings && self.route.is_binding_retrievable),
            user: user.and_then(|user| serde_json::to_string(&user).ok()),
        }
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
                Err(draft.await_check(Reason::ErrorFindingNamespaceForInstance, message))
            }
        }
    }
}
