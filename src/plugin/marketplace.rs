//! `marketplace`: what can be ordered here, and at which price.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use super::{
    Session, explain,
    offers::{BrokerFlag, Offer},
    screen::{self, Output, Table},
    writer,
};
use crate::{
    api::{API_VERSION, Kind, StoredObject, Style, Tier},
    k8s::Error,
    tools::progress,
};

/// How admission's words about a policy begin.
const POLICY: &str = "CatalogPolicy \"";

#[derive(clap::Args)]
pub struct Flags {
    /// Show only this class
    class: Option<String>,
    #[command(flatten)]
    broker: BrokerFlag,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Class<'o> {
    #[serde(flatten)]
    class: &'o Offer,
    broker: &'o str,
    scope: &'static str,
    plans: Vec<Plan<'o>>,
}

#[derive(Serialize)]
struct Plan<'o> {
    #[serde(flatten)]
    plan: &'o Offer,
    /// `None` if the dry run could not tell.
    orderable: Option<bool>,
    /// What a policy has against it.
    #[serde(skip_serializing_if = "Option::is_none")]
    objection: Option<String>,
}

impl Flags {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let classes = session.offers(Tier::Class, &session.namespace).await?;
        let mut shown = match &self.class {
            Some(name) => classes.called(name, &self.broker)?,
            None => classes.all.iter().filter(|class| self.broker.admits(class)).collect(),
        };
        shown.retain(|class| !class.is_withdrawn);
        let plans = match self.class {
            Some(_) => session.plans_of(&shown).await?,
            None => session.offers(Tier::Plan, &session.namespace).await?,
        };
        match classes.hidden.clone().or(plans.hidden.clone()) {
            Some(error) if shown.is_empty() => return Err(error.into()),
            Some(error) => screen::remark(&format!(
                "Only this namespace's own brokers are shown: {}",
                explain(error.into())
            )),
            None => {}
        }
        let mut by_class = BTreeMap::<_, Vec<_>>::new();
        for plan in plans.all.iter().filter(|plan| !plan.is_withdrawn) {
            by_class.entry(&plan.class).or_default().push(Plan {
                plan,
                orderable: None,
                objection: None,
            });
        }
        let shown = shown.into_iter().filter_map(|class| {
            let scope = class.key.kind.scope.pick("Cluster", "Namespace");
            Some(Class {
                class,
                broker: &class.broker.name,
                scope,
                plans: by_class.remove(&class.key)?,
            })
        });
        let mut shown: Vec<_> = shown.collect();
        try_orders(session, shown.iter_mut().flat_map(|class| &mut class.plans).collect()).await;
        self.output.print(&shown, |shown| table(shown))
    }
}

/// Learns what the policies say of each plan, by a dry run. That takes no access to them.
async fn try_orders(session: &Session, mut plans: Vec<&mut Plan<'_>>) {
    let offers: Vec<_> = plans.iter().map(|plan| plan.plan).collect();
    let Some(first) = offers.first() else { return };
    if let Err(error) = try_order(session, first).await {
        return screen::remark(&format!(
            "Cannot tell which plans you may order: {}",
            explain(error.into())
        ));
    }
    let verdicts = progress::each("Asking what you may order", &offers, async |plan| {
        try_order(session, plan).await
    });
    for (plan, (_, verdict)) in plans.iter_mut().zip(verdicts.await) {
        if let Ok((orderable, objection)) = verdict {
            (plan.orderable, plan.objection) = (Some(orderable), objection);
        }
    }
}

/// Whether the policies let the plan be ordered, and what they have against it. Any other denial is for
/// want of the parameters or labels that a real order would have.
async fn try_order(session: &Session, plan: &Offer) -> Result<(bool, Option<String>), Error> {
    let scope = plan.key.kind.scope;
    let instance = json!({
        "apiVersion": API_VERSION, "kind": Kind::INSTANCE.name(), "metadata": {"generateName": "marketplace-"},
        "spec": {
            scope.selector_field(Tier::Class, Style::Name): &*plan.class.name,
            scope.selector_field(Tier::Plan, Style::Name): &*plan.key.name,
        },
    });
    let call = writer(&session.key(Kind::INSTANCE, "")).dry_run().create(&instance);
    // What follows the first sentence suggests other plans, which the table shows anyway.
    let objection = |text: &str| Some(text[text.find(POLICY)?..].split("; ").next()?.to_owned());
    match session.api.client.call_with_warnings::<StoredObject>(&call).await {
        Ok((_, warnings)) => Ok((true, warnings.iter().find_map(|warning| objection(warning)))),
        Err(error) => {
            let denial = error.denial().filter(|_| !error.is_transient()).map(objection);
            denial.map(|objection| (objection.is_none(), objection)).ok_or(error)
        }
    }
}

fn table(classes: &[Class<'_>]) -> String {
    if classes.is_empty() {
        return "No broker offers anything here yet.\n".into();
    }
    let mut table = Table::new(["CLASS", "PLAN", "PRICE", "DESCRIPTION"]);
    for (at, Class { class, broker, plans, .. }) in classes.iter().enumerate() {
        table.add([&class.name, "", "", &class.description]);
        let neighbours = &classes[at.saturating_sub(1)..classes.len().min(at + 2)];
        if neighbours.iter().filter(|other| other.class.name == class.name).count() > 1 {
            table.add_below(&format!("From {}/{broker}", class.broker.kind));
        }
        for Plan { plan, orderable, objection } in plans {
            table.add([&class.name, &plan.name, &plan.price(), &plan.description]);
            if let Some(objection) = objection {
                let mark = if *orderable == Some(false) { "NOT ALLOWED" } else { "DISCOURAGED" };
                table.add_below(&format!("{mark}: {objection}"));
            }
        }
    }
    table.render()
}
