//! Whether each object stands for its own service and its own Secret, and for no one else's.

use std::collections::BTreeMap;

use super::diagnostics;
use crate::{
    admission::{Cause, Findings, index::Index},
    api::{BindingSpec, FINALIZER, Key, Kind, Status, StoredObject},
    reconcile::NO_ID,
    syntax::{Path, Quoted, listed},
    tools::check::Diagnostic,
};

/// How many of the others a finding names.
const NAMED: usize = 5;

/// What two objects must not share.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Id(Kind, Box<str>),
    /// A namespace and a name, with a slash between them.
    Secret(Box<str>),
}

#[derive(Default)]
pub struct Ownership(BTreeMap<Claim, Vec<Key>>);

impl Ownership {
    /// Records what an object claims, and reports what is wrong with it by itself.
    pub fn add(&mut self, kind: Kind, object: &StoredObject, out: &mut Findings) {
        if kind.has_finalizer() && !object.has_finalizer() && !object.is_deleting() {
            let message =
                format!("add {FINALIZER}; without it the controller does not hear of a deletion");
            out.deny("metadata.finalizers", Cause::Required, message);
        }
        if !kind.is_instance_or_binding() {
            return;
        }
        let key = Key::of(kind, object);
        let mut claim =
            |claim| self.0.entry(claim).or_insert_with(|| Vec::with_capacity(1)).push(key.clone());
        for id in object.external_ids() {
            match &*id {
                "" => out.deny("spec.externalID", Cause::Required, NO_ID),
                id => claim(Claim::Id(kind, id.into())),
            }
        }
        if kind == Kind::BINDING {
            let spec: BindingSpec = object.spec.view();
            if !spec.secret_name.is_empty() {
                claim(Claim::Secret(format!("{}/{}", key.namespace, &*spec.secret_name).into()));
            }
            warn_of_foreign_secrets(&spec, &key.namespace, out);
        }
    }

    /// A diagnostic for each object that shares something.
    pub fn conflicts(&self) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        for (claim, keys) in self.0.iter().filter(|(_, keys)| keys.len() > 1) {
            let names: Vec<_> = keys
                .iter()
                .take(NAMED + 1)
                .map(|key| format!("{}/{}", key.namespace, key.name))
                .collect();
            for (position, key) in keys.iter().enumerate() {
                let others = (0..keys.len()).filter(|&other| other != position).take(NAMED);
                let mut others = listed(others.map(|other| &*names[other]), NAMED);
                if keys.len() > NAMED + 1 {
                    others += &format!(" and {} more", keys.len() - NAMED - 1);
                }
                let (path, message) = match claim {
                    Claim::Id(..) => (
                        "spec.externalID",
                        format!("shared with {others}, so they stand for one service"),
                    ),
                    Claim::Secret(_) => (
                        "spec.secretName",
                        format!("shared with {others}; only one can own the Secret"),
                    ),
                };
                let mut findings = Findings::default();
                findings.deny(path, Cause::Duplicate, message);
                found.extend(diagnostics(key.kind.into(), &key.namespace, &key.name, findings));
            }
        }
        found
    }
}

/// Without its instance, a binding can be neither bound nor unbound.
pub fn check_has_instance(index: &Index, binding: &StoredObject, out: &mut Findings) {
    let instance = Key::instance_of(binding);
    if binding.is_deleting() || index.instance(&instance.namespace, &instance.name).is_some() {
        return;
    }
    let missing = format!("there is no ServiceInstance {}", Quoted(&instance.name));
    let message = if binding.status.view::<Status>().teardown().may_exist() {
        format!(
            "{missing}, so deleting this binding cannot revoke its credentials; restore the instance"
        )
    } else {
        format!("{missing}; create it, or delete this binding")
    };
    out.deny("spec.instanceRef", Cause::NotFound, message);
}

fn warn_of_foreign_secrets(spec: &BindingSpec<'_>, own_namespace: &str, out: &mut Findings) {
    for (index, transform) in spec.secret_transforms.iter().enumerate() {
        let source = &transform.add_keys_from.secret_ref;
        if !source.namespace.is_empty() && source.namespace != own_namespace {
            let [name, namespace] = [&source.name, &source.namespace].map(|text| Quoted(text));
            let message = format!(
                "it copies Secret {name} out of namespace {namespace}; make sure that this is meant"
            );
            out.warn(Path::spec("secretTransforms").index(index).key("addKeysFrom"), message);
        }
    }
}
