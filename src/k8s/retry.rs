//! Trying a call again: after an error that may pass, or after a conflict.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use http::StatusCode;
use tokio::time::Instant;

use super::Error;

/// How often a read, change and write is tried while someone else keeps changing the object.
const CONFLICT_TRIES: usize = 10;

/// Pauses that double from a tenth of a second to about four, with jitter and without end.
pub fn backoff() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_millis(2500))
        .with_jitter()
        .without_max_times()
}

/// Repeats a call while its error is transient, and while there is time for the pause before the
/// deadline. A pause is never shorter than the API server's `Retry-After`.
pub async fn while_transient<T, Attempt: Future<Output = Result<T, Error>>>(
    backoff: ExponentialBuilder,
    deadline: Instant,
    call: impl FnMut() -> Attempt,
) -> Result<T, Error> {
    let adjust = |error: &Error, pause: Option<Duration>| {
        let pause = pause?.max(error.retry_after());
        (Instant::now() + pause < deadline).then_some(pause)
    };
    call.retry(backoff).when(Error::is_transient).adjust(adjust).await
}

/// Repeats a read, change and write while the write meets a conflict, a limited number of times.
pub async fn on_conflict<T, Attempt: Future<Output = anyhow::Result<T>>>(
    update: impl FnMut() -> Attempt,
) -> anyhow::Result<T> {
    let backoff =
        backoff().with_min_delay(Duration::from_millis(5)).with_max_times(CONFLICT_TRIES - 1);
    let is_conflict = |error: &anyhow::Error| {
        error.downcast_ref::<Error>().is_some_and(|error| error.is(StatusCode::CONFLICT))
    };
    update.retry(backoff).when(is_conflict).await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn answer(code: StatusCode, retry_after: Option<u64>) -> Error {
        Error::Status {
            code,
            status: Box::default(),
            retry_after: retry_after.map(Duration::from_secs),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_honoured_until_the_deadline() {
        let started = Instant::now();
        let tries = Cell::new(0);
        let call = || async {
            tries.set(tries.get() + 1);
            Err::<(), _>(answer(StatusCode::TOO_MANY_REQUESTS, Some(3)))
        };
        while_transient(backoff(), started + Duration::from_secs(8), call).await.unwrap_err();
        assert_eq!((tries.get(), started.elapsed().as_secs()), (3, 6));
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_of_minutes_is_outlasted() {
        let started = Instant::now();
        let call = || async {
            let is_back = started.elapsed() > Duration::from_secs(170);
            if is_back { Ok(()) } else { Err(answer(StatusCode::INTERNAL_SERVER_ERROR, None)) }
        };
        while_transient(backoff(), started + Duration::from_secs(180), call).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn conflicts_are_retried_a_limited_number_of_times() {
        for (code, wanted) in [(StatusCode::CONFLICT, CONFLICT_TRIES), (StatusCode::FORBIDDEN, 1)] {
            let tries = Cell::new(0);
            let update = || async {
                tries.set(tries.get() + 1);
                Err::<(), _>(anyhow::Error::from(answer(code, None)).context("writing"))
            };
            on_conflict(update).await.unwrap_err();
            assert_eq!(tries.get(), wanted);
        }
    }
}
