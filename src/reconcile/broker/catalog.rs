//! From a broker's catalog to changes of its classes and plans.

use std::{collections::HashSet, sync::Arc};

use super::{
    names, objects,
    shape::{self, Listed, Service},
};
use crate::{
    api::{BrokerSpec, Concept, Key, List, OfferingSpec, Text},
    osb::Outcome,
    reconcile::{
        cache::{Broker, Index, Offering},
        pass::{Action, Change, ClassOfPlan, Entry},
    },
    syntax::{
        Name, Quoted,
        selector::{self, Requirement},
    },
};

/// Each of these is checked against each offering.
const MAX_RESTRICTIONS: usize = 1000;

/// What a relist has to do.
#[derive(Default)]
pub struct Sync {
    /// Classes come before plans.
    pub changes: Vec<Change>,
    /// The offerings that cannot be used, each with its reason.
    pub skipped: Vec<String>,
    /// The catalog has none of the offerings that were on offer.
    pub withdraws_all: bool,
}

/// Only what the catalog has made is ever marked, and never what people have made.
pub fn is_to_be_marked(offering: &Offering, broker: &Broker) -> bool {
    !offering.is_removed
        && !offering.is_being_restored
        && offering.controller.as_deref() == Some(&broker.uid)
}

/// Compares a catalog with the stored offerings. An error says why it is no catalog.
pub fn compare(
    index: &Index,
    broker: &Broker,
    spec: &BrokerSpec<'_>,
    catalog: &Arc<Outcome>,
) -> Result<Sync, String> {
    let services = shape::services(&catalog.catalog.text)?;
    let restrictions = &spec.catalog_restrictions;
    let joined =
        |list: &List<Text<'_>>| list.iter().map(|text| &**text).collect::<Vec<_>>().join(",");
    let selectors = [&restrictions.service_class, &restrictions.service_plan].map(joined);
    let parse = |text| match selector::parse(text) {
        Ok(requirements) if requirements.len() <= MAX_RESTRICTIONS => Ok(requirements),
        Ok(_) => {
            Err(format!("it has more than {MAX_RESTRICTIONS} restrictions on classes or plans"))
        }
        Err(error) => Err(format!("a catalog restriction is wrong: {error}")),
    };
    let mut comparison = Comparison {
        index,
        broker,
        catalog,
        class_restrictions: parse(&selectors[0])?,
        plan_restrictions: parse(&selectors[1])?,
        sync: Sync::default(),
        ids: HashSet::new(),
        kept: HashSet::new(),
        classes_in_doubt: HashSet::new(),
        is_all_in_doubt: false,
    };
    services.for_each(|service| comparison.add_service(&service));
    comparison.mark_the_rest();
    comparison.sync.changes.sort_by_key(|change| change.key.kind);
    Ok(comparison.sync)
}

struct Comparison<'c> {
    index: &'c Index,
    broker: &'c Broker,
    catalog: &'c Arc<Outcome>,
    class_restrictions: Vec<Requirement<'c>>,
    plan_restrictions: Vec<Requirement<'c>>,
    sync: Sync,
    /// The IDs that have been met.
    ids: HashSet<(Concept, String)>,
    /// The offerings that are in the catalog, or were skipped.
    kept: HashSet<Key>,
    /// The classes of which we cannot tell what plans they have.
    classes_in_doubt: HashSet<String>,
    /// A service has no ID, so it may be any stored class.
    is_all_in_doubt: bool,
}

impl Comparison<'_> {
    /// Early releases named objects by their ID alone, and those keep their names.
    fn key(&self, concept: Concept, id: &str) -> Key {
        let plain = self.broker.key.sibling(concept, id);
        match self.index.offering(&plain) {
            Some(offering) if offering.broker == self.broker.key => plain,
            _ => self.broker.key.sibling(concept, &names::from_id(id)),
        }
    }

    fn skip(&mut self, what: &str, id: Option<&str>, why: &str) {
        let offering = id.map_or(format!("a {what}"), |id| format!("{what} {}", Quoted(id)));
        self.sync.skipped.push(format!("{offering} {why}"));
    }

    /// Why an offering cannot have its object, if it cannot.
    fn conflict(&mut self, key: &Key, id: &str) -> Option<&'static str> {
        if !Name::External.fits(id) {
            Some("has an ID of more than 255 characters")
        } else if !self.ids.insert((key.kind.concept, id.to_owned())) {
            Some("is listed twice")
        } else if let Some(stored) = self.index.offering(key) {
            objects::conflict(stored, &self.broker.key, id)
        } else {
            let is_taken = self.index.broker_in_use(key)? != &*self.broker.key.name;
            is_taken.then_some("has an ID that instances of another broker use")
        }
    }

    fn add_service(&mut self, listed: &Listed<'_, Service<'_>>) {
        let Some(id) = listed.id.as_deref() else {
            self.is_all_in_doubt = true;
            return self.skip("service", None, "has no ID");
        };
        let key = self.key(Concept::Class, id);
        let service = match &listed.fields {
            Ok(service) => service,
            Err(why) => return self.skip_service(key, id, &why.to_string()),
        };
        let name = &*service.spec.external_name;
        let properties =
            [("name", &*key.name), ("spec.externalName", name), ("spec.externalID", id)];
        if !self.class_restrictions.iter().all(|requirement| requirement.is_met_by(&properties)) {
            return;
        }
        if service.plans().next().is_none() {
            return self.skip_service(key, id, "has no plans");
        }
        if !service.plans().any(|plan| self.is_allowed(&plan, &key)) {
            return;
        }
        if let Some(why) = self.conflict(&key, id) {
            return self.skip_service(key, id, why);
        }
        for plan in service.plans() {
            if self.is_allowed(&plan, &key) {
                self.add_plan(&plan, &key, name);
            }
        }
        self.keep(key, listed.json, &service.spec, None);
    }

    fn skip_service(&mut self, key: Key, id: &str, why: &str) {
        self.skip("service", Some(id), why);
        self.classes_in_doubt.insert(key.name.to_string());
        self.kept.insert(key);
    }

    fn is_allowed(&self, plan: &Listed<'_, OfferingSpec<'_>>, class: &Key) -> bool {
        let Ok(plan) = &plan.fields else { return true };
        let key = self.key(Concept::Plan, &plan.external_id);
        let properties = [
            ("name", &*key.name),
            ("spec.externalName", &plan.external_name),
            ("spec.externalID", &plan.external_id),
            ("spec.free", if *plan.free { "true" } else { "false" }),
            (
                class.kind.scope.pick("spec.clusterServiceClass.name", "spec.serviceClass.name"),
                &class.name,
            ),
        ];
        self.plan_restrictions.iter().all(|requirement| requirement.is_met_by(&properties))
    }

    fn add_plan(&mut self, listed: &Listed<'_, OfferingSpec<'_>>, class: &Key, class_name: &str) {
        let Some(id) = listed.id.as_deref() else {
            self.classes_in_doubt.insert(class.name.to_string());
            return self.skip("plan", None, &format!("of class {} has no ID", Quoted(&class.name)));
        };
        let key = self.key(Concept::Plan, id);
        let why = match (self.conflict(&key, id), &listed.fields) {
            (Some(why), _) => why.into(),
            (None, Err(why)) => why.to_string(),
            (None, Ok(_)) if self.is_used_in_another_class(&key, class) => format!(
                "has moved to the service {}, but stays in its class while instances use it",
                Quoted(class_name)
            ),
            (None, Ok(plan)) => {
                return self.keep(key, listed.json, plan, Some((class, class_name)));
            }
        };
        self.skip("plan", Some(id), &why);
        self.kept.insert(key);
    }

    /// Its instances were ordered under the ID of the old service, and cannot change their class.
    fn is_used_in_another_class(&self, plan: &Key, class: &Key) -> bool {
        self.index.uses(plan) > 0
            && self
                .index
                .offering(plan)
                .is_some_and(|stored| stored.class.as_ref() != Some(&class.name))
    }

    /// Notes an offering of the catalog, and writes it if its object differs. A plan comes with its
    /// class, and the external name of that.
    fn keep(&mut self, key: Key, json: &str, spec: &OfferingSpec<'_>, class: Option<(&Key, &str)>) {
        let class = class.map(|(key, external_name)| ClassOfPlan {
            name: key.name.to_string(),
            external_name: external_name.into(),
        });
        let stored = self.index.offering(&key);
        let is_current = stored.is_some_and(|stored| {
            stored.is_being_restored
                || (!stored.is_removed && objects::is_current(&key, stored, spec, class.as_ref()))
        });
        if !is_current {
            let action = Action::Write {
                entry: Entry::new(self.catalog, json),
                class: class.clone(),
                exists: stored.is_some(),
            };
            let class = class.map(|class| class.name);
            self.sync.changes.push(Change { class, ..Change::new(&key, action) });
        }
        self.kept.insert(key);
    }

    fn mark_the_rest(&mut self) {
        let stored = [Concept::Class, Concept::Plan]
            .map(|concept| self.index.offerings_of(&self.broker.key, concept));
        let mut keeps_any = false;
        let mut withdraws_any = false;
        for (key, offering) in stored
            .into_iter()
            .flatten()
            .filter(|(_, offering)| is_to_be_marked(offering, self.broker))
        {
            let class = offering.class.as_deref().map(String::from);
            let is_in_doubt = self.is_all_in_doubt
                || class.as_ref().is_some_and(|class| self.classes_in_doubt.contains(class));
            if self.kept.contains(key) || is_in_doubt {
                keeps_any = true;
            } else {
                withdraws_any = true;
                self.sync.changes.push(Change { class, ..Change::new(key, Action::MarkRemoved) });
            }
        }
        self.sync.withdraws_all = withdraws_any && !keeps_any;
    }
}
