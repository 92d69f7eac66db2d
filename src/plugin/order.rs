//! `provision`, `update` and `bind`.

use std::time::Duration;

use anyhow::{Context, ensure};
use http::StatusCode;
use kube::ResourceExt;
use serde_json::{Value, json, value::to_raw_value};

use super::{
    Session, explain, explain::is_unauthorised, names, offers::BrokerFlag, parameters, raised,
    schema, screen, verdict::Goal, wait::WaitFlags, writer,
};
use crate::{
    api::{
        API_VERSION, GROUP, InstanceSpec, Key, Kind, ON_DELETE_ANNOTATION, PAUSED_ANNOTATION,
        PROTECTION_LABEL, Purpose, SCOPES_AND_TIERS, Scope, Status, Style, Tier,
    },
    k8s::{Call, Collection, Error},
    reconcile::cache::Refs,
    syntax::{Quoted, duration},
    yaml,
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DryRun {
    Server,
    Client,
}

/// What becomes of an order.
#[derive(clap::Args)]
#[command(next_help_heading = "Ordering")]
struct Delivery {
    /// Have the order checked, and change nothing. With =client it is not sent at all
    #[arg(long, value_name = "WHERE", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "server", conflicts_with = "wait")]
    dry_run: Option<DryRun>,
    /// Print the manifest. With --dry-run, that is one to keep in Git
    #[arg(short, long, value_name = "FORMAT", conflicts_with = "wait")]
    output: Option<Format>,
    #[command(flatten)]
    wait: WaitFlags,
}

impl Delivery {
    async fn send(
        &self,
        session: &Session,
        key: Key,
        manifest: &Value,
        call: impl FnOnce(Collection) -> Call,
    ) -> anyhow::Result<()> {
        match self.dry_run {
            None => drop(session.write(call(writer(&key))).await?),
            Some(DryRun::Client) => {}
            Some(DryRun::Server) => match session.write(call(writer(&key).dry_run())).await {
                // A manifest is of use to those whose GitOps tool has the rights, and for what exists already.
                Err(error)
                    if self.output.is_some()
                        && (is_unauthorised(&error) || error.is(StatusCode::CONFLICT)) =>
                {
                    screen::remark(&format!("Note: {}", explain(error.into())));
                }
                checked => drop(checked?),
            },
        }
        match self.output {
            Some(Format::Yaml) => screen::print(&yaml::to_yaml(&to_raw_value(manifest)?)),
            Some(Format::Json) => screen::print_json(manifest)?,
            None if self.dry_run.is_some() => {
                screen::say(&format!("{} is unchanged, since this is a dry run", names::of(&key)))
            }
            None => self.wait.follow(session, vec![(key, Goal::Ready)]).await?,
        }
        Ok(())
    }

    async fn create(&self, session: &Session, key: Key, spec: Value) -> anyhow::Result<()> {
        let manifest = manifest(&key, spec);
        self.send(session, key, &manifest, |objects| objects.create(&manifest)).await
    }
}

/// Fields that are null or an empty list are left out.
fn manifest(key: &Key, mut spec: Value) -> Value {
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != json!([]));
    }
    let metadata = json!({"name": &*key.name, "namespace": &*key.namespace});
    json!({"apiVersion": API_VERSION, "kind": key.kind.name(), "metadata": metadata, "spec": spec})
}

/// `None` for a user who may not browse the catalog. They can order all the same.
fn if_visible<T>(found: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match found {
        Err(error) if error.downcast_ref::<Error>().is_some_and(is_unauthorised) => {
            screen::remark(&format!(
                "Note: the plan's schema is not used, since {}",
                explain(error)
            ));
            Ok(None)
        }
        found => found.map(Some),
    }
}

#[derive(clap::Args)]
pub struct Provision {
    /// A name for the instance
    name: String,
    #[arg(long)]
    class: String,
    /// It may be left out if the class has only one
    #[arg(long)]
    plan: Option<String>,
    #[command(flatten)]
    broker: BrokerFlag,
    /// Have the broker updated whenever a Secret of --secret changes
    #[arg(long)]
    follow_secrets: bool,
    #[command(flatten)]
    parameters: parameters::Flags,
    #[command(flatten)]
    delivery: Delivery,
}

impl Provision {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let classes = session.offers(Tier::Class, &session.namespace).await?;
        let (mut scope, mut style, mut schema) = (Scope::Cluster, Style::ExternalName, Value::Null);
        let (mut class_name, mut plan_name) = (self.class.clone(), self.plan.clone());
        if let Some(class) = if_visible(classes.class(&self.class, &self.broker))? {
            let (plan, object) = session.plan(&class.key, self.plan.as_deref()).await?;
            ensure!(
                !class.is_withdrawn && !plan.is_withdrawn,
                "the plan {} is no longer offered",
                Quoted(&plan.name)
            );
            scope = class.key.kind.scope;
            style = if classes.is_unique(class) { Style::ExternalName } else { Style::Name };
            (class_name, plan_name) =
                (class.selector(style).into(), Some(plan.selector(style).into()));
            schema = schema::of_plan(&object, Purpose::Provision);
        }
        let spec = json!({
            scope.selector_field(Tier::Class, style): class_name,
            scope.selector_field(Tier::Plan, style): plan_name,
            "parameters": self.parameters.values(&[schema])?,
            "parametersFrom": self.parameters.sources,
            "followSecrets": self.follow_secrets.then_some(true),
        });
        self.delivery.create(session, session.key(Kind::INSTANCE, &self.name), spec).await
    }
}

#[derive(clap::Args)]
pub struct Update {
    /// The instance
    name: String,
    /// The plan to move to
    #[arg(long)]
    plan: Option<String>,
    /// A parameter to remove. May be repeated
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// Whether the broker is updated whenever a Secret of --secret changes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    follow_secrets: Option<bool>,
    #[command(flatten)]
    parameters: parameters::Flags,
    #[command(flatten)]
    delivery: Delivery,
}

impl Update {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let key = session.key(Kind::INSTANCE, &self.name);
        let instance = session.get(&key).await?;
        let spec: InstanceSpec = instance.spec.view();
        let selection = spec.selection().context("the instance selects no class")?;
        let mut changes = json!({});
        let mut plan_name = self.plan.clone();
        let mut schemas = Vec::new();
        if let Some(refs) = Refs::of(&instance)
            && let Some((plan, object)) = if_visible(
                session
                    .plan(&refs.class, Some(self.plan.as_deref().unwrap_or(selection.plan)))
                    .await,
            )?
        {
            plan_name = plan_name.map(|_| plan.selector(selection.style).into());
            schemas = [Purpose::Update, Purpose::Provision]
                .map(|purpose| schema::of_plan(&object, purpose))
                .into();
        }
        if let Some(name) = plan_name {
            changes[selection.scope.selector_field(Tier::Plan, selection.style)] = name.into();
        }
        let mut stored: Value = serde_json::from_str(instance.to_json().get())?;
        let mut values = self.parameters.values(&schemas)?;
        for name in &self.unset {
            let is_top_level = stored["spec"]["parameters"].get(name).is_some();
            let path = if is_top_level { vec![&**name] } else { name.split('.').collect() };
            let is_set = path
                .iter()
                .try_fold(&stored["spec"]["parameters"], |value, key| value.get(key))
                .is_some();
            ensure!(is_set, "the instance has no parameter {}", Quoted(name));
            parameters::set(&mut values, &path, Value::Null)?;
        }
        if !values.is_null() {
            changes["parameters"] = values;
        }
        if let Some(follows) = self.follow_secrets {
            changes["followSecrets"] = follows.into();
        }
        let mut metadata = json!({"uid": instance.uid()});
        let mut sources = stored["spec"]["parametersFrom"].as_array().cloned().unwrap_or_default();
        if self.parameters.sources.iter().any(|source| !sources.contains(source)) {
            sources.retain(|source| !self.parameters.sources.contains(source));
            changes["parametersFrom"] = [sources, self.parameters.sources].concat().into();
            // A patch replaces a whole list.
            metadata["resourceVersion"] = instance.resource_version().into();
        }
        if changes == json!({}) {
            changes["updateRequests"] = raised(&instance, "updateRequests").into();
        }
        let patch = json!({"metadata": metadata, "spec": changes});
        json_patch::merge(&mut stored, &patch);
        let manifest = for_git(&key, stored);
        self.delivery
            .send(session, key.clone(), &manifest, |objects| objects.merge_patch(&key.name, &patch))
            .await
    }
}

/// A stored instance without what the server, the webhook, the controller and kubectl have added.
fn for_git(key: &Key, mut stored: Value) -> Value {
    let refs = SCOPES_AND_TIERS.map(|(scope, tier)| scope.ref_field(tier));
    for field in refs.into_iter().chain(["externalID", "userInfo", "updateRequests"]) {
        stored["spec"][field] = Value::Null;
    }
    let is_users = |key: &str| {
        [ON_DELETE_ANNOTATION, PAUSED_ANNOTATION, PROTECTION_LABEL].contains(&key)
            || (!key.contains(GROUP) && !key.starts_with("kubectl.kubernetes.io/"))
    };
    let mut manifest = manifest(key, stored["spec"].take());
    for section in ["labels", "annotations"] {
        let keys = stored["metadata"][section].as_object().into_iter().flatten();
        for (key, value) in keys.filter(|(key, _)| is_users(key)) {
            manifest["metadata"][section][key] = value.clone();
        }
    }
    manifest
}

#[derive(clap::Args)]
pub struct RotationFlags {
    /// Rotate the credentials at this age, such as 2160h for 90 days
    #[arg(long, value_name = "DURATION", value_parser = written_duration)]
    every: Option<String>,
    /// For how long replaced credentials go on working, from now on [default: 48h]
    #[arg(long, value_name = "DURATION", value_parser = written_duration)]
    overlap: Option<String>,
}

fn written_duration(text: &str) -> Result<String, &'static str> {
    let duration = duration::parse_unsigned(text);
    duration
        .map(|_: Duration| text.into())
        .ok_or("must be in hours or less, such as 2160h for 90 days")
}

impl RotationFlags {
    /// The fields of `spec.rotation` that are given, if any are.
    pub fn fields(&self) -> Option<Value> {
        let given = [("every", &self.every), ("overlap", &self.overlap)].into_iter();
        let fields: Value =
            given.filter_map(|(name, value)| Some((name, value.clone()?))).collect();
        (fields != json!({})).then_some(fields)
    }
}

#[derive(clap::Args)]
pub struct Bind {
    instance: String,
    /// A name for the binding [default: the instance's]
    #[arg(long)]
    name: Option<String>,
    /// The Secret for the credentials [default: the binding's name]
    #[arg(long, value_name = "NAME")]
    secret_name: Option<String>,
    #[command(flatten)]
    rotation: RotationFlags,
    #[command(flatten)]
    parameters: parameters::Flags,
    #[command(flatten)]
    delivery: Delivery,
}

impl Bind {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let key = session.key(Kind::INSTANCE, &self.instance);
        // A manifest may be for an instance that is only in Git so far.
        let instance = if self.delivery.dry_run.is_some() {
            session.find(&key).await?
        } else {
            Some(session.get(&key).await?)
        };
        let mut schemas = Vec::new();
        if let Some(instance) = instance.filter(|_| self.parameters.needs_schema())
            && let Some(refs) = Refs::of(&instance)
        {
            let status: Status = instance.status.view();
            let in_force = Some(status.external_properties.plan_id()).filter(|id| !id.is_empty());
            let name = in_force.or(refs.plan.as_ref().map(|plan| &*plan.name));
            let plan = if_visible(session.plan(&refs.class, name).await)?;
            schemas.extend(plan.map(|(_, object)| schema::of_plan(&object, Purpose::Bind)));
        }
        let spec = json!({
            "instanceRef": {"name": &*key.name},
            "secretName": self.secret_name,
            "rotation": self.rotation.fields(),
            "parameters": self.parameters.values(&schemas)?,
            "parametersFrom": self.parameters.sources,
        });
        let key = session.key(Kind::BINDING, self.name.as_deref().unwrap_or(&key.name));
        self.delivery.create(session, key, spec).await
    }
}
