//! A private Kubernetes control plane on loopback, with the chart installed and the server running.

pub mod broker;
pub mod csb;
pub mod http;
pub mod load;
mod loopback;
mod manager;
pub mod pki;
mod plane;
mod pod;
mod process;
pub mod tools;

use std::{
    env,
    io::{BufRead, Write},
    net::{TcpListener, UdpSocket},
    ops::Range,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use service_catalog::{api::Kind, k8s::Collection};

pub use self::{
    loopback::Loopback,
    manager::Manager,
    plane::ControlPlane,
    pod::Pod,
    process::{Process, Scratch},
};

/// The namespace and the name of the Helm release.
pub const RELEASE: &str = "catalog";
/// The name of the webhook's Deployment, Service and mutating configuration.
pub const WEBHOOK: &str = "catalog-catalog-webhook";

/// The name of the controller-manager's Deployment.
pub const CONTROLLER: &str = "catalog-catalog-controller-manager";

/// The URL path of CustomResourceDefinitions.
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// The URL path of CatalogPolicies.
pub const POLICIES: &str = "/apis/policy.servicecatalog.k8s.io/v1alpha1/catalogpolicies";

/// The URL path of a kind's objects in a namespace or, with an empty one, everywhere.
pub fn url_of(kind: Kind, namespace: &str) -> String {
    Collection::catalog(kind, namespace).path().to_owned()
}

/// A cluster with the chart installed and one replica running.
pub struct Catalog {
    pub pod: Pod,
    pub plane: ControlPlane,
}

impl Catalog {
    /// Starts everything, with these chart values, and waits until reviews get through.
    pub fn start(binary: &Path, values: Value) -> anyhow::Result<Self> {
        let plane = ControlPlane::start(&tools::KUBERNETES)?;
        plane.install(&tools::HELM, values)?;
        let pod = Pod::start(&plane, binary, plane.webhook_port, &[])?;
        pod.wait_until_ready()?;
        plane.wait_for_webhooks()?;
        Ok(Self { pod, plane })
    }
}

impl ControlPlane {
    /// Installs or upgrades the chart. Its Service becomes another name for `localhost`, so the
    /// API server calls a local process and still checks the certificate's name.
    pub fn install(&self, helm: &tools::Package, values: Value) -> anyhow::Result<String> {
        let service =
            json!({"type": "ExternalName", "externalName": "localhost", "port": self.webhook_port});
        let mut command = self.helm(helm)?;
        command
            .args(["upgrade", "--install", "--create-namespace", RELEASE])
            .arg(crate::repo("charts/catalog"));
        for (index, values) in [values, json!({"webhook": {"service": service}})].iter().enumerate()
        {
            command
                .arg("--values")
                .arg(self.scratch.write(&format!("values-{index}.json"), values.to_string())?);
        }
        output(&mut command, "")
    }

    /// Waits until the API server calls both a mutating and a validating webhook.
    pub fn wait_for_webhooks(&self) -> anyhow::Result<()> {
        let broker = json!({
            "apiVersion": "servicecatalog.k8s.io/v1beta1", "kind": "ClusterServiceBroker",
            "metadata": {"name": "probe"}, "spec": {},
        });
        eventually("the API server calls the webhooks", || {
            let reply = self.api.post(
                "/apis/servicecatalog.k8s.io/v1beta1/clusterservicebrokers?dryRun=All",
                &broker,
            )?;
            // The URL is missing, and the mutator has seen to relistBehavior.
            ensure!(
                reply.causes() == [("spec.url".into(), "FieldValueRequired".into())],
                "{}",
                reply.text
            );
            Ok(())
        })
    }
}

/// Builds the server with a Cargo profile and returns its path.
pub fn build(profile: &str) -> anyhow::Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args([
        "build",
        "--bin",
        "service-catalog",
        "--message-format=json-render-diagnostics",
        "--profile",
        profile,
    ]);
    // Build scripts watch these, so passing on our own would rebuild what is up to date.
    for (name, _) in env::vars_os().filter(|(name, _)| {
        name.to_str()
            .is_some_and(|n| n.starts_with("CARGO_PKG_") || n.starts_with("CARGO_MANIFEST_"))
    }) {
        cargo.env_remove(name);
    }
    let built = cargo.current_dir(crate::repo("")).stderr(Stdio::inherit()).output()?;
    ensure!(built.status.success(), "the server does not build");
    let messages =
        built.stdout.lines().filter_map(|line| serde_json::from_str::<Value>(&line.ok()?).ok());
    messages
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .last()
        .context("Cargo built no program")
}

/// Runs a command with this input and returns what it prints, or fails with what it complains of.
pub fn output(command: &mut Command, input: &str) -> anyhow::Result<String> {
    let program =
        Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let mut stdin = child.stdin.take().context("no pipe")?;
    let done = thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output()
    })?;
    let [stdout, stderr] =
        [done.stdout, done.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(done.status.success(), "{program} failed: {stderr}{stdout}");
    Ok(stdout)
}

/// Repeats a check until it passes. The limit is generous, since it is no measure of speed.
pub fn eventually<T>(
    what: &str,
    mut check: impl FnMut() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let started = Instant::now();
    loop {
        match check() {
            Ok(value) => return Ok(value),
            Err(error) if started.elapsed() > Duration::from_secs(90) => {
                bail!("gave up waiting until {what}: {error:#}")
            }
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

/// A port that nothing listens on, and that no other test will be given.
///
/// A process claims a block of ports by binding the block's first as UDP for as long as it lives.
/// The blocks are below the range that outgoing connections take their ports from.
pub fn free_port() -> u16 {
    const BLOCK: u16 = 100;
    static CLAIMED: Mutex<(Vec<UdpSocket>, Range<u16>)> = Mutex::new((Vec::new(), 0..0));
    let (claims, unused) = &mut *CLAIMED.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        if let Some(port) = unused.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()) {
            return port;
        }
        let mut blocks = (11_000..32_000).step_by(BLOCK.into());
        let claim =
            blocks.find_map(|first| Some((first, UdpSocket::bind(("127.0.0.1", first)).ok()?)));
        let (first, socket) = claim.expect("a block of ports is free");
        claims.push(socket);
        *unused = first..first + BLOCK;
    }
}
