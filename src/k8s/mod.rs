//! Calls to the API server.
//!
//! kube supplies credentials, TLS and the requests. We read the answers ourselves, because kube's
//! typed calls read an answer of any size, fail a whole list for one odd object, and log what they
//! cannot decode.

mod access;
mod backup_job;
mod client;
mod collection;
mod connect;
mod crds;
mod discovery;
mod error;
mod fair_queue;
mod list;
pub mod metrics;
mod per_namespace;
pub mod retry;
mod retrying;
mod watch;

pub use self::{
    backup_job::BackupJob,
    client::Client,
    collection::{Call, Collection},
    connect::Connection,
    crds::{CrdState, Crds},
    error::{Error, optional},
    fair_queue::{FairQueue, Permit},
    list::Pages,
    per_namespace::PerNamespace,
    retrying::RetryingClient,
    watch::{Cache, Event, version_in},
};
