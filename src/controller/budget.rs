//! One budget for the memory that large objects, Secrets and catalogs take.
//!
//! A pass takes its part as the bytes arrive. If there is none to be had, it drops all that it has
//! read and waits. So nobody waits while holding any, and a pass with small inputs never waits at all.
//!
//! A broker's reply cannot be dropped and read again, and a slow broker holds its room for long. So
//! replies have slots of their own for each size, and only a huge catalog takes from the budget.

use tokio::sync::Notify;

use crate::{
    api::Key,
    k8s::{FairQueue, Permit},
    osb::{Room, Size},
};

const TOTAL: usize = 64 << 20;
/// The most that one namespace may hold.
const SHARE: usize = 52 << 20;
/// A pass may read this much without asking.
const FREE: usize = 64 << 10;
/// The bytes that a pass holds for each one that it has read: decoded, joined and in a request.
const COPIES: usize = 5;
/// The largest object or Secret, as the API server sends it.
const LARGEST_READ: usize = 2 << 20;
/// The largest catalog, and the entries that are being read or written.
const CATALOG: usize = 44 << 20;

/// How many medium and large replies are held at once, and how many of those for one party.
const MEDIUM_REPLIES: (usize, usize) = (8, 2);
const LARGE_REPLIES: (usize, usize) = (3, 1);

pub struct Budget {
    bytes: FairQueue,
    medium_replies: FairQueue,
    large_replies: FairQueue,
}

/// One pass's part of the budget.
pub struct Claim<'n> {
    budget: &'n Budget,
    namespace: &'n str,
    /// Told when the pass reads more than is free.
    is_large: &'n Notify,
    permit: Option<Permit>,
    /// The size of the pass's own object, and of all else that it has read.
    object: usize,
    facts: usize,
}

impl Default for Budget {
    fn default() -> Self {
        let [bytes, medium_replies, large_replies] =
            [(TOTAL, SHARE), MEDIUM_REPLIES, LARGE_REPLIES]
                .map(|(total, share)| FairQueue::new(total, share));
        Self { bytes, medium_replies, large_replies }
    }
}

impl Budget {
    pub fn claim<'n>(&'n self, namespace: &'n str, is_large: &'n Notify) -> Claim<'n> {
        Claim { budget: self, namespace, is_large, permit: None, object: 0, facts: 0 }
    }

    pub async fn room_for_reply(&self, broker: &Key, size: Size) -> Room {
        // A namespace's own brokers are one party, and each of the cluster's is one.
        let party =
            broker.kind.scope.pick(format!("/{}", broker.name), broker.namespace.to_string());
        Some(Box::new(match size {
            Size::Medium => self.medium_replies.acquire(&party).await,
            Size::Large => self.large_replies.acquire(&party).await,
            Size::Huge => self.bytes.acquire_many(&broker.namespace, CATALOG as u32).await,
        }))
    }
}

impl Claim<'_> {
    fn cost(&self, more: usize) -> u32 {
        let read = self.object + self.facts + more;
        if read > FREE { (read * COPIES).min(SHARE) as u32 } else { 0 }
    }

    /// Takes room for so many further bytes, if it is to be had now.
    pub fn fits(&mut self, more: usize) -> bool {
        let lacking = self.cost(more).saturating_sub(self.permit.as_ref().map_or(0, Permit::count));
        if lacking > 0 {
            self.is_large.notify_one();
            let Some(added) = self.budget.bytes.try_acquire_many(self.namespace, lacking) else {
                return false;
            };
            match &mut self.permit {
                Some(permit) => permit.merge(added),
                None => self.permit = Some(added),
            }
        }
        true
    }

    pub fn note_object(&mut self, bytes: usize) {
        self.object = bytes;
    }

    pub fn note_fact(&mut self, bytes: usize) {
        self.facts += bytes;
    }

    /// During a call, only the object and the request's body are held.
    pub fn keep_for_call(&mut self, body: usize) {
        self.facts = 0;
        let kept = (2 * self.object + body) as u32;
        self.permit.iter_mut().for_each(|permit| permit.shrink_to(kept));
    }

    pub fn release(&mut self) {
        (self.permit, self.object, self.facts) = (None, 0, 0);
    }

    /// After a read that did not fit, waits for room for that and for as much again as came before.
    pub async fn wait_for_more(&mut self) {
        let wanted = self.cost(LARGEST_READ + self.facts);
        self.release();
        self.permit = Some(self.budget.bytes.acquire_many(self.namespace, wanted).await);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::api::Kind;

    #[test]
    fn a_namespaces_stalled_replies_are_few_and_leave_room_for_all_others() {
        let budget = Budget::default();
        let room = |kind, namespace, name, size| {
            let broker = Key::new(Kind::named(kind).unwrap(), namespace, name);
            budget.room_for_reply(&broker, size).now_or_never()
        };
        for (size, share) in [(Size::Medium, 2), (Size::Large, 1)] {
            let own = ["a", "b", "c"].map(|name| room("ServiceBroker", "greedy", name, size));
            assert_eq!(own.iter().flatten().count(), share);
            let others = ["a", "greedy"].map(|name| room("ClusterServiceBroker", "", name, size));
            assert!(others.iter().all(Option::is_some));
        }
    }
}
