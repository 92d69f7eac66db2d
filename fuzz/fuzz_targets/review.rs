#![no_main]

use serde_json::{Value, value::RawValue};
use service_catalog::{
    admission::{
        self, Context,
        index::Index,
        json_schema::Cache,
        routes::Route,
        rules::{Entropy, Settings, facts::Facts},
    },
    api::{Kind, conversion},
};
use service_catalog_fuzz::within_budget;

libfuzzer_sys::fuzz_target!(|body: &[u8]| within_budget(body.len(), || review(body)));

fn review(body: &[u8]) {
    let mut index = Index::default();
    let schemas = Cache::default();
    // Other routes would only refuse the kind.
    let text = String::from_utf8_lossy(body);
    let is_named = |kind: &Kind| text.contains(&format!("\"{kind}\""));
    let kind = Kind::ALL.into_iter().find(is_named).unwrap_or(Kind::INSTANCE);
    for route in Route::all().filter(|route| route.kind == kind) {
        let context = Context {
            route,
            settings: &Settings::default(),
            facts: &Facts::new(&index, &schemas, &[]),
            entropy: Entropy::default(),
        };
        let reply = admission::review(context, body).to_json();
        let reply: Value = serde_json::from_slice(&reply).expect("the reply is JSON");
        let response = &reply["response"];
        assert_eq!(response["allowed"] == false, response["status"]["message"].is_string());
    }
    conversion::review(body);
    if let Ok(object) = serde_json::from_slice::<&RawValue>(body) {
        index.insert(kind, object);
    }
}
