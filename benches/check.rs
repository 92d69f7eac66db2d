//! `service-catalog check` on 10,000 manifests, with a catalog and parameter schemas.

use criterion::{Criterion, criterion_group, criterion_main};
use service_catalog::tools::{check, check::Options};
use xtask::{harness::Scratch, repo};

fn ten_thousand(c: &mut Criterion) {
    let scratch = Scratch::new().unwrap();
    let pair = [
        include_str!("../examples/warned/wrong-parameters.yaml"),
        include_str!("../examples/binding.yaml"),
    ]
    .join("---\n");
    for n in 0..5000 {
        let name = format!("db-{n}");
        scratch
            .write(
                &format!("{}/{n}.yaml", n / 100),
                pair.replace("reports-db", &name).replace("orders-cache", &name),
            )
            .unwrap();
    }
    let options = Options {
        paths: vec![scratch.path("")],
        catalogs: vec![repo("examples/catalog.yaml")],
        search: Default::default(),
        namespace: "default".into(),
        parameter_schema: Default::default(),
        keep_objects: false,
    };
    let run = || {
        let report = check::run(&options);
        assert_eq!((report.checked, report.diagnostics.len()), (10_000, 5000));
        check::output::write(&report, check::output::Format::Text, &mut std::io::sink()).unwrap();
    };
    c.benchmark_group("check").sample_size(10).bench_function("10000", |b| b.iter(run));
}

criterion_group!(benches, ten_thousand);
criterion_main!(benches);
