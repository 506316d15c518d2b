//! Runs a shell or strace in a sandbox, and waits for and signals running commands.

use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use super::sandbox::{Outcome, REPSIM_BINARY, Sandbox};

/// Runs a line of `sh` in the sandbox, and asserts that it succeeds.
pub fn shell(sandbox: &Sandbox, line: &str) {
    let status = Command::new("sh")
        .args(["-c", line])
        .current_dir(sandbox.path(""))
        .status()
        .unwrap();
    assert!(status.success(), "{line}");
}

/// Runs the command under strace, which writes the system calls to the file `calls`.
pub fn traced(sandbox: &Sandbox, strace_options: &str, line: &str) -> Outcome {
    let mut strace = sandbox.command_of(Path::new("strace"), &format!("-f -qq -o calls {strace_options}"));
    strace.arg(REPSIM_BINARY).args(shlex::split(line).unwrap());
    Outcome::of(strace.spawn().unwrap())
}

/// Waits for something that must happen. The time limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < Duration::from_secs(300), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Sends a signal, such as `libc::SIGTERM`, to a running command.
pub fn signal(child: &Child, signal: i32) {
    // SAFETY: `kill` only sends a signal. The child has not been waited for, so no other process has its id.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}
