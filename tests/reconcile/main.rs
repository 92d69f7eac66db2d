//! The controller's decisions, against a model of the cluster and of a broker, on a clock of our
//! own. Every write passes through the webhook's rules.

mod bindings;
mod broker;
mod catalogs;
mod cluster;
mod conflicts;
mod costs;
mod effects;
mod expiry;
mod following;
mod health;
mod instances;
mod messages;
mod model;
mod outages;
mod pauses;
mod policies;
mod proofs;
mod rotation;
mod secrets;
mod shapes;
mod simulation;
mod steps;
mod teardowns;
mod updates;
mod upgrades;
mod user;
#[allow(dead_code, reason = "the rules' own tests use the rest")]
#[path = "../rules/world.rs"]
mod world;

#[test]
fn the_manual_explains_every_reason() {
    let manual = include_str!("../../docs/states.md");
    let source = include_str!("../../src/api/reason.rs");
    let (_, variants) = source.split_once("pub enum Reason {").unwrap();
    let lines = variants.split_once('}').unwrap().0.lines();
    let reasons: Vec<_> = lines.filter_map(|line| line.trim().strip_suffix(',')).collect();
    assert!(reasons.len() > 50);
    for reason in reasons {
        assert!(manual.contains(&format!("`{reason}`")), "{reason}");
    }
}
