//! Resident memory: idle, with a large catalog, and over time.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use serde_json::json;
use service_catalog::api::Kind;

use super::{
    each, mebibytes,
    objects::{create, offer, order, parameters, review},
};
use crate::harness::{Catalog, Pod, url_of};

const PLANS: usize = 1000;

pub fn at_scale(binary: &Path, instances: usize) -> anyhow::Result<()> {
    let Catalog { plane, pod } = Catalog::start(binary, json!({}))?;
    let parameters = parameters()?;
    println!(
        "\n| Resident memory | MiB |\n|---|---|\n| Idle | {:.1} |",
        mebibytes(&pod.process, "VmRSS")?
    );
    each(PLANS, |n| offer(&plane.api, n))?;
    each(instances, |n| {
        order(&plane.api, &format!("instance-{n}"), n * PLANS / instances, &parameters)
    })?;
    pod.wait_for_cache("ServiceInstance", instances)?;
    println!(
        "| Peak while {PLANS} plans and {instances} instances are created | {:.1} |",
        mebibytes(&pod.process, "VmHWM")?
    );
    drop(pod);

    let started = Instant::now();
    let pod = Pod::start(&plane, binary, plane.webhook_port, &[])?;
    pod.wait_until_ready()?;
    let took = started.elapsed().as_secs_f64();
    println!(
        "| Peak of a start that lists them, in {took:.1} s | {:.1} |",
        mebibytes(&pod.process, "VmHWM")?
    );
    plane.wait_for_webhooks()?;
    each(PLANS, |n| order(&plane.api, &format!("more-{n}"), n, &parameters))?;
    println!(
        "| Peak after every plan's schema is then used | {:.1} |",
        mebibytes(&pod.process, "VmHWM")?
    );
    let mut large = review("instance-update.json")?;
    for object in ["object", "oldObject"] {
        large["request"][object]["spec"]["parameters"]["blob"] = "x".repeat(1_200_000).into();
    }
    let large = large.to_string();
    each(30, |_| {
        std::thread::scope(|scope| {
            let calls = [(); 10]
                .map(|()| scope.spawn(|| pod.webhooks.post("/mutating-serviceinstances", &large)));
            // A refusal for lack of room is a fair answer too.
            calls.into_iter().for_each(|call| drop(call.join()));
        });
        Ok(())
    })?;
    println!(
        "| Peak after 300 reviews of 2.4 MB on top, 30 at a time | {:.1} |",
        mebibytes(&pod.process, "VmHWM")?
    );
    Ok(())
}

pub fn soak(binary: &Path, minutes: u64) -> anyhow::Result<()> {
    let Catalog { plane, pod } = Catalog::start(
        binary,
        json!({"certificates": {"managed": {"caLifetime": "3m", "lifetime": "30s"}}}),
    )?;
    let api = &plane.api;
    let remove = |kind: &str, name: &str| {
        let url =
            format!("{}/{name}", url_of(Kind::named(kind).unwrap_or(Kind::INSTANCE), "default"));
        api.patch(&url, json!({"metadata": {"finalizers": null}}))?.ok()?;
        api.delete(&url)?.ok().map(drop)
    };
    let life = |n: usize| {
        let name = format!("offer-{n}");
        offer(api, n)?;
        order(api, &name, n, &json!({"setting1": "WRONG"}))?;
        let sources = json!([{"secretKeyRef": {"name": name, "key": "k"}}]);
        create(
            api,
            "ServiceBinding",
            &name,
            &json!({"instanceRef": {"name": name}, "parametersFrom": sources}),
        )?;
        anyhow::ensure!(create(api, "ServiceInstance", "denied", &json!({})).is_err());
        ["ServiceBinding", "ServiceInstance", "ClusterServicePlan", "ClusterServiceClass"]
            .iter()
            .try_for_each(|kind| remove(kind, &name))
    };
    println!("\n| Minute | Reviews so far | Resident MiB | Of that, not code |\n|---|---|---|---|");
    let started = Instant::now();
    let mut lives = 0;
    for minute in 1..=minutes {
        while started.elapsed() < Duration::from_secs(60 * minute) {
            each(30, |n| life(lives + n))?;
            lives += 30;
        }
        println!(
            "| {minute} | {} | {:.1} | {:.1} |",
            pod.metric("service_catalog_reviews_total", &[])?,
            mebibytes(&pod.process, "VmRSS")?,
            mebibytes(&pod.process, "RssAnon")?
        );
    }
    Ok(())
}
