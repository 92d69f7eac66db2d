//! What restored objects need besides each other: Secrets, and the cluster's ID. The controller
//! waits for a Secret that is missing, so none of this stops a restore.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;

use super::{Options, phase};
use crate::{
    api::{
        Concept, Kind,
        shared::ParametersFrom,
        wire::{List, Object},
    },
    k8s::{Collection, RetryingClient},
    reconcile::{Key, records::Broker},
    syntax::{names::Name, path::Quoted},
    tools::{
        migration::{
            archive::{Archive, Entry},
            cluster_id, secrets,
        },
        progress,
        report::Report,
    },
};

/// Notes each Secret that a broker's login or `parametersFrom` names, and that is not there.
pub async fn note_missing_secrets(
    api: &RetryingClient,
    pending: &[&Entry],
    report: &mut Report,
) -> anyhow::Result<()> {
    let mut users = BTreeMap::<(String, String), Vec<&Entry>>::new();
    for &entry in pending.iter().filter(|entry| entry.id.kind.has_finalizer()) {
        named_secrets(entry)?
            .into_iter()
            .for_each(|secret| users.entry(secret).or_default().push(entry));
    }
    let named: Vec<_> = users.keys().collect();
    let exists = async |(namespace, name): &(String, String)| {
        let is_valid = Name::DnsLabel.fits(namespace) && Name::Subdomain.fits(name);
        anyhow::Ok(
            is_valid
                && api
                    .exists(Collection::namespaced::<Secret>(namespace).get_metadata(name))
                    .await?,
        )
    };
    for (secret, exists) in
        progress::each(&progress::bar("Finding Secrets", Some(named.len())), &named, exists).await
    {
        let state = match exists {
            Ok(true) => continue,
            Ok(false) => "is not here",
            Err(_) => "cannot be looked for",
        };
        let [namespace, name] = [&secret.0, &secret.1].map(|text| Quoted(text));
        for entry in &users[secret] {
            report.note(format!(
                "{}: Secret {name} in namespace {namespace} {state}. The controller needs it for its next call.",
                entry.id
            ));
        }
    }
    Ok(())
}

fn named_secrets(entry: &Entry) -> anyhow::Result<Vec<(String, String)>> {
    let saved = entry.load()?;
    if entry.id.kind.concept == Concept::Broker {
        let auth = Broker::of(&Key::of(entry.id.kind, &saved), &saved).auth;
        return Ok(auth
            .into_iter()
            .map(|auth| (auth.secret.namespace, auth.secret.name))
            .collect());
    }
    let sources: List<Object<ParametersFrom>> =
        saved.spec.get("parametersFrom").unwrap_or_default();
    let names = sources.iter().filter_map(|source| source.secret_key_ref.get());
    Ok(names.map(|secret| (entry.id.namespace.clone(), secret.name.to_string())).collect())
}

/// Notes each bound binding whose own Secret is not there.
pub async fn note_lost_credentials(api: &RetryingClient, pending: &[&Entry], report: &mut Report) {
    let bindings: Vec<_> = pending
        .iter()
        .copied()
        .filter(|entry| entry.id.kind == Kind::BINDING && !entry.deleting)
        .collect();
    let is_lost = async |entry: &Entry| secrets::is_lost(api, &entry.load()?).await;
    for (entry, _) in phase("Finding credentials", &bindings, report, is_lost)
        .await
        .iter()
        .filter(|(_, lost)| *lost)
    {
        report.note(format!(
            "{}: its Secret is not here. Unless its class is bindingRetrievable, copy the Secret without \
             its owner, or create the binding anew.",
            entry.id
        ));
    }
}

/// The ID that this cluster is to take over from the backup. It keeps its own if brokers already know
/// it by that, or if the backup's catalog goes on elsewhere.
pub async fn cluster_id_to_take(
    api: &RetryingClient,
    archive: &Archive,
    has_own_services: bool,
    options: &Options,
    report: &mut Report,
) -> Option<String> {
    let namespace = &options.controller.namespace;
    let place = format!("ConfigMap {namespace}/{}", cluster_id::NAME);
    let own = cluster_id::read(api, namespace).await;
    match archive.cluster.id.clone() {
        None if own.is_none() => {
            report.note(format!("Neither the backup nor {place} has the cluster's ID, so \
                brokers will be told a new one."));
        }
        None => {}
        saved if saved == own => {}
        Some(saved) if has_own_services || options.is_partial() || options.drill => report.note(format!(
            "Brokers know the backup's cluster as {}, and {place} has another ID or none. It is left as it is.",
            Quoted(&saved)
        )),
        Some(saved) => {
            report.note(format!("{place} takes the backup's cluster ID, by which brokers know the services."));
            return Some(saved);
        }
    }
    None
}
