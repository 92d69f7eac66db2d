use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::ensure;
use serde_json::{Value, json};
use service_catalog::api::{API_VERSION, Kind};
use xtask::harness::{Catalog, ControlPlane, eventually, http::Http, url_of};

pub const MUTATING_CONFIGURATIONS: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
pub const VALIDATING_CONFIGURATIONS: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// The flags that name the controller.
pub const NAMES: &str = "--service-catalog-namespace catalog --controller-manager-deployment \
    catalog-catalog-controller-manager";

pub fn binary() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_service-catalog"))
}

/// A cluster for tests that keep to a namespace of their own.
pub fn shared() -> &'static Catalog {
    static SHARED: LazyLock<Catalog> =
        LazyLock::new(|| Catalog::start(binary(), json!({})).unwrap());
    &SHARED
}

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn instance(name: &str) -> Value {
    object(
        "ServiceInstance",
        name,
        json!({"serviceClassExternalName": "postgres", "servicePlanExternalName": "small"}),
    )
}

/// The URL of a kind's objects.
pub fn url(kind: &str, namespace: &str) -> String {
    url_of(Kind::named(kind).unwrap(), namespace)
}

/// Every YAML file in some folders of the checkout.
pub fn files(folders: &[&str]) -> Vec<PathBuf> {
    let entries = folders.iter().flat_map(|folder| fs::read_dir(xtask::repo(folder)).unwrap());
    let mut files: Vec<_> =
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    files.sort();
    files
}

pub fn documents(yaml: &str) -> Vec<Value> {
    yaml.split("\n---")
        .filter_map(|text| serde_saphyr::from_str::<Option<Value>>(text).unwrap())
        .collect()
}

/// The first document as we read it, or `None` if we refuse it.
pub fn first_document(text: &str) -> Option<Value> {
    let document = service_catalog::yaml::documents(text).swap_remove(0).ok()?;
    serde_json::from_str(document.json.get()).ok()
}

/// Creates one object of each sort in `default`.
pub fn populate(plane: &ControlPlane) {
    let files = files(&["examples"]);
    for name in ["broker.yaml", "catalog.yaml", "instance.yaml", "binding.yaml"] {
        plane
            .kubectl(
                &[
                    "apply",
                    "-f",
                    files.iter().find(|file| file.ends_with(name)).unwrap().to_str().unwrap(),
                ],
                "",
            )
            .unwrap();
    }
}

/// The UID, generation, finalizers and spec of every catalog object.
pub fn inventory(plane: &ControlPlane) -> Vec<Value> {
    let lists = Kind::ALL.map(|kind| {
        eventually("the kind is served", || plane.api.get(&url_of(kind, ""))?.ok()).unwrap()
    });
    let objects = lists.iter().flat_map(|list| list["items"].as_array().unwrap());
    let essence = |o: &Value| {
        json!([
            o["metadata"]["uid"],
            o["metadata"]["generation"],
            o["metadata"]["finalizers"],
            o["spec"]
        ])
    };
    objects.map(essence).collect()
}

/// Runs `during` while two clients create instances without pause, and fails if any create does.
pub fn under_writes(api: &Http, during: impl FnOnce()) {
    let url = url("ServiceInstance", "default") + "?dryRun=All";
    let done = AtomicUsize::new(0);
    let write = || {
        ensure!(
            api.post(&url, instance("load"))?.ok()?["spec"]["externalID"].is_string(),
            "the webhook was not called"
        );
        done.fetch_add(1, Ordering::Relaxed);
        Ok(())
    };
    meanwhile(write, during);
    assert!(done.into_inner() >= 10);
}

/// Runs `during` while two threads repeat `step`, and fails if that ever does.
pub fn meanwhile(step: impl Fn() -> anyhow::Result<()> + Sync, during: impl FnOnce()) {
    struct Stop<'s>(&'s AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    step().expect("a call failed");
                    thread::sleep(Duration::from_millis(20));
                }
            });
        }
        let _stop = Stop(&stop);
        during();
    });
}

/// One of our commands, aimed at a cluster, with arguments that are separated by spaces.
pub fn tool(plane: &ControlPlane, arguments: &str) -> Command {
    let mut command = plane.isolated(binary());
    command.args(arguments.split(' '));
    command
}

/// Runs a command, asserts its exit code and returns all that it said.
#[track_caller]
pub fn expect(code: i32, mut command: Command) -> String {
    let done = command.output().unwrap();
    let said = String::from_utf8([done.stdout, done.stderr].concat()).unwrap();
    assert_eq!(done.status.code(), Some(code), "{said}");
    said
}
