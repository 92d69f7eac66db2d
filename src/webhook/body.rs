//! Reading request bodies within a fixed amount of memory.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout, timeout_at},
};

use crate::admission::Refusal;

/// etcd stores 1.5 MiB by default, and the review of an update holds the object twice.
const MAX_BODY: usize = 8 << 20;

/// Nearly every review is smaller.
const ORDINARY: usize = 32 << 10;

/// For each class of body: the largest, and what all of them together may hold. Each class has a
/// pool of its own, so large or stalled bodies never keep an ordinary review waiting.
const CLASSES: [(usize, usize); 3] =
    [(ORDINARY, 16 << 20), (256 << 10, 4 << 20), (MAX_BODY, 12 << 20)];

/// The longest wait for room in a pool.
const QUEUE_TIME: Duration = Duration::from_secs(2);
/// The longest wait for each further piece of a refused body.
const DRAIN_PAUSE: Duration = Duration::from_millis(250);

/// How much of a refused body is kept: room for all that comes before the objects.
const KEPT_OF_REFUSED: usize = 4 << 10;

/// The memory for request bodies.
pub struct Budget([Semaphore; CLASSES.len()]);

/// A whole body, which holds its share of the budget until it is dropped.
pub struct Held<'b> {
    pub bytes: Bytes,
    _share: SemaphorePermit<'b>,
}

impl Budget {
    pub fn new() -> Self {
        Self(CLASSES.map(|(_, pool)| Semaphore::new(pool)))
    }

    /// Reads a body. A refusal comes with its beginning.
    pub async fn read(
        &self,
        mut body: Body,
        deadline: Instant,
    ) -> Result<Held<'_>, (Vec<u8>, Refusal)> {
        let mut bytes = Vec::new();
        match timeout_at(deadline, self.fill(&mut body, &mut bytes))
            .await
            .unwrap_or(Err(Refusal::Incomplete))
        {
            Ok(held) => Ok(held),
            Err(refusal) => {
                bytes.truncate(KEPT_OF_REFUSED);
                bytes.shrink_to_fit();
                if refusal != Refusal::Incomplete {
                    drop(timeout_at(deadline, drain(&mut body, &mut bytes)).await);
                }
                Err((bytes, refusal))
            }
        }
    }

    async fn fill(&self, body: &mut Body, bytes: &mut Vec<u8>) -> Result<Held<'_>, Refusal> {
        let declared =
            body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let mut share = self.reserve(declared.unwrap_or(CLASSES[0].0)).await?;
        while let Some(piece) = next(body).await? {
            if Some(piece.len()) == declared {
                return Ok(Held { bytes: piece, _share: share });
            }
            let length = bytes.len() + piece.len();
            if length > share.num_permits() {
                // The length is unknown, so take room for the largest body of the class.
                share = self.reserve(CLASSES[class_of(length)?].0).await?;
            }
            bytes.reserve_exact(share.num_permits() - bytes.len());
            bytes.extend_from_slice(&piece);
        }
        Ok(Held { bytes: std::mem::take(bytes).into(), _share: share })
    }

    /// Room for a body of this length.
    async fn reserve(&self, length: usize) -> Result<SemaphorePermit<'_>, Refusal> {
        let class = class_of(length)?;
        let wanted = length as u32;
        if let Ok(share) = self.0[class].try_acquire_many(wanted) {
            return Ok(share);
        }
        timeout(QUEUE_TIME, self.0[class].acquire_many(wanted))
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or(Refusal::Busy)
    }
}

/// Reads and discards the rest of a refused body. A client that is still sending when the
/// connection closes sees a reset and not our refusal. The beginning, with the review's UID, is
/// kept.
async fn drain(body: &mut Body, beginning: &mut Vec<u8>) {
    let mut discarded = 0;
    while discarded <= 2 * MAX_BODY
        && let Ok(Ok(Some(piece))) = timeout(DRAIN_PAUSE, next(body)).await
    {
        discarded += piece.len();
        let room = KEPT_OF_REFUSED.saturating_sub(beginning.len());
        beginning.extend_from_slice(&piece[..piece.len().min(room)]);
    }
}

async fn next(body: &mut Body) -> Result<Option<Bytes>, Refusal> {
    let frame = body.frame().await.transpose().map_err(|_| Refusal::Incomplete)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

fn class_of(length: usize) -> Result<usize, Refusal> {
    CLASSES
        .iter()
        .position(|&(largest, _)| length <= largest)
        .ok_or(Refusal::TooLarge(MAX_BODY >> 20))
}
