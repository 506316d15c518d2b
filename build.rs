//! Stamps the commit and the target into `--version` and `run.json`.

use std::path::Path;
use std::process::Command;

/// What git prints, if it succeeds.
fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    if !output.status.success() {
        return None;
    }
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The commit that is checked out. Cargo is told to run this script again when HEAD moves.
fn watch_commit() -> Option<String> {
    // An unpacked package may lie inside somebody else's repository.
    if !Path::new(".git").exists() {
        return None;
    }
    let commit = git(&["rev-parse", "--short=12", "HEAD"])?;
    if let Some(log) = git(&["rev-parse", "--git-path", "logs/HEAD"])
        && Path::new(&log).exists()
    {
        println!("cargo::rerun-if-changed={log}");
    }
    Some(commit)
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let release = env!("CARGO_PKG_VERSION");
    let commit = watch_commit().unwrap_or_else(|| "no commit".into());
    let target = std::env::var("TARGET").unwrap_or_default();
    println!("cargo::rustc-env=REPSIM_VERSION={release} ({commit}, {target})");
}
