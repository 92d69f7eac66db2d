//! Time and memory of `status` and `audit`, on a large catalog in which every instance is reported.

use std::path::Path;

use serde_json::json;
use service_catalog::api::{API_VERSION, Kind, policy};

use super::{each, measure_command, objects::offer};
use crate::harness::{Catalog, POLICIES, url_of};

const OFFERS: usize = 100;
const TEAMS: usize = 40;

pub fn run(binary: &Path, instances: usize) -> anyhow::Result<()> {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary, json!({}))?;
    each(OFFERS, |n| offer(&plane.api, n))?;
    each(TEAMS, |n| plane.namespace(&format!("team-{n}")))?;
    each(instances, |n| {
        let name = format!("instance-{n}");
        let spec = json!({
            "clusterServiceClassExternalName": format!("offer-{}", n % OFFERS),
            "parameters": {"setting1": "AGAINST THE SCHEMA"},
            "parametersFrom": [{"secretKeyRef": {"name": name, "key": "k"}}],
        });
        let instance = json!({
            "apiVersion": API_VERSION,
            "kind": "ServiceInstance",
            "metadata": {"name": name},
            "spec": spec,
        });
        plane
            .api
            .post(&url_of(Kind::INSTANCE, &format!("team-{}", n % TEAMS)), instance)?
            .ok()
            .map(drop)
    })?;
    let quota = json!({
        "apiVersion": policy::API_VERSION, "kind": "CatalogPolicy",
        "metadata": {"name": "all"}, "spec": {"quotas": [{"max": 200}]},
    });
    plane.api.post(POLICIES, quota)?.ok()?;

    println!("\n| {instances} instances | Seconds | Peak MiB |\n|---|---|---|");
    for arguments in
        ["status --stuck-after=0s", "status --stuck-after=0s -o json", "audit", "audit -o json"]
    {
        measure_command(arguments, plane.isolated(binary).args(arguments.split(' ')), 1)?;
    }
    Ok(())
}
