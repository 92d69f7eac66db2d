//! Answering the rules' needs from the API server.

use std::time::Duration;

use futures::{StreamExt, stream};
use kube::api::ListParams;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::{debug, info, warn};

use super::Cluster;
use crate::{
    admission::{
        index::Index,
        rules::{
            SchemaMode,
            facts::{Answer, Filter, Need, SchemaNeed},
        },
    },
    api::{AnyKind, Kind, PROTECTION_LABEL, Permission, Scope, UserInfo, policy},
    k8s::{Collection, Crds, Error, FairQueue, optional, retry},
    syntax::digest,
};

/// The most lookups that one review has under way.
const PER_REVIEW: usize = 8;
/// How often a lookup is repeated after a transient error.
const RETRIES: usize = 3;
/// The longest that a write waits for a schema that can only lead to warnings.
const WAIT_FOR_WARNINGS: Duration = Duration::from_millis(1500);

/// The longest wait for the cache to reach a version. After that the API server is asked.
const CATCHING_UP: Duration = Duration::from_secs(1);
/// For how long the permission to restore is taken for granted, once it has been reviewed.
const MAY_RESTORE_FOR: Duration = Duration::from_secs(2);

/// The limits on lookups under way. They bound the connections to the API server, and the memory:
/// each read can hold an object of 1.5 MB, and each compiler a few MB more.
pub struct Queues {
    access_reviews: FairQueue,
    reads: FairQueue,
    schemas: FairQueue,
}

impl Default for Queues {
    fn default() -> Self {
        Self {
            access_reviews: FairQueue::new(64, 32),
            reads: FairQueue::new(8, 4),
            schemas: FairQueue::new(2, 1),
        }
    }
}

/// The review that lookups are made for.
pub struct Requester<'r> {
    pub uid: String,
    pub namespace: String,
    pub user: UserInfo<'r>,
    pub schema_mode: SchemaMode,
    pub deadline: Instant,
}

impl Cluster {
    /// Answers every need by the deadline, with a failure if there is nothing better.
    pub async fn gather(&self, needs: Vec<Need>, requester: Requester<'_>) -> Vec<(Need, Answer)> {
        // Schemas come last. Each is large, and an answer keeps it alive outside the cache's limit.
        let (schemas, others): (Vec<_>, _) =
            needs.into_iter().partition(|need| matches!(need, Need::Schema(_)));
        let mut answers = Vec::new();
        for needs in [others, schemas] {
            let pending = stream::iter(needs).map(|need| self.answer(need, &requester));
            answers.extend(pending.buffer_unordered(PER_REVIEW).collect::<Vec<_>>().await);
        }
        answers
    }

    async fn answer(&self, need: Need, requester: &Requester<'_>) -> (Need, Answer) {
        let started = Instant::now();
        let mut deadline = requester.deadline;
        if matches!(need, Need::Schema(_)) && requester.schema_mode != SchemaMode::Deny {
            deadline = deadline.min(started + WAIT_FOR_WARNINGS);
        }
        let backoff = retry::backoff().with_max_times(RETRIES);
        let lookup = retry::while_transient(backoff, deadline, || self.look_up(&need, requester));
        let result = timeout_at(deadline, lookup).await.unwrap_or(Err(Error::Timeout));
        self.metrics.lookup(need.name(), &result, started.elapsed());
        let uid = &*requester.uid;
        let answer = match result {
            Ok(answer) => {
                debug!(uid, lookup = need.name(), took = ?started.elapsed(), "looked up");
                answer
            }
            Err(error) => {
                warn!(uid, lookup = need.name(), error = error.to_string(), "a lookup failed");
                Answer::Failed(error.summary())
            }
        };
        (need, answer)
    }

    async fn look_up(&self, need: &Need, requester: &Requester<'_>) -> Result<Answer, Error> {
        match need {
            Need::Access(permission) => {
                self.review_access(permission, requester).await.map(Answer::Access)
            }
            Need::Objects { filter: Filter::AllAsOf(version), .. }
                if self.catch_up(*version).await =>
            {
                Ok(Answer::Objects(Index::clone(&self.index())))
            }
            Need::Objects { kind, namespace, filter } => {
                let _permit = self.queues.reads.acquire(&requester.namespace).await;
                self.find(*kind, namespace, filter).await.map(Answer::Objects)
            }
            Need::Protected(namespace) => self.count_protected(namespace).await.map(Answer::Count),
            Need::Schema(need) => self.compile(need, &requester.namespace).await,
        }
    }

    /// A restore needs its permission four times for each object. No other answer is kept.
    async fn review_access(
        &self,
        permission: &Permission,
        requester: &Requester<'_>,
    ) -> Result<bool, Error> {
        let restorer =
            (*permission == Permission::of_catalog("restores")).then(|| digest(&requester.user));
        let asked = Instant::now();
        if self
            .last_restorer
            .lock()
            .is_some_and(|(user, until)| restorer == Some(user) && asked < until)
        {
            return Ok(true);
        }
        let _permit = self.queues.access_reviews.acquire(&requester.namespace).await;
        let is_allowed = self.client.review_access(permission, &requester.user).await?;
        if let Some(user) = restorer.filter(|_| is_allowed) {
            *self.last_restorer.lock() = Some((user, asked + MAY_RESTORE_FOR));
        }
        Ok(is_allowed)
    }

    /// Whether the cached instances reach this version in time.
    async fn catch_up(&self, version: u64) -> bool {
        let mut cached = self.instances_version.subscribe();
        let waited =
            timeout(CATCHING_UP, cached.wait_for(|cached| *cached >= version || *cached == 0))
                .await;
        matches!(waited, Ok(Ok(cached)) if *cached > 0)
    }

    async fn find(&self, kind: AnyKind, namespace: &str, filter: &Filter) -> Result<Index, Error> {
        let mut found = Index::default();
        let selector = match filter {
            Filter::Name(name) => {
                self.get(kind, namespace, name).await?.inspect(|object| found.insert(kind, object));
                return Ok(found);
            }
            _ if kind == AnyKind::Policy
                && !Crds::exists(&self.client, policy::CRD_NAME).await? =>
            {
                return Ok(found);
            }
            Filter::Label(selector) => ListParams::default().labels(selector),
            Filter::All | Filter::AllAsOf(_) => ListParams::default(),
        };
        let pages = Collection::any(kind, namespace).matching(selector);
        self.client.list(pages, |object| found.insert(kind, object)).await?;
        Ok(found)
    }

    async fn count_protected(&self, namespace: &str) -> Result<usize, Error> {
        let _permit = self.queues.reads.acquire(namespace).await;
        let labelled = ListParams::default().labels(&format!("{PROTECTION_LABEL}=true"));
        let kinds = Kind::ALL
            .into_iter()
            .filter(|kind| kind.has_finalizer() && kind.scope == Scope::Namespaced);
        let mut count = 0;
        for collection in kinds.map(|kind| Collection::catalog(kind, namespace)) {
            let pages = collection.matching(labelled.clone()).metadata_only();
            optional(self.client.list(pages, |_| count += 1).await)?;
        }
        Ok(count)
    }

    async fn get(
        &self,
        kind: AnyKind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Box<RawValue>>, Error> {
        optional(self.client.call(&Collection::any(kind, namespace).get(name)).await)
    }

    /// The plan is read only once this review has a permit, so waiting reviews hold no copy of it.
    async fn compile(&self, need: &SchemaNeed, for_namespace: &str) -> Result<Answer, Error> {
        let permit = self.queues.schemas.acquire(for_namespace).await;
        // A review that was ahead in the queue may have needed the same one.
        if let Some(schema) = self.schemas.get(need.digest) {
            return Ok(Answer::Schema(Some(schema)));
        }
        let SchemaNeed { kind, namespace, plan, purpose, .. } = need.clone();
        let object = self.get(kind.into(), &namespace, &plan).await?;
        let schemas = self.schemas.clone();
        let compile = move || {
            // The thread goes on if the review gives up, so the permit is the thread's to end.
            let _permit = permit;
            let schema = schemas.of_plan(&object?, purpose)?;
            if let Some(defect) = schema.defect() {
                info!(
                    kind = kind.name(),
                    namespace,
                    plan,
                    ?purpose,
                    "parameters go unchecked: {defect}"
                );
            }
            Some(schema)
        };
        Ok(Answer::Schema(tokio::task::spawn_blocking(compile).await.unwrap_or_default()))
    }
}
