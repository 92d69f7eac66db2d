//! What a broker's credentials are to a Secret's data: new, the same again, or only a part of it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;

use super::parameters;
use crate::{
    api::data_checksum,
    reconcile::cache::Secret,
    syntax::{
        json::{Node, Tree, Type},
        jsonpath::Value,
    },
};

type Data = BTreeMap<String, Vec<u8>>;

/// How many of the credentials' values are looked for in a Secret that has no record.
const MAX_COMPARED: usize = 100;
/// Parts of the names of keys that hold a password or the like.
const SECRETS: [&str; 4] = ["pass", "pwd", "secret", "token"];
/// Parts of the names of other keys that may say who logs in.
const LOGINS: [&str; 10] =
    ["user", "login", "key", "auth", "cred", "cert", "uri", "url", "dsn", "connection"];

/// The checksum of what logs in. A broker that hands the same password out again may still change a
/// date or an ID beside it. If no key is named like a password, all of them count.
pub fn login_checksum(credentials: &RawValue) -> String {
    let tree = Tree::new(credentials);
    let mut login = Data::new();
    collect_login(tree.root(), "", &mut login);
    if login.keys().any(|key| SECRETS.iter().any(|word| key.contains(word))) {
        data_checksum(&login)
    } else {
        parameters::checksum(credentials)
    }
}

/// An object that is long, or far down, counts as one value. That bounds the memory.
fn collect_login(node: Node<'_>, path: &str, login: &mut Data) {
    for (key, value) in node.members() {
        let path = format!("{path}/{}", key.to_lowercase());
        if value.kind() == Type::Object
            && path.len() < 200
            && value.json().len() < 16 << 10
            && login.len() < MAX_COMPARED
        {
            collect_login(value, &path, login);
        } else if SECRETS.iter().chain(&LOGINS).any(|word| path.contains(word)) {
            login.entry(path).or_default().extend(&*Value::Json(value).printed());
        }
    }
}

/// Whether these credentials, which give this data, are others than those in the Secret.
pub fn are_distinct(credentials: &RawValue, data: &Data, secret: &Secret) -> bool {
    match secret.record().login {
        recorded if recorded.is_empty() => has_new_value(credentials, &secret.data, data),
        recorded => recorded != login_checksum(credentials),
    }
}

/// Whether a key now holds a value from the broker that it did not hold. The data as a whole can also
/// differ because of the transforms.
fn has_new_value(credentials: &RawValue, old: &Data, new: &Data) -> bool {
    let tree = Tree::new(credentials);
    let values: Vec<_> =
        tree.scalars().filter_map(|value| value.text()).take(MAX_COMPARED).collect();
    let pairs = new.iter().filter_map(|(key, new)| Some([old.get(key)?, new]));
    pairs.map(|pair| pair.map(|bytes| String::from_utf8_lossy(bytes))).any(|[old, new]| {
        old != new && values.iter().any(|value| new.contains(&**value) && !old.contains(&**value))
    })
}

/// Whether credentials that were fetched again may take the place of the Secret's. Some brokers mask or
/// leave out the password in a fetch.
pub fn are_whole(credentials: &RawValue, data: &Data, secret: &Secret) -> bool {
    let loses_no_value = || {
        let fetched = values(credentials);
        let kept: BTreeSet<_> = fetched.iter().chain(data.values()).collect();
        secret.data.values().all(|value| kept.contains(value))
    };
    secret.record().credentials == parameters::checksum(credentials) || loses_no_value()
}

/// Whether the transforms have removed or replaced one of the broker's values.
pub fn omits_a_value(credentials: &RawValue, data: &Data) -> bool {
    let kept: BTreeSet<_> = data.values().collect();
    values(credentials).iter().any(|value| !kept.contains(value))
}

/// The top-level values, as a Secret would hold them.
fn values(credentials: &RawValue) -> Vec<Vec<u8>> {
    let tree = Tree::new(credentials);
    tree.root().entries().map(|(_, value)| Value::Json(value).printed().into_owned()).collect()
}
