//! What governance costs: the same server and requests, on a cluster with policies and on one without.

use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use service_catalog::api::policy::API_VERSION;

use super::{
    each, mebibytes, median,
    objects::review,
    requests::{fill, measure, start},
};
use crate::harness::{ControlPlane, POLICIES, tools};

const COUNT: usize = 100;
const NAMESPACES: usize = 5000;
/// Two rounds of the same server can differ by more than the policies cost.
const ROUNDS: usize = 15;

pub fn run(binary: &Path) -> anyhow::Result<()> {
    let planes =
        [ControlPlane::start(&tools::KUBERNETES)?, ControlPlane::start(&tools::KUBERNETES)?];
    planes.iter().try_for_each(fill)?;
    let mut body = review("instance-create.json")?;
    govern(&planes[1], body["request"]["namespace"].as_str().context("no namespace")?)?;
    let pods = [start(&planes[0], binary)?, start(&planes[1], binary)?];
    pods[1].wait_for_cache("CatalogPolicy", COUNT)?;

    // A create is two reviews. The second sees what the first has set.
    let mutate = planes[0].scratch.write("mutate", body.to_string())?;
    body["request"]["object"]["metadata"]["generation"] = 1.into();
    let validate = planes[0].scratch.write("validate", body.to_string())?;
    let reviews =
        [("/mutating-serviceinstances", mutate), ("/validating-serviceinstances", validate)];
    for (path, file) in &reviews {
        let reply: Value = pods[1].webhooks.post(path, std::fs::read_to_string(file)?)?.ok()?;
        ensure!(reply["response"]["allowed"] == true, "{path} does not allow it: {reply}");
    }
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (pod, samples) in pods.iter().zip(&mut samples) {
            samples.push(
                reviews
                    .iter()
                    .map(|(path, file)| measure(pod, path, file))
                    .sum::<anyhow::Result<f64>>()?,
            );
        }
    }
    let [plain, governed] = samples.map(median);
    println!(
        "\n| | No policy | {COUNT} policies and {NAMESPACES} namespaces | Added |\n|---|---|---|---|"
    );
    println!(
        "| CPU for a create's two reviews, µs | {plain:.1} | {governed:.1} | {:.0}% |",
        (governed / plain - 1.0) * 100.0
    );
    let plain = mebibytes(&pods[0].process, "VmRSS")?;
    let governed = mebibytes(&pods[1].process, "VmRSS")?;
    println!("| Resident memory, MiB | {plain:.1} | {governed:.1} | {:.1} |", governed - plain);
    Ok(())
}

/// Each policy selects one team's namespaces, and one in twenty selects them all.
fn govern(plane: &ControlPlane, own_namespace: &str) -> anyhow::Result<()> {
    each(NAMESPACES, |n| {
        let name = if n == 1 { own_namespace.to_owned() } else { format!("namespace-{n}") };
        let labels = json!({"team": format!("team-{}", n % COUNT), "tier": "dev", "cost-centre": n.to_string()});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
        plane.api.apply(&format!("/api/v1/namespaces/{name}"), namespace)?.ok().map(drop)
    })?;
    each(COUNT, |n| {
        let labels =
            if n % 20 == 0 { json!({"tier": "dev"}) } else { json!({"team": format!("team-{n}")}) };
        let spec = json!({
            "namespaceSelector": {"matchLabels": labels},
            "allow": [{"classes": ["a", "b"], "plans": ["small", "large"]}, {}],
            "deny": [{"classes": ["mysql"], "plans": ["legacy"]}],
            "quotas": [{"max": 1000}],
            "protect": [{"plans": ["large"]}],
        });
        let policy = json!({
            "apiVersion": API_VERSION, "kind": "CatalogPolicy",
            "metadata": {"name": format!("policy-{n}")}, "spec": spec,
        });
        plane.api.post(POLICIES, policy)?.ok().map(drop)
    })
}
