//! The body of a broker's answer.

use serde_json::value::RawValue;
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use super::Method;
use crate::syntax::{
    go_fields::{Field, Unreadable, fields},
    json::{Tree, Type},
};

const MAX_OPERATION: usize = 10_000;
/// The fields in which brokers and their frameworks say what is wrong. Any other may hold a secret.
const CAUSES: [&str; 10] = [
    "error",
    "errors",
    "title",
    "reason",
    "description",
    "error_description",
    "message",
    "errorMessage",
    "msg",
    "detail",
];
/// How deep an error's words are looked for, and in how many items of a list.
const CAUSE_DEPTH: usize = 4;
const CAUSE_ITEMS: usize = 1000;

/// The values of `error` that the Open Service Broker API gives a meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
pub enum ErrorCode {
    AsyncRequired,
    ConcurrencyError,
    MaintenanceInfoConflict,
}

/// The fields of an answer that we read.
#[derive(Default)]
pub struct Reply {
    pub operation: Option<String>,
    pub dashboard_url: Option<String>,
    pub credentials: Option<Box<RawValue>>,
    /// When a binding's credentials stop working, and when they are to be renewed by, as Unix times.
    pub expires_at: Option<i64>,
    pub renew_before: Option<i64>,
    pub instance_usable: Option<bool>,
    /// The plan and the parameters of an instance that was fetched.
    pub plan_id: Option<String>,
    pub parameters: Option<Box<RawValue>>,
    pub error: Option<ErrorCode>,
    /// The broker's own words. They can hold anything, including what we sent.
    pub words: String,
    /// Whether it has the text of an error in the fields that OSB defines. A gateway's seldom has.
    pub has_own_error: bool,
    pub(super) state: Option<String>,
    pub(super) update_repeatable: Option<bool>,
}

impl Reply {
    /// Whether it has credentials with any key.
    pub fn has_credentials(&self) -> bool {
        self.credentials
            .as_deref()
            .is_some_and(|json| Tree::new(json).root().entries().next().is_some())
    }

    /// An error says how the body is malformed. The decoder's own message could quote a credential.
    pub(super) fn parse(method: Method, code: u16, body: &str) -> Result<Self, String> {
        // A catalog is read by whoever asked for it.
        if method == Method::GetCatalog && code == 200 {
            return Ok(Self::default());
        }
        let json = serde_json::from_str::<&RawValue>(body);
        // Nothing in it is needed, but a proxy's sign-in page must not pass for a deletion.
        if method.verb() == http::Method::DELETE && code == 200 {
            let is_valid = body.trim_ascii().is_empty() || json.is_ok();
            return is_valid.then(Self::default).ok_or_else(|| "is neither empty nor JSON".into());
        }
        let json = json.map_err(|_| Unreadable::NoObject);
        let reply = json.and_then(|json| Self::read(method, code, json));
        let reply = reply.map_err(|why| why.to_string())?;
        if reply.operation.as_ref().is_some_and(|token| token.len() > MAX_OPERATION) {
            return Err(format!("has an operation of more than {MAX_OPERATION} bytes"));
        }
        Ok(reply)
    }

    fn read(method: Method, code: u16, json: &RawValue) -> Result<Self, Unreadable> {
        let [operation, dashboard_url, credentials, state, description] =
            fields(json, ["operation", "dashboard_url", "credentials", "state", "description"])?;
        // Only what a success of this method can have must be right. The rest may hold anything.
        let texts: &[_] = match method {
            _ if code >= 300 => &[],
            Method::GetCatalog | Method::GetInstance | Method::GetBinding => &[],
            Method::ProvisionInstance | Method::UpdateInstance => &[operation, dashboard_url],
            Method::DeprovisionInstance | Method::Bind | Method::Unbind => &[operation],
            Method::PollLastOperation | Method::PollBindingLastOperation => &[state, description],
        };
        texts.iter().try_for_each(|field| field.of_type(Type::String).map(drop))?;
        if code < 300 && matches!(method, Method::Bind | Method::GetBinding) {
            credentials.of_type(Type::Object)?;
        }
        let [error, instance_usable, update_repeatable, metadata] =
            fields(json, ["error", "instance_usable", "update_repeatable", "metadata"])?;
        let [plan_id, parameters] = fields(json, ["plan_id", "parameters"])?;
        let times = metadata.fields(["expires_at", "renew_before"]);
        let [expires_at, renew_before] = times.map_or([None; 2], |times| times.map(unix_time));
        let text = |field: Field<'_>| field.text().ok().flatten();
        let mut words = Vec::new();
        if code >= 300 {
            fields(json, CAUSES)?
                .into_iter()
                .for_each(|one| add_words(one, CAUSE_DEPTH, &mut words));
        } else {
            words.extend([error, description].into_iter().filter_map(text));
        }
        words.retain(|part| !part.is_empty());
        words.dedup();
        Ok(Self {
            operation: text(operation).filter(|token| !token.is_empty()),
            dashboard_url: text(dashboard_url),
            credentials: credentials.json().map(ToOwned::to_owned),
            expires_at,
            renew_before,
            instance_usable: instance_usable.flag().ok().flatten(),
            plan_id: text(plan_id),
            parameters: parameters
                .json()
                .filter(|_| method == Method::GetInstance)
                .map(ToOwned::to_owned),
            error: text(error).and_then(|error| error.parse().ok()),
            words: words.join(": "),
            has_own_error: [error, description]
                .into_iter()
                .filter_map(text)
                .any(|text| !text.is_empty()),
            state: text(state),
            update_repeatable: update_repeatable.flag().ok().flatten(),
        })
    }

    /// An error whose body is no JSON object. A web page is not quoted, and neither is any JSON in the
    /// text, which could hold credentials.
    pub(super) fn of_plain_text(body: &str) -> Self {
        let text =
            body.split('{').next().unwrap_or_default().trim().trim_end_matches('[').trim_end();
        Self {
            words: if text.starts_with('<') { String::new() } else { text.into() },
            ..Self::default()
        }
    }
}

/// Brokers in Go write the year 1 for a time that they do not have.
fn unix_time(field: Field<'_>) -> Option<i64> {
    let time = OffsetDateTime::parse(&field.text().ok()??, &Rfc3339).ok()?;
    Some(time.unix_timestamp()).filter(|seconds| *seconds > 0)
}

fn add_words(field: Field<'_>, depth: usize, words: &mut Vec<String>) {
    words.extend(field.text().ok().flatten());
    if depth > 0 && field.json().is_some() {
        let members = field.fields(CAUSES).into_iter().flatten();
        for inner in members.chain(field.items(CAUSE_ITEMS).unwrap_or_default()) {
            add_words(inner, depth - 1, words);
        }
    }
}
