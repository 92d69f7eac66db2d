//! Asking brokers whether the services of a backup are still as it has them.

mod client;
mod question;

use std::collections::{BTreeMap, HashSet};

use anyhow::anyhow;
use uuid::Uuid;

use self::{
    client::{Answer, BrokerClient},
    question::{Items, Question},
};
use super::{Restore, plan::Plan, selection};
use crate::{
    api::{Key, Kind, binding_id},
    osb::Target,
    reconcile::past::Doubt,
    tools::{
        migration::archive::{Archive, Item},
        progress,
        report::Report,
    },
};

impl<'r> Restore<'r> {
    /// Takes what is gone out of the plan, and has an instance that differs restored paused. `is_new`
    /// says whether the cluster lacks an item.
    pub async fn ask_brokers(
        &mut self,
        plan: &mut Plan<'r>,
        is_new: impl Fn(&Item) -> bool,
    ) -> anyhow::Result<()> {
        let Self { api, archive, options, .. } = *self;
        let items: Items = archive.all().map(|item| (&item.key, item)).collect();
        let mut by_broker = BTreeMap::<_, Vec<_>>::new();
        for &item in plan.pending.iter().filter(|item| !item.replaces_deleted) {
            if let Some(question) = Question::about(item, &items)? {
                by_broker.entry(question.broker.clone()).or_default().push(question);
            }
        }
        let mut gone = HashSet::new();
        for (broker, questions) in &by_broker {
            let client = BrokerClient::open(api, items.get(broker).copied()).await;
            let answers = Answers::collect(&client, questions, &items).await?;
            for (why, count) in &answers.unconfirmed {
                let doubt =
                    format!("cannot confirm that its services still exist ({count}): {why}");
                if options.source_is_gone {
                    self.report.note(format!(
                        "{broker}: {doubt}. They are restored as the backup has them."
                    ));
                } else {
                    self.report.error(
                        broker,
                        format!("{doubt}. If you know that they do, pass --trust-backup"),
                    );
                }
            }
            if let Ok(client) = &client
                && answers.deny_everything()
                && !knows_any_instance(client, broker, archive, &items).await?
            {
                self.report.error(
                broker,
                "it knows none of the backup's services, so this may be the wrong address or login. If \
                 they are really gone, leave them out with --skip",
            );
            } else {
                gone.extend(
                    answers.gone.into_iter().filter(|item| is_new(item)).map(|item| &item.key),
                );
            }
        }
        leave_out(&gone, plan, is_new, self.report)
    }
}

/// How many other instances a broker is asked about, if it knows none of those that are restored.
const MAX_PROBES: usize = 50;

/// How many rotations since the backup a binding is followed through.
const MAX_ROTATIONS: usize = 30;

/// What one broker has said.
#[derive(Default)]
struct Answers<'a> {
    knows_any: bool,
    gone: Vec<&'a Item>,
    /// How many questions failed, for each cause.
    unconfirmed: BTreeMap<String, usize>,
}

impl<'a> Answers<'a> {
    async fn collect(
        client: &anyhow::Result<BrokerClient>,
        questions: &[Question<'a>],
        items: &Items<'_>,
    ) -> anyhow::Result<Self> {
        let questions: Vec<_> = questions.iter().collect();
        let ask = async |question: &Question<'_>| {
            let client = client.as_ref().map_err(|why| anyhow!("{why:#}"))?;
            match client.ask(&question.target).await? {
                Answer::NotAsked => Ok(Answer::NotAsked),
                answer => follow_rotations(client, question, answer).await,
            }
        };
        let mut answers = Self::default();
        for (question, answer) in progress::each("Asking a broker", &questions, ask).await {
            match answer {
                Ok(Answer::Exists(reply)) => {
                    answers.knows_any = true;
                    question.compare(&reply, items)?;
                }
                Ok(Answer::Gone) => answers.gone.push(question.item),
                Ok(Answer::NotAsked) => {}
                Err(why) => *answers.unconfirmed.entry(why.to_string()).or_default() += 1,
            }
        }
        Ok(answers)
    }

    /// One revoked binding says nothing about its broker.
    fn deny_everything(&self) -> bool {
        let is_one_binding = matches!(self.gone[..], [item] if item.key.kind == Kind::BINDING);
        !self.knows_any && !self.gone.is_empty() && !is_one_binding
    }
}

/// A binding may have been rotated since the backup. `answer` is about its own ID.
async fn follow_rotations(
    client: &BrokerClient,
    question: &Question<'_>,
    answer: Answer,
) -> anyhow::Result<Answer> {
    let Some(own) = &question.target.binding_id else { return Ok(answer) };
    let is_bound = async |id: &str| {
        let target = Target { binding_id: Some(id.into()), ..question.target.clone() };
        anyhow::Ok(matches!(client.ask(&target).await?, Answer::Exists(_)))
    };
    let is_own_bound = matches!(answer, Answer::Exists(_));
    let mut later = Vec::new();
    for id in binding_id::successors(own).take(MAX_ROTATIONS) {
        let is_found = is_own_bound || !later.is_empty();
        match is_bound(&id).await {
            Ok(true) => later.push(id),
            // Some brokers answer with an error for an ID that they do not know.
            Ok(false) | Err(_) if is_found => break,
            other => drop(other?),
        }
        // Others hand an instance's credentials over under any ID.
        if is_own_bound
            && later.len() == 1
            && is_bound(&Uuid::new_v4().to_string()).await.unwrap_or_default()
        {
            return Ok(answer);
        }
    }
    let Some(newest) = later.pop() else { return Ok(answer) };
    let older = is_own_bound.then(|| own.clone()).into_iter().chain(later).collect();
    question.item.doubt.replace(Some(Doubt::Rotated { newest, older }));
    Ok(Answer::Exists(Box::default()))
}

async fn knows_any_instance(
    client: &BrokerClient,
    broker: &Key,
    archive: &Archive,
    items: &Items<'_>,
) -> anyhow::Result<bool> {
    let mut asked = 0;
    // Those that are not being restored come first, since they have not been asked about.
    let all = archive.unselected.iter().chain(&archive.items);
    for item in all.filter(|item| item.key.kind == Kind::INSTANCE) {
        let question = Question::about(item, items)?;
        let Some(question) = question.filter(|question| question.broker == *broker) else {
            continue;
        };
        if let Ok(Answer::Exists(_)) = client.ask(&question.target).await {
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
    is_new: impl Fn(&Item) -> bool,
    report: &mut Report,
) -> anyhow::Result<()> {
    for item in std::mem::take(&mut plan.pending) {
        let is_gone = gone.contains(&item.key)
            || (item.key.kind == Kind::BINDING
                && is_new(item)
                && selection::needs(&item.key, &item.read()?).iter().any(|key| gone.contains(key)));
        if is_gone {
            report.count(item.key.kind.name(), "gone at broker", 1);
            report.note_on(&item.key, "left out, since the broker says that it is gone");
            plan.uids.insert(item.uid.clone(), None);
        } else {
            plan.pending.push(item);
        }
    }
    Ok(())
}
