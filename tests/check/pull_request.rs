//! What `check` needs in a pull request, and what comes with it for editors and shells.

use std::{fs, process::Command};

use serde_json::{Value, json};
use xtask::harness::Scratch;

use crate::{INSTANCE, diagnose, run};

#[test]
fn a_manifest_of_a_stored_object_is_judged_as_its_update() {
    let scratch = Scratch::new().unwrap();
    let object = |kind: &str, spec: Value| {
        let metadata = json!({"name": "db", "namespace": "default", "uid": "u", "generation": 2});
        json!({"apiVersion": "servicecatalog.k8s.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let spec = json!({
        "clusterServiceClassExternalName": "postgres", "clusterServiceClassRef": {"name": "class-2"},
        "clusterServicePlanExternalName": "small", "clusterServicePlanRef": {"name": "plan-2"},
        "externalID": "i", "userInfo": {"username": "dana"},
    });
    let binding = json!({"instanceRef": {"name": "db"}, "externalID": "b", "secretName": "db"});
    let items = [object("ServiceInstance", spec), object("ServiceBinding", binding)];
    let stored = scratch.write(
        "stored.json",
        json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
    );
    let flags = format!("--catalog examples/catalog.yaml --catalog {}", stored.unwrap().display());
    let binding = "apiVersion: servicecatalog.k8s.io/v1beta1\nkind: ServiceBinding\nmetadata: {name: db}\n\
        spec:\n  instanceRef: {name: db}\n";
    let other_class = INSTANCE.replace("postgres", "redis").replace("small", "shared");
    for (manifest, wanted) in [
        (INSTANCE.to_owned(), ""),
        (INSTANCE.replace("small", "large"), ""),
        (other_class.clone(), "6:36 error spec.clusterServiceClassExternalName"),
        (other_class.replace("name: db", "name: db\n  namespace: other"), ""),
        (INSTANCE.to_owned() + "  externalID: j\n", "8:15 error spec.externalID"),
        (binding.into(), ""),
        (binding.to_owned() + "  secretName: other\n", "6:15 error spec.secretName"),
    ] {
        assert_eq!(diagnose(&flags, &manifest).1.join(", "), wanted, "{manifest}");
    }
    let report: Value =
        serde_json::from_str(&run(&format!("check - -o json {flags}"), other_class).out).unwrap();
    assert_eq!(report["diagnostics"][0]["namespace"], "default");
}

#[test]
fn files_that_are_no_manifests_are_passed_over() {
    let scratch = Scratch::new().unwrap();
    for (name, content) in [
        ("db.yaml", INSTANCE),
        ("chart/Chart.yaml", "{apiVersion: v2, name: a}"),
        ("chart/values.yaml", "replicas: 2"),
        ("chart/empty.yaml", "# nothing yet"),
        ("chart/templates/db.yaml", "{{- if .Values.a }}"),
        ("ci/testdata/broken.yaml", "a: ["),
        ("README.md", "a: ["),
    ] {
        scratch.write(name, content).unwrap();
    }
    let hooks: Value =
        serde_saphyr::from_str(include_str!("../../.pre-commit-hooks.yaml")).unwrap();
    let hook = hooks[0]["entry"].as_str().unwrap().trim_start_matches("service-catalog ");
    for (arguments, code) in [
        ("check chart/values.yaml".to_owned(), 0),
        ("check chart/empty.yaml".into(), 2),
        ("check deleted.yaml".into(), 2),
        ("check .".into(), 2),
        ("check . --exclude testdata".into(), 0),
        ("check . --exclude ci/testdata".into(), 0),
        ("check ci/testdata/broken.yaml --exclude broken.*".into(), 0),
        ("check . --exclude data".into(), 2),
        (
            format!(
                "{hook} db.yaml chart/empty.yaml chart/templates/db.yaml README.md deleted.yaml"
            ),
            0,
        ),
        (format!("{hook} ci/testdata/broken.yaml"), 2),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_service-catalog"));
        let done =
            command.args(arguments.split(' ')).current_dir(scratch.path("")).output().unwrap();
        assert_eq!(done.status.code(), Some(code), "{arguments}: {done:?}");
    }
}

#[test]
fn v2alpha1_is_said_to_need_switching_on() {
    let converted = run("convert -", INSTANCE).out;
    assert!(run("check -", converted).out.contains("v2alpha1.enabled=true"));
    assert!(!run("check -", INSTANCE).out.contains("v2alpha1"));
}

#[test]
fn the_json_schemas_take_the_examples_and_refuse_a_typo() {
    let examples =
        ["broker", "catalog", "instance", "binding", "policies/dev", "policies/production"];
    let texts = examples
        .map(|name| fs::read_to_string(xtask::repo(&format!("examples/{name}.yaml"))).unwrap());
    for text in texts.into_iter().chain([run("convert -", INSTANCE).out]) {
        for mut manifest in serde_saphyr::from_multiple::<Value>(&text).unwrap() {
            let version = manifest["apiVersion"].as_str().unwrap().rsplit('/').next().unwrap();
            let file = format!(
                "schemas/{}_{version}.json",
                manifest["kind"].as_str().unwrap().to_lowercase()
            );
            let schema = serde_json::from_slice(&fs::read(xtask::repo(&file)).unwrap()).unwrap();
            let validator = jsonschema::validator_for(&schema).unwrap();
            validator.validate(&manifest).unwrap();
            manifest["spec"]["typo"] = 1.into();
            assert!(!validator.is_valid(&manifest), "{file}");
        }
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = run("completion bash", "").out;
    let ask = "COMP_WORDS=(service-catalog status --stu); COMP_CWORD=2\n\
        $(complete -p service-catalog | grep -o '_service[a-z_-]*') service-catalog --stu status; echo ${COMPREPLY[@]}";
    let completed = xtask::harness::output(&mut Command::new("bash"), &[&script, ask].join("\n"));
    assert_eq!(completed.unwrap(), "--stuck-after\n");
}
