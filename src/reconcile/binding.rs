//! Binding, and keeping the binding's Secret.

use serde_json::value::RawValue;

use super::{
    Key, Reason, Secret, SecretChange, SecretName, Step, Wait, credentials,
    draft::Draft,
    memory::Purpose,
    operation::Operation,
    parameters,
    records::{Entry, Refs},
    route::{self, Subject},
    status::{READY, Status},
    step::Flow,
    teardown,
};
use crate::{
    api::{
        Concept, Kind, StoredObject, binding::BindingSpec, instance::Properties, kind::Style,
        shared::Ref, wire::Text,
    },
    syntax::path::Quoted,
};

/// Larger credentials are not kept while their Secret cannot be written, but asked for again.
const LARGE_CREDENTIALS: usize = 64 << 10;

pub fn instance_name(binding: &StoredObject) -> Text<'_> {
    binding.spec.get::<Ref>("instanceRef").unwrap_or_default().name
}

pub fn instance_key(draft: &Draft<'_>) -> Key {
    Key::new(Kind::INSTANCE, &draft.key.namespace, &instance_name(draft.object))
}

pub fn secret_name(binding: &StoredObject) -> SecretName {
    let name: Text = binding.spec.get("secretName").unwrap_or_default();
    SecretName {
        namespace: binding.metadata.namespace.clone().unwrap_or_default(),
        name: name.0.into(),
    }
}

/// The next step for a binding that is not deleted, polled or mitigated.
pub fn decide(draft: &mut Draft<'_>) -> Flow<Step> {
    if draft.status.is_settled(Concept::Binding, draft.generation()) {
        return keep_secret(draft);
    }
    if let Some(credentials) = draft.memory.credentials.clone() {
        return inject(draft, &credentials);
    }
    route::check_id(draft, draft.object)?;
    let spec: BindingSpec = parameters::readable_spec(draft)?;
    let subject = bindable_instance(draft)?;
    route::check_id_is_free(draft)?;
    let context = subject.context(draft)?;
    let parameters = parameters::gather(draft, &spec.parameters, &spec.parameters_from)?;
    // What could keep the Secret from being written is checked before credentials are made for it.
    if let Err(message) = writable_secret(draft)?.and(credentials::check(draft, &spec)?) {
        return Ok(draft.await_check(Reason::ErrorInjectingBindResult, message));
    }
    let login = route::login(draft, &subject.route.broker)?;

    let target = subject.target(draft);
    let was_bound = draft.status.operation().is_some() && draft.status.external_properties.is_set();
    if was_bound && subject.route.is_binding_retrievable {
        return draft.call(Purpose::Fetch, &subject.route.broker, login, target.fetch());
    }
    let properties = Properties { user_info: spec.user_info.clone(), ..Properties::default() };
    draft.start(Operation::Bind, parameters.recorded_in(properties).into());
    let request = target.create(&context, parameters.if_any());
    draft.call(Purpose::Operation, &subject.route.broker, login, request)
}

fn bindable_instance<'a>(draft: &mut Draft<'a>) -> Flow<Subject<'a>> {
    let key = instance_key(draft);
    let name = Quoted(&key.name);
    let Some(instance) = draft.facts.object(&key)? else {
        let message = format!("there is no ServiceInstance {name}");
        return Err(draft.await_change(Reason::ReferencesNonexistentInstance, message));
    };
    let Some(Refs { class: class_key, plan: Some(plan_key) }) = route::refs_of(instance) else {
        let message = format!("the class and plan of ServiceInstance {name} are not resolved yet");
        return Err(draft.await_change(Reason::ErrorInstanceRefsUnresolved, message));
    };
    let class = route::existing(draft, &class_key)?;
    let plan = route::existing(draft, &plan_key)?;
    let route = route::through(draft, class)?;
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
        return inject(draft, &credentials);
    }
    match teardown::instance_at_broker(draft)? {
        Some(instance) if !draft.is_deleting() => {
            let subject = Subject::of_binding(draft, instance)?;
            fetch(draft, &subject)
        }
        _ => {
            draft.stop_polling();
            Ok(draft.save())
        }
    }
}

fn fetch(draft: &mut Draft<'_>, subject: &Subject<'_>) -> Flow<Step> {
    let login = route::login(draft, &subject.route.broker)?;
    let request = subject.target(draft).fetch();
    draft.call(Purpose::Fetch, &subject.route.broker, login, request)
}

/// The Secret of that name, whoever owns it. An error is a message.
fn read_secret<'a>(draft: &Draft<'a>) -> Flow<Result<Option<&'a Secret>, String>> {
    let SecretName { namespace, name } = secret_name(draft.object);
    let secret = draft.facts.secret(&namespace, &name)?;
    Ok(secret.map_err(|why| format!("cannot read Secret {}: {why}", Quoted(&name))))
}

fn is_own(draft: &Draft<'_>, secret: &Secret) -> bool {
    secret.controller.as_deref() == Some(draft.uid())
}

/// The binding's own Secret, or none. Anyone else's is an error.
fn writable_secret<'a>(draft: &Draft<'a>) -> Flow<Result<Option<&'a Secret>, String>> {
    Ok(read_secret(draft)?.and_then(|secret| match secret {
        Some(secret) if !is_own(draft, secret) => Err(format!(
            "Secret {} exists and does not belong to this binding; delete it, or create a binding \
             with another secretName",
            Quoted(&secret_name(draft.object).name)
        )),
        secret => Ok(secret),
    }))
}

/// Writes the credentials that are in hand. If that fails, only the write is tried again.
fn inject(draft: &mut Draft<'_>, credentials: &RawValue) -> Flow<Step> {
    let is_binding = draft.status.operation().is_some();
    let written = match &draft.facts.secret_change {
        Some(written) => written.clone(),
        None => match secret_change(draft, credentials)? {
            Ok(change) => return Ok(Step::ChangeSecret(secret_name(draft.object), change)),
            Err(message) => Err(message),
        },
    };
    if is_binding {
        draft.status.external_properties = draft.status.in_progress_properties.clone();
    }
    if let Err(message) = written {
        draft.memory.credentials.take_if(|credentials| credentials.get().len() > LARGE_CREDENTIALS);
        let reason =
            if is_binding { Reason::ErrorInjectingBindResult } else { Reason::SecretMissing };
        return Ok(draft.await_check(reason, message));
    }
    draft.end();
    draft.reconcile_binding();
    Ok(report_ready(draft))
}

fn report_ready(draft: &mut Draft<'_>) -> Step {
    draft.memory.credentials = None;
    let message =
        format!("the credentials are in Secret {}", Quoted(&secret_name(draft.object).name));
    draft.report(Reason::InjectedBindResult, &message);
    draft.set_ready(Reason::InjectedBindResult, message);
    draft.save()
}

fn secret_change(
    draft: &mut Draft<'_>,
    credentials: &RawValue,
) -> Flow<Result<SecretChange, String>> {
    let spec: BindingSpec = parameters::readable_spec(draft)?;
    let secret = writable_secret(draft)?;
    let data = credentials::secret_data(draft, &spec, credentials)?;
    Ok(secret.and_then(|secret| {
        Ok(match secret {
            None => SecretChange::Create(data?),
            Some(secret) => SecretChange::Replace { uid: secret.uid.clone(), data: data? },
        })
    }))
}

/// Brings a bound binding's Secret back if it is gone. Edits to it are left alone.
fn keep_secret(draft: &mut Draft<'_>) -> Flow<Step> {
    let was_missing = draft.status.has_reason(Reason::SecretMissing);
    let is_ready = draft.status.is_true(READY);
    let is_written = draft.facts.secret_change == Some(Ok(()));
    if !was_missing && (!is_ready || (is_written && draft.memory.credentials.is_none())) {
        return Ok(Step::Wait(Wait::Rest));
    }
    match read_secret(draft)? {
        Err(message) if was_missing => return Ok(draft.await_check(Reason::SecretMissing, message)),
        Ok(Some(_)) if was_missing => return Ok(report_ready(draft)),
        Ok(Some(_)) | Err(_) => return Ok(Step::Wait(Wait::Rest)),
        Ok(None) => {}
    }
    if let Some(credentials) = draft.memory.credentials.clone() {
        return inject(draft, &credentials);
    }
    let index = draft.environment.index;
    let class = index.instance(&instance_key(draft)).and_then(|instance| instance.refs.as_ref());
    let is_retrievable = class
        .and_then(|refs| index.last_seen(&refs.class))
        .is_some_and(|class| class.is_binding_retrievable);
    // Any other reason in `Ready` would end the checks of the Secret, so nothing here may wait.
    if is_retrievable
        && let Some(broker) = route::broker_of(draft)
        && let Some(instance) = teardown::instance_at_broker(draft)?
        && draft.facts.login(&broker)?.is_ok()
    {
        let subject = Subject::of_binding(draft, instance)?;
        return fetch(draft, &subject);
    }
    let message = format!(
        "Secret {} is gone, and the credentials cannot be fetched again; restore it, or create \
         another binding",
        Quoted(&secret_name(draft.object).name)
    );
    Ok(draft.await_check(Reason::SecretMissing, message))
}

/// Deletes the binding's own Secret, and no other. An instance has none.
pub fn delete_secret(draft: &mut Draft<'_>) -> Flow<()> {
    if draft.is_instance() {
        return Ok(());
    }
    let deleted = match (read_secret(draft)?, &draft.facts.secret_change) {
        (_, Some(deleted)) => deleted.clone(),
        (Ok(Some(secret)), None) if is_own(draft, secret) => {
            let change = SecretChange::Delete { uid: secret.uid.clone() };
            return Err(Step::ChangeSecret(secret_name(draft.object), change));
        }
        (secret, None) => secret.map(drop),
    };
    deleted.map_err(|message| draft.await_check(Reason::ErrorEjectingServiceBinding, message))
}
