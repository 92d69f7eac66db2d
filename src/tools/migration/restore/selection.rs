//! Choosing the part of a backup that is restored.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, ensure};
use kube::ResourceExt;

use crate::{
    api::{AnyKind, Concept, Key, StoredObject},
    reconcile::cache::Record,
    tools::{migration::archive::Archive, report::Report},
};

/// The objects that the operator has asked for. With none, that is all of them.
#[derive(Default)]
pub struct Selection {
    pub namespaces: Vec<String>,
    /// As `Kind/namespace/name`.
    pub objects: Vec<String>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.namespaces.is_empty() && self.objects.is_empty()
    }

    /// The objects of the backup that are asked for.
    pub(super) fn find(&self, archive: &Archive) -> anyhow::Result<HashSet<Key>> {
        let keys = || archive.items.iter().map(|item| &item.key);
        let is_asked_for = |key: &&Key| {
            self.is_everything() || self.namespaces.iter().any(|name| *name == *key.namespace)
        };
        let mut found: HashSet<_> = keys().filter(is_asked_for).cloned().collect();
        for namespace in &self.namespaces {
            ensure!(
                keys().any(|key| *key.namespace == *namespace),
                "--only-namespace {namespace}: the backup has nothing in it"
            );
        }
        for name in &self.objects {
            found.insert(archive.items[position(archive, "--only", name)?].key.clone());
        }
        Ok(found)
    }
}

fn position(archive: &Archive, flag: &str, name: &str) -> anyhow::Result<usize> {
    let at = archive.items.iter().position(|item| item.key.to_string().eq_ignore_ascii_case(name));
    at.with_context(|| format!("{flag} {name}: the backup has no such Kind/namespace/name"))
}

/// Leaves the named objects out.
pub fn skip(archive: &mut Archive, names: &[String], report: &mut Report) -> anyhow::Result<()> {
    for name in names {
        let kind = AnyKind::Policy.name();
        let is_named = |policy: &mut StoredObject| {
            format!("{kind}/{}", policy.name_any()).eq_ignore_ascii_case(name)
        };
        if let Some(governance) = &mut archive.governance
            && governance.policies.extract_if(.., is_named).count() > 0
        {
            report.count(kind, "skipped", 1);
            continue;
        }
        let item = archive.items.remove(position(archive, "--skip", name)?);
        report.count(item.key.kind.name(), "skipped", 1);
    }
    Ok(())
}

/// Keeps only these objects and what they need: their instance, plan, class, broker and owners.
pub fn narrow(archive: &mut Archive, mut kept: HashSet<Key>) -> anyhow::Result<()> {
    let by_uid = archive.by_uid();
    let by_key: HashMap<_, _> = archive.items.iter().map(|item| (&item.key, item)).collect();
    let mut pending = Vec::from_iter(kept.iter().cloned());
    while let Some(key) = pending.pop() {
        let Some(item) = by_key.get(&key) else { continue };
        let owners =
            item.owners.iter().filter_map(|owner| Some(by_uid.get(&*owner.uid)?.key.clone()));
        let needed = needs(&key, &item.load()?).into_iter().chain(owners);
        pending.extend(needed.filter(|needed| kept.insert(needed.clone())));
    }
    archive.unselected.extend(archive.items.extract_if(.., |item| !kept.contains(&item.key)));
    Ok(())
}

/// The objects that one refers to.
pub fn needs(key: &Key, object: &StoredObject) -> Vec<Key> {
    let key = Key::of(key.kind, object);
    match Record::of(&key, object) {
        Record::Broker(_) => Vec::new(),
        Record::Offering(offering) => {
            let class = offering.class.as_ref().map(|class| key.sibling(Concept::Class, class));
            class.into_iter().chain([offering.broker.clone()]).collect()
        }
        Record::Instance(instance) => {
            instance.refs.iter().flat_map(|refs| refs.keys()).cloned().collect()
        }
        Record::Binding(binding) => vec![binding.instance.clone()],
    }
}
