//! The real binary, called directly, beside a stand-in API server that can be made to misbehave.

mod api_faults;
mod certificates;
mod client;
mod command_line;
mod fixture;
mod limits;
mod mock;
mod protocol;
mod shutdown;
