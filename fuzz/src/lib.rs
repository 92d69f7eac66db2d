//! What the fuzz targets share.

use std::time::{Duration, Instant};

/// Runs the work for an input, and panics if its time or memory is out of proportion to the input.
pub fn within_budget(input_size: usize, work: impl FnOnce()) {
    let started = Instant::now();
    let peak = allocation_counter::measure(work).bytes_max as usize;
    let time = started.elapsed();

    // The constants are for a schema with all the patterns that it may have, in a slow build.
    let allowed_time = Duration::from_secs(2) + Duration::from_micros(5 * input_size as u64);
    assert!(time <= allowed_time, "{input_size} bytes took {time:?}");
    assert!(peak <= (16 << 20) + 32 * input_size, "{input_size} bytes took {peak} bytes of memory");
}
