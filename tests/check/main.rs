//! `service-catalog check`, as its users run it.

mod convert;
mod findings;
mod inputs;
mod policies;
mod pull_request;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::Value;

pub const INSTANCE: &str = "apiVersion: servicecatalog.k8s.io/v1beta1\nkind: ServiceInstance\n\
    metadata:\n  name: db\nspec:\n  clusterServiceClassExternalName: postgres\n  \
    clusterServicePlanExternalName: small\n";

pub struct Run {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// Runs the program in the checkout, with arguments that are separated by spaces.
pub fn run(arguments: &str, input: impl AsRef<[u8]>) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_service-catalog"));
    command.env_clear().args(arguments.split(' ')).current_dir(xtask::repo(""));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdin.take().unwrap().write_all(input.as_ref()));
    let done = child.wait_with_output().unwrap();
    let [out, err] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { code: done.status.code().unwrap(), out, err }
}

/// The exit code, and each diagnostic as `line:column severity field`.
pub fn diagnose(flags: &str, input: impl AsRef<[u8]>) -> (i32, Vec<String>) {
    let Run { code, out, .. } = run(format!("check -o json - {flags}").trim(), input);
    let report: Value = serde_json::from_str(&out).unwrap();
    let brief = |d: &Value| {
        format!("{}:{} {} {}", d["line"], d["column"], d["severity"], d["field"])
            .replace('"', "")
            .trim()
            .to_owned()
    };
    (code, report["diagnostics"].as_array().unwrap().iter().map(brief).collect())
}
