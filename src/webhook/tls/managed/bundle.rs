//! The `caBundle` fields that make the API server trust us.

use std::{
    collections::HashMap,
    fmt,
    fmt::{Display, Formatter},
    time::Duration,
};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::StatusCode;
use rustls::pki_types::CertificateDer;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use time::OffsetDateTime;
use tracing::info;

use crate::{
    k8s::{CRDS, Client, MUTATING_CONFIGURATIONS, VALIDATING_CONFIGURATIONS, Write, optional},
    webhook::tls::{authority, certificates},
};

/// How long a CA that is not ours stays in a bundle. Other pods may still serve from it: after
/// the Secret was deleted, or in a rollout from another source of certificates.
const STRANGERS_STAY: Duration = Duration::from_secs(600);

type Certificate = CertificateDer<'static>;

/// An object that tells the API server how to call us.
#[derive(Clone, Debug)]
pub struct Registration {
    pub(super) collection: &'static str,
    pub(super) name: String,
}

impl Registration {
    /// A MutatingWebhookConfiguration.
    pub fn mutating(name: String) -> Self {
        Self { collection: MUTATING_CONFIGURATIONS, name }
    }

    /// A CustomResourceDefinition, which may name us for conversion.
    pub fn conversion(name: String) -> Self {
        Self { collection: CRDS, name }
    }

    /// A ValidatingWebhookConfiguration.
    pub fn validating(name: String) -> Self {
        Self { collection: VALIDATING_CONFIGURATIONS, name }
    }
}

impl Display for Registration {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.collection.rsplit('/').next().unwrap_or_default(), self.name)
    }
}

/// One pass over the registrations.
pub struct Bundles<'b> {
    ours: &'b [Certificate],
    known_strangers: &'b HashMap<Certificate, OffsetDateTime>,
    strangers: HashMap<Certificate, OffsetDateTime>,
}

impl<'b> Bundles<'b> {
    pub fn new(
        ours: &'b [Certificate],
        known_strangers: &'b HashMap<Certificate, OffsetDateTime>,
    ) -> Self {
        Self { ours, known_strangers, strangers: HashMap::new() }
    }

    /// The other CAs that were in the bundles, and since when.
    pub fn into_strangers(self) -> HashMap<Certificate, OffsetDateTime> {
        self.strangers
    }

    /// Puts a registration's bundles right. Returns whether it exists.
    pub async fn sync(
        &mut self,
        client: &Client,
        registration: &Registration,
    ) -> anyhow::Result<bool> {
        let url = format!("{}/{}", registration.collection, registration.name);
        let context = || registration.to_string();
        loop {
            let Some(object) = optional(client.get::<Value>(&url).await).with_context(context)?
            else {
                return Ok(false);
            };
            let mut patch = self.repairs(&object, OffsetDateTime::now_utc());
            if patch.is_empty() {
                return Ok(true);
            }
            let version = &object["metadata"]["resourceVersion"];
            patch.push(
                json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}),
            );
            match client.write::<IgnoredAny>(Write::JsonPatch, &url, &patch).await {
                Err(error) if error.is(StatusCode::CONFLICT) => continue,
                written => written.with_context(context)?,
            };
            info!(%registration, "updated caBundle");
            return Ok(true);
        }
    }

    fn repairs(&mut self, object: &Value, now: OffsetDateTime) -> Vec<Value> {
        let count = object["webhooks"].as_array().map_or(0, Vec::len);
        let configs = (0..count)
            .map(|index| format!("/webhooks/{index}/clientConfig"))
            .chain(["/spec/conversion/webhook/clientConfig".into()]);
        let repair = |config: String| {
            let stored = object.pointer(&config)?["caBundle"].as_str().unwrap_or_default();
            let present = certificates(&BASE64_STANDARD.decode(stored).unwrap_or_default())
                .unwrap_or_default();
            let wanted = self.wanted(&present, now);
            let value = || BASE64_STANDARD.encode(authority::to_pem(&wanted));
            (wanted != present).then(
                || json!({"op": "add", "path": format!("{config}/caBundle"), "value": value()}),
            )
        };
        configs.filter_map(repair).collect()
    }

    /// Keeps the order that it finds, so that replicas never undo each other's work.
    fn wanted(&mut self, present: &[Certificate], now: OffsetDateTime) -> Vec<Certificate> {
        let mut wanted = present.to_vec();
        wanted.retain(|ca| {
            if self.ours.contains(ca) {
                return true;
            }
            let since = *self
                .strangers
                .entry(ca.clone())
                .or_insert(self.known_strangers.get(ca).copied().unwrap_or(now));
            now < since + STRANGERS_STAY && authority::expiry(ca).is_ok_and(|expiry| expiry > now)
        });
        wanted.extend(self.ours.iter().filter(|ca| !present.contains(ca)).cloned());
        wanted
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
        let (own, none) = ([ours.clone()], HashMap::new());
        let mut first = Bundles::new(&own, &none);
        let bundle = first.wanted(&[other.clone(), expiring.clone()], now);
        assert_eq!(bundle, [other.clone(), expiring, ours.clone()]);

        let known = first.into_strangers();
        let after = |seconds| {
            Bundles::new(&own, &known).wanted(&bundle, now + Duration::from_secs(seconds))
        };
        assert_eq!(after(599), [other, ours.clone()]);
        assert_eq!(after(600), [ours]);
    }
}
