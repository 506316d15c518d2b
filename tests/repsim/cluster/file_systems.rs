//! The faults of cluster file systems, injected into the system calls by strace.

use std::process::Command;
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
        traced(
            &sandbox,
            "-e inject=fsync:error=EIO",
            &format!("{line} --device cpu"),
        )
        .expect(1, &["cannot write"]);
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
        traced(
            &sandbox,
            refusals,
            &format!("score zoo -m {measures} --device cpu --out out --extend"),
        )
        .expect(0, &[]);
    }
    assert_eq!(Results::load(sandbox.path("out")).unwrap().measures().len(), 2);
}

#[test]
#[ignore = "needs strace: run scripts/test"]
fn a_stale_handle_is_opened_again() {
    let sandbox = Sandbox::with_zoo(200, &[150, 5]);
    let flags = "zoo -m rsa --tile 64 --device cpu";
    sandbox.ok(&format!("score {flags} --out whole"));
    for (out, file, when) in [
        ("a", "zoo/net/layer.0.npy", "1+5"),
        ("b", "b/repsim-work/ranks-unit-0.spill", "1+5"),
        ("c", "c/repsim-work/prepare-0-2.part", "1+5"),
        ("d", "d/repsim-work/plan.json", "1"),
    ] {
        sandbox.ok(&format!("plan {flags} --out {out}"));
        let inject = format!(
            "-P {:?} -e inject=read:error=ESTALE:when={when}",
            sandbox.path(file)
        );
        if out == "a" {
            // A fingerprint takes 16 reads in a row.
            traced(
                &sandbox,
                &inject.replace("1+5", "1+23"),
                "work a --stage prepare --threads 1",
            )
            .expect(0, &[]);
        } else {
            sandbox.ok(&format!("work {out} --stage prepare"));
            traced(
                &sandbox,
                &inject,
                &format!("work {out} --stage score --threads 1"),
            )
            .expect(0, &[]);
        }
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
    let run = |out: &str, later: Duration| {
        let file = file.try_clone().unwrap();
        let change = move |event: &repsim::Event| {
            if matches!(event, repsim::Event::Progress { .. }) {
                file.set_modified(UNIX_EPOCH + later).unwrap();
            }
        };
        repsim::Run::new(&zoo)
            .out(sandbox.path(out))
            .on_event(change)
            .score()
    };
    run("coarse", Duration::from_secs(1_700_000_000)).unwrap();
    assert!(
        run("later", Duration::from_secs(1_700_000_009))
            .unwrap_err()
            .to_string()
            .contains("changed during the run")
    );
}

#[test]
#[ignore = "needs strace: run scripts/test"]
fn look_ups_grow_with_the_files() {
    let [few, many] = [100, 300].map(|files| {
        let sandbox = Sandbox::with_zoo(20, &vec![3; files]);
        traced(
            &sandbox,
            "-e trace=%stat,%lstat,%fstat,statx",
            "score zoo -m rsa,mutual-knn,svcca --device cpu --out out",
        )
        .expect(0, &[]);
        sandbox.text("calls").matches("stat").count()
    });
    assert!(few > 100 && many < 7 * few / 2, "{few} and {many}");
}

#[test]
#[ignore = "needs strace: run scripts/test"]
fn an_extension_that_is_killed_leaves_the_old_folder_or_the_new() {
    let sandbox = Sandbox::with_zoo(40, &[6, 5, 4, 3]);
    let larger = "score zoo -m cka,procrustes --permutations 2 --seed 1 --device cpu --extend";
    sandbox.ok(
        "score zoo --layers 'layer.[023]' -m procrustes --permutations 2 --seed 1 --device cpu --out old",
    );
    let copy = |to: &str| {
        assert!(
            Command::new("cp")
                .args(["-r", "old", to])
                .current_dir(sandbox.path(""))
                .status()
                .unwrap()
                .success()
        )
    };
    // All that a reader finds, with nothing of repsim's.
    let seen = |folder: &str| {
        let names = sandbox
            .list(folder)
            .into_iter()
            .filter(|name| name.ends_with(".npy") || name.ends_with(".csv"));
        Vec::from_iter(
            names.filter_map(|name| Some((std::fs::read(sandbox.path(folder).join(&name)).ok()?, name))),
        )
    };
    copy("new");
    let changes = "rename,renameat,renameat2,symlink,symlinkat,fsync,unlink,unlinkat,mkdir";
    traced(
        &sandbox,
        &format!("-e trace={changes}"),
        &format!("{larger} --out new"),
    )
    .expect(0, &[]);
    // strace counts each call apart, so a moment is a call and its number.
    let calls = sandbox.text("calls");
    let mut moments = Vec::new();
    for call in changes.split(',') {
        moments.extend((1..=calls.matches(&format!(" {call}(")).count()).map(|nth| (call, nth)));
    }
    let mut outcomes = [0, 0];
    for at in repsim_core::shuffled(1, 0, moments.len()).into_iter().take(50) {
        let (call, nth) = moments[at];
        let out = format!("killed-{at}");
        copy(&out);
        let killed = traced(
            &sandbox,
            &format!("-e inject={call}:signal=KILL:when={nth}"),
            &format!("{larger} --out {out}"),
        );
        assert_eq!(killed.code, None, "{call} {nth}");
        let is_new = Results::load(sandbox.path(&out)).unwrap().layers().len() == 4;
        assert_eq!(
            seen(&out),
            seen(if is_new { "new" } else { "old" }),
            "{call} {nth}"
        );
        outcomes[usize::from(is_new)] += 1;
        sandbox.ok(&format!("{larger} --out {out}"));
        assert_eq!(
            (seen(&out), sandbox.list(&out)),
            (seen("new"), sandbox.list("new")),
            "{call} {nth}"
        );
        assert!(!sandbox.path(&out).join("run.json").is_symlink());
    }
    assert!(
        outcomes[0] > 5 && outcomes[1] > 5 && outcomes[0] + outcomes[1] == 50,
        "{outcomes:?}"
    );
}
