//! The controller-manager as a process, under the chart's own account and arguments.

mod abandoning;
mod brokers;
mod costs;
mod deletions;
mod health;
mod past;
mod plugin;
mod policies;
mod process;
mod protection;
mod recovery;
mod rotation;
mod status;
mod third_party;
mod undelete;
mod upgrades;
mod verdicts;
mod walkthrough;

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::{Value, json};
use service_catalog::api::{API_VERSION, policy};
use xtask::harness::{
    CRDS, Catalog, ControlPlane, POLICIES,
    broker::{Broker, catalog_of, example_catalog},
    eventually, output, tools,
};

use crate::fixture::{binary, object, url};

fn delete_instances_crd(plane: &ControlPlane) {
    let path = format!("{CRDS}/serviceinstances.servicecatalog.k8s.io");
    plane.api.delete(&path).unwrap().ok().unwrap();
}

/// A catalog that everybody may browse, and in which the role `edit` may order.
fn catalog_for_tenants() -> Catalog {
    let values = json!({"userRoles": {"catalogReaders": ["system:authenticated"]}});
    let mut catalog = Catalog::start(binary(), values).unwrap();
    catalog.plane.start_controllers("clusterrole-aggregation").unwrap();
    catalog
}

/// A namespace, and what a user does in it.
#[derive(Clone, Copy)]
struct Team<'t> {
    plane: &'t ControlPlane,
    namespace: &'t str,
}

impl<'t> Team<'t> {
    fn new(plane: &'t ControlPlane, namespace: &'t str) -> Self {
        plane.namespace(namespace).unwrap();
        Self { plane, namespace }
    }

    fn path(self, kind: &str, name: &str) -> String {
        match kind {
            "Secret" => format!("/api/v1/namespaces/{}/secrets/{name}", self.namespace),
            _ => format!("{}/{name}", url(kind, self.namespace)),
        }
    }

    fn create(self, kind: &str, name: &str, spec: Value) {
        self.plane
            .api
            .post(&url(kind, self.namespace), object(kind, name, spec))
            .unwrap()
            .ok()
            .unwrap();
    }

    /// Applies a policy that selects only this namespace, unless it has a selector of its own.
    fn govern(self, mut spec: Value) {
        if spec["namespaceSelector"].is_null() {
            spec["namespaceSelector"] =
                json!({"matchLabels": {"kubernetes.io/metadata.name": self.namespace}});
        }
        let mut policy = object("CatalogPolicy", self.namespace, spec);
        policy["apiVersion"] = policy::API_VERSION.into();
        self.plane
            .api
            .apply(&format!("{POLICIES}/{}", self.namespace), policy)
            .unwrap()
            .ok()
            .unwrap();
    }

    fn get(self, kind: &str, name: &str) -> Value {
        self.plane.api.get(&self.path(kind, name)).unwrap().json()
    }

    fn patch(self, kind: &str, name: &str, patch: Value) {
        self.plane.api.patch(&self.path(kind, name), patch).unwrap().ok().unwrap();
    }

    fn delete(self, kind: &str, name: &str) {
        self.plane.api.delete(&self.path(kind, name)).unwrap().ok().unwrap();
    }

    /// Sets or removes one of the catalog's annotations.
    fn annotate(self, kind: &str, name: &str, key: &str, value: Option<&str>) {
        let key = format!("servicecatalog.k8s.io/{key}");
        self.patch(kind, name, json!({"metadata": {"annotations": {key: value}}}));
    }

    /// Takes an object away with no call to its broker.
    fn lose(self, kind: &str, name: &str) {
        self.patch(kind, name, json!({"metadata": {"finalizers": null}}));
        self.delete(kind, name);
    }

    /// Whether it is deleted, and still there.
    fn is_deleted(self, kind: &str, name: &str) -> bool {
        self.get(kind, name)["metadata"]["deletionTimestamp"].is_string()
    }

    /// Runs kubectl in this namespace, with arguments that are separated by spaces.
    fn kubectl(self, command: &str, input: &str) -> anyhow::Result<String> {
        let arguments: Vec<_> =
            ["-n", self.namespace].into_iter().chain(command.split(' ')).collect();
        self.plane.kubectl(&arguments, input)
    }

    /// Runs Helm in this namespace, likewise.
    fn helm(self, command: &str) -> anyhow::Result<String> {
        let mut helm = self.plane.helm(&tools::HELM)?;
        output(helm.args(["--namespace", self.namespace]).args(command.split(' ')), "")
    }

    /// Writes a chart with an instance of the examples' postgres and a binding, both named after the
    /// release. Returns its folder.
    fn chart(self) -> String {
        let write = |name: &str, text: &str| {
            self.plane.scratch.write(&format!("shop/{name}"), text).unwrap()
        };
        let head = |kind| {
            format!(
                "apiVersion: {API_VERSION}\nkind: {kind}\nmetadata: {{name: '{{{{ .Release.Name }}}}'}}\n"
            )
        };
        let instance = "spec: {clusterServiceClassExternalName: postgres, clusterServicePlanExternalName: '{{ .Values.plan }}'}";
        write("templates/instance.yaml", &(head("ServiceInstance") + instance));
        write(
            "templates/binding.yaml",
            &(head("ServiceBinding") + "spec: {instanceRef: {name: '{{ .Release.Name }}'}}"),
        );
        write("values.yaml", "plan: large");
        write("Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
        self.plane.scratch.path("shop").display().to_string()
    }

    fn secret(self, name: &str, data: Value) {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        self.plane.api.apply(&self.path("Secret", name), secret).unwrap().ok().unwrap();
    }

    /// Starts and registers a broker whose one class and plan have its name.
    fn broker(self, name: &str) -> Broker {
        let broker = Broker::start(catalog_of(name)).unwrap();
        self.create("ServiceBroker", name, json!({"url": broker.url}));
        self.wait_for("ServiceBroker", name, "FetchedCatalog");
        broker
    }

    /// Registers the examples' broker.
    fn example_broker(self, kind: &str) -> Broker {
        let broker = Broker::start(example_catalog().unwrap()).unwrap();
        self.create(kind, "data-services", json!({"url": broker.url}));
        self.wait_for(kind, "data-services", "FetchedCatalog");
        broker
    }

    /// The kubeconfig of an account that has a ClusterRole in this namespace only.
    fn tenant(self, role: &str) -> PathBuf {
        let Self { plane, namespace } = self;
        let run =
            |command: String| plane.kubectl(&command.split(' ').collect::<Vec<_>>(), "").unwrap();
        run(format!("-n catalog create serviceaccount {namespace}"));
        run(format!(
            "-n {namespace} create rolebinding tenant --clusterrole {role} --serviceaccount catalog:{namespace}"
        ));
        let kubeconfig = plane.kubeconfig_of(namespace).unwrap();
        run(format!(
            "--kubeconfig {} config set-context --current --namespace {namespace}",
            kubeconfig.display()
        ));
        kubeconfig
    }

    fn order(self, name: &str, class: &str) {
        self.create(
            "ServiceInstance",
            name,
            json!({"serviceClassName": class, "servicePlanName": class}),
        );
    }

    /// Orders an instance and a binding of one name, and waits for them.
    fn bound(self, name: &str, class: &str) {
        self.order(name, class);
        self.create("ServiceBinding", name, json!({"instanceRef": {"name": name}}));
        self.wait_for("ServiceBinding", name, "InjectedBindResult");
    }

    /// Waits until the `Ready` condition holds these words.
    #[track_caller]
    fn wait_for(self, kind: &str, name: &str, words: &str) {
        eventually(words, || {
            let status = self.get(kind, name)["status"].take();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let ready = conditions.find(|condition| condition["type"] == "Ready");
            ensure!(ready.is_some_and(|ready| ready.to_string().contains(words)), "{status}");
            Ok(())
        })
        .unwrap();
    }

    #[track_caller]
    fn wait_until_gone(self, kind: &str, name: &str) {
        eventually("it is gone", || {
            let object = self.get(kind, name);
            ensure!(object["code"] == 404, "{object}");
            Ok(())
        })
        .unwrap();
    }

    /// Waits for an event with this reason that has been counted so often.
    #[track_caller]
    fn wait_for_event(self, reason: &str, count: u64) -> Value {
        let events =
            format!("/api/v1/namespaces/{}/events?fieldSelector=reason={reason}", self.namespace);
        eventually(reason, || {
            let event = self.plane.api.get(&events)?.ok()?["items"][0].clone();
            ensure!(event["count"].as_u64() >= Some(count));
            Ok(event)
        })
        .unwrap()
    }
}
