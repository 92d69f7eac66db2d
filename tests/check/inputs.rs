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
    let typed = r#"{"apiVersion": "servicecatalog.k8s.io/v1beta1", "kind": "ServiceBrokerList", "items": [{"metadata": {"name": "b", "annotations": {"a": "\ud83d\ude00\/"}}, "spec": {"url": "http://b"}}]}"#;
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
