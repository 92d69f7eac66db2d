//! The offline check against the real thing.

use std::{fs, process::Command};

use serde_json::{Value, json};
use xtask::harness::Catalog;

use crate::fixture::{binary, files, populate, shared};

#[test]
fn check_and_a_server_side_dry_run_agree() {
    let Catalog { plane, pod } = &Catalog::start(binary(), json!({})).unwrap();
    plane.namespace("fresh").unwrap();
    populate(plane);
    pod.wait_for_cache("ClusterServicePlan", 3).unwrap();
    let catalog = plane
        .kubectl(&["get", "clusterserviceclasses,clusterserviceplans", "-o", "yaml"], "")
        .unwrap();
    let catalog = plane.scratch.write("exported.yaml", catalog).unwrap();
    for file in files(&["tests/data/manifests", "examples", "examples/denied", "examples/warned"]) {
        // Other names, or the dry run would find that the examples exist.
        let text = fs::read_to_string(&file)
            .unwrap()
            .replace("metadata:\n  name: ", "metadata:\n  name: new-");
        let file = plane.scratch.write(file.file_name().unwrap().to_str().unwrap(), text).unwrap();
        let server = plane
            .kubectl_command()
            .unwrap()
            .args(["create", "--dry-run=server", "-o=json", "-f"])
            .arg(&file)
            .output()
            .unwrap();
        let offline = Command::new(binary())
            .args(["check", "-o=json", "--show-defaults", "--catalog"])
            .arg(&catalog)
            .arg(&file)
            .output()
            .unwrap();
        let said = String::from_utf8(server.stderr).unwrap();
        let report = serde_json::from_slice::<Value>(&offline.stdout).unwrap();
        assert_eq!(server.status.code(), offline.status.code(), "{file:?}: {said}\n{report}");

        let with = |severity: &'static str| {
            report["diagnostics"]
                .as_array()
                .unwrap()
                .iter()
                .filter(move |d| d["severity"] == severity)
        };
        if !server.status.success() {
            assert!(
                with("error").any(|error| said.contains(error["field"].as_str().unwrap())),
                "{file:?}: {said}\n{report}"
            );
            continue;
        }
        let mut warned: Vec<_> = with("warning")
            .map(|w| {
                format!(
                    "Warning: {}: {}",
                    w["field"].as_str().unwrap(),
                    w["message"].as_str().unwrap()
                )
            })
            .collect();
        let mut warnings: Vec<_> = said
            .lines()
            .filter(|line| line.starts_with("Warning: spec") && !line.contains("no ServiceClass"))
            .collect();
        warned.sort();
        warnings.sort();
        assert_eq!(warned, warnings, "{file:?}");
        let stored = serde_json::Deserializer::from_slice(&server.stdout)
            .into_iter::<Value>()
            .map(Result::unwrap);
        let essence = |mut object: Value| {
            json_patch::merge(&mut object["spec"], &json!({"externalID": null, "userInfo": null}));
            json!([
                object["metadata"]["labels"],
                object["metadata"]["finalizers"],
                object["metadata"]["namespace"],
                object["spec"]
            ])
        };
        assert_eq!(
            stored.map(essence).collect::<Vec<_>>(),
            report["objects"].as_array().unwrap().iter().cloned().map(essence).collect::<Vec<_>>()
        );
    }
}

#[test]
fn yaml_is_read_as_kubectl_reads_it() {
    let words = "y N yes yEs On OFF tRue ~ Null nULL 0755 089 0o17 0x1F 0XF 0b11 -0b11 1_000 \
        1__0 _1 +7 -0 1e3 1E-2 1. .5 -.5 1.0 1_0.5 ._5 \
        1e999 0x 1:30 2024-03-01 2024-03-01T10:00:00Z 9223372036854775807 1.2.3 +.nan -inf 0x+1 \
        = '1' \"no\" !!str_1 !!int_'7' !!float_1 !!binary_aGk= !own_5";
    let list: String = words
        .split(' ')
        .map(|word| {
            format!(
                "      - {}\n",
                if word.starts_with('!') { word.replacen('_', " ", 1) } else { word.into() }
            )
        })
        .collect();
    let text = format!(
        "apiVersion: servicecatalog.k8s.io/v1beta1\nkind: ServiceInstance\n\
         metadata: {{name: a}}\nspec:\n  parameters:\n    words:\n{list}\
         \x20   keys: {{on: 1, 0x10: 2, 1.5: 3, twice: 1, twice: 2, '<<': 4}}\n    a: &a {{k: a, \
         only: 1}}\n    b: &b {{k: b}}\n\
         \x20   before: {{k: own, <<: *a}}\n    after: {{<<: *a, k: own}}\n    both: {{<<: [*b, \
         *a]}}\n    twice: {{<<: *a, <<: *b}}\n\
         \x20   folded: >\n      a\n      b\n\n    last: |\n      no line end"
    );
    let theirs = shared()
        .plane
        .kubectl(&["create", "--dry-run=client", "--validate=false", "-o=json", "-f=-"], &text)
        .unwrap();
    let ours = crate::fixture::first_document(&text).unwrap();
    assert_eq!(ours["spec"], serde_json::from_str::<Value>(&theirs).unwrap()["spec"]);
}

#[test]
fn kubectl_and_check_refuse_the_same_yaml() {
    let head = "apiVersion: servicecatalog.k8s.io/v1beta1\nkind: ServiceInstance\n\
        metadata: {name: a}\nspec:\n  parameters:\n";
    let values = [
        "[a?b]",
        "{a: b?}",
        "['a?b']",
        "a?b",
        "[a:b]",
        "{a:b}",
        "{a: 1,}",
        "[a, , b]",
        "'a'#c",
        "[a]#c",
        "a#c",
        "a: b",
        "\t1",
        "1\t",
        "{\n\t\"a\": 1\n}",
        "[\n1,\n2]",
        "1\n\t\n    b: 2",
        "\"a\nb\"",
        "|\n\ttext",
        "|\n      \ttext",
        "@a",
        "`a",
        "%a",
        "- a",
        "-a",
        "? a",
        ":a",
        "*absent",
        "&a",
        "!",
        "!!str",
        "\"\\q\"",
        r#""a\/b""#,
        r#""a\\/b""#,
        r#""a\\\/b""#,
        r"'a\/b'",
        r#"{"a\/b": 1}"#,
        "\"\\ud83d\"",
        "\"\\x41\"",
        "a\u{80}",
        "a\u{7f}",
        "\"a\u{85}b\"",
        "1\n...",
        "1\n  b",
        "{[a]: b}",
        "{~: b}",
    ];
    for value in values {
        let text = format!("{head}    a: {value}\n");
        let arguments = ["create", "--dry-run=client", "--validate=false", "-o=json", "-f=-"];
        let theirs = shared().plane.kubectl(&arguments, &text).ok();
        let theirs =
            theirs.map(|json| serde_json::from_str::<Value>(&json).unwrap()["spec"].take());
        assert_eq!(
            crate::fixture::first_document(&text).map(|mut ours| ours["spec"].take()),
            theirs,
            "{value:?}"
        );
    }
}
