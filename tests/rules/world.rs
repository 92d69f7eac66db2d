//! Plays the API server: mutates, applies the patch, sets what the server sets, validates.
//!
//! Objects are written as YAML laid over a base object. `<class>`, `<plan>` and `<broker>` stand
//! for the scope's field prefixes, `<otherClass>` and `<otherPlan>` for the other scope's, and
//! `<x64>` for that many letters.

use std::cell::RefCell;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json, value::to_raw_value};
use service_catalog::{
    admission,
    admission::{
        Context,
        index::{Coverage, Index},
        json_schema::Cache,
        routes::{Endpoint, Phase, Route},
        rules::{
            Entropy, Settings,
            facts::{self, Answer, Facts, Filter, Need},
        },
    },
    api::{API_VERSION, AnyKind, GROUP, Kind, PROTECTION_LABEL, Scope, VERSION, policy},
};

pub const CONTROLLER: &str = "update serviceinstances/status team/db";
pub const RESTORER: &str = "create restores/ /";
pub const CHOOSES_IDS: &str = "create externalids/ /";
pub const RESTORE: &str = "metadata: {annotations: {migration.servicecatalog.k8s.io/restore: x}}";

#[derive(Clone)]
pub struct World {
    pub scope: Scope,
    pub settings: Settings,
    pub user: Value,
    pub field_manager: &'static str,
    /// What the user may do, as `verb resource/subresource namespace/name`, or `*`.
    pub grants: Vec<&'static str>,
    pub live: Vec<Value>,
    /// `None` for caches that are not filled.
    pub cached: Option<Vec<Value>>,
    pub api_server_down: bool,
    /// The random part of a generated ID.
    pub random: [u8; 6],
    pub name_entropy: [u8; 5],
    pub lookups: RefCell<Vec<Need>>,
}

/// Runs a test once in each scope.
pub fn both(test: impl Fn(World)) {
    Scope::BOTH.into_iter().map(World::new).for_each(test);
}

pub fn kind_of(object: &Value) -> Kind {
    Kind::named(object["kind"].as_str().unwrap()).unwrap()
}

fn any_kind_of(object: &Value) -> AnyKind {
    let others = [AnyKind::Policy, AnyKind::Namespace];
    let other = others.into_iter().find(|kind| object["kind"] == kind.name());
    other.unwrap_or_else(|| kind_of(object).into())
}

impl World {
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            settings: Settings::default(),
            user: json!({"username": "bob", "uid": "", "groups": ["dev"]}),
            field_manager: "",
            grants: Vec::new(),
            live: Vec::new(),
            cached: Some(Vec::new()),
            api_server_down: false,
            random: [7; 6],
            name_entropy: [0, 1, 2, 3, 255],
            lookups: RefCell::default(),
        }
    }

    pub fn fill(&self, text: &str) -> String {
        let prefix = |scope: Scope| scope.pick("clusterService", "service");
        let own = prefix(self.scope);
        let other = prefix(self.scope.pick(Scope::Namespaced, Scope::Cluster));
        let mut text = text.replace("<Kind>", self.scope.pick("ClusterService", "Service"));
        for (name, value) in [
            ("class", (own, "Class")),
            ("plan", (own, "Plan")),
            ("broker", (own, "Broker")),
            ("otherClass", (other, "Class")),
            ("otherPlan", (other, "Plan")),
        ] {
            text = text.replace(&format!("<{name}>"), &[value.0, value.1].concat());
        }
        [63, 64, 253, 254, 255, 256, 10_000, 10_001]
            .iter()
            .fold(text, |text, &n| text.replace(&format!("<x{n}>"), &"x".repeat(n)))
    }

    pub fn yaml(&self, text: &str) -> Value {
        serde_saphyr::from_str(&format!("{{{}}}", self.fill(text)))
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// The object with a merge patch laid over it.
    pub fn with(&self, object: &Value, overlay: &str) -> Value {
        let mut object = object.clone();
        json_patch::merge(&mut object, &self.yaml(overlay));
        object
    }

    /// A valid manifest.
    pub fn object(&self, what: &str, overlay: &str) -> Value {
        let mut base = self.yaml(match what {
            "broker" => {
                "kind: <Kind>Broker, metadata: {name: depot}, spec: {url: 'https://b.example'}"
            }
            "class" => {
                "kind: <Kind>Class, metadata: {name: c1}, \
             spec: {<broker>Name: depot, externalName: postgres, externalID: c1-id, \
             description: d, bindable: true}"
            }
            "plan" => {
                "kind: <Kind>Plan, metadata: {name: p1}, \
             spec: {<broker>Name: depot, <class>Ref: {name: c1}, \
             externalName: small, externalID: p1-id, description: d}"
            }
            "instance" => {
                "kind: ServiceInstance, metadata: {name: db}, \
             spec: {<class>ExternalName: postgres, <plan>ExternalName: small}"
            }
            _ => "kind: ServiceBinding, metadata: {name: login}, spec: {instanceRef: {name: db}}",
        });
        base["apiVersion"] = API_VERSION.into();
        if kind_of(&base).scope == Scope::Namespaced {
            base["metadata"]["namespace"] = "team".into();
        }
        self.with(&base, overlay)
    }

    /// The object as alice created it, with something laid over it that no rule has seen.
    pub fn stored(&self, what: &str, overlay: &str) -> Value {
        let alice =
            Self { user: json!({"username": "alice", "uid": "a1"}), ..Self::new(self.scope) };
        self.with(&alice.create(what, "").admitted(), overlay)
    }

    /// An instance at generation 2, whose refs the controller has set.
    pub fn resolved(&self, overlay: &str) -> Value {
        let controller = Self { grants: vec![CONTROLLER], ..Self::new(self.scope) };
        let resolved = controller.patch(
            &self.stored("instance", ""),
            "spec: {<class>Ref: {name: c1}, <plan>Ref: {name: p1}}",
        );
        self.with(&resolved.admitted(), overlay)
    }

    /// Puts an object into the cluster, and lets the cache see it.
    pub fn add(&mut self, object: Value) {
        let id = |object: &Value| {
            [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]]
                .map(Value::clone)
        };
        for objects in [self.cached.get_or_insert_default(), &mut self.live] {
            objects.retain(|other| id(other) != id(&object));
            objects.push(object.clone());
        }
    }

    /// Adds a class and its one plan.
    pub fn offer(&mut self, class: &str, plan: &str) {
        self.add(self.object("class", class));
        self.add(self.object("plan", plan));
    }

    pub fn policy(&self, name: &str, spec: &str) -> Value {
        let fields = format!("kind: CatalogPolicy, metadata: {{name: {name}}}, spec: {{{spec}}}");
        self.yaml(&format!("apiVersion: {}, {fields}", policy::API_VERSION))
    }

    /// Adds or replaces the policy `dev`.
    pub fn govern(&mut self, spec: &str) {
        self.add(self.policy("dev", spec));
    }

    /// The namespace `team`.
    pub fn namespace(&self, labels: &str) -> Value {
        self.yaml(&format!("kind: Namespace, metadata: {{name: team, labels: {{{labels}}}}}"))
    }

    pub fn create(&self, what: &str, overlay: &str) -> Written {
        self.write(self.object(what, overlay), None)
    }

    pub fn patch(&self, old: &Value, overlay: &str) -> Written {
        self.write(self.with(old, overlay), Some(old))
    }

    pub fn patch_status(&self, old: &Value, status: &str) -> Written {
        self.review(Phase::Status, &self.with(old, &format!("status: {{{status}}}")), Some(old))
    }

    /// A create or an update, through both phases.
    pub fn write(&self, new: Value, old: Option<&Value>) -> Written {
        let mutated = self.review(Phase::Mutate, &new, old);
        if mutated.response["allowed"] != true {
            return mutated;
        }
        let mut new = mutated.object;
        let generation = old.map_or(1, |old| {
            old["metadata"]["generation"].as_i64().unwrap_or(1)
                + i64::from(old["spec"] != new["spec"])
        });
        new["metadata"]["generation"] = generation.into();
        new["metadata"]["uid"] = "u1".into();
        new.as_object_mut().unwrap().remove("status");
        if let Some(status) = old.and_then(|old| old.get("status")) {
            new["status"] = status.clone();
        }
        let mut validated = self.review(Phase::Validate, &new, old);
        let warnings = [&mutated.response, &validated.response]
            .map(|response| response["warnings"].as_array());
        let warnings: Vec<_> = warnings.into_iter().flatten().flatten().cloned().collect();
        if !warnings.is_empty() {
            validated.response["warnings"] = warnings.into();
        }
        validated
    }

    /// One phase. A null object makes it a deletion.
    pub fn review(&self, phase: Phase, new: &Value, old: Option<&Value>) -> Written {
        let kind = kind_of(old.unwrap_or(new));
        self.review_at(Endpoint::Catalog(Route { kind, phase }), new, old)
    }

    pub fn review_at(&self, endpoint: Endpoint, new: &Value, old: Option<&Value>) -> Written {
        let subject = old.unwrap_or(new);
        let operation = if new.is_null() {
            "DELETE"
        } else if old.is_some() {
            "UPDATE"
        } else {
            "CREATE"
        };
        let request = json!({
            "uid": "r1", "kind": {"group": GROUP, "version": VERSION, "kind": subject["kind"]},
            "namespace": subject["metadata"]["namespace"], "operation": operation,
            "userInfo": self.user, "object": new, "oldObject": old,
            "options": {"fieldManager": self.field_manager},
        });
        let review = json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "request": request,
        });
        let response = self.answer_at(endpoint, review.to_string().as_bytes())["response"].take();
        let mut object = new.clone();
        if let Some(patch) = response["patch"].as_str() {
            let patch: json_patch::Patch =
                serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
            json_patch::patch(&mut object, &patch)
                .unwrap_or_else(|error| panic!("{error}: {patch} on {new}"));
        }
        Written { world: Self::new(self.scope), object, response }
    }

    /// The reply to a request's body.
    pub fn answer(&self, route: Route, body: &[u8]) -> Value {
        self.answer_at(Endpoint::Catalog(route), body)
    }

    pub fn answer_at(&self, endpoint: Endpoint, body: &[u8]) -> Value {
        let mut cache = index(self.cached.iter().flatten());
        let schemas = Cache::default();
        Index::kinds()
            .filter(|_| self.cached.is_some())
            .for_each(|kind| cache.set_coverage(kind, Coverage::Cached));
        let entropy = Entropy { id: self.random, name: self.name_entropy };
        let rules = |facts: &Facts<'_>| match endpoint {
            Endpoint::Catalog(route) => {
                admission::review(Context { route, settings: &self.settings, facts, entropy }, body)
            }
            _ => admission::review_governance(endpoint, facts, body),
        };
        let verdict =
            facts::with_answers(&cache, &schemas, rules, |need| Some(self.look_up(need, &schemas)));
        serde_json::from_slice(&verdict.to_json()).unwrap()
    }

    fn look_up(&self, need: &Need, schemas: &Cache) -> Answer {
        self.lookups.borrow_mut().push(need.clone());
        match need {
            _ if self.api_server_down => Answer::Failed("it is down".into()),
            Need::Access(may) => {
                let asked = format!(
                    "{} {}/{} {}/{}",
                    may.verb, may.resource, may.subresource, may.namespace, may.name
                );
                Answer::Access(self.grants.iter().any(|grant| *grant == asked || *grant == "*"))
            }
            Need::Objects { kind, namespace, filter } => Answer::Objects(index(
                self.live_in(*kind, namespace).filter(|object| matches(object, filter)),
            )),
            Need::Protected(namespace) => {
                let protected =
                    self.live.iter().map(|object| &object["metadata"]).filter(|metadata| {
                        metadata["namespace"] == **namespace
                            && metadata["labels"][PROTECTION_LABEL] == "true"
                    });
                Answer::Count(protected.count())
            }
            Need::Schema(need) => {
                let plan = self
                    .live_in(need.kind.into(), &need.namespace)
                    .find(|plan| plan["metadata"]["name"] == *need.plan);
                Answer::Schema(
                    plan.and_then(|plan| {
                        schemas.of_plan(&to_raw_value(plan).unwrap(), need.purpose)
                    }),
                )
            }
        }
    }

    fn live_in(&self, kind: AnyKind, namespace: &str) -> impl Iterator<Item = &Value> {
        self.live.iter().filter(move |object| {
            any_kind_of(object) == kind
                && object["metadata"]["namespace"].as_str().unwrap_or("") == namespace
        })
    }
}

/// Whether a live object matches, with the labels that the mutator gave it when it was created.
fn matches(object: &Value, filter: &Filter) -> bool {
    match filter {
        Filter::All | Filter::AllAsOf(_) => true,
        Filter::Name(name) => object["metadata"]["name"] == **name,
        Filter::Label(selector) => {
            let (key, value) = selector.split_once('=').unwrap();
            let created = World::new(Scope::Cluster).review(Phase::Mutate, object, None).object;
            created["metadata"]["labels"][key] == value
        }
    }
}

fn index<'o>(objects: impl IntoIterator<Item = &'o Value>) -> Index {
    let mut catalog = Index::default();
    objects
        .into_iter()
        .for_each(|object| catalog.insert(any_kind_of(object), &to_raw_value(object).unwrap()));
    catalog
}

/// What came of a write.
pub struct Written {
    world: World,
    pub object: Value,
    pub response: Value,
}

impl Written {
    /// The object as it is stored.
    #[track_caller]
    pub fn admitted(self) -> Value {
        self.expect("").object
    }

    /// Asserts exactly these denials, each as `path=Reason`. None means admitted.
    #[track_caller]
    pub fn expect(self, denials: &str) -> Self {
        let mut found = Vec::new();
        for cause in self.response["status"]["details"]["causes"].as_array().into_iter().flatten() {
            let field = cause["field"].as_str().unwrap();
            let reason = cause["reason"].as_str().unwrap();
            assert!(
                self.message()
                    .contains(&format!("{field}: {}", cause["message"].as_str().unwrap()))
            );
            found.push(format!("{field}={}", reason.trim_start_matches("FieldValue")));
        }
        let mut wanted: Vec<_> =
            self.world.fill(denials).split_whitespace().map(String::from).collect();
        found.sort();
        wanted.sort();
        assert_eq!(found, wanted, "{:.1500}\n{:.1500}", self.message(), self.object.to_string());
        assert_eq!(self.response["allowed"], wanted.is_empty(), "{}", self.response);
        self
    }

    /// Asserts that the write is admitted with exactly these warnings, each given by its beginning.
    #[track_caller]
    pub fn warns(self, beginnings: &[&str]) -> Self {
        let warnings: Vec<_> = self.response["warnings"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|w| w.as_str().unwrap())
            .collect();
        let agree = warnings
            .iter()
            .zip(beginnings)
            .all(|(warning, start)| warning.starts_with(&self.world.fill(start)));
        assert!(
            agree && warnings.len() == beginnings.len(),
            "{warnings:#?}\nwanted {beginnings:#?}"
        );
        self.expect("")
    }

    pub fn message(&self) -> &str {
        self.response["status"]["message"].as_str().unwrap_or_default()
    }
}
