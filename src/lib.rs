//! The Kubernetes Service Catalog: its admission webhook server and its tools.
//!
//! A module uses only the modules in the rows above its own. `docs/architecture.md` describes each.
//!
//! | Modules | Job |
//! |---|---|
//! | [`syntax`] | Small grammars, such as field paths and durations |
//! | [`api`], [`yaml`] | The catalog's kinds, and manifests as kubectl reads them |
//! | [`admission`] | Defaults and validation, as pure functions |
//! | [`k8s`] | The client of the API server |
//! | [`webhook`], [`tools`] | The server, and the other commands |
//! | [`cli`] | Flags and exit codes |

pub mod admission;
pub mod api;
pub mod cli;
pub mod k8s;
pub mod syntax;
pub mod tools;
pub mod webhook;
pub mod yaml;
