//! Every rule, in both scopes, through the same bytes that the API server would exchange.

mod abandoning;
mod annotations;
mod bindings;
mod brokers;
mod conversion;
mod envelope;
mod finalizer;
mod instance_updates;
mod instances;
mod limits;
mod newer_fields;
mod offerings;
mod plan_changes;
mod policies;
mod properties;
mod protection;
mod quotas;
mod schema_dialects;
mod schemas;
mod status;
mod traffic;
mod warnings;
mod world;
