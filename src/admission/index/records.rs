//! The few fields of an object that rules about other objects need.

use serde_json::value::RawValue;

use super::table::{Entry, Key, digest};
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
        json::Tree,
        names::Name,
        path::{Path, Step},
    },
};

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
    /// Only the digests: a schema is fetched when it is first needed.
    schemas: [Option<u64>; 3],
}

/// The keys that a class or plan has default parameters for.
#[derive(Debug)]
pub struct Defaults(Option<Box<[u64]>>);

impl Defaults {
    /// Past this many keys and values, any key is taken to have a default.
    const MAX_SIZE: usize = 512;

    fn read(defaults: RawJson<'_>) -> Self {
        let Some(tree) = defaults.0.map(Tree::new) else { return Self(Some(Box::default())) };
        if tree.size() > Self::MAX_SIZE {
            return Self(None);
        }
        let (mut keys, mut pending) = (Vec::new(), vec![(0, tree.root())]);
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

    pub(super) fn read(kind: Kind, object: &RawValue) -> Option<Entry<Self>> {
        let scratch = Scratch::default();
        let Offering { metadata, spec, status, .. } =
            &decode::read(kind.concept, object, &scratch)?;
        let offer = Self {
            name: Box::from(&*metadata.name),
            external_name: Box::from(&*spec.external_name),
            external_id: Box::from(&*spec.external_id),
            bindable: spec.bindable,
            plan_updatable: *spec.plan_updatable,
            removed: *status.removed_from_broker_catalog,
            defaults: Defaults::read(spec.default_provision_parameters),
            schemas: spec.schemas().map(|schema| Some(digest(schema.0?.get()))),
        };
        let place = kind.place(&metadata.namespace);
        let class = &*spec.class_ref(kind.scope).name;
        let class = if kind.concept == Concept::Plan { class } else { "" };
        let keys = [
            Key::Selector(place, class, Style::ExternalName, &spec.external_name),
            Key::Selector(place, class, Style::ExternalId, &spec.external_id),
            Key::Selector(place, class, Style::Name, &metadata.name),
            Key::Class(place, class),
            Key::Broker(place, spec.broker(kind.scope)),
        ];
        Some(Entry::new(offer, place, &metadata.name, keys))
    }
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

    pub(super) fn read(kind: Kind, object: &RawValue) -> Option<Entry<Self>> {
        let scratch = Scratch::default();
        if kind == Kind::BINDING {
            let Binding { metadata, spec, .. } = &decode::read(kind.concept, object, &scratch)?;
            let keys = [
                Key::ExternalId(&spec.external_id),
                Key::Instance(&metadata.namespace, &spec.instance_ref.name),
                Key::Secret(&metadata.namespace, &spec.secret_name),
            ];
            return Some(Self::entry(metadata, None, keys));
        }
        let Instance { metadata, spec, .. } = &decode::read(kind.concept, object, &scratch)?;
        let classes = Scope::BOTH.into_iter().filter_map(|scope| {
            let class = spec.resolved(scope, Tier::Class).get()?;
            Some(Key::Class(scope.pick("", &metadata.namespace), &class.name))
        });
        let selection = (spec.effective_selection()).filter(|selection| {
            Name::Short.fits(selection.class) && Name::Short.fits(selection.plan)
        });
        Some(Self::entry(metadata, selection, classes.chain([Key::ExternalId(&spec.external_id)])))
    }

    fn entry<'k>(
        metadata: &'k Metadata<'_>,
        selection: Option<Selection<'_>>,
        keys: impl IntoIterator<Item = Key<'k>>,
    ) -> Entry<Self> {
        let order = Self {
            namespace: Box::from(&*metadata.namespace),
            name: Box::from(&*metadata.name),
            deleting: metadata.is_deleting(),
            selection: selection.map(|s| (s.scope, s.style, s.class.into(), s.plan.into())),
        };
        Entry::new(order, &metadata.namespace, &metadata.name, keys)
    }
}
