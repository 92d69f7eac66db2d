//! The parameters of a request: those in the spec, joined with those from Secrets.

use std::{borrow::Cow, collections::BTreeMap};

use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::Draft;
use crate::{
    api::{
        InstanceSpec, List, Object, ParametersFrom, Properties, RawJson, Reason, SecretKeyRef,
        Status, StoredObject,
    },
    reconcile::pass::{Flow, MAX_SECRET_DATA},
    syntax::{
        Quoted,
        go_json::{self, Integers},
        hex,
        json::{MAX_DEPTH, Node, Tree, Type},
        redact::REDACTED,
        without_bom,
    },
};

/// etcd's limit on an object, less some room for all but the parameters.
const MAX_STORED: usize = (1536 - 16) << 10;

/// Each top-level parameter takes far more memory than its text, and stands in the status.
const MAX_PARAMETERS: usize = 10_000;

type Sources<'a> = List<Object<ParametersFrom<'a>>>;

pub struct Parameters {
    all: Box<RawValue>,
    /// The same, without the values that came from Secrets.
    redacted: Box<RawValue>,
}

impl Parameters {
    pub fn if_any(&self) -> Option<&RawValue> {
        Some(&*self.all).filter(|all| all.get() != "{}")
    }

    /// The properties with these parameters and their checksum.
    pub fn recorded_in<'a>(&self, properties: Properties<'a>) -> Properties<'a> {
        let Some(all) = self.if_any() else { return properties };
        Properties {
            parameters: RawJson(Some(Cow::Owned(self.redacted.clone()))),
            parameter_checksum: checksum(all).into(),
            ..properties
        }
    }

    /// The object without the `fixed` parameters that are as they were `sent`. One checksum covers all
    /// the values from Secrets, so it cannot always tell which of them has changed. The fixed ones
    /// are then left out too, and their names are returned. So are they if what was sent is in doubt.
    pub fn without_unchanged(
        &self,
        sent: &Properties<'_>,
        is_fixed: impl Fn(&str) -> bool,
    ) -> (Box<RawValue>, Vec<String>) {
        let trees = [&self.all, sent.parameters.get().unwrap_or(RawValue::NULL)].map(Tree::new);
        let [now, then] = trees.each_ref().map(|tree| go_json::members(tree.root()));
        let is_secret = |value: Node<'_>| value.text().as_deref() == Some(REDACTED);
        let with_present_secrets = then.iter().map(|(key, &value)| {
            (key.clone(), now.get(key).filter(|_| is_secret(value)).unwrap_or(&value).json())
        });
        let are_secrets_same =
            sent.parameter_checksum == &*checksum(&object(&with_present_secrets.collect()));
        let has_other_secrets = then.iter().any(|(key, &value)| is_secret(value) && !is_fixed(key));
        let mut rest = BTreeMap::new();
        let mut unsure = Vec::new();
        for (key, value) in now {
            match then.get(&key).filter(|_| is_fixed(&key)) {
                Some(&old)
                    if sent.are_parameters_in_doubt() && (is_secret(old) || old.same(value)) =>
                {
                    unsure.push(key.into_owned())
                }
                Some(&old) if old.same(value) || (is_secret(old) && are_secrets_same) => {}
                Some(&old) if is_secret(old) && has_other_secrets => unsure.push(key.into_owned()),
                _ => drop(rest.insert(key, value.json())),
            }
        }
        (object(&rest), unsure)
    }
}

/// It must be the one that the Go controller would store.
pub fn checksum(parameters: &RawValue) -> String {
    let mut hash = Sha256::new();
    go_json::write(Tree::new(parameters).root(), Integers::Rounded, |piece| hash.update(piece));
    hex(&hash.finalize())
}

/// The spec, if all of it can be read. A request made from a part of it would be wrong.
pub fn readable_spec<'a, Spec: Deserialize<'a>>(draft: &mut Draft<'a>) -> Flow<Spec> {
    if let Some(spec) = draft.object.spec.try_view() {
        return Ok(spec);
    }
    let message = "the spec has a field of the wrong type, or a list of more than 1,000 items";
    draft.wait_for_change(Reason::ErrorWithParameters, message)
}

/// Joins the parameters, or breaks off to say why they cannot be.
pub fn gather(
    draft: &mut Draft<'_>,
    inline: &RawJson<'_>,
    sources: &Sources<'_>,
) -> Flow<Parameters> {
    let size = |json: &RawJson<'_>| json.get().map_or(0, |json| json.get().len());
    let stored = 2 * size(inline) + size(&draft.status.external_properties.parameters);
    if stored > MAX_STORED && draft.status.operation().is_none() {
        let message = "spec.parameters is too large to be stored with its copy in the status; put \
                       the large ones into a Secret, and name that in spec.parametersFrom";
        return draft.wait_for_change(Reason::ErrorWithParameters, message);
    }
    let sources = refs(sources);
    let faulty = draft.memory.faulty_source.and_then(|index| sources.get(index..=index));
    let joined = match read(draft, faulty.unwrap_or_default())? {
        Err((_, message)) => Err(message),
        Ok(_) => read(draft, &sources)?
            .map_err(|(index, message)| {
                draft.memory.faulty_source = Some(index);
                message
            })
            .and_then(|from_secrets| join(inline, &from_secrets)),
    };
    joined.or_else(|message| draft.check_later(Reason::ErrorWithParameters, message))
}

fn refs<'s>(sources: &'s Sources<'_>) -> Vec<&'s SecretKeyRef<'s>> {
    sources.iter().filter_map(|source| source.secret_key_ref.get()).collect()
}

/// The JSON object of each source, or the place and the fault of the first that has none.
fn read<'a>(
    draft: &Draft<'a>,
    sources: &[&SecretKeyRef<'_>],
) -> Flow<Result<Vec<&'a RawValue>, (usize, String)>> {
    let mut values = Vec::new();
    for (index, source) in sources.iter().enumerate() {
        let [name, key] = [&source.name, &source.key].map(|text| Quoted(text));
        let secret = draft.facts.secret(&draft.key.namespace, &source.name)?;
        let fault = match secret.map(|secret| secret.map(|secret| secret.data.get(&*source.key))) {
            Err(why) => format!("cannot read Secret {name}: {why}"),
            Ok(None) => format!("there is no Secret {name}"),
            Ok(Some(None)) => format!("Secret {name} has no key {key}"),
            Ok(Some(Some(bytes))) => {
                values.push(without_bom(bytes));
                continue;
            }
        };
        return Ok(Err((index, fault)));
    }
    // Every Secret is read before any is parsed, since each read starts the decision again.
    let mut size = 0;
    let parse = |(index, bytes): (usize, &'a [u8])| {
        size += bytes.len();
        if size > MAX_SECRET_DATA {
            return Err((index, "the parameters from Secrets are larger than 4 MiB".into()));
        }
        let json = serde_json::from_slice::<&RawValue>(bytes).ok();
        json.filter(|json| Type::of(json.get()) == Type::Object).ok_or_else(|| {
            let [name, key] = [&sources[index].name, &sources[index].key].map(|text| Quoted(text));
            (index, format!("the key {key} of Secret {name} holds no JSON object"))
        })
    };
    Ok(values.into_iter().enumerate().map(parse).collect())
}

fn join(inline: &RawJson<'_>, from_secrets: &[&RawValue]) -> Result<Parameters, String> {
    if inline.is_not_an_object() {
        return Err("spec.parameters is no object".into());
    }
    let redacted_value = format!("\"{REDACTED}\"");
    let inline = inline.get().map(Tree::new);
    let from_secrets: Vec<_> = from_secrets.iter().map(|json| Tree::new(json)).collect();
    if inline.iter().chain(&from_secrets).flat_map(|tree| tree.root().entries()).count()
        > MAX_PARAMETERS
    {
        return Err(format!("there are more than {MAX_PARAMETERS} top-level parameters"));
    }
    if from_secrets.iter().any(|tree| tree.depth() > MAX_DEPTH) {
        return Err(format!("the parameters from a Secret nest more than {MAX_DEPTH} deep"));
    }
    let mut all = BTreeMap::new();
    if let Some(tree) = &inline {
        all.extend(
            go_json::members(tree.root()).into_iter().map(|(key, value)| (key, value.json())),
        );
    }
    let mut redacted = all.clone();
    for (key, value) in from_secrets.iter().flat_map(|tree| go_json::members(tree.root())) {
        if all.insert(key.clone(), value.json()).is_some() {
            return Err(format!("the parameter {} is given twice", Quoted(&key)));
        }
        redacted.insert(key, &redacted_value);
    }
    Ok(Parameters { all: object(&all), redacted: object(&redacted) })
}

/// An object of these keys and JSON texts.
fn object(members: &BTreeMap<Cow<'_, str>, &str>) -> Box<RawValue> {
    let mut json = String::from("{");
    for (key, value) in members {
        json += if json.len() > 1 { "," } else { "" };
        go_json::write_string(key, &mut json);
        json += ":";
        json += value;
    }
    RawValue::from_string(json + "}").unwrap_or_default()
}

/// What the status records of the last request that had the parameters.
pub fn as_sent(object: &StoredObject) -> Properties<'_> {
    let status: Status = object.status.view();
    status
        .in_progress_properties
        .get()
        .filter(|sent| !*sent.upgrade)
        .or(status.successor_properties.get())
        .unwrap_or(&status.external_properties)
        .clone()
}

/// The parameters that an object in this namespace takes from Secrets. `None` if one cannot be read,
/// or has changed since it was sent.
pub fn from_secrets<'a>(
    draft: &Draft<'a>,
    object: &StoredObject,
) -> Flow<Option<Vec<&'a RawValue>>> {
    let sources: Sources = object.spec.get("parametersFrom").unwrap_or_default();
    let Ok(objects) = read(draft, &refs(&sources))? else {
        return Ok(None);
    };
    let inline: RawJson = object.spec.get("parameters").unwrap_or_default();
    let sent = as_sent(object);
    let is_as_sent = |now: Parameters| {
        now.recorded_in(Properties::default()).parameter_checksum == sent.parameter_checksum
    };
    let had_secrets = sent.parameters.get().is_some_and(|json| json.get().contains("redacted"));
    Ok((!had_secrets || join(&inline, &objects).is_ok_and(is_as_sent)).then_some(objects))
}

/// The checksum of the parameters that the broker has confirmed, with what the Secrets hold now in place
/// of what they held. `None` if it is unknown what the broker has. An error is a message.
pub fn checksum_with_present_secrets(
    draft: &Draft<'_>,
    spec: &InstanceSpec<'_>,
) -> Flow<Result<Option<String>, String>> {
    let Some(sent) =
        draft.status.external_properties.get().filter(|sent| !sent.are_parameters_in_doubt())
    else {
        return Ok(Ok(None));
    };
    let from_secrets = match read(draft, &refs(&spec.parameters_from))? {
        Ok(objects) => objects,
        Err((_, message)) => return Ok(Err(message)),
    };
    let tree = Tree::new(sent.parameters.get().unwrap_or(RawValue::NULL));
    let inline = go_json::members(tree.root())
        .into_iter()
        .filter(|(_, value)| value.text().as_deref() != Some(REDACTED))
        .map(|(key, value)| (key, value.json()));
    let inline = RawJson(Some(Cow::Owned(object(&inline.collect()))));
    Ok(join(&inline, &from_secrets).map(|all| Some(all.if_any().map(checksum).unwrap_or_default())))
}

/// `upper` laid over `lower`. Objects merge at every depth, and any other value replaces.
pub fn merged(lower: &RawJson<'_>, upper: &RawJson<'_>) -> RawJson<'static> {
    let merged = match (lower.get(), upper.get()) {
        (Some(lower), Some(upper)) => {
            let mut json = String::new();
            merge(Tree::new(lower).root(), Tree::new(upper).root(), &mut json);
            RawValue::from_string(json).ok()
        }
        (lower, upper) => upper.or(lower).map(ToOwned::to_owned),
    };
    RawJson(merged.map(Cow::Owned))
}

fn merge(lower: Node<'_>, upper: Node<'_>, out: &mut String) {
    if lower.kind() != Type::Object || upper.kind() != Type::Object {
        return *out += upper.json();
    }
    let lower = go_json::members(lower);
    let upper = go_json::members(upper);
    let only_in_lower = lower.iter().filter(|(key, _)| !upper.contains_key(*key));
    out.push('{');
    for (index, (key, &value)) in only_in_lower.chain(&upper).enumerate() {
        *out += if index > 0 { "," } else { "" };
        go_json::write_string(key, out);
        out.push(':');
        match lower.get(key).filter(|_| upper.contains_key(key)) {
            // The API server stores objects that nest 10,000 deep.
            Some(&beneath) => stacker::maybe_grow(64 << 10, 1 << 20, || merge(beneath, value, out)),
            None => *out += value.json(),
        }
    }
    out.push('}');
}
