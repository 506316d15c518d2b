//! What becomes of a finished folder when its files, its inputs or its results change.

use crate::support::*;

#[test]
fn a_changed_record_is_refused() {
    let sandbox = Sandbox::with_zoo(30, &[4, 5, 6]);
    sandbox.ok("score zoo/net/layer.0.npy --against zoo --subjects -m rsa --out out");
    let record: serde_json::Value = serde_json::from_str(&sandbox.text("out/run.json")).unwrap();
    sandbox.write("out/run.json", record.to_string());
    sandbox.ok("rank out");

    for pointer in [
        "/noise_ceilings/rsa-cosine-spearman/0/0",
        "/health/0/top_row_share",
    ] {
        let mut changed = record.clone();
        *changed.pointer_mut(pointer).unwrap() = 0.999.into();
        sandbox.write("out/run.json", changed.to_string());
        for command in ["rank", "report", "status"] {
            sandbox
                .run(&format!("{command} out"))
                .expect(2, &["run.json", "its own checksum"]);
        }
    }
}

#[test]
fn a_damaged_table_of_layers_is_found_and_written_again() {
    let sandbox = Sandbox::with_zoo(30, &[4, 5, 6]);
    sandbox.ok("score zoo --against zoo --out new");
    shell(
        &sandbox,
        &format!("cp -r {:?} old", repository("tests/data/format-1")),
    );
    for (folder, table) in [
        ("new", "layers.csv"),
        ("new", "against.csv"),
        ("old", "layers.csv"),
    ] {
        let file = format!("{folder}/{table}");
        let whole = sandbox.text(&file);

        // The table is emptied, loses its last line, or is cut within that line.
        let last_line_start = whole.trim_end().rfind('\n').unwrap() + 1;
        for length in [0, last_line_start, whole.len() - 2] {
            sandbox.write(&file, &whole[..length]);
            sandbox
                .run(&format!("status {folder}"))
                .expect(2, &[table, "damaged", "repsim merge"]);
        }
        sandbox
            .run(&format!("merge {folder}"))
            .expect(2, &[table, "move it away"]);

        shell(&sandbox, &format!("rm {file}"));
        sandbox
            .run(&format!("status {folder}"))
            .expect(2, &[table, "missing"]);
        sandbox.ok(&format!("merge {folder}"));
        let status = sandbox.ok(&format!("status {folder}")).stdout;
        assert!(status.contains("finished"));
        if folder != "old" {
            assert_eq!(sandbox.text(&file), whole);
        }
    }
}

#[test]
fn an_extension_removes_the_old_report_and_nothing_else() {
    let sandbox = Sandbox::with_zoo(30, &[4, 5, 6]);
    shell(&sandbox, "cp -r zoo/net zoo/twin");
    let line = "score zoo --against zoo --out out";
    sandbox.ok(&format!("{line} -m cka"));
    assert!(sandbox.ok("report out").stdout.lines().count() > 5);

    // The user keeps two copies of a figure, and replaces another figure.
    shell(
        &sandbox,
        "cp out/cka.svg out/figure-2.svg && cp out/cka.svg out/cka.ranking.paper.svg && echo mine > out/cka.depth.svg",
    );
    let figures = || {
        let mut names = sandbox.list("out");
        names.retain(|name| name.ends_with(".svg") || name.ends_with(".html"));
        names
    };

    let before = figures();
    sandbox.ok(&format!("{line} -m cka --extend"));
    assert_eq!(figures(), before);
    sandbox
        .run(&format!("{line} -m cka,rsa --extend"))
        .expect(0, &["`repsim report` makes the new one"]);
    assert_eq!(
        figures(),
        ["cka.depth.svg", "cka.ranking.paper.svg", "figure-2.svg"]
    );
}

#[test]
fn changed_folds_are_refused_with_what_has_changed() {
    let sandbox = Sandbox::with_zoo(30, &[4, 5]);
    sandbox.write("folds.txt", lines((0..30).map(|row| row / 10)));
    sandbox.ok("score zoo -m ridge --folds folds.txt --out out");
    sandbox.write("folds.txt", lines((0..30).map(|row| row / 15)));
    sandbox
        .run("score zoo -m ridge --folds folds.txt --out out")
        .expect(2, &["--folds divide", "from sample 11 on"]);
    sandbox
        .run("score zoo -m ridge --folds 3 --out out")
        .expect(2, &["--folds has 30 labels there, and 3 folds here"]);
}

#[test]
fn a_copy_is_the_closest_model_and_dead_units_raise_no_warning() {
    let sandbox = Sandbox::new();
    for seed in 0..3 {
        let mut layer = noise(seed, 60, 12);
        layer.column_mut(2).fill(0.0);
        for model in ["copy", "model"] {
            sandbox.write(&format!("zoo/{model}/layer.{seed}.npy"), npy(layer.view()));
        }
    }
    let printed = sandbox.ok("score zoo --out out");
    assert!(
        printed.stdout.contains("1.000") && !printed.stderr.contains("warning"),
        "{printed:?}"
    );
    assert!(sandbox.text("out/layers.csv").contains(",ok,false,1,0,"));
    sandbox.ok("report out");
    assert!(sandbox.text("out/cka-debiased.models.svg").contains("best match"));
}
