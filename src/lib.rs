//! An admission webhook server for the Kubernetes Service Catalog.
//!
//! [`syntax`], [`api`], [`catalog`], [`plan_schema`], [`rules`], [`conversion`], [`admission`] and
//! [`manifest`] are pure: no I/O, clock or log. The other modules connect them to a cluster, a socket
//! or a terminal.

pub mod admission;
pub mod api;
pub mod bulk;
pub mod catalog;
pub mod check;
pub mod cli;
pub mod client;
pub mod cluster;
pub mod conversion;
pub mod files;
pub mod manifest;
pub mod metrics;
pub mod migration;
pub mod plan_schema;
pub mod rules;
pub mod server;
pub mod storage;
pub mod syntax;
pub mod tls;
