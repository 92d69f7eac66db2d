//! The real binary, called directly, beside a stand-in API server that can be made to misbehave.

mod api_faults;
mod certificates;
mod command_line;
mod fixture;
mod limits;
#[path = "../common/loopback.rs"]
mod loopback;
mod mock;
mod protocol;
mod shutdown;
