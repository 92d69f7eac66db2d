//! Simulates the API server's handling of a create or an update, around the same rules that the server runs.

use std::collections::{BTreeSet, HashMap};

use kube::ResourceExt;
use serde_json::value::RawValue;

use super::{
    Options,
    api_server::{carry_over, check_shape, fill_in_metadata, in_v1beta1, keep_labels},
    inputs::Manifest,
    shape,
};
use crate::{
    admission::{
        self, Cause, Context, Finding, Outcome, Warning, Write,
        index::{Coverage, Index},
        json_schema::Cache,
        routes::{Phase, Route},
        rules::{
            Entropy, Settings,
            facts::{self, Answer, Facts, Need},
        },
    },
    api::{
        AnyKind, BindingSpec, Concept, InstanceSpec, Key, Kind, Scope, StoredObject, Tier,
        conversion::{self, Version},
    },
    syntax::{Path, digest},
};

const ACCESS: &str = "whether the requester may read the Secrets named, \
    choose an ID, abandon a service or restore: that takes a cluster";
const CATALOG: &str = "the class, the default plan, the parameters and the policies: no classes or \
                       plans of that scope were given (see --catalog)";
const NAMESPACE: &str = "the policies that select namespaces: the Namespace was not given";
const V2ALPHA1: &str = "whether the cluster serves v2alpha1: it does only with the chart's value v2alpha1.enabled=true";
const ID: &str = "whether an object in the cluster has the same externalID";
const INSTANCE: &str = "the instance of a binding, and so its plan: it was not given";

/// A cluster as far as the files describe it.
pub struct Judge<'j> {
    namespace: &'j str,
    settings: Settings,
    index: Index,
    schemas: Cache,
    /// The objects that the cluster has.
    stored: HashMap<Key, Box<RawValue>>,
    /// Plans, stored or new, for their schemas.
    plans: HashMap<Key, Box<RawValue>>,
    /// The namespaces that the cluster has.
    namespaces: HashMap<String, StoredObject>,
    /// A hash of each manifest that has been judged.
    created: HashMap<Key, u64>,
}

/// What would come of applying one manifest.
#[derive(Default)]
pub struct Created {
    /// Empty if the kind has none.
    pub namespace: String,
    pub denials: Vec<Finding>,
    pub warnings: Vec<Warning>,
    /// The checks that could not be made.
    pub unchecked: BTreeSet<String>,
    /// The object as it would be stored, in the manifest's version. `None` if it is denied.
    pub stored: Option<Box<RawValue>>,
}

impl<'j> Judge<'j> {
    pub fn new(options: &'j Options) -> Self {
        // There is no requester, so there is no user to record.
        let settings = Settings {
            originating_identity: false,
            parameter_schema: options.parameter_schema,
            ..Settings::default()
        };
        let mut index = Index::default();
        index.set_coverage(Kind::INSTANCE, Coverage::Complete);
        index.set_coverage(Kind::BINDING, Coverage::Complete);
        index.set_coverage(AnyKind::Policy, Coverage::Complete);
        index.set_coverage(AnyKind::Namespace, Coverage::Complete);
        Self {
            namespace: &options.namespace,
            settings,
            index,
            schemas: Cache::default(),
            stored: HashMap::new(),
            plans: HashMap::new(),
            namespaces: HashMap::new(),
            created: HashMap::new(),
        }
    }

    /// Adds an object that the cluster already has.
    pub fn learn(&mut self, manifest: &Manifest) {
        if let Ok(kind @ (AnyKind::Namespace | AnyKind::Policy)) = manifest.kind {
            self.index.insert(kind, manifest.json());
            let namespace =
                StoredObject::metadata_of(manifest.json()).filter(|_| kind == AnyKind::Namespace);
            self.namespaces.extend(namespace.map(|namespace| (namespace.name_any(), namespace)));
        } else if let Ok(AnyKind::Catalog(kind)) = manifest.kind
            && let Some(fields) = in_v1beta1(kind, manifest)
            && let Ok(mut object) = StoredObject::try_from(fields)
        {
            self.set_namespace(kind, &mut object);
            let json = self.store(kind, &object);
            self.stored.insert(Key::of(kind, &object), json);
        }
    }

    /// Notes the labels that a Namespace has once its manifest is applied.
    pub fn apply_namespace(&mut self, manifest: &Manifest) {
        let mut namespace = StoredObject::metadata_of(manifest.json()).unwrap_or_default();
        if let Some(stored) = self.namespaces.get(&namespace.name_any()) {
            keep_labels(stored, &mut namespace);
        }
        self.index.insert(AnyKind::Namespace, &namespace.to_json());
    }

    /// Judges a manifest as an update if the cluster has its object, and else as a create.
    pub fn apply(&mut self, manifest: &Manifest) -> Created {
        let mut created = Created::default();
        match &manifest.kind {
            Ok(AnyKind::Catalog(kind)) => {
                created.stored = self.admit(*kind, manifest, &mut created)
            }
            Ok(_) => created.stored = self.admit_policy(manifest, &mut created),
            Err(finding) => created.denials.push(finding.clone()),
        }
        created
    }

    fn admit_policy(
        &mut self,
        manifest: &Manifest,
        created: &mut Created,
    ) -> Option<Box<RawValue>> {
        created.denials = check_shape(AnyKind::Policy, manifest);
        if created.denials.is_empty() {
            let metadata = StoredObject::metadata_of(manifest.json()).unwrap_or_default().metadata;
            let findings = admission::check_policy(&self.index, manifest.json());
            created.denials = findings.denials;
            created.warnings = findings.warnings;
            created.denials.extend(shape::check_metadata(&metadata));
            if metadata.name.or(metadata.generate_name).is_none_or(|name| name.is_empty()) {
                created.denials.push(Finding::new(
                    "metadata.name",
                    Cause::Required,
                    "give the policy a name",
                ));
            }
        }
        created.denials.is_empty().then(|| {
            self.learn(manifest);
            manifest.json().to_owned()
        })
    }

    fn admit(
        &mut self,
        kind: Kind,
        manifest: &Manifest,
        created: &mut Created,
    ) -> Option<Box<RawValue>> {
        let own = StoredObject::metadata_of(manifest.json()).and_then(|object| object.namespace());
        let namespace = own.as_deref().filter(|own| !own.is_empty()).unwrap_or(self.namespace);
        created.namespace = kind.namespace_for(namespace).into();
        if manifest.version == Version::V2alpha1 {
            created.unchecked.insert(V2ALPHA1.into());
        }
        created.denials = check_shape(kind.into(), manifest);
        // Like the server, report nothing else while a value has the wrong type.
        if created.denials.iter().any(|finding| finding.reason != Cause::UnknownField) {
            return None;
        }
        let mut fields = in_v1beta1(kind, manifest)?;
        fields.0.remove("status");
        let mut object = StoredObject::try_from(fields)
            .inspect_err(|_| {
                created.denials.push(Finding::new("metadata", Cause::WrongType, "cannot be read"));
            })
            .ok()?;
        self.set_namespace(kind, &mut object);
        self.warn_of_repeat(kind, &object, created);
        self.set_coverage(&object);
        let old = self.stored.get(&Key::of(kind, &object)).map(|old| &**old);
        let mut unchecked = self.unchecked(kind, &object);
        unchecked.retain(|check| old.is_none() || *check != ID);
        created.unchecked.extend(unchecked.into_iter().map(String::from));

        let entropy = Entropy { id: rand::random(), name: rand::random() };
        let run = |phase, object: &mut StoredObject, created: &mut Created| {
            self.run_phase(Route { kind, phase }, manifest.version, entropy, old, object, created)
        };
        // Without its UID, the rules know that it comes from a manifest.
        object.metadata.uid = None;
        if run(Phase::Mutate, &mut object, created) {
            fill_in_metadata(&mut object.metadata, entropy);
            old.inspect(|old| carry_over(old, &mut object));
            run(Phase::Validate, &mut object, created);
        }
        let mut of_metadata = shape::check_metadata(&object.metadata);
        of_metadata
            .retain(|finding| !created.denials.iter().any(|known| known.path == finding.path));
        created.denials.extend(of_metadata);
        if !created.denials.is_empty() {
            return None;
        }
        let json = self.store(kind, &object);
        if manifest.version == Version::V1beta1 {
            Some(json)
        } else {
            conversion::convert(&json, manifest.version)
        }
    }

    fn set_namespace(&self, kind: Kind, object: &mut StoredObject) {
        let own = object.metadata.namespace.take().filter(|namespace| !namespace.is_empty());
        object.metadata.namespace =
            kind.scope.pick(None, own.or_else(|| Some(self.namespace.into())));
    }

    fn store(&mut self, kind: Kind, object: &StoredObject) -> Box<RawValue> {
        let json = object.to_json();
        self.index.insert(kind, &json);
        if kind.concept == Concept::Plan {
            self.plans.insert(Key::of(kind, object), json.clone());
        }
        json
    }

    /// The same manifest twice does no harm to `kubectl apply`, but two different ones do.
    fn warn_of_repeat(&mut self, kind: Kind, object: &StoredObject, created: &mut Created) {
        if object.metadata.name.as_deref().is_none_or(str::is_empty) {
            return;
        }
        let content = digest(object.to_json().get());
        let earlier = self.created.insert(Key::of(kind, object), content);
        if earlier.is_some_and(|earlier| earlier != content) {
            let message = format!(
                "an earlier {kind} has this name too; kubectl create refuses the second, and kubectl apply \
                 keeps only the second"
            );
            created.warnings.push(Warning { path: "metadata.name".into(), message });
        }
    }

    /// A scope's catalog counts as complete if any of it is given for the object's namespace, and
    /// as unknown otherwise. Nothing is ever denied for what is unknown.
    fn set_coverage(&mut self, object: &StoredObject) {
        let namespace = object.namespace().unwrap_or_default();
        for scope in Scope::BOTH {
            let is_given = self.index.all_classes(scope, &namespace).next().is_some()
                && self.index.count(Tier::Plan.kind(scope)) > 0;
            for tier in Tier::BOTH {
                self.index.set_coverage(
                    tier.kind(scope),
                    if is_given { Coverage::Complete } else { Coverage::None },
                );
            }
        }
    }

    /// The checks that the rules silently skip, for lack of a cluster.
    fn unchecked(&self, kind: Kind, object: &StoredObject) -> Vec<&'static str> {
        let is_unknown = |scope| self.index.coverage(Tier::Plan.kind(scope)) == Coverage::None;
        let mut unchecked = Vec::new();
        if kind == Kind::INSTANCE {
            let spec: InstanceSpec = object.spec.view();
            let lacks_catalog = |scope| spec.selects(scope, Tier::Class) && is_unknown(scope);
            unchecked.extend(Scope::BOTH.into_iter().any(lacks_catalog).then_some(CATALOG));
            unchecked.extend((!spec.external_id.is_empty()).then_some(ID));
        } else if kind == Kind::BINDING {
            let spec: BindingSpec = object.spec.view();
            let namespace = object.namespace().unwrap_or_default();
            unchecked.extend(match self.index.instance(&namespace, &spec.instance_ref.name) {
                None => Some(INSTANCE),
                Some(instance) => {
                    instance.choice().is_none_or(|found| is_unknown(found.scope)).then_some(CATALOG)
                }
            });
            unchecked.extend((!spec.external_id.is_empty()).then_some(ID));
        }
        unchecked
    }

    /// Runs one phase and applies its patch. Returns whether the write goes on.
    fn run_phase(
        &self,
        route: Route,
        version: Version,
        entropy: Entropy,
        old: Option<&RawValue>,
        object: &mut StoredObject,
        created: &mut Created,
    ) -> bool {
        let json = object.to_json();
        let write = Write { version, new: &json, old, user: &Default::default() };
        let rules = |facts: &Facts<'_>| {
            admission::judge(Context { route, settings: &self.settings, facts, entropy }, write)
        };
        let denials_before = created.denials.len();
        let failure = match facts::with_answers(&self.index, &self.schemas, rules, |need| {
            self.answer(need, created)
        }) {
            Outcome::Refused(refusal) => Some(refusal.to_string()),
            Outcome::Judged { findings, patch } => {
                created.denials.extend(findings.denials);
                created.warnings.extend(findings.warnings);
                created
                    .unchecked
                    .extend(findings.unchecked.map(|why| format!("the parameters: {why}")));
                patch.apply(object).err().map(|_| "its defaults cannot be applied".into())
            }
        };
        created
            .denials
            .extend(failure.map(|message| Finding::new(Path::default(), Cause::Invalid, message)));
        created.denials.len() == denials_before
    }

    /// A need that is left open leads to no finding.
    fn answer(&self, need: &Need, created: &mut Created) -> Option<Answer> {
        match need {
            Need::Schema(need) => {
                let plan = self.plans.get(&Key::new(need.kind, &need.namespace, &need.plan));
                return Some(Answer::Schema(
                    plan.and_then(|plan| self.schemas.of_plan(plan, need.purpose)),
                ));
            }
            Need::Access(_) => created.unchecked.insert(ACCESS.into()),
            Need::Objects { kind: AnyKind::Namespace, .. } => {
                created.unchecked.insert(NAMESPACE.into())
            }
            Need::Objects { .. } | Need::Protected(_) => created.unchecked.insert(CATALOG.into()),
        };
        None
    }
}
