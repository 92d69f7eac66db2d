//! The Kubernetes Service Catalog: its admission webhook server, its controller and its tools.
//!
//! A module uses only the modules in the rows above its own. `docs/architecture.md` describes each.
//!
//! | Modules | Job |
//! |---|---|
//! | [`syntax`] | Small grammars, such as field paths and durations |
//! | [`api`], [`yaml`] | The catalog's kinds, and manifests as kubectl reads them |
//! | [`proof`] | When a broker may get a DELETE |
//! | [`osb`] | The client of brokers |
//! | [`admission`], [`reconcile`] | The webhook's rules and the controller's decisions, as pure functions |
//! | [`k8s`], [`serve`] | The client of the API server, and HTTP ports |
//! | [`webhook`], [`controller`], [`tools`] | The two servers, and the other commands |
//! | [`cli`] | Flags and exit codes |

pub mod admission;
pub mod api;
pub mod cli;
pub mod controller;
pub mod k8s;
pub mod osb;
pub mod proof;
pub mod reconcile;
pub mod serve;
pub mod syntax;
pub mod tools;
pub mod webhook;
pub mod yaml;
