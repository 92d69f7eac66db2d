//! A client for the tools, whose calls outlast a webhook's restart or a busy API server.

use std::{cell::Cell, collections::HashSet, time::Duration};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{Call, Client, Error, Pages, client::decode, optional, retry, watch::Identified};
use crate::syntax::digest;

/// A client that repeats a call while its error is transient.
pub struct RetryingClient {
    pub client: Client,
    /// How long to keep trying.
    pub timeout: Duration,
    /// Since when every write has failed. Once that is longer than the timeout, each further write
    /// gets one try. Otherwise a dead webhook would cost the whole timeout for every object.
    failing_since: Cell<Option<Instant>>,
}

impl RetryingClient {
    /// A client that gives up on an error that lasts this long.
    pub fn new(client: Client, timeout: Duration) -> Self {
        Self { client, timeout, failing_since: Cell::new(None) }
    }

    /// Reads an object, if it exists.
    pub async fn read<T: DeserializeOwned>(&self, call: Call) -> Result<Option<T>, Error> {
        optional(self.retry(Instant::now(), || self.client.call(&call)).await)
    }

    /// Whether the object that a call reads exists.
    pub async fn exists(&self, call: Call) -> Result<bool, Error> {
        Ok(self.read::<IgnoredAny>(call).await?.is_some())
    }

    /// Makes a write and returns the API server's answer.
    pub async fn write<T: DeserializeOwned>(&self, call: Call) -> Result<T, Error> {
        let since = self.failing_since.get().unwrap_or_else(Instant::now);
        let result = self.retry(since, || self.client.call(&call)).await;
        self.failing_since.set(result.as_ref().is_err_and(Error::is_transient).then_some(since));
        result
    }

    /// Makes a write whose answer is not needed.
    pub async fn send(&self, call: Call) -> Result<(), Error> {
        self.write::<IgnoredAny>(call).await.map(drop)
    }

    /// Passes each object of a list to `each`, once, even if the list has to start again.
    pub async fn list(
        &self,
        mut pages: Pages,
        mut each: impl FnMut(&RawValue),
    ) -> Result<(), Error> {
        let mut seen = HashSet::new();
        let mut once = |object: &RawValue| {
            let identity =
                decode::<Identified>(object.get().as_bytes()).map(|object| object.metadata);
            if identity
                .map_or(true, |identity| seen.insert(digest((identity.namespace, identity.name))))
            {
                each(object);
            }
        };

        while !pages.is_finished() {
            self.next_page(&mut pages, &mut once).await?;
        }
        Ok(())
    }

    /// Passes each object of the next page to `each`. If the list has expired, it goes on in a
    /// newer snapshot, and objects may then come twice.
    pub async fn next_page(
        &self,
        pages: &mut Pages,

        each: impl FnMut(&RawValue),
    ) -> Result<(), Error> {
        match self.retry(Instant::now(), || pages.fetch(&self.client)).await {
            Ok(page) => pages.accept(&page, each),
            Err(error) if pages.resume_after(&error) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn retry<T, Attempt: Future<Output = Result<T, Error>>>(
        &self,
        since: Instant,
        call: impl FnMut() -> Attempt,
    ) -> Result<T, Error> {
        retry::while_transient(retry::backoff(), since + self.timeout, call).await
    }
}
