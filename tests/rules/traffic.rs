//! Calls recorded between kube-apiserver and the original, with its controller at work.

use serde_json::Value;
use service_catalog::{
    admission::routes::{Phase, Route},
    api::Scope,
};

use crate::world::World;

#[test]
fn only_the_three_faulty_writes_are_denied() {
    let mut w = World::new(Scope::Cluster);
    let mut denied = Vec::new();
    let mut replayed = 0;
    for (index, line) in include_str!("../data/controller-traffic.jsonl").lines().enumerate() {
        let call: Value = serde_json::from_str(line).unwrap();
        let path = call["path"].as_str().unwrap();
        let request = &call["request"];
        let mut new = request["object"].clone();
        let old = Some(&request["oldObject"]).filter(|old| !old.is_null());
        new["metadata"]["namespace"] = request["namespace"].clone();
        w.user = request["userInfo"].clone();
        w.grants = vec!["*"];
        if let Some(route) = Route::all().find(|route| route.path() == path) {
            replayed += 1;
            let written = if route.phase == Phase::Mutate {
                w.write(new.clone(), old)
            } else {
                w.review(route.phase, &new, old)
            };
            if written.response["allowed"] != true {
                denied.push((
                    index + 1,
                    w.user["username"].as_str().unwrap().to_owned(),
                    written.message().to_owned(),
                ));
            }
        }
        if path.starts_with("/validating") && (path.contains("classes") || path.contains("plans")) {
            w.add(new);
        }
    }
    assert!(replayed > 400, "{replayed}");
    // A mutating call goes on to validation here, so each of the three is denied twice. Line 271
    // validates a plan change whose ref the original's mutator failed to clear; line 270, through
    // ours, passes.
    assert_eq!(
        denied.iter().map(|(line, ..)| *line).collect::<Vec<_>>(),
        [59, 60, 146, 147, 164, 165, 271],
        "{denied:#?}"
    );
}
