//! Folders that grow, and inputs that move.

use repsim::{Measure, Results, Run, Zoo};

use crate::support::*;

const INFERENCE: &str = "--bootstrap 12 --permutations 5 --device cpu";

/// Changes one value that lies between the blocks of a fingerprint.
fn edit_between_fingerprint_blocks(sandbox: &Sandbox, name: &str) {
    let mut bytes = std::fs::read(sandbox.path(name)).unwrap();
    assert!(bytes.len() > 100_000);
    bytes[5000] ^= 1;
    sandbox.write(name, bytes);
}

#[test]
fn old_scores_keep_their_bits_and_the_rest_agree_with_a_fresh_run() {
    let sandbox = Sandbox::with_zoo(60, &[8, 70, 5, 12, 9]);
    let constant = ndarray::Array2::<f32>::zeros((60, 12));
    sandbox.write("zoo/net/layer.3.npy", npy(constant.view()));

    for (out, against) in [("all", ""), ("some", "--against zoo")] {
        let old_folder = format!("{out}-old");
        let fresh_folder = format!("{out}-fresh");
        let old_line = format!(
            "score zoo {against} --layers 'layer.[134]' -m procrustes,cka {INFERENCE} --tile 16 --out {out}"
        );
        sandbox.ok(&old_line);
        shell(&sandbox, &format!("cp -r {out} {old_folder}"));

        // The folder gains two layers and a measure. It keeps its old results until the merge.
        let larger = format!("zoo {against} -m rsa,cka,procrustes {INFERENCE}");
        sandbox
            .run(&format!("score {larger} --out {out}"))
            .expect(2, &["give --extend"]);
        sandbox.ok(&format!("plan {larger} --out {out} --extend"));
        work(&sandbox, out, "prepare", &[1, 0], 2);
        work(&sandbox, out, "score", &[2, 0, 1], 3);
        sandbox.ok(&old_line);
        assert_eq!(sandbox.bits(out), sandbox.bits(&old_folder));
        sandbox.ok(&format!("merge {out}"));

        // A fresh run, with the seed that the old run drew.
        let old_record = sandbox.text(&format!("{old_folder}/run.json"));
        let old_record: serde_json::Value = serde_json::from_str(&old_record).unwrap();
        let seed = &old_record["seed"];
        sandbox.ok(&format!("score {larger} --seed {seed} --out {fresh_folder}"));

        assert_folders_agree(&sandbox, out, &fresh_folder);
        assert_old_bits_are_kept(&sandbox, out, &old_folder, &[1, 3, 4]);
        let repeated = sandbox.ok(&format!("score {larger} --out {out} --extend"));
        assert!(repeated.stderr.contains("nothing to add"));
    }
}

/// Asserts that two result folders have the same files and layers, and the same scores within rounding.
fn assert_folders_agree(sandbox: &Sandbox, grown_folder: &str, fresh_folder: &str) {
    assert_eq!(sandbox.list(grown_folder), sandbox.list(fresh_folder));
    assert_eq!(
        sandbox.text(&format!("{grown_folder}/layers.csv")),
        sandbox.text(&format!("{fresh_folder}/layers.csv"))
    );

    for name in sandbox.bits(grown_folder).into_keys() {
        let grown = sandbox.matrix(&format!("{grown_folder}/{name}"));
        let fresh = sandbox.matrix(&format!("{fresh_folder}/{name}"));
        let errors = grown
            .iter()
            .zip(&fresh)
            .map(|(a, b)| if a.is_nan() && b.is_nan() { 0.0 } else { a - b });
        assert_within(errors, 1e-5, &name);
    }
}

/// Asserts that each old pair of layers has its old bits. `new_indices` gives each old layer's index in the grown folder.
fn assert_old_bits_are_kept(sandbox: &Sandbox, grown_folder: &str, old_folder: &str, new_indices: &[usize]) {
    for name in sandbox.bits(grown_folder).into_keys() {
        let is_new_measure = name.starts_with("rsa");
        let spans_pairs =
            name.contains("models_") || name.contains("p_adjusted") || name.contains("resamples");
        if is_new_measure || spans_pairs {
            continue;
        }

        let grown = sandbox.matrix(&format!("{grown_folder}/{name}"));
        let old = sandbox.matrix(&format!("{old_folder}/{name}"));
        for ((row, column), old_value) in old.indexed_iter() {
            let grown_value = grown[(new_indices[row], new_indices[column])];
            assert_eq!(grown_value.to_bits(), old_value.to_bits(), "{name}");
        }
    }
}

#[test]
fn only_the_missing_work_is_planned() {
    let sandbox = Sandbox::with_zoo(40, &[20; 26]);
    // The first 20 layers, and those that `glob` adds.
    let zoo = |glob: &str| {
        Zoo::builder()
            .files([sandbox.path("zoo")])
            .layers(glob)
            .layers("layer.{?,1?}")
            .open()
            .unwrap()
    };
    let old_zoo = zoo("layer.2[0-3]");
    let whole_zoo = zoo("*");

    // Extends a folder to the whole zoo, and returns the work that its plan forecast.
    let extend = |measures: &[Measure], out: &str| {
        let run = Run::new(&whole_zoo)
            .measures(measures.to_vec())
            .out(sandbox.path(out))
            .extend(true);
        let flops = run.plan().unwrap().forecast().flops;
        run.score().unwrap();
        flops
    };
    Run::new(&old_zoo)
        .measures([Measure::Procrustes])
        .out(sandbox.path("grown"))
        .score()
        .unwrap();
    let opened_before = Results::load(sandbox.path("grown")).unwrap();

    // 26 layers have 325 pairs, and the old 24 have all but 49 of them.
    let flops_of_new_layers = extend(&[Measure::Procrustes], "grown");
    let flops_of_all_layers = extend(&[Measure::Procrustes], "fresh");
    let share = flops_of_new_layers / flops_of_all_layers;
    assert_within([share - 49.0 / 325.0], 1e-9, "the share of the pairs");

    let flops_of_new_measure = extend(&[Measure::Procrustes, Measure::Cka], "grown");
    let flops_of_cka_alone = extend(&[Measure::Cka], "other");
    assert_eq!(flops_of_new_measure, flops_of_cka_alone);

    let refusal = opened_before.scores(Measure::Procrustes).unwrap_err();
    assert!(refusal.to_string().contains("open them again"));
}

#[test]
fn other_options_and_other_contents_are_refused_by_name() {
    let sandbox = Sandbox::with_zoo(200, &[150, 20, 7]);
    sandbox.ok("score zoo --layers 'layer.[01]' -m cka,rsa --out out");
    let names_before = sandbox.list("out");
    let bits_before = sandbox.bits("out");

    for (flags, words) in [
        ("-m cka,rsa --precision f16", "--precision f32 there"),
        ("-m cka,rsa --bootstrap 9", "no --bootstrap there"),
        ("-m cka,rsa --standardize", "--standardize here"),
        ("-m cka,rsa --against zoo", "--against"),
        ("-m cka", "rsa-cosine-spearman"),
        ("-m cka,rsa --layers 'layer.[12]'", "net/layer.0 is no longer"),
    ] {
        sandbox
            .run(&format!("score zoo {flags} --out out --extend"))
            .expect(2, &["cannot be extended", words]);
    }

    shell(&sandbox, "cp -r zoo edited && cp -r zoo/net renamed");
    edit_between_fingerprint_blocks(&sandbox, "edited/net/layer.0.npy");
    sandbox
        .run("score edited -m cka,rsa --out out --extend")
        .expect(2, &["edited/net/layer.0.npy has changed"]);
    assert_eq!(sandbox.list("out"), names_before);
    assert_eq!(sandbox.bits("out"), bits_before);

    sandbox.ok("score renamed -m cka,rsa --out out --extend");
    assert!(sandbox.text("out/layers.csv").contains("2,renamed,layer.2"));
}

#[test]
fn a_run_goes_on_from_a_copy_of_its_inputs() {
    let sandbox = Sandbox::with_zoo(160, &[30, 170, 7, 64]);
    let arguments = |inputs: &str, out: &str| {
        format!(
            "{} --device cpu --out {out}",
            SHARDED_ZOO.replacen("zoo", inputs, 1)
        )
    };
    sandbox.ok(&format!("score {}", arguments("zoo", "whole")));
    sandbox.ok(&format!("plan {}", arguments("zoo", "cut")));

    // Three copies of the inputs, of which one is edited.
    shell(
        &sandbox,
        "cp -r zoo edited && cp -r zoo project && cp -r zoo/net renamed && touch zoo/net/*",
    );
    edit_between_fingerprint_blocks(&sandbox, "edited/net/layer.1.npy");
    let assert_edited_copy_is_refused = |out: &str| {
        let line = format!("score {}", arguments("edited", out));
        sandbox
            .run(&line)
            .expect(2, &["edited/net/layer.1.npy has changed"]);
    };
    assert_edited_copy_is_refused("cut");

    // Each of three shards is scored from another place.
    work(&sandbox, "cut", "prepare", &[0, 1], 2);
    work(&sandbox, "cut", "score", &[0], 3);
    shell(&sandbox, "rm -r zoo");
    sandbox.run("work cut --stage score").expect(2, &["have moved"]);
    sandbox.ok(&format!("plan {}", arguments("project", "cut")));
    work(&sandbox, "cut", "score", &[1], 3);
    sandbox.ok(&format!("score {}", arguments("renamed", "cut")));
    assert_eq!(sandbox.bits("whole"), sandbox.bits("cut"));

    // Unlike `plan`, `score` does not hash whole files, so for its folder the hashes of the layers decide.
    assert_edited_copy_is_refused("whole");
    let repeated = sandbox.ok(&format!("score {}", arguments("project", "whole")));
    assert!(repeated.stderr.contains("already finished"));
}

#[test]
fn a_damaged_matrix_does_not_load() {
    let sandbox = Sandbox::with_zoo(30, &[3, 4]);
    sandbox.ok("score zoo -m cka --out out");
    let mut bytes = std::fs::read(sandbox.path("out/cka.npy")).unwrap();
    let scores_start = bytes.len() - 2 * 2 * size_of::<f64>();
    bytes[scores_start..].fill(0);
    sandbox.write("out/cka.npy", bytes);
    for line in [
        "export out",
        "report out",
        "status out",
        "score zoo -m cka,rsa --out out --extend",
    ] {
        sandbox.run(line).expect(2, &["cka.npy", "damaged"]);
    }
    assert!(Results::load(sandbox.path("out")).is_err());
}

#[test]
fn a_plan_counts_what_is_unpacked_and_warns_of_a_full_disk() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "zoo/tokens.npy",
        npy(ndarray::Array3::<f32>::ones((64, 3, 512)).view()),
    );
    assert!(!sandbox.ok("plan zoo --out flat").stdout.contains("temporary"));
    let pooled = sandbox.ok("plan zoo --pool mean --out pooled").stdout;
    assert!(pooled.contains("temporary folder: up to 256.0 KiB"), "{pooled}");

    // The ranks of five million samples take 150 TB. The input is a sparse file.
    let header = repsim_io::npy::header(4, &[5_000_000, 2]);
    sandbox.write("tall/x.npy", &header);
    let file = std::fs::File::options()
        .write(true)
        .open(sandbox.path("tall/x.npy"))
        .unwrap();
    file.set_len(header.len() as u64 + 40_000_000).unwrap();
    sandbox
        .run("plan tall -m rsa --tile 60000 --memory 1TiB --device cpu --out large")
        .expect(0, &["warning: large: the run may need", "is free"]);
}

#[test]
fn a_folder_gains_measures_with_their_own_options() {
    let sandbox = Sandbox::with_zoo(50, &[6, 45, 9]);
    let flags = format!(
        "zoo --against zoo -m cka,{} --neighbors 4 --folds 3 --per-target --device cpu",
        RIDGE_NEIGHBOUR_AND_SHAPE_MEASURES.join(",")
    );
    sandbox.ok("score zoo --against zoo --layers 'layer.[02]' -m cka --out grown");
    sandbox.ok(&format!(
        "score {flags} --layers 'layer.[02]' --out grown --extend"
    ));
    sandbox.ok(&format!("score {flags} --out grown --extend"));
    sandbox.ok(&format!("score {flags} --out fresh"));
    assert_eq!(sandbox.list("grown"), sandbox.list("fresh"));
    for name in sandbox.bits("fresh").into_keys() {
        assert_within(
            sandbox.matrix(&format!("fresh/{name}")) - sandbox.matrix(&format!("grown/{name}")),
            1e-6,
            name,
        );
    }
}
