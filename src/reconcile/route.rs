//! Which broker to call about an instance or a binding, and under which IDs.

use std::sync::Arc;

use super::{
    Key, Listing, Reason, binding,
    draft::Draft,
    memory::LONGEST_CHECK,
    operation::Operation,
    records::{Broker, Entry, Refs, Service},
    status::Status,
    step::Flow,
    teardown,
};
use crate::{
    api::{
        Concept, Scope, StoredObject,
        instance::{InstanceSpec, Properties},
        shared::UserInfo,
        wire::Text,
    },
    osb::{Context, Login, Target},
    syntax::path::Quoted,
};

/// What to tell people about an object with no ID.
pub const NO_ID: &str = "it has no usable externalID, since it was written while no webhook was \
    registered. If it has had a service, restore it from a backup; otherwise create it again";

/// A service at a broker.
#[derive(Clone)]
pub struct Route {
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
    let (name, id) = scope.pick(
        (
            &mut properties.cluster_service_plan_external_name,
            &mut properties.cluster_service_plan_external_id,
        ),
        (&mut properties.service_plan_external_name, &mut properties.service_plan_external_id),
    );
    *name = plan.external_name.to_string().into();
    *id = plan.external_id.to_string().into();
    properties
}

pub(super) fn refs_of(instance: &StoredObject) -> Option<Refs> {
    let namespace = instance.metadata.namespace.as_deref().unwrap_or_default();
    Refs::of(namespace, &instance.spec.view::<InstanceSpec>())
}

/// The plan that an instance's ref names, as it was last seen.
fn referenced_plan(draft: &Draft<'_>, instance: &StoredObject) -> Option<Properties<'static>> {
    let key = refs_of(instance)?.plan?;
    Some(properties_of(draft.environment.index.last_seen(&key)?, key.kind.scope))
}

/// The plan that the broker last confirmed or, if none is recorded, that of the ref.
fn plan_in_force(draft: &Draft<'_>, instance: &StoredObject) -> Option<String> {
    let status: Status = instance.status.view();
    match status.external_properties.plan_id() {
        "" => referenced_plan(draft, instance).map(|properties| properties.plan_id().into()),
        id => Some(id.into()),
    }
}

/// The properties of the running operation, else those last confirmed, else the ref's plan.
pub(super) fn recorded_properties<'a>(draft: &Draft<'a>) -> Option<Properties<'a>> {
    let recorded = [&draft.status.in_progress_properties, &draft.status.external_properties];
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
    let broker = refs.and_then(|refs| index.broker(&index.last_seen(&refs.class)?.broker));
    broker.or(draft.memory.found_route.as_ref().map(|route| &route.broker)).cloned()
}

/// The route through a class, once its broker exists.
pub(super) fn through(draft: &mut Draft<'_>, class: &Entry) -> Flow<Route> {
    let Some(broker) = draft.environment.index.broker(&class.broker) else {
        let message = format!("there is no {} {}", class.broker.kind, Quoted(&class.broker.name));
        return Err(draft.await_change(Reason::ReferencesNonexistentBroker, message));
    };
    Ok(Route {
        broker: broker.clone(),
        service_id: class.external_id.clone(),
        is_binding_retrievable: class.is_binding_retrievable,
    })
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

/// The route of a service that exists already. It needs neither class nor plan to be there still.
fn of_existing_service(
    draft: &mut Draft<'_>,
    instance: &StoredObject,
    plan_id: &str,
) -> Flow<Route> {
    let index = draft.environment.index;
    let reason = Reason::ReferencesNonexistentServiceClass;
    let Some(refs) = refs_of(instance) else {
        return Err(draft.await_change(reason, "the instance has no class ref"));
    };
    if let Some(class) = index.last_seen(&refs.class) {
        return through(draft, class);
    }
    if draft.memory.found_route.is_none() && draft.memory.next_search <= draft.environment.uptime {
        draft.memory.found_route = search(draft, &refs, plan_id)?;
        draft.memory.next_search = draft.environment.uptime + LONGEST_CHECK;
        // This keeps the result, even if the call that follows has to wait.
        return Err(draft.save());
    }
    let found = draft.memory.found_route.as_ref().and_then(|route| {
        Some(Route { broker: index.broker(&route.broker.key)?.clone(), ..route.clone() })
    });
    found.ok_or_else(|| {
        let message = format!(
            "{} {} is gone, and it is unclear which broker has the service",
            refs.class.kind,
            Quoted(&refs.class.name)
        );
        draft.await_change(reason, message)
    })
}

/// The only broker that lists the plan. Any other would answer a DELETE with 410, and the service
/// would be left behind.
fn search(draft: &Draft<'_>, refs: &Refs, plan_id: &str) -> Flow<Option<Route>> {
    let index = draft.environment.index;
    let owner = refs.plan.as_ref().and_then(|plan| index.last_seen(plan)).map(|plan| &plan.broker);
    let may_own = |broker: &Key| owner.is_none_or(|owner| owner == broker);
    let mut routes = Vec::new();
    for listing in draft.facts.listings(refs.class.kind.scope, plan_id)? {
        match listing {
            Listing::Listed(route) if may_own(&route.broker.key) => routes.push(route),
            // It has lost its classes, and so this one may be among them.
            Listing::Unknown(broker)
                if may_own(broker) && index.entries_of(broker, Concept::Class).next().is_none() =>
            {
                return Ok(None);
            }
            _ => {}
        }
    }
    Ok(if let [only] = routes[..] { Some(only.clone()) } else { None })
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

/// Breaks off while another object stands for a service with this ID. Its deletion would destroy
/// ours.
pub(super) fn check_id_is_free(draft: &mut Draft<'_>) -> Flow<()> {
    // Of two that have both started and both got nowhere, one must go first.
    let own = Service::of(draft.key.kind, draft.object);
    let gives_way = |other: &Service| {
        own.may_exist
            && !other.is_deleting
            && !other.is_acknowledged
            && (own.is_acknowledged || own.uid < other.uid)
    };
    if teardown::other_holders(draft)?.iter().all(gives_way) {
        return Ok(());
    }
    // The other now relies on this object to delete the service.
    draft.memory.has_raised_teardown = false;
    let message = format!("another {} has the same externalID", draft.key.kind);
    Err(draft.await_change(Reason::DuplicateExternalID, message))
}

impl<'a> Subject<'a> {
    /// For a poll or a deprovision of the instance itself.
    pub fn of_own_instance(draft: &mut Draft<'a>) -> Flow<Self> {
        let is_updating =
            draft.status.is_polling() && draft.status.operation() == Some(Operation::Update);
        let plan_id = if is_updating {
            plan_in_force(draft, draft.object)
        } else {
            recorded_properties(draft).map(|properties| properties.plan_id().into())
        };
        Self::of_existing(draft, draft.object, plan_id)
    }

    /// For any call about a binding of this instance.
    pub fn of_binding(draft: &mut Draft<'a>, instance: &'a StoredObject) -> Flow<Self> {
        check_id(draft, draft.object)?;
        Self::of_existing(draft, instance, plan_in_force(draft, instance))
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
        Ok(Self { route: of_existing_service(draft, instance, &plan_id)?, instance, plan_id })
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
