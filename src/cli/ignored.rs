//! The original's flags that have no meaning here. They are accepted so that its Deployments start.

use std::marker::PhantomData;

use clap::{Arg, ArgMatches, Command};

/// Those of Kubernetes' logging and serving libraries, which both servers have.
const SWITCHES: [&str; 5] =
    ["logtostderr", "alsologtostderr", "add-dir-header", "skip-headers", "skip-log-headers"];
const OPTIONS: [&str; 10] = [
    "stderrthreshold",
    "vmodule",
    "log-dir",
    "log-file",
    "log-file-max-size",
    "log-flush-frequency",
    "log-backtrace-at",
    "tls-cipher-suites",
    "tls-sni-cert-key",
    "http2-max-streams-per-connection",
];

/// The further flags that one command ignores.
pub trait Names {
    const SWITCHES: &[&str];
    /// These take a value.
    const OPTIONS: &[&str];
}

/// The ignored flags that were given.
pub struct Ignored<N>(Vec<&'static str>, PhantomData<N>);

impl<N> Ignored<N> {
    pub fn report(&self) {
        self.0.iter().for_each(|flag| tracing::warn!("--{flag} has no effect"));
    }
}

impl<N: Names> clap::Args for Ignored<N> {
    fn augment_args(command: Command) -> Command {
        let hidden = |name: &&'static str| Arg::new(*name).long(*name).hide(true);
        let switches = SWITCHES.iter().chain(N::SWITCHES).map(hidden);
        command
            .args(switches.map(|switch| switch.num_args(0..=1).require_equals(true)))
            .args(OPTIONS.iter().chain(N::OPTIONS).map(hidden))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<N: Names> clap::FromArgMatches for Ignored<N> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = [&SWITCHES, N::SWITCHES, &OPTIONS, N::OPTIONS].concat();
        given.retain(|name| matches.contains_id(name));
        Ok(Self(given, PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|ignored| *self = ignored)
    }
}
