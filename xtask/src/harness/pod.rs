//! The server, started as a kubelet would start it from the installed Deployment.

use std::path::Path;

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{ControlPlane, Process, RELEASE, Scratch, WEBHOOK, eventually, free_port, http::Http};

/// One replica.
pub struct Pod {
    pub process: Process,
    pub port: u16,
    pub webhooks: Http,
    pub probes: Http,
    pub scrape: Http,
    /// Stands for the container's root, and holds its volumes.
    pub root: Scratch,
}

impl Pod {
    /// Runs the Deployment's arguments and environment, with its account's token and its volumes.
    /// Only the addresses differ, since replicas share this machine.
    pub fn start(
        plane: &ControlPlane,
        binary: &Path,
        port: u16,
        more: &[&str],
    ) -> anyhow::Result<Self> {
        let deployment = plane
            .api
            .get(&format!("/apis/apps/v1/namespaces/{RELEASE}/deployments/{WEBHOOK}"))?
            .ok()?;
        let spec = &deployment["spec"]["template"]["spec"];
        let root = Scratch::new()?;
        let container = &spec["containers"][0];
        let mut arguments: Vec<_> =
            items(&container["args"]).map(|argument| text(argument).to_owned()).collect();
        let mut command = plane.isolated(binary);
        command.env("KUBECONFIG", plane.kubeconfig_of(text(&spec["serviceAccountName"]))?);
        for variable in items(&container["env"]) {
            let name = text(&variable["name"]);
            let field = &variable["valueFrom"]["fieldRef"]["fieldPath"];
            let value =
                if field == "metadata.namespace" { RELEASE } else { text(&variable["value"]) };
            arguments
                .iter_mut()
                .for_each(|argument| *argument = argument.replace(&format!("$({name})"), value));
            command.env(name, value);
        }
        for mount in items(&container["volumeMounts"]) {
            let path = text(&mount["mountPath"]);
            let volume = items(&spec["volumes"])
                .find(|volume| volume["name"] == mount["name"])
                .context("no such volume")?;
            for (name, content) in files(plane, volume)? {
                root.write(&format!(".{path}/{name}"), content)?;
            }
            let local = root.path(&format!(".{path}")).display().to_string();
            arguments.iter_mut().for_each(|argument| *argument = argument.replace(path, &local));
            // The original's chart relies on the default folder.
            if path == "/var/run/service-catalog-webhook"
                && !arguments.iter().any(|argument| argument.contains(path))
            {
                arguments.push(format!("--cert-dir={local}"));
            }
        }
        Self::run(command.args(arguments).args(more), port, root)
    }

    /// Runs a `service-catalog webhook` command on loopback.
    pub fn run(
        command: &mut std::process::Command,
        port: u16,
        root: Scratch,
    ) -> anyhow::Result<Self> {
        let health = free_port();
        let metrics = free_port();
        command.args([
            "--bind-address=127.0.0.1".to_owned(),
            format!("--secure-port={port}"),
            format!("--healthz-server-bind-port={health}"),
            format!("--controller-manager-metrics-bind-port={metrics}"),
        ]);
        Ok(Self {
            process: Process::start(command, root.path("log"))?,
            port,
            webhooks: Http::new(format!("https://127.0.0.1:{port}"), None)?,
            probes: Http::new(format!("http://127.0.0.1:{health}"), None)?,
            scrape: Http::new(format!("http://127.0.0.1:{metrics}"), None)?,
            root,
        })
    }

    pub fn wait_until_ready(&self) -> anyhow::Result<()> {
        self.process
            .wait_until("the server is ready", || self.probes.get("/healthz/ready")?.ok().map(drop))
    }

    /// [`Http::metric`] of the metrics port.
    pub fn metric(&self, name: &str, labels: &[&str]) -> anyhow::Result<f64> {
        self.scrape.metric(name, labels)
    }

    /// Waits until a cache holds this many objects.
    pub fn wait_for_cache(&self, kind: &str, count: usize) -> anyhow::Result<()> {
        eventually("the cache has caught up", || {
            let cached =
                self.metric("service_catalog_cache_objects", &[&format!("kind=\"{kind}\"")])?;
            ensure!(cached == count as f64, "it holds {cached} of {count}");
            Ok(())
        })
    }
}

/// The files of a Secret's or ConfigMap's volume.
fn files(plane: &ControlPlane, volume: &Value) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    let secret = volume["secret"]["secretName"].as_str();
    let object = secret
        .map_or(format!("configmaps/{}", text(&volume["configMap"]["name"])), |name| {
            format!("secrets/{name}")
        });
    let object = plane.api.get(&format!("/api/v1/namespaces/{RELEASE}/{object}"))?.ok()?;
    let content = |value| {
        Ok(if secret.is_some() { BASE64_STANDARD.decode(text(value))? } else { text(value).into() })
    };
    let data = object["data"].as_object().into_iter().flatten();
    data.map(|(name, value)| {
        anyhow::Result::<_>::map(content(value), |content| (name.clone(), content))
    })
    .collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
