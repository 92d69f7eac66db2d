//! From the bytes of an AdmissionReview to a verdict, without I/O.

pub mod index;
pub mod json_schema;
mod review;
pub mod routes;
pub mod rules;
mod verdict;

use serde_json::value::RawValue;

pub use self::{
    review::{Header, Operation},
    verdict::{Outcome, Refusal, Verdict},
};
use self::{
    review::{Review, Spelling},
    routes::{Phase, Route},
};
use crate::{
    admission::rules::{Entropy, Rules, Settings, facts::Facts, findings::Findings},
    api::{
        Concept, GROUP, Kind, VERSION,
        binding::BindingSpec,
        broker::BrokerSpec,
        conversion, decode,
        decode::Scratch,
        instance::InstanceSpec,
        offering::OfferingSpec,
        wire::{Object, RawJson},
    },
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
        Concept::Broker => run::<BrokerSpec>(context, text, scratch),
        Concept::Class | Concept::Plan => run::<OfferingSpec>(context, text, scratch),
        Concept::Instance => run::<InstanceSpec>(context, text, scratch),
        Concept::Binding => run::<BindingSpec>(context, text, scratch),
    }
}

/// The `request.userInfo` of a review, for the access reviews that it needs.
pub fn requester(body: &[u8]) -> Option<crate::api::shared::UserInfo<'_>> {
    let review: Review<RawJson> = serde_json::from_slice(body).ok()?;
    review.request.into_inner()?.user_info.into_inner()
}

fn run<'a, S: Rules<'a>>(
    context: Context<'_>,
    text: &'a str,
    scratch: &'a [Scratch; 2],
) -> Verdict {
    let Some(mut review) = parse::<S>(context.route, text, scratch).filter(Review::is_well_formed)
    else {
        return Verdict::refusal(text.as_bytes(), Refusal::Malformed);
    };
    let header = Header::of(&review);
    let [new, old] = review.request.take_objects().map(Object::into_inner);
    let (Context { route, settings, facts, entropy }, asked) = (context, &review.request);
    if asked.kind.group != GROUP
        || asked.kind.version != VERSION
        || asked.kind.kind != route.kind.name()
    {
        return Verdict { header, outcome: Outcome::Refused(Refusal::WrongKind(route.kind)) };
    }
    let spellings = || spellings(text);
    let own_namespace = new.as_ref().map(|new| new.metadata.namespace.clone()).unwrap_or_default();
    let request = rules::Request {
        kind: route.kind,
        converted: route.kind == Kind::INSTANCE && asked.request_kind.version == "v2alpha1",
        namespace: if asked.namespace.is_empty() { &own_namespace } else { &asked.namespace },
        user: &asked.user_info,
        settings,
        facts,
        entropy,
        spellings: &spellings,
    };
    let (mut findings, mut patch) = (Findings::default(), Vec::new());
    let old = old.as_ref().filter(|_| header.operation != Operation::Create);
    match (header.operation, route.phase, new, old) {
        (Operation::Delete, Phase::Validate, _, old) => {
            // A request to delete a whole collection has the name only in the object.
            let name = old.map_or(&*asked.name, |old| &old.metadata.name);
            S::advise_on_deletion(&request, name, &mut findings);
        }
        (Operation::Delete, ..) | (Operation::Other, _, Some(_), _) => {}
        (_, _, None, _) | (Operation::Update, _, _, None) => {
            return Verdict { header, outcome: Outcome::Refused(Refusal::NoObject) };
        }
        (_, Phase::Mutate, Some(new), old) => {
            patch = rules::mutate(&request, new, old, &mut findings)
        }
        (_, Phase::Validate, Some(new), old) => rules::validate(&request, &new, old, &mut findings),
        (_, Phase::Status, Some(new), Some(old)) => {
            rules::validate_status(&new, old, &mut findings)
        }
        (_, Phase::Status, _, None) => {}
    }
    if request.converted {
        findings.rename(conversion::path_in_v2alpha1);
    }
    Verdict { header, outcome: Outcome::Judged { findings, patch } }
}

/// One pass reads the envelope and both objects. Only if that fails are they read apart.
fn parse<'a, S: Rules<'a>>(
    route: Route,
    text: &'a str,
    scratch: &'a [Scratch; 2],
) -> Option<Review<'a, Object<rules::Object<'a, S>>>> {
    serde_json::from_str(text).ok().or_else(|| {
        let read = |object: RawJson<'a>, scratch| {
            let object = object.0.and_then(|raw| decode::read(route.kind.concept, raw, scratch));
            object.map(Object::from).unwrap_or_default()
        };
        let review: Review<RawJson> = serde_json::from_str(text).ok()?;
        let (new, old) = (
            read(review.request.object, &scratch[0]),
            read(review.request.old_object, &scratch[1]),
        );
        review.with_objects(new, old)
    })
}

fn spellings(text: &str) -> [Option<&RawValue>; 2] {
    let review = serde_json::from_str::<Review<Object<Spelling>>>(text);
    review.map_or([None; 2], |mut review| review.request.take_objects().map(|object| object.spec.0))
}
