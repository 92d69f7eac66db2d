//! The Secret in which replicas share their CAs.

use anyhow::{Context, bail};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde::de::IgnoredAny;
use tracing::{info, warn};

use super::Options;
use crate::{
    k8s::{Client, Collection, optional, retry},
    webhook::tls::authority::Authority,
};

const FORMAT_KEY: &str = "servicecatalog.k8s.io/ca-format";
const FORMAT: &str = "1";

pub fn collection(options: &Options) -> Collection {
    Collection::namespaced::<Secret>(&options.namespace)
}

/// The CAs in the Secret, oldest first, after any rotation that is due. Of replicas that write at
/// once, one wins and the others take what it wrote.
pub async fn sync(client: &Client, options: &Options) -> anyhow::Result<Vec<Authority>> {
    let synced = retry::on_conflict(|| try_sync(client, options)).await;
    synced.with_context(|| format!("Secret {}/{}", options.namespace, options.secret))
}

async fn try_sync(client: &Client, options: &Options) -> anyhow::Result<Vec<Authority>> {
    let secrets = collection(options);
    let stored: Option<Secret> = optional(client.call(&secrets.get(&options.secret)).await)?;
    let before = stored.as_ref().map(read).transpose()?.unwrap_or_default();
    let authorities = options.lifetimes.rotate(&before, client.server_time())?;
    let is_new = |ca: &Authority| before.iter().all(|old| old.certificate != ca.certificate);
    let has_new = authorities.iter().any(is_new);
    if !has_new && authorities.len() == before.len() {
        return Ok(authorities);
    }
    let call = match stored {
        Some(secret) => secrets.replace(&options.secret, &fill(secret, options, &authorities)),
        // RBAC can limit a create to one name only if it is a server-side apply. Under a manager's
        // name of its own, such a create conflicts with any other replica's.
        None => {
            let manager = format!("service-catalog-{:08x}", rand::random::<u32>());
            secrets.apply_as(
                &manager,
                &options.secret,
                &fill(Secret::default(), options, &authorities),
            )
        }
    };
    client.call::<IgnoredAny>(&call).await?;
    if has_new {
        info!(secret = options.secret, "created a CA");
    }
    Ok(authorities)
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
