#![no_main]

use serde_json::value::RawValue;
use service_catalog::{
    admission,
    admission::{
        Context,
        index::Index,
        routes::Route,
        rules::{Entropy, Settings, facts::Facts},
    },
    api::{Kind, conversion},
};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let (mut catalog, schemas) = (Index::default(), Default::default());
    // Other routes would only refuse the kind.
    let text = String::from_utf8_lossy(body);
    let kind = Kind::ALL
        .into_iter()
        .find(|kind| text.contains(&format!("\"{kind}\"")))
        .unwrap_or(Kind::INSTANCE);
    for route in Route::all().filter(|route| route.kind == kind) {
        let facts = Facts::new(&catalog, &schemas, &[]);
        let verdict = admission::review(
            Context {
                route,
                settings: &Settings::default(),
                facts: &facts,
                entropy: Entropy::default(),
            },
            body,
        );
        let reply: serde_json::Value =
            serde_json::from_slice(&verdict.to_json()).expect("the reply is JSON");
        assert_eq!(
            reply["response"]["allowed"] == false,
            reply["response"]["status"]["message"].is_string()
        );
    }
    conversion::review(body);
    if let Ok(object) = serde_json::from_slice::<&RawValue>(body) {
        catalog.insert(kind, object);
    }
});
