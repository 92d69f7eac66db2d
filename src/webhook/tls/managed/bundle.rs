//! The `caBundle` fields that make the API server trust us.

use std::{
    collections::HashMap,
    fmt,
    fmt::{Display, Formatter},
    time::Duration,
};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
    },
};
use kube::api::ObjectMeta;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use time::OffsetDateTime;
use tracing::info;

use crate::{
    k8s::{Client, Collection, Crds, optional, retry},
    webhook::tls::{authority, certificates},
};

/// How long a CA that is not ours stays in a bundle. Other pods may still serve from it: after
/// the Secret was deleted, or in a rollout from another source of certificates.
const FOREIGN_CA_GRACE: Duration = Duration::from_secs(600);

type Certificate = CertificateDer<'static>;

/// An object that tells the API server how to call us.
#[derive(Clone, Debug)]
pub struct Registration {
    pub(super) collection: Collection,
    pub(super) name: String,
}

impl Registration {
    /// A MutatingWebhookConfiguration.
    pub fn mutating(name: String) -> Self {
        Self { collection: Collection::cluster::<MutatingWebhookConfiguration>(), name }
    }

    /// A CustomResourceDefinition, which may name us for conversion.
    pub fn conversion(name: String) -> Self {
        Self { collection: Crds::collection(), name }
    }

    /// A ValidatingWebhookConfiguration.
    pub fn validating(name: String) -> Self {
        Self { collection: Collection::cluster::<ValidatingWebhookConfiguration>(), name }
    }
}

impl Display for Registration {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.collection.path().rsplit('/').next().unwrap_or_default(), self.name)
    }
}

/// The parts of a webhook configuration or a CRD that say whom the API server trusts.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Registered {
    metadata: ObjectMeta,
    webhooks: Option<Vec<Webhook>>,
    spec: CrdSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdSpec {
    conversion: Conversion,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conversion {
    webhook: Option<Webhook>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    client_config: WebhookClientConfig,
}

impl Registered {
    /// Each webhook's JSON Pointer, and the CAs in its bundle.
    fn bundles(&self) -> impl Iterator<Item = (String, Vec<Certificate>)> {
        let admission = self.webhooks.iter().flatten().enumerate();
        let admission = admission.map(|(index, webhook)| (format!("/webhooks/{index}"), webhook));
        let conversion = self.spec.conversion.webhook.iter();
        let conversion = conversion.map(|webhook| ("/spec/conversion/webhook".to_owned(), webhook));
        admission.chain(conversion).map(|(pointer, webhook)| {
            let pem =
                webhook.client_config.ca_bundle.as_ref().map_or(&[][..], |ByteString(pem)| pem);
            (pointer, certificates(pem).unwrap_or_default())
        })
    }
}

/// CAs that are in a bundle but are not ours, and since when.
pub type ForeignCas = HashMap<Certificate, OffsetDateTime>;

/// What every bundle should hold.
pub struct Bundles<'b> {
    pub ours: &'b [Certificate],
    /// As of the last pass over the registrations.
    pub foreign: &'b ForeignCas,
    pub now: OffsetDateTime,
}

impl Bundles<'_> {
    /// Puts a registration's bundles right, and returns the foreign CAs that they held. `None` if
    /// the registration does not exist.
    pub async fn sync(
        &self,
        client: &Client,
        registration: &Registration,
    ) -> anyhow::Result<Option<ForeignCas>> {
        retry::on_conflict(|| self.try_sync(client, registration))
            .await
            .with_context(|| registration.to_string())
    }

    async fn try_sync(
        &self,
        client: &Client,
        registration: &Registration,
    ) -> anyhow::Result<Option<ForeignCas>> {
        let Registration { collection, name } = registration;
        let Some(mut object) = optional(client.call::<Registered>(&collection.get(name)).await)?
        else {
            return Ok(None);
        };
        let present = object.bundles().flat_map(|(_, bundle)| bundle);
        let foreign = present
            .filter(|ca| !self.ours.contains(ca))
            .map(|ca| (ca.clone(), self.first_seen(&ca)))
            .collect();
        let mut patch: Vec<_> = object
            .bundles()
            .filter_map(|(pointer, bundle)| self.repair(&pointer, &bundle))
            .collect();
        if !patch.is_empty() {
            let version = &object.metadata.resource_version;
            patch.push(
                json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}),
            );
            object = client.call(&collection.json_patch(name, patch)).await?;
            info!(%registration, "updated caBundle");
        }
        // Another replica may get there first. Otherwise the next pass tries again.
        if let Some(disown) = collection.disown(&object.metadata) {
            drop(client.call::<IgnoredAny>(&disown).await);
        }
        Ok(Some(foreign))
    }

    /// The operation of a JSON Patch that puts one webhook's bundle right, if it needs one.
    fn repair(&self, pointer: &str, present: &[Certificate]) -> Option<Value> {
        let wanted = Some(self.wanted(present)).filter(|wanted| wanted != present)?;
        let value = BASE64_STANDARD.encode(authority::to_pem(&wanted));
        Some(
            json!({"op": "add", "path": format!("{pointer}/clientConfig/caBundle"), "value": value}),
        )
    }

    fn first_seen(&self, ca: &Certificate) -> OffsetDateTime {
        self.foreign.get(ca).copied().unwrap_or(self.now)
    }

    /// Keeps the order that it finds, so that replicas never undo each other's work.
    fn wanted(&self, present: &[Certificate]) -> Vec<Certificate> {
        let may_stay = |ca: &Certificate| {
            self.now < self.first_seen(ca) + FOREIGN_CA_GRACE
                && authority::validity(ca).is_ok_and(|validity| validity.end > self.now)
        };
        let kept = present.iter().filter(|ca| self.ours.contains(ca) || may_stay(ca));
        kept.chain(self.ours.iter().filter(|ca| !present.contains(ca))).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::webhook::tls::authority::Authority;

    #[test]
    fn another_ca_stays_for_a_while_and_then_goes() {
        let now = OffsetDateTime::now_utc();
        let [ours, other, expiring] = [9000, 9000, 60].map(|seconds| {
            Authority::generate(now, Duration::from_secs(seconds)).unwrap().certificate
        });
        let own = [ours.clone()];
        let first = Bundles { ours: &own, foreign: &ForeignCas::new(), now };
        let bundle = first.wanted(&[other.clone(), expiring.clone()]);
        assert_eq!(bundle, [other.clone(), expiring.clone(), ours.clone()]);

        let known = ForeignCas::from([(other.clone(), now), (expiring, now)]);
        let after = |seconds| {
            Bundles { ours: &own, foreign: &known, now: now + Duration::from_secs(seconds) }
                .wanted(&bundle)
        };
        assert_eq!(after(599), [other, ours.clone()]);
        assert_eq!(after(600), [ours]);
    }
}
