//! The chart's list of webhooks, from the server's routes, and plain manifests, from the chart.

use std::{collections::BTreeMap, process::Command};

use anyhow::Context;
use serde_json::json;
use service_catalog::admission::routes::{Endpoint, Phase};

use super::{Files, NOTICE, kustomization, yaml};
use crate::{
    harness::{RELEASE, output, tools::HELM},
    repo,
};

pub fn webhook_table() -> anyhow::Result<Files> {
    let mut table = BTreeMap::<_, Vec<_>>::new();
    for endpoint in Endpoint::all() {
        let entries = endpoint.webhooks().into_iter().map(|webhook| {
            json!({
                "name": webhook.name, "path": endpoint.path(), "role": format!("{:?}", webhook.role),
                "group": webhook.api.0, "version": webhook.api.1,
                "resources": webhook.resources, "operations": webhook.operations,
            })
        });
        table
            .entry(if endpoint.phase() == Phase::Mutate { "mutating" } else { "validating" })
            .or_default()
            .extend(entries);
    }
    Ok(vec![("charts/catalog/files/webhooks.yaml".into(), yaml(&table)?)])
}

pub fn files() -> anyhow::Result<Files> {
    let mut helm = Command::new(HELM.program("helm")?);
    helm.args([
        "template",
        RELEASE,
        "--namespace",
        RELEASE,
        "--set",
        "certificates.mode=certManager,crds.enabled=false",
    ]);
    let rendered = output(helm.arg(repo("charts/catalog")), "")?;
    let mut documents = BTreeMap::<String, Vec<String>>::new();
    for document in rendered.split("---\n# Source: catalog/templates/").skip(1) {
        let (template, body) = document.split_once('\n').context("an empty document")?;
        if template.starts_with("tests/") {
            continue;
        }
        let of_helm = |line: &&str| {
            ["chart:", "heritage:", "app.kubernetes.io/managed-by:"]
                .iter()
                .any(|key| line.trim_start().starts_with(key))
        };
        let lines = body.trim().lines().filter(|line| !of_helm(line));
        documents
            .entry(template.to_owned())
            .or_default()
            .push(lines.flat_map(|line| [line, "\n"]).collect());
    }
    let mut files: Files = documents
        .into_iter()
        .map(|(path, bodies)| (path, format!("# {NOTICE}\n{}", bodies.join("---\n"))))
        .collect();
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": RELEASE}});
    files.insert(0, ("webhooks/namespace.yaml".into(), yaml(&namespace)?));
    for folder in ["webhooks", "certs", "controller"] {
        files.push(kustomization(folder, &files)?);
    }
    files.push(kustomization("crds", &super::crds::files()?)?);
    Ok(files)
}
