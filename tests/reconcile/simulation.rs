//! Random users, brokers and faults, from fixed seeds.
//!
//! The model itself checks, at each step, that no DELETE is unasked for, that no foreign Secret
//! changes, and that every write passes the webhook. This checks that everything settles, and that
//! nothing is left behind.

use std::{collections::BTreeSet, env, panic, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;
use service_catalog::api::Scope;

use crate::{
    broker::{Behaviour, Failure},
    cluster::is_deleting,
    model::{Fate, MINUTE, Model},
    user::secret_name,
};

const INSTANCES: [&str; 2] = ["instance/a", "instance/b"];
const BINDINGS: [&str; 3] = ["binding/x", "binding/y", "binding/foreign"];

const PROTECT: &str = "servicecatalog.k8s.io/prevent-deletion: 'true'";
const UNPROTECT: &str = "servicecatalog.k8s.io/prevent-deletion: null";

struct Chaos {
    random: StdRng,
    /// The IDs of the objects that were let go on purpose.
    abandoned: BTreeSet<String>,
    created: usize,
}

impl Chaos {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    fn behaviour(&mut self) -> Behaviour {
        match self.random.random_range(0..12) {
            0..4 => Behaviour::AtOnce,
            4..7 => Behaviour::Slowly {
                polls: self.random.random_range(1..4),
                state: self.pick(&["succeeded", "succeeded", "failed"]),
            },
            7 => Behaviour::Says(self.pick(&[400, 403, 404, 409, 429]), json!({})),
            8 => Behaviour::Unreachable,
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
        let id = format!("externalID: id-{}-", self.created);
        match self.random.random_range(0..16) {
            0..4 if model.get(instance).is_null() => {
                model.create(instance, &format!("spec: {{{id}}}"));
            }
            4..8 if model.get(binding).is_null() => {
                let name = instance.trim_start_matches("instance/");
                model.create(binding, &format!("spec: {{{id}, instanceRef: {{name: {name}}}}}"));
            }
            8 | 9 => drop(
                model
                    .try_patch(instance, &format!("spec: {{parameters: {{n: {}}}}}", self.created)),
            ),
            10 => {
                let plan = self.pick(&["small", "large"]);
                drop(model.try_patch(instance, &format!("spec: {{<plan>ExternalName: {plan}}}")));
            }
            11 | 12 => _ = model.delete(either),
            13 => {
                let label = self.pick(&["n: a", "n: b", PROTECT, UNPROTECT]);
                drop(model.try_patch(either, &format!("metadata: {{labels: {{{label}}}}}")));
            }
            14 if self.random.random_ratio(1, 3) => {
                let abandon = "metadata: {annotations: {servicecatalog.k8s.io/on-delete: abandon}}";
                let abandoned = model.try_patch(either, abandon).ok();
                self.abandoned.extend(
                    abandoned.map(|object| object["spec"]["externalID"].as_str().unwrap().into()),
                );
            }
            15 => drop(model.cluster.secrets.remove(&secret_name(self.pick(&["x", "y"])))),
            _ => {}
        }
    }

    /// Anything can happen before a step, and to it.
    fn fate(&mut self, model: &mut Model) -> Fate {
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
    model.script([Behaviour::AtOnce]);
    for _ in 0..4 {
        model.broker.tick();
        model.settle();
    }
}

fn check_has_settled(model: &mut Model) {
    for what in INSTANCES.into_iter().chain(BINDINGS) {
        let object = model.get(what);
        let state = model.state(what);
        let name = what.split_once('/').unwrap().1;
        let instance =
            format!("instance/{}", object["spec"]["instanceRef"]["name"].as_str().unwrap_or(name));
        let instance = model.get(&instance);
        let is_instance_usable =
            instance["status"]["provisionStatus"] == "Provisioned" && !is_deleting(instance);
        let is_explained = match state.split(['/', ' ']).nth(1).unwrap_or("gone") {
            "gone" => true,
            "DeprovisionBlockedByExistingCredentials" => BINDINGS
                .iter()
                .any(|binding| model.get(binding)["spec"]["instanceRef"]["name"] == name),
            _ if is_deleting(object) => false,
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
            "InjectedBindResult" => model.cluster.secrets.contains_key(&secret_name(name)),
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
                !model.broker.held.iter().any(|held| held.ends_with(&path.replace('"', "")))
            }
            _ => false,
        };
        assert!(is_explained, "{what} is stuck: {object}");
    }
}

/// Returns the reasons of the events that there were.
fn simulate(seed: u64) -> BTreeSet<String> {
    let mut chaos =
        Chaos { random: StdRng::seed_from_u64(seed), abandoned: BTreeSet::new(), created: 0 };
    let mut model = Model::new(chaos.pick(&Scope::BOTH));
    model.settings.async_bindings = chaos.random.random();
    model.settings.cascading_deletion = chaos.random.random_ratio(1, 4);
    model.settings.deadline = chaos.pick(&[MINUTE * 60, MINUTE * 60, Duration::from_secs(20)]);
    model.secret("foreign", "mine", "hush");
    for _ in 0..120 {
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
    check_has_settled(&mut model);

    for what in INSTANCES.into_iter().chain(BINDINGS).chain(["broker"]) {
        model.delete(what);
    }
    calm_down(&mut model);
    assert_eq!(Vec::from_iter(model.cluster.objects.values()), [&json!(null); 0]);
    let is_abandoned = |path: &&String| chaos.abandoned.iter().any(|id| path.contains(id));
    let left: Vec<_> = model.broker.held.iter().filter(|path| !is_abandoned(path)).collect();
    assert_eq!(left, [""; 0], "left at the broker: {:#?}", model.events);
    assert_eq!(Vec::from_iter(model.cluster.secrets.keys()), [&secret_name("foreign")]);
    assert!(!model.events.concat().contains("hush"));
    model.events.iter().map(|event| event.split(':').next().unwrap().to_owned()).collect()
}

/// `SEEDS` sets how many are tried.
#[test]
fn nothing_is_lost_and_nothing_is_left_behind() {
    let seeds = env::var("SEEDS").map_or(150, |count| count.parse().unwrap());
    let run = |seed| {
        panic::catch_unwind(|| simulate(seed)).unwrap_or_else(|_| panic!("with the seed {seed}"))
    };
    let reasons: BTreeSet<_> = (0..seeds).flat_map(run).collect();
    for reached in [
        "InstanceUpdatedSuccessfully",
        "UnboundSuccessfully",
        "DeprovisionedSuccessfully",
        "OrphanMitigationSuccessful",
        "ServiceBindingNeedsOrphanMitigation",
        "ErrorReconciliationRetryTimeout",
        "FetchingBindingFailed",
        "Abandoned",
    ] {
        assert!(reasons.contains(reached), "no run reached {reached}");
    }
}
