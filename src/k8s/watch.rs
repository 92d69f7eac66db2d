//! Following changes. kube's watcher stops at an object that it cannot decode, and takes five
//! minutes to notice a dead connection.

use std::time::Duration;

use backon::BackoffBuilder;
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::{api::WatchParams, client::Body};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::warn;

use super::{
    Client, Collection, Error,
    client::{decode, read_more},
    retry,
};

/// Each watch is short, so that a dead connection is noticed within a minute and no load
/// balancer takes it for idle.
const LENGTH: Duration = Duration::from_secs(45);
const GRACE: Duration = Duration::from_secs(10);
/// For how long a watch that fails is resumed.
const RESUMING: Duration = Duration::from_secs(8);
/// A watch that has lasted this long was healthy.
const HEALTHY: Duration = Duration::from_secs(15);

/// A change to an object.
#[derive(Clone, Copy)]
pub enum Event<'e> {
    Added(&'e RawValue),
    Modified(&'e RawValue),
    /// `last` is the object as it was last stored.
    Deleted {
        namespace: &'e str,
        name: &'e str,
        last: &'e RawValue,
    },
}

impl Event<'_> {
    /// The resource version of the change.
    pub fn version(self) -> u64 {
        let (Self::Added(json) | Self::Modified(json) | Self::Deleted { last: json, .. }) = self;
        version_in(json)
    }
}

/// An object's resource version. Those of custom resources are etcd's revisions, and so are ordered.
pub fn version_in(object: &RawValue) -> u64 {
    let metadata = decode::<Identified>(object.get().as_bytes()).map(|object| object.metadata);
    metadata.unwrap_or_default().resource_version.parse().unwrap_or_default()
}

/// What [`Client::keep_current`] keeps current.
#[expect(async_fn_in_trait, reason = "only concrete types are ever sent to another thread")]
pub trait Cache {
    /// Lists every object, and returns the version to watch from.
    async fn fill(&mut self) -> Result<String, Error>;
    fn apply(&mut self, event: Event<'_>);
    /// Changes may be missed from now until the next fill.
    fn note_failure(&mut self, error: &Error);
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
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
    /// Lists a collection into a cache and follows its changes, for ever.
    pub async fn keep_current(&self, collection: &Collection, cache: &mut impl Cache) {
        let mut pauses = retry::backoff().build();
        let mut reported = String::new();
        loop {
            let started = Instant::now();
            let error = match cache.fill().await {
                Ok(version) => {
                    self.watch(collection, WatchParams::default(), version, |event| {
                        cache.apply(event)
                    })
                    .await
                }
                Err(error) => error,
            };
            cache.note_failure(&error);
            if started.elapsed() > HEALTHY {
                pauses = retry::backoff().build();
                reported.clear();
            }
            // An expired resource version is routine.
            if !error.is(StatusCode::GONE) && error.to_string() != reported {
                reported = error.to_string();
                let resource = collection.path().rsplit('/').next();
                warn!(resource, error = reported, "cannot keep the cache current; retrying");
            }
            sleep(pauses.next().unwrap_or_default().max(error.retry_after())).await;
        }
    }

    /// Passes each change after `version` to `each`, until changes may have been missed. A watch that
    /// fails for a moment is resumed. An empty version starts with the objects that exist.
    pub async fn watch(
        &self,
        collection: &Collection,
        params: WatchParams,
        mut version: String,
        mut each: impl FnMut(Event<'_>),
    ) -> Error {
        let params = params.timeout(LENGTH.as_secs() as u32);
        let mut failing_since: Option<Instant> = None;
        let mut was_unreachable = false;
        loop {
            let started = Instant::now();
            let open = async {
                // After a restore of etcd, a watch from our later version would stay silent.
                if was_unreachable
                    && self.latest_version(collection).await? < version.parse().unwrap_or(0)
                {
                    return Err(Error::status(StatusCode::GONE));
                }
                was_unreachable = false;
                self.send(&collection.call(collection.requests.watch(&params, &version))).await
            };
            let deadline = failing_since.map_or(started + LENGTH + GRACE, |since| since + RESUMING);
            // While a call hangs, changes are missed and nobody knows. So that is not resumed.
            let ended = match timeout_at(deadline, open).await {
                Ok(Ok(response)) => {
                    let events = read_events(response.into_body(), &mut version, &mut each);
                    let Ok(ended) = timeout(LENGTH + GRACE, events).await else {
                        return Error::Timeout;
                    };
                    ended
                }
                Ok(Err(error)) => Err(error),
                Err(_) => return Error::Timeout,
            };
            if ended.is_ok() || started.elapsed() > HEALTHY {
                failing_since = None;
            }
            let mut pause = Duration::from_millis(500);
            if let Err(error) = ended {
                let since = failing_since.get_or_insert_with(Instant::now);
                pause = error.retry_after().max(Duration::from_secs(1));
                if !error.is_transient() || since.elapsed() + pause >= RESUMING {
                    return error;
                }
                was_unreachable |= !matches!(error, Error::Status { .. });
            }
            // An API server that ends watches at once must not be asked in a tight loop.
            sleep_until(started + pause).await;
        }
    }
}

/// Reports a watch's events until it ends, and keeps `version` at the last one's.
async fn read_events(
    mut body: Body,
    version: &mut String,
    each: &mut impl FnMut(Event<'_>),
) -> Result<(), Error> {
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

/// Reports one event and returns its version.
fn handle(
    WatchEvent { r#type, object }: WatchEvent<'_>,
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
        "DELETED" => each(Event::Deleted { namespace: &namespace, name: &name, last: object }),
        _ => {}
    }
    Ok(resource_version)
}
