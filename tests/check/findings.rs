use serde_json::Value;

use crate::{INSTANCE, diagnose, run};

const CATALOG: &str = "--catalog examples/catalog.yaml";

#[test]
fn the_manual_shows_a_real_diagnostic() {
    let command = "check --catalog examples/catalog.yaml examples/warned/wrong-parameters.yaml";
    let page = std::fs::read_to_string(xtask::repo("docs/check.md")).unwrap();
    assert!(
        page.contains(&format!("$ service-catalog {command}\n{}```", run(command, "").out)),
        "{}",
        run(command, "").out
    );
}

#[test]
fn faults_are_placed_where_they_are_written() {
    for (extra, wanted) in [
        ("  updateRequests: -1\n", &["8:19 error spec.updateRequests"][..]),
        (
            "  externalID: 0755\n  updateRequests: x\n",
            &["8:15 error spec.externalID", "9:19 error spec.updateRequests"],
        ),
        (
            "  paramters: {}\n  updateRequests: -1\n",
            &["8:3 error spec.paramters", "9:19 error spec.updateRequests"],
        ),
        (
            "  parametersFrom:\n    - secretKeyRef: {name: é}\n",
            &["9:7 error spec.parametersFrom[0].secretKeyRef.key"],
        ),
        ("  parametersFrom:\n    -\n", &["9:6 error spec.parametersFrom[0]"]),
        ("status: {conditions: 5, colour: red}\n", &["8:25 error status.colour"]),
        ("metadata: {name: a, labels: {a: b c, n: 1}}\n", &["8:41 error metadata.labels.false"]),
        (
            "metadata: {name: a, labels: {a: b c}, finalizers: [a/b/c]}\n",
            &["8:33 error metadata.labels.a", "8:52 error metadata.finalizers[0]"],
        ),
        ("kind: ServiceInstanse\n", &["8:7 error kind"]),
        ("apiVersion: servicecatalog.k8s.io/v1\n", &["8:13 error apiVersion"]),
    ] {
        assert_eq!(
            diagnose("", [INSTANCE, extra].concat()),
            (1, wanted.iter().map(|text| text.to_string()).collect()),
            "{extra}"
        );
    }
    assert!(
        run("check -", [INSTANCE, "  paramters: {}\n"].concat())
            .out
            .contains(r#"unknown field; did you mean "parameters"?"#)
    );
}

#[test]
fn no_secret_reaches_a_report() {
    let json = concat!(
        r#"{"apiVersion":"v1","kind":"List","items":["#,
        r#"{"apiVersion":"v1","kind":"Secret","stringData":{"a":"hunter2"}},"#,
        r#"{"apiVersion":"servicecatalog.k8s.io/v1beta1","kind":"ServiceInstance","x":1}]}"#
    );
    let broker = "{apiVersion: servicecatalog.k8s.io/v1beta1, kind: ServiceBroker, \
        spec: {url: 'me:hunter2@b'}}";
    let extras = [
        "  parameters:\n    adminPassword: hunter2 # was hunter2\n",
        "  parameters: {storageGiB: hunter2, other: [hunter2]}\n",
        "  parameters:\n    storageGiB: |\n      hunter2\n",
        "  parameters: hunter2\n",
        "  paramters: {password: hunter2}\n",
        "  parameters: {password: \"hunter2\n",
        "  parameters: {password: *hunter2}\n",
        "  parameters: {pw:hunter2}\n",
        "  parameters: {adminPassword: a,hunter2}\n",
        "  parameters: {other: !hunter2 , more: &hunter2 x, &hunter2b last: 1}\n",
        "  parameters: {other: hunter2, other: 1, <<: {more: hunter2}}\n",
        "  parameters:\n    other: !hunter2\n",
        "  paramters: {pw:hunter2}\n",
        "  pw:hunter2: 1\n",
        "metadata: {name: a, annotations: {pw:hunter2}}\n",
        "  x: &a hunter2\n  parameters: {adminPassword: *a}\n",
    ];
    for input in extras
        .map(|extra| [INSTANCE, extra].concat())
        .into_iter()
        .chain([json.into(), broker.into()])
    {
        for format in ["text", "json", "github"] {
            let done = run(&format!("check - --strict -o {format} {CATALOG}"), &input);
            assert!(
                done.code != 0 && !done.out.contains("hunter2") && done.err.is_empty(),
                "{input}\n{}",
                done.out
            );
        }
    }
}

#[test]
fn what_cannot_be_checked_is_said_and_fails_nothing() {
    let input = INSTANCE.replace(
        "  clusterServicePlanExternalName: small\n",
        "  parametersFrom: [{secretKeyRef: {name: a, key: b}}]\n",
    );
    let done = run("check --strict -", &input);
    assert!(
        done.code == 0
            && done.out.contains("may read the Secrets")
            && done.out.contains("--catalog"),
        "{}",
        done.out
    );
    assert_eq!(
        diagnose(CATALOG, &input),
        (1, vec!["5:1 error spec.clusterServicePlanExternalName".into()])
    );
    assert_eq!(diagnose(CATALOG, input.replace("clusterService", "service")), (0, vec![]));
}

#[test]
fn warnings_fail_only_when_asked() {
    let input = [INSTANCE, "  parameters: {storageGiB: 1}\n"].concat();
    let found = |severity: &str| vec![format!("8:16 {severity} spec.parameters.storageGiB")];
    assert_eq!(diagnose(CATALOG, &input), (0, found("warning")));
    assert_eq!(diagnose(&format!("{CATALOG} --strict"), &input), (1, found("warning")));
    assert_eq!(
        diagnose("examples/catalog.yaml --parameter-schema=deny", &input),
        (1, found("error"))
    );
}

#[test]
fn two_inputs_cannot_share_an_id() {
    let first = [INSTANCE, "  externalID: x\n---\n"].concat();
    assert_eq!(diagnose("", first.repeat(2)), (0, vec![]));
    assert_eq!(
        diagnose("", first.clone() + &first.replace("name: db", "name: copy")),
        (1, vec!["17:15 error spec.externalID".into()])
    );
}

#[test]
fn defaults_are_printed_as_yaml_that_reads_back_the_same() {
    let words = r#"["yes", "n", "0755", "1_000", "0o7", "1e3", ".5", "0b1", "", "~", "a: b",
        " a\n\n", "<<", "2024-03-01", 1.5, {"on": 1, "<<": {}}]"#;
    let input = INSTANCE.replace(
        "postgres\n  clusterServicePlanExternalName: small",
        &format!("redis\n  parameters: {{words: {words}}}"),
    );
    let done = run(&format!("check --show-defaults -n shop - {CATALOG}"), input);
    assert_eq!(done.err, "1 object checked: 0 denied, 0 warnings\n");
    let again: Value =
        serde_json::from_str(&run("check --show-defaults -o json -", done.out).out).unwrap();
    let metadata = &again["objects"][0]["metadata"];
    let spec = &again["objects"][0]["spec"];
    assert_eq!(
        [
            &metadata["namespace"],
            &metadata["finalizers"][0],
            &spec["clusterServicePlanExternalName"]
        ],
        ["shop", "kubernetes-incubator/service-catalog", "shared"]
    );
    assert_eq!(spec["parameters"]["words"], serde_json::from_str::<Value>(words).unwrap());
}

#[test]
fn names_stay_text_in_every_format() {
    let scratch = xtask::harness::Scratch::new().unwrap();
    let file = scratch
        .write(
            "a,b:\n::stop\x1b.yaml",
            INSTANCE.replace("name: db", r####"name: "100%\n::error::\e[2J###[error]""####),
        )
        .unwrap();
    let github = run(&format!("check -o github {}", file.display()), "").out;
    assert!(
        github.contains(
            "a%2Cb%3A%0A%3A%3Astop\u{fffd}.yaml,line=4,col=9,title=ServiceInstance \"100%25"
        ),
        "{github}"
    );
    let [text, json] = ["text", "json"]
        .map(|format| run(&format!("check -o {format} {}", file.display()), "").out);
    assert!(serde_json::from_str::<Value>(&json).unwrap().to_string().contains("###[error]"));
    for out in [github, text, json] {
        assert!(
            !out.contains('\x1b')
                && !out.contains("##")
                && out.lines().skip(1).all(|line| !line.trim_start().starts_with("::")),
            "{out}"
        );
    }
}

#[test]
fn a_pattern_that_is_not_checked_is_noted() {
    let catalog = std::fs::read_to_string(xtask::repo("examples/catalog.yaml")).unwrap();
    let catalog =
        catalog.replace("storageGiB:", "name: {pattern: '^(?!admin)'}\n      storageGiB:");
    let done = run("check - examples/warned/wrong-parameters.yaml", catalog);
    assert!(done.out.contains("a part of the plan's schema is left out"), "{}", done.out);
}

#[test]
fn only_the_first_unknown_fields_are_listed() {
    let fields: String = (0..5000).map(|n| format!("  field{n}: 1\n")).collect();
    let done = run("check -", [INSTANCE, &fields].concat());
    assert!(
        done.out.matches("error: ").count() == 101
            && done.out.contains("and 4900 more unknown fields")
    );
}
