//! The small grammars that catalog objects use. Nothing here knows about Kubernetes objects.

pub mod duration;
pub mod json;
pub mod names;
pub mod path;
pub mod selector;
