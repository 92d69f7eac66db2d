//! Classes and plans. Brokers choose their names, so the rules are few: one refused entry would
//! stop a whole catalog from syncing.

use super::{
    Request, Rules,
    edits::{Edits, Parent},
};
use crate::{
    admission::{Cause, Findings},
    api::{Concept, Offering, OfferingSpec, OfferingStatus, Tier, field_manager},
    syntax::{Name, Path},
};

impl<'a> Rules<'a> for OfferingSpec<'a> {
    type Status = OfferingStatus;

    fn mutate(
        request: &Request<'_, 'a>,
        new: &mut Offering<'a>,
        old: Option<&Offering<'a>>,
        edits: &mut Edits,
        _: &mut Findings,
    ) {
        let scope = request.kind.scope;
        let mut label = |field: &str, text: &str| {
            edits.derive_label(&new.metadata, field, Some(text).filter(|text| !text.is_empty()));
        };
        // What it belongs to is fixed at creation, unless the broker moves a plan.
        let owner = &old.unwrap_or(new).spec;
        let broker = owner.broker(scope);
        let is_relist = request.field_manager == field_manager::RELIST;
        let class = if is_relist { &new.spec } else { owner }.class_ref(scope);
        let class_field = scope.ref_field(Tier::Class);
        let is_plan = request.kind.concept == Concept::Plan;
        label("externalID", &new.spec.external_id);
        label("externalName", &new.spec.external_name);
        label(scope.broker_field(), broker);
        if is_plan {
            label(&[class_field, ".name"].concat(), &class.name);
        }
        if new.spec.broker(scope) != broker {
            edits.set(Parent::Spec, scope.broker_field(), broker);
        }
        if is_plan && new.spec.class_ref(scope) != class {
            edits.set(Parent::Spec, class_field, &**class);
        }
    }

    fn unchanged(request: &Request<'_, 'a>, new: &Offering<'a>, old: &Offering<'a>) -> bool {
        // A plan's flags may be absent, which differs from `false`. A class's may not.
        let absent = (request.kind.concept == Concept::Class).then_some(false);
        let meaning = |spec: &OfferingSpec<'a>| OfferingSpec {
            bindable: spec.bindable.or(absent),
            plan_updatable: spec.plan_updatable.or(absent),
            ..spec.clone()
        };
        meaning(&new.spec) == meaning(&old.spec) && new.same_spec_errors(old)
    }

    fn validate(
        request: &Request<'_, 'a>,
        new: &Offering<'a>,
        old: Option<&Offering<'a>>,
        out: &mut Findings,
    ) {
        let scope = request.kind.scope;
        let spec = &*new.spec;
        for (field, text) in [
            (scope.broker_field(), spec.broker(scope)),
            ("externalID", &spec.external_id),
            ("description", &spec.description),
        ] {
            if text.is_empty() {
                out.deny(Path::spec(field), Cause::Required, "must not be empty");
            }
        }
        out.check_name(Name::External, &spec.external_id, || Path::spec("externalID"));
        out.check_name(Name::External, &spec.external_name, || Path::spec("externalName"));
        if request.kind.concept != Concept::Plan {
            return;
        }
        let class = &spec.class_ref(scope).name;
        let path = || Path::spec(scope.ref_field(Tier::Class));
        if class.is_empty() {
            out.deny(path(), Cause::Required, "name the plan's class");
        }
        out.check_name(Name::Short, class, || path().key("name"));
        if old.is_some_and(|old| old.spec.external_id != spec.external_id) {
            out.deny("spec.externalID", Cause::Invalid, "cannot change");
        }
    }
}
