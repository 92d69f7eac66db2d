#![no_main]

use service_catalog::syntax::duration;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(nanos) = duration::parse(text) {
        assert_eq!(duration::parse(&format!("{nanos}ns")), Some(nanos));
    }
});
