use serde_json::Value;
use xtask::harness::Scratch;

use crate::{INSTANCE, diagnose, run};

fn faulty() -> String {
    [INSTANCE, "  updateRequests: -1\n"].concat()
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let utf_16: Vec<u8> =
        format!("\u{feff}{}", faulty()).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        faulty().replace('\n', "\r\n"),
        faulty().replace('\n', "\r"),
        format!("\u{feff}{}", faulty()),
        faulty().trim_end().into(),
        faulty() + "--- # end\n\n# nothing\n---\n...\n",
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf_16]) {
        assert_eq!(diagnose("", bytes), (1, vec!["8:19 error spec.updateRequests".into()]));
    }
}

#[test]
fn json_and_lists_are_read_and_other_kinds_counted() {
    let json = serde_saphyr::from_str::<Value>(INSTANCE).unwrap();
    let typed = r#"{"apiVersion": "servicecatalog.k8s.io/v1beta1", "kind": "ServiceBrokerList",
        "items": [{"metadata": {"name": "b", "annotations": {"a": "\ud83d\ude00\/"}},
        "spec": {"url": "http://b"}}]}"#;
    let foreign = r#"{"apiVersion": "servicebinding.io/v1", "kind": "ServiceBinding"}"#;
    let input = format!(
        "{json:#}{json}\n{{\n\t\"kind\": \"List\", \"items\": [{json}, {foreign}, {typed}]}}"
    );
    let done = run("check -", input);
    assert!(
        done.code == 0
            && done.out.ends_with(
                "4 objects checked: 0 denied, 0 warnings; 1 document of other kinds skipped\n"
            ),
        "{}",
        done.out
    );
    assert_eq!(run("check -", foreign).code, 0);
}

#[test]
fn a_broken_document_or_file_hides_nothing() {
    let input = format!("a: [\n---\n{}--- x\nkind: {{{{ .Kind }}}}\n", faulty());
    let (code, found) = diagnose("nowhere.yaml", input);
    assert_eq!(
        (code, found.len(), &*found[1], &*found[2], &*found[4]),
        (2, 5, "10:19 error spec.updateRequests", "11:1 unusable", "0:0 unusable"),
        "{found:?}"
    );
}

#[test]
fn a_folder_is_searched_and_must_hold_a_manifest() {
    let scratch = Scratch::new().unwrap();
    let check = || run(&format!("check {0} {0}", scratch.path("").display()), "");
    for name in [".git/a.yaml", "notes.txt"] {
        scratch.write(name, faulty()).unwrap();
    }
    scratch.write("values.yaml", "replicas: 1").unwrap();
    assert!(check().code == 2 && check().out.contains("there is no manifest in it"));
    scratch.write("deep/down/db.YML", INSTANCE).unwrap();
    std::os::unix::fs::symlink(scratch.path(""), scratch.path("loop")).unwrap();
    assert!(check().code == 0 && check().out.contains("1 object checked"), "{}", check().out);
    assert_eq!(
        [run("check -", "").code, run("check", "").code, run("check - -o xml", "").code],
        [2; 3]
    );
}

#[test]
fn unusable_input_is_refused_with_its_cause() {
    let bomb: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let ladder: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    for (input, words) in [
        (format!("a0: &a0 x\n{bomb}"), "aliases make this file too large"),
        (format!("a0: &a0 x\n{ladder}"), "more than 100 deep"),
        (format!("{{\"a\":{}{}}}", "[".repeat(200), "]".repeat(200)), "more than 100 deep"),
        ("a: &a [*a]".into(), "inside its own anchor"),
        ("a: [!x, b]".into(), "begins with !"),
        ([INSTANCE, "...\n", INSTANCE].concat(), "kubectl ignores what follows"),
        (
            r#"{"apiVersion":"servicecatalog.k8s.io/v1beta1",
                "kind":"ServiceInstanceList","items":["x"]}"#
                .into(),
            "must be an object",
        ),
        (INSTANCE.replacen(": ", ":\u{a0}", 1), "no-break space"),
        (format!("[{}]", serde_saphyr::from_str::<Value>(INSTANCE).unwrap()), "bare list"),
    ] {
        let done = run("check -", input);
        assert!(done.code == 2 && done.out.contains(words), "{}", done.out);
    }
}

#[test]
fn an_empty_list_is_a_catalog_but_nothing_to_check() {
    let empty = "{apiVersion: v1, kind: List, items: []}";
    assert_eq!(run("check --catalog - examples/broker.yaml", empty).code, 0);
    assert_eq!(run("check -", empty).code, 2);
}

#[test]
fn yaml_that_kubectl_takes_is_read_and_what_it_refuses_is_not() {
    for (file, code) in [
        ("read-tabbed-json", 0),
        ("read-tight-comment", 0),
        ("refused-tab-line", 2),
        ("refused-question-mark", 2),
    ] {
        assert_eq!(run(&format!("check tests/data/inputs/{file}.yaml"), "").code, code, "{file}");
    }
    let json =
        serde_saphyr::from_str::<Value>(&[INSTANCE, "  parameters: {a: x}"].concat()).unwrap();
    assert_eq!(run("check -", json.to_string().replace(r#""x""#, "\"\u{80}\"")).code, 0);
}

#[test]
fn templates_and_patches_in_a_folder_are_skipped_and_counted() {
    let scratch = Scratch::new().unwrap();
    let patch = INSTANCE.replace("clusterServiceClassExternalName: postgres", "updateRequests: 1");
    for (name, text) in [
        ("base/db.yaml", INSTANCE),
        ("chart/Chart.yaml", "name: app"),
        ("chart/templates/deep/map.yaml", "{{- if .Values.on }}"),
        (
            "prod/kustomization.yaml",
            "patches: [{path: ../a.yaml}, {patch: inline}]\npatchesStrategicMerge: [b.yaml]",
        ),
        ("a.yaml", &patch),
        ("prod/b.yaml", &patch),
    ] {
        scratch.write(name, text).unwrap();
    }
    let check = |path: &str| run(&format!("check {}", scratch.path(path).display()), "");
    let done = check("");
    assert!(done.code == 0 && done.out.contains("3 files passed over"), "{}", done.out);
    assert_eq!(check("a.yaml").code, 1, "a file that is named is checked");
    scratch.write("templates/db.yaml", faulty()).unwrap();
    assert_eq!(check("").code, 1, "that folder belongs to no chart");
}

#[test]
fn objects_that_are_passed_over_or_replaced_are_warned_of() {
    let instance = serde_saphyr::from_str::<Value>(INSTANCE).unwrap();
    let template =
        format!("apiVersion: template.openshift.io/v1\nkind: Template\nobjects:\n- {instance}\n");
    assert_eq!(diagnose("--strict", template), (1, vec!["4:3 warning".into()]));
    let owned = "{apiVersion: v1, kind: Secret, metadata: {ownerReferences: [{apiVersion: \
        servicecatalog.k8s.io/v1beta1}]}}";
    assert_eq!(diagnose("--strict", owned), (0, vec![]));

    let twice = [INSTANCE, "---\n", &INSTANCE.replace("small", "large")].concat();
    assert_eq!(diagnose("--strict", twice), (1, vec!["12:9 warning metadata.name".into()]));
}

#[test]
fn a_closed_standard_error_changes_no_exit_code() {
    for (arguments, code) in [
        ("check --nonsense", 2),
        ("convert nowhere.yaml", 1),
        ("check --show-defaults examples/broker.yaml", 1),
    ] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_service-catalog"));
        command.args(arguments.split(' ')).current_dir(xtask::repo(""));
        command.stderr(std::fs::File::create("/dev/full").unwrap());
        assert_eq!(command.output().unwrap().status.code(), Some(code), "{arguments}");
    }
}
