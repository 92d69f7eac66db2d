//! The code is layered as the architecture page says, and the pure modules do no I/O.

use std::{collections::BTreeSet, fs};

use walkdir::WalkDir;

const IMPURE_NAMES: [&str; 8] = ["clap", "tokio", "tracing", "rand", "thread", "fs", "io", "env"];
const CLOCKS: [&str; 5] = ["Instant", "SystemTime", "now_utc", "now_local", "Timestamp::now"];

/// A row of one of the page's tables.
struct Row {
    name: String,
    uses: BTreeSet<String>,
    is_pure: bool,
}

/// The table whose first column has this title.
fn table(title: &str) -> Vec<Row> {
    let page = include_str!("../docs/architecture.md");
    let lines = page.lines().skip_while(|line| !line.starts_with(&format!("| {title} |"))).skip(2);
    let names =
        |cell: &str| cell.split('`').skip(1).step_by(2).map(String::from).collect::<BTreeSet<_>>();
    let row = |line: &str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        Row { name: cells[1].replace('`', ""), uses: names(cells[3]), is_pure: cells[4] == "no" }
    };
    lines.take_while(|line| line.starts_with('|')).map(row).collect()
}

/// A module's code, without comments, strings or tests.
fn code(module: &str) -> String {
    let folder = xtask::repo("src").join(module);
    let root = if folder.exists() { folder } else { folder.with_extension("rs") };
    let files = WalkDir::new(root).into_iter().map(Result::unwrap);
    let mut code = String::new();
    for file in files.filter(|file| file.path().is_file() && file.file_name() != "tests.rs") {
        let text = fs::read_to_string(file.path()).unwrap();
        let lines = text.split("\nmod tests {").next().unwrap().lines();
        for line in lines.filter(|line| !line.trim_start().starts_with("//")) {
            code.extend(line.split('"').step_by(2).chain(["\n"]));
        }
    }
    code
}

/// The names that follow a prefix such as `crate::`, also inside its braces.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let first_word = |text: &str| {
        text.trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
            .unwrap()
            .to_owned()
    };
    let mut names = BTreeSet::new();
    for rest in code.split(prefix).skip(1) {
        names.insert(first_word(rest));
        let mut depth = 0;
        for (at, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (..=0, _) => break,
                (1, '{' | ',') => drop(names.insert(first_word(&rest[at + 1..]))),
                _ => {}
            }
        }
    }
    names
}

/// Each row uses exactly what it says, and that stands above it.
fn check_uses(rows: &[Row], used_by: impl Fn(&str) -> BTreeSet<String>) {
    let names: Vec<_> = rows.iter().map(|row| &row.name).collect();
    for (index, row) in rows.iter().enumerate() {
        let mut used = used_by(&row.name);
        used.retain(|name| names.contains(&name) && *name != row.name);
        assert_eq!(used, row.uses, "{}", row.name);
        assert!(used.iter().all(|name| names[..index].contains(&name)), "{}", row.name);
    }
}

fn children(folder: &str) -> BTreeSet<String> {
    let entries =
        fs::read_dir(xtask::repo(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    let names = entries.map(|name| name.to_str().unwrap().replace(".rs", ""));
    names.filter(|name| !["lib", "main", "mod"].contains(&&**name)).collect()
}

#[test]
fn every_module_has_a_layer() {
    for (title, folder) in [("Module", "src"), ("In `reconcile`", "src/reconcile")] {
        assert_eq!(children(folder), table(title).into_iter().map(|row| row.name).collect());
    }
}

#[test]
fn no_module_uses_one_beside_or_above_it() {
    check_uses(&table("Module"), |module| names_after("crate::", &code(module)));
}

#[test]
fn the_parts_of_reconcile_form_no_cycle() {
    check_uses(&table("In `reconcile`"), |part| {
        let code = code(&format!("reconcile/{part}"));
        // Only in a part's own top file is `super` all of reconcile.
        let path = xtask::repo("src/reconcile").join(part);
        let top = if path.exists() {
            format!("reconcile/{part}/mod")
        } else {
            format!("reconcile/{part}")
        };
        &names_after("reconcile::", &code) | &names_after("super::", &self::code(&top))
    });
}

#[test]
fn the_pure_modules_do_no_io_and_read_no_clock() {
    let pure: Vec<_> = table("Module").into_iter().filter(|row| row.is_pure).collect();
    assert!(pure.len() >= 5);
    let planner = "tools/migration/restore/plan".to_owned();
    for module in pure.into_iter().map(|row| row.name).chain([planner]) {
        let code = code(&module);
        let paths = code.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
        let in_paths = paths.filter(|path| path.contains("::")).flat_map(|path| path.split("::"));
        let words: BTreeSet<_> =
            in_paths.map(String::from).chain(names_after("std::", &code)).collect();
        let impure = IMPURE_NAMES.into_iter().filter(|name| words.contains(*name));
        let clocks = CLOCKS.into_iter().filter(|clock| code.contains(clock));
        assert_eq!(Vec::from_iter(impure.chain(clocks)), [""; 0], "{module}");
    }
}
