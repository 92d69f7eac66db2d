//! ServiceBinding.

mod rotation;
mod template;
mod update;

use strum::VariantNames;

use super::{
    Request, Rules,
    access::{self, Secret},
    counter,
    edits::{Edits, Parent},
    external_id,
    facts::{Source, confirmed},
    identity, parameters,
    plan_schema::{self, ParameterCheck, Plan},
    progress::{self, StatusFindings},
    protection, require,
};
use crate::{
    admission::{Cause, Findings},
    api::{Binding, BindingSpec, Kind, Operation, Purpose, Status, Teardown, Tier},
    syntax::{Name, Path, Quoted},
};

impl<'a> Rules<'a> for BindingSpec<'a> {
    type Status = Status<'a>;

    fn mutate(
        request: &Request<'_, 'a>,
        new: &mut Binding<'a>,
        old: Option<&Binding<'a>>,
        edits: &mut Edits,
        out: &mut Findings,
    ) {
        protection::follow_instance(request, new, old, edits, out);
        let Some(old) = old else {
            external_id::on_create(request, &new.metadata, &new.spec.external_id, edits, out);
            if new.spec.secret_name.is_empty() && !new.metadata.name.is_empty() {
                edits.set(Parent::Spec, "secretName", &new.metadata.name);
            }
            return identity::on_create(request, &new.metadata, &new.spec.user_info, edits, out);
        };
        update::mutate(request, new, old, edits);
    }

    fn validate(
        request: &Request<'_, 'a>,
        new: &Binding<'a>,
        old: Option<&Binding<'a>>,
        out: &mut Findings,
    ) {
        let spec = &*new.spec;
        let status = &*new.status;
        let generation = *new.metadata.generation;
        let names_instance = out.check_name(Name::Subdomain, &spec.instance_ref.name, || {
            "spec.instanceRef.name".into()
        });
        out.check_name(Name::Subdomain, &spec.secret_name, || "spec.secretName".into());
        parameters::check(&spec.parameters, &spec.parameters_from, out);
        let stored = old.map(|old| &*old.spec);
        counter::check(
            "spec.rotateRequests",
            spec.rotate_requests,
            stored.map(|old| old.rotate_requests),
            out,
        );
        rotation::check(spec, stored, out);
        template::check(request, new, stored, out);
        check_escapes(spec, out);
        if let Some(old) = old {
            let mut findings = StatusFindings::default();
            findings.generations(generation, status);
            findings.deny(out);
            return update::check(request, new, old, out);
        }
        progress::check_unreconciled(generation, *status.reconciled_generation, out);
        if new.metadata.is_restore() {
            access::restore(request, out);
        }
        external_id::check(request, &new.metadata, &spec.external_id, out);
        check_access(request, spec, out);
        if names_instance {
            check_instance_stays(request, &spec.instance_ref.name, out);
            advise(request, new, out);
            let parameter_check = ParameterCheck {
                purpose: Purpose::Bind,
                plan: Plan::OfInstance(&spec.instance_ref.name),
                parameters: &spec.parameters,
                stored: None,
                unprovisioned: None,
                has_sources: !spec.parameters_from.is_empty(),
            };
            plan_schema::check(request, &parameter_check, || Ok(new.metadata.is_restore()), out);
        }
    }

    fn validate_status(new: &Binding<'a>, old: &Binding<'a>, out: &mut Findings) {
        status_findings(new).deny_new(|| status_findings(old), out);
    }
}

/// Denies each Secret that the spec names, and that the requester may not get.
fn check_access(request: &Request<'_, '_>, spec: &BindingSpec<'_>, out: &mut Findings) {
    let copied = copied_secrets(spec, out);
    let secrets =
        parameters::new_secrets(request.namespace, &spec.parameters_from, &[]).chain(copied);
    access::secrets(request, secrets, out);
}

fn check_escapes(spec: &BindingSpec<'_>, out: &mut Findings) {
    for (index, transform) in spec.secret_transforms.iter().enumerate() {
        let add = &transform.add_key;
        let path = || Path::spec("secretTransforms").index(index).key("addKey").key("escape");
        if add.escape().is_none() {
            out.deny(
                path(),
                Cause::NotSupported,
                format!("{}: must be URL or JSON", Quoted(&add.escape)),
            );
        } else if !add.escape.is_empty() && add.json_path_expression.is_none() {
            out.deny(path(), Cause::Forbidden, "applies only to what a jsonPathExpression selects");
        }
    }
}

/// The Secrets that `addKeysFrom` names. An incomplete one would crash the controller.
fn copied_secrets<'s>(spec: &'s BindingSpec<'_>, out: &mut Findings) -> Vec<Secret<'s>> {
    let mut secrets = Vec::new();
    for (index, transform) in spec.secret_transforms.iter().enumerate() {
        let Some(source) = transform.add_keys_from.get() else { continue };
        let path = Path::spec("secretTransforms").index(index).key("addKeysFrom").key("secretRef");
        let Some(secret) = source.secret_ref.get() else {
            out.deny(path, Cause::Required, "give the Secret's name and namespace");
            continue;
        };
        let name = &*secret.name;
        let namespace = &*secret.namespace;
        for (field, _) in [("name", name), ("namespace", namespace)]
            .into_iter()
            .filter(|(_, text)| text.is_empty())
        {
            let message = format!("give the Secret's {field}");
            out.deny(path.clone().key(field), Cause::Required, message);
        }
        if !name.is_empty() && !namespace.is_empty() {
            secrets.push(Secret { path, namespace, name });
        }
    }
    secrets
}

/// A missing instance passes: charts create their objects in any order.
fn check_instance_stays(request: &Request<'_, '_>, instance: &str, out: &mut Findings) {
    let stays = confirmed(|source| {
        let found = request.facts.instance(source, request.namespace, instance)?;
        Ok(if found.is_some_and(|found| found.deleting) { Err(()) } else { Ok(()) })
    });
    let path = || Path::spec("instanceRef");
    if require(stays, path, "check that the instance is not being deleted", out) == Some(Err(())) {
        out.deny(path(), Cause::Forbidden, "this instance is being deleted");
    }
}

fn advise(request: &Request<'_, '_>, new: &Binding<'_>, out: &mut Findings) {
    let Some(cache) = request.facts.cached(&[Kind::INSTANCE, Kind::BINDING]) else { return };
    let namespace = request.namespace;
    let instance = cache.instance(namespace, &new.spec.instance_ref.name);
    let choice = instance.and_then(|instance| instance.choice());
    if let Some(choice) = choice
        && request.facts.cached(&Tier::BOTH.map(|tier| tier.kind(choice.scope))).is_some()
        && let Ok(Some((class, plan))) = request.facts.chosen(Source::Cache, namespace, choice)
        && plan.and_then(|plan| plan.bindable).or(class.bindable) != Some(true)
    {
        let plan = plan.map(|plan| format!("plan {} of ", Quoted(&plan.external_name)));
        let plan = plan.unwrap_or_default();
        let class = Quoted(&class.external_name);
        out.warn(
            "spec.instanceRef",
            format!("{plan}class {class} is not bindable, so the binding will fail"),
        );
    }
    let mut sharing = cache.bindings_of_secret(namespace, &new.spec.secret_name);
    if sharing.any(|other| new.metadata.name != &*other.name) {
        out.warn("spec.secretName", "this Secret is also written by another ServiceBinding");
    }
}

fn status_findings(binding: &Binding<'_>) -> StatusFindings {
    let status = &*binding.status;
    let mut findings = StatusFindings::default();
    findings.generations(*binding.metadata.generation, status);
    findings.one_of("status.unbindStatus", &status.unbind_status, Teardown::VARIANTS);
    progress::check(status, &[Operation::Bind, Operation::Unbind], &mut findings);
    findings
}
