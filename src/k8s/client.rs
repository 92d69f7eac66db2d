//! Sending one request and reading its answer.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::client::Body;
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use time::OffsetDateTime;
use tokio::time::sleep;

use super::{Call, Error, metrics::ClientMetrics, optional};

/// The longest that any call but a watch may take. Lookups for a review have less.
const TIMEOUT: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const USER_AGENT: &str = concat!("service-catalog/", env!("CARGO_PKG_VERSION"));
const MAX_ERROR_BYTES: usize = 1 << 20;

/// A connection to the API server.
#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    shared: Arc<Shared>,
    obeys_retry_after: bool,
}

struct Shared {
    host: String,
    /// The host of the proxy that calls go through.
    proxy: Option<String>,
    metrics: Option<ClientMetrics>,
    /// The `Date` of the latest answer, and when that arrived.
    clock: Mutex<Option<(OffsetDateTime, Instant)>>,
}

impl Client {
    pub(super) fn new(
        kube: kube::Client,
        host: String,
        proxy: Option<String>,
        metrics: Option<ClientMetrics>,
    ) -> Self {
        Self {
            kube,
            shared: Arc::new(Shared { host, proxy, metrics, clock: Mutex::default() }),
            obeys_retry_after: false,
        }
    }

    /// A client whose API server is this function.
    #[cfg(test)]
    pub fn answered_by<F>(answer: impl FnMut(http::Request<Body>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Response<Body>, http::Error>> + Send + 'static,
    {
        Self::new(
            kube::Client::new(tower::service_fn(answer), "default"),
            String::new(),
            None,
            None,
        )
    }

    /// The same client, which repeats a call that is answered with 429 after the pause that the API
    /// server asks for. That is for callers with no retries of their own.
    #[must_use]
    pub fn obeying_retry_after(self) -> Self {
        Self { obeys_retry_after: true, ..self }
    }

    /// The API server's host and port.
    pub fn host(&self) -> &str {
        &self.shared.host
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> &str {
        self.kube.default_namespace()
    }

    /// The time on the API server's clock, to about a second. Before its first answer, our own.
    pub fn server_time(&self) -> OffsetDateTime {
        let clock = *self.shared.clock.lock();
        clock.map_or_else(OffsetDateTime::now_utc, |(date, arrived)| date + arrived.elapsed())
    }

    /// Makes a call and decodes its answer.
    pub async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        self.call_within(call, |_| true).await
    }

    /// [`Self::call`], which fails as too large once `fits` refuses the bytes that have arrived.
    pub async fn call_within<T: DeserializeOwned>(
        &self,
        call: &Call,
        fits: impl FnMut(usize) -> bool,
    ) -> Result<T, Error> {
        decode(&self.read(call, fits).await?)
    }

    /// [`Self::call`], which also returns the API server's warnings.
    pub async fn call_with_warnings<T: DeserializeOwned>(
        &self,
        call: &Call,
    ) -> Result<(T, Vec<String>), Error> {
        let read = async {
            let (head, body) = self.send(call).await?.into_parts();
            // Each is a code, an agent and the text in quotes.
            let text = |value: &HeaderValue| {
                serde_json::from_slice(value.as_bytes().splitn(3, |byte| *byte == b' ').nth(2)?)
                    .ok()
            };
            let warnings = head.headers.get_all(header::WARNING).iter().filter_map(text).collect();
            Ok((decode(&collect(body, |_| true).await?)?, warnings))
        };
        tokio::time::timeout(TIMEOUT, read).await.unwrap_or(Err(Error::Timeout))
    }

    /// Makes a call that deletes an object, which may be gone already.
    pub async fn delete(&self, call: &Call) -> Result<(), Error> {
        optional(self.read(call, |_| true).await).map(drop)
    }

    /// The body of the answer, as long as it `fits`.
    pub(super) async fn read(
        &self,
        call: &Call,
        fits: impl FnMut(usize) -> bool,
    ) -> Result<Vec<u8>, Error> {
        let read = async {
            loop {
                match self.send(call).await {
                    Err(Error::Status {
                        code: StatusCode::TOO_MANY_REQUESTS,
                        retry_after: Some(pause),
                        ..
                    }) if self.obeys_retry_after => sleep(pause.max(SHORTEST_PAUSE)).await,
                    sent => return collect(sent?.into_body(), fits).await,
                }
            }
        };
        tokio::time::timeout(TIMEOUT, read).await.unwrap_or(Err(Error::Timeout))
    }

    /// A successful answer whose body has not been read yet.
    pub(super) async fn send(&self, call: &Call) -> Result<Response<Body>, Error> {
        let mut request = call.0.clone()?.map(Body::from);
        request.headers_mut().insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        let method = request.method().clone();
        let uri = request.uri().clone();
        let started = Instant::now();
        let response = self.kube.send(request).await;
        if let Some(metrics) = &self.shared.metrics {
            let code = response.as_ref().ok().map(Response::status);
            metrics.count(self.host(), &method, uri.path(), code, started.elapsed());
        }
        let response = response.map_err(|error| self.explain(&error))?;

        if let Some(date) =
            header_of(&response, header::DATE).and_then(|date| httpdate::parse_http_date(date).ok())
        {
            *self.shared.clock.lock() = Some((date.into(), Instant::now()));
        }
        let code = response.status();
        if code.is_success() {
            return Ok(response);
        }
        let retry_after = header_of(&response, header::RETRY_AFTER)
            .and_then(|seconds| seconds.parse::<u16>().ok());
        let retry_after = retry_after.map(|seconds| Duration::from_secs(seconds.into()));
        let body = collect(response.into_body(), |bytes| bytes <= MAX_ERROR_BYTES)
            .await
            .unwrap_or_default();
        let status: Box<Status> = decode(&body).unwrap_or_default();
        let about = status.details.as_ref().and_then(|details| details.kind.as_deref());
        if code == StatusCode::NOT_FOUND && method != Method::GET && about == Some("namespaces") {
            return Err(Error::NamespaceGone);
        }
        Err(Error::Status { code, status, retry_after })
    }

    fn explain(&self, error: &kube::Error) -> Error {
        match (Error::from_kube(error), &self.shared.proxy) {
            (Error::Transport(cause), Some(proxy)) => Error::Transport(format!(
                "{cause} (calls go through the proxy {proxy}; to call the API server directly, add its \
                 host to NO_PROXY)"
            )),
            (error, _) => error,
        }
    }
}

fn header_of(response: &Response<Body>, name: header::HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

async fn collect(mut body: Body, mut fits: impl FnMut(usize) -> bool) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    while read_more(&mut body, &mut bytes).await? {
        if !fits(bytes.len()) {
            return Err(Error::TooLarge);
        }
    }
    Ok(bytes)
}

/// Appends the body's next piece. Returns `false` at its end.
pub(super) async fn read_more(body: &mut Body, bytes: &mut Vec<u8>) -> Result<bool, Error> {
    let Some(frame) = body.frame().await else { return Ok(false) };
    let frame = frame.map_err(|error| Error::from_kube(&error))?;
    bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
    Ok(true)
}

/// The decoder's own message is dropped, since it could quote the object.
pub(super) fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|_| Error::Malformed)
}
