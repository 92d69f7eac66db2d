//! Which broker to call about an instance or a binding.

use std::sync::Arc;

use super::Draft;
use crate::{
    api::{BROKER_ANNOTATION, Concept, Key, Reason, StoredObject},
    osb::Login,
    reconcile::{
        cache::{Broker, Offering, Refs},
        pass::Flow,
    },
    syntax::Quoted,
};

/// A service at a broker.
pub struct Route {
    pub broker: Arc<Broker>,
    pub service_id: Arc<str>,
    pub is_binding_retrievable: bool,
    pub is_instance_retrievable: bool,
}

/// The broker that the object's calls go to, as far as the cache knows.
pub fn broker_of(draft: &Draft<'_>) -> Option<Arc<Broker>> {
    let index = draft.environment.index;
    let refs = if draft.is_instance() {
        Refs::of(draft.object)
    } else {
        index.instance(&Key::instance_of(draft.object)).and_then(|instance| instance.refs.clone())
    };
    index.broker(&index.offering(&refs?.class)?.broker).cloned()
}

/// The route of an instance's calls through its class. An error is a message.
pub fn find(draft: &Draft<'_>, instance: &StoredObject, class: &Offering) -> Result<Route, String> {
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
        is_instance_retrievable: class.is_instance_retrievable,
    })
}

/// The route of an instance's calls through its class, once its broker exists.
pub fn through(draft: &mut Draft<'_>, instance: &StoredObject, class: &Offering) -> Flow<Route> {
    find(draft, instance, class)
        .or_else(|message| draft.wait_for_change(Reason::ReferencesNonexistentBroker, message))
}

/// The class or plan that a ref names, once it exists.
pub fn existing<'a>(draft: &mut Draft<'a>, key: &Key) -> Flow<&'a Offering> {
    if let Some(offering) = draft.environment.index.offering(key) {
        return Ok(offering);
    }
    let reason = match key.kind.concept {
        Concept::Class => Reason::ReferencesNonexistentServiceClass,
        _ => Reason::ReferencesNonexistentServicePlan,
    };
    draft.wait_for_change(reason, format!("there is no {} {}", key.kind, Quoted(&key.name)))
}

pub fn login(draft: &mut Draft<'_>, broker: &Arc<Broker>) -> Flow<Option<Login>> {
    // The message would name a Secret that may be none of the tenant's business.
    draft.facts.login(broker)?.or_else(|_| {
        let name = Quoted(&broker.key.name);
        let message =
            format!("the login of {} {name} cannot be read; its events say why", broker.key.kind);
        draft.check_later(Reason::ErrorGettingAuthCredentials, message)
    })
}
