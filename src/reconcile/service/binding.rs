//! Asking the broker for a binding and its credentials.

use super::{
    Draft, bound_instance, conflict, credentials, injection, late_create,
    memory::Purpose,
    parameters, plans, rotation, route, secret, shared_id,
    subject::{self, Subject},
};
use crate::{
    api::{
        BindingSpec, Concept, Credentials, FAILED, Key, Operation, OrEmpty, Properties, READY,
        Reason, Status, binding_id,
    },
    reconcile::{
        cache::{Offering, Refs},
        pass::{Ending, Flow, Step, Wait, end},
    },
    syntax::Quoted,
};

/// The next step for a binding that is not bound, deleted, polled or mitigated.
pub fn decide(draft: &mut Draft<'_>) -> Ending {
    if draft.status.is_settled(Concept::Binding, draft.generation()) {
        return end(Step::Wait(Wait::Rest));
    }
    if let Some(credentials) = draft.memory.credentials.clone() {
        return injection::inject(draft, &credentials);
    }
    subject::check_id(draft, draft.object)?;
    let spec: BindingSpec = parameters::readable_spec(draft)?;
    let subject = bindable_instance(draft)?;
    shared_id::check_is_free(draft)?;
    let context = subject.context(draft)?;
    let parameters = parameters::gather(draft, &spec.parameters, &spec.parameters_from)?;
    // What could keep the Secret from being written is checked before credentials are made for it.
    let is_writable = credentials::check(draft, &spec)?;
    is_writable.or_else(|message| draft.check_later(Reason::ErrorInjectingBindResult, message))?;
    let own_secret = secret::writable(draft)?
        .or_else(|message| draft.check_later(Reason::ErrorInjectingBindResult, message))?;
    // A Secret that has outlived an earlier object may hold newer credentials.
    rotation::catch_up(draft)?;
    // No operation is recorded that cannot be sent.
    route::login(draft, &subject.route.broker)?;

    let target = subject.target(draft);
    let was_bound = draft.status.operation().is_some() && draft.status.external_properties.is_set();
    if was_bound && subject.route.is_binding_retrievable {
        return fetch(draft, Purpose::Fetch, &subject);
    }
    let properties = Properties { user_info: spec.user_info.clone(), ..Properties::default() };
    draft.start(Operation::Bind, parameters.recorded_in(properties).into());
    // With credentials in the Secret, this call is not the first that the broker has had.
    draft.memory.has_raised_teardown &= own_secret.is_none();
    conflict::ask_first(draft, &subject)?;
    let request = target.bind(&context, parameters.if_any(), None);
    draft.call(Purpose::Operation, &subject, request)
}

/// Breaks off for a new generation of a binding that has failed. Only `rotateRequests` tries it again.
pub fn take_up_after_failure(draft: &mut Draft<'_>) -> Flow<()> {
    let status = &draft.status;
    let Some(failure) = status.condition(FAILED).filter(|_| status.is_true(FAILED)) else {
        return Ok(());
    };
    if status.operation().is_some() || status.is_mitigating() {
        return Ok(());
    }
    if !rotation::is_requested(draft) {
        if !status.is_settled(Concept::Binding, draft.generation()) {
            draft.status.observed_generation = OrEmpty(draft.generation());
            draft.reconcile_binding();
        }
        return draft.save_first();
    }
    // Under that ID the broker would go on withholding the credentials.
    if failure.message.contains(conflict::WITHHOLDS_CREDENTIALS) {
        let id = draft.current_id();
        let external_id = binding_id::next(&id).into();
        draft.status.retiring.0.push(late_create::unconfirmed(draft, id).into());
        draft.status.credentials = Credentials { external_id, ..Credentials::default() }.into();
    }
    draft.status.remove_condition(FAILED);
    draft.status.reconciled_generation =
        OrEmpty((*draft.status.reconciled_generation).min(draft.generation() - 1));
    draft
        .set_not_ready(Reason::BindingRequestInFlight, "it is tried again, as rotateRequests asks");
    draft.save()
}

fn bindable_instance<'a>(draft: &mut Draft<'a>) -> Flow<Subject<'a>> {
    let key = Key::instance_of(draft.object);
    let name = Quoted(&key.name);
    let Some(instance) = bound_instance::read(draft)? else {
        let message = format!("there is no ServiceInstance {name}");
        return draft.wait_for_change(Reason::ReferencesNonexistentInstance, message);
    };
    let Some(Refs { class: class_key, plan: Some(plan_key) }) = Refs::of(instance) else {
        let message = format!("the class and plan of ServiceInstance {name} are not resolved yet");
        return draft.wait_for_change(Reason::ErrorInstanceRefsUnresolved, message);
    };
    let class = route::existing(draft, &class_key)?;
    let plan = route::existing(draft, &plan_key)?;
    let route = route::through(draft, instance, class)?;
    let subject = Subject::on_route(draft, instance, route);

    // After a change of plan has failed, the ref names a plan that the instance is not on.
    check_is_bindable(draft, class, plans::offering_in_force(draft, instance).unwrap_or(plan))?;
    let status: Status = instance.status.view();
    if instance.is_deleting() || !status.is_usable() {
        let has_failed = status.has_failed(instance.metadata.generation.unwrap_or_default());
        let state = if has_failed { "has failed" } else { "is not ready" };
        let message = format!("ServiceInstance {name} {state}");
        draft.set_not_ready(Reason::ErrorInstanceNotReady, &message);
        draft.status.set_stalled(has_failed.then_some(READY));
        return draft.wait_for_change(Reason::ErrorInstanceNotReady, message);
    }
    subject::check_id(draft, instance)?;
    Ok(subject)
}

fn check_is_bindable(draft: &mut Draft<'_>, class: &Offering, plan: &Offering) -> Flow<()> {
    if plan.is_bindable.or(class.is_bindable).unwrap_or_default() {
        return Ok(());
    }
    let [class, plan] = [class, plan].map(|offering| Quoted(&offering.external_name));
    let message = format!("the plan {plan} of class {class} is not bindable");
    draft.set_not_ready(Reason::ErrorNonbindableServiceClass, &message);
    draft.end_in_failure(Reason::ErrorNonbindableServiceClass, &message);
    draft.save()
}

/// After a poll has said that the bind succeeded. The status goes on saying that it is polled until
/// the Secret is written, so that a restart comes back here.
pub fn finish_polled_bind(draft: &mut Draft<'_>) -> Ending {
    if let Some(credentials) = draft.memory.credentials.clone().filter(|_| !draft.is_deleting()) {
        return injection::inject(draft, &credentials);
    }
    match bound_instance::at_broker(draft)? {
        Some(instance) if !draft.is_deleting() => {
            let subject = Subject::of_binding(draft, instance)?;
            // This takes back a Secret that was restored, in case the fetch brings no credentials.
            drop(secret::writable(draft)?);
            fetch(draft, Purpose::Fetch, &subject)
        }
        _ => {
            draft.stop_polling();
            draft.save()
        }
    }
}

pub fn fetch(draft: &mut Draft<'_>, purpose: Purpose, subject: &Subject<'_>) -> Ending {
    draft.call(purpose, subject, subject.target(draft).fetch())
}
