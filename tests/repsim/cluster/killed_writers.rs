//! A writer that is killed leaves no temporary file for good.

use crate::support::*;

const WRITE_MATRIX: &str = "matrix gram zoo/net/layer.0.npy --device cpu --out files/gram.npy";

/// The commands that write a single file.
const WRITERS: [&str; 3] = [
    WRITE_MATRIX,
    "report results --out files/report.html",
    "export results --out files/scores.csv",
];

/// A sandbox with a finished run in `results`, and with a file of the user's in `files`.
fn with_results() -> Sandbox {
    let sandbox = Sandbox::with_zoo(30, &[4, 5]);
    sandbox.ok("score zoo --device cpu --out results");
    sandbox.write("files/notes.tmp", "");
    sandbox
}

/// The number of hidden files in `files`. A writer's temporary file is hidden.
fn count_hidden(sandbox: &Sandbox) -> usize {
    sandbox
        .list("files")
        .iter()
        .filter(|name| name.starts_with('.'))
        .count()
}

#[test]
#[ignore = "needs strace: run scripts/test"]
fn a_writer_that_is_killed_leaves_nothing() {
    let sandbox = with_results();
    for line in WRITERS {
        assert_eq!(traced(&sandbox, "-e inject=fsync:signal=KILL", line).code, None);
        assert_eq!(sandbox.list("files"), ["notes.tmp"], "{line}");
    }
}

#[test]
#[ignore = "needs strace: run scripts/test"]
fn the_next_writer_clears_what_had_a_name() {
    let kill = "-e inject=rename,renameat,renameat2:signal=KILL";
    let without_links = format!("{kill} -e inject=linkat:error=EPERM");
    let sandbox = with_results();
    for line in WRITERS {
        sandbox.ok(line);
        for faults in [kill, &without_links] {
            assert_eq!(traced(&sandbox, faults, line).code, None);
            assert_eq!(count_hidden(&sandbox), 1, "{line}");
            sandbox.ok(line);
            assert_eq!(count_hidden(&sandbox), 0, "{line}");
        }
    }
    assert!(sandbox.path("files/notes.tmp").exists());
}

#[test]
#[ignore = "needs strace: run scripts/test"]
fn a_file_needs_no_unnamed_draft_no_link_and_no_lock() {
    let sandbox = with_results();
    sandbox.ok(WRITE_MATRIX);
    let expected = sandbox.matrix("files/gram.npy");
    for faults in [
        "-P files -e inject=open,openat:error=EOPNOTSUPP:when=1",
        "-e inject=linkat:error=EPERM",
        "-e inject=linkat:error=EPERM -e inject=flock:error=ENOLCK",
    ] {
        sandbox.write("files/gram.npy", "");
        traced(&sandbox, faults, WRITE_MATRIX).expect(0, &[]);

        let calls = sandbox.text("calls");
        let is_failed_write = |call: &str| call.contains("INJECTED") && !call.contains("O_RDONLY");
        assert!(calls.lines().any(is_failed_write), "{faults}");
        assert_eq!(sandbox.matrix("files/gram.npy"), expected);
        assert_eq!(count_hidden(&sandbox), 0, "{faults}");
    }
}
