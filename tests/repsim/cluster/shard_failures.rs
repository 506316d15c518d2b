//! What can go wrong between a plan and its merge. None of it may give a wrong number or lose work.

use std::fs::File;
use std::process::{Command, Stdio};

use crate::support::*;

/// A zoo, its results in `whole`, and a plan in `cut` whose prepare stage is done.
fn prepared() -> Sandbox {
    let sandbox = Sandbox::with_zoo(160, &[30, 170, 7, 64]);
    sandbox.ok(&format!("score {SHARDED_ZOO} --device cpu --out whole"));
    sandbox.ok(&format!("plan {SHARDED_ZOO} --device cpu --out cut"));
    sandbox
        .run("work cut --stage score --shard 0/3")
        .expect(1, &["prepare stage"]);
    work(&sandbox, "cut", "prepare", &[0, 1, 2], 3);
    sandbox
}

/// Asserts that `cut` merges to the bits of `whole`.
fn assert_merges(sandbox: &Sandbox) {
    sandbox.ok("merge cut");
    assert_eq!(sandbox.bits("whole"), sandbox.bits("cut"));
}

fn flip_a_bit(sandbox: &Sandbox, name: &str) {
    let mut bytes = std::fs::read(sandbox.path(name)).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    sandbox.write(name, bytes);
}

#[test]
fn a_missing_damaged_or_foreign_partial_names_its_shard() {
    let sandbox = prepared();
    sandbox.ok(&format!(
        "plan {SHARDED_ZOO} --device cpu --memory 1GiB --out other"
    ));
    work(&sandbox, "other", "prepare", &[0], 1);
    work(&sandbox, "other", "score", &[1], 3);
    let name = checkpoints(&sandbox, "other", "score").remove(0);
    let part = format!("cut/repsim-work/{name}");

    work(&sandbox, "cut", "score", &[0, 2], 3);
    sandbox
        .run("merge cut")
        .expect(1, &["Shards to run again, of 3: 1.", "--stage score --shard 1/3"]);
    assert!(sandbox.ok("status cut").stdout.contains("shards left, of 3: 1"));

    let foreign_part = std::fs::read(sandbox.path(&format!("other/repsim-work/{name}"))).unwrap();
    let damage = || flip_a_bit(&sandbox, &part);
    let empty = || sandbox.write(&part, "");
    let replace = || sandbox.write(&part, &foreign_part);
    let faults: [&dyn Fn(); 3] = [&damage, &empty, &replace];
    for fault in faults {
        work(&sandbox, "cut", "score", &[1], 3);
        assert!(checkpoints(&sandbox, "cut", "score").contains(&name));
        fault();
        sandbox
            .run("merge cut")
            .expect(1, &[&name, "damaged, or from another plan", "of 3: 1."]);
    }
    work(&sandbox, "cut", "score", &[1], 3);
    assert_merges(&sandbox);
}

#[test]
fn a_damaged_spill_is_made_again() {
    let sandbox = prepared();
    for name in ["ranks-unit-2.spill", "factor-1.spill"] {
        flip_a_bit(&sandbox, &format!("cut/repsim-work/{name}"));
    }
    for name in ["ranks-unit-2.spill", "factor-1.spill"] {
        sandbox
            .run("work cut --stage score")
            .expect(1, &[name, "run the prepare stage"]);
        sandbox.ok("work cut --stage prepare");
    }
    sandbox.ok("work cut --stage score");
    assert_merges(&sandbox);
}

#[test]
fn two_workers_on_one_shard_count_once() {
    let sandbox = prepared();
    let start_worker = |shard| {
        sandbox.start(&format!(
            "work cut --stage score --shard {shard}/2 --checkpoint-every 0"
        ))
    };
    let workers = [0, 0, 1, 1].map(start_worker);
    for worker in workers {
        Outcome::of(worker).expect(0, &[]);
    }
    assert_merges(&sandbox);
    sandbox.ok("work cut --stage score --shard 0/2");

    // Two whole runs into one folder.
    let line = format!("score {SHARDED_ZOO} --device cpu --checkpoint-every 0 --out twins");
    let twins = [sandbox.start(&line), sandbox.start(&line)];
    for twin in twins {
        Outcome::of(twin).expect(0, &[]);
    }
    assert_eq!(sandbox.bits("whole"), sandbox.bits("twins"));
}

#[test]
fn a_changed_input_stops_the_work_and_keeps_what_is_done() {
    let sandbox = prepared();
    work(&sandbox, "cut", "score", &[0], 2);
    let name = "zoo/net/layer.1.npy";
    let saved = sandbox.list("cut/repsim-work");
    std::fs::rename(sandbox.path(name), sandbox.path("original")).unwrap();
    let original_time = sandbox.path("original").metadata().unwrap().modified().unwrap();

    // The input is gone.
    sandbox
        .run("work cut --stage score")
        .expect(2, &["layer.1.npy", "no longer"]);

    // One bit has changed.
    std::fs::copy(sandbox.path("original"), sandbox.path(name)).unwrap();
    flip_a_bit(&sandbox, name);
    sandbox
        .run("work cut --stage score")
        .expect(2, &["layer.1.npy has changed", "plan again"]);

    // The values have changed, but the size and the modification time have not.
    sandbox.write(name, npy(single(&noise(9, 160, 170)).view()));
    let file = File::options().write(true).open(sandbox.path(name)).unwrap();
    file.set_modified(original_time).unwrap();
    sandbox
        .run(&format!("score {SHARDED_ZOO} --out cut"))
        .expect(2, &["layer.1.npy has changed", "another --out"]);
    sandbox
        .run(&format!("score {SHARDED_ZOO} --out whole"))
        .expect(2, &["layer.1.npy has changed"]);
    assert_eq!(sandbox.list("cut/repsim-work"), saved);

    std::fs::rename(sandbox.path("original"), sandbox.path(name)).unwrap();
    work(&sandbox, "cut", "score", &[1], 2);
    assert_merges(&sandbox);
}

#[test]
fn an_input_that_changes_during_the_run_gives_no_result() {
    let sandbox = Sandbox::with_zoo(2500, &[400, 400]);
    let child = sandbox
        .start("score zoo -m rsa-euclidean-pearson --tile 48 --device cpu --checkpoint-every 0.01 --out out");
    wait_until(|| !checkpoints(&sandbox, "out", "score").is_empty());
    signal(&child, libc::SIGSTOP);
    sandbox.write("zoo/net/layer.0.npy", npy(single(&noise(9, 2500, 400)).view()));
    signal(&child, libc::SIGCONT);
    Outcome::of(child).expect(2, &["layer.0.npy has changed during the run"]);
    assert_eq!(sandbox.list("out"), ["repsim-work"]);
}

#[test]
fn other_options_on_an_existing_folder_are_refused() {
    let sandbox = prepared();
    for out in ["cut", "whole"] {
        let before = sandbox.list(out);
        for (flags, word) in [
            ("-m rsa-cosine-pearson", "rsa-cosine-pearson here"),
            ("--precision f16", "precision"),
            ("--no-scale", "--no-scale"),
            ("--bootstrap 9", "no --bootstrap there"),
            ("--layers layer.1", "--layers layer.1 here"),
            ("--device cuda", "device"),
        ] {
            sandbox
                .run(&format!("score {SHARDED_ZOO} {flags} --out {out}"))
                .expect(2, &[word, "another --out"]);
        }
        assert_eq!(sandbox.list(out), before);
    }
    sandbox
        .run(&format!("work cut --stage score {}", memory_with_room(1)))
        .expect(2, &["too small for one tile", "give --memory"]);

    let record = sandbox.text("whole/run.json");
    sandbox.write(
        "whole/run.json",
        record.replace("\"format\": 3", "\"format\": 99"),
    );
    sandbox.run("status whole").expect(2, &["format 99", "newer"]);
}

/// A limit on file size fails writes as a full disk does, and needs no privilege.
#[test]
fn a_full_disk_loses_nothing() {
    let sandbox = prepared();
    let assert_fails_on_full_disk = |line: &str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("ulimit -f 1; exec \"$0\" {line}"), REPSIM_BINARY])
            .current_dir(sandbox.path(""))
            .stderr(Stdio::piped());
        Outcome::of(shell.spawn().unwrap()).expect(1, &["cannot write", "make room"]);
    };

    // Both stages have some work saved, and some left.
    work(&sandbox, "cut", "score", &[0], 9);
    std::fs::remove_file(sandbox.path("cut/repsim-work/ranks-unit-0.spill")).unwrap();
    for line in ["work cut --stage prepare", "work cut --stage score"] {
        let saved = sandbox.list("cut/repsim-work");
        assert_fails_on_full_disk(line);
        assert_eq!(sandbox.list("cut/repsim-work"), saved);
        sandbox.ok(line);
    }

    assert_fails_on_full_disk("merge cut");
    assert!(!sandbox.path("cut/run.json").exists());
    assert_merges(&sandbox);
}
