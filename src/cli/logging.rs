//! Where and how the server logs.

use std::{io, panic};

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
#[group(id = "logging")]
pub struct Flags {
    /// Verbosity. Denials and changes of state are always logged; 4 or more adds every review,
    /// lookup, call to a broker and failed handshake
    #[arg(short, long = "v", value_name = "LEVEL", default_value_t = 0)]
    verbosity: u32,
    /// Format of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Flags {
    pub fn init(&self) {
        // Only our own events: libraries log headers and bodies.
        let level = if self.verbosity >= 4 { Level::DEBUG } else { Level::INFO };
        let log = tracing_subscriber::registry()
            .with(Targets::new().with_target("service_catalog", level));
        let lines =
            fmt::layer().with_writer(io::stderr).log_internal_errors(false).with_target(false);
        match self.log_format {
            Format::Text => log.with(lines).init(),
            Format::Json => log.with(lines.json().flatten_event(true)).init(),
        }
        // A panic's message can quote what was being read.
        panic::set_hook(Box::new(|panic| {
            tracing::error!(location = panic.location().map(ToString::to_string), "panicked");
        }));
    }
}
