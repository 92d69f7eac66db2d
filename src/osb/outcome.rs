//! What a broker's answer means for the request that it answers.

use std::{collections::HashMap, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::OwnedSemaphorePermit;

use super::{Method, Request};
use crate::syntax::{
    json::{Tree, Type},
    without_bom,
};

const MAX_OPERATION: usize = 10_000;
/// The size of the largest answer, other than a catalog.
pub(super) const MAX_REPLY: usize = 1 << 20;

/// What came of sending a request.
pub enum Response {
    /// The body is an error if it could not be read whole.
    Answered {
        code: u16,
        retry_after: Option<Duration>,
        body: Result<Body, String>,
    },
    /// The broker has not seen the request.
    NotConnected(String),
    /// The connection broke, perhaps after the broker had read the request.
    Broken(String),
    TimedOut,
}

/// An answer's body. A large one holds its share of the memory budget until it is dropped.
#[derive(Default)]
pub struct Body {
    pub text: String,
    pub(super) _budget: Option<OwnedSemaphorePermit>,
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Self { text, _budget: None }
    }
}

/// What to make of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The request, or the operation that was polled, has succeeded.
    Done,
    /// The broker works on it in the background.
    Accepted,
    /// It failed, and may succeed later. For a poll, this says nothing about the operation.
    Retry,
    /// It failed, and would fail again.
    Refused,
    /// It failed, but the broker may have created something.
    Doubtful,
    /// The polled operation goes on.
    InProgress,
    /// The polled operation has failed.
    Failed,
}

/// The fields of an answer that we read.
#[derive(Default)]
pub struct Reply {
    pub operation: Option<String>,
    pub dashboard_url: Option<String>,
    pub credentials: Option<Box<RawValue>>,
    pub instance_usable: Option<bool>,
    pub plan_id: Option<String>,
    pub error: Option<String>,
    pub description: Option<String>,
    state: Option<String>,
    update_repeatable: Option<bool>,
}

impl Reply {
    /// Whether it has credentials with any key.
    pub fn has_credentials(&self) -> bool {
        self.credentials
            .as_deref()
            .is_some_and(|json| Tree::new(json).root().entries().next().is_some())
    }
}

/// An answer and its meaning.
pub struct Outcome {
    pub verdict: Verdict,
    /// `None` if there was no answer.
    pub code: Option<u16>,
    pub retry_after: Option<Duration>,
    /// Whether it is certain that the broker has changed nothing.
    pub had_no_effect: bool,
    /// Whether the request may have reached the broker, and the broker itself has not answered. It
    /// may then still act on it.
    pub is_unanswered: bool,
    /// What happened, in our own words.
    pub summary: String,
    pub reply: Reply,
    /// The catalog's JSON, if that was asked for.
    pub catalog: Body,
}

impl Outcome {
    /// Interprets the response to a request.
    pub fn of(request: &Request, response: Response) -> Self {
        let unanswered = |verdict, summary| Self {
            verdict,
            code: None,
            retry_after: None,
            had_no_effect: false,
            is_unanswered: true,
            summary,
            reply: Reply::default(),
            catalog: Body::default(),
        };
        let creates = matches!(request.method, Method::ProvisionInstance | Method::Bind);
        match response {
            Response::NotConnected(cause) => Self {
                had_no_effect: true,
                is_unanswered: false,
                ..unanswered(Verdict::Retry, format!("cannot connect to the broker: {cause}"))
            },
            Response::Broken(cause) => {
                unanswered(Verdict::Retry, format!("the connection to the broker broke: {cause}"))
            }
            Response::TimedOut => unanswered(
                if creates { Verdict::Doubtful } else { Verdict::Retry },
                "the broker did not answer in time".into(),
            ),
            Response::Answered { code, retry_after, body } => {
                let reply = body
                    .as_ref()
                    .map_err(String::clone)
                    .and_then(|body| parse(request.method, code, &body.text));
                let verdict = verdict(request, code, reply.as_ref().ok());
                let summary = summarise(request, code, &reply, verdict);
                Self {
                    code: Some(code),
                    retry_after,
                    had_no_effect: (400..500).contains(&code),
                    // Any other server error may be a gateway's.
                    is_unanswered: code > 500 || (code == 500 && reply.is_err()),
                    reply: reply.unwrap_or_default(),
                    catalog: body
                        .ok()
                        .filter(|_| request.method == Method::GetCatalog)
                        .unwrap_or_default(),
                    ..unanswered(verdict, summary)
                }
            }
        }
    }

    /// The broker's own words. They can hold anything, including what we sent.
    pub fn explanation(&self) -> String {
        let parts = [&self.reply.error, &self.reply.description].into_iter().flatten();
        parts.map(String::as_str).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
    }
}

/// The fields that a successful answer to a method can have. Any other may hold anything.
fn fields_of(method: Method) -> &'static [&'static str] {
    match method {
        Method::GetCatalog | Method::GetInstance => &[],
        Method::ProvisionInstance | Method::UpdateInstance => &["operation", "dashboard_url"],
        Method::DeprovisionInstance | Method::Unbind => &["operation"],
        Method::Bind => &["operation", "credentials"],
        Method::GetBinding => &["credentials"],
        Method::PollLastOperation | Method::PollBindingLastOperation => &["state", "description"],
    }
}

/// An error says how the body is malformed. The decoder's own message could quote a credential.
fn parse(method: Method, code: u16, body: &str) -> Result<Reply, String> {
    fn field<T: DeserializeOwned>(fields: &HashMap<String, &RawValue>, name: &str) -> Option<T> {
        serde_json::from_str(fields.get(name)?.get()).ok().flatten()
    }
    // A catalog is read by whoever asked for it.
    if method == Method::GetCatalog && (code == 200 || body.len() > MAX_REPLY) {
        return Ok(Reply::default());
    }
    // Nothing in it is needed, but a proxy's sign-in page must not pass for a deletion.
    if method.verb() == http::Method::DELETE && code == 200 {
        let body = without_bom(body.as_bytes());
        let is_valid =
            body.trim_ascii().is_empty() || serde_json::from_slice::<&RawValue>(body).is_ok();
        return is_valid.then(Reply::default).ok_or_else(|| "is neither empty nor JSON".into());
    }
    let fields: HashMap<String, &RawValue> =
        serde_json::from_str(body).map_err(|_| "is no JSON object")?;
    for &name in fields_of(method).iter().filter(|_| code < 300) {
        let expected = if name == "credentials" { Type::Object } else { Type::String };
        if fields
            .get(name)
            .is_some_and(|value| ![expected, Type::Null].contains(&Type::of(value.get())))
        {
            return Err(format!("has a field {name} that is not {}", expected.described()));
        }
    }
    let reply = Reply {
        operation: field(&fields, "operation"),
        dashboard_url: field(&fields, "dashboard_url"),
        credentials: field(&fields, "credentials"),
        instance_usable: field(&fields, "instance_usable"),
        plan_id: field(&fields, "plan_id"),
        error: field(&fields, "error"),
        description: field(&fields, "description"),
        state: field(&fields, "state"),
        update_repeatable: field(&fields, "update_repeatable"),
    };
    if reply.operation.as_ref().is_some_and(|token| token.len() > MAX_OPERATION) {
        return Err(format!("has an operation of more than {MAX_OPERATION} bytes"));
    }
    Ok(reply)
}

/// `reply` is `None` if it is malformed.
fn verdict(request: &Request, code: u16, reply: Option<&Reply>) -> Verdict {
    use Verdict::*;
    let is_well_formed = reply.is_some();
    let is_busy = reply.is_some_and(|reply| reply.error.as_deref() == Some("ConcurrencyError"));
    let is_refusal = matches!(code, 400 | 409) || (code == 422 && !is_busy);
    let is_accepted = code == 202 && request.accepts_incomplete && is_well_formed;
    match request.method {
        Method::ProvisionInstance | Method::Bind => match code {
            200 | 201 if is_well_formed => Done,
            // A 200 says that it was there before, so it is not ours to clean up.
            200 => Retry,
            _ if is_accepted => Accepted,
            _ if is_refusal => Refused,
            201..300 | 500.. => Doubtful,
            _ => Retry,
        },
        Method::UpdateInstance => match code {
            200 if is_well_formed => Done,
            _ if is_accepted => Accepted,
            _ if is_refusal => Refused,
            203..300 | 500..
                if reply.is_some_and(|reply| reply.update_repeatable == Some(false)) =>
            {
                Refused
            }
            _ => Retry,
        },
        Method::DeprovisionInstance | Method::Unbind => match code {
            200 if is_well_formed => Done,
            410 => Done,
            _ if is_accepted => Accepted,
            _ => Retry,
        },
        Method::PollLastOperation | Method::PollBindingLastOperation => {
            match reply.filter(|_| code == 200).and_then(|reply| reply.state.as_deref()) {
                Some("in progress") => InProgress,
                Some("succeeded") => Done,
                Some("failed") => Failed,
                _ => Retry,
            }
        }
        Method::GetCatalog | Method::GetBinding | Method::GetInstance
            if code == 200 && is_well_formed =>
        {
            Done
        }
        Method::GetCatalog | Method::GetBinding | Method::GetInstance => Retry,
    }
}

fn summarise(
    request: &Request,
    code: u16,
    reply: &Result<Reply, String>,
    verdict: Verdict,
) -> String {
    let answered = format!("the broker answered {code}");
    match (code, reply, verdict) {
        (_, _, Verdict::Failed) => "the broker reports that the operation failed".into(),
        (200..300, Err(problem), _) => format!("{answered}, but its reply {problem}"),
        (200, _, Verdict::Retry) => format!("{answered}, but with no known state"),
        (202, ..) if !request.accepts_incomplete => format!("{answered}, which was not allowed"),
        (300..400, ..) => {
            format!("{answered}, a redirect that cannot be followed; correct its URL")
        }
        _ => answered,
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    #[test]
    fn each_answer_has_its_meaning() {
        let long = format!(r#"{{"operation":"{}"}}"#, "x".repeat(MAX_OPERATION + 1));
        for (code, body, wanted) in [
            (200, "{}", [Done, Done, Done, Retry]),
            (200, r#"{"state":"in progress"}"#, [Done, Done, Done, InProgress]),
            (200, r#"{"state":{},"error":false}"#, [Done, Done, Done, Retry]),
            (200, "[]", [Retry, Retry, Done, Retry]),
            (200, " \r\n", [Retry, Retry, Done, Retry]),
            (200, "<html>Please sign in", [Retry; 4]),
            (201, "{}", [Done, Retry, Retry, Retry]),
            (201, r#"{"credentials":"x"}"#, [Doubtful, Retry, Retry, Retry]),
            (202, "{}", [Accepted, Accepted, Accepted, Retry]),
            (202, &long, [Doubtful, Retry, Retry, Retry]),
            (204, "", [Doubtful, Retry, Retry, Retry]),
            (302, "", [Retry; 4]),
            (400, "", [Refused, Refused, Retry, Retry]),
            (409, "{}", [Refused, Refused, Retry, Retry]),
            (410, "", [Retry, Retry, Done, Retry]),
            (422, "{}", [Refused, Refused, Retry, Retry]),
            (422, r#"{"error":"ConcurrencyError"}"#, [Retry; 4]),
            (429, "{}", [Retry; 4]),
            (500, r#"{"state":"succeeded"}"#, [Doubtful, Retry, Retry, Retry]),
            (500, r#"{"update_repeatable":false}"#, [Doubtful, Refused, Retry, Retry]),
        ] {
            let methods =
                [Method::Bind, Method::UpdateInstance, Method::Unbind, Method::PollLastOperation];
            let verdicts = methods.map(|method| {
                let request = Request { method, accepts_incomplete: true, ..Request::catalog() };
                let body = Ok(body.to_owned().into());
                Outcome::of(&request, Response::Answered { code, retry_after: None, body }).verdict
            });
            assert_eq!(verdicts, wanted, "{code} {body:.40}");
        }
    }
}
