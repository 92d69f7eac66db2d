//! Counting brokers, instances and bindings by state, and picking out those that are stuck.

use std::{cmp::Reverse, collections::BTreeMap};

use http::StatusCode;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    Options, Verdict, advice,
    components::Found,
    upgrades::{Behind, Versions},
};
use crate::{
    api::{Concept, Kind, Status, StoredObject},
    k8s::{Collection, Error, RetryingClient},
    reconcile::cache::health::{self, Concern, Health, State},
    syntax::shortened,
};

/// The Go controller does not limit its messages.
const MAX_MESSAGE: usize = 1024;

#[derive(Default, Serialize)]
pub struct Objects {
    /// `None` is every namespace.
    pub namespace: Option<String>,
    /// By kind, for the kinds that could be listed.
    pub counts: BTreeMap<&'static str, BTreeMap<State, usize>>,
    pub brokers: Vec<Row>,
    /// Brokers first, since they hold up other objects, and then the oldest.
    pub stuck: Vec<Row>,
    pub paused: Vec<Row>,
    pub behind: Vec<Behind>,
    /// Ready objects that something is amiss with, which needs no person yet.
    pub notices: Vec<Row>,
}

/// One object.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub state: State,
    /// How long it has been in that state, unless it is ready.
    pub age_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concern: Option<Concern>,
    pub reason: String,
    pub message: String,
    /// What to do about it, if anything is amiss.
    pub next: Option<&'static str>,
    /// The plan that an instance is still on, if an update has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_in_force: Option<String>,
    /// Why it is paused, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<String>,
}

impl Row {
    pub fn new(kind: Kind, object: &StoredObject, health: Health, now: i64) -> Self {
        let cut = |text: &str| shortened(text, MAX_MESSAGE);
        let status: Status = object.status.view();
        let concern = Concern::of(object, &status)
            .filter(|(concern, _)| health.state == State::Ready || *concern == Concern::Expired);
        let of_concern = concern.and_then(|(_, r#type)| status.condition(r#type).cloned());
        let condition = of_concern.or_else(|| health::main_condition(object)).unwrap_or_default();
        let concern = concern.map(|(concern, _)| concern);
        let has_failed_update = health.state == State::Failed && status.is_provisioned();
        Self {
            plan_in_force: has_failed_update.then(|| cut(status.external_properties.plan_name())),
            kind: kind.name(),
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            state: health.state,
            age_seconds: health.age(now),
            concern,
            reason: condition.reason.to_string(),
            message: cut(&condition.message),
            paused: object.pause().map(cut),
            next: concern
                .map(advice::for_concern)
                .or_else(|| advice::next_step(kind.concept, object, health.state, &condition)),
        }
    }
}

impl Objects {
    pub(super) async fn read(&mut self, api: &RetryingClient, options: &Options) -> Found {
        self.namespace.clone_from(&options.namespace);
        let mut instances = self.add_kind(api, Kind::INSTANCE, options).await;
        if self.namespace.is_none()
            && instances.as_ref().is_err_and(|error| error.is(StatusCode::FORBIDDEN))
        {
            self.namespace = Some(api.client.default_namespace().into());
            instances = self.add_kind(api, Kind::INSTANCE, options).await;
        }
        match instances {
            Err(error) if error.is(StatusCode::NOT_FOUND) => {
                return Ok((Verdict::Problem, "the cluster serves no ServiceInstances".into()));
            }
            listed => listed?,
        }
        let mut hidden = Vec::new();
        for kind in
            Kind::ALL.into_iter().filter(|&kind| kind.has_finalizer() && kind != Kind::INSTANCE)
        {
            match self.add_kind(api, kind, options).await {
                // The check of the CRDs reports that.
                Err(error) if error.is(StatusCode::NOT_FOUND) => {}
                Err(error) if error.is(StatusCode::FORBIDDEN) => hidden.push(kind.plural()),
                listed => listed?,
            }
        }
        self.stuck.sort_by_key(|row| (!row.kind.ends_with("Broker"), Reverse(row.age_seconds)));

        let place = self
            .namespace
            .as_ref()
            .map_or("any namespace".into(), |name| format!("namespace {name}"));
        let (verdict, mut detail) = match self.stuck.len() {
            0 => (
                if hidden.is_empty() { Verdict::Ok } else { Verdict::Unknown },
                format!("none is stuck in {place}"),
            ),
            count => (Verdict::Problem, format!("{count} failed or stuck")),
        };
        if !self.behind.is_empty() {
            detail += &format!("; {} can be upgraded", self.behind.len());
        }
        if !hidden.is_empty() {
            detail += &format!("; you cannot list {}", hidden.join(", "));
        }
        Ok((verdict, detail))
    }

    async fn add_kind(
        &mut self,
        api: &RetryingClient,
        kind: Kind,
        options: &Options,
    ) -> Result<(), Error> {
        let now = api.client.server_time().unix_timestamp();
        let namespace = self.namespace.as_deref().unwrap_or_default();
        let versions = match kind {
            Kind::INSTANCE => Versions::read(api, namespace).await?,
            _ => Versions::default(),
        };
        let pages = Collection::catalog(kind, namespace).all();
        let mut counts = BTreeMap::from(State::ALL.map(|state| (state, 0)));
        api.list(pages, |json| {
            let object = StoredObject::salvage(json).unwrap_or_default();
            let health = Health::of(kind.concept, &object);
            *counts.entry(health.state).or_default() += 1;
            let is_broker = kind.concept == Concept::Broker;
            let concern = Concern::of(&object, &object.status.view()).map(|(concern, _)| concern);
            let is_stuck = match health.state {
                _ if object.is_being_restored() => true,
                State::Ready => concern == Some(Concern::RotationFailing),
                State::Failed => true,
                State::Waiting if is_broker => true,
                _ => health
                    .age(now)
                    .is_none_or(|age| age.unsigned_abs() >= options.stuck_after.as_secs()),
            };
            let row = || Row::new(kind, &object, health, now);
            self.brokers.extend(is_broker.then(row));
            self.stuck.extend(is_stuck.then(row));
            self.notices
                .extend((concern.is_some() && health.state == State::Ready && !is_stuck).then(row));
            self.paused.extend(object.pause().map(|_| row()));
            self.behind.extend(versions.compare(&object));
        })
        .await?;
        self.counts.insert(kind.name(), counts);
        Ok(())
    }
}
