//! What restored objects need besides each other: Secrets, the cluster's ID and the policies.
//! The controller waits for a Secret that is missing, so that stops no restore.

use std::collections::{BTreeMap, HashMap, HashSet};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{
    Mode, Restore, phase,
    plan::{self, Live},
};
use crate::{
    api::{Concept, Key, Kind, List, Object, ParametersFrom},
    k8s::{Collection, RetryingClient},
    reconcile::cache::Broker,
    syntax::Quoted,
    tools::{
        migration::{
            archive::{Governance, Item, Origin},
            cluster_id::Place,
            governance::Missing,
            secrets,
        },
        progress,
        report::Report,
    },
};

/// What is written before any object.
#[derive(Default)]
pub struct Surroundings {
    /// The ID that the cluster is to take, and where it goes.
    cluster_id: Option<(Place, String)>,
    pub governance: Missing,
}

impl Surroundings {
    pub async fn write(&self, api: &RetryingClient, report: &mut Report) -> anyhow::Result<()> {
        if let Some((place, id)) = &self.cluster_id {
            place.write(api, id).await?;
        }
        self.governance.restore(api, report).await;
        report.check("the policies could not be restored")?;
        self.governance.describe("restored", report);
        Ok(())
    }
}

impl Restore<'_> {
    pub async fn survey_surroundings(
        &mut self,
        pending: &[&Item],
        live: &HashMap<Key, Live>,
    ) -> anyhow::Result<Surroundings> {
        self.note_missing_secrets(pending).await?;
        self.note_lost_credentials(pending).await;
        let mut found = Surroundings::default();
        if self.options.mode != Mode::Undelete {
            found.cluster_id = self.cluster_id_to_take(live).await?;
            if self.receipt.has_crds() {
                found.governance = self.governance_to_restore(live).await?;
            }
        }
        Ok(found)
    }

    /// Notes each Secret that a broker's login or `parametersFrom` names, and that is not there.
    async fn note_missing_secrets(&mut self, pending: &[&Item]) -> anyhow::Result<()> {
        let api = self.api;
        let mut users = BTreeMap::<(String, String), Vec<&Item>>::new();
        for &item in pending.iter().filter(|item| item.key.kind.has_finalizer()) {
            named_secrets(item)?
                .into_iter()
                .for_each(|secret| users.entry(secret).or_default().push(item));
        }
        let named: Vec<_> = users.keys().collect();
        let exists = async |(namespace, name): &(String, String)| {
            api.exists(Collection::namespaced::<Secret>(namespace).get_metadata(name)).await
        };
        for (secret, exists) in progress::each("Finding Secrets", &named, exists).await {
            let state = match exists {
                Ok(true) => continue,
                Ok(false) => "is not here",
                Err(_) => "cannot be looked for",
            };
            let [namespace, name] = [&secret.0, &secret.1].map(|text| Quoted(text));
            for item in &users[secret] {
                self.report.note_on(&item.key, format!("Secret {name} in namespace {namespace} {state}. The controller needs it for its next call"));
            }
        }
        Ok(())
    }

    /// Notes each bound binding whose own Secret is not there.
    async fn note_lost_credentials(&mut self, pending: &[&Item]) {
        let api = self.api;
        let bindings: Vec<_> = pending
            .iter()
            .copied()
            .filter(|item| item.key.kind == Kind::BINDING && !item.deleting)
            .collect();
        let is_lost = async |item: &Item| secrets::is_lost(api, &item.read()?).await;
        for (item, _) in phase("Finding credentials", &bindings, self.report, is_lost)
            .await
            .iter()
            .filter(|(_, lost)| *lost)
        {
            self.report.note_on(&item.key, "its Secret is not here. The controller fetches the credentials if its class is \
             bindingRetrievable. Otherwise copy the Secret without its owner, or rotate the binding");
        }
    }

    /// The ID that this cluster is to take over from the backup. It keeps its own if brokers already know
    /// it by that, or if the backup's catalog goes on elsewhere.
    async fn cluster_id_to_take(
        &mut self,
        live: &HashMap<Key, Live>,
    ) -> anyhow::Result<Option<(Place, String)>> {
        let Self { api, archive, options, .. } = *self;
        let has_own_services = plan::has_own_services(archive, live);
        let place = Place::find(api, &options.cluster_id, &options.controller).await?;
        let own = place.read(api).await?;
        match archive.cluster.id.clone() {
        None if has_own_services => {}
        None => self.report.note(format!(
            "The backup lacks the ID by which brokers know its cluster. They will be told the one in \
             {place}, so copy that from the old cluster if you can."
        )),
        saved if saved == own => {}
        Some(saved) if has_own_services || options.mode == Mode::Drill => self.report.note(format!(
            "Brokers know the backup's cluster as {}, and {place} has another ID or none. It is left as it is.",
            Quoted(&saved)
        )),
        Some(saved) => {
            self.report.note(format!("{place} takes the backup's cluster ID, by which brokers know the services."));
            return Ok(Some((place, saved)));
        }
    }
        Ok(None)
    }

    /// The policies and labels to restore. A part that goes back into its own catalog brings no policy,
    /// since one that is missing there has been deleted on purpose.
    async fn governance_to_restore(
        &mut self,
        live: &HashMap<Key, Live>,
    ) -> anyhow::Result<Missing> {
        let Self { api, archive, options, .. } = *self;
        let brings_policies = !(options.is_partial() && plan::is_same_catalog(archive, live));
        let Some(Governance { policies, namespaces }) = &archive.governance else {
            if brings_policies && archive.origin != Origin::Original {
                self.report.note(
                    "The backup holds no CatalogPolicies. Apply yours before tenants can order.",
                );
            }
            return Ok(Missing::default());
        };
        let restored: HashSet<_> = archive.items.iter().map(|item| &*item.key.namespace).collect();
        let namespaces = namespaces
            .iter()
            .filter(|namespace| !options.is_partial() || restored.contains(&*namespace.name_any()));
        let wanted = Governance {
            policies: if brings_policies { policies.clone() } else { Vec::new() },
            namespaces: namespaces.cloned().collect(),
        };
        Missing::find(api, &wanted, self.report).await
    }
}

fn named_secrets(item: &Item) -> anyhow::Result<Vec<(String, String)>> {
    let saved = item.load()?;
    if item.key.kind.concept == Concept::Broker {
        let auth = Broker::of(&Key::of(item.key.kind, &saved), &saved).auth;
        return Ok(auth
            .into_iter()
            .map(|auth| (auth.secret.namespace, auth.secret.name))
            .collect());
    }
    let sources: List<Object<ParametersFrom>> =
        saved.spec.get("parametersFrom").unwrap_or_default();
    let names = sources.iter().filter_map(|source| source.secret_key_ref.get());
    Ok(names.map(|secret| (item.key.namespace.to_string(), secret.name.to_string())).collect())
}
