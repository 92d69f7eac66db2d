//! An admission webhook server for the Kubernetes Service Catalog.
//!
//! [`syntax`], [`api`], [`catalog`], [`plan_schema`], [`rules`] and [`admission`] are pure: no I/O,
//! clock or log. The other modules connect them to a cluster, a socket or a terminal.

pub mod admission;
pub mod api;
pub mod catalog;
pub mod check;
pub mod cli;
pub mod client;
pub mod cluster;
pub mod manifest;
pub mod metrics;
pub mod plan_schema;
pub mod rules;
pub mod server;
pub mod syntax;
pub mod tls;
