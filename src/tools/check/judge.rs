//! Plays the API server's part in a create, around the same reviews that the server answers.

use std::collections::{BTreeSet, HashMap};

use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::{Options, Problem, Severity, inputs::Manifest, shape, shape::error};
use crate::{
    admission,
    admission::{
        Context, Outcome,
        index::{Coverage, Index},
        json_schema::Cache,
        routes::{Phase, Route},
        rules,
        rules::{
            Entropy, Settings,
            facts::{Answer, Facts, Need},
        },
    },
    api::{Concept, GROUP, Kind, Scope, VERSION, conversion, conversion::Version, kind::Tier},
    syntax::path::Path,
};

/// The most that the API server takes in one request.
const MAX_OBJECT: usize = 3 << 20;

const ACCESS: &str =
    "whether the requester may read the Secrets named, or restore: that takes a cluster";
const CATALOG: &str = "the class, the default plan and the parameters: no classes or plans of that scope were given (see --catalog)";
const ID: &str = "whether an object in the cluster has the same externalID";

pub struct Judge<'j> {
    namespace: &'j str,
    settings: Settings,
    catalog: Index,
    schemas: Cache,
    /// By namespace and name, for their schemas.
    plans: HashMap<(String, String), Box<RawValue>>,
}

/// What would come of creating one object.
#[derive(Default)]
pub struct Created {
    pub problems: Vec<Problem>,
    pub unchecked: BTreeSet<String>,
    /// `None` if it is denied.
    pub stored: Option<Value>,
}

impl<'j> Judge<'j> {
    pub fn new(options: &'j Options) -> Self {
        // Nobody is asking, so there is no user to record.
        let settings = Settings {
            originating_identity: false,
            parameter_schema: options.parameter_schema,
            ..Settings::default()
        };
        let mut catalog = Index::default();
        [Kind::INSTANCE, Kind::BINDING]
            .into_iter()
            .for_each(|kind| catalog.set_coverage(kind, Coverage::Complete));
        Self {
            namespace: &options.namespace,
            settings,
            catalog,
            schemas: Cache::default(),
            plans: HashMap::new(),
        }
    }

    /// Takes an object to be in the cluster already.
    pub fn learn(&mut self, manifest: &Manifest) {
        let (Ok(kind), mut object) =
            (&manifest.kind, in_version(manifest.node.to_json(), Version::V1beta1))
        else {
            return;
        };
        if object["metadata"].is_object() {
            self.place(*kind, &mut object);
            self.store(*kind, &object);
        }
    }

    pub fn create(&mut self, manifest: &Manifest) -> Created {
        let mut created = Created::default();
        match &manifest.kind {
            Ok(kind) => created.stored = self.admit(*kind, manifest, &mut created),
            Err((field, message)) => {
                created.problems.push(error("Invalid", Path::from(*field), message.clone()))
            }
        }
        created
    }

    fn admit(&mut self, kind: Kind, manifest: &Manifest, created: &mut Created) -> Option<Value> {
        let mut object = manifest.node.to_json();
        (object["apiVersion"], object["kind"]) =
            (manifest.version.api_version().into(), kind.name().into());
        let json = to_raw_value(&object).ok()?;
        if json.get().len() > MAX_OBJECT {
            created.problems.push(error(
                "TooLong",
                Path::default(),
                format!("the API server takes at most {} MiB", MAX_OBJECT >> 20),
            ));
            return None;
        }
        created.problems =
            shape::check_fields(shape::schema(kind, manifest.version), &mut object, &json);
        // Like the server, say nothing more until the types are right.
        created.problems.extend(shape::check_scopes(&object["spec"]));
        if created.problems.iter().any(|problem| problem.reason != "UnknownField") {
            return None;
        }
        let mut object = in_version(object, Version::V1beta1);
        object.as_object_mut()?.remove("status");
        self.place(kind, &mut object);
        self.know_what_is_given(kind, &object, created);

        let entropy = Entropy { id: rand::random(), name: rand::random() };
        if self.review(
            Route { kind, phase: Phase::Mutate },
            manifest.version,
            &mut object,
            entropy,
            created,
        ) {
            fill_in_metadata(&mut object["metadata"], entropy);
            self.review(
                Route { kind, phase: Phase::Validate },
                manifest.version,
                &mut object,
                entropy,
                created,
            );
        }
        let mut own = shape::check_metadata(&object["metadata"]);
        own.retain(|problem| !created.problems.iter().any(|known| known.path == problem.path));
        created.problems.extend(own);

        let admitted = created.problems.iter().all(|problem| problem.severity == Severity::Warning);
        admitted.then(|| self.store(kind, &object)).map(|()| in_version(object, manifest.version))
    }

    fn place(&self, kind: Kind, object: &mut Value) {
        let namespace = &mut object["metadata"]["namespace"];
        if kind.scope == Scope::Cluster {
            object["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
        } else if text(namespace).is_empty() {
            *namespace = self.namespace.into();
        }
    }

    fn store(&mut self, kind: Kind, object: &Value) {
        let Ok(json) = to_raw_value(object) else { return };
        self.catalog.insert(kind, &json);
        if kind.concept == Concept::Plan {
            let [namespace, name] =
                ["namespace", "name"].map(|key| text(&object["metadata"][key]).to_owned());
            self.plans.insert((namespace, name), json);
        }
    }

    /// A scope's catalog counts as whole if any of it is given for this namespace, and as unknown
    /// otherwise. Nothing is ever denied for what is unknown.
    fn know_what_is_given(&mut self, kind: Kind, object: &Value, created: &mut Created) {
        let (namespace, spec) = (text(&object["metadata"]["namespace"]), &object["spec"]);
        for scope in Scope::BOTH {
            let given = self.catalog.all_classes(scope, namespace).next().is_some()
                && self.catalog.count(Tier::Plan.kind(scope)) > 0;
            for tier in Tier::BOTH {
                self.catalog.set_coverage(
                    tier.kind(scope),
                    if given { Coverage::Complete } else { Coverage::None },
                );
            }
            let selects = crate::api::kind::Style::ALL
                .iter()
                .any(|&style| !text(&spec[scope.selector_field(Tier::Class, style)]).is_empty());
            created.unchecked.extend((selects && !given).then(|| CATALOG.into()));
        }
        if kind == Kind::BINDING {
            let instance =
                self.catalog.order(Kind::INSTANCE, namespace, text(&spec["instanceRef"]["name"]));
            match instance.map(|instance| {
                instance
                    .selection()
                    .map(|selection| self.catalog.coverage(Tier::Plan.kind(selection.scope)))
            }) {
                None => created
                    .unchecked
                    .insert("the instance of a binding, and so its plan: it was not given".into()),
                Some(Some(Coverage::Complete)) => false,
                Some(_) => created.unchecked.insert(CATALOG.into()),
            };
        }
        created.unchecked.extend(
            (kind.has_finalizer() && !text(&spec["externalID"]).is_empty()).then(|| ID.into()),
        );
    }

    /// Runs one phase and applies its patch. Returns whether the write goes on.
    fn review(
        &self,
        route: Route,
        version: Version,
        object: &mut Value,
        entropy: Entropy,
        created: &mut Created,
    ) -> bool {
        let request = json!({
            "operation": "CREATE", "kind": {"group": GROUP, "version": VERSION, "kind": route.kind.name()},
            "requestKind": {"version": version}, "namespace": object["metadata"]["namespace"], "object": object,
        });
        let body = json!({"apiVersion": "admission.k8s.io/v1", "request": request}).to_string();
        let mut answers = Vec::new();
        let verdict = loop {
            let facts = Facts::new(&self.catalog, &self.schemas, &answers);
            let verdict = admission::review(
                Context { route, settings: &self.settings, facts: &facts, entropy },
                body.as_bytes(),
            );
            let answered: Vec<_> = facts
                .into_needs()
                .into_iter()
                .filter_map(|need| self.answer(need, created))
                .collect();
            if answered.is_empty() {
                break verdict;
            }
            answers.extend(answered);
        };
        let admitted = verdict.reason().is_none();
        match verdict.outcome {
            Outcome::Refused(refusal) => {
                created.problems.push(error("BadRequest", Path::default(), refusal.to_string()))
            }
            Outcome::Judged { findings, patch } => {
                let patch = serde_json::to_vec(&patch)
                    .and_then(|json| serde_json::from_slice::<json_patch::Patch>(&json));
                drop(patch.map(|patch| json_patch::patch(object, &patch)));
                created.problems.extend(
                    findings
                        .denials
                        .into_iter()
                        .map(|denial| error(denial.reason.name(), denial.path, denial.message)),
                );
                let warnings = findings
                    .warnings
                    .into_iter()
                    .map(|warning| error("Warning", warning.path, warning.message));
                created.problems.extend(
                    warnings.map(|problem| Problem { severity: Severity::Warning, ..problem }),
                );
                created
                    .unchecked
                    .extend(findings.unchecked.iter().map(|why| format!("the parameters: {why}")));
            }
        }
        admitted
    }

    /// A need that is left open leads to no finding.
    fn answer(&self, need: Need, created: &mut Created) -> Option<(Need, Answer)> {
        match &need {
            Need::Schema { namespace, plan, purpose, .. } => {
                let plan = self.plans.get(&(namespace.clone(), plan.clone()));
                let schema = plan.and_then(|plan| self.schemas.of_plan(plan, *purpose));
                return Some((need, Answer::Schema(schema)));
            }
            Need::Access(_) => created.unchecked.insert(ACCESS.into()),
            Need::Objects { .. } => created.unchecked.insert(CATALOG.into()),
        };
        None
    }
}

fn in_version(object: Value, version: Version) -> Value {
    let is_other = Version::of(text(&object["apiVersion"])) != Some(version);
    is_other.then(|| conversion::convert_value(&object, version)).flatten().unwrap_or(object)
}

fn fill_in_metadata(metadata: &mut Value, entropy: Entropy) {
    if text(&metadata["name"]).is_empty() && !text(&metadata["generateName"]).is_empty() {
        metadata["name"] =
            rules::generate_name(text(&metadata["generateName"]), entropy.name).into();
    }
    metadata["generation"] = 1.into();
    let own = [
        "uid",
        "resourceVersion",
        "selfLink",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "managedFields",
    ];
    if let Some(metadata) = metadata.as_object_mut() {
        metadata.retain(|key, _| !own.contains(&key.as_str()));
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
