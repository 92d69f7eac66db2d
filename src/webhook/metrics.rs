//! Prometheus metrics. Every label takes its values from a bounded set.

use std::{collections::HashSet, time::Duration};

use parking_lot::Mutex;

use http::StatusCode;
use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

use crate::{
    admission::{Outcome, Verdict, routes::Endpoint},
    api::AnyKind,
    k8s::metrics::{ClientMetrics, Description, Registry},
};

const MAX_NAMED_POLICIES: usize = 200;

/// Every series that the server exports.
pub struct Metrics {
    registry: Registry,

    latency: HistogramVec,
    requests: IntCounterVec,
    in_flight: IntGaugeVec,
    pub client: ClientMetrics,
    reviews: IntCounterVec,
    warnings: IntCounterVec,
    policy_violations: IntCounterVec,
    named_policies: Mutex<HashSet<Box<str>>>,
    lookups: IntCounterVec,
    lookup_latency: HistogramVec,
    cache_objects: IntGaugeVec,
    cache_current: IntGaugeVec,
    cache_errors: IntCounterVec,
    expiry: IntGaugeVec,
    pub dropped: IntCounterVec,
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
        let mut new = Registry::new()?;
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
            policy_violations: new.counter(
                "service_catalog_policy_violations_total",
                &["policy", "action"],
                "Writes that break a CatalogPolicy. Policies after the first 200 count as `(others)`.",
            )?,
            named_policies: Mutex::default(),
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
            dropped: new.dropped_connections()?,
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
            client: ClientMetrics::new(&mut new)?,
            registry: new,
        })
    }

    /// Every metric but those of the process.
    pub fn descriptions(&self) -> &[Description] {
        self.registry.descriptions()
    }

    /// The text for `/metrics`.
    pub fn render(&self) -> String {
        self.registry.render()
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
    pub fn cache(&self, kind: AnyKind) -> CacheMetrics {
        CacheMetrics {
            objects: self.cache_objects.with_label_values(&[kind.name()]),
            current: self.cache_current.with_label_values(&[kind.name()]),
            errors: self.cache_errors.with_label_values(&[kind.name()]),
        }
    }

    /// Counts a review.
    pub fn review(&self, endpoint: Endpoint, verdict: &Verdict) {
        let (word, reason) = verdict.reason().map_or(("allowed", ""), |reason| ("denied", reason));
        let kind = endpoint.kind_name();
        self.reviews
            .with_label_values(&[
                kind,
                endpoint.phase().name(),
                verdict.header.operation.name(),
                word,
                reason,
            ])
            .inc();
        for (policy, action) in verdict.broken_policies() {
            let mut named = self.named_policies.lock();
            if named.len() < MAX_NAMED_POLICIES {
                named.insert(policy.clone());
            }
            let policy = if named.contains(policy) { policy } else { "(others)" };
            self.policy_violations.with_label_values(&[policy, action.into()]).inc();
        }
        if let Outcome::Judged { findings, .. } = &verdict.outcome
            && !findings.warnings.is_empty()
        {
            self.warnings.with_label_values(&[kind]).inc_by(findings.warnings.len() as u64);
        }
    }

    /// Counts a lookup.
    pub fn lookup<T, E>(&self, lookup: &'static str, result: &Result<T, E>, took: Duration) {
        let outcome = if result.is_ok() { "answered" } else { "failed" };
        self.lookups.with_label_values(&[lookup, outcome]).inc();
        self.lookup_latency.with_label_values(&[lookup]).observe(took.as_secs_f64());
    }

    /// Records when a certificate expires, in seconds since 1970.
    pub fn expiry(&self, certificate: &'static str, seconds: i64) {
        self.expiry.with_label_values(&[certificate]).set(seconds);
    }
}
