//! The controller's Prometheus metrics. Names that begin with `servicecatalog` are the original's.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use prometheus::{HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, core::Collector};

use crate::{
    api::{Concept, Kind, Scope},
    k8s::metrics::{ClientMetrics, Description, Registry},
    osb::Method,
    reconcile::cache::{Index, Record, health::State},
};

/// Brokers answer in milliseconds, or take as long as the timeout allows.
const BROKER_BUCKETS: [f64; 9] = [0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0];

/// Every series that the controller exports.
pub struct Metrics {
    /// Locked during a scrape, which sets the gauges afresh.
    registry: Mutex<Registry>,
    classes: IntGaugeVec,
    plans: IntGaugeVec,
    requests: IntCounterVec,
    latency: HistogramVec,
    objects: IntGaugeVec,
    oldest: IntGaugeVec,
    broker_ready: IntGaugeVec,
    pub(super) waiting: IntGauge,
    pub(super) queue_depth: IntGauge,
    pub(super) halted: IntGauge,
    pub(super) last_backup: IntGauge,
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
        let by_state = &["kind", "state"];
        Ok(Self {
            objects: new.gauge(
                "service_catalog_objects",
                by_state,
                "Brokers, instances and bindings, by state.",
            )?,
            oldest: new.gauge(
                "service_catalog_oldest_object_age_seconds",
                by_state,
                "The longest that any object has been in a state other than `Ready`.",
            )?,
            broker_ready: new.gauge(
                "service_catalog_broker_ready",
                by_broker,
                "1 while a broker's catalog is up to date.",
            )?,
            classes: new.gauge(
                "servicecatalog_broker_service_class_count",
                by_broker,
                "Classes that a broker offers.",
            )?,
            plans: new.gauge(
                "servicecatalog_broker_service_plan_count",
                by_broker,
                "Plans that a broker offers.",
            )?,
            requests: new.counter(
                "servicecatalog_osb_request_count",
                &["broker", "method", "status"],
                "Calls to brokers. The status is `2xx` to `5xx`, or `client-error` for no answer.",
            )?,
            latency: new.histogram_with(
                &BROKER_BUCKETS,
                "service_catalog_broker_request_duration_seconds",
                &["broker"],
                "Time for a call to a broker.",
            )?,
            last_backup: new.single(
                "service_catalog_last_backup_timestamp_seconds",
                "When the backups' CronJob last succeeded. 0 if it never has, or there is none.",
            )?,
            leader: new.single(
                "service_catalog_controller_leader",
                "1 in the replica that does the work.",
            )?,
            halted: new.single(
                "service_catalog_controller_halted",
                "1 while the catalog is marked as halted.",
            )?,
            queue_depth: new.single(
                "service_catalog_controller_queue_depth",
                "Objects that are due: being worked on, or waiting for their turn.",
            )?,
            waiting: new.single(
                "service_catalog_controller_waiting_objects",
                "Objects that wait for a retry, a poll, a relist or another object.",
            )?,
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

    pub(super) fn count_request(
        &self,
        broker: &str,
        method: Method,
        code: Option<u16>,
        took: Duration,
    ) {
        self.latency.with_label_values(&[broker]).observe(took.as_secs_f64());
        let status = code.map_or("client-error".into(), |code| format!("{}xx", code / 100));
        self.requests.with_label_values(&[broker, method.into(), &status]).inc();
    }

    /// Drops the series of a broker that is gone.
    pub(super) fn forget(&self, broker: &str) {
        drop(self.latency.remove_label_values(&[broker]));
        for series in self.requests.collect().iter().flat_map(|family| family.get_metric()) {
            // The labels come in the order of their names, which is also that of their declaration.
            let values: Vec<_> = series.get_label().iter().map(|label| label.value()).collect();
            if values.first() == Some(&broker) {
                drop(self.requests.remove_label_values(&values));
            }
        }
    }

    /// The text for `/metrics`. `now` is a Unix time.
    pub(super) fn render(&self, index: &Index, now: i64) -> String {
        let registry = self.registry.lock();
        self.count_states(index, now);
        self.count_offerings(index);
        registry.render()
    }

    fn count_states(&self, index: &Index, now: i64) {
        self.broker_ready.reset();
        for kind in Kind::ALL.into_iter().filter(|kind| kind.has_finalizer()) {
            let mut counts = [0; State::ALL.len()];
            let mut oldest = counts;
            for (key, record) in index.of_kind(kind) {
                let Some(health) = record.health() else { continue };
                let at = health.state as usize;
                counts[at] += 1;
                oldest[at] = oldest[at].max(health.age(now).unwrap_or_default());
                if kind.concept == Concept::Broker {
                    let ready = self.broker_ready.with_label_values(&[&*key.name, &key.namespace]);
                    ready.set((health.state == State::Ready).into());
                }
            }
            for state in State::ALL {
                let labels = [kind.name(), &state.to_string()];
                self.objects.with_label_values(&labels).set(counts[state as usize]);
                if state != State::Ready {
                    self.oldest.with_label_values(&labels).set(oldest[state as usize]);
                }
            }
        }
    }

    fn count_offerings(&self, index: &Index) {
        for (gauge, concept) in [(&self.classes, Concept::Class), (&self.plans, Concept::Plan)] {
            gauge.reset();
            for scope in Scope::BOTH {
                let brokers = index.of_kind(Kind { concept: Concept::Broker, scope });
                let mut counts: BTreeMap<_, _> = brokers.map(|(key, _)| (key, 0)).collect();
                for (_, record) in index.of_kind(Kind { concept, scope }) {
                    if let Record::Offering(offering) = record
                        && let Some(count) = counts.get_mut(&offering.broker)
                    {
                        *count += i64::from(!offering.is_removed);
                    }
                }
                for (broker, count) in counts {
                    gauge.with_label_values(&[&*broker.name, &broker.namespace]).set(count);
                }
            }
        }
    }
}
