//! Telling instances that their broker has withdrawn the plan that they are on.

use std::{collections::HashSet, time::Duration};

use tokio::time::sleep;

use super::Controller;
use crate::{api::Reason, reconcile::Event, syntax::Quoted};

const INTERVAL: Duration = Duration::from_secs(3);
/// The most events in one round, so that they do not crowd out those of other work.
const MAX_EVENTS: usize = 200;

impl Controller {
    /// Gives each such instance one event, for ever. A new leader gives it another.
    pub(super) async fn report_withdrawn_plans(&self) {
        let mut told = HashSet::new();
        loop {
            sleep(INTERVAL).await;
            self.halt.wait_until_lifted().await;
            let index = self.cache.index();
            let before = std::mem::take(&mut told);
            let mut events = 0;
            for (key, instance) in index.instances().filter(|(_, one)| one.common.is_confirmed) {
                let [_, Some(plan)] = index.plans_of(instance) else { continue };
                if !plan.is_removed || instance.common.is_deleting {
                    continue;
                }
                let uid = &instance.common.uid;
                if before.contains(uid) {
                    told.insert(uid.clone());
                } else if events < MAX_EVENTS {
                    events += 1;
                    told.insert(uid.clone());
                    let message = format!(
                        "the plan {} is no longer offered; this instance keeps it, but could not be \
                         ordered again",
                        Quoted(&plan.external_name)
                    );
                    self.events.record(
                        key,
                        uid.to_string(),
                        Event { reason: Reason::PlanWithdrawn, message },
                    );
                }
            }
        }
    }
}
