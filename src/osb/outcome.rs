//! What a broker's answer means for the request that it answers.

use std::time::Duration;

use super::{ErrorCode, Method, Reply, Request};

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

/// The right to hold a reply of some [`Size`] in memory, until this is dropped.
pub type Room = Option<Box<dyn Send + Sync>>;

/// The sizes of reply that need [`Room`]. Only a catalog can be more than medium.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Medium,
    Large,
    Huge,
}

/// An answer's body.
#[derive(Default)]
pub struct Body {
    pub text: String,
    pub(super) _room: Room,
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Self { text, _room: None }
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
                let text = body.as_ref().map(|body| &*body.text).map_err(String::clone);
                let reply = text.clone().and_then(|text| Reply::parse(request.method, code, text));
                let error_text = text.ok().filter(|_| code >= 400).unwrap_or_default();
                let verdict = verdict(request, code, reply.as_ref().ok());
                let summary = summarise(request, code, &reply, verdict);
                Self {
                    code: Some(code),
                    retry_after,
                    had_no_effect: (400..500).contains(&code),
                    // Any other server error may be a gateway's.
                    is_unanswered: code > 500 || (code == 500 && reply.is_err()),
                    reply: reply.unwrap_or_else(|_| Reply::of_plain_text(error_text)),
                    catalog: body
                        .ok()
                        .filter(|_| request.method == Method::GetCatalog)
                        .unwrap_or_default(),
                    ..unanswered(verdict, summary)
                }
            }
        }
    }

    /// Whether the call has failed in a way that may concern the whole broker.
    pub fn casts_doubt_on_broker(&self) -> bool {
        matches!(self.verdict, Verdict::Retry | Verdict::Doubtful)
            && self.code != Some(410)
            && self.reply.error != Some(ErrorCode::ConcurrencyError)
    }
}

/// `reply` is `None` if it is malformed.
fn verdict(request: &Request, code: u16, reply: Option<&Reply>) -> Verdict {
    use Verdict::*;
    let is_well_formed = reply.is_some();
    // The broker is busy, or has a newer catalog than we have.
    let may_pass = matches!(
        reply.and_then(|reply| reply.error),
        Some(ErrorCode::ConcurrencyError | ErrorCode::MaintenanceInfoConflict)
    );
    let is_refusal = matches!(code, 400 | 409 | 422) && !may_pass;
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
            _ if reply.is_some_and(|reply| reply.update_repeatable == Some(false)) => Refused,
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
        let long = format!(r#"{{"operation":"{}"}}"#, "x".repeat(10_001));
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
            (409, r#"{"error":"ConcurrencyError"}"#, [Retry; 4]),
            (422, r#"{"error":"MaintenanceInfoConflict"}"#, [Retry; 4]),
            (429, "{}", [Retry; 4]),
            (403, r#"{"update_repeatable":false}"#, [Retry, Refused, Retry, Retry]),
            (200, "null\n", [Done, Done, Done, Retry]),
            (200, r#"{"state":"failed","STATE":"succeeded"}"#, [Done; 4]),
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

    #[test]
    fn an_error_is_quoted_in_any_shape() {
        for (code, body, words) in [
            (400, r#"{"Description":"b","error":"A"}"#, "A: b"),
            (400, r#"{"error":{"code":400,"message":"closed","request":"hush"}}"#, "closed"),
            (400, r#"{"errors":[{"detail":"a"},"b"],"credentials":{"message":"hush"}}"#, "a: b"),
            (
                500,
                r#"{"error":"Internal Server Error","message":"full"}"#,
                "Internal Server Error: full",
            ),
            (503, "no healthy upstream\n", "no healthy upstream"),
            (502, "<html>hush", ""),
            (500, r#"{"credentials":{"password":"hush"#, ""),
            (500, "Warning in a.php\n{\"password\":\"hush\"}", "Warning in a.php"),
            (500, "[\n {\"password\":\"hush\"}]", ""),
            (201, "hush", ""),
            (201, r#"{"message":"hush"}"#, ""),
        ] {
            let request = Request { method: Method::Bind, ..Request::catalog() };
            let body = Ok(body.to_owned().into());
            let outcome =
                Outcome::of(&request, Response::Answered { code, retry_after: None, body });
            assert_eq!(outcome.reply.words, words);
        }
    }
}
