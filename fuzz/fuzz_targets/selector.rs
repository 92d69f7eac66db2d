#![no_main]

use service_catalog::syntax::selector;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match selector::keys(text) {
        Ok(keys) => assert_eq!(selector::keys(&keys.join(",")).as_ref(), Ok(&keys)),
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
});
