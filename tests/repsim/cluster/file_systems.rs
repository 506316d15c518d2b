//! The faults of cluster file systems, injected into the system calls by strace.

use std::time::{Duration, UNIX_EPOCH};

use repsim::Results;

use crate::support::*;

#[test]
#[ignore = "needs strace: run scripts/test"]
fn a_late_write_error_is_reported() {
    let sandbox = Sandbox::with_zoo(30, &[4, 5]);
    for (line, file) in [
        ("matrix gram zoo/net/layer.0.npy -o gram.npy", "gram.npy"),
        ("score zoo --out out", "out/run.json"),
    ] {
        let line = format!("{line} --device cpu");
        traced(&sandbox, "-e inject=fsync:error=EIO", &line).expect(1, &["cannot write"]);
        assert!(!sandbox.path(file).exists());
    }
}

#[test]
#[ignore = "needs strace: run scripts/test"]
fn results_need_no_hard_link() {
    let sandbox = Sandbox::with_zoo(30, &[4, 5]);
    let refusals = "-e inject=renameat2:error=EINVAL -e inject=link,linkat:error=EPERM";
    for measures in ["cka", "cka,rsa"] {
        sandbox.ok(&format!("plan zoo -m {measures} --device cpu --out out --extend"));
        let line = format!("score zoo -m {measures} --device cpu --out out --extend");
        traced(&sandbox, refusals, &line).expect(0, &[]);
    }
    assert_eq!(Results::load(sandbox.path("out")).unwrap().measures().len(), 2);
}

#[test]
#[ignore = "needs strace: run scripts/test"]
fn a_stale_handle_is_opened_again() {
    let sandbox = Sandbox::with_zoo(200, &[150, 5]);
    let flags = "zoo -m rsa --tile 64 --device cpu";
    sandbox.ok(&format!("score {flags} --out whole"));

    // `when` picks the reads that fail: "1+5" is the first, and every fifth from there.
    for (out, stage, file, when) in [
        // A fingerprint takes 16 reads in a row.
        ("a", "prepare", "zoo/net/layer.0.npy", "1+23"),
        ("b", "score", "b/repsim-work/ranks-unit-0.spill", "1+5"),
        ("c", "score", "c/repsim-work/prepare-0-2.part", "1+5"),
        ("d", "score", "d/repsim-work/plan.json", "1"),
    ] {
        sandbox.ok(&format!("plan {flags} --out {out}"));
        if stage == "score" {
            sandbox.ok(&format!("work {out} --stage prepare"));
        }

        let inject = format!(
            "-P {:?} -e inject=read:error=ESTALE:when={when}",
            sandbox.path(file)
        );
        let line = format!("work {out} --stage {stage} --threads 1");
        traced(&sandbox, &inject, &line).expect(0, &[]);
        assert!(sandbox.text("calls").contains("ESTALE"), "{file}");

        sandbox.ok(&format!("score {flags} --out {out}"));
        assert_eq!(sandbox.bits("whole"), sandbox.bits(out));
    }
}

#[test]
fn a_coarser_modification_time_is_the_same_time() {
    let sandbox = Sandbox::with_zoo(30, &[4, 5]);
    let file = std::fs::File::options()
        .write(true)
        .open(sandbox.path("zoo/net/layer.0.npy"))
        .unwrap();
    file.set_modified(UNIX_EPOCH + Duration::new(1_700_000_000, 123_456_789))
        .unwrap();
    let zoo = repsim::Zoo::open([sandbox.path("zoo")]).unwrap();

    // Scores the zoo, and sets the input's modification time once the run is under way.
    let score_while_time_changes = |out: &str, seconds: u64| {
        let file = file.try_clone().unwrap();
        let change_time = move |event: &repsim::Event| {
            if matches!(event, repsim::Event::Progress { .. }) {
                file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds))
                    .unwrap();
            }
        };
        repsim::Run::new(&zoo)
            .out(sandbox.path(out))
            .on_event(change_time)
            .score()
    };

    score_while_time_changes("coarse", 1_700_000_000).unwrap();
    let refusal = score_while_time_changes("later", 1_700_000_009).unwrap_err();
    assert!(refusal.to_string().contains("changed during the run"));
}

#[test]
#[ignore = "needs strace: run scripts/test"]
fn look_ups_grow_with_the_files() {
    let count_look_ups = |files: usize| {
        let sandbox = Sandbox::with_zoo(20, &vec![3; files]);
        traced(
            &sandbox,
            "-e trace=%stat,%lstat,%fstat,statx",
            "score zoo -m rsa,mutual-knn,svcca --device cpu --out out",
        )
        .expect(0, &[]);
        sandbox.text("calls").matches("stat").count()
    };
    let few = count_look_ups(100);
    let many = count_look_ups(300);
    assert!(few > 100 && many < 7 * few / 2, "{few} and {many}");
}

/// The system calls by which an extension changes its folder.
const FOLDER_CHANGES: &str = "rename,renameat,renameat2,symlink,symlinkat,fsync,unlink,unlinkat,mkdir";

/// The matrices and tables that another program can read in a result folder, as names and contents.
fn readable_results(sandbox: &Sandbox, folder: &str) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for name in sandbox.list(folder) {
        let is_result = name.ends_with(".npy") || name.ends_with(".csv");
        if is_result && let Ok(bytes) = std::fs::read(sandbox.path(folder).join(&name)) {
            files.push((name, bytes));
        }
    }
    files
}

/// Every moment in a trace at which the folder changes. strace counts each system call separately, so a moment is a
/// call's name and its number, from 1.
fn moments_of_change(trace: &str) -> Vec<(&'static str, usize)> {
    let mut moments = Vec::new();
    for call in FOLDER_CHANGES.split(',') {
        let count = trace.matches(&format!(" {call}(")).count();
        for nth in 1..=count {
            moments.push((call, nth));
        }
    }
    moments
}

#[test]
#[ignore = "needs strace: run scripts/test"]
fn an_extension_that_is_killed_leaves_the_old_folder_or_the_new() {
    let sandbox = Sandbox::with_zoo(40, &[6, 5, 4, 3]);
    let larger = "score zoo -m cka,procrustes --permutations 2 --seed 1 --device cpu --extend";
    sandbox.ok(
        "score zoo --layers 'layer.[023]' -m procrustes --permutations 2 --seed 1 --device cpu --out old",
    );

    // One whole extension shows the moments at which another can be killed.
    shell(&sandbox, "cp -r old new");
    let trace_changes = format!("-e trace={FOLDER_CHANGES}");
    traced(&sandbox, &trace_changes, &format!("{larger} --out new")).expect(0, &[]);
    let moments = moments_of_change(&sandbox.text("calls"));

    let mut left_old = 0;
    let mut left_new = 0;
    for index in repsim_core::shuffled(1, 0, moments.len()).into_iter().take(50) {
        let (call, nth) = moments[index];
        let out = format!("killed-{index}");
        let extend = format!("{larger} --out {out}");
        shell(&sandbox, &format!("cp -r old {out}"));
        let killed = traced(
            &sandbox,
            &format!("-e inject={call}:signal=KILL:when={nth}"),
            &extend,
        );
        assert_eq!(killed.code, None, "{call} {nth}");

        let is_new = Results::load(sandbox.path(&out)).unwrap().layers().len() == 4;
        let expected_folder = if is_new {
            left_new += 1;
            "new"
        } else {
            left_old += 1;
            "old"
        };
        assert_eq!(
            readable_results(&sandbox, &out),
            readable_results(&sandbox, expected_folder),
            "{call} {nth}"
        );

        // The same command finishes the extension, and leaves nothing of the killed one.
        sandbox.ok(&extend);
        assert_eq!(
            readable_results(&sandbox, &out),
            readable_results(&sandbox, "new"),
            "{call} {nth}"
        );
        assert_eq!(sandbox.list(&out), sandbox.list("new"), "{call} {nth}");
        assert!(!sandbox.path(&out).join("run.json").is_symlink());
    }
    assert!(left_old > 5 && left_new > 5, "{left_old} old and {left_new} new");
    assert_eq!(left_old + left_new, 50);
}
