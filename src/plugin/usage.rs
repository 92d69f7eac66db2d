//! `usage`: the provisioned instances and their list prices.

use std::collections::{BTreeMap, HashMap};

use kube::ResourceExt;
use serde::Serialize;

use super::{
    Session, explain,
    offers::Offer,
    price::{self, Cost},
    screen::{self, Table},
};
use crate::{
    api::{CLASS_ANNOTATION, Key, Kind, Status, StoredObject, Tier},
    reconcile::cache::Refs,
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

#[derive(clap::Args)]
pub struct Flags {
    /// Count in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

/// The instances of a namespace that are on one plan.
#[derive(Serialize)]
struct Row {
    namespace: String,
    class: String,
    plan: String,
    instances: usize,
    free: bool,
    /// For one instance.
    costs: Vec<Cost>,
}

impl Flags {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let namespace = if self.all_namespaces { "" } else { &session.namespace };
        let classes = session.offers(Tier::Class, namespace).await?;
        let plans = session.offers(Tier::Plan, namespace).await?;
        let class_names: HashMap<_, _> =
            classes.all.iter().map(|class| (&class.key, &*class.name)).collect();
        let by_id: HashMap<(&Key, &str), &Offer> =
            plans.all.iter().map(|plan| ((&plan.class, &*plan.id), plan)).collect();
        let mut groups = BTreeMap::<_, Row>::new();
        let count = |instance: StoredObject| {
            let status: Status = instance.status.view();
            let Some(refs) = Refs::of(&instance).filter(|_| status.is_provisioned()) else {
                return;
            };
            let (namespace, id) =
                (instance.namespace().unwrap_or_default(), status.external_properties.plan_id());
            let row = groups
                .entry((namespace.clone(), refs.class.clone(), id.to_owned()))
                .or_insert_with(|| {
                    let plan = by_id.get(&(&refs.class, id));
                    let terms = plan.and_then(|plan| plan.terms.as_ref());
                    let class = class_names
                        .get(&refs.class)
                        .copied()
                        .or(instance.annotation(CLASS_ANNOTATION));
                    Row {
                        namespace,
                        class: class.unwrap_or(&refs.class.name).into(),
                        plan: plan
                            .map_or(status.external_properties.plan_name(), |plan| &plan.name)
                            .into(),
                        instances: 0,
                        free: terms.is_some_and(|terms| terms.free),
                        costs: terms.map(|terms| terms.costs.clone()).unwrap_or_default(),
                    }
                });
            row.instances += 1;
        };
        session.for_each(Kind::INSTANCE, namespace, count).await?;
        if let Some(error) = plans.hidden.clone() {
            screen::remark(&format!("Note: prices are missing, since {}", explain(error.into())));
        }
        let mut rows: Vec<_> = groups.into_values().collect();
        rows.sort_by(|one, other| {
            [&one.namespace, &one.class, &one.plan].cmp(&[
                &other.namespace,
                &other.class,
                &other.plan,
            ])
        });
        match self.output {
            Format::Text => screen::print(&table(&rows)),
            Format::Json => screen::print_json(&rows)?,
            Format::Csv => screen::print(&csv(&rows)?),
        }
        Ok(())
    }
}

fn totals(row: &Row) -> Vec<Cost> {
    row.costs
        .iter()
        .map(|cost| Cost { amount: cost.amount * row.instances as f64, ..cost.clone() })
        .collect()
}

fn table(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "No instance is provisioned here.\n".into();
    }
    let mut table = Table::new(["NAMESPACE", "CLASS", "PLAN", "INSTANCES", "LIST PRICE"]);
    let mut sums = BTreeMap::<_, f64>::new();
    for row in rows {
        let totals = totals(row);
        table.add([
            &row.namespace,
            &row.class,
            &row.plan,
            &row.instances.to_string(),
            &price::words(&totals, row.free),
        ]);
        for Cost { amount, currency, unit } in totals.into_iter().filter(|cost| cost.amount != 0.0)
        {
            *sums.entry((currency, unit)).or_default() += amount;
        }
    }
    table.add([
        "TOTAL",
        "",
        "",
        &rows.iter().map(|row| row.instances).sum::<usize>().to_string(),
        "",
    ]);
    for ((currency, unit), amount) in sums {
        table.add_below(&price::words(&[Cost { amount, currency, unit }], false));
    }
    table.render()
}

/// One record for each cost of a row, or one with none.
fn csv(rows: &[Row]) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record([
        "namespace",
        "class",
        "plan",
        "instances",
        "currency",
        "unit",
        "price",
        "total",
    ])?;
    for row in rows {
        let start = [
            as_text(&row.namespace),
            as_text(&row.class),
            as_text(&row.plan),
            row.instances.to_string(),
        ];
        let ends = row.costs.iter().zip(totals(row)).map(|(cost, total)| {
            [
                as_text(&cost.currency),
                as_text(&cost.unit),
                price::amount(cost.amount),
                price::amount(total.amount),
            ]
        });
        for end in ends.chain(row.costs.is_empty().then(Default::default)) {
            writer.write_record(start.iter().chain(&end))?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A spreadsheet runs a cell that begins like a formula, even in quotes. In some countries it also begins
/// a cell at each semicolon.
fn as_text(text: &str) -> String {
    let guard = |cell: &str| {
        let is_formula = cell.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        [if is_formula { "'" } else { "" }, cell].concat()
    };
    screen::line(text).split(';').map(guard).collect::<Vec<_>>().join(";")
}
