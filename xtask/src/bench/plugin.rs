//! Time and memory of the plugin's commands, on a small and a large catalog.

use std::path::Path;

use serde_json::json;
use service_catalog::api::{API_VERSION, Kind, policy};

use super::{each, measure_command, objects::offer};
use crate::harness::{Catalog, ControlPlane, POLICIES, url_of};

const TEAMS: usize = 40;

pub fn run(binary: &Path, instances: usize) -> anyhow::Result<()> {
    let Catalog { plane, pod } = &Catalog::start(binary, json!({}))?;
    each(TEAMS, |n| plane.namespace(&format!("team-{n}")))?;
    let half = json!({
        "apiVersion": policy::API_VERSION, "kind": "CatalogPolicy", "metadata": {"name": "half"},
        "spec": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
            "deny": [{"classes": Vec::from_iter((0..1000).step_by(2).map(|n| format!("offer-{n}")))}],
        },
    });
    plane.api.post(POLICIES, half)?.ok()?;
    for (plans, instances) in [(0..10, 0..TEAMS), (10..1000, TEAMS..instances)] {
        each(plans.len(), |n| offer(&plane.api, plans.start + n))?;
        pod.wait_for_cache("ClusterServicePlan", plans.end)?;
        each(instances.len(), |n| provisioned(plane, instances.start + n, plans.end))?;
        let first = format!("instance-{}", instances.start);
        each(instances.len() / 10, |n| bind(plane, &format!("{first}-{n}"), &first))?;
        let manifests = plane.kubectl(&["get", "serviceinstances", "-A", "-o", "yaml"], "")?;
        let manifests = plane.scratch.write("instances.yaml", manifests)?;
        println!(
            "\n| {} plans, {} instances | Seconds | Peak MiB |\n|---|---|---|",
            plans.end, instances.end
        );
        for arguments in [
            "marketplace",
            "marketplace -n team-0",
            "marketplace offer-1",
            "describe plan offer-1",
            "provision new --class offer-1 -p setting1=a --dry-run",
            "usage -A",
            "usage -A -o csv",
            "upgrade --all --dry-run",
            "wait -f MANIFESTS",
            "describe instance FIRST -n team-0",
            "describe binding FIRST-0 -n team-0",
            "update FIRST -p setting1=a -n team-0",
            "bind FIRST -n team-0",
            "retry FIRST -n team-0",
            "unbind FIRST --yes -n team-0",
            "deprovision FIRST --unbind --yes -n team-0",
        ] {
            let words = arguments.split(' ').map(|word| {
                word.replace("FIRST", &first).replace("MANIFESTS", &manifests.to_string_lossy())
            });
            measure_command(arguments, plane.isolated(binary).args(words), 0)?;
        }
        // No controller runs, and the next round waits for every instance.
        let instance = format!("{}/{first}", url_of(Kind::INSTANCE, "team-0"));
        plane.api.patch(&instance, json!({"metadata": {"finalizers": null}}))?.ok()?;
    }
    Ok(())
}

fn bind(plane: &ControlPlane, name: &str, instance: &str) -> anyhow::Result<()> {
    let spec = json!({"instanceRef": {"name": instance}});
    let binding = json!({"apiVersion": API_VERSION, "kind": "ServiceBinding", "metadata": {"name": name}, "spec": spec});
    plane.api.post(&url_of(Kind::BINDING, "team-0"), binding)?.ok().map(drop)
}

/// An instance as the controller leaves it.
fn provisioned(plane: &ControlPlane, number: usize, plans: usize) -> anyhow::Result<()> {
    let (name, offer) = (format!("instance-{number}"), format!("offer-{}", number / 7 % plans));
    let instances = url_of(Kind::INSTANCE, &format!("team-{}", number % TEAMS));
    let spec = json!({"clusterServiceClassName": offer, "clusterServicePlanName": offer});
    let instance = json!({"apiVersion": API_VERSION, "kind": "ServiceInstance", "metadata": {"name": name}, "spec": spec});
    plane.api.post(&instances, instance)?.ok()?;
    let refs = json!({"clusterServiceClassRef": {"name": offer}, "clusterServicePlanRef": {"name": offer}});
    plane.api.patch(&format!("{instances}/{name}"), json!({"spec": refs}))?.ok()?;
    let plan =
        json!({"clusterServicePlanExternalName": offer, "clusterServicePlanExternalID": offer});
    let status = json!({
        "provisionStatus": "Provisioned", "deprovisionStatus": "Required", "externalProperties": plan,
        "observedGeneration": 2, "conditions": [{"type": "Ready", "status": "True"}],
    });
    plane
        .api
        .patch(&format!("{instances}/{name}/status"), json!({"status": status}))?
        .ok()
        .map(drop)
}
