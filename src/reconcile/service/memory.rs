//! What the controller remembers of an instance or a binding between passes.

use std::{sync::Arc, time::Duration};

use serde_json::value::RawValue;

use crate::{
    osb::{Outcome, Verdict},
    reconcile::pass::Pace,
};

/// Losing this, as a restart does, can repeat a call. It never loses a service or leaves one behind.
#[derive(Clone, Default)]
pub struct Memory {
    /// The last call that was made.
    pub attempt: Option<Attempt>,
    /// We have stored that a teardown is required, and have not called the broker since.
    pub has_raised_teardown: bool,
    /// We have started the current operation, and every call for it has certainly had no effect.
    pub has_had_no_effect: bool,
    pub has_tried_early_deletion: bool,
    pub polls: Polls,
    pub conflicts: Conflicts,
    /// A poll has said that the bind succeeded.
    pub is_bound: bool,
    /// The broker's credentials, until they are in the Secret.
    pub credentials: Option<Arc<InHand>>,
    pub rotation: Rotation,
    /// We have written what the status of a bound binding lacked. An outdated CRD drops that again.
    pub has_completed_status: bool,
    /// What a deleted binding's Secret held, for hiding it in the broker's words.
    pub secret_values: Option<Arc<[Vec<u8>]>>,
    /// The places in `parametersFrom` and in `secretTransforms` of the Secret that the last try failed
    /// at. While that one fails, no other is read.
    pub faulty_source: Option<usize>,
    pub faulty_transform: Option<usize>,
    /// The uptime at which it began to wait without saying so.
    pub quiet_since: Option<Duration>,
    /// This process has looked at the object before.
    pub is_known: bool,
    /// The uptime until which a create that had no answer can still reach the broker.
    pub late_create: Option<Duration>,
    /// The uptime before which a teardown that was given up is not reported again.
    pub next_report: Duration,
}

/// Credentials as the broker has handed them over.
pub struct InHand {
    pub id: String,
    pub json: Box<RawValue>,
    /// Unix times.
    pub expires_at: Option<i64>,
    pub renew_before: Option<i64>,
}

impl InHand {
    pub fn of(id: &str, outcome: &Outcome) -> Arc<Self> {
        let reply = &outcome.reply;
        Arc::new(Self {
            id: id.into(),
            json: reply.credentials.as_deref().unwrap_or(RawValue::NULL).to_owned(),
            expires_at: reply.expires_at,
            renew_before: reply.renew_before,
        })
    }
}

/// The work on a binding's successor, and on its credentials that retire.
#[derive(Clone, Copy, Default)]
pub struct Rotation {
    /// Its pauses do not hold up the care for the Secret.
    pub pace: Pace,
    /// We have chosen the successor's ID, and every call for it has certainly had no effect.
    pub has_had_no_effect: bool,
    /// The broker has said that it holds the successor, without handing its credentials over.
    pub is_fetch_due: bool,
}

/// The polls of the current operation.
#[derive(Clone, Copy, Default)]
pub struct Polls {
    /// The uptime at the first answer.
    pub since: Option<Duration>,
    /// Since when every one has been answered with 400.
    pub refused_since: Option<Duration>,
    /// How many in a row have been answered with 400 and the broker's own error.
    pub own_errors: u32,
}

/// The 409s to the current create that an earlier call of ours has caused.
#[derive(Clone, Copy, Default)]
pub struct Conflicts {
    pub count: u32,
    /// What to ask before the create is sent again.
    pub question: Option<Question>,
}

/// A way to learn what has become of an earlier create.
#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Poll,
    Fetch,
}

/// A call, as far as its answer needs it.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub purpose: Purpose,
    /// Nothing can be at the broker but what this call has made.
    pub is_first: bool,
    /// No earlier call for the operation can have had an effect.
    pub follows_no_effect: bool,
    /// It is a provision or a bind, or a poll or fetch that follows one.
    pub creates: bool,
}

impl Attempt {
    /// Whether the answer says that the broker holds the instance or binding.
    pub fn has_created(self, outcome: &Outcome) -> bool {
        // A 200 to a create says that it was there before, even if the body cannot be read.
        let was_there = self.purpose == Purpose::Operation && outcome.code == Some(200);
        self.creates && (outcome.verdict == Verdict::Done || was_there)
    }
}

/// Why a broker was called.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The current operation, or its mitigation.
    Operation,
    Poll,
    /// A deprovision while the provision is still being polled.
    EarlyDeletion,
    /// For a binding's credentials.
    Fetch,
    /// For the same, to apply corrected transforms.
    Refetch,
    /// After a 409.
    Inquiry(Question),
    /// About a binding's successor.
    Successor(Call),
    /// About the first of a binding's other credentials, which are to go.
    Retirement(Call),
}

/// A call about credentials that are not in the Secret.
#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    /// A bind or an unbind.
    Change,
    Poll,
    Fetch,
}
