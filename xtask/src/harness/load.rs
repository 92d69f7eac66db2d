//! Loads on the controller, and what they cost the API server. Tests hold the counts, and the benchmarks
//! add the times.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Instant,
};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use service_catalog::api::{API_VERSION, Concept, Kind, Scope, policy};

use super::{
    Catalog, Manager, POLICIES,
    broker::{Broker, catalog_of, stalled},
    eventually, url_of,
};

const BROKER: Kind = Kind { concept: Concept::Broker, scope: Scope::Cluster };

/// A cluster with a controller, and the broker `db`.
pub struct Load {
    pub manager: Manager,
    pub broker: Broker,
    pub catalog: Catalog,
    binary: PathBuf,
}

/// What some work has cost.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// Those of the controller and the webhook.
    pub requests: f64,
    /// The size of all lists of instances and bindings.
    pub listed_bytes: f64,
    pub lists: f64,
}

/// Runs a job for each number below `count`, a few at a time.
pub fn each(count: usize, job: impl Fn(usize) -> anyhow::Result<()> + Sync) -> anyhow::Result<()> {
    let next = AtomicUsize::new(0);
    let work = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&n| n < count)
            .try_for_each(&job)
    };
    thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(work))
            .into_iter()
            .try_for_each(|worker| worker.join().ok().context("a worker panicked")?)
    })
}

impl Load {
    pub fn start(binary: &Path) -> anyhow::Result<Self> {
        let catalog = Catalog::start(binary, json!({}))?;
        let manager = Manager::start(&catalog.plane, binary, &["--leader-elect=false"])?;
        let load = Self {
            manager,
            broker: Broker::start(catalog_of("db"))?,
            catalog,
            binary: binary.into(),
        };
        load.register("db", &load.broker)?;
        Ok(load)
    }

    /// Kills the controller, does something while it is away, and starts another.
    pub fn restart(
        &mut self,
        meanwhile: impl FnOnce(&Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.manager.process.signal("SIGKILL")?;
        self.manager.process.wait()?;
        meanwhile(self)?;
        self.manager =
            Manager::start(&self.catalog.plane, &self.binary, &["--leader-elect=false"])?;
        self.manager.wait_until_leading()
    }

    pub fn register(&self, name: &str, broker: &Broker) -> anyhow::Result<()> {
        self.create(BROKER, "", name, json!({"url": broker.url}))?;
        self.wait_for(BROKER, "", name, "Ready")
    }

    /// Registers ServiceBrokers whose catalogs stall after 2 MiB, and waits until all have been asked.
    pub fn stall_catalogs(&self, namespace: &str, count: usize) -> anyhow::Result<Broker> {
        let broker = Broker::start(Value::Null)?;
        broker.script(|_| Some(stalled(2 << 20)));
        self.catalog.plane.namespace(namespace)?;
        let kind = Kind { scope: Scope::Namespaced, ..BROKER };
        each(count, |n| {
            self.create(kind, namespace, &format!("broker-{n}"), json!({"url": broker.url}))
        })?;
        broker.wait_for_calls("GET", count)?;
        Ok(broker)
    }

    pub fn create(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        spec: Value,
    ) -> anyhow::Result<()> {
        let object = json!({"apiVersion": API_VERSION, "kind": kind.name(), "metadata": {"name": name}, "spec": spec});
        self.catalog.plane.api.post(&url_of(kind, namespace), object)?.ok().map(drop)
    }

    /// Orders the one plan of a class, with parameters from the key `json` of these Secrets.
    pub fn order(
        &self,
        namespace: &str,
        name: &str,
        class: &str,
        secrets: &[String],
    ) -> anyhow::Result<()> {
        let sources: Value = secrets
            .iter()
            .map(|name| json!({"secretKeyRef": {"name": name, "key": "json"}}))
            .collect();
        let spec = json!({
            "clusterServiceClassExternalName": class, "clusterServicePlanExternalName": class, "parametersFrom": sources,
        });
        self.create(Kind::INSTANCE, namespace, name, spec)
    }

    /// The seconds until an order in the namespace `other` is ready.
    pub fn time_order(&self, name: &str) -> anyhow::Result<f64> {
        let started = Instant::now();
        self.order("other", name, "db", &[])?;
        self.wait_for(Kind::INSTANCE, "other", name, "Ready")?;
        Ok(started.elapsed().as_secs_f64())
    }

    pub fn bind(&self, namespace: &str, name: &str, instance: &str) -> anyhow::Result<()> {
        self.create(Kind::BINDING, namespace, name, json!({"instanceRef": {"name": instance}}))
    }

    pub fn delete(&self, kind: Kind, namespace: &str, name: &str) -> anyhow::Result<()> {
        self.catalog
            .plane
            .api
            .delete(&format!("{}/{name}", url_of(kind, namespace)))?
            .ok()
            .map(drop)
    }

    /// Waits until `kubectl get` would show this word for an object.
    pub fn wait_for(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        word: &str,
    ) -> anyhow::Result<()> {
        eventually(word, || {
            let object =
                self.catalog.plane.api.get(&format!("{}/{name}", url_of(kind, namespace)))?.ok()?;
            ensure!(object["status"]["lastConditionState"] == word, "{}", object["status"]);
            Ok(())
        })
    }

    /// How many objects of a kind the controller counts in a state. That takes no request to the API server.
    pub fn count(&self, kind: Kind, state: &str) -> anyhow::Result<usize> {
        let labels = [format!("kind=\"{kind}\""), format!("state=\"{state}\"")];
        Ok(self.manager.port.metric("service_catalog_objects", &[&labels[0], &labels[1]])? as usize)
    }

    pub fn wait_for_count(&self, kind: Kind, state: &str, wanted: usize) -> anyhow::Result<()> {
        eventually(state, || {
            let count = self.count(kind, state)?;
            ensure!(count == wanted, "{count} of {kind} are {state}, and not {wanted}");
            Ok(())
        })
    }

    fn cost_so_far(&self) -> anyhow::Result<Cost> {
        let listed = |metric| {
            let of = |kind: Kind| {
                let resource = format!("resource=\"{}\"", kind.plural());
                self.catalog.plane.api.metric(metric, &[&resource, "verb=\"LIST\""])
            };
            anyhow::Ok(of(Kind::INSTANCE)? + of(Kind::BINDING)?)
        };
        let [ours, webhooks] = [&self.manager.port, &self.catalog.pod.scrape]
            .map(|port| port.metric("rest_client_requests_total", &[]));
        Ok(Cost {
            requests: ours? + webhooks?,
            listed_bytes: listed("apiserver_response_sizes_sum")?,
            lists: listed("apiserver_response_sizes_count")?,
        })
    }

    pub fn cost_of(&self, work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<Cost> {
        let before = self.cost_so_far()?;
        work()?;
        let after = self.cost_so_far()?;
        Ok(Cost {
            requests: after.requests - before.requests,
            listed_bytes: after.listed_bytes - before.listed_bytes,
            lists: after.lists - before.lists,
        })
    }

    /// Provisions and binds so many services in a new namespace, and then deletes them.
    pub fn come_and_go(&self, namespace: &str, count: usize) -> anyhow::Result<[Cost; 2]> {
        self.catalog.plane.namespace(namespace)?;
        let name = |number| format!("service-{number}");
        let [ready, held] = [self.count(Kind::BINDING, "Ready")?, self.broker.held()];
        let come = self.cost_of(|| {
            each(count, |n| {
                self.order(namespace, &name(n), "db", &[]).and(self.bind(
                    namespace,
                    &name(n),
                    &name(n),
                ))
            })?;
            self.wait_for_count(Kind::BINDING, "Ready", ready + count)
        })?;
        let go = self.cost_of(|| {
            each(count, |n| {
                self.delete(Kind::BINDING, namespace, &name(n)).and(self.delete(
                    Kind::INSTANCE,
                    namespace,
                    &name(n),
                ))
            })?;
            self.wait_for_deletions(held)
        })?;
        Ok([come, go])
    }

    /// Waits until the broker holds no more than so many services, and their objects are gone.
    pub fn wait_for_deletions(&self, held: usize) -> anyhow::Result<()> {
        eventually("the broker has deleted them", || {
            ensure!(self.broker.held() <= held);
            Ok(())
        })?;
        self.wait_for_count(Kind::INSTANCE, "Deleting", 0)
    }

    /// Fills a new namespace with so many instances, `spare-0` and so on, and as many bindings of another.
    pub fn populate(&self, namespace: &str, count: usize) -> anyhow::Result<()> {
        self.catalog.plane.namespace(namespace)?;
        let [instances, bindings] =
            [Kind::INSTANCE, Kind::BINDING].map(|kind| self.count(kind, "Ready"));
        self.order(namespace, "shared", "db", &[])?;
        each(count, |n| {
            self.order(namespace, &format!("spare-{n}"), "db", &[])?;
            self.bind(namespace, &format!("app-{n}"), "shared")
        })?;
        self.wait_for_count(Kind::INSTANCE, "Ready", instances? + count + 1)?;
        self.wait_for_count(Kind::BINDING, "Ready", bindings? + count)
    }

    pub fn delete_spares(&self, namespace: &str, count: usize) -> anyhow::Result<()> {
        each(count, |n| self.delete(Kind::INSTANCE, namespace, &format!("spare-{n}")))
    }

    /// Deletes so many instances beside as many bindings.
    pub fn delete_beside_bindings(&self, count: usize) -> anyhow::Result<Cost> {
        let namespace = &format!("deletions-{count}");
        self.populate(namespace, count)?;
        let held = self.broker.held();
        self.cost_of(|| {
            self.delete_spares(namespace, count).and(self.wait_for_deletions(held - count))
        })
    }

    /// Provisions so many instances under a quota that has room for just those.
    pub fn fill_quota(&self, count: usize) -> anyhow::Result<Cost> {
        let namespace = &format!("quota-{count}");
        self.limit(namespace, count)?;
        let ready = self.count(Kind::INSTANCE, "Ready")?;
        self.cost_of(|| {
            each(count, |n| self.order(namespace, &format!("service-{n}"), "db", &[]))?;
            self.wait_for_count(Kind::INSTANCE, "Ready", ready + count)
        })
    }

    /// Gives a namespace a quota.
    pub fn limit(&self, namespace: &str, max: usize) -> anyhow::Result<()> {
        let Catalog { plane, pod } = &self.catalog;
        plane.namespace(namespace)?;
        let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
        let policy = json!({
            "apiVersion": policy::API_VERSION, "kind": "CatalogPolicy", "metadata": {"name": namespace},
            "spec": {"namespaceSelector": selector, "quotas": [{"max": max}]},
        });
        plane.api.post(POLICIES, policy)?.ok()?;
        let policies = plane.api.get(POLICIES)?.ok()?;
        pod.wait_for_cache("CatalogPolicy", policies["items"].as_array().context("no list")?.len())
    }
}
