//! The `repsim` command.

mod cli;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use repsim::ErrorKind;

fn main() -> ExitCode {
    std::panic::set_hook(Box::new(|fault| {
        if repsim::catches_panics() {
            return;
        }
        let _ = writeln!(
            std::io::stderr(),
            "error: repsim has a bug, so it gives no result; please report this: {fault}"
        );
        std::process::exit(1);
    }));
    // With a heap for each thread, every thread would keep its own peak, and their sum could pass --memory.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it sets one parameter of the allocator, before any other thread exists.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    let arguments = cli::Arguments::parse();
    let resumable = arguments.command.saves_progress();
    let Err(error) = cli::run(arguments) else {
        return ExitCode::SUCCESS;
    };
    let (code, advice) = match error.kind() {
        ErrorKind::Input => (2, ""),
        ErrorKind::Interrupted if resumable => {
            (75, "; progress is saved, and the same command goes on from there")
        }
        ErrorKind::Interrupted => (130, ""),
        _ => (1, ""),
    };
    let message = error.spelled(repsim::as_flag);
    // A device's error may quote NVRTC's log, which has several lines. In other errors a line break is part of a name.
    let message = match error.kind() {
        ErrorKind::Device => Vec::from_iter(message.lines().map(cli::printable)).join("\n"),
        _ => cli::printable(&message),
    };
    let _ = writeln!(std::io::stderr(), "error: {message}{advice}");
    ExitCode::from(code)
}
