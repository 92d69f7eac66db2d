//! Each module uses only those in the layers below it, and the pure ones do no I/O.

use std::{collections::BTreeSet, fs};

use walkdir::WalkDir;

const LAYERS: [&[&str]; 8] = [
    &["syntax"],
    &["api", "yaml"],
    &["proof"],
    &["osb"],
    &["admission", "reconcile"],
    &["k8s", "serve"],
    &["webhook", "controller", "tools"],
    &["cli"],
];
const PURE: [&str; 5] = ["syntax", "api", "proof", "admission", "reconcile"];
const IMPURE_NAMES: [&str; 9] =
    ["clap", "tokio", "tracing", "rand", "thread", "fs", "io", "env", "Instant"];

/// The words of a module's code, without comments, strings or tests.
fn words(module: &str) -> Vec<String> {
    let folder = xtask::repo("src").join(module);
    let root = if folder.exists() { folder } else { folder.with_extension("rs") };
    let files = WalkDir::new(root).into_iter().map(Result::unwrap);
    let texts = files
        .filter(|file| file.path().is_file())
        .map(|file| fs::read_to_string(file.path()).unwrap());
    let mut words = Vec::new();
    for text in texts {
        let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
        for line in lines.filter(|line| !line.trim_start().starts_with("//")) {
            let code = line.split('"').step_by(2).collect::<String>();
            let parts = code.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
            words.extend(
                parts
                    .filter(|part| part.contains("::"))
                    .flat_map(|path| path.split("::"))
                    .map(String::from),
            );
        }
    }
    words
}

#[test]
fn every_module_has_a_layer() {
    let entries = fs::read_dir(xtask::repo("src")).unwrap().map(|entry| entry.unwrap().file_name());
    let found: BTreeSet<_> =
        entries.map(|name| name.to_str().unwrap().replace(".rs", "")).collect();
    let known = LAYERS.concat().into_iter().chain(["lib", "main"]).map(String::from).collect();
    assert_eq!(found, known);
}

#[test]
fn no_module_uses_one_beside_or_above_it() {
    for (layer, modules) in LAYERS.iter().enumerate() {
        for module in *modules {
            let forbidden: Vec<_> =
                LAYERS[layer..].concat().into_iter().filter(|other| other != module).collect();
            let used: Vec<_> =
                words(module).into_iter().filter(|word| forbidden.contains(&&**word)).collect();
            assert_eq!(used, [""; 0], "{module}");
        }
    }
}

#[test]
fn the_pure_modules_do_no_io() {
    for module in PURE {
        let used: Vec<_> =
            words(module).into_iter().filter(|word| IMPURE_NAMES.contains(&&**word)).collect();
        assert_eq!(used, [""; 0], "{module}");
    }
}
