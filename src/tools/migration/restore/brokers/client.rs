//! Asking one broker about an instance or a binding. Only GETs are sent.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, bail, ensure};
use http::HeaderValue;
use k8s_openapi::api::core::v1 as core;
use uuid::Uuid;

use crate::{
    api::{Key, PAUSED_ANNOTATION},
    k8s::{Collection, RetryingClient},
    osb::{self, Login, Reply, Request, Target, Verdict},
    reconcile::{
        cache::{Broker, Secret},
        shape,
    },
    tools::migration::{archive::Item, object},
};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A broker that has answered.
pub struct BrokerClient {
    client: osb::Client,
    login: Option<Login>,
    /// By ID.
    services: HashMap<String, Retrievable>,
}

/// What a service lets us fetch.
#[derive(Clone, Copy, Default)]
struct Retrievable {
    instances: bool,
    bindings: bool,
}

/// What a broker says about an instance or a binding.
pub enum Answer {
    /// With as much as it tells.
    Exists(Box<Reply>),
    Gone,
    /// It does not offer to fetch this binding.
    NotAsked,
}

impl BrokerClient {
    /// Fetches the catalog of a broker in the backup.
    pub async fn open(api: &RetryingClient, item: Option<&Item>) -> anyhow::Result<Self> {
        let item = item.context("it is not in the backup")?;
        // It may have moved since.
        let object = object::get(api, &item.key).await?.map_or_else(|| item.load(), Ok)?;
        let broker = Broker::of(&Key::of(item.key.kind, &object), &object);
        ensure!(broker.pause.is_none(), "it has the annotation {PAUSED_ANNOTATION}");
        let login = login(api, &broker).await?;
        // Fetching an instance came with this version.
        let api_version = HeaderValue::from_static("2.14");
        let options =
            osb::Options { timeout: TIMEOUT, api_version, crypto: crate::serve::provider() };
        let client = osb::Client::new(&broker.endpoint, &options);
        let outcome = client
            .send(&Request::catalog(), login.as_ref(), Uuid::new_v4(), |_| async { None })
            .await;
        ensure!(outcome.verdict == Verdict::Done, outcome.summary);
        let services = shape::services(&outcome.catalog.text).map_err(anyhow::Error::msg)?;
        let services = services.filter_map(|service| {
            let spec = service.fields.ok()?.spec;
            let (instances, bindings) = (*spec.instance_retrievable, *spec.binding_retrievable);
            Some((service.id?, Retrievable { instances, bindings }))
        });
        Ok(Self { client, login, services: services.collect() })
    }

    /// Any broker answers 404 for a path that it does not have, so only one that offers this is asked.
    pub async fn ask(&self, target: &Target) -> anyhow::Result<Answer> {
        let retrievable = self.services.get(&target.service_id).copied().unwrap_or_default();
        if target.binding_id.is_none() {
            ensure!(retrievable.instances, "its catalog does not say instances_retrievable");
        } else if !retrievable.bindings {
            return Ok(Answer::NotAsked);
        }
        let outcome = self
            .client
            .send(&target.fetch(), self.login.as_ref(), Uuid::new_v4(), |_| async { None })
            .await;
        match outcome.code {
            Some(200) => Ok(Answer::Exists(outcome.reply.into())),
            // It is being updated.
            Some(422) => Ok(Answer::Exists(Box::default())),
            Some(404 | 410) => Ok(Answer::Gone),
            _ => bail!(outcome.summary),
        }
    }
}

async fn login(api: &RetryingClient, broker: &Broker) -> anyhow::Result<Option<Login>> {
    let Some(auth) = &broker.auth else { return Ok(broker.endpoint.login()) };
    let call =
        Collection::namespaced::<core::Secret>(&auth.secret.namespace).get(&auth.secret.name);
    let secret = api.read::<core::Secret>(call).await?.map(Secret::from);
    auth.login(secret.as_ref()).map(Some).map_err(anyhow::Error::msg)
}
