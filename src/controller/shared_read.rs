//! A read that many deletions need, and that they share. None gets one that began before it asked.

use std::time::Duration;

use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use crate::k8s::Error;

pub struct SharedRead<T>(Mutex<Option<Latest<T>>>);

struct Latest<T> {
    began: Instant,
    value: T,
    /// No other read begins before this, so that more deletions share it.
    next: Instant,
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> SharedRead<T> {
    /// When the next read may begin, unless the latest will do or one is under way.
    pub fn due(&self, asked: Instant) -> Option<Instant> {
        let latest = self.0.try_lock().ok()?;
        latest.as_ref().filter(|latest| latest.began <= asked).map(|latest| latest.next)
    }

    /// `read` returns the value, and the pause that must follow it.
    pub async fn get(
        &self,
        asked: Instant,
        read: impl Future<Output = Result<(T, Duration), Error>>,
    ) -> Result<T, Error> {
        let mut latest = self.0.lock().await;
        match &*latest {
            Some(latest) if latest.began > asked => return Ok(latest.value.clone()),
            Some(latest) => sleep_until(latest.next).await,
            None => {}
        }
        let began = Instant::now();
        let (value, pause) = read.await?;
        *latest = Some(Latest { began, value: value.clone(), next: Instant::now() + pause });
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn those_who_ask_during_a_read_share_the_next() {
        let (shared, reads) = (SharedRead::default(), Cell::new(0));
        let ask = async |delay| {
            tokio::time::sleep(Duration::from_millis(delay)).await;
            let read = async {
                reads.set(reads.get() + 1);
                tokio::time::sleep(Duration::from_millis(100)).await;
                Ok((reads.get(), Duration::from_secs(1)))
            };
            shared.get(Instant::now(), read).await.unwrap()
        };
        assert_eq!(join_all([0, 10, 50, 900, 1150].map(ask)).await, [1, 2, 2, 2, 3]);
    }
}
