//! Which connections of a port may stay open.
//!
//! A connection that is being served costs memory, so a port has a limited number of slots for
//! them. The others wait, which costs only a socket.
//!
//! The API server does not repeat a call whose connection we close. So when the slots are taken, a
//! new connection waits until another has ended or has been quiet for a while. An address that has
//! few connections never waits, so a flood from other addresses does not hold up the API server.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, timeout, timeout_at},
};

/// How often a full port looks for a connection that can be displaced.
const RECHECK: Duration = Duration::from_millis(50);

/// How many connections a port may have.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Slots for connections that are being served.
    pub slots: usize,
    /// An address with fewer connections than this gets a slot at once.
    pub few: usize,
    /// Further slots, which only such addresses may take.
    pub reserve: usize,
    /// Connections that have sent nothing, or wait for a slot.
    pub waiting: usize,
}

/// What a connection is doing. When the port is full, earlier stages are displaced first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It has sent nothing.
    Silent,
    /// It waits for a slot.
    Queued,
    /// It is in its handshake, or is sending its first request's headers.
    SettingUp,
    /// It has finished its handshake, and has not begun a request.
    Unused,
    /// It is between requests.
    Idle,
    /// It has this many requests in progress.
    Busy(usize),
}

impl Stage {
    /// How long a connection may stay in this stage, and the metric's label if it stays longer.
    fn lifetime(self) -> (Duration, &'static str) {
        match self {
            Self::Silent | Self::SettingUp => (Duration::from_secs(10), "silent"),
            // The longest timeout that a webhook can have.
            Self::Queued => (Duration::from_secs(30), "displaced"),
            // The API server keeps an unused connection for 90 s, even one that it has never used.
            Self::Unused | Self::Idle | Self::Busy(_) => (Duration::from_secs(120), "idle"),
        }
    }

    /// How long a connection in this stage is safe from being displaced by one that can wait.
    fn grace(self) -> Duration {
        match self {
            Self::Unused | Self::Idle => Duration::from_secs(3),
            // The API server's default timeout. In a burst, even a handshake can take seconds.
            _ => Duration::from_secs(10),
        }
    }
}

/// The open connections of one port.
pub struct Connections {
    limits: Limits,
    next_id: AtomicU64,
    waiting: Mutex<Table>,
    served: Mutex<Table>,
    /// Held by the first connection in the queue for a slot.
    first_in_queue: Semaphore,
    closed: Notify,
}

/// Connections by address, and then by ID.
#[derive(Default)]
struct Table {
    by_address: HashMap<IpAddr, BTreeMap<u64, Arc<Activity>>>,
    len: usize,
}

struct Activity {
    /// The stage, and when it began.
    stage: Mutex<(Stage, Instant)>,
    changed: Notify,
    is_displaced: AtomicBool,
}

/// An open connection, which gives up its slot when this is dropped.
pub struct Connection {
    port: Arc<Connections>,
    address: IpAddr,
    id: u64,
    activity: Arc<Activity>,
}

/// A request in progress, until this is dropped.
pub struct InProgress(Arc<Connection>);

impl Table {
    fn count(&self, address: IpAddr) -> usize {
        self.by_address.get(&address).map_or(0, BTreeMap::len)
    }

    fn insert(&mut self, connection: &Connection) {
        let of_address = self.by_address.entry(connection.address).or_default();
        of_address.insert(connection.id, connection.activity.clone());
        self.len += 1;
    }

    fn remove(&mut self, address: IpAddr, id: u64) -> Option<Arc<Activity>> {
        let of_address = self.by_address.get_mut(&address)?;
        let removed = of_address.remove(&id)?;
        if of_address.is_empty() {
            self.by_address.remove(&address);
        }
        self.len -= 1;
        Some(removed)
    }

    /// Closes one connection of the address that has the most, if `may_go` allows it for any.
    fn displace(&mut self, may_go: impl Fn(Stage, Instant) -> bool) -> Option<()> {
        let (&address, connections) = self.by_address.iter().max_by_key(|(_, all)| all.len())?;
        let stages = connections.iter().map(|(&id, activity)| (*activity.stage.lock(), id));
        let (_, id) = stages.filter(|&((stage, since), _)| may_go(stage, since)).min()?;
        let displaced = self.remove(address, id)?;
        displaced.is_displaced.store(true, Relaxed);
        displaced.changed.notify_one();
        Some(())
    }
}

impl Connections {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            limits,
            next_id: AtomicU64::new(0),
            waiting: Mutex::default(),
            served: Mutex::default(),
            first_in_queue: Semaphore::new(1),
            closed: Notify::new(),
        })
    }

    /// Notes a new connection. It has no slot yet.
    pub fn accept(self: &Arc<Self>, address: IpAddr) -> Arc<Connection> {
        let activity = Arc::new(Activity {
            stage: Mutex::new((Stage::Silent, Instant::now())),
            changed: Notify::new(),
            is_displaced: false.into(),
        });
        let id = self.next_id.fetch_add(1, Relaxed);
        let connection = Connection { port: self.clone(), address, id, activity };
        let mut waiting = self.waiting.lock();
        if waiting.len >= self.limits.waiting {
            waiting.displace(|_, _| true);
        }
        waiting.insert(&connection);
        Arc::new(connection)
    }
}

impl Connection {
    /// Waits until the connection may be served.
    pub async fn take_slot(&self) {
        self.enter(Stage::Queued);
        if !self.take_reserved_slot() {
            let _permit = self.port.first_in_queue.acquire().await;
            while !self.take_ordinary_slot() {
                drop(timeout(RECHECK, self.port.closed.notified()).await);
            }
        }
        self.port.waiting.lock().remove(self.address, self.id);
        self.enter(Stage::SettingUp);
    }

    fn take_reserved_slot(&self) -> bool {
        let limits = self.port.limits;
        let mut served = self.port.served.lock();
        if served.count(self.address) >= limits.few {
            return false;
        }
        if served.len >= limits.slots + limits.reserve {
            served.displace(|_, _| true);
        }
        served.insert(self);
        true
    }

    fn take_ordinary_slot(&self) -> bool {
        let now = Instant::now();
        let mut served = self.port.served.lock();
        while served.len >= self.port.limits.slots {
            if served.displace(|stage, since| since + stage.grace() <= now).is_none() {
                return false;
            }
        }
        served.insert(self);
        true
    }

    /// Notes a step on the way to the first request.
    pub fn enter(&self, stage: Stage) {
        *self.activity.stage.lock() = (stage, Instant::now());
        self.activity.changed.notify_one();
    }

    /// Notes that a request's headers have arrived.
    pub fn begin_request(self: &Arc<Self>) -> InProgress {
        let mut stage = self.activity.stage.lock();
        let others = if let Stage::Busy(requests) = stage.0 { requests } else { 0 };
        *stage = (Stage::Busy(others + 1), Instant::now());
        InProgress(self.clone())
    }

    /// Whether any request has arrived.
    pub fn was_used(&self) -> bool {
        self.activity.stage.lock().0 >= Stage::Idle
    }

    /// Whether another connection waits for a slot.
    pub fn is_wanted_by_another(&self) -> bool {
        self.port.first_in_queue.available_permits() == 0
    }

    /// Waits until the connection has to be closed, and says why.
    pub async fn expired(&self) -> &'static str {
        while !self.activity.is_displaced.load(Relaxed) {
            let (stage, since) = *self.activity.stage.lock();
            let (lifetime, reason) = stage.lifetime();
            if since.elapsed() >= lifetime {
                return reason;
            }
            drop(timeout_at(since + lifetime, self.activity.changed.notified()).await);
        }
        "displaced"
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.port.waiting.lock().remove(self.address, self.id);
        self.port.served.lock().remove(self.address, self.id);
        self.port.closed.notify_one();
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        let mut stage = self.0.activity.stage.lock();
        let next = match stage.0 {
            Stage::Busy(requests @ 2..) => Stage::Busy(requests - 1),
            _ => Stage::Idle,
        };
        *stage = (next, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { slots: 3, few: 1, reserve: 1, waiting: 2 };

    fn host(number: u8) -> IpAddr {
        [10, 0, 0, number].into()
    }

    async fn served(port: &Arc<Connections>, address: IpAddr) -> Arc<Connection> {
        let connection = port.accept(address);
        connection.take_slot().await;
        connection
    }

    fn is_displaced(connection: &Arc<Connection>) -> bool {
        connection.activity.is_displaced.load(Relaxed)
    }

    #[tokio::test(start_paused = true)]
    async fn a_spare_or_used_connection_outlasts_the_api_servers_idle_time() {
        let port = Connections::new(LIMITS);
        let started = Instant::now();
        let silent = port.accept(host(1));
        let spare = served(&port, host(1)).await;
        spare.enter(Stage::Unused);
        let used = served(&port, host(1)).await;
        drop(used.begin_request());
        assert_eq!((silent.expired().await, started.elapsed().as_secs()), ("silent", 10));
        assert_eq!((spare.expired().await, started.elapsed().as_secs()), ("idle", 120));
        assert_eq!((used.expired().await, started.elapsed().as_secs()), ("idle", 120));
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_port_waits_and_then_displaces_an_idle_connection() {
        let port = Connections::new(LIMITS);
        let started = Instant::now();
        let busy = served(&port, host(1)).await;
        let _request = busy.begin_request();
        let in_handshake = served(&port, host(1)).await;
        let idle = served(&port, host(1)).await;
        drop(idle.begin_request());

        let _fourth = served(&port, host(1)).await;
        assert_eq!(started.elapsed().as_secs(), 3);
        assert_eq!([&busy, &in_handshake, &idle].map(is_displaced), [false, false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_address_with_few_connections_never_waits() {
        let port = Connections::new(LIMITS);
        let started = Instant::now();
        let mut flood = Vec::new();
        for _ in 0..LIMITS.slots {
            flood.push(served(&port, host(1)).await);
        }
        let in_reserve = served(&port, host(2)).await;
        assert!(!flood.iter().any(is_displaced));

        let _beyond_reserve = served(&port, host(3)).await;
        assert_eq!([&flood[0], &flood[1], &in_reserve].map(is_displaced), [true, false, false]);
        assert_eq!(started.elapsed(), Duration::ZERO);
    }

    #[tokio::test]
    async fn silent_connections_displace_only_those_of_the_address_with_the_most() {
        let port = Connections::new(Limits { waiting: 3, ..LIMITS });
        let all = [2, 1, 1, 1].map(|number| port.accept(host(number)));
        assert_eq!(all.each_ref().map(is_displaced), [false, true, false, false]);
    }
}
