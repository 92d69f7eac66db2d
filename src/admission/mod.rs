//! Admission, without I/O: from a write to a verdict.
//!
//! [`review`] takes the bytes of an AdmissionReview, and [`judge`] takes objects. Both run the same
//! [`rules`].

mod findings;
mod governance;
pub mod index;
pub mod json_schema;
pub mod policy;
mod policy_names;
mod review;
pub mod routes;
pub mod rules;
mod verdict;

use serde_json::value::RawValue;

pub use self::{
    findings::*,
    governance::{check_policy, review_governance},
    review::{Header, Operation},
    verdict::{Outcome, Refusal, Verdict},
};
use self::{
    review::{RawSpec, Review},
    routes::{Phase, Route},
    rules::{Entropy, Rules, Settings, edits::Patch, facts::Facts},
};
use crate::api::{
    BindingSpec, BrokerSpec, Concept, GROUP, InstanceSpec, Kind, Object, OfferingSpec, RawJson,
    Resource, Text, UserInfo, VERSION,
    conversion::{self, Version},
    decode::{self, Scratch},
};

/// What the rules are run with.
#[derive(Clone, Copy)]
pub struct Context<'c> {
    pub route: Route,
    pub settings: &'c Settings,
    pub facts: &'c Facts<'c>,
    pub entropy: Entropy,
}

/// Judges a review. The verdict stands only if the rules left no need in the facts.
pub fn review(context: Context<'_>, body: &[u8]) -> Verdict {
    let Ok(text) = str::from_utf8(body) else { return Verdict::refusal(body, Refusal::Malformed) };
    let scratch = &Default::default();
    match context.route.kind.concept {
        Concept::Broker => review_as::<BrokerSpec>(context, text, scratch),
        Concept::Class | Concept::Plan => review_as::<OfferingSpec>(context, text, scratch),
        Concept::Instance => review_as::<InstanceSpec>(context, text, scratch),
        Concept::Binding => review_as::<BindingSpec>(context, text, scratch),
    }
}

/// The `request.userInfo` of a review, for the access reviews that it needs.
pub fn requester(body: &[u8]) -> Option<UserInfo<'_>> {
    let review: Review<RawJson> = serde_json::from_slice(body).ok()?;
    review.request.into_inner()?.user_info.into_inner()
}

/// A create or an update that comes from a tool.
#[derive(Clone, Copy)]
pub struct Write<'w> {
    /// The objects are in `v1beta1`, and this is the version that their author wrote.
    pub version: Version,
    pub new: &'w RawValue,
    /// `None` on create.
    pub old: Option<&'w RawValue>,
    pub user: &'w UserInfo<'w>,
}

/// Judges a write. The outcome stands only if the rules left no need in the facts.
pub fn judge(context: Context<'_>, write: Write<'_>) -> Outcome {
    let scratch = &Default::default();
    match context.route.kind.concept {
        Concept::Broker => judge_as::<BrokerSpec>(context, write, scratch),
        Concept::Class | Concept::Plan => judge_as::<OfferingSpec>(context, write, scratch),
        Concept::Instance => judge_as::<InstanceSpec>(context, write, scratch),
        Concept::Binding => judge_as::<BindingSpec>(context, write, scratch),
    }
}

fn judge_as<'a, S: Rules<'a>>(
    context: Context<'_>,
    write: Write<'a>,
    scratch: &'a [Scratch; 2],
) -> Outcome {
    let concept = context.route.kind.concept;
    let mut new: Option<rules::Object<S>> = decode::read(concept, write.new, &scratch[0]);
    let old = write.old.and_then(|old| decode::read(concept, old, &scratch[1]));
    let operation = if write.old.is_some() { Operation::Update } else { Operation::Create };
    let namespace = namespace_of(new.as_ref());
    let request = rules::Request {
        kind: context.route.kind,
        converted: write.version == Version::V2alpha1,
        namespace: &namespace,
        name: "",
        user: write.user,
        field_manager: "",
        settings: context.settings,
        facts: context.facts,
        entropy: context.entropy,
        raw_specs: &|| [Some(write.new), write.old].map(|object| RawSpec::of(object?)),
        raw_old: &|| write.old,
    };
    run_rules(&request, context.route.phase, operation, new.as_mut(), old.as_ref())
}

fn review_as<'a, S: Rules<'a>>(
    context: Context<'_>,
    text: &'a str,
    scratch: &'a [Scratch; 2],
) -> Verdict {
    let route = context.route;
    let Some(mut review) = parse::<S>(route, text, scratch).filter(Review::is_well_formed) else {
        return Verdict::refusal(text.as_bytes(), Refusal::Malformed);
    };
    let header = Header::of(&review);
    let [mut new, old] = review.request.take_objects();
    let new = new.as_deref_mut().map(|object| &mut **object);
    let old = old.as_deref().map(|object| &**object);
    let sent = &review.request;
    if sent.kind.group != GROUP
        || sent.kind.version != VERSION
        || sent.kind.kind != route.kind.name()
    {
        return Verdict { header, outcome: Outcome::Refused(Refusal::WrongKind(route.kind)) };
    }
    let own_namespace = namespace_of(new.as_deref());
    let request = rules::Request {
        kind: route.kind,
        converted: route.kind == Kind::INSTANCE
            && sent.request_kind.version == Version::V2alpha1.name(),
        namespace: if sent.namespace.is_empty() { &own_namespace } else { &sent.namespace },
        name: &sent.name,
        user: &sent.user_info,
        field_manager: &sent.options.field_manager,
        settings: context.settings,
        facts: context.facts,
        entropy: context.entropy,
        raw_specs: &|| raw_specs(text),
        raw_old: &|| raw_old(text),
    };
    let outcome = run_rules(&request, route.phase, header.operation, new, old);
    Verdict { header, outcome }
}

fn namespace_of<'a, Spec, Status>(object: Option<&Resource<'a, Spec, Status>>) -> Text<'a> {
    object.map(|object| object.metadata.namespace.clone()).unwrap_or_default()
}

fn run_rules<'a, S: Rules<'a>>(
    request: &rules::Request<'_, 'a>,
    phase: Phase,
    operation: Operation,
    new: Option<&mut rules::Object<'a, S>>,
    old: Option<&rules::Object<'a, S>>,
) -> Outcome {
    let mut findings = Findings::default();
    let mut patch = Patch::default();
    let old = old.filter(|_| operation != Operation::Create);
    match (operation, phase, new, old) {
        (Operation::Delete, Phase::Validate, _, old) => {
            rules::validate_deletion::<S>(request, old, &mut findings)
        }
        (Operation::Delete, ..) | (Operation::Other, _, Some(_), _) => {}
        (_, _, None, _) | (Operation::Update, _, _, None) => {
            return Outcome::Refused(Refusal::NoObject);
        }
        (_, Phase::Mutate, Some(new), old) => {
            patch = rules::mutate(request, new, old, &mut findings)
        }
        (_, Phase::Validate, Some(new), old) => rules::validate(request, new, old, &mut findings),
        (_, Phase::Status, Some(new), Some(old)) => rules::validate_status(new, old, &mut findings),
        (_, Phase::Status, _, None) => {}
    }
    if request.converted {
        findings.rename(conversion::path_in_v2alpha1);
    }
    Outcome::Judged { findings, patch }
}

/// An object of a review. It is large, and decoding would otherwise copy it at every level.
type Boxed<'a, S> = Option<Box<Object<rules::Object<'a, S>>>>;

/// One pass reads the envelope and both objects. Only if that fails are they read separately.
fn parse<'a, S: Rules<'a>>(
    route: Route,
    text: &'a str,
    scratch: &'a [Scratch; 2],
) -> Option<Review<'a, Boxed<'a, S>>> {
    serde_json::from_str(text).ok().or_else(|| {
        let read = |object: Option<&'a RawValue>, scratch| {
            let object = object.and_then(|raw| decode::read(route.kind.concept, raw, scratch));
            object.map(|object| Box::new(object.into()))
        };
        let review: Review<Option<&RawValue>> = serde_json::from_str(text).ok()?;
        let new = read(review.request.object, &scratch[0]);
        let old = read(review.request.old_object, &scratch[1]);
        review.with_objects(new, old)
    })
}

fn raw_specs(text: &str) -> [Option<&RawValue>; 2] {
    let review = serde_json::from_str::<Review<Object<RawSpec>>>(text);
    review.map_or([None; 2], |mut review| review.request.take_objects().map(|object| object.spec))
}

fn raw_old(text: &str) -> Option<&RawValue> {
    serde_json::from_str::<Review<Option<&RawValue>>>(text).ok()?.request.old_object
}
