//! The classes and plans that a namespace can see.

use anyhow::{Context, bail};
use kube::api::ListParams;
use serde::Serialize;

use super::{
    Session,
    explain::is_unauthorised,
    price::{self, Cost},
};
use crate::{
    api::{
        Concept, Key, Kind, OfferingSpec, OfferingStatus, Scope, StoredObject, Style, Tier, labels,
        selected,
    },
    k8s::{Collection, Error, Pages},
    syntax::{Quoted, did_you_mean, listed},
};

/// A class or a plan, without its schemas.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    #[serde(skip)]
    pub key: Key,
    pub name: String,
    #[serde(rename = "externalID")]
    pub id: String,
    pub description: String,
    #[serde(skip)]
    pub broker: Key,
    /// A plan's class.
    #[serde(skip)]
    pub class: Key,
    #[serde(skip)]
    pub is_withdrawn: bool,
    #[serde(flatten)]
    pub terms: Option<Terms>,
}

/// What only a plan has.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    pub free: bool,
    pub costs: Vec<Cost>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub maintenance_version: String,
}

impl Offer {
    pub fn of(kind: Kind, object: &StoredObject) -> Self {
        let (key, spec) = (Key::of(kind, object), object.spec.view::<OfferingSpec>());
        Self {
            name: spec.external_name.to_string(),
            id: spec.external_id.to_string(),
            description: spec.description.to_string(),
            broker: key.sibling(Concept::Broker, spec.broker(kind.scope)),
            class: key.sibling(Concept::Class, &spec.class_ref(kind.scope).name),
            is_withdrawn: object.is_deleting()
                || *object.status.view::<OfferingStatus>().removed_from_broker_catalog,
            terms: (kind.concept == Concept::Plan).then(|| Terms {
                free: *spec.free,
                costs: price::costs(&spec.external_metadata),
                maintenance_version: spec.maintenance_info.version.to_string(),
            }),
            key,
        }
    }

    /// What an instance writes to select it in this style.
    pub fn selector(&self, style: Style) -> &str {
        match style {
            Style::ExternalName => &self.name,
            Style::ExternalId => &self.id,
            Style::Name => &self.key.name,
        }
    }

    pub fn is_called(&self, name: &str) -> bool {
        Style::ALL.into_iter().any(|style| self.selector(style) == name)
    }

    pub fn price(&self) -> String {
        self.terms.as_ref().map(|terms| price::words(&terms.costs, terms.free)).unwrap_or_default()
    }
}

/// Classes or plans, as far as the user may list them.
pub struct Offers {
    pub all: Vec<Offer>,
    /// Why the cluster's are not among them.
    pub hidden: Option<Error>,
}

impl Session {
    /// Those of the cluster and of a namespace. An empty namespace is all of them.
    pub(super) async fn offers(&self, tier: Tier, namespace: &str) -> Result<Offers, Error> {
        let mut offers = Offers { all: Vec::new(), hidden: None };
        for kind in Scope::BOTH.map(|scope| tier.kind(scope)) {
            match self
                .for_each(kind, namespace, |object| offers.all.push(Offer::of(kind, &object)))
                .await
            {
                Err(error) if is_unauthorised(&error) && kind.scope == Scope::Cluster => {
                    offers.hidden = Some(error)
                }
                Err(error) if is_unauthorised(&error) => {}
                listed => listed?,
            }
        }
        Ok(offers.sorted())
    }

    /// The plans of these classes.
    pub(super) async fn plans_of(&self, classes: &[&Offer]) -> Result<Offers, Error> {
        let mut all = Vec::new();
        for class in classes {
            let kind = Tier::Plan.kind(class.key.kind.scope);
            let add = |json: &_| {
                all.extend(StoredObject::salvage(json).map(|plan| Offer::of(kind, &plan)))
            };
            self.api.list(plan_pages(&class.key).cached(), add).await?;
        }
        Ok(Offers { all, hidden: None }.sorted())
    }

    /// The plan of a class that has this name or ID or, with none, its only plan.
    pub(super) async fn plan(
        &self,
        class: &Key,
        name: Option<&str>,
    ) -> anyhow::Result<(Offer, StoredObject)> {
        // The API server's cache may lack a new plan, so only a live list can say that there is none.
        match self.plan_among(plan_pages(class).cached(), class, name).await {
            Err(error) if !error.is::<Error>() => {
                self.plan_among(plan_pages(class), class, name).await
            }
            found => found,
        }
    }

    async fn plan_among(
        &self,
        pages: Pages,
        class: &Key,
        name: Option<&str>,
    ) -> anyhow::Result<(Offer, StoredObject)> {
        let kind = Tier::Plan.kind(class.kind.scope);
        let (mut on_offer, mut matches) = (Vec::new(), Vec::new());
        let each = |json: &_| {
            let object = StoredObject::salvage(json).unwrap_or_default();
            let plan = Offer::of(kind, &object);
            on_offer.extend((!plan.is_withdrawn).then(|| plan.name.clone()));
            if name.map_or(!plan.is_withdrawn && on_offer.len() == 1, |name| plan.is_called(name)) {
                matches.push((plan, object));
            }
        };
        self.api.list(pages, each).await?;
        on_offer.sort();
        let choices = listed(on_offer.iter().map(String::as_str), 10);
        let found = selected(matches.into_iter(), |(plan, _)| plan.is_withdrawn).pop();
        match name {
            _ if on_offer.is_empty() && found.is_none() => bail!("the class has no plan on offer"),
            None if on_offer.len() > 1 => {
                bail!("the class has several plans, so name one of {choices}")
            }
            _ => found.with_context(|| {
                format!(
                    "the class has no plan {}; it has {choices}",
                    Quoted(name.unwrap_or_default())
                )
            }),
        }
    }
}

fn plan_pages(class: &Key) -> Pages {
    let scope = class.kind.scope;
    let field = format!("{}.name", scope.ref_field(Tier::Class));
    let of_class = ListParams::default().labels(&labels::selector(&field, &class.name));
    Collection::catalog(Tier::Plan.kind(scope), &class.namespace).matching(of_class)
}

#[derive(Default, clap::Args)]
pub struct BrokerFlag {
    /// The broker, if several offer a class of that name. NAME, or ServiceBroker/NAME
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,
}

impl BrokerFlag {
    pub fn admits(&self, class: &Offer) -> bool {
        self.broker
            .as_ref()
            .is_none_or(|wanted| *wanted == *class.broker.name || *wanted == broker_of(class))
    }
}

impl Offers {
    fn sorted(mut self) -> Self {
        self.all.sort_by(|one, other| (&one.name, &one.key).cmp(&(&other.name, &other.key)));
        self
    }

    /// The classes on offer that have this name or ID, or else the withdrawn ones. Never none.
    pub fn called(&self, name: &str, flag: &BrokerFlag) -> anyhow::Result<Vec<&Offer>> {
        let matches = self.all.iter().filter(|class| class.is_called(name) && flag.admits(class));
        let found = selected(matches, |class| class.is_withdrawn);
        match &self.hidden {
            _ if !found.is_empty() => Ok(found),
            Some(error) => Err(error.clone().into()),
            None if let Some(broker) = &flag.broker => {
                bail!("no broker {} offers a class {}", Quoted(broker), Quoted(name))
            }
            None => {
                let names =
                    self.all.iter().filter(|class| !class.is_withdrawn).map(|class| &*class.name);
                let hint = Some(did_you_mean(name, names)).filter(|hint| !hint.is_empty());
                bail!(
                    "there is no class {}{}",
                    Quoted(name),
                    hint.unwrap_or("; kubectl catalog marketplace lists them".into())
                )
            }
        }
    }

    /// The one class that a name means.
    pub fn class(&self, name: &str, broker: &BrokerFlag) -> anyhow::Result<&Offer> {
        match &self.called(name, broker)?[..] {
            [only] => Ok(only),
            several => {
                let brokers: Vec<_> = several.iter().map(|class| broker_of(class)).collect();
                bail!(
                    "several brokers offer {}, so pass --broker with one of {}",
                    Quoted(name),
                    listed(brokers.iter().map(String::as_str), 10)
                )
            }
        }
    }

    /// Whether its name alone selects the class.
    pub fn is_unique(&self, class: &Offer) -> bool {
        let is_rival = |other: &Offer| {
            other.key.kind == class.key.kind && other.name == class.name && !other.is_withdrawn
        };
        self.all.iter().filter(|other| is_rival(other)).count() <= 1
    }
}

fn broker_of(class: &Offer) -> String {
    format!("{}/{}", class.broker.kind, class.broker.name)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::k8s::{Client, RetryingClient};

    /// The ID of the plan "small", if the API server's cache has this plan and etcd has "stored".
    async fn id_of_small(cached: serde_json::Value) -> String {
        let client = Client::answered_by(move |request| {
            let query = request.uri().query().unwrap_or_default();
            assert_ne!(query.contains("resourceVersion=0"), query.contains("limit="), "{query}");
            let stored = json!({"externalName": "small", "externalID": "stored"});
            let spec = if query.contains("limit=") { &stored } else { &cached };
            let list =
                json!({"metadata": {}, "items": [{"metadata": {"name": "p"}, "spec": spec}]});
            std::future::ready(http::Response::builder().body(list.to_string().into_bytes().into()))
        });
        let session = Session::new(RetryingClient::new(client, Duration::ZERO), None);
        let class = Key::new(Tier::Class.kind(Scope::Cluster), "", "db");
        session.plan(&class, Some("small")).await.unwrap().0.id
    }

    #[tokio::test]
    async fn a_plan_is_read_live_only_if_the_cache_lacks_it_or_sends_too_much() {
        let mut small = json!({"externalName": "small", "externalID": "cached"});
        assert_eq!(id_of_small(small.clone()).await, "cached");
        assert_eq!(id_of_small(json!({"externalName": "large"})).await, "stored");
        small["description"] = "x".repeat(3 << 20).into();
        assert_eq!(id_of_small(small).await, "stored");
    }
}
