//! Asking brokers whether the services of a backup still exist. Only GETs are sent.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use http::HeaderValue;
use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;

use super::{Options, selection, survey::Plan};
use crate::{
    api::{Kind, instance::InstanceSpec},
    k8s::{Collection, RetryingClient},
    osb::{self, Login, Request, Target, Verdict},
    reconcile::{
        Key, Secret,
        records::{Broker, Entry as Offering, Refs},
    },
    tools::{
        migration::{
            archive::{Archive, Entry},
            object::Id,
        },
        progress,
        report::Report,
    },
};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A broker that has answered.
struct Line {
    client: osb::Client,
    login: Option<Login>,
    /// The IDs of the services whose instances it lets us fetch.
    retrievable: HashSet<String>,
}

/// One instance to ask about.
struct Question<'a> {
    entry: &'a Entry,
    broker: Id,
    target: Target,
}

/// Takes the instances that are gone, and their bindings, out of the plan. `is_new` says whether the
/// cluster lacks an entry.
pub async fn leave_out_gone_services<'a>(
    api: &RetryingClient,
    archive: &'a Archive,
    plan: &mut Plan<'a>,
    is_new: impl Fn(&Entry) -> bool,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let by_id: HashMap<_, _> = archive.entries.iter().map(|entry| (&entry.id, entry)).collect();
    let mut questions = Vec::new();
    for &entry in plan
        .pending
        .iter()
        .filter(|entry| entry.id.kind == Kind::INSTANCE && !entry.deleting && is_new(entry))
    {
        questions.extend(question(entry, &by_id)?);
    }
    let mut lines = HashMap::new();
    for Question { broker, .. } in &questions {
        if !lines.contains_key(broker) {
            let line = open(api, by_id.get(broker).copied()).await;
            lines.insert(broker.clone(), line.map_err(|error| format!("{error:#}")));
        }
    }
    let questions: Vec<_> = questions.iter().collect();
    let bar = progress::bar("Asking brokers", Some(questions.len()));
    let ask = async |question: &Question<'_>| {
        exists(lines[&question.broker].as_ref().map_err(|why| anyhow!("{why}"))?, &question.target)
            .await
    };
    let mut gone = HashSet::new();
    let mut unconfirmed = HashMap::<_, usize>::new();
    for (question, answer) in progress::each(&bar, &questions, ask).await {
        match answer {
            Ok(true) => {}
            Ok(false) => drop(gone.insert(&question.entry.id)),
            Err(why) => *unconfirmed.entry((&question.broker, why.to_string())).or_default() += 1,
        }
    }
    for ((broker, why), count) in unconfirmed {
        let doubt = format!("cannot confirm that its services still exist ({count}): {why}");
        if options.source_is_gone {
            report.note(format!("{broker}: {doubt}. They are restored as the backup has them."));
        } else {
            report.error(broker, format!("{doubt}. If you know that they do, pass --trust-backup"));
        }
    }

    let mut kept = Vec::new();
    for entry in std::mem::take(&mut plan.pending) {
        let is_of_gone = || {
            anyhow::Ok(
                selection::needs(&entry.id, &entry.load()?).iter().any(|id| gone.contains(id)),
            )
        };
        if gone.contains(&entry.id)
            || (entry.id.kind == Kind::BINDING && is_new(entry) && is_of_gone()?)
        {
            report.count(entry.id.kind.name(), "gone at broker", 1);
            report.note(format!(
                "{}: left out, since the broker says that the service is gone.",
                entry.id
            ));
            plan.uids.insert(entry.uid.clone(), None);
        } else {
            kept.push(entry);
        }
    }
    plan.pending = kept;
    Ok(())
}

/// `None` unless the backup has the instance as provisioned. A broker also answers 404 during a
/// provision.
fn question<'a>(
    entry: &'a Entry,
    by_id: &HashMap<&Id, &Entry>,
) -> anyhow::Result<Option<Question<'a>>> {
    let saved = entry.load()?;
    let refs = Refs::of(&entry.id.namespace, &saved.spec.view::<InstanceSpec>());
    let is_provisioned = saved.status.get::<&str>("provisionStatus") == Some("Provisioned");
    let Some(refs) = refs.filter(|_| is_provisioned && Target::is_usable_id(&entry.identity))
    else {
        return Ok(None);
    };
    let Some(class) = by_id.get(&Id::from(&refs.class)) else { return Ok(None) };
    let class = Offering::of(&refs.class, &class.load()?);
    let target = Target {
        instance_id: entry.identity.clone(),
        binding_id: None,
        service_id: class.external_id.to_string(),
        plan_id: String::new(),
        accepts_incomplete: false,
        user: None,
    };
    Ok(Some(Question { entry, broker: Id::from(&class.broker), target }))
}

async fn open(api: &RetryingClient, entry: Option<&Entry>) -> anyhow::Result<Line> {
    #[derive(Deserialize)]
    struct Catalog {
        services: Vec<Service>,
    }
    #[derive(Deserialize)]
    struct Service {
        id: Option<String>,
        instances_retrievable: Option<bool>,
    }
    let entry = entry.context("it is not in the backup")?;
    // It may have moved since.
    let object = entry.id.get(api).await?.map_or_else(|| entry.load(), Ok)?;
    let broker = Broker::of(&Key::of(entry.id.kind, &object), &object);
    let login = login(api, &broker).await?;
    // Fetching an instance came with this version.
    let api_version = HeaderValue::from_static("2.14");
    let options = osb::Options { timeout: TIMEOUT, api_version, crypto: crate::serve::provider() };
    let client = osb::Client::new(&broker.endpoint, &options);
    let outcome = client.send(&Request::catalog(), login.as_ref()).await;
    ensure!(outcome.verdict == Verdict::Done, outcome.summary);
    let catalog: Catalog =
        serde_json::from_str(&outcome.catalog.text).ok().context("its catalog is malformed")?;
    let retrievable =
        catalog.services.into_iter().filter(|service| service.instances_retrievable == Some(true));
    Ok(Line { client, login, retrievable: retrievable.filter_map(|service| service.id).collect() })
}

async fn login(api: &RetryingClient, broker: &Broker) -> anyhow::Result<Option<Login>> {
    let Some(auth) = &broker.auth else { return Ok(broker.endpoint.login()) };
    let call =
        Collection::namespaced::<core::Secret>(&auth.secret.namespace).get(&auth.secret.name);
    let secret = api.read::<core::Secret>(call).await?.map(Secret::from);
    auth.login(secret.as_ref()).map(Some).map_err(anyhow::Error::msg)
}

/// Any broker answers 404 for a path that it does not have, so only one that offers this is asked.
async fn exists(line: &Line, target: &Target) -> anyhow::Result<bool> {
    ensure!(
        line.retrievable.contains(&target.service_id),
        "its catalog does not say instances_retrievable"
    );
    let outcome = line.client.send(&target.fetch(), line.login.as_ref()).await;
    match outcome.code {
        // 422 says that it is being updated.
        Some(200 | 422) => Ok(true),
        Some(404 | 410) => Ok(false),
        _ => bail!(outcome.summary),
    }
}
