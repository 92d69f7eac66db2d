//! The input is a plan's schema, a line break, and an instance's parameters.

#![no_main]

use serde_json::value::RawValue;
use service_catalog::admission::json_schema::Schema;
use service_catalog_fuzz::within_budget;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((schema, parameters)) = text.split_once('\n') else { return };
    // Text that is not JSON is tried as a pattern.
    let as_pattern = serde_json::json!({"additionalProperties": {"pattern": schema}}).to_string();
    let schema: &RawValue =
        serde_json::from_str(schema).or_else(|_| serde_json::from_str(&as_pattern)).expect("JSON");
    within_budget(text.len(), || {
        Schema::compile(schema).check(serde_json::from_str(parameters).ok(), &|_| false);
    });
});
