//! Random users, brokers and faults, from fixed seeds. Time can also go back.
//!
//! The model itself checks, at each step, that nothing which was ever Ready gets an unasked DELETE,
//! that no foreign Secret changes, and that every write passes the webhook. This checks that
//! the credentials in a Secret always work, that everything settles, that no data is lost, and that
//! nothing is left behind.

use std::{collections::BTreeSet, env, panic, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use service_catalog::api::{Scope, binding_id};

use crate::{
    broker::{Behaviour, Failure},
    cluster::{Snapshot, is_deleting, stored},
    model::{Fate, MINUTE, Model, TIMEOUT},
    user::{GENERATED, on_delete, paused, secret_name},
};

const INSTANCES: [&str; 2] = ["instance/a", "instance/b"];
const BINDINGS: [&str; 3] = ["binding/x", "binding/y", "binding/foreign"];

const PROTECT: &str = "servicecatalog.k8s.io/prevent-deletion: 'true'";
const UNPROTECT: &str = "servicecatalog.k8s.io/prevent-deletion: null";

struct Chaos {
    random: StdRng,
    /// The IDs of the objects that were let go on purpose.
    abandoned: BTreeSet<String>,
    /// The IDs of the objects that have lost a part of their past. What the broker holds for them
    /// may differ from what they say.
    forgetful: BTreeSet<String>,
    /// Earlier states of the cluster. Empty if time only goes forward in this run.
    snapshots: Vec<Snapshot>,
    created: usize,
    /// Whether deletions and pauses are rare in this run.
    keeps_objects: bool,
}

/// The IDs that an object has, and those that its next rotations would take.
fn ids_of(object: &Value) -> Vec<String> {
    let mut ids = stored(object).external_ids();
    if object["kind"] == "ServiceBinding" {
        ids.extend(binding_id::successors(&ids[0]).take(30));
    }
    ids.retain(|id| !id.is_empty());
    ids
}

impl Chaos {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    fn behaviour(&mut self) -> Behaviour {
        match self.random.random_range(0..13) {
            0..4 => Behaviour::AtOnce,
            4..7 => Behaviour::Slowly {
                polls: self.random.random_range(1..4),
                state: self.pick(&["succeeded", "succeeded", "failed"]),
            },
            7 => Behaviour::Says(self.pick(&[400, 403, 404, 409, 429]), json!({})),
            8 => Behaviour::Unreachable,
            9 => Behaviour::Late(TIMEOUT.mul_f64(self.random.random())),
            _ => Behaviour::Fails {
                does_work: self.random.random(),
                how: self.pick(&[Failure::ServerError, Failure::Timeout, Failure::HangUp]),
            },
        }
    }

    /// Does what a user might. The webhook may deny it.
    fn act(&mut self, model: &mut Model) {
        let instance = self.pick(&INSTANCES);
        let binding = self.pick(&BINDINGS);
        let either = self.pick(&[instance, binding]);
        self.created += 1;
        let id = format!("externalID: {}", self.pick(&["''", &format!("id-{}-", self.created)]));
        match self.random.random_range(0..26) {
            0..4 if model.get(instance).is_null() => {
                model.create(instance, &format!("spec: {{{id}}}"));
            }
            4..8 if model.get(binding).is_null() => {
                let name = instance.trim_start_matches("instance/");
                let rotation = self.pick(&[
                    "",
                    "rotation: {overlap: 0s}",
                    "rotation: {overlap: 5s, every: 1m}",
                ]);
                model.create(
                    binding,
                    &format!("spec: {{{id}, instanceRef: {{name: {name}}}, {rotation}}}"),
                );
            }
            8 | 9 => drop(
                model
                    .try_patch(instance, &format!("spec: {{parameters: {{n: {}}}}}", self.created)),
            ),
            10 => {
                let plan = self.pick(&["small", "large"]);
                drop(model.try_patch(instance, &format!("spec: {{<plan>ExternalName: {plan}}}")));
            }
            17 => {
                let version = self.pick(&["''", "1.0.0", "2.0.0"]);
                drop(
                    model.try_patch(instance, &format!("spec: {{maintenanceVersion: {version}}}")),
                );
            }
            18 => {
                let plan = &mut model.broker.catalog["services"][0]["plans"][self.pick(&[0, 1])];
                plan["maintenance_info"] = json!({"version": self.pick(&["1.0.0", "2.0.0"])});
                drop(
                    model.try_patch(
                        "broker",
                        &format!("spec: {{relistRequests: {}}}", self.created),
                    ),
                );
            }
            19..23 => drop(
                model.try_patch(binding, &format!("spec: {{rotateRequests: {}}}", self.created)),
            ),
            23 | 24 => {
                let rotation =
                    self.pick(&["{overlap: 0s}", "{overlap: 20s}", "{overlap: 20s, every: 3m}"]);
                drop(model.try_patch(binding, &format!("spec: {{rotation: {rotation}}}")));
            }
            25 => {
                let n = self.created;
                let shape = format!(
                    "spec: {{secretTransforms: [{{addKey: {{key: edit, stringValue: v{n}}}}}], secretTemplate: {{labels: {{edit: v{n}}}}}}}"
                );
                drop(model.try_patch(binding, &shape));
            }
            11 | 12 | 16 if self.keeps_objects && self.random.random_ratio(3, 4) => {}
            11 | 12 => _ = model.delete(either),
            13 => {
                let label = self.pick(&["n: a", "n: b", PROTECT, UNPROTECT]);
                drop(model.try_patch(either, &format!("metadata: {{labels: {{{label}}}}}")));
            }
            14 if self.random.random_ratio(1, 3) => {
                let abandoned = model.try_patch(either, &on_delete("abandon")).ok();
                self.abandoned.extend(abandoned.iter().flat_map(ids_of));
            }
            15 => drop(model.cluster.secrets.remove(&secret_name(self.pick(&["x", "y"])))),
            16 => {
                let what = self.pick(&[instance, binding, "broker"]);
                drop(model.try_patch(what, &paused(self.pick(&["repairs", "null", "null"]))));
            }
            _ => {}
        }
    }

    /// Does what happens to a cluster once in years.
    fn upset(&mut self, model: &mut Model) {
        let past = self.pick(&self.snapshots.clone());
        match self.random.random_range(0..8) {
            0..3 => self.snapshots.push(model.cluster.snapshot()),
            3 => {
                let objects = model.cluster.objects.values().chain(past.objects.values());
                self.forgetful.extend(objects.flat_map(ids_of));
                model.roll_back(past);
                if self.random.random() {
                    model.restart();
                }
            }
            4 | 5 => {
                let what = self.pick(&[&INSTANCES[..], &BINDINGS].concat());
                let export = past.objects.get(&model.cluster.key(what));
                let lost = (!model.get(what).is_null()).then(|| model.lose(what));
                self.forgetful.extend(lost.iter().chain(export).flat_map(ids_of));
                if let Some(export) = export.or(lost.as_ref()) {
                    model.import(export, self.random.random());
                }
            }
            6 => _ = model.skip(model.settings.deadline + MINUTE).restart(),
            _ => {
                model.skip(MINUTE).cluster.delete_crds();
                if self.random.random() {
                    model.settle();
                }
                model.skip(MINUTE).cluster.reinstall_crds();
                model.restart();
            }
        }
    }

    /// Whether a path at the broker belongs to one of the objects that have lost a part of their past.
    fn is_forgotten(&self, path: &str) -> bool {
        self.forgetful.iter().any(|id| path.contains(id))
    }

    /// Whatever is in a bound binding's Secret works at the broker.
    fn check_credentials(&self, model: &Model) {
        for name in ["x", "y"] {
            let binding = model.get(&format!("binding/{name}"));
            if let Some(secret) = model.cluster.secrets.get(&secret_name(name))
                && secret
                    .controller
                    .as_ref()
                    .is_some_and(|owner| binding["metadata"]["uid"] == owner.uid)
                && let Some(id) = secret.binding_id().filter(|id| !self.is_forgotten(id))
            {
                let mut passwords = model.broker.passwords.iter();
                let is_valid = passwords.any(|(path, password)| {
                    path.ends_with(id) && password.as_bytes() == secret.data["password"]
                });
                assert!(is_valid, "the Secret's credentials do not work: {binding}");
            }
        }
    }

    /// Anything can happen before a step, and to it.
    fn fate(&mut self, model: &mut Model) -> Fate {
        self.check_credentials(model);
        if self.random.random_ratio(1, 8) {
            self.act(model);
        }
        model.deliver(self.random.random_range(0..3));
        model.script([self.behaviour()]);
        match self.random.random_range(0..40) {
            0 => Fate::CrashBefore,
            1 => Fate::CrashAfter,
            2..5 => Fate::Fails,
            5..8 => Fate::SeemsToFail,
            _ => Fate::Succeeds,
        }
    }
}

fn calm_down(model: &mut Model) {
    for what in INSTANCES.into_iter().chain(BINDINGS) {
        drop(model.try_patch(what, &format!("metadata: {{labels: {{{UNPROTECT}}}}}")));
    }
    for what in INSTANCES.into_iter().chain(BINDINGS).chain(["broker"]) {
        drop(model.try_patch(what, &paused("null")));
    }
    for binding in BINDINGS {
        drop(model.try_patch(binding, "spec: {rotation: {overlap: 1s, every: null}}"));
    }
    model.script([Behaviour::AtOnce]);
    for _ in 0..4 {
        model.broker.tick();
        model.settle();
    }
}

/// Says that the deletions which the removal of a CRD may have caused are meant after all.
fn confirm_deletions(model: &mut Model) {
    model.cluster.deleted_with_crd.clear();
    for what in INSTANCES.into_iter().chain(BINDINGS) {
        let object = model.get(what);
        if is_deleting(object) && !object["metadata"]["annotations"].to_string().contains("abandon")
        {
            model.patch(what, &on_delete("retry"));
        }
    }
}

fn check_has_settled(model: &Model, chaos: &Chaos) {
    for what in INSTANCES.into_iter().chain(BINDINGS) {
        let object = model.get(what);
        let state = model.state(what);
        let name = what.split_once('/').unwrap().1;
        let instance =
            format!("instance/{}", object["spec"]["instanceRef"]["name"].as_str().unwrap_or(name));
        let instance = model.get(&instance);
        let is_instance_usable =
            instance["status"]["provisionStatus"] == "Provisioned" && !is_deleting(instance);
        let ready =
            state.split(' ').find(|condition| condition.starts_with("Ready=")).unwrap_or(&state);
        let is_explained = match ready.split(['/', ' ']).nth(1).unwrap_or("gone") {
            "gone" => true,
            "DeprovisionBlockedByExistingCredentials" => BINDINGS
                .iter()
                .any(|binding| model.get(binding)["spec"]["instanceRef"]["name"] == name),
            _ if is_deleting(object) => false,
            _ if chaos
                .is_forgotten(&[object, instance].map(|one| one["spec"].to_string()).concat()) =>
            {
                true
            }
            _ if state.contains("Failed=True") => object["status"]["currentOperation"].is_null(),
            "ProvisionedSuccessfully" | "InstanceUpdatedSuccessfully" => {
                let status = &object["status"];
                status["reconciledGeneration"] == object["metadata"]["generation"]
                    && status["externalProperties"]["parameters"] == object["spec"]["parameters"]
                    && model
                        .broker
                        .held
                        .iter()
                        .any(|path| path.ends_with(object["spec"]["externalID"].as_str().unwrap()))
            }
            "InjectedBindResult" => {
                let status = &object["status"];
                let is_rotated =
                    status["successor"].is_null() && status["retiring"][0]["retiresAt"].is_null();
                let secret = model.cluster.secrets.get(&secret_name(name));
                let is_marked = secret.is_some_and(|secret| {
                    secret.binding_id() == object["spec"]["externalID"].as_str()
                });
                // The instance may have been abandoned, and another may have taken its name.
                is_marked && (is_rotated || !chaos.abandoned.is_empty())
            }
            "ErrorInjectingBindResult" => name == "foreign",
            "ReferencesNonexistentInstance"
            | "ErrorInstanceNotReady"
            | "ErrorInstanceRefsUnresolved" => !is_instance_usable,
            // Its instance was abandoned, and perhaps another has taken the name.
            "SecretMissing" | "FetchingBindingFailed" => {
                let path = format!(
                    "{}/service_bindings/{}",
                    instance["spec"]["externalID"], object["spec"]["externalID"]
                );
                model.broker.catalog["services"][0]["bindings_retrievable"] == false
                    || !model.broker.held.iter().any(|held| held.ends_with(&path.replace('"', "")))
            }
            _ => false,
        };
        assert!(is_explained, "{what} is stuck: {object}");
    }
}

/// Returns the reasons of the events that there were.
fn simulate(seed: u64) -> BTreeSet<String> {
    let mut chaos = Chaos {
        random: StdRng::seed_from_u64(seed),
        abandoned: BTreeSet::new(),
        forgetful: BTreeSet::new(),
        snapshots: Vec::new(),
        created: 0,
        keeps_objects: false,
    };
    let mut model = Model::new(chaos.pick(&Scope::BOTH));
    model.settings.async_bindings = chaos.random.random();
    model.settings.cascading_deletion = chaos.random.random_ratio(1, 4);
    model.settings.deadline = chaos.pick(&[MINUTE * 60, MINUTE * 60, Duration::from_secs(20)]);
    model.secret("foreign", "mine", "hush");
    model.broker.has_own_passwords = chaos.random.random_ratio(5, 6);
    if chaos.random.random_ratio(1, 3) {
        model.broker.catalog["services"][0]["bindings_retrievable"] = false.into();
        model.patch("broker", "spec: {relistRequests: 1}").settle();
    }
    model.broker.refuses_repeats = chaos.random.random_ratio(1, 4);
    // Few bindings would otherwise live long enough to rotate.
    if chaos.random.random() {
        chaos.keeps_objects = true;
        model.create("instance/a", GENERATED).settle();
        for binding in ["binding/x", "binding/y"] {
            let rotation = chaos.pick(&["{overlap: 0s}", "{overlap: 5s, every: 1m}"]);
            model.create(
                binding,
                &format!(
                    "spec: {{externalID: '', instanceRef: {{name: a}}, rotation: {rotation}}}"
                ),
            );
        }
        model.run(Duration::from_secs(1));
    }
    chaos.snapshots.extend(chaos.random.random_bool(0.5).then(|| model.cluster.snapshot()));
    for _ in 0..120 {
        if !chaos.snapshots.is_empty() && chaos.random.random_ratio(1, 8) {
            chaos.upset(&mut model);
        }
        if !model.pass(MINUTE * 2, &mut |model| chaos.fate(model)) {
            chaos.act(&mut model);
            model.deliver(usize::MAX);
        }
    }
    model.settings.deadline = MINUTE * 600;
    for binding in BINDINGS {
        model.look_at(binding);
    }
    calm_down(&mut model);
    let mut used = model.ever_ready.difference(&model.deleted);
    assert!(used.all(|path| model.broker.with_data.contains(path)), "data is lost");
    confirm_deletions(&mut model);
    calm_down(&mut model);
    check_has_settled(&model, &chaos);

    for what in INSTANCES.into_iter().chain(BINDINGS).chain(["broker"]) {
        model.delete(what);
    }
    calm_down(&mut model);
    assert_eq!(Vec::from_iter(model.cluster.objects.values()), [&json!(null); 0]);
    let is_abandoned = |path: &str| chaos.abandoned.iter().any(|id| path.contains(id));
    let held = model.broker.held.iter();
    let left: Vec<_> =
        held.filter(|path| !is_abandoned(path) && !chaos.is_forgotten(path)).collect();
    assert_eq!(left, [""; 0], "left at the broker: {:#?}", model.events);
    assert_eq!(Vec::from_iter(model.cluster.secrets.keys()), [&secret_name("foreign")]);
    assert!(!model.events.concat().contains("hush"));
    model.events.iter().map(|event| event.split(':').next().unwrap().to_owned()).collect()
}

/// `SEEDS` sets how many are tried.
#[test]
fn nothing_is_lost_and_nothing_is_left_behind() {
    let seeds = env::var("SEEDS").map_or(150, |count| count.parse().unwrap());
    let run = |seed: u64| panic::catch_unwind(|| simulate(seed)).map_err(|_| seed);
    let runs: Vec<_> = (0..seeds).map(run).collect();
    let failed: Vec<_> = runs.iter().filter_map(|run| run.as_ref().err()).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    let reasons: BTreeSet<_> = runs.into_iter().flatten().flatten().collect();
    for reached in [
        "InstanceUpdatedSuccessfully",
        "InstanceUpgraded",
        "UnboundSuccessfully",
        "DeprovisionedSuccessfully",
        "OrphanMitigationSuccessful",
        "ServiceBindingNeedsOrphanMitigation",
        "ErrorReconciliationRetryTimeout",
        "FetchingBindingFailed",
        "CredentialsRetired",
        "RotationFailed",
        "BrokerCannotRotate",
        "SecretUpdated",
    ] {
        assert!(reasons.contains(reached), "no run reached {reached}");
    }
}
