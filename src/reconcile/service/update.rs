//! Whether a provisioned instance needs an update, and what that sends.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{
    Draft, instance, maintenance, memory::Purpose, parameters::Parameters, plans, subject::Subject,
};
use crate::{
    api::{Key, OfferingSpec, Operation, Properties, Purpose as Schema, READY, Reason},
    osb::{Context, Update},
    reconcile::pass::{Ending, Flow},
    syntax::{
        go_json,
        json::{Node, Tree},
        listed,
    },
};

/// `wanted` is what the spec asks for, with `plan` and `parameters`.
pub fn decide<'a>(
    draft: &mut Draft<'a>,
    subject: &Subject<'_>,
    context: &Context<'_>,
    plan: &Key,
    parameters: &Parameters,
    wanted: Properties<'a>,
) -> Ending {
    // This comes first, since the operation may leave a doubt.
    if draft.status.in_progress_properties.get().is_some_and(|recorded| *recorded != wanted) {
        draft.end_operation();
    }
    let confirmed = draft.status.external_properties.get();
    let has_new_parameters = !draft.status.plans_in_doubt.is_empty()
        || confirmed.is_none_or(|old| {
            old.parameter_checksum != wanted.parameter_checksum
                || old.parameters != wanted.parameters
        });
    let is_needed = has_new_parameters
        || confirmed.is_none_or(|old| old.plan_id() != wanted.plan_id())
        || draft.status.operation().is_some()
        || draft.status.is_unusable()
        || is_requested(draft);
    if !is_needed {
        if !draft.status.is_true(READY) {
            let message = "the broker has all that the spec asks for";
            draft.set_ready(Reason::InstanceUpdatedSuccessfully, message);
        }
        instance::finish_generation(draft);
        return draft.save();
    }
    let parameters = has_new_parameters.then(|| updatable(draft, plan, parameters)).transpose()?;
    draft.start(Operation::Update, wanted.clone().into());
    // cloud-service-broker refuses a previous version once its plans have none.
    let has_no_versions =
        plans::offering_in_force(draft, draft.object).is_some_and(|plan| plan.version.is_empty());
    let update = Update {
        plan_id: wanted.plan_id(),
        parameters: parameters.as_deref(),
        version: &wanted.maintenance_version,
        previous_version: if has_no_versions { "" } else { &draft.status.maintenance_version },
    };
    let request = subject.target(draft).update(context, &update);
    draft.call(Purpose::Operation, subject, request)
}

/// Whether `updateRequests` has been raised. The Go controller keeps no record of it, and then any
/// change counts but that of the maintenance version.
pub fn is_requested(draft: &Draft<'_>) -> bool {
    let requests: i64 = draft.object.spec.get("updateRequests").unwrap_or_default();
    match draft.status.reconciled_update_requests {
        Some(reconciled) => requests != reconciled,
        None => requests != 0 && maintenance::wish(draft).is_empty(),
    }
}

/// The parameters without those that cannot be updated and are as they were. A changed one is sent,
/// so that the broker's refusal shows.
fn updatable(draft: &mut Draft<'_>, plan: &Key, parameters: &Parameters) -> Flow<Box<RawValue>> {
    let plan: OfferingSpec =
        draft.facts.object(plan)?.map(|plan| plan.spec.view()).unwrap_or_default();
    let [create, update] = [Schema::Provision, Schema::Update]
        .map(|purpose| Tree::new(plan.schema(purpose).unwrap_or(RawValue::NULL)));
    let is_fixed = fixed_by(create.root(), update.root());
    let (rest, unsure) = parameters.without_unchanged(&draft.status.external_properties, is_fixed);
    if !unsure.is_empty() {
        let message = format!(
            "the plan cannot update {}, so that is not sent, although it may have changed",
            listed(unsure.iter().map(String::as_str), 10)
        );
        draft.report(Reason::ParametersLeftOut, message);
    }
    Ok(rest)
}

/// Says of a parameter whether a plan with these schemas cannot update it.
fn fixed_by<'s>(create: Node<'s>, update: Node<'s>) -> impl Fn(&str) -> bool {
    let is =
        |schema: Node<'_>, keyword, json| schema.get(keyword).is_some_and(|one| one.json() == json);
    let [at_create, at_update]: [BTreeMap<_, _>; 2] = [create, update]
        .map(|schema| schema.get("properties").map(go_json::members).unwrap_or_default());
    let is_closed =
        is(update, "additionalProperties", "false") && update.get("patternProperties").is_none();
    move |name| {
        at_create.get(name).is_some_and(|schema| is(*schema, "prohibitUpdate", "true"))
            || (is_closed && !at_update.contains_key(name))
    }
}
