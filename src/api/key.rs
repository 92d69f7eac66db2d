//! The name of a catalog object.

use std::{fmt, sync::Arc};

use kube::ResourceExt;

use super::{Concept, Kind, Ref, StoredObject};

/// A kind, a namespace and a name. It displays as `--skip` and `--only` take it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub kind: Kind,
    /// Empty if the kind is cluster-scoped.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    /// A cluster-scoped kind ignores the namespace.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: kind.namespace_for(namespace).into(), name: name.into() }
    }

    /// The key of a stored object.
    pub fn of(kind: Kind, object: &StoredObject) -> Self {
        Self::new(kind, &object.namespace().unwrap_or_default(), &object.name_any())
    }

    /// The instance that a binding names.
    pub fn instance_of(binding: &StoredObject) -> Self {
        let name = binding.spec.get::<Ref>("instanceRef").unwrap_or_default().name;
        Self::new(Kind::INSTANCE, &binding.namespace().unwrap_or_default(), &name)
    }

    /// A broker, class or plan in the same scope and namespace.
    pub fn sibling(&self, concept: Concept, name: &str) -> Self {
        Self {
            kind: Kind { concept, ..self.kind },
            namespace: self.namespace.clone(),
            name: name.into(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}/{}{slash}{}", self.kind, self.namespace, self.name)
    }
}
