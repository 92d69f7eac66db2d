//! The controller-manager, started as a kubelet would start it from the installed Deployment.

use std::{path::Path, process::Command};

use anyhow::{Context, ensure};

use super::{CONTROLLER, ControlPlane, Process, RELEASE, Scratch, free_port, http::Http};

/// One replica.
pub struct Manager {
    pub process: Process,
    /// Its probes and metrics.
    pub port: Http,
    pub root: Scratch,
}

impl Manager {
    /// Runs the Deployment's arguments and these, with its account's token.
    pub fn start(plane: &ControlPlane, binary: &Path, more: &[&str]) -> anyhow::Result<Self> {
        Self::run(plane, plane.isolated(binary), more)
    }

    /// [`Self::start`], for a command whose environment is set already.
    pub fn run(plane: &ControlPlane, mut command: Command, more: &[&str]) -> anyhow::Result<Self> {
        let deployment = format!("/apis/apps/v1/namespaces/{RELEASE}/deployments/{CONTROLLER}");
        let spec = plane.api.get(&deployment)?.ok()?["spec"]["template"]["spec"].take();
        let arguments: Vec<String> = serde_json::from_value(spec["containers"][0]["args"].clone())?;
        let kubeconfig =
            plane.kubeconfig_of(spec["serviceAccountName"].as_str().context("no account")?)?;
        let root = Scratch::new()?;
        let port = free_port();
        command
            .args(arguments)
            .args(["--bind-address=127.0.0.1", &format!("--secure-port={port}")]);
        // These are the flags that the Go controller takes too.
        for flag in ["--k8s-kubeconfig", "--service-catalog-kubeconfig"] {
            command.arg(flag).arg(&kubeconfig);
        }
        Ok(Self {
            process: Process::start(command.args(more), root.path("log"))?,
            port: Http::new(format!("https://127.0.0.1:{port}"), None)?,
            root,
        })
    }

    /// Waits until it has filled its caches and won the election.
    pub fn wait_until_leading(&self) -> anyhow::Result<()> {
        self.process.wait_until("the controller leads", || {
            ensure!(self.is_leading()?);
            Ok(())
        })
    }

    pub fn is_leading(&self) -> anyhow::Result<bool> {
        Ok(self.port.metric("service_catalog_controller_leader", &[])? == 1.0)
    }
}
