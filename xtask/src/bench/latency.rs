//! What the webhooks add to a create through kube-apiserver.

use std::{path::Path, time::Instant};

use anyhow::ensure;
use serde_json::json;

use super::{
    median,
    objects::{create, review},
};
use crate::{
    harness::{Catalog, ControlPlane, eventually, output, tools},
    repo,
};

pub fn run(binary: &Path) -> anyhow::Result<()> {
    let Catalog { plane: with, pod } = &Catalog::start(binary, json!({}))?;
    let without = &ControlPlane::start(&tools::KUBERNETES)?;
    output(without.kubectl_command()?.args(["apply", "-k"]).arg(repo("crds")), "")?;
    for plane in [with, without] {
        eventually("the objects are there", || {
            output(
                plane
                    .kubectl_command()?
                    .args(["apply", "-f"])
                    .arg(repo("benches/data/objects.yaml")),
                "",
            )
        })?;
    }
    pod.wait_for_cache("ClusterServicePlan", 1)?;
    let spec = review("instance-create.json")?["request"]["object"]["spec"].take();
    let mut samples = [Vec::new(), Vec::new()];
    // In turns, so that both meet the same noise. The first turn only warms up.
    for turn in 0..21 {
        for (plane, samples) in [with, without].into_iter().zip(&mut samples) {
            for n in 0..100 {
                let started = Instant::now();
                let created =
                    create(&plane.api, "ServiceInstance", &format!("i-{turn}-{n}"), &spec)?;
                samples.extend((turn > 0).then(|| started.elapsed().as_secs_f64() * 1000.0));
                ensure!(created["spec"]["externalID"].is_string() == std::ptr::eq(plane, with));
            }
        }
    }
    let [with, without] = samples.map(median);
    println!("\n| Median create, ms | No webhooks | Ours | Ratio |\n|---|---|---|---|");
    println!("| ServiceInstance | {without:.2} | {with:.2} | {:.2}x |", with / without);
    Ok(())
}
