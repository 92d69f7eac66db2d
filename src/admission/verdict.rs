//! The result of a review, and the AdmissionReview that reports it.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    Cause, Findings, Header, Operation, policy::Action, routes::Endpoint, rules::edits::Patch,
};
use crate::api::Kind;

// The API server cuts warnings to 256 characters once they total 4,096, and drops the rest.
const WARNING_LENGTH: usize = 256;
const WARNING_COUNT: usize = 15;

/// The answer to one review.
#[derive(Debug)]
pub struct Verdict {
    pub header: Header,
    pub outcome: Outcome,
}

/// How a review ended.
#[derive(Debug)]
pub enum Outcome {
    /// The rules ran. The write is admitted, with the patch, unless they found a reason to deny.
    Judged { findings: Findings, patch: Patch },
    /// The rules could not run.
    Refused(Refusal),
}

impl Outcome {
    /// Why the write is denied, in the form of Kubernetes' own field errors.
    pub fn denial(&self) -> Option<String> {
        let findings = match self {
            Self::Judged { findings, .. } => findings,
            Self::Refused(refusal) => return Some(refusal.to_string()),
        };
        let mut parts: Vec<_> = findings.denials.iter().map(ToString::to_string).collect();
        parts.extend((findings.omitted > 0).then(|| format!("and {} more", findings.omitted)));
        if parts.len() > 1 { Some(format!("[{}]", parts.join(", "))) } else { parts.pop() }
    }
}

/// Why the rules could not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("expected a POST of application/json")]
    NotJson,
    #[error("the request is not a well-formed AdmissionReview of admission.k8s.io/v1 or v1beta1")]
    Malformed,
    #[error("this path reviews only {0} in servicecatalog.k8s.io/v1beta1")]
    WrongKind(Kind),
    #[error("the review lacks its object, or on an update its oldObject")]
    NoObject,
    #[error("the review is larger than the limit of {0} MiB")]
    TooLarge(usize),
    #[error("the review did not arrive whole and in time")]
    Incomplete,
    #[error("the webhook is busy with other large reviews; try again")]
    Busy,
    #[error("the webhook failed on this review; please report this with its log")]
    Panic,
}

impl Verdict {
    /// The refusal of a request, of which `body` is all or the beginning.
    pub fn refusal(body: &[u8], refusal: Refusal) -> Self {
        use Refusal::{Busy, Incomplete, Panic, TooLarge};
        let header = Header::salvage(body);
        // A deletion is only advised on, and `failurePolicy: Ignore` does not override a denial.
        let outcome = match (header.operation, refusal) {
            (Operation::Delete, Busy | Incomplete | Panic | TooLarge(_)) => {
                Outcome::Judged { findings: Findings::default(), patch: Patch::default() }
            }
            _ => Outcome::Refused(refusal),
        };
        Self { header, outcome }
    }

    /// [`Self::refusal`], except that a protected object is never deleted unjudged.
    pub fn refusal_at(endpoint: Endpoint, body: &[u8], refusal: Refusal) -> Self {
        match endpoint {
            Endpoint::ProtectedDeletion => {
                Self { header: Header::salvage(body), outcome: Outcome::Refused(refusal) }
            }
            _ => Self::refusal(body, refusal),
        }
    }

    /// Why the write is denied, as one of a fixed set of words. `None` if it is admitted.
    pub fn reason(&self) -> Option<&'static str> {
        match &self.outcome {
            Outcome::Judged { findings, .. } => {
                let reasons = || findings.denials.iter().map(|finding| finding.reason);
                // A failed lookup comes first, so that the operator's alert sees it beside any
                // other reason.
                let reason =
                    reasons().find(|&reason| reason == Cause::LookupFailed).or(reasons().next())?;
                Some(reason.name())
            }
            Outcome::Refused(Refusal::TooLarge(_)) => Some("TooLarge"),
            Outcome::Refused(Refusal::Busy) => Some("Busy"),
            Outcome::Refused(Refusal::Panic) => Some("Panic"),
            Outcome::Refused(_) => Some("BadRequest"),
        }
    }

    /// The name of each policy that the write breaks, and what that policy does about it.
    pub fn broken_policies(&self) -> &[(Box<str>, Action)] {
        match &self.outcome {
            Outcome::Judged { findings, .. } => &findings.broken_policies,
            Outcome::Refused(_) => &[],
        }
    }

    /// What the user is warned of.
    pub fn warnings(&self) -> Vec<String> {
        match &self.outcome {
            Outcome::Judged { findings, .. } => warnings(findings),
            Outcome::Refused(_) => Vec::new(),
        }
    }

    /// What a denied user is told.
    pub fn message(&self) -> String {
        self.outcome.denial().unwrap_or_default()
    }

    /// The AdmissionReview to send back.
    pub fn to_json(&self) -> Vec<u8> {
        let allowed = self.reason().is_none();
        let mut response = Response {
            uid: &self.header.uid,
            allowed,
            status: self.status(),
            ..Response::default()
        };
        if let Outcome::Judged { findings, patch } = &self.outcome {
            response.warnings = warnings(findings);
            if allowed && !patch.is_empty() {
                response.patch = in_base64(&json(patch));
                response.patch_type = Some("JSONPatch");
            }
        }
        json(&Reply { api_version: self.header.api_version(), kind: "AdmissionReview", response })
    }

    fn status(&self) -> Status {
        let denials = match &self.outcome {
            Outcome::Judged { findings, .. } => &findings.denials[..],
            Outcome::Refused(_) => &[],
        };
        let (code, reason) = match (&self.outcome, denials.first().map(|finding| finding.reason)) {
            (Outcome::Judged { .. }, None) => return Status { code: 200, failure: None },
            (Outcome::Refused(Refusal::TooLarge(_)), _) => (413, "RequestEntityTooLarge"),
            (Outcome::Refused(Refusal::Busy), _) => (429, "TooManyRequests"),
            (Outcome::Refused(Refusal::Panic), _) => (500, "InternalError"),
            (Outcome::Refused(_), _) | (_, Some(Cause::WrongType)) => (400, "BadRequest"),
            _ => (403, "Forbidden"),
        };
        let causes = denials.iter().map(|finding| StatusCause {
            reason: finding.reason.cause(),
            message: format!("{}: {}", finding.reason, finding.message),
            field: finding.path.to_string(),
        });
        let details = Details { causes: causes.collect() };
        Status {
            code,
            failure: Some(Failure { status: "Failure", reason, message: self.message(), details }),
        }
    }
}

fn warnings(findings: &Findings) -> Vec<String> {
    let shown = findings.warnings.iter().take(WARNING_COUNT).map(|warning| {
        let mut text = warning.to_string();
        if text.len() > WARNING_LENGTH {
            text.replace_range(text.floor_char_boundary(WARNING_LENGTH - 3).., "...");
        }
        text
    });
    let more = findings.warnings.len().saturating_sub(WARNING_COUNT);
    shown.chain((more > 0).then(|| format!("and {more} more warnings"))).collect()
}

/// A JSON string. As a `String` it would be searched byte by byte for something to escape.
fn in_base64(bytes: &[u8]) -> Option<Box<RawValue>> {
    RawValue::from_string(["\"", &BASE64_STANDARD.encode(bytes), "\""].concat()).ok()
}

fn json(value: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::with_capacity(1024);
    // Writing structs of strings to memory cannot fail.
    let _ = serde_json::to_writer(&mut json, value);
    json
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'v> {
    api_version: &'static str,
    kind: &'static str,
    response: Response<'v>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'v> {
    uid: &'v str,
    allowed: bool,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Default, Serialize)]
struct Status {
    code: u16,
    #[serde(flatten)]
    failure: Option<Failure>,
}

/// kubectl shows only the message for some codes and only the causes for others, so both say all.
#[derive(Serialize)]
struct Failure {
    status: &'static str,
    reason: &'static str,
    message: String,
    details: Details,
}

#[derive(Serialize)]
struct Details {
    causes: Vec<StatusCause>,
}

#[derive(Serialize)]
struct StatusCause {
    reason: &'static str,
    message: String,
    field: String,
}
