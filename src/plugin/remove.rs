//! `unbind` and `deprovision`.

use anyhow::ensure;
use kube::ResourceExt;
use serde::de::IgnoredAny;

use super::{Session, names, screen, verdict::Goal, wait::WaitFlags};
use crate::{
    api::{CLASS_ANNOTATION, Key, Kind, Status, StoredObject},
    k8s::{Call, Collection, Error},
    proof::OnDelete,
    reconcile::cache::SecretName,
    syntax::listed,
    tools::progress,
};

#[derive(clap::Args)]
pub struct Flags {
    name: String,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Say what would be lost, and delete nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    wait: WaitFlags,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Deprovision {
    #[command(flatten)]
    flags: Flags,
    /// Also unbind its bindings. Without this, an instance that has any is not deleted
    #[arg(long)]
    unbind: bool,
}

/// The objects that are to go, in order.
type Targets = Vec<(Key, StoredObject)>;

impl Deprovision {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        self.flags.delete(session, async || self.targets(session).await).await
    }

    async fn targets(&self, session: &Session) -> anyhow::Result<Targets> {
        let key = session.key(Kind::INSTANCE, &self.flags.name);
        let instance = session.get(&key).await?;
        let mut bindings = session.bindings_of(&key).await?;
        bindings.retain(|binding| !binding.is_deleting());
        let in_use: Vec<_> = bindings.iter().map(ResourceExt::name_any).collect();
        ensure!(
            self.unbind || in_use.is_empty(),
            "{} is in use by the bindings {}; unbind them first, or pass --unbind",
            names::of(&key),
            listed(in_use.iter().map(String::as_str), 10)
        );
        let bindings =
            bindings.into_iter().map(|binding| (Key::of(Kind::BINDING, &binding), binding));
        Ok(bindings.chain([(key, instance)]).collect())
    }
}

impl Flags {
    pub async fn unbind(self, session: &Session) -> anyhow::Result<()> {
        let key = session.key(Kind::BINDING, &self.name);
        self.delete(session, async || Ok(vec![(key.clone(), session.get(&key).await?)])).await
    }

    /// Deletes exactly the objects that the user has been told of, and with the effect that was told.
    async fn delete(
        &self,
        session: &Session,
        find: impl AsyncFn() -> anyhow::Result<Targets>,
    ) -> anyhow::Result<()> {
        let objects = find().await?;
        // A protected instance must not first lose its bindings.
        each(&objects, "Checking", async |key, object| {
            let call = deletion(Collection::of(key).dry_run(), key, object);
            session.api.client.call::<IgnoredAny>(&call).await.map(drop)
        })
        .await?;
        objects.iter().for_each(|(key, object)| screen::say(&loss(key, object)));
        if self.dry_run {
            return Ok(());
        }
        if !self.yes {
            screen::confirm("Go on?")?;
            let losses = |objects: &Targets| {
                Vec::from_iter(
                    objects.iter().map(|(key, object)| (object.uid(), loss(key, object))),
                )
            };
            ensure!(
                losses(&find().await?) == losses(&objects),
                "nothing was deleted, since what would be lost has changed meanwhile; run this again"
            );
        }
        each(&objects, "Deleting", async |key, object| {
            session.api.client.delete(&deletion(Collection::of(key), key, object)).await
        })
        .await?;
        let gone = |(key, object): (Key, StoredObject)| {
            (key, Goal::Gone(object.uid().unwrap_or_default()))
        };
        self.wait.follow(session, objects.into_iter().map(gone).collect()).await
    }
}

fn deletion(objects: Collection, key: &Key, object: &StoredObject) -> Call {
    objects.delete(&key.name, object.metadata.uid.as_deref())
}

/// Makes a call for a few objects at a time. The instance's comes only after all its bindings' have succeeded.
async fn each(
    objects: &Targets,
    title: &str,
    call: impl AsyncFn(&Key, &StoredObject) -> Result<(), Error>,
) -> Result<(), Error> {
    for of_kind in objects.chunk_by(|(one, _), (other, _)| one.kind == other.kind) {
        let of_kind = Vec::from_iter(of_kind);
        let results =
            progress::each(title, &of_kind, async |(key, object)| call(key, object).await);
        results.await.into_iter().try_for_each(|(_, result)| result)?;
    }
    Ok(())
}

fn loss(key: &Key, object: &StoredObject) -> String {
    let (status, name) = (object.status.view::<Status>(), names::of(key));
    let secret = SecretName::of(object).name;
    let mut text = match OnDelete::of(object) {
        OnDelete::Abandon if key.kind == Kind::BINDING => {
            format!("This deletes {name} and Secret {secret}. Its credentials stay valid.")
        }
        OnDelete::Abandon => {
            format!("This deletes {name}, and leaves its service running at the broker.")
        }
        _ if !status.teardown().may_exist() => {
            format!("This deletes {name}. The broker has made nothing for it so far.")
        }
        _ if key.kind == Kind::BINDING => {
            format!("This revokes the credentials of {name}, and deletes Secret {secret}.")
        }
        _ => {
            let what = [
                object.annotation(CLASS_ANNOTATION).unwrap_or_default(),
                status.external_properties.plan_name(),
            ];
            format!("This destroys {name} ({}) and all its data.", what.join("/").trim_matches('/'))
        }
    };
    if object.pause().is_some() {
        text += " It is paused, so the broker is told only once it is released.";
    }
    text
}
