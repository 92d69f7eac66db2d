//! The Kubernetes Service Catalog: its admission webhook server, its controller and its tools.
//!
//! `docs/architecture.md` describes each module, and what it may use.

pub mod admission;
pub mod api;
pub mod cli;
pub mod controller;
pub mod k8s;
pub mod osb;
mod plugin;
pub mod proof;
pub mod reconcile;
pub mod serve;
pub mod syntax;
pub mod tools;
pub mod webhook;
pub mod yaml;
