//! `keel doctor`, on sound drivers and on faulty ones.

mod baselines;
mod choosing;
mod reproductions;
mod verdicts;

use std::process::Command;

use serde_json::Value;

use crate::support::run;

/// The exit status, and the report.
fn doctor(command: &mut Command, arguments: &str) -> (i32, Value) {
    let ran = run(command.args(["doctor", "--json"]).args(arguments.split_whitespace()));
    (
        ran.code.unwrap(),
        serde_json::from_str(&ran.output).unwrap_or_else(|_| panic!("{arguments}: {}", ran.errors)),
    )
}

fn kernels(report: &Value) -> &[Value] {
    report["adapters"][0]["kernels"].as_array().unwrap()
}

fn failed(report: &Value) -> Vec<&Value> {
    kernels(report)
        .iter()
        .filter(|kernel| kernel["outcome"] != "passed" && kernel["outcome"] != "unsupported")
        .collect()
}

fn variants<'a>(kernels: impl IntoIterator<Item = &'a Value>) -> Vec<&'a str> {
    kernels.into_iter().map(|kernel| kernel["variant"].as_str().unwrap()).collect()
}
