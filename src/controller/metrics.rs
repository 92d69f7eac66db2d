//! The controller's Prometheus metrics. Names that begin with `servicecatalog` are the original's.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use prometheus::{HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, core::Collector};
use strum::VariantArray;

use crate::{
    api::{Concept, Kind, Scope},
    k8s::metrics::{ClientMetrics, Registry, metrics},
    osb::Method,
    reconcile::cache::{
        Index, Record,
        health::{Concern, Lag, State},
    },
};

/// Brokers answer in milliseconds, or take as long as the timeout allows.
const BROKER_BUCKETS: [f64; 9] = [0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0];

metrics! {
    series {
        /// Brokers, instances and bindings, by state.
        objects: IntGaugeVec = "service_catalog_objects" ["kind", "state"],
        /// The longest that any object has been in a state other than `Ready`.
        oldest: IntGaugeVec = "service_catalog_oldest_object_age_seconds" ["kind", "state"],
        /// 1 while a broker's catalog is up to date.
        broker_ready: IntGaugeVec = "service_catalog_broker_ready" ["broker", "namespace"],
        /// Instances that lack their plan's maintenance version: `Behind`, or of `Unknown` version.
        lagging: IntGaugeVec = "service_catalog_instances_behind" ["lag"],
        /// Objects by their worst concern: `Expired`, `RotationFailing`, `Expiring`, `SecretOutdated` or `ParametersChanged`.
        concerns: IntGaugeVec = "service_catalog_objects_of_concern" ["concern"],
        /// Classes that a broker offers.
        classes: IntGaugeVec = "servicecatalog_broker_service_class_count" ["broker", "namespace"],
        /// Plans that a broker offers.
        plans: IntGaugeVec = "servicecatalog_broker_service_plan_count" ["broker", "namespace"],
        /// Calls to brokers. The status is `2xx` to `5xx`, or `client-error` for no answer.
        requests: IntCounterVec = "servicecatalog_osb_request_count" ["broker", "method", "status"],
        /// Time for a call to a broker.
        latency: HistogramVec =
            "service_catalog_broker_request_duration_seconds" ["broker"] in BROKER_BUCKETS,
        /// When the backups' CronJob last succeeded. 0 if it never has, or there is none.
        pub(super) last_backup: IntGauge = "service_catalog_last_backup_timestamp_seconds" [],
        /// 1 in the replica that does the work.
        pub(super) leader: IntGauge = "service_catalog_controller_leader" [],
        /// 1 while the catalog is marked as halted.
        pub(super) halted: IntGauge = "service_catalog_controller_halted" [],
        /// Objects that are due: being worked on, or waiting for their turn.
        pub(super) queue_depth: IntGauge = "service_catalog_controller_queue_depth" [],
        /// Objects that wait for a retry, a poll, a relist or another object.
        pub(super) waiting: IntGauge = "service_catalog_controller_waiting_objects" [],
        /// Instances and bindings that have gone while their broker may still hold them.
        pub(super) abandoned: IntCounterVec = "service_catalog_abandoned_total" ["kind"],
        /// Steps that the API server refused or did not answer.
        pub(super) failures: IntCounterVec = "service_catalog_controller_failures_total" ["kind"],
    }
    others {
        pub(super) dropped: IntCounterVec = Registry::dropped_connections,
        pub(super) client: ClientMetrics = ClientMetrics::new,
        // Locked during a scrape, which sets the gauges afresh.
        scraping: Mutex<()> = |_| prometheus::Result::Ok(Mutex::default()),
    }
}

impl Metrics {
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
        let _scraping = self.scraping.lock();
        // A rate needs a sample from before the first increase.
        for kind in [Kind::INSTANCE, Kind::BINDING] {
            self.abandoned.with_label_values(&[kind.name()]);
        }
        self.count_states(index, now);
        self.count_offerings(index);
        self.count_lagging(index);
        self.count_concerns(index);
        self.registry.render()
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

    fn count_lagging(&self, index: &Index) {
        let provisioned = index.instances().filter(|(_, instance)| instance.common.is_confirmed);
        let lags: Vec<_> = provisioned
            .filter_map(|(_, instance)| {
                Lag::of(&instance.version, &index.plans_of(instance)[1]?.version)
            })
            .collect();
        for lag in [Lag::Behind, Lag::Unknown] {
            let count = lags.iter().filter(|one| **one == lag).count();
            self.lagging.with_label_values(&[<&str>::from(lag)]).set(count as i64);
        }
    }

    fn count_concerns(&self, index: &Index) {
        let all = index.of_kind(Kind::INSTANCE).chain(index.of_kind(Kind::BINDING));
        let found: Vec<_> =
            all.filter_map(|(_, record)| record.instance_or_binding()?.concern).collect();
        for concern in Concern::VARIANTS {
            let count = found.iter().filter(|one| *one == concern).count();
            self.concerns.with_label_values(&[<&str>::from(concern)]).set(count as i64);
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
