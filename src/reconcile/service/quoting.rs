//! Others' words in our messages. Brokers and policies quote what they were sent, and what they made.
//!
//! Values from Secrets are hidden everywhere. An object's inline parameters stand beside its status
//! anyway, so they are hidden only in events, which are also logged.

use serde_json::value::RawValue;

use super::{Draft, memory::Purpose, parameters, route, secret};
use crate::{
    api::{Key, StoredObject},
    osb::{Login, Outcome},
    reconcile::pass::Flow,
    syntax::{
        CUT, go_json,
        json::{Tree, Type},
        redact::{Quote, WITHHELD},
    },
};

/// Shorter parts of a credential would match ordinary words.
const MIN_PART: usize = 6;

/// The text for a message, with the object's inline parameters hidden in events.
fn for_status(draft: &mut Draft<'_>, mut quote: Quote<'_>) -> String {
    let in_status = quote.shown();
    hide_inline(&mut quote, draft.object);
    draft.quote(in_status, quote.shown())
}

/// A policy's denial of a write with these parameters. It has seen none from a Secret.
pub fn denial(draft: &mut Draft<'_>, text: &str, parameters: Option<&RawValue>) -> String {
    let mut quote = Quote::new(text);
    let in_status = quote.shown();
    hide_values(&mut quote, parameters);
    draft.quote(in_status, quote.shown())
}

/// A message from the object's own status, for use in another.
pub fn own_status(draft: &mut Draft<'_>, message: &str) -> String {
    // A value is found by its beginning, which may have been cut out.
    let mut start = Quote::new(message.split(CUT).next().unwrap_or_default());
    hide_inline(&mut start, draft.object);
    draft.quote(Quote::new(message).shown(), start.shown())
}

/// The broker's explanation of its answer, for a message.
pub fn brokers_words(draft: &mut Draft<'_>, outcome: &Outcome) -> Flow<String> {
    if outcome.reply.words.is_empty() {
        return Ok(String::new());
    }
    let Some(mut quote) = without_secrets(draft, &outcome.reply.words)? else {
        return Ok(WITHHELD.into());
    };
    hide_values(&mut quote, outcome.reply.credentials.as_deref());
    Ok(for_status(draft, quote))
}

/// Hides what the broker knows about the object and must not show. `None` if we cannot learn all of it.
fn without_secrets<'w>(draft: &Draft<'_>, words: &'w str) -> Flow<Option<Quote<'w>>> {
    // We no longer have the credentials that retire.
    if draft.memory.attempt.is_some_and(|attempt| matches!(attempt.purpose, Purpose::Retirement(_)))
    {
        return Ok(None);
    }
    let mut quote = Quote::new(words);
    if let Some(broker) = route::broker_of(draft) {
        let Ok(login) = draft.facts.login(&broker)? else { return Ok(None) };
        login.iter().flat_map(Login::secrets).for_each(|secret| quote.hide(&secret));
    }
    let mut instance = None;
    if !draft.is_instance() {
        match draft.memory.secret_values.as_deref().map(Vec::from).or(secret::values(draft)?) {
            Some(values) => values.iter().for_each(|value| hide_parts(&mut quote, value)),
            None if draft.status.is_confirmed() || draft.memory.is_bound => return Ok(None),
            None => {}
        }
        instance = draft.facts.object(&Key::instance_of(draft.object))?;
        instance.inspect(|instance| hide_inline(&mut quote, instance));
    }
    for object in instance.into_iter().chain([draft.object]) {
        let Some(sent) = parameters::from_secrets(draft, object)? else { return Ok(None) };
        hide_values(&mut quote, sent);
    }
    Ok(Some(quote))
}

/// Hides an object's inline parameters, as they are now and as they were sent.
fn hide_inline(quote: &mut Quote<'_>, object: &StoredObject) {
    let sent = parameters::as_sent(object);
    hide_values(quote, object.spec.get("parameters").into_iter().chain(sent.parameters.get()));
}

/// Hides a Secret's value. A password can be a part of a URL, a JSON object or the like.
fn hide_parts(quote: &mut Quote<'_>, value: &[u8]) {
    let text = String::from_utf8_lossy(value);
    let parts = text.split(|c: char| c.is_whitespace() || ":/@;=&?,'\"".contains(c));
    parts.filter(|part| part.len() >= MIN_PART).chain([&*text]).for_each(|part| quote.hide(part));
    hide_values(quote, serde_json::from_str(&text).ok());
}

/// Hides every string and number in some JSON.
fn hide_values<'j>(quote: &mut Quote<'_>, objects: impl IntoIterator<Item = &'j RawValue>) {
    for tree in objects.into_iter().map(Tree::new) {
        for node in tree.scalars().filter(|node| matches!(node.kind(), Type::String | Type::Number))
        {
            // A broker may quote the JSON that it was sent, or the text.
            quote.hide(node.json().trim_matches('"'));
            if node.json().contains('\\') {
                quote.hide(&go_json::text(node));
            }
        }
    }
}
