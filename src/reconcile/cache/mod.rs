//! What is known of other objects without asking the API server.

pub mod health;
mod index;
mod records;
pub mod schedule;
mod secret;

pub use self::{
    index::{Index, Suspicion},
    records::{
        Auth, Binding, Broker, Instance, InstanceOrBinding, Offering, Record, Refs, controller_of,
    },
    secret::{Secret, SecretName},
};
