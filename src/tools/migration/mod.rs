//! Moving a catalog: backup, restore and clean-up.
//!
//! Each object stands for a real service at a broker, so every step here is safe to repeat, and
//! whatever a rerun must know is kept in the cluster or in the backup, never in the process.

mod archive;
pub mod backup;
pub mod blocker;
pub mod cleaner;
pub mod cluster_id;
mod deployment;
mod governance;
mod halt;
mod object;
pub mod release;
pub mod restore;
mod secrets;
mod series;

pub use self::deployment::Controller;
