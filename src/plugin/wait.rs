//! `wait`, and the `--wait` of the commands that change something.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use anyhow::{bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::{
    Session, names, screen,
    verdict::{self, Goal, Verdict},
};
use crate::{
    api::{GROUP, Key, Kind, StoredObject},
    syntax::duration,
    tools::lists::Typed,
    yaml::files,
};

/// The pause between looks is a tenth of the wait so far, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, clap::Args)]
pub struct Timeout {
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = duration::of_flag)]
    timeout: Duration,
}

#[derive(clap::Args)]
pub struct WaitFlags {
    /// Wait until it is done, and exit with 1 as soon as it has failed
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    pub timeout: Timeout,
}

impl WaitFlags {
    /// Waits if that was asked for, and otherwise says that the work has begun.
    pub async fn follow(&self, session: &Session, goals: Vec<(Key, Goal)>) -> anyhow::Result<()> {
        if self.wait {
            return self.timeout.wait(session, goals, &Progress::new()).await;
        }
        let objects = session.find_all(goals.iter().map(|(key, _)| key)).await?;
        for (key, _) in goals {
            let is_paused = objects.get(&key).is_some_and(|object| object.pause().is_some());
            let state = if is_paused { "waits until its pause ends" } else { "is in progress" };
            screen::say(&format!("{} {state}", names::of(&key)));
        }
        Ok(())
    }
}

/// What the brokers say meanwhile: one changing line on a terminal, and otherwise each new message.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar =
            ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(SHORTEST_PAUSE);
        Self(bar)
    }

    fn show(&self, text: &str) {
        if self.0.is_hidden() {
            screen::remark(text)
        } else {
            self.0.set_message(screen::line(text))
        }
    }

    pub fn say(&self, text: &str) {
        self.0.suspend(|| screen::say(text));
    }
}

impl Timeout {
    pub async fn wait(
        self,
        session: &Session,
        mut goals: Vec<(Key, Goal)>,
        progress: &Progress,
    ) -> anyhow::Result<()> {
        let started = Instant::now();
        let mut messages = HashMap::new();
        let name = |key: &Key| {
            let is_elsewhere = !key.namespace.is_empty() && *key.namespace != session.namespace;
            names::of(key)
                + &if is_elsewhere { format!(" in {}", key.namespace) } else { String::new() }
        };
        loop {
            let objects = session.find_all(goals.iter().map(|(key, _)| key)).await?;
            let mut pending = Vec::new();
            for (key, goal) in goals {
                match look_at(session, &key, objects.get(&key), &goal).await? {
                    Verdict::Done => progress.say(&format!("{} {}", name(&key), outcome(&goal))),
                    Verdict::Failed(why) => bail!("{} has failed: {why}", name(&key)),
                    Verdict::Pending(message) => {
                        if messages.get(&key) != Some(&message)
                            && started.elapsed() > 5 * SHORTEST_PAUSE
                        {
                            progress.show(&format!("{}: {message}", name(&key)));
                            messages.insert(key.clone(), message.clone());
                        }
                        pending.push((key, goal, message));
                    }
                }
            }
            let Some((key, _, message)) = pending.first() else { return Ok(()) };
            let more = match pending.len() - 1 {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            ensure!(
                started.elapsed() < self.timeout,
                "gave up waiting for {}{more}: {message}",
                name(key)
            );
            goals = pending.into_iter().map(|(key, goal, _)| (key, goal)).collect();
            sleep((started.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }
}

/// The controller takes minutes to notice that a Secret is gone.
async fn look_at(
    session: &Session,
    key: &Key,
    object: Option<&StoredObject>,
    goal: &Goal,
) -> anyhow::Result<Verdict> {
    Ok(match (verdict::of(key.kind.concept, object, goal), object) {
        (Verdict::Done, Some(object))
            if !matches!(goal, Goal::Gone(_)) && session.lacks_secret(key, object).await? =>
        {
            Verdict::Pending("its Secret is gone".into())
        }
        (verdict, _) => verdict,
    })
}

fn outcome(goal: &Goal) -> String {
    match goal {
        Goal::Ready | Goal::Well => "is ready".into(),
        Goal::Rotated(_) => "has new credentials".into(),
        Goal::Upgraded(version) => format!("has version {version}"),
        Goal::Gone(_) => "is gone".into(),
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Until {
    Ready,
    Delete,
}

#[derive(clap::Args)]
pub struct Flags {
    /// instance/NAME, binding/NAME or broker/NAME. A bare name is the instance and the binding of that name
    #[arg(value_name = "OBJECT", required_unless_present = "files")]
    names: Vec<String>,
    /// A manifest, a folder of them, or - for standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// What to wait for
    #[arg(long = "for", value_name = "STATE", default_value = "ready")]
    until: Until,
    #[command(flatten)]
    timeout: Timeout,
}

impl Flags {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let mut keys = Vec::new();
        for file in self.files.iter().flat_map(|path| files::below(path)) {
            for document in files::parse(&file?)?.1 {
                add_keys(session, &Typed::new(&document.json), &mut keys)?;
            }
        }
        ensure!(
            self.files.is_empty() || !keys.is_empty(),
            "the files hold no instance, binding or broker"
        );
        for name in &self.names {
            match self.until {
                Until::Ready => {
                    keys.extend(session.named(name).await?.into_iter().map(|(key, _)| key))
                }
                Until::Delete => keys.extend(session.keys(name)?),
            }
        }
        let goals = match self.until {
            Until::Ready => keys.into_iter().map(|key| (key, Goal::Ready)).collect(),
            Until::Delete => {
                let objects = session.find_all(&keys).await?;
                let gone = |key| {
                    let uid = objects.get(&key).and_then(ResourceExt::uid);
                    (key, Goal::Gone(uid.unwrap_or_default()))
                };
                keys.into_iter().map(gone).collect()
            }
        };
        self.timeout.wait(session, goals, &Progress::new()).await
    }
}

/// Adds the instances, bindings and brokers of a document.
fn add_keys(session: &Session, value: &Typed<'_>, keys: &mut Vec<Key>) -> anyhow::Result<()> {
    if let Some(mut items) = value.items() {
        return items.try_for_each(|item| add_keys(session, &item, keys));
    }
    let is_ours = value.api_version.split('/').next() == Some(GROUP);
    let Some(kind) = Kind::named(&value.kind).filter(|kind| is_ours && kind.has_finalizer()) else {
        return Ok(());
    };
    let metadata = StoredObject::metadata_of(value.json).unwrap_or_default().metadata;
    let Some(name) = metadata.name else {
        bail!("a {kind} in the files has no name, so it cannot be found")
    };
    let namespace = metadata.namespace.filter(|namespace| !namespace.is_empty());
    keys.push(Key::new(kind, namespace.as_ref().unwrap_or(&session.namespace), &name));
    Ok(())
}
