//! Long jobs of the commands that work through a cluster, and what those show meanwhile.

use std::{
    io::{self, Write},
    time::Duration,
};

use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{Instant, sleep};

use crate::syntax::printable;

/// The most objects that are worked on at once.
const CONCURRENCY: usize = 8;
const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// A shorter wait is not mentioned.
const NOTICEABLE_WAIT: Duration = Duration::from_secs(2);

/// A counter on standard error, which shows only on a terminal.
pub fn bar(title: &str, total: Option<usize>) -> ProgressBar {
    let template = if total.is_some() { "{msg} {wide_bar} {pos}/{len}" } else { "{msg} {pos}" };
    let bar = ProgressBar::new(total.unwrap_or(0) as u64)
        .with_message(title.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.with_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    )
}

/// Does a job for each item, a few at a time, and returns the results in the items' order.
pub async fn each<I: Copy, T>(title: &str, items: &[I], job: impl AsyncFn(I) -> T) -> Vec<(I, T)> {
    each_on(&bar(title, Some(items.len())), items, job).await
}

/// [`each`], on a counter that goes on afterwards.
pub async fn each_on<I: Copy, T>(
    bar: &ProgressBar,
    items: &[I],
    job: impl AsyncFn(I) -> T,
) -> Vec<(I, T)> {
    let run = async |(index, &item): (usize, &I)| {
        let result = job(item).await;
        bar.inc(1);
        (index, item, result)
    };
    let jobs = stream::iter(items.iter().enumerate()).map(run);
    let mut results: Vec<_> = jobs.buffer_unordered(CONCURRENCY).collect().await;
    results.sort_by_key(|(index, ..)| *index);
    results.into_iter().map(|(_, item, result)| (item, result)).collect()
}

/// Repeats a check until it passes or the time is up, and says what it is waiting for.
pub async fn wait_until(
    timeout: Duration,
    check: impl AsyncFn() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let started = Instant::now();
    let mut is_mentioned = false;
    loop {
        match check().await {
            Err(cause) if started.elapsed() < timeout => {
                if started.elapsed() > NOTICEABLE_WAIT && !is_mentioned {
                    is_mentioned = true;
                    // A closed terminal must not end the command halfway.
                    drop(writeln!(
                        io::stderr(),
                        "Waiting up to {timeout:?}: {}",
                        printable(&format!("{cause:#}"))
                    ));
                }
                sleep(POLL_INTERVAL).await;
            }
            result => return result,
        }
    }
}
