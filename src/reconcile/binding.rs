//! Binding.

use super::{
    Step, Wait, credentials,
    draft::Draft,
    memory::Purpose,
    parameters,
    records::{Entry, Refs},
    route::{self, Subject},
    secret, shared_id,
    step::Flow,
};
use crate::{
    api::{
        Concept, Key, Kind, Operation, Properties, Reason, StoredObject, binding::BindingSpec,
        kind::Style, shared::Ref, status::Status, wire::Text,
    },
    syntax::path::Quoted,
};

pub fn instance_name(binding: &StoredObject) -> Text<'_> {
    binding.spec.get::<Ref>("instanceRef").unwrap_or_default().name
}

pub fn instance_key(draft: &Draft<'_>) -> Key {
    Key::new(Kind::INSTANCE, &draft.key.namespace, &instance_name(draft.object))
}

/// The binding's instance. It breaks off while that is half restored, since its status says nothing yet.
pub fn instance<'a>(draft: &Draft<'a>) -> Flow<Option<&'a StoredObject>> {
    match draft.facts.object(&instance_key(draft))? {
        Some(instance) if instance.is_being_restored() => Err(Step::Wait(Wait::Change)),
        instance => Ok(instance),
    }
}

/// The binding's instance, if the broker can hold a binding of it.
pub fn instance_at_broker<'a>(draft: &Draft<'a>) -> Flow<Option<&'a StoredObject>> {
    Ok(instance(draft)?.filter(|instance| instance.status.view::<Status>().is_confirmed()))
}

/// The next step for a binding that is not deleted, polled or mitigated.
pub fn decide(draft: &mut Draft<'_>) -> Flow<Step> {
    if draft.status.is_settled(Concept::Binding, draft.generation()) {
        return secret::keep(draft);
    }
    if let Some(credentials) = draft.memory.credentials.clone() {
        return secret::inject(draft, &credentials);
    }
    route::check_id(draft, draft.object)?;
    let spec: BindingSpec = parameters::readable_spec(draft)?;
    let subject = bindable_instance(draft)?;
    shared_id::check_is_free(draft)?;
    let context = subject.context(draft)?;
    let parameters = parameters::gather(draft, &spec.parameters, &spec.parameters_from)?;
    // What could keep the Secret from being written is checked before credentials are made for it.
    let is_writable = credentials::check(draft, &spec)?;
    let own_secret = match is_writable.and(secret::writable(draft)?) {
        Ok(own_secret) => own_secret,
        Err(message) => return Ok(draft.await_check(Reason::ErrorInjectingBindResult, message)),
    };
    let login = route::login(draft, &subject.route.broker)?;

    let target = subject.target(draft);
    let was_bound = draft.status.operation().is_some() && draft.status.external_properties.is_set();
    if was_bound && subject.route.is_binding_retrievable {
        return draft.call(Purpose::Fetch, &subject.route.broker, login, target.fetch());
    }
    let properties = Properties { user_info: spec.user_info.clone(), ..Properties::default() };
    draft.start(Operation::Bind, parameters.recorded_in(properties).into());
    // With credentials in the Secret, this call is not the first that the broker has had.
    draft.memory.has_raised_teardown &= own_secret.is_none();
    let request = target.create(&context, parameters.if_any());
    draft.call(Purpose::Operation, &subject.route.broker, login, request)
}

fn bindable_instance<'a>(draft: &mut Draft<'a>) -> Flow<Subject<'a>> {
    let key = instance_key(draft);
    let name = Quoted(&key.name);
    let Some(instance) = instance(draft)? else {
        let message = format!("there is no ServiceInstance {name}");
        return Err(draft.await_change(Reason::ReferencesNonexistentInstance, message));
    };
    let Some(Refs { class: class_key, plan: Some(plan_key) }) = route::refs_of(instance) else {
        let message = format!("the class and plan of ServiceInstance {name} are not resolved yet");
        return Err(draft.await_change(Reason::ErrorInstanceRefsUnresolved, message));
    };
    let class = route::existing(draft, &class_key)?;
    let plan = route::existing(draft, &plan_key)?;
    let route = route::through(draft, instance, class)?;
    let subject = Subject::on_route(draft, instance, route);

    // After a change of plan has failed, the ref names a plan that the instance is not on.
    let index = draft.environment.index;
    let in_force = index.select(
        plan_key.kind,
        &key.namespace,
        Style::ExternalId,
        &subject.plan_id,
        Some(&class_key),
    );
    check_is_bindable(
        draft,
        class,
        in_force.first().and_then(|key| index.entry(key)).unwrap_or(plan),
    )?;
    if instance.is_deleting() || !instance.status.view::<Status>().is_usable() {
        let message = format!("ServiceInstance {name} is not ready");
        return Err(draft.await_change(Reason::ErrorInstanceNotReady, message));
    }
    route::check_id(draft, instance)?;
    Ok(subject)
}

fn check_is_bindable(draft: &mut Draft<'_>, class: &Entry, plan: &Entry) -> Flow<()> {
    if plan.is_bindable.or(class.is_bindable).unwrap_or_default() {
        return Ok(());
    }
    let [class, plan] = [class, plan].map(|entry| Quoted(&entry.external_name));
    let message = format!("the plan {plan} of class {class} is not bindable");
    draft.set_not_ready(Reason::ErrorNonbindableServiceClass, &message);
    draft.end_in_failure(Reason::ErrorNonbindableServiceClass, &message);
    Err(draft.save())
}

/// After a poll has said that the bind succeeded. The status goes on saying that it is polled until
/// the Secret is written, so that a restart comes back here.
pub fn finish_polled_bind(draft: &mut Draft<'_>) -> Flow<Step> {
    if let Some(credentials) = draft.memory.credentials.clone().filter(|_| !draft.is_deleting()) {
        return secret::inject(draft, &credentials);
    }
    match instance_at_broker(draft)? {
        Some(instance) if !draft.is_deleting() => {
            let subject = Subject::of_binding(draft, instance)?;
            // This takes back a Secret that was restored, in case the fetch brings no credentials.
            drop(secret::writable(draft)?);
            fetch(draft, &subject)
        }
        _ => {
            draft.stop_polling();
            Ok(draft.save())
        }
    }
}

pub fn fetch(draft: &mut Draft<'_>, subject: &Subject<'_>) -> Flow<Step> {
    let login = route::login(draft, &subject.route.broker)?;
    let request = subject.target(draft).fetch();
    draft.call(Purpose::Fetch, &subject.route.broker, login, request)
}
