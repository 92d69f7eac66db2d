//! `rotate` and `retry`, which ask the controller for work and change no order.

use anyhow::{bail, ensure};
use kube::ResourceExt;
use serde_json::json;

use super::{
    Session, names,
    order::RotationFlags,
    raised, screen,
    verdict::{self, Goal},
    wait::WaitFlags,
};
use crate::{
    api::{FAILED, Kind, PAUSED_ANNOTATION, RETRY_ANNOTATION, Status, Syntax},
    reconcile::cache::health::{Health, State},
    syntax::Quoted,
};

#[derive(clap::Args)]
pub struct Rotate {
    binding: String,
    #[command(flatten)]
    rotation: RotationFlags,
    #[command(flatten)]
    wait: WaitFlags,
}

impl Rotate {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let key = session.key(Kind::BINDING, &self.binding);
        let binding = session.get(&key).await?;
        let (status, name) = (binding.status.view::<Status>(), names::of(&key));
        ensure!(!binding.is_deleting(), "{name} is being deleted");
        ensure!(
            status.is_bound(),
            "{name} has no credentials to rotate; kubectl catalog describe binding says why"
        );
        let requests = raised(&binding, "rotateRequests");
        let mut patch =
            json!({"metadata": {"uid": binding.uid()}, "spec": {"rotateRequests": requests}});
        match self.rotation.fields() {
            Some(fields) => patch["spec"]["rotation"] = fields,
            None if let Some(time) = status.retiring.first().and_then(|old| old.retires_at) => {
                screen::remark(&format!(
                    "Note: this waits until the last overlap ends, at {}. --overlap 0s ends that now.",
                    time.0.to_text()
                ))
            }
            None => {}
        }
        session.patch(&key, &patch).await?;
        self.wait.follow(session, vec![(key, Goal::Rotated(requests))]).await
    }
}

#[derive(clap::Args)]
pub struct Retry {
    /// instance/NAME or binding/NAME. A bare name is the instance and the binding of that name
    name: String,
    /// Release it if it is paused. Whatever has been waiting, even a deletion, then reaches the broker
    #[arg(long)]
    unpause: bool,
    #[command(flatten)]
    wait: WaitFlags,
}

impl Retry {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let objects = session.named(&self.name).await?;
        for (key, object) in &objects {
            ensure!(
                key.kind.is_instance_or_binding(),
                "only instances and bindings are retried; raise a broker's spec.relistRequests"
            );
            if let Some(why) = object.pause().filter(|_| !self.unpause) {
                bail!(
                    "{} is paused ({}); check its spec, then pass --unpause",
                    names::of(key),
                    Quoted(why)
                );
            }
        }
        let mut goals = Vec::new();
        for (key, object) in objects {
            let status: Status = object.status.view();
            let is_well = Health::of(key.kind.concept, &object).state == State::Ready
                && verdict::trouble(&object, &status).is_none()
                && !session.lacks_secret(&key, &object).await?;
            if is_well && object.pause().is_none() {
                screen::say(&format!("{} is ready, so there is nothing to retry", names::of(&key)));
                continue;
            }
            let annotations =
                json!({RETRY_ANNOTATION: object.resource_version(), PAUSED_ANNOTATION: null});
            let mut patch = json!({"metadata": {"uid": object.uid(), "annotations": annotations}});
            let counter =
                if key.kind == Kind::INSTANCE { "updateRequests" } else { "rotateRequests" };
            let requests = raised(&object, counter);
            let goal = if object.is_deleting() {
                Goal::Gone(object.uid().unwrap_or_default())
            } else if status.successor.is_set() {
                patch["spec"][counter] = requests.into();
                Goal::Rotated(requests)
            } else {
                if status.is_true(FAILED) && status.operation().is_none() {
                    patch["spec"][counter] = requests.into();
                }
                Goal::Well
            };
            session.patch(&key, &patch).await?;
            goals.push((key, goal));
        }
        // A binding counts as failed for as long as its instance has, so the instance comes first.
        for goal in goals {
            self.wait.follow(session, vec![goal]).await?;
        }
        Ok(())
    }
}
