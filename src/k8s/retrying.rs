//! Calls that outlast a webhook's restart or a busy API server.

use std::{cell::Cell, time::Duration};

use http::StatusCode;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep};

use crate::{
    admission::rules::findings::Finding,
    k8s::{Client, Error, Pages, Write, optional},
};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A client that repeats a call while its error may pass.
pub struct RetryingClient {
    pub client: Client,
    patience: Duration,
    /// Since when every write has failed. Once that is too long, each further one gets one try,
    /// so that a dead webhook does not cost the whole patience for every object.
    failing_since: Cell<Option<Instant>>,
}

impl RetryingClient {
    /// A client that gives up on an error that lasts this long.
    pub fn new(client: Client, patience: Duration) -> Self {
        Self { client, patience, failing_since: Cell::new(None) }
    }

    /// Reads an object, if it exists.
    pub async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<Option<T>, Error> {
        optional(self.persist(Instant::now(), async || self.client.get(url).await).await)
    }

    /// Writes an object.
    pub async fn write<T: DeserializeOwned>(
        &self,
        how: Write,
        url: &str,
        body: &(impl Serialize + ?Sized),
    ) -> Result<T, Error> {
        let (started, since) = (Instant::now(), self.failing_since.get());
        let result = self
            .persist(since.unwrap_or(started), async || self.client.write(how, url, body).await)
            .await;
        self.failing_since
            .set(result.as_ref().is_err_and(may_pass).then(|| since.unwrap_or(started)));
        result
    }

    /// Passes each object of a list to `each`.
    pub async fn list(&self, url: &str, mut each: impl FnMut(&RawValue)) -> Result<(), Error> {
        let mut pages = self.client.pages(url);
        while self.page(&mut pages, &mut each).await? {}
        Ok(())
    }

    /// [`Pages::next`].
    pub async fn page(
        &self,
        pages: &mut Pages<'_>,
        mut each: impl FnMut(&RawValue),
    ) -> Result<bool, Error> {
        self.persist(Instant::now(), async || pages.next(&mut each).await).await
    }

    /// Repeats a check until it passes or patience ends, and says on standard error what it waits for.
    pub async fn wait(&self, check: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
        let (started, mut said) = (Instant::now(), false);
        loop {
            match check().await {
                Err(cause) if started.elapsed() < self.patience => {
                    if started.elapsed() > Duration::from_secs(2)
                        && !std::mem::replace(&mut said, true)
                    {
                        eprintln!(
                            "Waiting up to {:?}: {}",
                            self.patience,
                            crate::syntax::path::printable(&format!("{cause:#}"))
                        );
                    }
                    sleep(Duration::from_millis(300)).await;
                }
                result => return result,
            }
        }
    }

    async fn persist<T>(
        &self,
        since: Instant,
        mut call: impl AsyncFnMut() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut pause = FIRST_PAUSE;
        loop {
            match call().await {
                Err(error) if may_pass(&error) && since.elapsed() < self.patience => {
                    sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                result => return result,
            }
        }
    }
}

/// Our own webhook denies when a lookup fails.
fn may_pass(error: &Error) -> bool {
    error.is_transient()
        || (error.is(StatusCode::FORBIDDEN) && Finding::is_lookup_failure(&error.to_string()))
}
