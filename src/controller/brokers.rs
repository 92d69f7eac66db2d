//! The connections to each broker, its limit on calls, and its login.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::Controller;
use crate::{
    api::Key,
    k8s::FairQueue,
    osb::{self, Endpoint, Login, Outcome, Request},
    reconcile::cache::{Auth, Broker, Index},
};

pub struct Brokers {
    options: osb::Options,
    calls_per_broker: usize,
    connections: Mutex<HashMap<Key, Arc<Connection>>>,
}

/// What is kept for one broker.
pub struct Connection {
    /// One for each call that may be in flight.
    pub permits: Arc<FairQueue>,
    client: Mutex<Option<(Endpoint, Arc<osb::Client>)>>,
    last_login: Mutex<Option<(String, Auth, Login)>>,
}

impl Brokers {
    pub fn new(options: osb::Options, calls_per_broker: usize) -> Self {
        Self { options, calls_per_broker, connections: Mutex::default() }
    }

    pub fn connection(&self, broker: &Broker) -> Arc<Connection> {
        let new = || {
            // Only one namespace can call a ServiceBroker. At any other, one call is left for the rest.
            let calls = self.calls_per_broker;
            let permits =
                FairQueue::new(calls, broker.key.kind.scope.pick((calls - 1).max(1), calls)).into();
            Arc::new(Connection { permits, client: Mutex::default(), last_login: Mutex::default() })
        };
        self.connections.lock().entry(broker.key.clone()).or_insert_with(new).clone()
    }

    /// Drops what is kept for brokers that are gone. Returns the names that none has any more.
    pub fn prune(&self, index: &Index) -> Vec<Arc<str>> {
        let mut connections = self.connections.lock();
        let gone = connections.extract_if(|key, connection| {
            index.broker(key).is_none() && Arc::strong_count(connection) == 1
        });
        let mut names: Vec<_> = gone.map(|(key, _)| key.name).collect();
        names.retain(|name| connections.keys().all(|key| key.name != *name));
        names
    }

    fn client(&self, connection: &Connection, endpoint: &Endpoint) -> Arc<osb::Client> {
        let mut client = connection.client.lock();
        client.take_if(|(known, _)| known != endpoint);
        let new = || (endpoint.clone(), osb::Client::new(endpoint, &self.options).into());
        client.get_or_insert_with(new).1.clone()
    }
}

impl Controller {
    /// For any call but that for the catalog, the caller holds one of the connection's permits.
    pub(super) async fn call(
        &self,
        connection: &Connection,
        broker: &Broker,
        login: Option<&Login>,
        request: &Request,
        id: Uuid,
    ) -> Outcome {
        let started = Instant::now();
        let room = |size| self.budget.room_for_reply(&broker.key, size);
        let outcome =
            self.brokers.client(connection, &broker.endpoint).send(request, login, id, room).await;
        let took = started.elapsed();
        self.metrics.count_request(&broker.key.name, request.method, outcome.code, took);
        outcome
    }

    /// A namespace's deletion takes the Secret at once, and the instances only after the broker has
    /// been called. So the last login that was read serves during a deletion.
    pub(super) async fn read_login(&self, broker: &Broker) -> Result<Option<Login>, String> {
        let Some(auth) = &broker.auth else { return Ok(broker.endpoint.login()) };
        let secret = self.read_secret(&auth.secret).await.map_err(|error| error.to_string())?;
        let connection = self.brokers.connection(broker);
        let last = connection.last_login.lock().clone();
        if secret.is_none()
            && let Some((_, _, login)) =
                last.filter(|(uid, known, _)| *uid == broker.uid && known == auth)
            && self.is_being_deleted(broker).await
        {
            return Ok(Some(login));
        }
        let login = auth.login(secret.as_ref())?;
        *connection.last_login.lock() = Some((broker.uid.clone(), auth.clone(), login.clone()));
        Ok(Some(login))
    }

    async fn is_being_deleted(&self, broker: &Broker) -> bool {
        let namespace = &broker.key.namespace;
        broker.is_deleting
            || (!namespace.is_empty()
                && self.read_namespace(namespace).await.is_ok_and(|found| found.is_deleting()))
    }
}
