//! Measurements of the release program as a whole. They read `/proc`, so they need Linux.

mod controller;
mod footprint;
mod inspection;
mod latency;
mod loads;
mod memory;
mod migration;
mod objects;
mod plugin;
mod policies;
mod requests;

use std::{
    fs,
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};

use crate::{
    harness,
    harness::{Process, Scratch, load::each},
};

/// What to measure.
#[derive(clap::Args)]
pub struct Options {
    /// What to measure
    #[arg(default_values = ["cpu", "memory", "latency"])]
    parts: Vec<Part>,
    /// A binary of the original or of an earlier release, to measure in the same run on Kubernetes
    /// 1.21
    #[arg(long, value_name = "BINARY")]
    peer: Option<PathBuf>,
    /// How many instances to measure memory with
    #[arg(long, default_value_t = 10_000)]
    instances: usize,
    /// How many objects to migrate
    #[arg(long, default_value_t = 10_000)]
    objects: usize,
    /// How long to soak
    #[arg(long, default_value_t = 10)]
    minutes: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// CPU time for each request, with h2load
    Cpu,
    /// Resident memory, idle and with a large catalog
    Memory,
    /// Time for a create through kube-apiserver, with and without webhooks
    Latency,
    /// What 100 policies and 5,000 namespaces add to a create's CPU time, and to memory
    Policies,
    /// Resident memory while objects come and go
    Soak,
    /// Time and memory of backup, restore, and the other commands that work through a whole catalog
    Migration,
    /// Time and memory of status and audit
    Inspection,
    /// Time and memory of the plugin's commands
    Plugin,
    /// Time, CPU, memory and writes of the controller-manager
    Controller,
    /// The controller's requests, how they grow, and what one tenant's load does to another
    Loads,
    /// The controller's peak memory with the largest inputs
    Footprint,
}

/// Prints each measurement as a table.
pub fn run(options: &Options) -> anyhow::Result<()> {
    let binary = harness::build("release")?;
    options.parts.iter().try_for_each(|part| match part {
        Part::Cpu => requests::run(&binary, options.peer.as_deref()),
        Part::Memory => memory::at_scale(&binary, options.instances),
        Part::Latency => latency::run(&binary),
        Part::Policies => policies::run(&binary),
        Part::Inspection => inspection::run(&binary, options.instances),
        Part::Plugin => plugin::run(&binary, options.instances),
        Part::Soak => memory::soak(&binary, options.minutes),
        Part::Controller => controller::run(&binary, options.peer.as_deref(), options.instances),
        Part::Loads => loads::run(&binary),
        Part::Footprint => footprint::run(&binary),
        Part::Migration => migration::run(&binary, options.objects),
    })
}

/// A line of the process's status, such as `VmRSS`, in MiB.
fn mebibytes(process: &Process, line: &str) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let value = status
        .lines()
        .find_map(|text| text.strip_prefix(line))
        .and_then(|text| text.split_whitespace().nth(1));
    Ok(value.context("no such line")?.parse::<f64>()? / 1024.0)
}

/// Prints a row with the seconds until a command ends with this code, and the last peak of its memory
/// that could be read.
fn measure_command(name: &str, command: &mut Command, code: i32) -> anyhow::Result<()> {
    let scratch = Scratch::new()?;
    let mut process = Process::start(command, scratch.path("log"))?;
    let started = Instant::now();
    let readings = std::iter::from_fn(|| {
        let peak = mebibytes(&process, "VmHWM").ok()?;
        thread::sleep(Duration::from_millis(5));
        Some(peak)
    });
    let peak = readings.last().context("it ended before it could be measured")?;
    let seconds = started.elapsed().as_secs_f64();
    ensure!(process.wait()?.code() == Some(code), "{}", process.log_tail());
    println!("| {name} | {seconds:.2} | {peak:.1} |");
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// User and system time of all threads. Linux counts it in hundredths of a second.
fn cpu_micros(process: &Process) -> anyhow::Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id()))?;
    let times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    times.map(|ticks| Ok(ticks.parse::<f64>()? * 10_000.0)).sum()
}
