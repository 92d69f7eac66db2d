//! Calls to the API server.
//!
//! kube supplies credentials and TLS. Bodies stay bytes here, because kube's typed calls read a
//! response of any size, fail a whole list for one odd object and log what they cannot decode.

mod connect;
mod list;
mod metadata;
mod retrying;
mod watch;

use std::{
    error::Error as _,
    iter,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::{
    connect::Connection,
    list::Pages,
    metadata::{Any, Metadata},
    retrying::RetryingClient,
    watch::Event,
};
use crate::webhook::metrics::Metrics;

/// The longest that any call but a watch may take. Lookups for a review have less.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The URL path of CustomResourceDefinitions.
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// The URL path of MutatingWebhookConfigurations.
pub const MUTATING_CONFIGURATIONS: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
/// The URL path of ValidatingWebhookConfigurations.
pub const VALIDATING_CONFIGURATIONS: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The message is the API server's, and may name objects that a tenant must not hear of.
    #[error("the API server answered {code}: {message}")]
    Status { code: StatusCode, message: String, resume: String },
    #[error("cannot reach the API server: {0}")]
    Transport(String),
    #[error("the API server did not answer in time")]
    Timeout,
    #[error("the API server's answer is too large")]
    TooLarge,
    #[error("the API server's answer is not what was asked for")]
    Malformed,
}

impl Error {
    /// Whether the API server answered with this code.
    pub fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Status { code, .. } if *code == wanted)
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Status { code, .. } => {
                code.is_server_error() || *code == StatusCode::TOO_MANY_REQUESTS
            }
            Self::Transport(_) | Self::Timeout => true,
            Self::TooLarge | Self::Malformed => false,
        }
    }

    /// The cause, in words that are safe to show to any requester.
    pub fn summary(&self) -> String {
        match self {
            Self::Status { code, .. } => format!("the API server answered {code}"),
            Self::Transport(_) => "the webhook cannot reach the API server".into(),
            other => other.to_string(),
        }
    }

    fn transport(error: &kube::Error) -> Self {
        let root = iter::successors(error.source(), |&cause| cause.source()).last();
        Self::Transport(root.map_or_else(|| error.to_string(), ToString::to_string))
    }

    /// The error that a `Status` object describes.
    fn from_status(code: Option<StatusCode>, body: &[u8]) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            code: u16,
            message: String,
            metadata: list::ListMeta,
        }
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let code = code.or(StatusCode::from_u16(status.code).ok());
        code.map_or(Self::Malformed, |code| Self::Status {
            code,
            message: status.message,
            resume: status.metadata.r#continue,
        })
    }
}

/// Turns a 404 into `None`.
pub fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
        other => other.map(Some),
    }
}

/// A URL path with more parameters.
pub fn with_query(url: &str, pairs: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' })
}

/// A name as one part of a URL's path.
pub fn segment(name: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(name, RESERVED)
}

/// The ways to write an object.
#[derive(Clone, Copy, Debug)]
pub enum Write {
    Create,
    Replace,
    MergePatch,
    JsonPatch,
    Apply,
    Delete,
}

/// A connection to the API server.
#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    host: Arc<str>,
    metrics: Option<Arc<Metrics>>,
}

impl Client {
    /// The API server's host and port.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Reads an object.
    pub async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T, Error> {
        decode(&self.read(Request::get(url), Vec::new(), usize::MAX).await?)
    }

    /// Writes an object and returns the API server's answer.
    pub async fn write<T: DeserializeOwned>(
        &self,
        how: Write,
        url: &str,
        body: &(impl Serialize + ?Sized),
    ) -> Result<T, Error> {
        let (method, content_type) = match how {
            Write::Create => (Method::POST, "application/json"),
            Write::Replace => (Method::PUT, "application/json"),
            Write::MergePatch => (Method::PATCH, "application/merge-patch+json"),
            Write::JsonPatch => (Method::PATCH, "application/json-patch+json"),
            Write::Apply => (Method::PATCH, "application/apply-patch+yaml"),
            Write::Delete => (Method::DELETE, "application/json"),
        };
        let request =
            Request::builder().method(method).uri(url).header(header::CONTENT_TYPE, content_type);
        let body = serde_json::to_vec(body).map_err(|_| Error::Malformed)?;
        decode(&self.read(request, body, usize::MAX).await?)
    }

    async fn read(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
        limit: usize,
    ) -> Result<Vec<u8>, Error> {
        let call = async { collect(self.send(request, body).await?.into_body(), limit).await };
        tokio::time::timeout(TIMEOUT, call).await.unwrap_or(Err(Error::Timeout))
    }

    async fn send(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> Result<Response<Body>, Error> {
        let request = request
            .header(header::USER_AGENT, concat!("service-catalog/", env!("CARGO_PKG_VERSION")));
        let request =
            request.body(Body::from(body)).map_err(|error| Error::Transport(error.to_string()))?;
        let (method, uri, started) =
            (request.method().clone(), request.uri().clone(), Instant::now());
        let response = self.kube.send(request).await;
        if let Some(metrics) = &self.metrics {
            let code = response.as_ref().ok().map(Response::status);
            metrics.api_call(&self.host, &method, uri.path(), code, started.elapsed());
        }
        let response = response.map_err(|error| Error::transport(&error))?;
        match response.status() {
            code if code.is_success() => Ok(response),
            code => Err(Error::from_status(
                Some(code),
                &collect(response.into_body(), 1 << 20).await.unwrap_or_default(),
            )),
        }
    }
}

async fn collect(mut body: Body, limit: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    while read_more(&mut body, &mut bytes).await? {
        if bytes.len() > limit {
            return Err(Error::TooLarge);
        }
    }
    Ok(bytes)
}

/// Appends the body's next piece. Returns `false` at its end.
async fn read_more(body: &mut Body, bytes: &mut Vec<u8>) -> Result<bool, Error> {
    let Some(frame) = body.frame().await else { return Ok(false) };
    bytes.extend_from_slice(
        &frame.map_err(|error| Error::transport(&error))?.into_data().unwrap_or_default(),
    );
    Ok(true)
}

/// The decoder's own message could quote the object.
fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|_| Error::Malformed)
}
