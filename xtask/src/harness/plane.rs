//! etcd and kube-apiserver.

use std::{ffi::OsString, path::Path, path::PathBuf, process::Command};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::KeyPair;
use serde_json::json;

use super::{
    Process, RELEASE, Scratch, free_port,
    http::Http,
    output,
    pki::Ca,
    tools::{KUBERNETES, Package},
};

/// A control plane that knows nothing of the user's own clusters.
pub struct ControlPlane {
    /// An administrator's client.
    pub api: Http,
    /// The port that the webhook's Service leads to.
    pub webhook_port: u16,
    pub etcd_url: String,
    ca: String,
    command: Command,
    others: Vec<Process>,
    apiserver: Option<Process>,
    etcd: Process,
    pub scratch: Scratch,
}

impl ControlPlane {
    /// Starts etcd and this package's kube-apiserver, and waits for them.
    pub fn start(kubernetes: &Package) -> anyhow::Result<Self> {
        let scratch = Scratch::new()?;
        let ca = Ca::new("kubernetes")?;
        let accounts = KeyPair::generate()?;
        let [etcd_url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut etcd = Command::new(KUBERNETES.program("etcd")?);
        etcd.args([
            "--listen-client-urls",
            &etcd_url,
            "--advertise-client-urls",
            &etcd_url,
            "--listen-peer-urls",
            &peer_url,
        ]);
        etcd.arg("--unsafe-no-fsync").arg("--data-dir").arg(scratch.path("etcd")).env_clear();
        let etcd = Process::start(&mut etcd, scratch.path("etcd.log"))?;

        // Others on this machine can reach loopback, so the token must not be guessable.
        let token = BASE64_STANDARD.encode(&KeyPair::generate()?.public_key_raw()[1..25]);
        let port = free_port();
        let serving = ca.issue()?;
        let mut command = Command::new(kubernetes.program("kube-apiserver")?);
        command.args([
            &format!("--etcd-servers={etcd_url}"),
            &format!("--secure-port={port}"),
            "--bind-address=127.0.0.1",
            // Nothing calls this address. kube-apiserver only refuses a loopback one.
            "--advertise-address=192.0.2.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--enable-priority-and-fairness=false",
        ]);
        for (flag, content) in [
            ("tls-cert-file", serving.certificate),
            ("tls-private-key-file", serving.key),
            ("service-account-key-file", accounts.public_key_pem()),
            ("service-account-signing-key-file", accounts.serialize_pem()),
            ("token-auth-file", format!("{token},admin,admin,system:masters\n")),
        ] {
            command.arg(format!("--{flag}")).arg(scratch.write(flag, content)?);
        }
        command.env_clear();

        let api = Http::new(format!("https://127.0.0.1:{port}"), Some(&ca.pem()))?
            .with_header("Authorization", &format!("Bearer {token}"));
        let webhook_port = free_port();
        let others = Vec::new();
        let mut plane = Self {
            api,
            webhook_port,
            etcd_url,
            ca: ca.pem(),
            command,
            others,
            apiserver: None,
            etcd,
            scratch,
        };
        plane.write_kubeconfig("kubeconfig", &token)?;
        plane.start_apiserver()?;
        Ok(plane)
    }

    /// Starts kube-apiserver, again if it was stopped.
    pub fn start_apiserver(&mut self) -> anyhow::Result<()> {
        let apiserver = self
            .apiserver
            .insert(Process::start(&mut self.command, self.scratch.path("kube-apiserver.log"))?);
        let ready = apiserver.wait_until("kube-apiserver is ready", || {
            self.api.get("/readyz")?.ok()?;
            self.api.get("/api/v1/namespaces/default")?.ok().map(drop)
        });
        ready.with_context(|| format!("etcd's last words:\n{}", self.etcd.log_tail()))
    }

    /// Kills kube-apiserver.
    pub fn stop_apiserver(&mut self) {
        self.apiserver = None;
    }

    /// The running kube-apiserver.
    pub fn apiserver(&self) -> anyhow::Result<&Process> {
        self.apiserver.as_ref().context("kube-apiserver is stopped")
    }

    /// Runs these controllers of kube-controller-manager, such as `garbagecollector`.
    pub fn start_controllers(&mut self, controllers: &str) -> anyhow::Result<()> {
        let mut command = Command::new(KUBERNETES.program("kube-controller-manager")?);
        command.args([
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers",
            controllers,
            "--kubeconfig",
        ]);
        let log = self.scratch.path("kube-controller-manager.log");
        self.others.push(Process::start(command.arg(self.kubeconfig()).env_clear(), log)?);
        Ok(())
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.scratch.path("kubeconfig")
    }

    /// A kubeconfig with a token of a ServiceAccount in the release's namespace.
    pub fn kubeconfig_of(&self, account: &str) -> anyhow::Result<PathBuf> {
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"expirationSeconds": 604_800},
        });
        let answer = self
            .api
            .post(
                &format!("/api/v1/namespaces/{RELEASE}/serviceaccounts/{account}/token"),
                request,
            )?
            .ok()?;
        self.write_kubeconfig(
            &format!("kubeconfig-{account}-{}", free_port()),
            answer["status"]["token"].as_str().context("no token")?,
        )
    }

    fn write_kubeconfig(&self, name: &str, token: &str) -> anyhow::Result<PathBuf> {
        let cluster = json!({
            "server": self.api.base,
            "certificate-authority-data": BASE64_STANDARD.encode(&self.ca),
        });
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "private",
            "clusters": [{"name": "private", "cluster": cluster}],
            "users": [{"name": "private", "user": {"token": token}}],
            "contexts": [{"name": "private", "context": {"cluster": "private", "user": "private"}}],
        });
        self.scratch.write(name, config.to_string())
    }

    /// kubectl, aimed at this cluster.
    pub fn kubectl_command(&self) -> anyhow::Result<Command> {
        Ok(self.isolated(KUBERNETES.program("kubectl")?))
    }

    /// A value for `PATH` that has kubectl, Helm, the program and its plugin, and the shell's tools.
    pub fn search_path(&self, binary: &Path) -> anyhow::Result<OsString> {
        let folder = self.scratch.path("bin");
        if !folder.exists() {
            std::fs::create_dir(&folder)?;
            for (name, program) in [
                ("kubectl", KUBERNETES.program("kubectl")?),
                ("helm", super::tools::HELM.program("helm")?),
                ("service-catalog", binary.into()),
                ("kubectl-catalog", binary.into()),
            ] {
                std::os::unix::fs::symlink(program, folder.join(name))?;
            }
        }
        Ok(std::env::join_paths([folder, "/usr/bin".into(), "/bin".into()])?)
    }

    /// Runs kubectl with this input.
    pub fn kubectl(&self, arguments: &[&str], input: &str) -> anyhow::Result<String> {
        output(self.kubectl_command()?.args(arguments), input)
    }

    /// Helm, aimed at the release's namespace in this cluster.
    pub fn helm(&self, helm: &Package) -> anyhow::Result<Command> {
        let mut command = self.isolated(helm.program("helm")?);
        command.args(["--namespace", RELEASE]);
        Ok(command)
    }

    /// Creates a namespace if it is not there.
    pub fn namespace(&self, name: &str) -> anyhow::Result<()> {
        let reply = self.api.post("/api/v1/namespaces", json!({"metadata": {"name": name}}))?;
        ensure!(matches!(reply.code, 201 | 409), "{}", reply.text);
        Ok(())
    }

    /// Puts a serving certificate from a CA into a Secret in the release's namespace.
    pub fn store_certificate(&self, name: &str, ca: &Ca) -> anyhow::Result<()> {
        let pair = ca.issue()?;
        let data = json!({"tls.crt": pair.certificate, "tls.key": pair.key});
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name},
            "stringData": data,
        });
        self.api
            .apply(&format!("/api/v1/namespaces/{RELEASE}/secrets/{name}"), secret)?
            .ok()
            .map(drop)
    }

    /// A command that sees none of the user's settings, such as `HELM_KUBEAPISERVER`.
    pub fn isolated(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.scratch.path("")).env("KUBECONFIG", self.kubeconfig());
        command
    }
}
