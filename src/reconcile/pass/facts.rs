//! What a decision reads from the API server, because it is not cached or must not be stale.

use std::{collections::BTreeMap, sync::Arc};

use super::{Flow, Step};
use crate::{
    api::{Key, Kind, StoredObject},
    osb::Login,
    proof::CrdHistory,
    reconcile::cache::{Binding, Broker, Secret, SecretName},
};

/// The most data that one object may take from Secrets.
pub const MAX_SECRET_DATA: usize = 4 << 20;

/// Something to read.
pub enum Need {
    Object(Key),
    Secret(SecretName),
    /// The UID of the object's namespace.
    Namespace,
    /// The login from the broker's `authInfo`.
    Login(Arc<Broker>),
    /// The bindings that name this instance.
    Bindings,
    /// How many instances have a ref to one of these classes or plans.
    Instances(Vec<Key>),
    CrdHistory,
}

/// The answer to a [`Need`]. An error is a message for a condition.
pub enum Fact {
    Object(Key, Option<Box<StoredObject>>),
    Secret(SecretName, Box<Result<Option<Secret>, String>>),
    Namespace(Result<String, String>),
    Login(Key, Result<Option<Login>, String>),
    Bindings(Vec<(Key, Binding)>),
    Instances(usize),
    CrdHistory(CrdHistory),
}

/// What has been read since the pass began, or since its last call.
#[derive(Default)]
pub struct Facts {
    objects: BTreeMap<Key, Option<Box<StoredObject>>>,
    secrets: BTreeMap<SecretName, Result<Option<Secret>, String>>,
    secret_bytes: usize,
    namespace: Option<Result<String, String>>,
    logins: BTreeMap<Key, Result<Option<Login>, String>>,
    bindings: Option<Vec<(Key, Binding)>>,
    instances: Option<usize>,
    crd_history: Option<CrdHistory>,
    /// Whether the policies have let an instance's write or call through.
    pub is_allowed: bool,
    /// Why admission has denied a write of the spec, or a call.
    pub denial: Option<String>,
    /// The last step has written credentials to the binding's Secret.
    pub is_secret_written: bool,
    /// Why the binding's Secret could not be changed.
    pub secret_failure: Option<String>,
    /// The changes to classes and plans that could not be made.
    pub offering_problems: Option<Vec<String>>,
}

fn known<T>(fact: Option<T>, need: impl FnOnce() -> Need) -> Flow<T> {
    fact.ok_or_else(|| Step::Read(need()))
}

impl Facts {
    pub fn add(&mut self, fact: Fact) {
        match fact {
            Fact::Object(key, object) => drop(self.objects.insert(key, object)),
            Fact::Secret(name, secret) => {
                let mut secret = *secret;
                let data = secret.iter().flatten().flat_map(|secret| &secret.data);
                self.secret_bytes +=
                    data.map(|(key, value)| key.len() + value.len()).sum::<usize>();
                if self.secret_bytes > MAX_SECRET_DATA {
                    secret = Err("the Secrets that this object names hold more than 4 MiB".into());
                }
                self.secrets.insert(name, secret);
            }
            Fact::Namespace(uid) => self.namespace = Some(uid),
            Fact::Login(broker, login) => drop(self.logins.insert(broker, login)),
            Fact::Bindings(bindings) => self.bindings = Some(bindings),
            Fact::Instances(count) => self.instances = Some(count),
            Fact::CrdHistory(history) => self.crd_history = Some(history),
        }
    }

    /// Only which Secrets do not exist. That is safe to go by, since a create fails if one does by now.
    pub fn into_absent_secrets(mut self) -> Self {
        self.secrets.retain(|_, secret| matches!(secret, Ok(None)));
        Self { secrets: self.secrets, ..Self::default() }
    }

    pub fn forget_objects(&mut self, kind: Kind) {
        self.objects.retain(|key, _| key.kind != kind);
    }

    /// Notes what a write has left.
    pub fn replace_secret(&mut self, name: &SecretName, secret: Option<Secret>) {
        self.secrets.insert(name.clone(), Ok(secret));
    }

    pub fn object(&self, key: &Key) -> Flow<Option<&StoredObject>> {
        known(self.objects.get(key).map(Option::as_deref), || Need::Object(key.clone()))
    }

    pub fn secret(&self, namespace: &str, name: &str) -> Flow<Result<Option<&Secret>, &String>> {
        let name = SecretName { namespace: namespace.into(), name: name.into() };
        let secret = known(self.secrets.get(&name), || Need::Secret(name))?;
        Ok(secret.as_ref().map(Option::as_ref))
    }

    pub fn namespace_uid(&self) -> Flow<&Result<String, String>> {
        known(self.namespace.as_ref(), || Need::Namespace)
    }

    pub fn login(&self, broker: &Arc<Broker>) -> Flow<Result<Option<Login>, String>> {
        if broker.auth.is_none() {
            return Ok(Ok(broker.endpoint.login()));
        }
        known(self.logins.get(&broker.key).cloned(), || Need::Login(broker.clone()))
    }

    pub fn bindings(&self) -> Flow<&[(Key, Binding)]> {
        known(self.bindings.as_deref(), || Need::Bindings)
    }

    pub fn instances_of(&self, offerings: Vec<Key>) -> Flow<usize> {
        known(self.instances, || Need::Instances(offerings))
    }

    pub fn crd_history(&self) -> Flow<CrdHistory> {
        known(self.crd_history, || Need::CrdHistory)
    }
}
