//! Which connections of a port may stay open.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

/// The time for the TLS handshake and the first request's headers.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// The API server keeps an idle connection for 90 s. Closing it sooner could fail a call.
const IDLE: Duration = Duration::from_secs(120);

/// The open connections of one port.
pub struct Connections {
    open: Mutex<(u64, BTreeMap<u64, Arc<Activity>>)>,
    limit: usize,
}

/// What one connection has done.
pub struct Activity {
    /// Whether it has sent a request, and when it last did or else when it opened. The least goes
    /// first, so a flood of silent connections displaces only itself.
    last: Mutex<(bool, Instant)>,
    displaced: Notify,
}

/// A connection's place, which it gives up when this is dropped.
pub struct Place {
    connections: Arc<Connections>,
    id: u64,
    pub activity: Arc<Activity>,
}

impl Connections {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { open: Mutex::default(), limit })
    }

    /// Makes room for a new connection. Refusing it instead would let a flood lock the API server out.
    pub fn admit(self: &Arc<Self>) -> Place {
        let (count, open) = &mut *self.open.lock();
        if open.len() >= self.limit {
            let least =
                open.iter().min_by_key(|(_, activity)| *activity.last.lock()).map(|(&id, _)| id);
            if let Some(activity) = least.and_then(|id| open.remove(&id)) {
                activity.displaced.notify_one();
            }
        }
        let activity = Arc::new(Activity {
            last: Mutex::new((false, Instant::now())),
            displaced: Notify::new(),
        });
        *count += 1;
        open.insert(*count, activity.clone());
        Place { connections: self.clone(), id: *count, activity }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.connections.open.lock().1.remove(&self.id);
    }
}

impl Activity {
    /// Notes that a request's headers have arrived.
    pub fn touch(&self) {
        *self.last.lock() = (true, Instant::now());
    }

    /// Whether any request has arrived.
    pub fn has_asked(&self) -> bool {
        self.last.lock().0
    }

    /// Waits until the connection has to go, and says why.
    pub async fn expired(&self) -> &'static str {
        loop {
            let (has_asked, last) = *self.last.lock();
            let (allowed, reason) =
                if has_asked { (IDLE, "idle") } else { (FIRST_REQUEST, "silent") };
            if last.elapsed() >= allowed {
                return reason;
            }
            if timeout_at(last + allowed, self.displaced.notified()).await.is_ok() {
                return "displaced";
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_used_connection_outlasts_the_api_servers_idle_time() {
        let connections = Connections::new(9);
        let (silent, used, started) = (connections.admit(), connections.admit(), Instant::now());
        used.activity.touch();
        assert_eq!((silent.activity.expired().await, started.elapsed().as_secs()), ("silent", 10));
        assert_eq!((used.activity.expired().await, started.elapsed().as_secs()), ("idle", 120));
    }
}
