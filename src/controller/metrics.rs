//! The controller's Prometheus metrics. Names that begin with `servicecatalog` are the original's.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, core::Collector};

use crate::{
    api::{Concept, Kind, Scope},
    k8s::metrics::{ClientMetrics, Description, Registry},
    osb::Method,
    reconcile::{index::Index, records::Record},
};

/// Every series that the controller exports.
pub struct Metrics {
    /// Locked during a scrape, which sets the gauges afresh.
    registry: Mutex<Registry>,
    classes: IntGaugeVec,
    plans: IntGaugeVec,
    requests: IntCounterVec,
    waiting: IntGauge,
    pub(super) leader: IntGauge,
    pub(super) failures: IntCounterVec,
    pub(super) client: ClientMetrics,
    pub(super) dropped: IntCounterVec,
}

impl Metrics {
    /// Registers every metric.
    pub fn new() -> prometheus::Result<Self> {
        let mut new = Registry::new()?;
        let by_broker = &["broker", "namespace"];
        let none: &[&str] = &[];
        Ok(Self {
            classes: new.gauge("servicecatalog_broker_service_class_count", by_broker, "Classes that a broker offers.")?,
            plans: new.gauge("servicecatalog_broker_service_plan_count", by_broker, "Plans that a broker offers.")?,
            requests: new.counter(
                "servicecatalog_osb_request_count",
                &["broker", "method", "status"],
                "Calls to brokers. The status is `2xx` to `5xx`, or `client-error` if there was no answer.",
            )?,
            leader: new
                .gauge("service_catalog_controller_leader", &[], "1 in the replica that does the work.")?
                .with_label_values(none),
            waiting: new
                .gauge(
                    "service_catalog_controller_waiting_objects",
                    &[],
                    "Objects that wait for a retry, a poll, a relist or another object.",
                )?
                .with_label_values(none),
            failures: new.counter(
                "service_catalog_controller_failures_total",
                &["kind"],
                "Steps that the API server refused or did not answer.",
            )?,
            dropped: new.dropped_connections()?,
            client: ClientMetrics::new(&mut new)?,
            registry: new.into(),
        })
    }

    /// Every metric but those of the process.
    pub fn descriptions(&self) -> Vec<Description> {
        self.registry.lock().descriptions().to_vec()
    }

    pub(super) fn count_request(&self, broker: &str, method: Method, code: Option<u16>) {
        let status = code.map_or("client-error".into(), |code| format!("{}xx", code / 100));
        self.requests.with_label_values(&[broker, &format!("{method:?}"), &status]).inc();
    }

    /// Drops the series of a broker that is gone.
    pub(super) fn forget(&self, broker: &str) {
        for series in self.requests.collect().iter().flat_map(|family| family.get_metric()) {
            // The labels come in the order of their names, which is also that of their declaration.
            let values: Vec<_> = series.get_label().iter().map(|label| label.value()).collect();
            if values.first() == Some(&broker) {
                drop(self.requests.remove_label_values(&values));
            }
        }
    }

    /// The text for `/metrics`.
    pub(super) fn render(&self, index: &Index, waiting: usize) -> String {
        let registry = self.registry.lock();
        self.waiting.set(waiting as i64);
        for (gauge, concept) in [(&self.classes, Concept::Class), (&self.plans, Concept::Plan)] {
            gauge.reset();
            for scope in Scope::BOTH {
                let brokers = index.of_kind(Kind { concept: Concept::Broker, scope });
                let mut counts: BTreeMap<_, _> = brokers.map(|(key, _)| (key, 0)).collect();
                for (_, record) in index.of_kind(Kind { concept, scope }) {
                    if let Record::Entry(entry) = record
                        && let Some(count) = counts.get_mut(&entry.broker)
                    {
                        *count += i64::from(!entry.is_removed);
                    }
                }
                for (broker, count) in counts {
                    gauge.with_label_values(&[&*broker.name, &broker.namespace]).set(count);
                }
            }
        }
        registry.render()
    }
}
