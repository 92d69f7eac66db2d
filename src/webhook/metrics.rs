//! Prometheus metrics. Every label takes its values from a bounded set.

use std::{collections::HashSet, time::Duration};

use http::StatusCode;
use parking_lot::Mutex;
use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

use crate::{
    admission::{Outcome, Verdict, routes::Endpoint},
    api::AnyKind,
    k8s::metrics::{ClientMetrics, Registry, metrics},
};

const MAX_NAMED_POLICIES: usize = 200;

metrics! {
    series {
        /// 1 while the readiness probe passes.
        pub ready: IntGauge = "service_catalog_ready" [],
        /// Reviews, by verdict and by the reason for a denial.
        reviews: IntCounterVec =
            "service_catalog_reviews_total" ["kind", "phase", "operation", "verdict", "reason"],
        /// Warnings sent to requesters.
        warnings: IntCounterVec = "service_catalog_warnings_total" ["kind"],
        /// Writes that break a CatalogPolicy. Policies after the first 200 count as `(others)`.
        policy_violations: IntCounterVec =
            "service_catalog_policy_violations_total" ["policy", "action"],
        /// Questions put to the API server for a review.
        lookups: IntCounterVec = "service_catalog_lookups_total" ["lookup", "outcome"],
        /// Time for one such question, retries included.
        lookup_latency: HistogramVec = "service_catalog_lookup_duration_seconds" ["lookup"],
        /// Objects in a cache.
        cache_objects: IntGaugeVec = "service_catalog_cache_objects" ["kind"],
        /// 1 while a watch feeds the cache.
        cache_current: IntGaugeVec = "service_catalog_cache_current" ["kind"],
        /// Lists that failed, and watches that could not be resumed.
        cache_errors: IntCounterVec = "service_catalog_cache_errors_total" ["kind"],
        /// When the serving certificate, or the managed CA, expires.
        expiry: IntGaugeVec =
            "service_catalog_certificate_expiry_timestamp_seconds" ["certificate"],
        /// Time to answer a request, by path.
        latency: HistogramVec = "controller_runtime_webhook_latency_seconds" ["webhook"],
        /// Requests, by path and HTTP code. A denial is a 200.
        requests: IntCounterVec = "controller_runtime_webhook_requests_total" ["webhook", "code"],
        /// Requests being answered, by path.
        in_flight: IntGaugeVec = "controller_runtime_webhook_requests_in_flight" ["webhook"],
        /// Reviews that were denied because the server panicked.
        pub panics: IntCounter = "controller_runtime_webhook_panics_total" [],
        /// Attempts to load or renew the certificate.
        pub certificate_reads: IntCounter = "certwatcher_read_certificate_total" [],
        /// Attempts to load or renew the certificate that failed.
        pub certificate_errors: IntCounter = "certwatcher_read_certificate_errors_total" [],
    }
    others {
        pub dropped: IntCounterVec = Registry::dropped_connections,
        pub client: ClientMetrics = ClientMetrics::new,
        named_policies: Mutex<HashSet<Box<str>>> = |_| prometheus::Result::Ok(Mutex::default()),
    }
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
        let (phase, operation) = (endpoint.phase().name(), verdict.header.operation.name());
        self.reviews.with_label_values(&[kind, phase, operation, word, reason]).inc();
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
