//! `describe plan`: a plan's price and parameters.

use serde::Serialize;
use serde_json::Value;

use super::{
    Session,
    offers::{BrokerFlag, Offer},
    schema::{self, Node, Parameter},
    screen::{Output, Table},
};
use crate::api::{Purpose, Tier};

#[derive(clap::Args)]
pub struct Flags {
    /// The plan may be left out if the class has only one
    #[arg(value_name = "CLASS/PLAN")]
    name: String,
    #[command(flatten)]
    broker: BrokerFlag,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Description<'d> {
    class: &'d str,
    broker: &'d str,
    #[serde(flatten)]
    plan: &'d Offer,
    withdrawn: bool,
    create: Vec<Parameter<'d>>,
    update: Vec<Parameter<'d>>,
    bind: Vec<Parameter<'d>>,
}

impl Flags {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let classes = session.offers(Tier::Class, &session.namespace).await?;
        // A class's name may hold a slash too.
        let mut cuts = self
            .name
            .match_indices('/')
            .map(|(at, _)| (&self.name[..at], Some(&self.name[at + 1..])));
        let first = cuts.clone().next().unwrap_or((&self.name, None));
        let (class, plan) =
            cuts.find(|(class, _)| classes.called(class, &self.broker).is_ok()).unwrap_or(first);
        let class = classes.class(class, &self.broker)?;
        let (plan, object) = session.plan(&class.key, plan).await?;
        let schemas = Purpose::ALL.map(|purpose| schema::of_plan(&object, purpose));
        let [create, update, bind] =
            schemas.each_ref().map(|schema| Node::root(schema).parameters());
        let description = Description {
            class: &class.name,
            broker: &class.broker.name,
            plan: &plan,
            withdrawn: plan.is_withdrawn || class.is_withdrawn,
            create,
            update,
            bind,
        };
        self.output.print(&description, as_text)
    }
}

fn as_text(description: &Description<'_>) -> String {
    let Description { class, broker, plan, withdrawn, create, update, bind } = description;
    let mut head = Table::untitled();
    head.add(["Plan:", &format!("{class}/{}", plan.name)]);
    head.add_below(if *withdrawn { "It is withdrawn, and takes no new instance." } else { "" });
    head.add(["Description:", &plan.description]);
    head.add(["Price:", &plan.price()]);
    head.add(["Broker:", broker]);
    if let Some(terms) = plan.terms.as_ref().filter(|terms| !terms.maintenance_version.is_empty()) {
        head.add(["Version:", &terms.maintenance_version]);
    }
    let sections =
        [("provision", create), ("update", update), ("bind", bind)].map(|(command, parameters)| {
            if parameters.is_empty() {
                format!("\nParameters of {command}: the broker describes none\n")
            } else {
                format!("\nParameters of {command}:\n{}", table(parameters))
            }
        });
    head.render() + &sections.concat()
}

fn table(parameters: &[Parameter<'_>]) -> String {
    let plain = |value: &Value| {
        value.as_str().filter(|text| !text.is_empty()).map_or_else(|| value.to_string(), Into::into)
    };
    let mut table = Table::new(["NAME", "TYPE", "REQUIRED", "DEFAULT", "DESCRIPTION"]);
    for one in parameters {
        let required = if one.required { "yes" } else { "no" };
        let default = one.default.map(plain).unwrap_or_default();
        table.add([&one.name, &one.types.join(" or "), required, &default, one.description]);
        let choices: Vec<_> = one.choices.iter().map(|choice| plain(choice)).collect();
        table.add_below(&match (one.minimum, one.maximum) {
            _ if !choices.is_empty() => format!("Choices: {}", choices.join(", ")),
            (Some(least), Some(most)) => format!("From {least} to {most}"),
            (Some(least), None) => format!("At least {least}"),
            (None, Some(most)) => format!("At most {most}"),
            (None, None) => String::new(),
        });
    }
    table.render()
}
