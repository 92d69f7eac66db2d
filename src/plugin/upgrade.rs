//! `upgrade`: moving instances to their plan's maintenance version.

use std::{cell::RefCell, num::NonZeroUsize};

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use kube::ResourceExt;
use serde_json::json;

use super::{
    Session, explain,
    explain::is_unauthorised,
    names,
    offers::BrokerFlag,
    raised, screen,
    verdict::Goal,
    wait::{Progress, WaitFlags},
};
use crate::{
    api::{CLASS_ANNOTATION, Concept, FAILED, Key, Kind, Scope, Status, StoredObject, Tier},
    k8s::{Collection, Error},
    reconcile::cache::Refs,
    tools::status::Versions,
};

#[derive(clap::Args)]
pub struct Flags {
    /// The instance
    #[arg(required_unless_present = "all", conflicts_with_all = ["all", "class"])]
    name: Option<String>,
    /// Upgrade every instance that is behind, in all namespaces or in that of -n. This waits for each, and
    /// starts no more after a failure
    #[arg(long)]
    all: bool,
    /// With --all, only the instances of this class
    #[arg(long)]
    class: Option<String>,
    /// With --all, how many are upgraded at a time
    #[arg(long, value_name = "COUNT", default_value = "3")]
    parallel: NonZeroUsize,
    /// Say what would be upgraded, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    wait: WaitFlags,
}

/// An instance that is behind.
struct Upgrade {
    key: Key,
    uid: Option<String>,
    from: String,
    to: String,
    /// The spec names the version already, so only this counter can ask for it again.
    update_requests: Option<i64>,
}

impl Upgrade {
    fn of(instance: &StoredObject, to: String) -> Self {
        let status: Status = instance.status.view();
        let is_named = instance.spec.get::<String>("maintenanceVersion").as_ref() == Some(&to);
        Self {
            key: Key::of(Kind::INSTANCE, instance),
            uid: instance.uid(),
            from: if status.maintenance_version.is_empty() {
                "an unknown version"
            } else {
                &status.maintenance_version
            }
            .into(),
            update_requests: is_named.then(|| raised(instance, "updateRequests")),
            to,
        }
    }

    fn in_words(&self) -> String {
        format!(
            "{} in {}: from {} to {}",
            names::of(&self.key),
            self.key.namespace,
            self.from,
            self.to
        )
    }

    async fn start(&self, session: &Session) -> anyhow::Result<Vec<(Key, Goal)>> {
        let mut patch =
            json!({"metadata": {"uid": self.uid}, "spec": {"maintenanceVersion": self.to}});
        if let Some(requests) = self.update_requests {
            patch["spec"]["updateRequests"] = requests.into();
        }
        session
            .patch(&self.key, &patch)
            .await
            .map_err(|error| explain(error.into()))
            .with_context(|| self.in_words())?;
        Ok(vec![(self.key.clone(), Goal::Upgraded(self.to.clone()))])
    }
}

impl Flags {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let Some(name) = &self.name else { return self.upgrade_all(session).await };
        let key = session.key(Kind::INSTANCE, name);
        let instance = session.get(&key).await?;
        let status: Status = instance.status.view();
        let Some(refs) = Refs::of(&instance).filter(|_| status.is_provisioned()) else {
            bail!(
                "{} is not provisioned, and will get the present version anyway",
                names::of(&key)
            );
        };
        let (plan, _) =
            session.plan(&refs.class, Some(status.external_properties.plan_id())).await?;
        let version = plan.terms.map(|terms| terms.maintenance_version).unwrap_or_default();
        if version.is_empty() || status.maintenance_version == &*version {
            screen::say(&format!("{} is up to date", names::of(&key)));
            return Ok(());
        }
        let upgrade = Upgrade::of(&instance, version);
        screen::say(&upgrade.in_words());
        if self.dry_run {
            Ok(())
        } else {
            self.wait.follow(session, upgrade.start(session).await?).await
        }
    }

    async fn upgrade_all(&self, session: &Session) -> anyhow::Result<()> {
        let upgrades = match self
            .find_behind(session, if session.is_namespace_given { &session.namespace } else { "" })
            .await
        {
            Err(error) if is_unauthorised(&error) && !session.is_namespace_given => {
                screen::remark(&format!(
                    "Note: you may not see every namespace, so only {} is upgraded.",
                    session.namespace
                ));
                self.find_behind(session, &session.namespace).await?
            }
            found => found?,
        };
        if let Some(class) = self.class.as_ref().filter(|_| upgrades.is_empty()) {
            let classes = match session.offers(Tier::Class, "").await? {
                classes if classes.all.iter().any(|one| one.is_called(class)) => classes,
                _ => session.offers(Tier::Class, &session.namespace).await?,
            };
            classes.called(class, &BrokerFlag::default())?;
        }
        if upgrades.is_empty() {
            screen::say("There is nothing to upgrade.");
        }
        if self.dry_run {
            upgrades.iter().for_each(|upgrade| screen::say(&upgrade.in_words()));
            return Ok(());
        }
        let (progress, failures) = (Progress::new(), RefCell::new(Vec::new()));
        let upgrade = async |upgrade: &Upgrade| {
            progress.say(&upgrade.in_words());
            let done = async {
                self.wait.timeout.wait(session, upgrade.start(session).await?, &progress).await
            }
            .await;
            failures.borrow_mut().extend(done.err());
        };
        let starts = upgrades.iter().take_while(|_| failures.borrow().is_empty());
        let started =
            stream::iter(starts).map(upgrade).buffer_unordered(self.parallel.get()).count().await;
        drop(progress);
        let mut failures = failures.into_inner();
        let Some(last) = failures.pop() else { return Ok(()) };
        failures
            .into_iter()
            .for_each(|failure| screen::remark(&format!("error: {:#}", explain(failure))));
        bail!("{:#}; {started} of {} upgrades were started", explain(last), upgrades.len())
    }

    async fn find_behind(&self, session: &Session, namespace: &str) -> Result<Vec<Upgrade>, Error> {
        let versions = Versions::read(&session.api, namespace).await?;
        let mut upgrades = Vec::new();
        let consider = |instance: StoredObject| {
            let is_chosen = self
                .class
                .as_deref()
                .is_none_or(|class| instance.annotation(CLASS_ANNOTATION) == Some(class));
            let Some(behind) =
                versions.compare(&instance).filter(|_| is_chosen && !instance.is_deleting())
            else {
                return;
            };
            let upgrade = Upgrade::of(&instance, behind.plan_version);
            let generation = instance.metadata.generation.unwrap_or_default();
            let status: Status = instance.status.view();
            // The upgrade would send the change again that has failed.
            let has_other_failure = status.is_true(FAILED) && upgrade.update_requests.is_none();
            if instance.pause().is_none()
                && status.is_settled(Concept::Instance, generation)
                && !has_other_failure
            {
                upgrades.push(upgrade);
            } else {
                screen::remark(&format!(
                    "Note: {} is left out, since it is paused or busy, or its last change has failed.",
                    upgrade.in_words()
                ));
            }
        };
        session.for_each(Kind::INSTANCE, namespace, consider).await?;
        // Otherwise "nothing to upgrade" could mean that the plans are hidden.
        session
            .api
            .client
            .has_any(&Collection::catalog(Tier::Plan.kind(Scope::Cluster), ""))
            .await?;
        Ok(upgrades)
    }
}
