//! Others' words in our messages. Brokers and policies quote what they were sent, and what they made.
//!
//! Values from Secrets are hidden everywhere. An object's inline parameters stand beside its status
//! anyway, so they are hidden only in events, which are also logged.

use serde_json::value::RawValue;

use super::{Draft, parameters, route, secret};
use crate::{
    api::{Key, StoredObject},
    osb::{Login, Outcome},
    reconcile::pass::Flow,
    syntax::{
        CUT, go_json,
        json::{Tree, Type},
        redact::{LONG_SECRET, WITHHELD, redact},
    },
};

/// Shorter parts of a credential would match ordinary words.
const MIN_PART: usize = 6;

/// The text for a message. `secrets` are hidden everywhere, and `inline` in events.
pub fn quote(draft: &mut Draft<'_>, text: &str, secrets: &[String], inline: &[String]) -> String {
    draft.quote(redact(text, secrets), redact(text, secrets.iter().chain(inline)))
}

/// A message from the object's own status, for use in another.
pub fn own_status(draft: &mut Draft<'_>, message: &str) -> String {
    // A value is found by its beginning, which may have been cut out.
    let start = message.split(CUT).next().unwrap_or_default();
    draft.quote(redact(message, []), redact(start, &inline_values(draft.object)))
}

/// The broker's explanation of its answer, for a message.
pub fn brokers_words(draft: &mut Draft<'_>, outcome: &Outcome) -> Flow<String> {
    let words = &outcome.reply.words;
    if words.is_empty() {
        return Ok(String::new());
    }
    let Some(mut secrets) = secrets(draft)? else { return Ok(WITHHELD.into()) };
    secrets.extend(values_in(outcome.reply.credentials.as_deref()));
    Ok(quote(draft, words, &secrets, &inline_values(draft.object)))
}

/// What the broker knows about the object and must not show. `None` if we cannot learn all of it.
fn secrets(draft: &Draft<'_>) -> Flow<Option<Vec<String>>> {
    let Some(own) = parameters::from_secrets(draft, draft.object)? else { return Ok(None) };
    let mut secrets = values_in(own);
    if let Some(broker) = route::broker_of(draft) {
        let Ok(login) = draft.facts.login(&broker)? else { return Ok(None) };
        secrets.extend(login.iter().flat_map(Login::secrets));
    }
    if draft.is_instance() {
        return Ok(Some(secrets));
    }
    if let Some(instance) = draft.facts.object(&Key::instance_of(draft.object))? {
        let Some(sent) = parameters::from_secrets(draft, instance)? else { return Ok(None) };
        secrets.extend(values_in(sent).into_iter().chain(inline_values(instance)));
    }
    let credentials = match &draft.memory.secret_values {
        Some(values) => Some(values.to_vec()),
        None => secret::values(draft)?,
    };
    let is_bound = draft.status.is_confirmed() || draft.memory.is_bound;
    Ok((credentials.is_some() || !is_bound)
        .then(|| [secrets, credentials.unwrap_or_default()].concat()))
}

/// The values of an object's inline parameters, as they are now and as they were sent.
fn inline_values(object: &StoredObject) -> Vec<String> {
    let sent = parameters::as_sent(object);
    values_in(object.spec.get("parameters").into_iter().chain(sent.parameters.get()))
}

/// The texts to hide of a Secret's value. A password can be a part of a URL, a JSON object or the like.
pub fn parts_of(value: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(value);
    let parts = text.split(|c: char| c.is_whitespace() || ":/@;=&?,'\"".contains(c));
    let parts = parts.filter(|part| part.len() >= MIN_PART && part.len() < text.len());
    let start = |part: &str| part[..part.ceil_char_boundary(LONG_SECRET)].to_owned();
    let leaves = values_in(serde_json::from_str(&text).ok());
    parts.chain([&*text]).chain(leaves.iter().map(String::as_str)).map(start).collect()
}

/// Every string and number in some JSON.
pub fn values_in<'j>(objects: impl IntoIterator<Item = &'j RawValue>) -> Vec<String> {
    let mut values = Vec::new();
    for tree in objects.into_iter().map(Tree::new) {
        let mut pending = vec![tree.root()];
        while let Some(node) = pending.pop() {
            match node.kind() {
                Type::Object => pending.extend(node.entries().map(|(_, value)| value)),
                Type::List => pending.extend(node.items()),
                // A broker may quote the text, or the JSON that it was sent in.
                Type::String => values
                    .extend([go_json::text(node).into(), node.json().trim_matches('"').into()]),
                Type::Number => values.push(node.json().into()),
                Type::Null | Type::Boolean => {}
            }
        }
    }
    values
}
