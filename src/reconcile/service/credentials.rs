//! From a broker's credentials, through the binding's transforms, to a Secret's data.
//!
//! No message here holds a credential's value.

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::value::RawValue;

use super::Draft;
use crate::{
    api::{AddKey, BindingSpec, Transform},
    reconcile::{cache::Secret, pass::Flow},
    syntax::{
        Quoted, go_json,
        json::{Node, Tree},
        jsonpath::{Escape, Fuel, Template, Value},
    },
};

/// Kubernetes' limit on a Secret's data.
const MAX_SECRET: usize = 1 << 20;
/// Each key takes far more memory than its text, here and in the API server.
const MAX_KEYS: usize = 5000;
/// The work that one binding's transforms may take: a fraction of a second, and about 16 MiB.
const FUEL: usize = 16 << 20;
/// The cost of handling one key.
const KEY_COST: usize = 64;

/// A credential, until it is written.
enum Credential<'c> {
    Json(Node<'c>),
    Bytes(Cow<'c, [u8]>),
}

impl Credential<'_> {
    fn value(&self) -> Value<'_> {
        match self {
            Self::Json(node) => Value::Json(*node),
            Self::Bytes(bytes) => Value::Bytes(bytes),
        }
    }
}

type Credentials<'c> = BTreeMap<Cow<'c, str>, Credential<'c>>;

/// What can be checked of the transforms with no credentials in hand.
pub fn check(draft: &mut Draft<'_>, spec: &BindingSpec<'_>) -> Flow<Result<(), String>> {
    if let Err(message) = sources(draft, spec)? {
        return Ok(Err(message));
    }
    let transforms = &spec.secret_transforms;
    let check = |index: usize| {
        let Some(add) = transforms[index].add_key.get() else { return Ok(()) };
        if let Some(expression) = &add.json_path_expression {
            Template::parse(expression)
                .map_err(|error| format!("its JSONPath is wrong: {error}"))?;
            escape(add)?;
        }
        let mut later = transforms[index + 1..].iter();
        let is_temporary = later.any(|later| {
            later.remove_key.get().is_some_and(|remove| remove.key == add.key)
                || later.rename_key.get().is_some_and(|rename| rename.from == add.key)
        });
        if is_temporary { Ok(()) } else { check_key(&add.key) }
    };
    Ok((0..transforms.len()).try_for_each(|index| check(index).map_err(at(index))))
}

/// The Secret's data.
pub fn secret_data(
    draft: &mut Draft<'_>,
    spec: &BindingSpec<'_>,
    credentials: &RawValue,
) -> Flow<Result<BTreeMap<String, Vec<u8>>, String>> {
    let sources = match sources(draft, spec)? {
        Ok(sources) => sources,
        Err(message) => return Ok(Err(message)),
    };
    let tree = Tree::new(credentials);
    if tree.root().entries().count() > MAX_KEYS {
        return Ok(Err(too_many_keys()));
    }
    let members = go_json::members(tree.root()).into_iter();
    let mut credentials = members.map(|(key, value)| (key, Credential::Json(value))).collect();
    let mut fuel = Fuel(FUEL);
    let transformed = spec.secret_transforms.iter().zip(sources).enumerate().try_for_each(
        |(index, (transform, source))| {
            apply(transform, source, &mut credentials, &mut fuel).map_err(at(index))
        },
    );
    Ok(transformed.and_then(|()| written(credentials)))
}

fn too_many_keys() -> String {
    format!("the credentials have more than {MAX_KEYS} keys")
}

fn at(index: usize) -> impl Fn(String) -> String {
    move |message| format!("spec.secretTransforms[{index}]: {message}")
}

/// For each transform, the Secret that it copies, if it is one that does. An error is about the first
/// that cannot be read.
fn sources<'a>(
    draft: &mut Draft<'a>,
    spec: &BindingSpec<'_>,
) -> Flow<Result<Vec<Option<&'a Secret>>, String>> {
    let facts = draft.facts;
    let source = |transform: &Transform<'_>| {
        if transform.add_key.is_set()
            || transform.rename_key.is_set()
            || !transform.add_keys_from.is_set()
        {
            return Ok(Ok(None));
        }
        let source = &transform.add_keys_from.secret_ref;
        let [name, namespace] = [&source.name, &source.namespace].map(|text| Quoted(text));
        Ok(match facts.secret(&source.namespace, &source.name)? {
            Err(why) => Err(format!("cannot read Secret {name} in namespace {namespace}: {why}")),
            Ok(None) => Err(format!("there is no Secret {name} in namespace {namespace}")),
            Ok(secret) => Ok(secret),
        })
    };
    let transforms = &spec.secret_transforms;
    let mut sources = vec![None; transforms.len()];
    let faulty = draft.memory.faulty_transform.filter(|index| *index < transforms.len());
    for index in faulty.into_iter().chain(0..transforms.len()) {
        match source(&transforms[index])? {
            Ok(secret) => sources[index] = secret,
            Err(message) => {
                draft.memory.faulty_transform = Some(index);
                return Ok(Err(at(index)(message)));
            }
        }
    }
    Ok(Ok(sources))
}

/// Of several fields in one transform, only the first acts.
fn apply<'c>(
    transform: &'c Transform<'_>,
    source: Option<&'c Secret>,
    credentials: &mut Credentials<'c>,
    fuel: &mut Fuel,
) -> Result<(), String> {
    if let Some(add) = transform.add_key.get() {
        let value = added(add, credentials, fuel)?;
        credentials.insert(Cow::Borrowed(&add.key), Credential::Bytes(value));
    } else if let Some(rename) = transform.rename_key.get() {
        if let Some(value) = credentials.remove(&*rename.from) {
            credentials.insert(Cow::Borrowed(&rename.to), value);
        }
    } else if let Some(secret) = source {
        fuel.burn(secret.data.len() * KEY_COST).map_err(|error| error.to_string())?;
        let copies = secret.data.iter();
        credentials
            .extend(copies.map(|(key, value)| (key.into(), Credential::Bytes(value.into()))));
    } else if let Some(remove) = transform.remove_key.get() {
        credentials.remove(&*remove.key);
    }
    Ok(())
}

fn added<'c>(
    add: &'c AddKey<'_>,
    credentials: &Credentials<'_>,
    fuel: &mut Fuel,
) -> Result<Cow<'c, [u8]>, String> {
    let Some(expression) = &add.json_path_expression else {
        let text = add.string_value.as_ref().map(|text| text.as_bytes());
        return Ok(text.or(add.value.as_ref().map(|bytes| &*bytes.0)).unwrap_or_default().into());
    };
    let escape = escape(add)?;
    let mut render = || {
        fuel.burn(credentials.len() * KEY_COST)?;
        let members = credentials.iter().map(|(key, value)| (&**key, value.value())).collect();
        Template::parse(expression)?.render(Value::Map(&members), escape, fuel)
    };
    render().map(Cow::Owned).map_err(|error| format!("its JSONPath fails: {error}"))
}

fn escape(add: &AddKey<'_>) -> Result<Escape, String> {
    add.escape().ok_or_else(|| "its escape is neither URL nor JSON".into())
}

fn written(credentials: Credentials<'_>) -> Result<BTreeMap<String, Vec<u8>>, String> {
    if credentials.len() > MAX_KEYS {
        return Err(too_many_keys());
    }
    let mut data = BTreeMap::new();
    let mut size = 0;
    for (key, credential) in credentials {
        check_key(&key)
            .map_err(|message| format!("{message}; rename or remove it with a transform"))?;
        let bytes = credential.value().printed().into_owned();
        size += bytes.len();
        if size > MAX_SECRET {
            return Err("the credentials are larger than a Secret's 1 MiB".into());
        }
        data.insert(key.into_owned(), bytes);
    }
    Ok(data)
}

fn check_key(key: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if (1..=253).contains(&key.len())
        && key.bytes().all(is_allowed)
        && key != "."
        && !key.starts_with("..")
    {
        return Ok(());
    }
    Err(format!(
        "{} cannot be a Secret's key, which takes letters, digits, '-', '_' and '.'",
        Quoted(key)
    ))
}
