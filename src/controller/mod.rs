//! The `controller-manager` command: it carries out what [`crate::reconcile`] decides.

mod abandoned;
mod brokers;
mod budget;
mod cache;
mod cluster_id;
mod effects;
mod election;
mod events;
mod halt;
pub mod metrics;
mod namespaces;
mod offerings;
mod policies;
mod port;
mod protection;
mod queue;
mod reads;
pub mod recent;
mod secret_round;
mod secrets;
mod shared_read;
mod withdrawn;
pub mod worker;
mod writes;

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::bail;
use tokio::{
    runtime::Handle,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::{
    brokers::Brokers, budget::Budget, cache::Cache, cluster_id::ClusterId, election::Election,
    events::Recorder, halt::Halt, metrics::Metrics, namespaces::Namespaces, policies::Policies,
    queue::Queue, reads::BindingList, shared_read::SharedRead,
};
pub use self::{cluster_id::Location, election::Timing};
use crate::{
    api::Scope,
    k8s::{BackupJob, Client, Connection, Error, FairQueue, PerNamespace},
    osb,
    proof::CrdHistory,
    reconcile::Settings,
    serve::{self, Signals},
};

/// How many objects are worked on at once, not counting those that wait for a broker. One
/// namespace gets half.
const PASSES: usize = 16;
/// At shutdown, the time for storing the last answers.
const STORING: Duration = Duration::from_secs(10);

/// Everything that the command line decides.
pub struct Options {
    /// `None` listens on every interface.
    pub address: Option<IpAddr>,
    pub port: u16,
    /// The files of the port's certificate and key. Without them it makes its own.
    pub key_pair: Option<[PathBuf; 2]>,
    pub connection: Connection,
    pub settings: Settings,
    /// The scopes whose brokers are attended to.
    pub broker_scopes: &'static [Scope],
    pub resync_interval: Duration,
    pub osb: osb::Options,
    pub calls_per_broker: usize,
    pub cluster_id: Location,
    /// The Lease's namespace and timing. `None` works with no election.
    pub election: Option<(String, Timing)>,
    /// The CronJob that takes backups.
    pub backup_job: Option<Location>,
}

/// What every task shares.
struct Controller {
    client: Client,
    settings: Settings,
    resync_interval: Duration,
    started: Instant,
    leading_since: OnceLock<Instant>,
    cache: Cache,
    policies: Policies,
    queue: Queue,
    brokers: Brokers,
    cluster_id: ClusterId,
    election: Option<Election>,
    events: Recorder,
    crd_history: SharedRead<CrdHistory>,
    binding_lists: PerNamespace<BindingList>,
    namespaces: Namespaces,
    budget: Budget,
    halt: Halt,
    passes: FairQueue,
    /// One permit in each namespace for writing an instance's spec.
    spec_writes: Arc<FairQueue>,
    metrics: Metrics,
    /// The threads for large passes, which every broker's counts as.
    workers: Handle,
    /// Set by the first signal. No call starts after it.
    stopping: CancellationToken,
}

/// Works until a signal has come and every answer is stored.
pub async fn run(options: Options, workers: Handle) -> anyhow::Result<()> {
    let mut signals = Signals::catch()?;
    let metrics = Metrics::new()?;
    let acceptor = port::acceptor(options.key_pair.as_ref())?;
    let listener = serve::bind(options.address, options.port, "--secure-port")?;
    let client =
        options.connection.client(Some(metrics.client.clone())).await?.obeying_retry_after();
    info!(
        version = env!("CARGO_PKG_VERSION"),
        address = %listener.local_addr()?,
        api_server = client.host(),
        "listening"
    );
    let drain = options.osb.timeout + STORING;
    let controller = Arc::new(Controller {
        settings: options.settings,
        resync_interval: options.resync_interval,
        started: Instant::now(),
        leading_since: OnceLock::new(),
        cache: Cache::new(options.broker_scopes),
        policies: Policies::default(),
        queue: Queue::default(),
        brokers: Brokers::new(options.osb, options.calls_per_broker),
        cluster_id: ClusterId::new(options.cluster_id),
        election: options
            .election
            .map(|(namespace, timing)| Election::new(&client, &namespace, timing)),
        events: Recorder::start(&client),
        crd_history: SharedRead::default(),
        binding_lists: PerNamespace::default(),
        namespaces: Namespaces::default(),
        budget: Budget::default(),
        halt: Halt::default(),
        passes: FairQueue::new(PASSES, PASSES / 2),
        spec_writes: FairQueue::new(PASSES, 1).into(),
        metrics,
        workers,
        stopping: CancellationToken::new(),
        client,
    });
    tokio::spawn(port::serve(controller.clone(), listener, acceptor));
    if let Some(job) = options.backup_job {
        tokio::spawn(controller.clone().follow_backups(job));
    }

    let stop = async {
        signals.next().await;
        info!("shutting down, once the calls in flight have ended");
        controller.stopping.cancel();
        drop(timeout(drain, signals.next()).await);
    };
    tokio::select! {
        worked = controller.work() => worked?,
        () = stop => warn!("stopped without waiting for every answer"),
    }
    controller.events.flush().await;
    if let Some(election) = &controller.election {
        election.release().await;
    }
    info!("stopped");
    Ok(())
}

impl Controller {
    /// Starts up in order, and then works until it has stopped or is no longer the leader.
    async fn work(self: &Arc<Self>) -> anyhow::Result<()> {
        // These run for as long as the process does. Dropping the set ends them.
        let mut background = JoinSet::new();
        let start = async {
            self.fill_cache(&mut background).await;
            if let Some(election) = &self.election {
                election.win().await;
            }
        };
        if self.stopping.run_until_cancelled(start).await.is_none() {
            return Ok(());
        }
        self.leading_since.get_or_init(Instant::now);
        self.metrics.leader.set(1);
        let lead = async {
            let learn = async {
                self.begin_to_witness().await;
                self.halt.learn(&self.client).await;
                self.cluster_id.learn(&self.client).await;
            };
            if self.stopping.run_until_cancelled(learn).await.is_some() {
                info!("working");
                tokio::select! {
                    () = self.work_through_queue() => {}
                    () = self.cluster_id.follow(&self.client) => {}
                    () = self.halt.follow(&self.client) => {}
                    () = self.go_round_secrets() => {}
                    () = self.policies.follow(&self.client) => {}
                    () = self.follow_protection() => {}
                    () = self.report_withdrawn_plans() => {}
                }
            }
        };
        let lost = async {
            match &self.election {
                Some(election) => election.keep().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = lead => Ok(()),
            why = lost => bail!("no longer the leader: {why}"),
            _ = background.join_next() => bail!("a watch has ended unexpectedly"),
        }
    }

    /// Whether a call to a broker may start now.
    async fn may_call(&self) -> Result<bool, Error> {
        Ok(!self.halt.is_set(&self.client).await?
            && !self.stopping.is_cancelled()
            && self.election.as_ref().is_none_or(Election::is_held))
    }

    /// Keeps the metric of the last backup current.
    async fn follow_backups(self: Arc<Self>, Location { namespace, name }: Location) {
        let call = BackupJob::collection(&namespace).get(&name);
        loop {
            match self.client.call::<BackupJob>(&call).await {
                Ok(job) => self.metrics.last_backup.set(job.last_success().unwrap_or_default()),
                Err(error) => warn!(%error, "cannot read the backups' CronJob"),
            }
            sleep(Duration::from_secs(60)).await;
        }
    }
}
