//! Following changes. kube's watcher stops at an object that it cannot decode, and takes five
//! minutes to notice a dead connection.

use std::time::Duration;

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::WatchParams;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    Client, Collection, Error,
    client::{decode, read_more},
};

/// Each watch is short, so that a dead connection is noticed within a minute and no load
/// balancer takes it for idle.
const LENGTH: Duration = Duration::from_secs(45);
const GRACE: Duration = Duration::from_secs(10);

/// A change to an object.
pub enum Event<'e> {
    Added(&'e RawValue),
    Modified(&'e RawValue),
    Deleted { namespace: &'e str, name: &'e str },
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    object: &'a RawValue,
}

#[derive(Deserialize)]
pub(super) struct Identified {
    pub metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Identity {
    pub namespace: String,
    pub name: String,
    resource_version: String,
}

impl Client {
    /// Passes each change after `version` to `each`, until changes may have been missed. An empty
    /// version starts with the objects that exist.
    pub async fn watch(
        &self,
        collection: &Collection,
        params: WatchParams,
        mut version: String,
        mut each: impl FnMut(Event<'_>),
    ) -> Error {
        let params = params.timeout(LENGTH.as_secs() as u32);
        loop {
            let started = Instant::now();
            let watch = self.watch_once(collection, &params, &mut version, &mut each);
            if let Err(error) =
                timeout_at(started + LENGTH + GRACE, watch).await.unwrap_or(Err(Error::Timeout))
            {
                return error;
            }
            // An API server that ends watches at once must not be asked in a tight loop.
            sleep_until(started + Duration::from_millis(500)).await;
        }
    }

    async fn watch_once(
        &self,
        collection: &Collection,
        params: &WatchParams,
        version: &mut String,
        each: &mut impl FnMut(Event<'_>),
    ) -> Result<(), Error> {
        let call = collection.requests.watch(params, version).into();
        let mut body = self.send(&call).await?.into_body();
        let mut bytes = Vec::new();
        let mut searched = 0;
        // A stream that breaks off can be resumed like one that ends.
        while read_more(&mut body, &mut bytes).await.unwrap_or(false) {
            if let Some(last) = bytes[searched..].iter().rposition(|&byte| byte == b'\n') {
                let rest = bytes.split_off(searched + last + 1);
                for line in serde_json::Deserializer::from_slice(&bytes).into_iter() {
                    *version = handle(line.map_err(|_| Error::Malformed)?, each)?;
                }
                bytes = rest;
            }
            searched = bytes.len();
        }
        Ok(())
    }
}

/// Reports one event and returns its version.
fn handle(
    Line { r#type, object }: Line<'_>,
    each: &mut impl FnMut(Event<'_>),
) -> Result<String, Error> {
    let json = object.get().as_bytes();
    if r#type == "ERROR" {
        let status: Box<Status> = decode(json)?;
        let code = status.code.and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
        return Err(Error::Status {
            code: code.ok_or(Error::Malformed)?,
            status,
            retry_after: None,
        });
    }
    let Identity { namespace, name, resource_version } = decode::<Identified>(json)?.metadata;
    match r#type {
        "ADDED" => each(Event::Added(object)),
        "MODIFIED" => each(Event::Modified(object)),
        "DELETED" => each(Event::Deleted { namespace: &namespace, name: &name }),
        _ => {}
    }
    Ok(resource_version)
}
