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

/// For each class of body: the largest, and what all of them together may hold. Each class has a
/// pool of its own, so large or stalled bodies never keep an ordinary review waiting.
const CLASSES: [(usize, usize); 3] =
    [(32 << 10, 16 << 20), (256 << 10, 4 << 20), (MAX_BODY, 12 << 20)];

/// The longest wait for room in a pool.
const QUEUE_TIME: Duration = Duration::from_secs(2);
/// The longest wait for the beginning of a refused body, which has the review's UID.
const PEEK_TIME: Duration = Duration::from_millis(100);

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

    /// Reads a body. A refusal comes with as much of it as was read.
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
                if bytes.is_empty()
                    && refusal != Refusal::Incomplete
                    && let Ok(Ok(Some(first))) = timeout(PEEK_TIME, next(&mut body)).await
                {
                    bytes = first.into();
                }
                Err((bytes, refusal))
            }
        }
    }

    async fn fill(&self, body: &mut Body, bytes: &mut Vec<u8>) -> Result<Held<'_>, Refusal> {
        let declared =
            body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let mut share = self.reserve(declared.unwrap_or(0), declared.is_some()).await?;
        while let Some(piece) = next(body).await? {
            if Some(piece.len()) == declared {
                return Ok(Held { bytes: piece, _share: share });
            }
            let length = bytes.len() + piece.len();
            if length > share.num_permits() {
                share = self.reserve(length, false).await?;
            }
            bytes.reserve_exact(share.num_permits() - bytes.len());
            bytes.extend_from_slice(&piece);
        }
        Ok(Held { bytes: std::mem::take(bytes).into(), _share: share })
    }

    /// Room for a body of this length or, if more may follow, for the largest of its class.
    async fn reserve(&self, length: usize, exact: bool) -> Result<SemaphorePermit<'_>, Refusal> {
        let class = CLASSES
            .iter()
            .position(|&(largest, _)| length <= largest)
            .ok_or(Refusal::TooLarge(MAX_BODY >> 20))?;
        let wanted = if exact { length } else { CLASSES[class].0 } as u32;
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

async fn next(body: &mut Body) -> Result<Option<Bytes>, Refusal> {
    let frame = body.frame().await.transpose().map_err(|_| Refusal::Incomplete)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}
