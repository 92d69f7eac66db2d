//! The server's CPU time for each request, which a busy machine disturbs far less than latency.

use std::{path::Path, process::Command};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::{cpu_micros, mebibytes, median, objects::review};
use crate::{
    harness::{ControlPlane, Pod, Scratch, eventually, free_port, output, pki::Ca, tools},
    repo,
};

const ROUNDS: usize = 5;
const SECONDS: &str = "2";
/// HTTP/1.1, as kube-apiserver speaks to a Service: a few connections with one request on each.
const CONNECTIONS: &str = "8";

pub fn run(binary: &Path, peer: Option<&Path>) -> anyhow::Result<()> {
    let plane = ControlPlane::start(if peer.is_some() {
        &tools::KUBERNETES_1_21
    } else {
        &tools::KUBERNETES
    })?;
    fill(&plane)?;
    let ours = start(&plane, binary)?;
    let peer = peer.map(|peer| start(&plane, peer)).transpose()?;
    let idle = [Some(&ours), peer.as_ref()]
        .into_iter()
        .flatten()
        .map(|pod| Ok(format!("{:.1}", mebibytes(&pod.process, "VmRSS")?)));
    println!(
        "\nResident memory after start, in MiB (ours first): {}",
        idle.collect::<anyhow::Result<Vec<_>>>()?.join(", ")
    );

    println!("\n| CPU for each request, µs | Ours | The peer | Ratio |\n|---|---|---|---|");
    let mut ratios = Vec::new();
    for (name, path) in review("paths.json")?.as_object().context("no paths")? {
        let path = path.as_str().context("no path")?;
        let mut body = review(name)?;
        // The original speaks only this version.
        body["apiVersion"] = "admission.k8s.io/v1beta1".into();
        let file = plane.scratch.write(name, body.to_string())?;
        let mut targets = vec![(&ours, path)];
        targets.extend(peer.as_ref().map(|peer| (peer, path)));
        for (pod, path) in &targets {
            let reply: Value = eventually("it answers", || pod.webhooks.post(path, &body)?.ok())?;
            ensure!(reply["response"]["allowed"] == true, "{name} is not allowed: {reply}");
        }
        let mut samples = vec![Vec::new(); targets.len()];
        for _ in 0..ROUNDS {
            for ((pod, path), samples) in targets.iter().zip(&mut samples) {
                samples.push(measure(pod, path, &file)?);
            }
        }
        let figures: Vec<_> = samples.into_iter().map(median).collect();
        ratios.extend(figures.get(1).map(|theirs| theirs / figures[0]));
        let compared = figures
            .get(1)
            .map_or("| |".into(), |theirs| format!("{theirs:.1} | {:.2}x |", theirs / figures[0]));
        println!("| {} | {:.1} | {compared}", name.trim_end_matches(".json"), figures[0]);
    }
    if !ratios.is_empty() {
        println!(
            "| geometric mean | | | {:.2}x |",
            ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64)
        );
    }
    Ok(())
}

/// Installs the CRDs, and the objects that the reviews refer to.
pub fn fill(plane: &ControlPlane) -> anyhow::Result<()> {
    let kubectl = |flag: &str, path| {
        output(
            plane.kubectl_command()?.args(["apply", "--validate=false", flag]).arg(repo(path)),
            "",
        )
    };
    kubectl("-k", "crds")?;
    eventually("the objects are there", || kubectl("-f", "benches/data/objects.yaml")).map(drop)
}

/// Default flags, but for the ports and files.
pub fn start(plane: &ControlPlane, binary: &Path) -> anyhow::Result<Pod> {
    let root = Scratch::new()?;
    let pair = Ca::new("bench")?.issue()?;
    root.write("tls.crt", pair.certificate)?;
    root.write("tls.key", pair.key)?;
    let pod = Pod::run(
        plane.isolated(binary).args(["webhook", "--cert-dir"]).arg(root.path("")),
        free_port(),
        root,
    )?;
    pod.wait_until_ready()?;
    Ok(pod)
}

/// The CPU time for one request, in µs.
pub fn measure(pod: &Pod, path: &str, body: &Path) -> anyhow::Result<f64> {
    let mut h2load = Command::new("h2load");
    h2load
        .args([
            "--h1",
            "-c",
            CONNECTIONS,
            "-D",
            SECONDS,
            "-H",
            "Content-Type: application/json",
            "-d",
        ])
        .arg(body);
    let before = cpu_micros(&pod.process)?;
    let report = output(h2load.arg(format!("{}{path}?timeout=10s", pod.webhooks.base)), "")
        .context("h2load is in the package nghttp2-client")?;
    let spent = cpu_micros(&pod.process)? - before;
    let codes = report
        .lines()
        .find_map(|line| line.strip_prefix("status codes: "))
        .context("h2load gave no result")?;
    let answered = codes
        .strip_suffix(" 2xx, 0 3xx, 0 4xx, 0 5xx")
        .with_context(|| format!("requests failed: {codes}"))?;
    Ok(spent / answered.parse::<f64>()?)
}
