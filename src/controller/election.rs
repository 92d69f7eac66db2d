//! Leader election through a Lease, compatible with the Go controller's.
//!
//! The crates for this need `patch` on the Lease, which the Go controller's RBAC does not allow.

use std::{env, time::Duration};

use anyhow::{anyhow, ensure};
use http::StatusCode;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

use crate::{
    api::LEASE,
    k8s::{Client, Collection, Error, optional},
};

/// The periods of an election, as in Kubernetes' own controllers.
#[derive(Clone, Copy)]
pub struct Timing {
    /// How long others wait for a leader that no longer renews.
    pub lease_duration: Duration,
    /// How long a leader tries to renew before it stops.
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

pub struct Election {
    client: Client,
    leases: Collection,
    identity: String,
    timing: Timing,
    /// Until when nobody else can be the leader.
    held_until: Mutex<Option<Instant>>,
    /// The Lease as we last wrote it. A renewal then needs no read.
    written: Mutex<Option<Lease>>,
}

/// The Lease as it was last seen, and since when it has been so. Only our own clock is trusted.
type Observed = Option<(LeaseSpec, Instant)>;

impl Election {
    pub fn new(client: &Client, namespace: &str, timing: Timing) -> Self {
        let host = env::var("HOSTNAME").unwrap_or_default();
        Self {
            client: client.clone(),
            leases: Collection::namespaced::<Lease>(namespace),
            identity: format!(
                "{host}-external-service-catalog-controller-{:08x}",
                rand::random::<u32>()
            ),
            timing,
            held_until: Mutex::default(),
            written: Mutex::default(),
        }
    }

    pub fn is_held(&self) -> bool {
        self.held_until.lock().is_some_and(|until| Instant::now() < until)
    }

    /// Waits until we are the leader.
    pub async fn win(&self) {
        let mut observed = None;
        let mut reported = String::new();
        while let Err(why) = self.acquire(&mut observed).await {
            if why.to_string() != reported {
                reported = why.to_string();
                info!(cause = reported, "waiting to become the leader");
            }
            sleep(self.timing.retry_period.mul_f64(rand::random_range(1.0..1.2))).await;
        }
        info!(identity = self.identity, "became the leader");
    }

    /// Renews the Lease until that has failed for too long, and says why.
    pub async fn keep(&self) -> anyhow::Error {
        let mut why = anyhow!("the API server did not answer in time");
        let Timing { renew_deadline, retry_period, .. } = self.timing;
        // A request that hangs leaves time for another.
        let patience = (renew_deadline - retry_period) / 2;
        let mut next = Instant::now() + retry_period;
        loop {
            let deadline = self.held_until.lock().unwrap_or_else(Instant::now);
            let renew = async {
                sleep_until(next).await;
                next = Instant::now() + retry_period;
                timeout(patience, self.acquire(&mut None)).await.map_err(|_| Error::Timeout)?
            };
            match timeout_at(deadline, renew).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) if may_pass(&error) => {
                    warn!(%error, "cannot renew the Lease");
                    why = error;
                }
                ended => {
                    *self.held_until.lock() = None;
                    return ended.ok().and_then(Result::err).unwrap_or(why);
                }
            }
        }
    }

    /// Lets the next leader start at once.
    pub async fn release(&self) {
        let release = async {
            let mut lease: Lease = self.client.call(&self.leases.get(LEASE)).await?;
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().as_ref() == Some(&self.identity) {
                self.client.call::<Lease>(&self.leases.replace(LEASE, &lease)).await?;
            }
            Ok::<_, Error>(())
        };
        if self.held_until.lock().take().is_some()
            && !matches!(timeout(self.timing.retry_period, release).await, Ok(Ok(())))
        {
            warn!("cannot release the Lease; the next leader starts when it has expired");
        }
    }

    /// Takes or renews the Lease, unless another holds it.
    async fn acquire(&self, observed: &mut Observed) -> anyhow::Result<()> {
        let began = Instant::now();
        let mut stored = self.written.lock().take();
        if stored.is_none() {
            stored = optional(self.client.call(&self.leases.get(LEASE)).await)?;
        }
        let exists = stored.is_some();
        let mut lease = stored.unwrap_or_default();
        lease.metadata.name = Some(LEASE.into());
        let spec = lease.spec.get_or_insert_default();
        let now = Some(MicroTime(Timestamp::now()));
        let holder = spec.holder_identity.clone().unwrap_or_default();
        if holder != self.identity {
            observed.take_if(|(seen, _)| seen != spec);
            let (_, since) = observed.get_or_insert_with(|| (spec.clone(), Instant::now()));
            let duration = spec.lease_duration_seconds.unwrap_or_default().unsigned_abs();
            let has_expired = since.elapsed() > Duration::from_secs(duration.into());
            ensure!(holder.is_empty() || has_expired, "{holder:?} holds the Lease");
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.timing.lease_duration.as_secs_f64().ceil() as i32);
        let call =
            if exists { self.leases.replace(LEASE, &lease) } else { self.leases.create(&lease) };
        let written = self.client.call(&call).await?;
        *self.written.lock() = Some(written);
        *self.held_until.lock() = Some(began + self.timing.renew_deadline);
        Ok(())
    }
}

/// A 403 does not pass. It is how a rollback to a chart with no election begins, and that chart's
/// controller is about to start.
fn may_pass(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Error>().is_some_and(|error| !error.is(StatusCode::FORBIDDEN))
}

#[cfg(test)]
mod tests {
    use std::{future, sync::Arc};

    use http::{Method, Response};
    use kube::client::Body;

    use super::*;

    #[derive(Clone, Copy)]
    enum Reply {
        Ok,
        Hangs,
        Busy,
    }

    /// For how many seconds, up to a minute, the Lease is kept if its writes get these replies in turn.
    /// Also returns the second of each write.
    async fn keep(replies: &'static [Reply]) -> (u64, Vec<u64>) {
        let (started, writes) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let log = writes.clone();
        let client = Client::answered_by(move |request| {
            let mut reply = Reply::Ok;
            if request.method() == Method::PUT {
                reply = replies[log.lock().len().min(replies.len() - 1)];
                log.lock().push(started.elapsed().as_secs());
            }
            async move {
                let response = match reply {
                    Reply::Ok => Response::builder(),
                    Reply::Hangs => future::pending().await,
                    Reply::Busy => Response::builder().status(429).header("retry-after", "3"),
                };
                response.body(Body::from(
                    br#"{"apiVersion":"coordination.k8s.io/v1","kind":"Lease"}"#.to_vec(),
                ))
            }
        });
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        let timing = Timing { lease_duration, renew_deadline, retry_period };
        let election = Election::new(&client.obeying_retry_after(), "catalog", timing);
        election.win().await;
        drop(timeout(Duration::from_secs(60), election.keep()).await);
        (started.elapsed().as_secs(), writes.lock().clone())
    }

    #[tokio::test(start_paused = true)]
    async fn one_hung_or_refused_renewal_does_not_cost_the_lease() {
        use Reply::*;
        let (kept, writes) = keep(&[Ok, Hangs, Ok]).await;
        assert_eq!((kept, &writes[..3]), (60, &[0, 2, 6][..]));
        let (kept, writes) = keep(&[Ok, Busy, Ok]).await;
        assert_eq!((kept, &writes[..3]), (60, &[0, 2, 5][..]));
        assert_eq!(keep(&[Ok, Hangs]).await.0, 10);
    }
}
