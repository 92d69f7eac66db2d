#![no_main]

use service_catalog::tools::check::{self, Options, output};
use service_catalog_fuzz::within_budget;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file =
        std::env::temp_dir().join(format!("service-catalog-fuzz-{}.yaml", std::process::id()));
    std::fs::write(&file, bytes).expect("a temporary file");
    let options = Options {
        paths: vec![file],
        search: Default::default(),
        catalogs: Vec::new(),
        namespace: "default".into(),
        parameter_schema: Default::default(),
        keep_objects: true,
    };
    within_budget(bytes.len(), || {
        output::write(&check::run(&options), output::Format::Text, &mut std::io::sink())
            .expect("the report is written");
    });
});
