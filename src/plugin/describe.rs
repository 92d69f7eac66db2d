//! `describe`: the chain from a broker to a Secret, what has happened, and what to do next.
//!
//! It shows the keys of parameters and credentials, and never a value.

use k8s_openapi::api::core::v1::{Event, Secret};
use kube::{ResourceExt, api::ListParams};
use serde::Serialize;

use super::{
    Session, describe_plan,
    explain::is_unauthorised,
    offers::Offer,
    screen::{Output, Table, paragraph},
};
use crate::{
    api::{
        BROKER_ANNOTATION, BindingSpec, CLASS_ANNOTATION, Concept, Fields, InstanceSpec, Key, Kind,
        Status, StoredObject, Syntax, Time,
    },
    k8s::{Collection, Error},
    reconcile::cache::{
        Refs, SecretName,
        health::{Health, State},
    },
    tools::status::{Row, age},
};

const MAX_EVENTS: usize = 10;

#[derive(clap::Subcommand)]
pub enum What {
    /// Show a plan's price and its parameters
    Plan(describe_plan::Flags),
    /// Show an instance with its plan, its bindings and its events
    Instance(Flags),
    /// Show a binding with its instance, its Secret's keys and its events
    Binding(Flags),
}

#[derive(clap::Args)]
pub struct Flags {
    name: String,
    #[command(flatten)]
    output: Output,
}

/// One object on the way from the broker to the Secret.
#[derive(Serialize)]
struct Link {
    kind: &'static str,
    name: String,
    /// Empty if it has none, or the user may not see it.
    state: String,
    details: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Happening {
    age_seconds: i64,
    reason: String,
    message: String,
}

#[derive(Default, Serialize)]
struct Description {
    chain: Vec<Link>,
    events: Vec<Happening>,
    next: Option<String>,
}

impl What {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let (kind, Flags { name, output }) = match self {
            Self::Plan(flags) => return flags.run(session).await,
            Self::Instance(flags) => (Kind::INSTANCE, flags),
            Self::Binding(flags) => (Kind::BINDING, flags),
        };
        let key = session.key(kind, &name);
        let object = session.get(&key).await?;
        let (instance, bindings) = if kind == Kind::INSTANCE {
            (Some(object.clone()), session.bindings_of(&key).await?)
        } else {
            (session.find(&Key::instance_of(&object)).await?, vec![object.clone()])
        };
        let mut description = Description::default();
        if let Some(instance) = &instance {
            description.add_instance(session, instance).await?;
        }
        for binding in &bindings {
            description.add_binding(session, binding).await?;
        }
        if bindings.is_empty() && description.next.is_none() {
            description.next =
                Some(format!("get credentials with kubectl catalog bind {}", key.name));
        }
        description.events = if_allowed(events(session, &object).await)?;
        output.print(&description, as_text)
    }
}

/// What the user may not see is left out.
fn if_allowed<T: Default>(result: Result<T, Error>) -> Result<T, Error> {
    result.or_else(|error| if is_unauthorised(&error) { Ok(T::default()) } else { Err(error) })
}

impl Description {
    /// Adds a link for an object that has a state. The first that needs something says what is next.
    fn add(
        &mut self,
        session: &Session,
        kind: Kind,
        object: &StoredObject,
        mut details: Vec<String>,
    ) {
        let now = session.api.client.server_time().unix_timestamp();
        let row = Row::new(kind, object, Health::of(kind.concept, object), now);
        let word = match kind.concept {
            Concept::Instance => "Instance",
            Concept::Binding => "Binding",
            _ => "Broker",
        };
        if (row.state != State::Ready || row.concern.is_some()) && !row.reason.is_empty() {
            details.insert(0, format!("{}: {}", row.reason, row.message));
        }
        details.extend(row.paused.map(|why| format!("Paused: {why}")));
        details.extend(object.is_protected().then(|| "Protected from deletion".into()));
        let advice = row.next.map(|next| format!("{} {}: {next}", word.to_lowercase(), row.name));
        self.next = self.next.take().or(advice);
        self.chain.push(Link { kind: word, name: row.name, state: row.state.to_string(), details });
    }

    fn add_plain(&mut self, kind: &'static str, name: &str, details: Vec<String>) {
        if !name.is_empty() {
            self.chain.push(Link { kind, name: name.into(), state: String::new(), details });
        }
    }

    async fn add_instance(
        &mut self,
        session: &Session,
        instance: &StoredObject,
    ) -> Result<(), Error> {
        let (spec, status) =
            (instance.spec.view::<InstanceSpec>(), instance.status.view::<Status>());
        let (refs, selection) = (Refs::of(instance), spec.selection());
        let broker_name = instance.annotation(BROKER_ANNOTATION).unwrap_or_default();
        let mut broker = None;
        let mut plan = None;
        if let Some(Refs { class, plan: chosen }) = &refs {
            let key = class.sibling(Concept::Broker, broker_name);
            broker = if_allowed(session.find(&key).await)?.map(|broker| (key.kind, broker));
            if let Some(key) = chosen {
                plan = if_allowed(session.find(key).await)?.map(|plan| Offer::of(key.kind, &plan));
            }
            let in_force = status.external_properties.plan_id();
            if !in_force.is_empty() && plan.as_ref().is_none_or(|plan| plan.id != in_force) {
                plan = session.plan(class, Some(in_force)).await.ok().map(|(plan, _)| plan);
            }
        }
        match broker {
            Some((kind, broker)) => self.add(session, kind, &broker, Vec::new()),
            None => self.add_plain("Broker", broker_name, Vec::new()),
        }
        let [class, selected] =
            selection.map_or([""; 2], |selection| [selection.class, selection.plan]);
        self.add_plain("Class", instance.annotation(CLASS_ANNOTATION).unwrap_or(class), Vec::new());
        let names = [
            plan.as_ref().map_or("", |plan| &plan.name),
            status.external_properties.plan_name(),
            selected,
        ];
        let about =
            plan.as_ref().map(|plan| about_plan(plan, &status, selected)).unwrap_or_default();
        self.add_plain(
            "Plan",
            names.into_iter().find(|name| !name.is_empty()).unwrap_or_default(),
            about,
        );

        let mut details = parameters(instance);
        details.extend(status.dashboard_url.map(|url| format!("Dashboard: {}", &*url)));
        self.add(session, Kind::INSTANCE, instance, details);
        Ok(())
    }

    async fn add_binding(
        &mut self,
        session: &Session,
        binding: &StoredObject,
    ) -> Result<(), Error> {
        let status: Status = binding.status.view();
        let credentials = &status.credentials;
        let times = [
            ("Issued", credentials.issued_at),
            ("Rotates", credentials.rotates_at),
            ("Expires", credentials.expires_at),
            ("The old credentials retire", status.retiring.first().and_then(|old| old.retires_at)),
        ];
        let dated =
            |(what, time): (_, Option<Time>)| Some(format!("{what} at {}", time?.0.to_text()));
        let details = parameters(binding).into_iter().chain(times.into_iter().filter_map(dated));
        self.add(session, Kind::BINDING, binding, details.collect());

        let SecretName { namespace, name } = SecretName::of(binding);
        let detail = match session
            .api
            .read::<Secret>(Collection::namespaced::<Secret>(&namespace).get(&name))
            .await
        {
            Ok(Some(secret)) => format!(
                "Keys: {}",
                Vec::from_iter(secret.data.unwrap_or_default().into_keys()).join(", ")
            ),
            Ok(None) => {
                let retry = format!(
                    "have the Secret fetched again with kubectl catalog retry binding/{}",
                    binding.name_any()
                );
                self.next.get_or_insert(retry);
                "It does not exist".into()
            }
            Err(error) if is_unauthorised(&error) => "You may not read it".into(),
            Err(error) => return Err(error),
        };
        self.add_plain("Secret", &name, vec![detail]);
        Ok(())
    }
}

fn about_plan(plan: &Offer, status: &Status<'_>, selected: &str) -> Vec<String> {
    let version = plan.terms.as_ref().map_or("", |terms| &terms.maintenance_version);
    let is_behind =
        status.is_provisioned() && !version.is_empty() && status.maintenance_version != version;
    let lines = [
        Some(format!("Price: {}", plan.price())),
        plan.is_withdrawn.then(|| "It is withdrawn, and takes no new instance".into()),
        (!plan.is_called(selected)).then(|| format!("The change to {selected} has not succeeded")),
        is_behind
            .then(|| format!("kubectl catalog upgrade moves the instance to version {version}")),
    ];
    lines.into_iter().flatten().collect()
}

fn parameters(object: &StoredObject) -> Vec<String> {
    let inline = object.spec.get::<Fields>("parameters").unwrap_or_default().0.into_keys();
    let sources = object.spec.view::<BindingSpec>().parameters_from.0.into_iter();
    let sources = sources.map(|source| format!("those in Secret {}", &*source.secret_key_ref.name));
    let all: Vec<_> = inline.chain(sources).collect();
    Vec::from_iter((!all.is_empty()).then(|| format!("Parameters: {}", all.join(", "))))
}

/// The latest, with the oldest first.
async fn events(session: &Session, object: &StoredObject) -> Result<Vec<Happening>, Error> {
    let about = ListParams::default()
        .fields(&format!("involvedObject.uid={}", object.uid().unwrap_or_default()));
    let mut events = Vec::<Event>::new();
    let pages = Collection::namespaced::<Event>(&session.namespace).matching(about);
    session.api.list(pages, |json| events.extend(serde_json::from_str(json.get()))).await?;
    let time = |event: &Event| {
        event
            .last_timestamp
            .clone()
            .or(event.creation_timestamp())
            .map_or(0, |time| time.0.as_second())
    };
    events.sort_by_key(|event| {
        (time(event), event.resource_version().and_then(|version| version.parse::<u64>().ok()))
    });
    let now = session.api.client.server_time().unix_timestamp();
    let latest = events.split_off(events.len().saturating_sub(MAX_EVENTS)).into_iter();
    let happening = |event: Event| Happening {
        age_seconds: (now - time(&event)).max(0),
        reason: event.reason.unwrap_or_default(),
        message: event.message.unwrap_or_default(),
    };
    Ok(latest.map(happening).collect())
}

fn as_text(Description { chain, events, next }: &Description) -> String {
    let mut links = Table::untitled();
    for Link { kind, name, state, details } in chain {
        let state = if state.is_empty() { String::new() } else { format!(" ({state})") };
        links.add([&format!("{kind}:"), &format!("{name}{state}")]);
        details.iter().for_each(|detail| links.add_below(detail));
    }
    let mut text = links.render();
    if !events.is_empty() {
        let mut table = Table::new(["AGE", "EVENT"]);
        for Happening { age_seconds, reason, message } in events {
            table.add([&age(*age_seconds), &format!("{reason}: {message}")]);
        }
        text += &format!("\n{}", table.render());
    }
    text + "\n"
        + &paragraph(&format!("Next: {}", next.as_deref().unwrap_or("nothing; all is well")))
}
