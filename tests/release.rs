//! What a release is made of, beside the code: its version, its manual and its manifest for krew.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use serde_json::{Value, json};
use xtask::{
    harness::{Scratch, output},
    repo,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn the_program_the_chart_and_the_readme_carry_one_version() {
    let chart: Value =
        serde_saphyr::from_str(include_str!("../charts/catalog/Chart.yaml")).unwrap();
    assert_eq!([&chart["version"], &chart["appVersion"]], [VERSION; 2]);
    assert!(include_str!("../README.md").contains(&format!("service-catalog:{VERSION}")));
}

#[test]
fn krew_gets_each_archive_with_its_checksum() {
    let folder = Scratch::new().unwrap();
    for platform in ["darwin-arm64", "linux-amd64"] {
        folder.write(&format!("service-catalog-{platform}.tar.gz"), "").unwrap();
    }
    let mut script = Command::new(repo(".ci/krew"));
    let text =
        output(script.args(["v1.2.3", "https://example.com/r"]).arg(folder.path("")), "").unwrap();
    let platforms = serde_saphyr::from_str::<Value>(&text).unwrap()["spec"]["platforms"].take();
    assert_eq!(platforms[0]["selector"]["matchLabels"], json!({"os": "darwin", "arch": "arm64"}));
    assert_eq!(
        platforms[1]["uri"],
        "https://example.com/r/releases/download/v1.2.3/service-catalog-linux-amd64.tar.gz"
    );
    assert_eq!(
        platforms[1]["sha256"],
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    );
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> BTreeSet<String> {
    let text = fs::read_to_string(page).unwrap();
    let headings = text
        .lines()
        .filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '));
    let is_kept = |c: &char| c.is_alphanumeric() || "-_".contains(*c);
    headings
        .map(|heading| heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect())
        .collect()
}

#[test]
fn each_link_in_the_manual_leads_somewhere() {
    let docs = fs::read_dir(repo("docs")).unwrap().map(|entry| entry.unwrap().path());
    let others =
        ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "charts/catalog/README.md"]
            .map(repo);
    let mut broken = Vec::new();
    for page in docs.chain(others) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).contains(anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
