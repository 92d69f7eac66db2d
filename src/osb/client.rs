//! Sending a request to a broker.

use std::{
    error::Error,
    io, iter,
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderName, HeaderValue, header};
use percent_encoding::percent_decode_str;
use reqwest::{Url, redirect::Policy};
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout_at};

use uuid::Uuid;

use super::{Body, Method, Outcome, Request, Response, Room, Size, Trust, proxy, tls};
use crate::syntax::without_bom;

const MAX_REDIRECTS: usize = 10;
const MAX_HEADERS: usize = 1000;
/// The size of the largest answer other than a catalog. Both limits count unpacked bytes.
const MAX_REPLY: usize = 1 << 20;
const MAX_CATALOG: usize = 32 << 20;
/// The bytes past which a reply has each size.
const SIZES: [(usize, Size); 3] =
    [(32 << 10, Size::Medium), (MAX_REPLY, Size::Large), (4 << 20, Size::Huge)];
/// How long a catalog waits for room. This does not count against the broker.
const CATALOG_PATIENCE: Duration = Duration::from_secs(300);
/// Below the five seconds after which many servers close an idle connection. A request on one that
/// is being closed would leave us unsure whether the broker has seen it.
const IDLE_TIME: Duration = Duration::from_secs(4);

/// The settings for every broker.
#[derive(Clone)]
pub struct Options {
    /// For a whole call, with its redirects and its body.
    pub timeout: Duration,
    pub api_version: HeaderValue,
    pub crypto: Arc<rustls::crypto::CryptoProvider>,
}

/// Where a broker is. The URL can hold a login, so this is not `Debug`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub url: String,
    pub trust: Trust,
    /// Takes the place of [`Options::api_version`].
    pub api_version: Option<String>,
}

/// How to log in to a broker.
#[derive(Clone, PartialEq)]
pub enum Login {
    Basic { username: Vec<u8>, password: Vec<u8> },
    Bearer(Vec<u8>),
}

impl Login {
    /// The header's scheme, and what follows it.
    fn parts(&self) -> (&'static str, Vec<u8>) {
        match self {
            Self::Basic { username, password } => {
                ("Basic ", BASE64_STANDARD.encode([&username[..], b":", password].concat()).into())
            }
            Self::Bearer(token) => ("Bearer ", token.clone()),
        }
    }

    /// The part that ends in a line break, as it does when `echo` has written it.
    pub fn part_with_newline(&self) -> Option<&'static str> {
        let Self::Basic { username, password } = self else { return None };
        let mut parts = [("password", password), ("username", username)].into_iter();
        parts.find(|(_, value)| value.ends_with(b"\n")).map(|(name, _)| name)
    }

    /// The texts that no message may repeat.
    pub fn secrets(&self) -> Vec<String> {
        let mut secrets = vec![self.parts().1];
        if let Self::Basic { username, password } = self {
            secrets.extend([username, password].map(|part| part.trim_ascii_end().to_vec()));
        }
        secrets.iter().map(|secret| String::from_utf8_lossy(secret).into_owned()).collect()
    }
}

impl Endpoint {
    /// Whether the URL has a query, which no call takes along.
    pub fn has_query(&self) -> bool {
        Url::parse(&self.url).is_ok_and(|url| url.query().is_some_and(|query| !query.is_empty()))
    }

    /// The login that is part of the URL.
    pub fn login(&self) -> Option<Login> {
        let url = Url::parse(&self.url).ok()?;
        let [username, password] = [url.username(), url.password().unwrap_or_default()]
            .map(|part| Vec::from_iter(percent_decode_str(part)));
        (!username.is_empty() || !password.is_empty())
            .then_some(Login::Basic { username, password })
    }
}

/// The connections to one broker.
pub struct Client {
    /// An error if the endpoint cannot be used. Every call then fails with it.
    connections: Result<(reqwest::Client, Url), String>,
    timeout: Duration,
}

impl Client {
    /// A client. It makes no call yet.
    pub fn new(endpoint: &Endpoint, options: &Options) -> Self {
        Self { connections: connections(endpoint, options), timeout: options.timeout }
    }

    /// Sends a request once. The broker can log the `id`, by which both sides then find the call.
    /// `room` is awaited before the reply grows to each size.
    pub async fn send<R: Future<Output = Room>>(
        &self,
        request: &Request,
        login: Option<&Login>,
        id: Uuid,
        room: impl Fn(Size) -> R,
    ) -> Outcome {
        let deadline = Instant::now() + self.timeout;
        let response = match timeout_at(deadline, self.follow_redirects(request, login, id)).await {
            Err(_) => Response::TimedOut,
            Ok(Err(failure)) => failure,
            Ok(Ok(answer)) => Response::Answered {
                code: answer.status().as_u16(),
                retry_after: retry_after(&answer),
                body: read(request.method, answer, deadline, room).await,
            },
        };
        Outcome::of(request, response)
    }

    /// reqwest would turn a DELETE into a GET after a 301 or 302, and its 200 would pass for a
    /// deletion. So only redirects that keep the method are followed.
    async fn follow_redirects(
        &self,
        request: &Request,
        login: Option<&Login>,
        id: Uuid,
    ) -> Result<reqwest::Response, Response> {
        let (http, base) =
            self.connections.as_ref().map_err(|why| Response::NotConnected(why.clone()))?;
        let mut url = base.clone();
        url.set_path(&[base.path().trim_end_matches('/'), &request.path].concat());
        url.set_query(Some(&*request.query).filter(|query| !query.is_empty()));
        let mut redirects = 0;
        loop {
            let login = login.filter(|_| is_same_host(base, &url));
            let call = Self::build(http, url.clone(), request, login)?;
            let call = call.header("X-Broker-API-Request-Identity", id.to_string());
            let answer = call.send().await.map_err(explain)?;
            let keeps_method = match answer.status().as_u16() {
                301..=303 => request.method.verb() == http::Method::GET,
                code => matches!(code, 307 | 308),
            };
            let location = answer.headers().get(header::LOCATION).and_then(|to| to.to_str().ok());
            match location.and_then(|location| url.join(location).ok()) {
                Some(next) if keeps_method && redirects < MAX_REDIRECTS => url = next,
                _ => return Ok(answer),
            }
            redirects += 1;
        }
    }

    fn build(
        http: &reqwest::Client,
        url: Url,
        request: &Request,
        login: Option<&Login>,
    ) -> Result<reqwest::RequestBuilder, Response> {
        let mut builder = http.request(request.method.verb(), url);
        if let Some((scheme, credential)) = login.map(Login::parts) {
            let value = HeaderValue::from_bytes(&[scheme.as_bytes(), &credential].concat())
                .map_err(|_| {
                    Response::NotConnected("its token holds a control character".into())
                })?;
            builder = builder.header(header::AUTHORIZATION, value);
        }
        if let Some(identity) = &request.identity {
            builder = builder.header("X-Broker-API-Originating-Identity", identity);
        }
        if let Some(body) = &request.body {
            builder = builder.header(header::CONTENT_TYPE, "application/json").body(body.clone());
        }
        Ok(builder)
    }
}

fn connections(endpoint: &Endpoint, options: &Options) -> Result<(reqwest::Client, Url), String> {
    let mut url = Url::parse(&endpoint.url)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("its URL is not an absolute http or https URL")?;
    // The caller passes the login, since `authInfo` takes precedence over the one in the URL.
    url.set_username("").and(url.set_password(None)).map_err(|()| "its URL has no host")?;
    let version = match &endpoint.api_version {
        Some(own) => own.parse().map_err(|_| "its osbAPIVersion is no version")?,
        None => options.api_version.clone(),
    };
    let builder = reqwest::Client::builder()
        .default_headers(
            [(HeaderName::from_static("x-broker-api-version"), version)].into_iter().collect(),
        )
        .proxy(proxy::from_environment())
        .tls_backend_preconfigured(tls::config(&endpoint.trust, options.crypto.clone())?)
        .user_agent(concat!("service-catalog/", env!("CARGO_PKG_VERSION")))
        .http1_title_case_headers()
        // Go accepts all this, so a hand-configured proxy may add it to every reply.
        .http1_allow_obsolete_multiline_headers_in_responses(true)
        .http1_allow_spaces_after_header_name_in_responses(true)
        .http1_ignore_invalid_headers_in_responses(true)
        .http1_max_headers(MAX_HEADERS)
        .redirect(Policy::none())
        .retry(reqwest::retry::never())
        .pool_idle_timeout(IDLE_TIME)
        // This ends first, which tells a broker that is down from one that is slow.
        .connect_timeout(options.timeout / 2);
    Ok((builder.build().map_err(root_cause)?, url))
}

/// Whether the login may go along. A move from HTTP to HTTPS stays on the same host.
fn is_same_host(base: &Url, url: &Url) -> bool {
    base.origin() == url.origin()
        || (base.host() == url.host() && base.port() == url.port() && url.scheme() == "https")
}

fn explain(error: reqwest::Error) -> Response {
    if error.is_connect() || error.is_builder() {
        Response::NotConnected(root_cause(error))
    } else {
        Response::Broken(root_cause(error))
    }
}

fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = iter::successors(Some(&error as &dyn Error), |&cause| {
        // The source of an I/O error skips the error that it wraps.
        let wrapped = cause.downcast_ref().and_then(io::Error::get_ref);
        wrapped.map(|inner| inner as &dyn Error).or_else(|| cause.source())
    });
    let cause = causes.last().unwrap_or(&error);
    cause.downcast_ref().map_or_else(|| cause.to_string(), tls::explain)
}

fn retry_after(answer: &reqwest::Response) -> Option<Duration> {
    let text = answer.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
    let until_date = || {
        let date = httpdate::parse_http_date(text).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    };
    let pause = text.parse().map(Duration::from_secs).ok().or_else(until_date)?;
    Some(pause.clamp(Duration::from_secs(1), Duration::from_secs(24 * 3600)))
}

async fn read<R: Future<Output = Room>>(
    method: Method,
    mut answer: reqwest::Response,
    mut deadline: Instant,
    room: impl Fn(Size) -> R,
) -> Result<Body, String> {
    let is_catalog = method == Method::GetCatalog && answer.status() == 200;
    let limit = if is_catalog { MAX_CATALOG } else { MAX_REPLY };
    let too_large = || format!("is larger than {} MiB", limit >> 20);
    let mut bytes = Vec::new();
    let mut sizes = SIZES.into_iter().peekable();
    let mut granted = None;
    loop {
        let next = timeout_at(deadline, answer.chunk())
            .await
            .map_err(|_| "did not arrive whole in time")?;
        let chunk = match next {
            Ok(Some(chunk)) => chunk,
            Ok(None) => break,
            // Many servers hang up without TLS's close_notify. JSON shows by itself that it is whole.
            Err(_) if serde_json::from_slice::<IgnoredAny>(&bytes).is_ok() => break,
            Err(_) => return Err("broke off".into()),
        };
        if bytes.len() + chunk.len() > limit {
            return Err(too_large());
        }
        while let Some((_, size)) = sizes.next_if(|(past, _)| bytes.len() + chunk.len() > *past) {
            // Any other call may hold memory that a catalog waits for, so it gets no more time.
            let asked = Instant::now();
            let until = if is_catalog { asked + CATALOG_PATIENCE } else { deadline };
            let no_room = |_| "has waited too long behind other large replies";
            granted = timeout_at(until, room(size)).await.map_err(no_room)?;
            if is_catalog {
                deadline += asked.elapsed();
            }
        }
        bytes.extend(chunk);
    }
    bytes.drain(..bytes.len() - without_bom(&bytes).len());
    // Like Go, this reads a byte that is not UTF-8 as U+FFFD.
    if bytes.len() + 2 * bytes.utf8_chunks().skip(1).count() > limit {
        return Err(too_large());
    }
    let text = String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    Ok(Body { text, _room: granted })
}
