//! ServiceBinding.

use super::{
    Request, Rules, access,
    access::Secret,
    edits::{Edits, Parent},
    external_id,
    facts::{Source, confirmed},
    findings::{Findings, Reason},
    identity, metadata, parameters, plan_schema,
    plan_schema::{Plan, Subject},
    progress,
    progress::{Progress, StatusFindings},
    require,
};
use crate::{
    api::{
        Kind,
        binding::{Binding, BindingSpec, BindingStatus},
        kind::Tier,
        offering::Purpose,
        wire::RawJson,
    },
    syntax::{
        names::Name,
        path::{Path, Quoted, listed},
    },
};

impl<'a> Rules<'a> for BindingSpec<'a> {
    type Status = BindingStatus<'a>;

    fn mutate(
        request: &Request<'_, 'a>,
        new: &mut Binding<'a>,
        old: Option<&Binding<'a>>,
        edits: &mut Edits,
        out: &mut Findings,
    ) {
        let Some(old) = old else {
            external_id::default(request, &new.spec.external_id, edits);
            default_secret_name(request, new, edits);
            return identity::on_create(request, &new.metadata, &new.spec.user_info, edits, out);
        };
        identity::end_restore(&new.metadata, edits);
        let spec = &mut *new.spec;
        for (field, text, stored) in [
            ("externalID", &mut spec.external_id, &old.spec.external_id),
            ("secretName", &mut spec.secret_name, &old.spec.secret_name),
        ] {
            if text.is_empty() && !stored.is_empty() {
                edits.set(Parent::Spec, field, stored);
                text.clone_from(stored);
            }
        }
        identity::record(&spec.user_info, old.spec.user_info.get(), edits);
        spec.user_info.clone_from(&old.spec.user_info);
        if new.same_spec(old) {
            edits.respell((request.spellings)(), &[]);
        }
    }

    fn validate(
        request: &Request<'_, 'a>,
        new: &Binding<'a>,
        old: Option<&Binding<'a>>,
        out: &mut Findings,
    ) {
        let (spec, status, generation) = (&*new.spec, &*new.status, *new.metadata.generation);
        let names_instance = out.check_name(Name::Subdomain, &spec.instance_ref.name, || {
            "spec.instanceRef.name".into()
        });
        out.check_name(Name::Subdomain, &spec.secret_name, || "spec.secretName".into());
        parameters::check(spec.parameters, &spec.parameters_from, out);
        if let Some(old) = old {
            let mut flaws = StatusFindings::default();
            flaws.generations(generation, *status.reconciled_generation, &status.current_operation);
            flaws.deny(out);
            return deny_changes(spec, &old.spec, out);
        }
        progress::check_unreconciled(generation, *status.reconciled_generation, out);
        if new.metadata.is_restore() {
            access::restore(request, out);
        }
        external_id::check(request, &new.metadata, &spec.external_id, out);
        let copied = copied_secrets(spec, out);
        access::secrets(
            request,
            parameters::new_secrets(request.namespace, &spec.parameters_from, &[]).chain(copied),
            out,
        );
        if names_instance {
            check_instance_stays(request, &spec.instance_ref.name, out);
            advise(request, new, out);
            let subject = Subject {
                purpose: Purpose::Bind,
                plan: Plan::OfInstance(&spec.instance_ref.name),
                parameters: spec.parameters,
                stored: RawJson::default(),
                has_sources: !spec.parameters_from.is_empty(),
            };
            plan_schema::check(request, &subject, || Ok(new.metadata.is_restore()), out);
        }
    }

    fn validate_status(new: &Binding<'a>, old: &Binding<'a>, out: &mut Findings) {
        status_flaws(new).deny_new(|| status_flaws(old), out);
    }
}

fn default_secret_name(request: &Request<'_, '_>, new: &Binding<'_>, edits: &mut Edits) {
    let (name, prefix) = (&new.metadata.name, &new.metadata.generate_name);
    if !new.spec.secret_name.is_empty() {
        return;
    }
    if !name.is_empty() {
        edits.set(Parent::Spec, "secretName", name);
    } else if !prefix.is_empty() {
        // The API server would make the name only after the last mutator.
        let name = metadata::generate_name(prefix, request.entropy.name);
        edits.set(Parent::Metadata, "name", &name);
        edits.set(Parent::Spec, "secretName", &name);
    }
}

/// The controller never binds twice, so it would ignore a change.
fn deny_changes<'a>(new: &BindingSpec<'a>, old: &BindingSpec<'a>, out: &mut Findings) {
    let BindingSpec {
        instance_ref,
        parameters,
        parameters_from,
        secret_name,
        secret_transforms,
        external_id,
        user_info,
    } = new;
    let fields = [
        ("instanceRef", *instance_ref != old.instance_ref),
        ("parameters", *parameters != old.parameters),
        ("parametersFrom", *parameters_from != old.parameters_from),
        ("secretName", *secret_name != old.secret_name),
        ("secretTransforms", *secret_transforms != old.secret_transforms),
        ("externalID", *external_id != old.external_id),
        ("userInfo", *user_info != old.user_info),
    ];
    for (field, _) in fields.into_iter().filter(|(_, changed)| *changed) {
        out.deny(
            Path::spec(field),
            Reason::Forbidden,
            "cannot change; create another binding instead",
        );
    }
}

/// The Secrets that `addKeysFrom` names. An incomplete one would crash the controller.
fn copied_secrets<'s>(spec: &'s BindingSpec<'_>, out: &mut Findings) -> Vec<Secret<'s>> {
    let mut secrets = Vec::new();
    for (index, transform) in spec.secret_transforms.iter().enumerate() {
        let Some(source) = transform.add_keys_from.get() else { continue };
        let path = Path::spec("secretTransforms").index(index).key("addKeysFrom").key("secretRef");
        let Some(secret) = source.secret_ref.get() else {
            out.deny(path, Reason::Required, "give the Secret's name and namespace");
            continue;
        };
        let (name, namespace) = (&*secret.name, &*secret.namespace);
        for (field, _) in [("name", name), ("namespace", namespace)]
            .into_iter()
            .filter(|(_, text)| text.is_empty())
        {
            out.deny(
                path.clone().key(field),
                Reason::Required,
                format!("give the Secret's {field}"),
            );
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
        out.deny(
            path(),
            Reason::Forbidden,
            format!("ServiceInstance {} is being deleted", Quoted(instance)),
        );
    }
}

fn advise(request: &Request<'_, '_>, new: &Binding<'_>, out: &mut Findings) {
    let Some(cache) = request.facts.cached(&[Kind::INSTANCE, Kind::BINDING]) else { return };
    let (namespace, instance) = (request.namespace, &*new.spec.instance_ref.name);
    let selection =
        cache.order(Kind::INSTANCE, namespace, instance).and_then(|found| found.selection());
    if let Some(selection) = selection
        && request.facts.cached(&Tier::BOTH.map(|tier| tier.kind(selection.scope))).is_some()
        && let Ok(Some((class, plan))) = request.facts.selected(Source::Cache, namespace, selection)
        && plan.and_then(|plan| plan.bindable).or(class.bindable) != Some(true)
    {
        let plan = plan.map(|plan| format!("plan {} of ", Quoted(&plan.external_name)));
        let (plan, class) = (plan.unwrap_or_default(), Quoted(&class.external_name));
        out.warn(
            "spec.instanceRef",
            format!("{plan}class {class} is not bindable, so the binding will fail"),
        );
    }
    let writers = cache.writers(namespace, &new.spec.secret_name).map(|other| &*other.name);
    let mut others: Vec<_> = writers.filter(|other| new.metadata.name != *other).collect();
    if !others.is_empty() {
        others.sort_unstable();
        out.warn(
            "spec.secretName",
            format!("this Secret is also written by ServiceBinding {}", listed(others, 2)),
        );
    }
}

fn status_flaws(binding: &Binding<'_>) -> StatusFindings {
    let (status, mut flaws) = (&*binding.status, StatusFindings::default());
    flaws.generations(
        *binding.metadata.generation,
        *status.reconciled_generation,
        &status.current_operation,
    );
    flaws.one_of("status.currentOperation", &status.current_operation, &["", "Bind", "Unbind"]);
    flaws.one_of("status.unbindStatus", &status.unbind_status, &progress::TEARDOWN);
    let progress = Progress {
        conditions: &status.conditions,
        operation: &status.current_operation,
        started: status.operation_start_time,
        polling: *status.async_op_in_progress,
        mitigating: *status.orphan_mitigation_in_progress,
        last_operation: status.last_operation.as_ref(),
        in_progress: status.in_progress_properties.get(),
        external: status.external_properties.get(),
    };
    progress.check(&["Bind"], &mut flaws);
    flaws
}
