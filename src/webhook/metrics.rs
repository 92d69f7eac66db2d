//! Prometheus metrics. Every label takes its values from a fixed set.

use std::time::Duration;

use http::{Method, StatusCode};
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, TextEncoder, core::Collector,
};

use crate::{
    admission::{Outcome, Verdict, routes::Route},
    api::Kind,
};

/// The original's buckets, after five finer ones: most reviews take far less than 5 ms.
const BUCKETS: [f64; 16] = [
    0.00005, 0.0001, 0.00025, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0,
];

/// A metric's name, labels and meaning, for the reference.
#[derive(Clone, Copy)]
pub struct Description {
    pub name: &'static str,
    pub kind: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

/// Every series that the server exports.
pub struct Metrics {
    registry: Registry,
    descriptions: Vec<Description>,
    latency: HistogramVec,
    requests: IntCounterVec,
    in_flight: IntGaugeVec,
    api_calls: IntCounterVec,
    api_latency: HistogramVec,
    reviews: IntCounterVec,
    warnings: IntCounterVec,
    lookups: IntCounterVec,
    lookup_latency: HistogramVec,
    cache_objects: IntGaugeVec,
    cache_current: IntGaugeVec,
    cache_errors: IntCounterVec,
    expiry: IntGaugeVec,
    dropped: IntCounterVec,
    pub panics: IntCounter,
    pub certificate_reads: IntCounter,
    pub certificate_errors: IntCounter,
    pub ready: IntGauge,
}

/// The series of one webhook path.
#[derive(Clone)]
pub struct RouteMetrics {
    pub latency: Histogram,
    pub answered: IntCounter,
    pub in_flight: IntGauge,
}

/// The series of one cache.
pub struct CacheMetrics {
    pub objects: IntGauge,
    pub current: IntGauge,
    pub errors: IntCounter,
}

impl Metrics {
    /// Registers every metric.
    pub fn new() -> prometheus::Result<Self> {
        let mut new = Builder::default();
        #[cfg(target_os = "linux")]
        new.registry
            .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        new.gauge("service_catalog_build_info", &["version"], "Always 1.")?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let none: &[&str] = &[];
        Ok(Self {
            ready: new
                .gauge("service_catalog_ready", &[], "1 while the readiness probe passes.")?
                .with_label_values(none),
            reviews: new.counter(
                "service_catalog_reviews_total",
                &["kind", "phase", "operation", "verdict", "reason"],
                "Reviews, by verdict and by the reason for a denial.",
            )?,
            warnings: new.counter(
                "service_catalog_warnings_total",
                &["kind"],
                "Warnings sent to requesters.",
            )?,
            lookups: new.counter(
                "service_catalog_lookups_total",
                &["lookup", "outcome"],
                "Questions put to the API server for a review.",
            )?,
            lookup_latency: new.histogram(
                "service_catalog_lookup_duration_seconds",
                &["lookup"],
                "Time for one such question, retries included.",
            )?,
            cache_objects: new.gauge(
                "service_catalog_cache_objects",
                &["kind"],
                "Objects in a cache.",
            )?,
            cache_current: new.gauge(
                "service_catalog_cache_current",
                &["kind"],
                "1 while a watch feeds the cache.",
            )?,
            cache_errors: new.counter(
                "service_catalog_cache_errors_total",
                &["kind"],
                "Lists and watches that failed.",
            )?,
            expiry: new.gauge(
                "service_catalog_certificate_expiry_timestamp_seconds",
                &["certificate"],
                "When the serving certificate, or the managed CA, expires.",
            )?,
            dropped: new.counter(
                "service_catalog_connections_dropped_total",
                &["reason"],
                "Connections that failed their TLS handshake or were cut off.",
            )?,
            latency: new.histogram(
                "controller_runtime_webhook_latency_seconds",
                &["webhook"],
                "Time to answer a request, by path.",
            )?,
            requests: new.counter(
                "controller_runtime_webhook_requests_total",
                &["webhook", "code"],
                "Requests, by path and HTTP code. A denial is a 200.",
            )?,
            in_flight: new.gauge(
                "controller_runtime_webhook_requests_in_flight",
                &["webhook"],
                "Requests being answered, by path.",
            )?,
            panics: new
                .counter(
                    "controller_runtime_webhook_panics_total",
                    &[],
                    "Reviews that were denied because the server panicked.",
                )?
                .with_label_values(none),
            certificate_reads: new
                .counter(
                    "certwatcher_read_certificate_total",
                    &[],
                    "Attempts to load or renew the certificate.",
                )?
                .with_label_values(none),
            certificate_errors: new
                .counter(
                    "certwatcher_read_certificate_errors_total",
                    &[],
                    "Attempts to load or renew the certificate that failed.",
                )?
                .with_label_values(none),
            api_calls: new.counter(
                "rest_client_requests_total",
                &["code", "host", "method"],
                "Calls to the API server.",
            )?,
            api_latency: new.histogram(
                "rest_client_request_latency_seconds",
                &["url", "verb"],
                "Time until the API server began to answer.",
            )?,
            registry: new.registry,
            descriptions: new.descriptions,
        })
    }

    /// Every metric but those of the process.
    pub fn descriptions(&self) -> &[Description] {
        &self.descriptions
    }

    /// The text for `/metrics`.
    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    /// The series of a path, looked up once.
    pub fn route(&self, path: &str) -> RouteMetrics {
        RouteMetrics {
            latency: self.latency.with_label_values(&[path]),
            answered: self.requests(path, StatusCode::OK),
            in_flight: self.in_flight.with_label_values(&[path]),
        }
    }

    /// The requests to a path that got this code.
    pub fn requests(&self, path: &str, code: StatusCode) -> IntCounter {
        self.requests.with_label_values(&[path, code.as_str()])
    }

    /// The series of a kind's cache.
    pub fn cache(&self, kind: Kind) -> CacheMetrics {
        CacheMetrics {
            objects: self.cache_objects.with_label_values(&[kind.name()]),
            current: self.cache_current.with_label_values(&[kind.name()]),
            errors: self.cache_errors.with_label_values(&[kind.name()]),
        }
    }

    /// Counts a review.
    pub fn review(&self, route: Route, verdict: &Verdict) {
        let (word, reason) = verdict.reason().map_or(("allowed", ""), |reason| ("denied", reason));
        let kind = route.kind.name();
        self.reviews
            .with_label_values(&[
                kind,
                route.phase.name(),
                verdict.header.operation.name(),
                word,
                reason,
            ])
            .inc();
        if let Outcome::Judged { findings, .. } = &verdict.outcome
            && !findings.warnings.is_empty()
        {
            self.warnings.with_label_values(&[kind]).inc_by(findings.warnings.len() as u64);
        }
    }

    /// Counts a lookup.
    pub fn lookup(&self, lookup: &'static str, answered: bool, took: Duration) {
        self.lookups
            .with_label_values(&[lookup, if answered { "answered" } else { "failed" }])
            .inc();
        self.lookup_latency.with_label_values(&[lookup]).observe(took.as_secs_f64());
    }

    /// Counts a call to the API server. `code` is `None` if there was no answer.
    pub fn api_call(
        &self,
        host: &str,
        method: &Method,
        path: &str,
        code: Option<StatusCode>,
        took: Duration,
    ) {
        let code = code.as_ref().map_or("<error>", StatusCode::as_str);
        self.api_calls.with_label_values(&[code, host, method.as_str()]).inc();
        let url = format!("https://{host}{}", without_names(path));
        self.api_latency.with_label_values(&[&url, method.as_str()]).observe(took.as_secs_f64());
    }

    /// Records when a certificate expires, in seconds since 1970.
    pub fn expiry(&self, certificate: &'static str, seconds: i64) {
        self.expiry.with_label_values(&[certificate]).set(seconds);
    }

    /// Counts a connection that did not end as its client wished.
    pub fn dropped(&self, reason: &'static str) {
        self.dropped.with_label_values(&[reason]).inc();
    }
}

/// An API path with placeholders for its namespace and name.
fn without_names(path: &str) -> String {
    let mut parts: Vec<_> = path.split('/').collect();
    let mut resource = if path.starts_with("/apis/") { 4 } else { 3 };
    if parts.len() > resource + 2 && parts[resource] == "namespaces" {
        parts[resource + 1] = "{namespace}";
        resource += 2;
    }
    if let Some(name) = parts.get_mut(resource + 1) {
        *name = "{name}";
    }
    parts.join("/")
}

#[derive(Default)]
struct Builder {
    registry: Registry,
    descriptions: Vec<Description>,
}

type Labels = &'static [&'static str];

impl Builder {
    fn counter(
        &mut self,
        name: &'static str,
        labels: Labels,
        help: &'static str,
    ) -> prometheus::Result<IntCounterVec> {
        self.add(
            IntCounterVec::new(Opts::new(name, help), labels)?,
            Description { name, kind: "counter", labels, help },
        )
    }

    fn gauge(
        &mut self,
        name: &'static str,
        labels: Labels,
        help: &'static str,
    ) -> prometheus::Result<IntGaugeVec> {
        self.add(
            IntGaugeVec::new(Opts::new(name, help), labels)?,
            Description { name, kind: "gauge", labels, help },
        )
    }

    fn histogram(
        &mut self,
        name: &'static str,
        labels: Labels,
        help: &'static str,
    ) -> prometheus::Result<HistogramVec> {
        let metric =
            HistogramVec::new(HistogramOpts::new(name, help).buckets(BUCKETS.into()), labels)?;
        self.add(metric, Description { name, kind: "histogram", labels, help })
    }

    fn add<M: Collector + Clone + 'static>(
        &mut self,
        metric: M,
        description: Description,
    ) -> prometheus::Result<M> {
        self.descriptions.push(description);
        self.registry.register(Box::new(metric.clone())).map(|()| metric)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_becomes_a_label() {
        for (path, label) in [
            ("/apis/g/v1/plans", "/apis/g/v1/plans"),
            ("/apis/g/v1/plans/gold", "/apis/g/v1/plans/{name}"),
            ("/apis/g/v1/namespaces/a/plans", "/apis/g/v1/namespaces/{namespace}/plans"),
            ("/api/v1/namespaces/a/secrets/ca", "/api/v1/namespaces/{namespace}/secrets/{name}"),
        ] {
            assert_eq!(without_names(path), label);
        }
    }
}
