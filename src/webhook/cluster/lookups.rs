//! Answering the rules' needs from the API server.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, info, warn};

use super::Cluster;
use crate::{
    admission::{
        index::Index,
        rules::facts::{Answer, Filter, Need, Permission},
    },
    api::{Kind, Scope, shared::UserInfo},
    k8s::{Error, Write, optional, with_query},
    syntax::names::Name,
};

/// The most lookups that one review has under way, so that it cannot take every slot.
const PER_REVIEW: usize = 8;
/// The longest that a write waits for something that can only lead to a warning.
const FOR_ADVICE: Duration = Duration::from_millis(1500);
/// The pauses before each further try.
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(250)];

impl Cluster {
    /// Answers every need by the deadline, with a failure if there is nothing better.
    pub async fn gather(
        &self,
        needs: Vec<Need>,
        uid: &str,
        user: &UserInfo<'_>,
        deadline: Instant,
    ) -> Vec<(Need, Answer)> {
        let answer = |need: Need| async move {
            let started = Instant::now();
            let advisory = matches!(need, Need::Schema { advisory: true, .. });
            let deadline = if advisory { deadline.min(started + FOR_ADVICE) } else { deadline };
            let result = timeout_at(deadline, self.persist(&need, user))
                .await
                .unwrap_or(Err(Error::Timeout));
            self.metrics.lookup(need.name(), result.is_ok(), started.elapsed());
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
        };
        stream::iter(needs).map(answer).buffer_unordered(PER_REVIEW).collect().await
    }

    async fn persist(&self, need: &Need, user: &UserInfo<'_>) -> Result<Answer, Error> {
        let mut pauses = PAUSES.into_iter();
        loop {
            match (self.look_up(need, user).await, pauses.next()) {
                (Err(error), Some(pause)) if error.is_transient() => sleep(pause).await,
                (result, _) => return result,
            }
        }
    }

    async fn look_up(&self, need: &Need, user: &UserInfo<'_>) -> Result<Answer, Error> {
        let slot = self.lookups.acquire().await;
        Ok(match need {
            Need::Access(permission) => Answer::Access(self.review_access(permission, user).await?),
            Need::Objects { kind, namespace, filter } => {
                let mut found = Box::<Index>::default();
                self.read(*kind, namespace, filter, |object| found.insert(*kind, object)).await?;
                Answer::Objects(found)
            }
            Need::Schema { kind, namespace, plan, purpose, .. } => {
                let mut found = None;
                self.read(*kind, namespace, &Filter::Name(plan.clone()), |object| {
                    found = Some(object.to_owned())
                })
                .await?;
                drop(slot);
                let (turn, schemas, purpose) =
                    (self.compiler.clone().acquire_owned().await, self.schemas.clone(), *purpose);
                let compile =
                    move || (turn, found.and_then(|plan| schemas.of_plan(&plan, purpose))).1;
                let schema = tokio::task::spawn_blocking(compile).await.unwrap_or_default();
                if let Some(defect) = schema.as_ref().and_then(|schema| schema.defect()) {
                    info!(
                        kind = kind.name(),
                        namespace,
                        plan,
                        ?purpose,
                        "parameters go unchecked: {defect}"
                    );
                }
                Answer::Schema(schema)
            }
        })
    }

    async fn review_access(
        &self,
        permission: &Permission,
        user: &UserInfo<'_>,
    ) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Review {
            status: Status,
        }
        #[derive(Deserialize)]
        struct Status {
            allowed: bool,
        }
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {
                "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
                "resourceAttributes": permission,
            },
        });
        let url = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        Ok(self.client.write::<Review>(Write::Create, url, &review).await?.status.allowed)
    }

    async fn read(
        &self,
        kind: Kind,
        namespace: &str,
        filter: &Filter,
        mut each: impl FnMut(&RawValue),
    ) -> Result<(), Error> {
        match filter {
            // Nothing has such a name, and it must not become part of a URL.
            _ if kind.scope == Scope::Namespaced && !Name::DnsLabel.fits(namespace) => {}
            Filter::Name(name) if !Name::Subdomain.fits(name) => {}
            Filter::Name(name) => {
                let url = format!("{}/{name}", kind.url(namespace));
                if let Some(object) = optional(self.client.get::<Box<RawValue>>(&url).await)? {
                    each(&object);
                }
            }
            Filter::Label(selector) => {
                let url = with_query(&kind.url(namespace), &[("labelSelector", selector)]);
                self.client.list(&url, each).await?;
            }
        }
        Ok(())
    }
}
