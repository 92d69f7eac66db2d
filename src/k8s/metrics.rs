//! The client's Prometheus metrics, and the registry that the servers add theirs to.

use std::time::Duration;

use http::{Method, StatusCode};
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, TextEncoder,
    core::Collector,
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

/// The series about calls to the API server.
#[derive(Clone)]
pub struct ClientMetrics {
    calls: IntCounterVec,
    latency: HistogramVec,
}

impl ClientMetrics {
    /// Registers them.
    pub fn new(registry: &mut Registry) -> prometheus::Result<Self> {
        let (name, labels) = ("rest_client_requests_total", &["code", "host", "method"]);
        let calls = registry.add(name, labels, "Calls to the API server.", None)?;
        let (name, labels) = ("rest_client_request_latency_seconds", &["url", "verb"]);
        let latency =
            registry.add(name, labels, "Time until the API server began to answer.", None)?;
        Ok(Self { calls, latency })
    }

    /// Counts a call to the API server. `code` is `None` if there was no answer.
    pub(super) fn count(
        &self,
        host: &str,
        method: &Method,
        path: &str,
        code: Option<StatusCode>,
        took: Duration,
    ) {
        let code = code.as_ref().map_or("<error>", StatusCode::as_str);
        self.calls.with_label_values(&[code, host, method.as_str()]).inc();
        let url = format!("https://{host}{}", without_names(path));
        self.latency.with_label_values(&[&url, method.as_str()]).observe(took.as_secs_f64());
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

/// Metrics, and a description of each for the reference.
pub struct Registry {
    registry: prometheus::Registry,
    descriptions: Vec<Description>,
}

type Labels = &'static [&'static str];

impl Registry {
    /// A registry that has the metrics of the process, and its version.
    pub fn new() -> prometheus::Result<Self> {
        let registry = prometheus::Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let mut registry = Self { registry, descriptions: Vec::new() };
        let build: IntGaugeVec =
            registry.add("service_catalog_build_info", &["version"], "Always 1.", None)?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        Ok(registry)
    }

    /// The counter that a port takes.
    pub fn dropped_connections(&mut self) -> prometheus::Result<IntCounterVec> {
        let help = "Connections that failed their TLS handshake or were cut off.";
        self.add("service_catalog_connections_dropped_total", &["reason"], help, None)
    }

    /// Every metric but those of the process.
    pub fn descriptions(&self) -> &[Description] {
        &self.descriptions
    }

    /// The text for `/metrics`.
    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    /// Registers a metric. A histogram may have `buckets` of its own.
    pub fn add<M: Metric>(
        &mut self,
        name: &'static str,
        labels: Labels,
        help: &'static str,
        buckets: Option<&[f64]>,
    ) -> prometheus::Result<M> {
        self.descriptions.push(Description { name, kind: M::KIND, labels, help });
        let buckets = buckets.unwrap_or(&BUCKETS);
        let metric = M::create(HistogramOpts::new(name, help).buckets(buckets.into()), labels)?;
        self.registry.register(Box::new(metric.clone())).map(|()| metric)
    }
}

/// A type of metric.
pub trait Metric: Collector + Clone + 'static {
    const KIND: &'static str;
    fn create(options: HistogramOpts, labels: Labels) -> prometheus::Result<Self>;
}

macro_rules! metric_types {
    ($($type:ty: $kind:literal = $create:expr;)*) => {$(
        impl Metric for $type {
            const KIND: &'static str = $kind;
            fn create(options: HistogramOpts, labels: Labels) -> prometheus::Result<Self> {
                ($create as fn(HistogramOpts, Labels) -> _)(options, labels)
            }
        }
    )*};
}

metric_types! {
    IntCounter: "counter" = |options, _| Self::with_opts(options.common_opts);
    IntCounterVec: "counter" = |options, labels| Self::new(options.common_opts, labels);
    IntGauge: "gauge" = |options, _| Self::with_opts(options.common_opts);
    IntGaugeVec: "gauge" = |options, labels| Self::new(options.common_opts, labels);
    HistogramVec: "histogram" = Self::new;
}

/// Declares a server's `Metrics`. A series' comment is its help text. Each of the `others` is made by
/// a function of the registry.
macro_rules! metrics {
    (
        series {$(
            #[doc = $help:literal]
            $vis:vis $field:ident: $type:ty = $name:literal $labels:tt $(in $buckets:ident)?,
        )*}
        others { $($other_vis:vis $other:ident: $other_type:ty = $make:expr,)* }
    ) => {
        /// Every series that the server exports.
        pub struct Metrics {
            pub registry: Registry,
            $($vis $field: $type,)*
            $($other_vis $other: $other_type,)*
        }

        impl Metrics {
            /// Registers every metric.
            pub fn new() -> prometheus::Result<Self> {
                let mut registry = Registry::new()?;
                Ok(Self {
                    $($field: registry.add($name, &$labels, $help.trim(), None$(.or(Some(&$buckets[..])))?)?,)*
                    $($other: $make(&mut registry)?,)*
                    registry,
                })
            }
        }
    };
}
pub(crate) use metrics;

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
