//! Stamps the commit and the target into `--version` and `run.json`.

use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git")
        .args(arguments)
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // An unpacked package may lie inside somebody else's repository.
    let commit = Path::new(".git")
        .exists()
        .then(|| git(&["rev-parse", "--short=12", "HEAD"]))
        .flatten();
    let log = commit
        .as_ref()
        .and_then(|_| git(&["rev-parse", "--git-path", "logs/HEAD"]));
    if let Some(log) = log.filter(|log| Path::new(log).exists()) {
        println!("cargo::rerun-if-changed={log}");
    }
    let commit = commit.unwrap_or_else(|| "no commit".into());
    let target = std::env::var("TARGET").unwrap_or_default();
    println!(
        "cargo::rustc-env=REPSIM_VERSION={} ({commit}, {target})",
        env!("CARGO_PKG_VERSION")
    );
}
