//! Provisioning and updating an instance.

use super::{
    Draft, conflict, following, maintenance,
    memory::Purpose,
    parameters, plans, quoting,
    route::{self, Route},
    shared_id,
    subject::{self, Subject},
    update,
};
use crate::{
    api::{
        Concept, FAILED, Fields, InstanceSpec, Key, Object, Operation, OrEmpty, PARAMETERS_CHANGED,
        Properties, RawJson, Reason, Ref, Tier,
    },
    reconcile::{
        cache::{Offering, Refs},
        pass::{Ending, Flow, Step, Wait, end},
    },
    syntax::Quoted,
};

/// The next step for an instance that is not deleted, polled or mitigated.
pub fn decide(draft: &mut Draft<'_>) -> Ending {
    if draft.status.is_settled(Concept::Instance, draft.generation()) {
        return following::decide(draft);
    }
    if may_be_undeleted(draft) {
        return end(Step::Wait(Wait::Change));
    }
    take_up_generation(draft);
    subject::check_id(draft, draft.object)?;
    let spec: InstanceSpec = parameters::readable_spec(draft)?;
    let (class_key, plan_key) = resolve(draft, &spec)?;
    if maintenance::is_due(draft) {
        return maintenance::upgrade(draft);
    }
    let class = route::existing(draft, &class_key)?;
    let plan = route::existing(draft, &plan_key)?;
    let route = route::through(draft, draft.object, class)?;
    check_is_offered(draft, class, plan, &route)?;
    let is_update = draft.status.is_provisioned();
    if !is_update {
        shared_id::check_is_free(draft)?;
        merge_defaults(draft, &spec, [&class_key, &plan_key])?;
    }
    let mut subject = Subject::on_route(draft, draft.object, route);
    let context = subject.context(draft)?;
    let parameters = parameters::gather(draft, &spec.parameters, &spec.parameters_from)?;
    // No operation is recorded that cannot be sent.
    route::login(draft, &subject.route.broker)?;
    let mut properties = Properties {
        user_info: spec.user_info.clone(),
        ..parameters.recorded_in(plans::properties_of(plan, plan_key.kind.scope))
    };
    if !stays_on_plan(draft, plan) {
        check_policies(draft)?;
        properties.maintenance_version = plan.version.to_string().into();
    }
    if is_update {
        return update::decide(draft, &subject, &context, &plan_key, &parameters, properties);
    }
    draft.start(Operation::Provision, properties.into());
    subject.plan_id = plan.external_id.to_string();
    conflict::ask_first(draft, &subject)?;
    let request = subject.target(draft).provision(&context, parameters.if_any(), &plan.version);
    draft.call(Purpose::Operation, &subject, request)
}

/// Whether this new instance may have taken the name of one that an undelete is bringing back, as
/// happens under a GitOps tool. The undelete replaces it, as long as no broker has heard of it.
fn may_be_undeleted(draft: &Draft<'_>) -> bool {
    let index = draft.environment.index;
    let mut bindings =
        index.bindings_of(draft.key).filter_map(|key| index.get(key)?.instance_or_binding());
    !draft.status.teardown().may_exist() && bindings.any(|binding| binding.is_being_restored)
}

/// A new generation of an instance is a new request, so an earlier failure no longer counts.
pub fn take_up_generation(draft: &mut Draft<'_>) {
    if draft.is_instance() && *draft.status.observed_generation < draft.generation() {
        draft.status.observed_generation = OrEmpty(draft.generation());
        draft.status.remove_condition(FAILED);
    }
}

/// Records that the broker has done the provision or update, which is no upgrade.
pub fn confirm(draft: &mut Draft<'_>, operation: Operation) {
    let status = &mut draft.status;
    let mut sent = status.in_progress_properties.clone();
    let version = std::mem::take(&mut sent.maintenance_version);
    let earlier_plan = status.external_properties.plan_id();
    if operation.creates() || (!earlier_plan.is_empty() && earlier_plan != sent.plan_id()) {
        status.maintenance_version = version;
    }
    status.external_properties = sent;
    status.set_provisioned(true);
    status.unusable = OrEmpty(false);
    status.followed_secrets = Object::default();
    status.remove_condition(PARAMETERS_CHANGED);
    draft.end_operation();
    // A provision for an earlier generation may have made something else than it records.
    if !operation.creates() || *draft.status.observed_generation == draft.generation() {
        draft.status.plans_in_doubt.0.clear();
    }
    draft.set_ready(operation.reasons().done, format!("the {} succeeded", operation.word()));
    finish_generation(draft);
}

/// Notes that the generation which was taken up needs no more calls.
pub fn finish_generation(draft: &mut Draft<'_>) {
    draft.status.reconciled_generation = draft.status.observed_generation;
    if *draft.status.observed_generation == draft.generation() {
        let requests = draft.object.spec.get("updateRequests");
        draft.status.reconciled_update_requests = Some(requests.unwrap_or_default());
        maintenance::finish_wish(draft);
    }
    draft.pace.reset();
}

/// The class and the plan. If a ref is missing, it breaks off to store both.
pub fn resolve(draft: &mut Draft<'_>, spec: &InstanceSpec<'_>) -> Flow<(Key, Key)> {
    let namespace = &draft.key.namespace;
    let refs = Refs::of(draft.object);
    if let Some(Refs { class, plan: Some(plan) }) = refs {
        return Ok((class, plan));
    }
    let Some(selection) = spec.selection() else {
        return draft
            .wait_for_change(Reason::ReferencesNonexistentServiceClass, "it selects no class");
    };
    let select = |draft: &mut Draft<'_>, tier: Tier, value: &str, class: Option<&Key>| {
        let kind = tier.kind(selection.scope);
        let reason = match tier {
            Tier::Class => Reason::ReferencesNonexistentServiceClass,
            Tier::Plan => Reason::ReferencesNonexistentServicePlan,
        };
        let among = if class.is_some() { " of this class" } else { "" };
        match &draft.environment.index.select(kind, namespace, selection.style, value, class)[..] {
            [only] => Ok((*only).clone()),
            [] => {
                draft.wait_for_change(reason, format!("no {kind}{among} matches {}", Quoted(value)))
            }
            _ => {
                let message = format!("more than one {kind}{among} matches {}", Quoted(value));
                draft.wait_for_change(reason, message)
            }
        }
    };
    let class = match refs {
        Some(refs) => refs.class,
        None => select(draft, Tier::Class, selection.class, None)?,
    };
    let plan = select(draft, Tier::Plan, selection.plan, Some(&class))?;
    let resolved = draft.object.spec.edited(|spec: &mut InstanceSpec| {
        for (tier, key) in [(Tier::Class, class), (Tier::Plan, plan)] {
            *spec.resolved_mut(key.kind.scope, tier) =
                Ref { name: key.name.to_string().into() }.into();
        }
    });
    write_spec(draft, resolved)
}

pub fn write_spec<T>(draft: &mut Draft<'_>, spec: Fields) -> Flow<T> {
    let Some(denial) = &draft.facts.denial else { return end(Step::WriteSpec(spec)) };
    wait_while_denied(draft, denial, &spec)
}

/// Breaks off unless the policies allow this attempt. They may be newer than the instance's refs.
fn check_policies(draft: &mut Draft<'_>) -> Flow<()> {
    match &draft.facts.denial {
        // With no operation, admission lets another plan be chosen.
        Some(denial) => {
            draft.end_operation();
            wait_while_denied(draft, denial, &draft.object.spec)
        }
        None if draft.facts.is_allowed => Ok(()),
        None => end(Step::AskPolicies),
    }
}

/// A denial is tried again, since no change of a policy or of a quota's count wakes the instance.
fn wait_while_denied<T>(draft: &mut Draft<'_>, denial: &str, spec: &Fields) -> Flow<T> {
    // Another project's policy may quote the parameters.
    let message = quoting::denial(draft, denial, spec.get("parameters"));
    draft.check_later(Reason::DeniedByPolicy, message)
}

fn stays_on_plan(draft: &Draft<'_>, plan: &Offering) -> bool {
    let confirmed = draft.status.external_properties.get();
    draft.status.is_provisioned() && confirmed.is_none_or(|old| old.plan_id() == &*plan.external_id)
}

/// What the broker has withdrawn takes no new instance, but goes on serving those that it has.
fn check_is_offered(
    draft: &mut Draft<'_>,
    class: &Offering,
    plan: &Offering,
    route: &Route,
) -> Flow<()> {
    let (reason, what, offering) =
        match (plan.is_removed, class.is_removed || route.broker.is_deleting) {
            _ if stays_on_plan(draft, plan) => return Ok(()),
            (true, _) => (Reason::ReferencesDeletedServicePlan, "plan", plan),
            (_, true) => (Reason::ReferencesDeletedServiceClass, "class", class),
            _ => return Ok(()),
        };
    let message = format!("the {what} {} is no longer offered", Quoted(&offering.external_name));
    draft.wait_for_change(reason, message)
}

/// Lays the user's parameters over the plan's defaults, and those over the class's. The result is
/// stored in the spec, and then the defaults in the status, which marks it as done.
fn merge_defaults(
    draft: &mut Draft<'_>,
    spec: &InstanceSpec<'_>,
    offerings: [&Key; 2],
) -> Flow<()> {
    if !draft.environment.settings.plan_defaults
        || draft.status.default_provision_parameters.0.is_some()
    {
        return Ok(());
    }
    let mut defaults = RawJson::default();
    for key in offerings {
        let own = draft
            .facts
            .object(key)?
            .and_then(|offering| offering.spec.get("defaultProvisionParameters"));
        defaults = parameters::merged(&defaults, &own.unwrap_or_default());
    }
    if defaults.get().is_none_or(|json| json.get() == "{}") {
        return Ok(());
    }
    if defaults.is_not_an_object() {
        let message = "the defaultProvisionParameters of its class or plan are no object";
        return draft.check_later(Reason::ErrorWithParameters, message);
    }
    let merged = parameters::merged(&defaults, &spec.parameters);
    if merged != spec.parameters {
        // Admission allows no change during an operation, which began without the defaults.
        if draft.status.operation().is_some() {
            return Ok(());
        }
        let mut fields = draft.object.spec.clone();
        fields.set("parameters", &merged);
        return write_spec(draft, fields);
    }
    draft.status.default_provision_parameters = defaults;
    Ok(())
}
