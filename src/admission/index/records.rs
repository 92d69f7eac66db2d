//! The few fields of an object that rules about other objects need.

use kube::ResourceExt;
use serde_json::value::RawValue;

use super::table::{Key, Row};
use crate::{
    admission::{
        Findings,
        policy::{Labels, Policy},
        review::RawSpec,
    },
    api::{
        self, AnyKind, Binding, Choice, Concept, Instance, Kind, Metadata, Purpose, RawJson, Scope,
        StoredObject, Style, Tier,
        decode::{self, Scratch},
    },
    syntax::{Name, Path, Step, digest, json::Tree},
};

/// What the index keeps of one object.
pub enum Record {
    Offering(Box<Offering>),
    InstanceOrBinding(InstanceOrBinding),
    Policy(Box<Policy>),
    Namespace(Labels),
}

/// The row for an object. Values that cannot be decoded count as absent.
pub fn row(kind: AnyKind, object: &RawValue) -> Option<Row> {
    let AnyKind::Catalog(kind) = kind else {
        let known = StoredObject::metadata_of(object)?;
        let name = known.name_any();
        return Some(if kind == AnyKind::Policy {
            let policy = Policy::read(&name, RawSpec::of(object), &mut Findings::default());
            let keys = [Key::Namespace(""), Key::Label(policy.required_label())];
            Row::new(Record::Policy(policy.into()), "", &name, keys)
        } else {
            Row::new(Record::Namespace(Labels::new(&name, known.labels())), "", &name, [])
        });
    };
    let scratch = Scratch::default();
    let concept = kind.concept;
    Some(match concept {
        Concept::Broker => return None,
        Concept::Class | Concept::Plan => offering(kind, &decode::read(concept, object, &scratch)?),
        Concept::Instance => instance(&decode::read(concept, object, &scratch)?),
        Concept::Binding => binding(&decode::read(concept, object, &scratch)?),
    })
}

/// A class or a plan.
#[derive(Debug)]
pub struct Offering {
    pub name: Box<str>,
    pub external_name: Box<str>,
    pub external_id: Box<str>,
    /// A class's broker. Empty in a plan.
    pub broker: Box<str>,
    /// The name of a plan's class. Empty in a class.
    pub class: Box<str>,
    pub free: bool,
    pub bindable: Option<bool>,
    pub plan_updatable: Option<bool>,
    /// A plan's maintenance version, or empty.
    pub version: Box<str>,
    /// The broker no longer lists it.
    pub removed: bool,
    pub has_finalizer: bool,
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

impl Offering {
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

/// A name that is too long matches nothing, and must not take up memory.
fn short(name: &str) -> Box<str> {
    Box::from(if Name::External.fits(name) { name } else { "" })
}

fn offering(kind: Kind, object: &api::Offering<'_>) -> Row {
    let api::Offering { metadata, spec, status, .. } = object;
    let class = if kind.concept == Concept::Plan { &spec.class_ref(kind.scope).name } else { "" };
    let record = Offering {
        name: Box::from(&*metadata.name),
        external_name: Box::from(&*spec.external_name),
        external_id: Box::from(&*spec.external_id),
        broker: short(if kind.concept == Concept::Class { spec.broker(kind.scope) } else { "" }),
        class: short(class),
        free: *spec.free,
        bindable: spec.bindable,
        plan_updatable: spec.plan_updatable,
        version: short(&spec.maintenance_info.version),
        has_finalizer: metadata.finalizers.has_ours,
        removed: *status.removed_from_broker_catalog,
        defaults: Defaults::read(&spec.default_provision_parameters),
        schemas: Purpose::ALL.map(|purpose| Some(digest(spec.schema(purpose)?.get()))),
    };
    let namespace = kind.namespace_for(&metadata.namespace);
    let selector = |style, value| Key::Selector { namespace, class, style, value };
    let keys = [
        selector(Style::ExternalName, &spec.external_name),
        selector(Style::ExternalId, &spec.external_id),
        selector(Style::Name, &metadata.name),
        Key::Class { namespace, class },
        Key::Namespace(""),
        Key::Broker { namespace, broker: spec.broker(kind.scope) },
    ];
    Row::new(Record::Offering(record.into()), namespace, &metadata.name, keys)
}

/// An instance or a binding.
#[derive(Debug)]
pub struct InstanceOrBinding {
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub deleting: bool,
    pub protected: bool,
    plan: Option<Box<InstancePlan>>,
}

/// The plan that an instance has asked for, and how far it has got.
#[derive(Debug)]
struct InstancePlan {
    scope: Scope,
    class: (Style, Box<str>),
    plan: (Style, Box<str>),
    has_plan_ref: bool,
    is_provisioned: bool,
    may_exist: bool,
    /// The external IDs of the plans that the broker may have it on.
    possible_plans: Box<[Box<str>]>,
}

impl InstanceOrBinding {
    /// An instance's class and plan.
    pub fn choice(&self) -> Option<Choice<'_>> {
        let InstancePlan { scope, class, plan, .. } = self.plan.as_deref()?;
        Some(Choice { scope: *scope, class: (class.0, &class.1), plan: (plan.0, &plan.1) })
    }

    /// Whether the controller has resolved an instance's plan, and so may provision it.
    pub fn has_plan_ref(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.has_plan_ref)
    }

    /// Whether the broker has provisioned an instance.
    pub fn is_provisioned(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.is_provisioned)
    }

    /// Whether the broker may hold an instance.
    pub fn may_exist(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.may_exist || plan.is_provisioned)
    }

    /// The class of an instance, with each plan that the broker may have it on.
    pub fn at_broker(&self) -> impl Iterator<Item = Choice<'_>> {
        let ids = self.plan.iter().flat_map(|plan| &plan.possible_plans);
        ids.filter_map(|id| self.choice()?.with_plan_id(id))
    }
}

fn instance(Instance { metadata, spec, status, .. }: &Instance<'_>) -> Row {
    let classes = Scope::BOTH.into_iter().filter_map(|scope| {
        let class = &spec.resolved(scope, Tier::Class).get()?.name;
        Some(Key::Class { namespace: scope.pick("", &metadata.namespace), class })
    });
    let plan = spec.choice().map(|choice| InstancePlan {
        scope: choice.scope,
        class: (choice.class.0, short(choice.class.1)),
        plan: (choice.plan.0, short(choice.plan.1)),
        has_plan_ref: spec.is_resolved(Tier::Plan),
        is_provisioned: status.is_provisioned(),
        may_exist: status.teardown().may_exist(),
        possible_plans: status.possible_plans().map(short).collect(),
    });
    let keys = [Key::ExternalId(&spec.external_id), Key::Namespace(&metadata.namespace)];
    instance_or_binding(metadata, plan, classes.chain(keys))
}

fn binding(Binding { metadata, spec, status, .. }: &Binding<'_>) -> Row {
    let namespace = &*metadata.namespace;
    let keys = [
        Key::ExternalId(&spec.external_id),
        Key::Instance { namespace, instance: &spec.instance_ref.name },
        Key::Secret { namespace, secret: &spec.secret_name },
    ];
    let further_ids = status.further_ids(&spec.external_id).map(Key::ExternalId);
    instance_or_binding(metadata, None, further_ids.chain(keys))
}

fn instance_or_binding<'k>(
    metadata: &'k Metadata<'_>,
    plan: Option<InstancePlan>,
    keys: impl IntoIterator<Item = Key<'k>>,
) -> Row {
    let record = InstanceOrBinding {
        namespace: Box::from(&*metadata.namespace),
        name: Box::from(&*metadata.name),
        deleting: metadata.is_deleting(),
        protected: metadata.is_protected(),
        plan: plan.map(Box::new),
    };
    let keys = keys
        .into_iter()
        .chain(metadata.is_protected().then_some(Key::Protected(&metadata.namespace)));
    Row::new(Record::InstanceOrBinding(record), &metadata.namespace, &metadata.name, keys)
}
