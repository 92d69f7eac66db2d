//! The commands for those who order services. Under the name `kubectl-catalog` they are a kubectl plugin.

mod describe;
mod describe_plan;
mod explain;
mod marketplace;
mod names;
mod offers;
mod order;
mod parameters;
mod price;
mod remove;
mod retry;
mod schema;
mod screen;
mod upgrade;
mod usage;
mod verdict;
mod wait;

use std::collections::{HashMap, HashSet};

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use serde::de::IgnoredAny;
use serde_json::Value;

pub use self::explain::explain;
use crate::{
    api::{Key, Kind, StoredObject},
    k8s::{Call, Collection, Error, RetryingClient},
    reconcile::cache::SecretName,
    syntax::Quoted,
};

const FIELD_MANAGER: &str = "kubectl-catalog";
/// This many objects of one kind in one namespace are listed, and not read one by one.
const WORTH_A_LIST: usize = 25;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the classes and plans that can be ordered, with their prices
    Marketplace(marketplace::Flags),
    /// Show a plan's parameters, or how an instance or a binding is doing
    #[command(subcommand)]
    Describe(describe::What),
    /// Order a service
    Provision(order::Provision),
    /// Change an instance's plan or parameters. With no flag, the broker is sent an update anyway
    Update(order::Update),
    /// Order credentials for an instance, in a Secret
    Bind(order::Bind),
    /// Replace a binding's credentials. The old ones go on working for the overlap
    Rotate(retry::Rotate),
    /// Try a failed or waiting instance or binding again now
    Retry(retry::Retry),
    /// Revoke a binding's credentials, and delete its Secret
    Unbind(remove::Flags),
    /// Destroy a service and its data
    Deprovision(remove::Deprovision),
    /// Move instances to their plan's present maintenance version
    Upgrade(upgrade::Flags),
    /// Wait until objects are ready, and fail as soon as one has failed
    Wait(wait::Flags),
    /// Count instances and their list prices, by namespace, class and plan
    Usage(usage::Flags),
}

/// The cluster, and the namespace that a command works in.
pub struct Session {
    api: RetryingClient,
    namespace: String,
    /// Whether the command line has named it.
    is_namespace_given: bool,
}

impl Command {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Self::Marketplace(flags) => flags.run(session).await,
            Self::Describe(what) => what.run(session).await,
            Self::Provision(flags) => flags.run(session).await,
            Self::Update(flags) => flags.run(session).await,
            Self::Bind(flags) => flags.run(session).await,
            Self::Rotate(flags) => flags.run(session).await,
            Self::Retry(flags) => flags.run(session).await,
            Self::Unbind(flags) => flags.unbind(session).await,
            Self::Deprovision(flags) => flags.run(session).await,
            Self::Upgrade(flags) => flags.run(session).await,
            Self::Wait(flags) => flags.run(session).await,
            Self::Usage(flags) => flags.run(session).await,
        }
    }
}

impl Session {
    pub fn new(api: RetryingClient, namespace: Option<String>) -> Self {
        Self {
            is_namespace_given: namespace.is_some(),
            namespace: namespace.unwrap_or_else(|| api.client.default_namespace().into()),
            api,
        }
    }

    /// The name may be written with its kind, as the commands print it.
    fn key(&self, kind: Kind, name: &str) -> Key {
        Key::new(kind, &self.namespace, names::bare(kind, name))
    }

    /// Whether this is a binding whose Secret is known to be gone.
    async fn lacks_secret(&self, key: &Key, object: &StoredObject) -> Result<bool, Error> {
        if key.kind != Kind::BINDING {
            return Ok(false);
        }
        let SecretName { namespace, name } = SecretName::of(object);
        let call = Collection::namespaced::<Secret>(&namespace).get_metadata(&name);
        match self.api.read::<IgnoredAny>(call).await {
            Err(error) if explain::is_unauthorised(&error) => Ok(false),
            found => Ok(found?.is_none()),
        }
    }

    async fn find(&self, key: &Key) -> Result<Option<StoredObject>, Error> {
        self.api.read(Collection::of(key).get(&key.name)).await
    }

    /// Those of the objects that exist.
    async fn find_all(
        &self,
        keys: impl IntoIterator<Item = &Key>,
    ) -> Result<HashMap<Key, StoredObject>, Error> {
        let mut collections = HashMap::<_, HashSet<_>>::new();
        for key in keys {
            collections.entry((key.kind, &key.namespace)).or_default().insert(key);
        }
        let mut found = HashMap::new();
        for ((kind, namespace), keys) in collections {
            if keys.len() >= WORTH_A_LIST {
                let keep = |object| {
                    let key = Key::of(kind, &object);
                    found.extend(keys.contains(&key).then_some((key, object)));
                };
                self.for_each(kind, namespace, keep).await?;
            } else {
                for key in keys {
                    found.extend(self.find(key).await?.map(|object| (key.clone(), object)));
                }
            }
        }
        Ok(found)
    }

    async fn get(&self, key: &Key) -> anyhow::Result<StoredObject> {
        self.find(key).await?.with_context(|| missing(key))
    }

    /// Passes each object of a kind to `each`. An empty namespace is all of them.
    async fn for_each(
        &self,
        kind: Kind,
        namespace: &str,
        mut each: impl FnMut(StoredObject),
    ) -> Result<(), Error> {
        let pages = Collection::catalog(kind, namespace).all();
        self.api
            .list(pages, |json| StoredObject::salvage(json).into_iter().for_each(&mut each))
            .await
    }

    async fn bindings_of(&self, instance: &Key) -> Result<Vec<StoredObject>, Error> {
        let mut bindings = Vec::new();
        let keep =
            |binding| bindings.extend((Key::instance_of(&binding) == *instance).then_some(binding));
        self.for_each(Kind::BINDING, &instance.namespace, keep).await?;
        Ok(bindings)
    }

    /// Makes a write once, and shows admission's warnings.
    async fn write(&self, call: Call) -> Result<StoredObject, Error> {
        let (object, warnings) = self.api.client.call_with_warnings(&call).await?;
        warnings.iter().for_each(|warning| screen::remark(&format!("Warning: {warning}")));
        Ok(object)
    }

    async fn patch(&self, key: &Key, patch: &Value) -> Result<StoredObject, Error> {
        self.write(writer(key).merge_patch(&key.name, patch)).await
    }
}

/// The collection for writing an object.
fn writer(key: &Key) -> Collection {
    Collection::of(key).managed_by(FIELD_MANAGER)
}

fn missing(key: &Key) -> String {
    let place = if key.namespace.is_empty() {
        String::new()
    } else {
        format!(" in namespace {}", key.namespace)
    };
    format!("there is no {} {}{place}", key.kind, Quoted(&key.name))
}

/// The value after the one that a counter in the spec has.
fn raised(object: &StoredObject, counter: &str) -> i64 {
    object.spec.get::<i64>(counter).unwrap_or_default().saturating_add(1)
}
