//! The `repsim` command: sets up the process, runs a subcommand, and turns its error into an exit code.

mod cli;

use std::io::Write;
use std::panic::PanicHookInfo;
use std::process::ExitCode;

use clap::Parser;
use repsim::{Error, ErrorKind};

const EXIT_FAILURE: u8 = 1;
const EXIT_BAD_INPUT: u8 = 2;
/// `EX_TEMPFAIL` of sysexits.h. The batch scripts requeue a task that ends with it.
const EXIT_RESUMABLE: u8 = 75;

fn main() -> ExitCode {
    std::panic::set_hook(Box::new(exit_on_panic));
    // Limits glibc's allocator to one heap for the whole process.
    // With a heap for each thread, every thread would keep its own peak, and their sum could exceed --memory.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it sets one parameter of the allocator, before any other thread exists.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }

    let arguments = cli::Arguments::parse();
    let is_resumable = arguments.command.saves_progress();
    let Err(error) = cli::run(arguments) else {
        return ExitCode::SUCCESS;
    };

    let code = match error.kind() {
        ErrorKind::Input => EXIT_BAD_INPUT,
        ErrorKind::Interrupted if is_resumable => EXIT_RESUMABLE,
        ErrorKind::Interrupted => cli::EXIT_INTERRUPTED,
        _ => EXIT_FAILURE,
    };
    let mut message = printable_message(&error);
    if code == EXIT_RESUMABLE {
        message += "; progress is saved, and the same command goes on from there";
    }
    let _ = writeln!(std::io::stderr(), "error: {message}");
    ExitCode::from(code)
}

/// Ends the process on a panic in any thread, unless a reader of files is about to turn that panic into an error.
fn exit_on_panic(panic: &PanicHookInfo) {
    let becomes_an_error = repsim::is_catching_panics();
    if becomes_an_error {
        return;
    }
    let _ = writeln!(
        std::io::stderr(),
        "error: repsim has a bug, so it gives no result; please report this: {panic}"
    );
    std::process::exit(EXIT_FAILURE.into());
}

/// The error's text, with settings spelled as flags and without control characters.
fn printable_message(error: &Error) -> String {
    let message = error.spelled(repsim::as_flag);
    // A device's error may quote NVRTC's log, which has several lines. In any other error, a line break comes
    // from a name, such as a file's, and is replaced like any control character.
    match error.kind() {
        ErrorKind::Device => Vec::from_iter(message.lines().map(cli::printable)).join("\n"),
        _ => cli::printable(&message),
    }
}
