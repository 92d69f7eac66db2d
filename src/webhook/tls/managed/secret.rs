//! The Secret in which replicas share their CAs.

use anyhow::{Context, bail};
use http::StatusCode;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde::de::IgnoredAny;
use time::OffsetDateTime;
use tracing::{info, warn};

use super::Options;
use crate::{
    k8s::{Client, Write, optional, with_query},
    webhook::tls::authority::Authority,
};

const FORMAT_KEY: &str = "servicecatalog.k8s.io/ca-format";
const FORMAT: &str = "1";

pub fn collection(options: &Options) -> String {
    format!("/api/v1/namespaces/{}/secrets", options.namespace)
}

/// The CAs in the Secret, oldest first, after dropping expired ones and adding one that is due.
/// Of replicas that write at once, one wins and the others take what it wrote.
pub async fn sync(client: &Client, options: &Options) -> anyhow::Result<Vec<Authority>> {
    let url = format!("{}/{}", collection(options), options.secret);
    let context = || format!("Secret {}/{}", options.namespace, options.secret);
    loop {
        let stored: Option<Secret> = optional(client.get(&url).await).with_context(context)?;
        let before =
            stored.as_ref().map(read).transpose().with_context(context)?.unwrap_or_default();
        let now = OffsetDateTime::now_utc();
        let mut authorities: Vec<_> = before.iter().filter(|ca| ca.expiry > now).cloned().collect();
        let rotate =
            authorities.last().is_none_or(|newest| newest.expiry - options.ca_lifetime / 3 <= now);
        if rotate {
            authorities.push(Authority::generate(now, options.ca_lifetime)?);
        } else if authorities.len() == before.len() {
            return Ok(authorities);
        }
        // RBAC can limit a create to one name only if it is a server-side apply. Under a manager's
        // name of its own, such a create conflicts with any other replica's.
        let (how, url) = match stored {
            Some(_) => (Write::Replace, url.clone()),
            None => (
                Write::Apply,
                with_query(
                    &url,
                    &[("fieldManager", &format!("service-catalog-{:08x}", rand::random::<u32>()))],
                ),
            ),
        };
        match client
            .write::<IgnoredAny>(
                how,
                &url,
                &fill(stored.unwrap_or_default(), options, &authorities),
            )
            .await
        {
            Err(error) if error.is(StatusCode::CONFLICT) => continue,
            written => written.with_context(context)?,
        };
        if rotate {
            info!(secret = options.secret, "created a CA");
        }
        return Ok(authorities);
    }
}

fn read(secret: &Secret) -> anyhow::Result<Vec<Authority>> {
    let data = secret.data.clone().unwrap_or_default();
    match secret.metadata.annotations.as_ref().and_then(|annotations| annotations.get(FORMAT_KEY)) {
        Some(format) if format == FORMAT => {}
        Some(format) => {
            bail!("it is in format {format:?}, from a later release; delete it to start afresh")
        }
        None if data.is_empty() => return Ok(Vec::new()),
        None => bail!("it holds something else, which is left alone; name another Secret"),
    }
    let [certificates, keys] =
        ["ca.crt", "ca.key"].map(|key| data.get(key).map_or(&[][..], |bytes| &bytes.0));
    Ok(Authority::read_all(certificates, keys).unwrap_or_else(|error| {
        warn!(error = format!("{error:#}"), "replacing the damaged CA");
        Vec::new()
    }))
}

fn fill(mut secret: Secret, options: &Options, authorities: &[Authority]) -> Secret {
    secret.metadata.name = Some(options.secret.clone());
    secret.metadata.annotations.get_or_insert_default().insert(FORMAT_KEY.into(), FORMAT.into());
    let values = Authority::write_all(authorities).map(|pem| ByteString(pem.into_bytes()));
    secret
        .data
        .get_or_insert_default()
        .extend(["ca.crt", "ca.key"].map(String::from).into_iter().zip(values));
    secret
}
