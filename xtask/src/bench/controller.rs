//! The controller-manager, with a broker that answers at once, and beside the Go one if given.

use std::{
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::ensure;
use serde_json::{Value, json};
use service_catalog::api::{Concept, Kind, PROTECTION_LABEL, Scope, policy};

use super::{cpu_micros, each, mebibytes, objects::create};
use crate::harness::{
    ControlPlane, Manager, POLICIES, Pod, WEBHOOK,
    broker::{Broker, catalog_of},
    tools, url_of,
};

const BROKER: Kind = Kind { concept: Concept::Broker, scope: Scope::Cluster };
const PLANS: usize = 1000;
/// How long a controller is watched at rest. It is more than its resync interval.
const AT_REST: Duration = Duration::from_secs(40);

struct Bench {
    _pod: Pod,
    plane: ControlPlane,
}

pub fn run(ours: &Path, peer: Option<&Path>, instances: usize) -> anyhow::Result<()> {
    let controllers = || [("Ours", ours)].into_iter().chain(peer.map(|peer| ("The peer", peer)));
    let kubernetes = if peer.is_some() { &tools::KUBERNETES_1_21 } else { &tools::KUBERNETES };

    println!("\n| Provision and bind | Services | Seconds | Its CPU seconds |\n|---|---|---|---|");
    for (name, binary) in controllers() {
        let bench = Bench::start(ours, kubernetes)?;
        let manager = bench.manage(binary)?;
        let _broker = bench.register("db", catalog_of("db"))?;
        // The Go controller makes five requests a second, so it would take hours for more.
        for count in if binary == ours { &[40, 100, 1000][..] } else { &[40] } {
            let before = cpu_micros(&manager.process)?;
            let took = bench.order_and_wait("db", *count)?;
            let cpu = (cpu_micros(&manager.process)? - before) / 1e6;
            println!("| {name} | {count} | {:.2} | {cpu:.2} |", took.as_secs_f64());
        }
        if binary == ours {
            bench.measure_protection()?;
        }
    }

    let bench = Bench::start(ours, kubernetes)?;
    let manager = bench.manage(ours)?;
    let broker = bench.register("large", large_catalog())?;
    let before = bench.writes()?;
    bench.plane.api.patch(&path(BROKER, "large"), json!({"spec": {"relistRequests": 1}}))?.ok()?;
    bench.wait_for_relist("large")?;
    println!("\nWrites for a relist of {PLANS} unchanged plans: {}", bench.writes()? - before);
    bench.measure_hanging()?;
    drop(manager);

    bench.copy_instance(instances)?;
    println!(
        "\n| {instances} instances at rest | Peak MiB | Writes | Broker calls |\n|---|---|---|---|"
    );
    for (name, binary) in controllers() {
        let calls = || {
            ["GET", "PUT", "PATCH", "DELETE"]
                .map(|method| broker.calls(method).len())
                .iter()
                .sum::<usize>()
        };
        let writes_before = bench.writes()?;
        let calls_before = calls();
        let manager = bench.manage(binary)?;
        thread::sleep(AT_REST);
        let peak = mebibytes(&manager.process, "VmHWM")?;
        println!(
            "| {name} | {peak:.1} | {} | {} |",
            bench.writes()? - writes_before,
            calls() - calls_before
        );
    }
    Ok(())
}

fn path(kind: Kind, name: &str) -> String {
    format!("{}/{name}", url_of(kind, "default"))
}

/// One service whose plans each have a schema of 10 KB. The first is named as the service is.
fn large_catalog() -> Value {
    let plan = |number| {
        let name = if number == 0 { "large".into() } else { format!("plan-{number}") };
        let property = |index| {
            (
                format!("setting{index}"),
                json!({"type": "string", "description": format!("{number:0160}")}),
            )
        };
        let schema =
            json!({"type": "object", "properties": (0..50).map(property).collect::<Value>()});
        json!({
            "id": name,
            "name": name,
            "description": "d",
            "schemas": {"service_instance": {"create": {"parameters": schema}}},
        })
    };
    let mut catalog = catalog_of("large");
    catalog["services"][0]["plans"] = (0..PLANS).map(plan).collect();
    catalog
}

/// Asks until the answer is yes. The Go controller takes minutes.
fn wait(pause: Duration, mut is_done: impl FnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let started = Instant::now();
    while !is_done()? {
        ensure!(started.elapsed() < Duration::from_secs(900), "the controller has not finished");
        thread::sleep(pause);
    }
    Ok(())
}

impl Bench {
    fn start(webhook: &Path, kubernetes: &tools::Package) -> anyhow::Result<Self> {
        let plane = ControlPlane::start(kubernetes)?;
        // With an image's tag, the chart passes the flags that both controllers take.
        plane.install(&tools::HELM_3, json!({"imageTag": "peer"}))?;
        let pod = Pod::start(&plane, webhook, plane.webhook_port, &[])?;
        pod.wait_until_ready()?;
        plane.wait_for_webhooks()?;
        Ok(Self { _pod: pod, plane })
    }

    fn manage(&self, binary: &Path) -> anyhow::Result<Manager> {
        let certificates =
            format!("--cert-dir={}", self.plane.scratch.path("controller").display());
        Manager::start(
            &self.plane,
            binary,
            &["--leader-elect=false", "--resync-interval=30s", &certificates],
        )
    }

    fn register(&self, name: &str, catalog: Value) -> anyhow::Result<Broker> {
        let broker = Broker::start(catalog)?;
        create(&self.plane.api, "ClusterServiceBroker", name, &json!({"url": broker.url}))?;
        self.wait_for_relist(name).map(|()| broker)
    }

    fn wait_for_relist(&self, name: &str) -> anyhow::Result<()> {
        wait(Duration::from_millis(100), || {
            let broker = self.plane.api.get(&path(BROKER, name))?.ok()?;
            Ok(broker["status"]["reconciledGeneration"] == broker["metadata"]["generation"])
        })
    }

    fn order(&self, name: &str, class: &str) -> anyhow::Result<()> {
        let spec = json!({"clusterServiceClassExternalName": class, "clusterServicePlanExternalName": class});
        create(&self.plane.api, "ServiceInstance", name, &spec).map(drop)
    }

    /// Creates instances and their bindings together, and returns the time until all are ready.
    fn order_and_wait(&self, class: &str, count: usize) -> anyhow::Result<Duration> {
        let name = |number| format!("{class}-{count}-{number}");
        let started = Instant::now();
        each(count, |number| {
            self.order(&name(number), class)?;
            let spec = json!({"instanceRef": {"name": name(number)}});
            create(&self.plane.api, "ServiceBinding", &name(number), &spec).map(drop)
        })?;
        for number in (0..count).rev() {
            wait(Duration::from_millis(20), || {
                let binding = self.plane.api.get(&path(Kind::BINDING, &name(number)))?.ok()?;
                Ok(binding["status"]["lastConditionState"] == "Ready")
            })?;
        }
        Ok(started.elapsed())
    }

    /// Times how long a new policy takes to protect every instance and binding that is there.
    fn measure_protection(&self) -> anyhow::Result<()> {
        let api = &self.plane.api;
        let policy = json!({
            "apiVersion": policy::API_VERSION, "kind": "CatalogPolicy",
            "metadata": {"name": "all"}, "spec": {"protect": [{}]},
        });
        let started = Instant::now();
        api.post(POLICIES, policy)?.ok()?;
        for kind in [Kind::INSTANCE, Kind::BINDING] {
            let open =
                format!("{}?limit=1&labelSelector=!{PROTECTION_LABEL}", url_of(kind, "default"));
            wait(Duration::from_secs(1), || Ok(api.get(&open)?.ok()?["items"] == json!([])))?;
        }
        println!(
            "Seconds until a new policy protects them all: {:.0}",
            started.elapsed().as_secs_f64()
        );
        Ok(())
    }

    fn measure_hanging(&self) -> anyhow::Result<()> {
        let hanging = self.register("hanging", catalog_of("hanging"))?;
        let alone = self.order_and_wait("large", 10)?;
        hanging.hang();
        each(100, |number| self.order(&format!("hanging-{number}"), "hanging"))?;
        thread::sleep(Duration::from_secs(3));
        let beside = self.order_and_wait("large", 11)?;
        println!(
            "Milliseconds for each service: {} alone, {} beside 100 whose broker hangs",
            alone.as_millis() / 10,
            beside.as_millis() / 11
        );
        hanging.resume();
        wait(Duration::from_millis(100), || Ok(hanging.held() == 100))?;
        thread::sleep(Duration::from_secs(3));
        Ok(())
    }

    /// Fills the cluster with copies of a provisioned instance. The webhook would drop their refs.
    fn copy_instance(&self, count: usize) -> anyhow::Result<()> {
        let api = &self.plane.api;
        let registrations = [
            format!("mutatingwebhookconfiguration/{WEBHOOK}"),
            "validatingwebhookconfiguration/catalog-catalog-validating-webhook".into(),
        ];
        self.plane.kubectl(&["delete", &registrations[0], &registrations[1]], "")?;
        thread::sleep(Duration::from_secs(2));
        let mut original = api.get(&path(Kind::INSTANCE, "large-10-0"))?.ok()?;
        for field in ["uid", "resourceVersion", "managedFields"] {
            original["metadata"][field].take();
        }
        for field in ["observedGeneration", "reconciledGeneration"] {
            original["status"][field] = 1.into();
        }
        each(count, |number| {
            let name = format!("copy-{number}");
            let mut copy = original.clone();
            copy["metadata"]["name"] = name.clone().into();
            copy["spec"]["externalID"] = format!("{number:036}").into();
            copy["metadata"] =
                api.post(&url_of(Kind::INSTANCE, "default"), &copy)?.ok()?["metadata"].take();
            api.put(&(path(Kind::INSTANCE, &name) + "/status"), copy)?.ok().map(drop)
        })
    }

    /// The creates, updates and deletes of catalog objects and events that the API server has had.
    fn writes(&self) -> anyhow::Result<f64> {
        let mut sum = 0.0;
        for what in [r#"group="servicecatalog.k8s.io""#, r#"resource="events""#] {
            for verb in ["POST", "PUT", "DELETE"] {
                sum += self
                    .plane
                    .api
                    .metric("apiserver_request_total", &[what, &format!("verb=\"{verb}\"")])?;
            }
        }
        Ok(sum)
    }
}
