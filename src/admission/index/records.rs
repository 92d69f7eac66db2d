//! The few fields of an object that rules about other objects need.

use serde_json::value::RawValue;

use super::table::{Entry, Key};
use crate::{
    api::{
        Concept, Kind, Scope,
        binding::Binding,
        decode,
        decode::Scratch,
        instance::{Instance, Selection},
        kind::{Style, Tier},
        meta::Metadata,
        offering::{Offering, Purpose},
        wire::RawJson,
    },
    syntax::{
        digest,
        json::Tree,
        names::Name,
        path::{Path, Step},
    },
};

/// What the index keeps of one object.
pub enum Record {
    ClassOrPlan(Box<ClassOrPlan>),
    InstanceOrBinding(InstanceOrBinding),
}

/// The entry for an object. Values that cannot be decoded count as absent.
pub fn entry(kind: Kind, object: &RawValue) -> Option<Entry> {
    let scratch = Scratch::default();
    let concept = kind.concept;
    Some(match concept {
        Concept::Broker => return None,
        Concept::Class | Concept::Plan => {
            class_or_plan(kind, &decode::read(concept, object, &scratch)?)
        }
        Concept::Instance => instance(&decode::read(concept, object, &scratch)?),
        Concept::Binding => binding(&decode::read(concept, object, &scratch)?),
    })
}

/// A class or a plan.
#[derive(Debug)]
pub struct ClassOrPlan {
    pub name: Box<str>,
    pub external_name: Box<str>,
    pub external_id: Box<str>,
    pub bindable: Option<bool>,
    pub plan_updatable: bool,
    /// The broker no longer lists it.
    pub removed: bool,
    pub defaults: Defaults,
    /// Only the schemas' digests: a schema is fetched when it is first needed.
    schemas: [Option<u64>; 3],
}

/// The keys that a class or plan has default parameters for.
#[derive(Debug)]
pub struct Defaults(Option<Box<[u64]>>);

impl Defaults {
    /// Past this many keys and values, any key is taken to have a default.
    const MAX_SIZE: usize = 512;

    fn read(defaults: &RawJson<'_>) -> Self {
        let Some(tree) = defaults.get().map(Tree::new) else { return Self(Some(Box::default())) };
        if tree.size() > Self::MAX_SIZE {
            return Self(None);
        }
        let mut keys = Vec::new();
        let mut pending = vec![(0, tree.root())];
        while let Some((parent, object)) = pending.pop() {
            for (key, value) in object.members() {
                let key = digest((parent, Step::Key(key.into_owned())));
                keys.push(key);
                pending.push((key, value));
            }
        }
        Self(Some(keys.into()))
    }

    /// Whether there is a default for the parameter at a path or, for the empty path, for any.
    pub fn has(&self, path: &Path) -> bool {
        let key = path.0.iter().fold(0, |parent: u64, step| digest((parent, step)));
        let any = |keys: &[u64]| path.0.is_empty() && !keys.is_empty();
        self.0.as_ref().is_none_or(|keys| any(keys) || keys.contains(&key))
    }
}

impl ClassOrPlan {
    /// What an instance would write to select it in this style.
    pub fn selector(&self, style: Style) -> &str {
        match style {
            Style::ExternalName => &self.external_name,
            Style::ExternalId => &self.external_id,
            Style::Name => &self.name,
        }
    }

    /// The digest of one of a plan's schemas, if it has that one.
    pub fn schema(&self, purpose: Purpose) -> Option<u64> {
        self.schemas[purpose as usize]
    }
}

fn class_or_plan(kind: Kind, Offering { metadata, spec, status, .. }: &Offering<'_>) -> Entry {
    let record = ClassOrPlan {
        name: Box::from(&*metadata.name),
        external_name: Box::from(&*spec.external_name),
        external_id: Box::from(&*spec.external_id),
        bindable: spec.bindable,
        plan_updatable: *spec.plan_updatable,
        removed: *status.removed_from_broker_catalog,
        defaults: Defaults::read(&spec.default_provision_parameters),
        schemas: Purpose::ALL.map(|purpose| Some(digest(spec.schema(purpose)?.get()))),
    };
    let namespace = kind.namespace_for(&metadata.namespace);
    let class = if kind.concept == Concept::Plan { &spec.class_ref(kind.scope).name } else { "" };
    let selector = |style, value| Key::Selector { namespace, class, style, value };
    let keys = [
        selector(Style::ExternalName, &spec.external_name),
        selector(Style::ExternalId, &spec.external_id),
        selector(Style::Name, &metadata.name),
        Key::Class { namespace, class },
        Key::Broker { namespace, broker: spec.broker(kind.scope) },
    ];
    Entry::new(Record::ClassOrPlan(record.into()), namespace, &metadata.name, keys)
}

/// An instance or a binding.
#[derive(Debug)]
pub struct InstanceOrBinding {
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub deleting: bool,
    selection: Option<(Scope, Style, Box<str>, Box<str>)>,
}

impl InstanceOrBinding {
    /// An instance's class and plan.
    pub fn selection(&self) -> Option<Selection<'_>> {
        let (scope, style, class, plan) = self.selection.as_ref()?;
        Some(Selection { scope: *scope, style: *style, class, plan })
    }
}

fn instance(Instance { metadata, spec, .. }: &Instance<'_>) -> Entry {
    let classes = Scope::BOTH.into_iter().filter_map(|scope| {
        let class = &spec.resolved(scope, Tier::Class).get()?.name;
        Some(Key::Class { namespace: scope.pick("", &metadata.namespace), class })
    });
    // A name that is too long matches nothing, and must not take up memory.
    let selection = spec
        .effective_selection()
        .filter(|selection| Name::Short.fits(selection.class) && Name::Short.fits(selection.plan));
    instance_or_binding(metadata, selection, classes.chain([Key::ExternalId(&spec.external_id)]))
}

fn binding(Binding { metadata, spec, .. }: &Binding<'_>) -> Entry {
    let namespace = &*metadata.namespace;
    let keys = [
        Key::ExternalId(&spec.external_id),
        Key::Instance { namespace, instance: &spec.instance_ref.name },
        Key::Secret { namespace, secret: &spec.secret_name },
    ];
    instance_or_binding(metadata, None, keys)
}

fn instance_or_binding<'k>(
    metadata: &'k Metadata<'_>,
    selection: Option<Selection<'_>>,
    keys: impl IntoIterator<Item = Key<'k>>,
) -> Entry {
    let record = InstanceOrBinding {
        namespace: Box::from(&*metadata.namespace),
        name: Box::from(&*metadata.name),
        deleting: metadata.is_deleting(),
        selection: selection.map(|s| (s.scope, s.style, s.class.into(), s.plan.into())),
    };
    Entry::new(Record::InstanceOrBinding(record), &metadata.namespace, &metadata.name, keys)
}
