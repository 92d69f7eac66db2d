//! Simulates the API server's handling of a create, around the same rules that the server runs.

use std::collections::{BTreeSet, HashMap};

use kube::{ResourceExt, api::ObjectMeta};
use serde_json::value::{RawValue, to_raw_value};

use super::{Options, inputs::Manifest, shape};
use crate::{
    admission::{
        self, Context, Outcome, Write,
        findings::{Finding, Reason, Warning},
        index::{Coverage, Index},
        json_schema::Cache,
        routes::{Phase, Route},
        rules::{
            self, Entropy, Settings,
            facts::{self, Answer, Facts, Need},
        },
    },
    api::{
        AnyKind, Concept, Fields, Kind, Scope, StoredObject,
        binding::BindingSpec,
        conversion::{self, Version},
        instance::InstanceSpec,
        kind::Tier,
    },
    syntax::{digest, json::Tree, path::Path},
};

/// The most that the API server takes in one request.
const MAX_OBJECT: usize = 3 << 20;

const ACCESS: &str = "whether the requester may read the Secrets named, \
    choose an ID or restore: that takes a cluster";
const CATALOG: &str = "the class, the default plan and the parameters: no classes or plans of that \
                       scope were given (see --catalog)";
const NAMESPACE: &str = "the policies that select namespaces: the Namespace was not given";
const ID: &str = "whether an object in the cluster has the same externalID";
const INSTANCE: &str = "the instance of a binding, and so its plan: it was not given";

/// A cluster as far as the files describe it.
pub struct Judge<'j> {
    namespace: &'j str,
    settings: Settings,
    index: Index,
    schemas: Cache,
    /// By namespace and name, for their schemas.
    plans: HashMap<(String, String), Box<RawValue>>,
    /// A hash of each manifest that has been created, by its kind, namespace and name.
    created: HashMap<(Kind, String, String), u64>,
}

/// What would come of creating one object.
#[derive(Default)]
pub struct Created {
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
            plans: HashMap::new(),
            created: HashMap::new(),
        }
    }

    /// Adds an object that the cluster already has.
    pub fn learn(&mut self, manifest: &Manifest) {
        if let Ok(kind @ (AnyKind::Namespace | AnyKind::Policy)) = manifest.kind {
            self.index.insert(kind, manifest.json());
        } else if let Ok(AnyKind::Catalog(kind)) = manifest.kind
            && let Some(fields) = in_v1beta1(kind, manifest)
            && let Ok(mut object) = StoredObject::try_from(fields)
        {
            self.set_namespace(kind, &mut object);
            self.store(kind, &object);
        }
    }

    pub fn create(&mut self, manifest: &Manifest) -> Created {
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
            let fields: Fields = serde_json::from_str(manifest.json().get()).unwrap_or_default();
            let metadata = StoredObject::metadata_of(manifest.json()).unwrap_or_default().metadata;
            created.denials =
                admission::check_policy(fields.get::<Option<_>>("spec").flatten()).denials;
            created.denials.extend(shape::check_metadata(&metadata));
            if metadata.name.or(metadata.generate_name).is_none_or(|name| name.is_empty()) {
                created.denials.push(Finding::new(
                    "metadata.name",
                    Reason::Required,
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
        created.denials = check_shape(kind.into(), manifest);
        // Like the server, report nothing else while a value has the wrong type.
        if created.denials.iter().any(|finding| finding.reason != Reason::UnknownField) {
            return None;
        }
        let mut fields = in_v1beta1(kind, manifest)?;
        fields.0.remove("status");
        let mut object = StoredObject::try_from(fields)
            .inspect_err(|_| {
                created.denials.push(Finding::new("metadata", Reason::WrongType, "cannot be read"));
            })
            .ok()?;
        self.set_namespace(kind, &mut object);
        self.warn_of_repeat(kind, &object, created);
        self.set_coverage(&object);
        created.unchecked.extend(self.unchecked(kind, &object).into_iter().map(String::from));

        let entropy = Entropy { id: rand::random(), name: rand::random() };
        let run = |phase, object: &mut StoredObject, created: &mut Created| {
            self.run_phase(Route { kind, phase }, manifest.version, entropy, object, created)
        };
        if run(Phase::Mutate, &mut object, created) {
            fill_in_metadata(&mut object.metadata, entropy);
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
            self.plans
                .insert((object.namespace().unwrap_or_default(), object.name_any()), json.clone());
        }
        json
    }

    /// The same manifest twice does no harm to `kubectl apply`, but two different ones do.
    fn warn_of_repeat(&mut self, kind: Kind, object: &StoredObject, created: &mut Created) {
        let Some(name) = object.metadata.name.clone().filter(|name| !name.is_empty()) else {
            return;
        };
        let content = digest(object.to_json().get());
        let earlier =
            self.created.insert((kind, object.namespace().unwrap_or_default(), name), content);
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
        object: &mut StoredObject,
        created: &mut Created,
    ) -> bool {
        let json = object.to_json();
        let write = Write { version, new: &json, old: None };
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
            .extend(failure.map(|message| Finding::new(Path::default(), Reason::Invalid, message)));
        created.denials.len() == denials_before
    }

    /// A need that is left open leads to no finding.
    fn answer(&self, need: &Need, created: &mut Created) -> Option<Answer> {
        match need {
            Need::Schema(need) => {
                let plan = self.plans.get(&(need.namespace.clone(), need.plan.clone()));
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

/// What the API server refuses before it calls any webhook.
fn check_shape(kind: AnyKind, manifest: &Manifest) -> Vec<Finding> {
    let json = manifest.json();
    if json.get().len() > MAX_OBJECT {
        let message = format!("the API server takes at most {} MiB", MAX_OBJECT >> 20);
        return vec![Finding::new(Path::default(), Reason::TooLong, message)];
    }
    let tree = Tree::new(json);
    let mut findings = shape::check_fields(shape::schema(kind, manifest.version), tree.root());
    if manifest.version == Version::V2alpha1 {
        findings.extend(shape::check_scopes(tree.root()));
    }
    findings
}

/// The manifest's top-level fields, with the `apiVersion` and `kind` that its list may only imply.
fn in_v1beta1(kind: Kind, manifest: &Manifest) -> Option<Fields> {
    let mut fields: Fields = serde_json::from_str(manifest.json().get()).ok()?;
    fields.set("apiVersion", manifest.version.api_version());
    fields.set("kind", kind.name());
    if manifest.version == Version::V1beta1 {
        return Some(fields);
    }
    let converted = conversion::convert(&to_raw_value(&fields).ok()?, Version::V1beta1)?;
    serde_json::from_str(converted.get()).ok()
}

/// What the API server sets and clears between the two phases.
fn fill_in_metadata(metadata: &mut ObjectMeta, entropy: Entropy) {
    let prefix = metadata.generate_name.as_deref().filter(|prefix| !prefix.is_empty());
    let name = metadata.name.take().filter(|name| !name.is_empty());
    *metadata = ObjectMeta {
        name: name.or(prefix.map(|prefix| rules::generate_name(prefix, entropy.name))),
        generation: Some(1),
        uid: None,
        resource_version: None,
        self_link: None,
        creation_timestamp: None,
        deletion_timestamp: None,
        deletion_grace_period_seconds: None,
        ..std::mem::take(metadata)
    };
}
