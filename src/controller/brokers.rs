//! The connections to each broker, its limit on calls, and its login.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

use super::Controller;
use crate::{
    api::Key,
    osb::{self, Endpoint, Login, Outcome, Request},
    reconcile::{
        index::Index,
        records::{Auth, Broker},
    },
};

pub struct Brokers {
    options: osb::Options,
    calls_per_broker: usize,
    lines: Mutex<HashMap<Key, Arc<Line>>>,
}

/// What is kept for one broker.
pub struct Line {
    /// One for each call that may be in flight.
    pub places: Arc<Semaphore>,
    client: Mutex<Option<(Endpoint, Arc<osb::Client>)>>,
    last_login: Mutex<Option<(String, Auth, Login)>>,
}

impl Brokers {
    pub fn new(options: osb::Options, calls_per_broker: usize) -> Self {
        Self { options, calls_per_broker, lines: Mutex::default() }
    }

    pub fn line(&self, broker: &Broker) -> Arc<Line> {
        let new = || {
            let places = Semaphore::new(self.calls_per_broker).into();
            Arc::new(Line { places, client: Mutex::default(), last_login: Mutex::default() })
        };
        self.lines.lock().entry(broker.key.clone()).or_insert_with(new).clone()
    }

    /// Drops what is kept for brokers that are gone. Returns the names that none has any more.
    pub fn prune(&self, index: &Index) -> Vec<Arc<str>> {
        let mut lines = self.lines.lock();
        let gone = lines
            .extract_if(|key, line| index.broker(key).is_none() && Arc::strong_count(line) == 1);
        let mut names: Vec<_> = gone.map(|(key, _)| key.name).collect();
        names.retain(|name| lines.keys().all(|key| key.name != *name));
        names
    }

    fn client(&self, line: &Line, endpoint: &Endpoint) -> Arc<osb::Client> {
        let mut client = line.client.lock();
        client.take_if(|(known, _)| known != endpoint);
        let new = || (endpoint.clone(), osb::Client::new(endpoint, &self.options).into());
        client.get_or_insert_with(new).1.clone()
    }
}

impl Controller {
    /// The caller holds one of the line's places.
    pub(super) async fn call(
        &self,
        line: &Line,
        broker: &Broker,
        login: Option<&Login>,
        request: &Request,
    ) -> Outcome {
        let started = Instant::now();
        let outcome = self.brokers.client(line, &broker.endpoint).send(request, login).await;
        self.metrics.count_request(
            &broker.key.name,
            request.method,
            outcome.code,
            started.elapsed(),
        );
        outcome
    }

    /// A namespace's deletion takes the Secret at once, and the instances only after the broker has
    /// been called. So the last login that was read serves during a deletion.
    pub(super) async fn read_login(&self, broker: &Broker) -> Result<Option<Login>, String> {
        let Some(auth) = &broker.auth else { return Ok(broker.endpoint.login()) };
        let secret = self.read_secret(&auth.secret).await.map_err(|error| error.to_string())?;
        let line = self.brokers.line(broker);
        let last = line.last_login.lock().clone();
        if secret.is_none()
            && let Some((_, _, login)) =
                last.filter(|(uid, known, _)| *uid == broker.uid && known == auth)
            && self.is_being_deleted(broker).await
        {
            return Ok(Some(login));
        }
        let login = auth.login(secret.as_ref())?;
        *line.last_login.lock() = Some((broker.uid.clone(), auth.clone(), login.clone()));
        Ok(Some(login))
    }

    async fn is_being_deleted(&self, broker: &Broker) -> bool {
        let namespace = &broker.key.namespace;
        broker.is_deleting
            || (!namespace.is_empty()
                && self.read_namespace(namespace).await.is_ok_and(|found| found.is_deleting()))
    }
}
