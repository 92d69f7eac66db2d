//! The Dockerfile stubs the package's targets, so it must keep up with the manifests.

use std::process::Command;

use xtask::{
    harness::{Scratch, output},
    repo,
};

#[test]
fn cargo_accepts_the_package_at_each_step_of_the_build_stage() {
    let dockerfile = include_str!("../Dockerfile").replace("\\\n", "");
    let scratch = Scratch::new().unwrap();
    // Resolving the package finds what a build would, short of compiling.
    let mut script =
        r#"set -e; cargo() { "$CARGO" tree --locked --package service-catalog; }"#.to_owned();
    for line in dockerfile.split("\nFROM ").nth(1).unwrap().lines() {
        match line.split_once(' ') {
            Some(("RUN", command)) => script += &format!("\n{{ {command}; }} || exit"),
            Some(("COPY", paths)) => {
                let (sources, target) = paths.rsplit_once(' ').unwrap();
                for source in sources.split(' ') {
                    let contents = if repo(source).is_dir() { "/." } else { "" };
                    script += &format!(
                        "\nmkdir -p {target}; cp -R \"$REPO/{source}{contents}\" {target}"
                    );
                }
            }
            _ => {}
        }
    }
    let mut shell = Command::new("sh");
    shell.env("CARGO", env!("CARGO")).env("REPO", repo("")).current_dir(scratch.path(""));
    assert!(output(&mut shell, &script).unwrap().matches("service-catalog v").count() >= 2);
}
