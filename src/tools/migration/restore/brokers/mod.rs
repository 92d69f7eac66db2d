//! Asking brokers whether the services of a backup are still as it has them.

mod line;
mod question;

use std::collections::{BTreeMap, HashSet};

use anyhow::anyhow;

use self::{
    line::{Answer, Line},
    question::{Entries, Question},
};
use super::{Options, selection, survey::Plan};
use crate::{
    api::{Key, Kind},
    k8s::RetryingClient,
    tools::{
        migration::archive::{Archive, Entry},
        progress,
        report::Report,
    },
};

/// How many other instances a broker is asked about, if it knows none of those that are restored.
const MAX_PROBES: usize = 50;

/// Takes what is gone out of the plan, and has an instance on another plan restored paused. `is_new`
/// says whether the cluster lacks an entry.
pub async fn compare<'a>(
    api: &RetryingClient,
    archive: &'a Archive,
    plan: &mut Plan<'a>,
    is_new: impl Fn(&Entry) -> bool,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let entries: Entries = archive.all().map(|entry| (&entry.key, entry)).collect();
    let mut by_broker = BTreeMap::<_, Vec<_>>::new();
    for &entry in plan.pending.iter().filter(|entry| !entry.is_rescued) {
        if let Some(question) = Question::about(entry, &entries)? {
            by_broker.entry(question.broker.clone()).or_default().push(question);
        }
    }
    let mut gone = HashSet::new();
    for (broker, questions) in &by_broker {
        let line = Line::open(api, entries.get(broker).copied()).await;
        let answers = Answers::collect(&line, questions, &entries).await?;
        for (why, count) in &answers.unconfirmed {
            let doubt = format!("cannot confirm that its services still exist ({count}): {why}");
            if options.source_is_gone {
                report
                    .note(format!("{broker}: {doubt}. They are restored as the backup has them."));
            } else {
                report.error(
                    broker,
                    format!("{doubt}. If you know that they do, pass --trust-backup"),
                );
            }
        }
        if let Ok(line) = &line
            && answers.deny_everything()
            && !knows_any_instance(line, broker, archive, &entries).await?
        {
            report.error(
                broker,
                "it knows none of the backup's services, so this may be the wrong address or login. If \
                 they are really gone, leave them out with --skip",
            );
        } else {
            gone.extend(
                answers.gone.into_iter().filter(|entry| is_new(entry)).map(|entry| &entry.key),
            );
        }
    }
    leave_out(&gone, plan, is_new, report)
}

/// What one broker has said.
#[derive(Default)]
struct Answers<'a> {
    knows_any: bool,
    gone: Vec<&'a Entry>,
    /// How many questions failed, for each cause.
    unconfirmed: BTreeMap<String, usize>,
}

impl<'a> Answers<'a> {
    async fn collect(
        line: &anyhow::Result<Line>,
        questions: &[Question<'a>],
        entries: &Entries<'_>,
    ) -> anyhow::Result<Self> {
        let questions: Vec<_> = questions.iter().collect();
        let bar = progress::bar("Asking a broker", Some(questions.len()));
        let ask = async |question: &Question<'_>| {
            line.as_ref().map_err(|why| anyhow!("{why:#}"))?.ask(&question.target).await
        };
        let mut answers = Self::default();
        for (question, answer) in progress::each(&bar, &questions, ask).await {
            match answer {
                Ok(Answer::Exists { plan_id }) => {
                    answers.knows_any = true;
                    question.compare_plan(&plan_id.unwrap_or_default(), entries)?;
                }
                Ok(Answer::Gone) => answers.gone.push(question.entry),
                Ok(Answer::NotAsked) => {}
                Err(why) => *answers.unconfirmed.entry(why.to_string()).or_default() += 1,
            }
        }
        Ok(answers)
    }

    /// One revoked binding says nothing about its broker.
    fn deny_everything(&self) -> bool {
        let is_one_binding = matches!(self.gone[..], [entry] if entry.key.kind == Kind::BINDING);
        !self.knows_any && !self.gone.is_empty() && !is_one_binding
    }
}

async fn knows_any_instance(
    line: &Line,
    broker: &Key,
    archive: &Archive,
    entries: &Entries<'_>,
) -> anyhow::Result<bool> {
    let mut asked = 0;
    // Those that are not being restored come first, since they have not been asked about.
    let all = archive.unselected.iter().chain(&archive.entries);
    for entry in all.filter(|entry| entry.key.kind == Kind::INSTANCE) {
        let question = Question::about(entry, entries)?;
        let Some(question) = question.filter(|question| question.broker == *broker) else {
            continue;
        };
        if let Ok(Answer::Exists { .. }) = line.ask(&question.target).await {
            return Ok(true);
        }
        asked += 1;
        if asked == MAX_PROBES {
            break;
        }
    }
    Ok(false)
}

/// An instance's bindings are gone with it.
fn leave_out(
    gone: &HashSet<&Key>,
    plan: &mut Plan<'_>,
    is_new: impl Fn(&Entry) -> bool,
    report: &mut Report,
) -> anyhow::Result<()> {
    for entry in std::mem::take(&mut plan.pending) {
        let is_gone = gone.contains(&entry.key)
            || (entry.key.kind == Kind::BINDING
                && is_new(entry)
                && selection::needs(&entry.key, &entry.read()?)
                    .iter()
                    .any(|key| gone.contains(key)));
        if is_gone {
            report.count(entry.key.kind.name(), "gone at broker", 1);
            report.note(format!("{}: left out, since the broker says that it is gone.", entry.key));
            plan.uids.insert(entry.uid.clone(), None);
        } else {
            plan.pending.push(entry);
        }
    }
    Ok(())
}
