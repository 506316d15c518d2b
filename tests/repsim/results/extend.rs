//! Folders that grow, and inputs that move.

use repsim::{Measure, Results, Run, Zoo};

use crate::support::*;

const INFERENCE: &str = "--bootstrap 12 --permutations 5 --device cpu";

/// Changes one value that lies between the blocks of a fingerprint.
fn edit_unseen(sandbox: &Sandbox, name: &str) {
    let mut bytes = std::fs::read(sandbox.path(name)).unwrap();
    assert!(bytes.len() > 100_000);
    bytes[5000] ^= 1;
    sandbox.write(name, bytes);
}

#[test]
fn old_scores_keep_their_bits_and_the_rest_agree_with_a_fresh_run() {
    let sandbox = Sandbox::with_zoo(60, &[8, 70, 5, 12, 9]);
    sandbox.write(
        "zoo/net/layer.3.npy",
        npy(ndarray::Array2::<f32>::zeros((60, 12)).view()),
    );
    for (out, against, kept) in [("all", "", &[1, 3, 4][..]), ("some", "--against zoo", &[1, 3, 4])] {
        let old = format!(
            "score zoo {against} --layers 'layer.[134]' -m procrustes,cka {INFERENCE} --tile 16 --out {out}"
        );
        sandbox.ok(&old);
        shell(&sandbox, &format!("cp -r {out} {out}-old"));
        let larger = format!("zoo {against} -m rsa,cka,procrustes {INFERENCE}");
        sandbox
            .run(&format!("score {larger} --out {out}"))
            .expect(2, &["give --extend"]);
        sandbox.ok(&format!("plan {larger} --out {out} --extend"));
        work(&sandbox, out, "prepare", &[1, 0], 2);
        work(&sandbox, out, "score", &[2, 0, 1], 3);
        sandbox.ok(&old);
        assert_eq!(sandbox.bits(out), sandbox.bits(&format!("{out}-old")));
        sandbox.ok(&format!("merge {out}"));

        let seed = serde_json::from_str::<serde_json::Value>(&sandbox.text(&format!("{out}-old/run.json")))
            .unwrap()["seed"]
            .clone();
        sandbox.ok(&format!("score {larger} --seed {seed} --out {out}-fresh"));
        assert_eq!(sandbox.list(out), sandbox.list(&format!("{out}-fresh")));
        assert_eq!(
            sandbox.text(&format!("{out}/layers.csv")),
            sandbox.text(&format!("{out}-fresh/layers.csv"))
        );
        for name in sandbox.bits(out).into_keys() {
            let [grown, fresh] = ["", "-fresh"].map(|end| sandbox.matrix(&format!("{out}{end}/{name}")));
            let errors = grown
                .iter()
                .zip(&fresh)
                .map(|(a, b)| if a.is_nan() && b.is_nan() { 0.0 } else { a - b });
            assert_within(errors, 1e-5, &name);
            if !(name.starts_with("rsa")
                || name.contains("models_")
                || name.contains("p_adjusted")
                || name.contains("resamples"))
            {
                for ((row, column), old) in sandbox.matrix(&format!("{out}-old/{name}")).indexed_iter() {
                    assert_eq!(
                        grown[(kept[row], kept[column])].to_bits(),
                        old.to_bits(),
                        "{name}"
                    );
                }
            }
        }
        assert!(
            sandbox
                .ok(&format!("score {larger} --out {out} --extend"))
                .stderr
                .contains("nothing to add")
        );
    }
}

#[test]
fn only_the_missing_work_is_planned() {
    let sandbox = Sandbox::with_zoo(40, &[20; 26]);
    let zoo = |glob: &str| {
        Zoo::builder()
            .files([sandbox.path("zoo")])
            .layers(glob)
            .layers("layer.{?,1?}")
            .open()
            .unwrap()
    };
    let fewer = zoo("layer.2[0-3]");
    let all = zoo("*");
    let flops = |measures: &[Measure], out: &str| {
        let run = Run::new(&all)
            .measures(measures.to_vec())
            .out(sandbox.path(out))
            .extend(true);
        (run.plan().unwrap().forecast().flops, run.score().unwrap()).0
    };
    Run::new(&fewer)
        .measures([Measure::Procrustes])
        .out(sandbox.path("grown"))
        .score()
        .unwrap();
    let opened = Results::load(sandbox.path("grown")).unwrap();
    let share = flops(&[Measure::Procrustes], "grown") / flops(&[Measure::Procrustes], "fresh");
    assert_within([share - 49.0 / 325.0], 1e-9, "the share of the pairs");
    assert_eq!(
        flops(&[Measure::Procrustes, Measure::Cka], "grown"),
        flops(&[Measure::Cka], "other")
    );
    assert!(
        opened
            .scores(Measure::Procrustes)
            .unwrap_err()
            .to_string()
            .contains("open them again")
    );
}

#[test]
fn other_options_and_other_contents_are_refused_by_name() {
    let sandbox = Sandbox::with_zoo(200, &[150, 20, 7]);
    sandbox.ok("score zoo --layers 'layer.[01]' -m cka,rsa --out out");
    let before = (sandbox.list("out"), sandbox.bits("out"));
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
    edit_unseen(&sandbox, "edited/net/layer.0.npy");
    sandbox
        .run("score edited -m cka,rsa --out out --extend")
        .expect(2, &["edited/net/layer.0.npy has changed"]);
    assert_eq!((sandbox.list("out"), sandbox.bits("out")), before);
    sandbox.ok("score renamed -m cka,rsa --out out --extend");
    assert!(sandbox.text("out/layers.csv").contains("2,renamed,layer.2"));
}

#[test]
fn a_run_goes_on_from_a_copy_of_its_inputs() {
    let sandbox = Sandbox::with_zoo(160, &[30, 170, 7, 64]);
    let moved = |to: &str| format!("{} --device cpu --out cut", SHARDED_ZOO.replacen("zoo", to, 1));
    sandbox.ok(&format!("score {SHARDED_ZOO} --device cpu --out whole"));
    sandbox.ok(&format!("plan {}", moved("zoo")));
    shell(
        &sandbox,
        "cp -r zoo edited && cp -r zoo project && cp -r zoo/net renamed && touch zoo/net/*",
    );
    edit_unseen(&sandbox, "edited/net/layer.1.npy");
    let refuse = |out: &str| {
        let line = format!("score {}", moved("edited").replace("cut", out));
        sandbox
            .run(&line)
            .expect(2, &["edited/net/layer.1.npy has changed"])
    };
    refuse("cut");
    work(&sandbox, "cut", "prepare", &[0, 1], 2);
    work(&sandbox, "cut", "score", &[0], 3);
    shell(&sandbox, "rm -r zoo");
    sandbox.run("work cut --stage score").expect(2, &["have moved"]);
    sandbox.ok(&format!("plan {}", moved("project")));
    work(&sandbox, "cut", "score", &[1], 3);
    sandbox.ok(&format!("score {}", moved("renamed")));
    assert_eq!(sandbox.bits("whole"), sandbox.bits("cut"));
    // `score` takes no hash of the files, so here those of the layers decide.
    refuse("whole");
    assert!(
        sandbox
            .ok(&format!("score {}", moved("project").replace("cut", "whole")))
            .stderr
            .contains("already finished")
    );
}

#[test]
fn a_damaged_matrix_does_not_load() {
    let sandbox = Sandbox::with_zoo(30, &[3, 4]);
    sandbox.ok("score zoo -m cka --out out");
    let mut bytes = std::fs::read(sandbox.path("out/cka.npy")).unwrap();
    bytes.iter_mut().rev().take(32).for_each(|byte| *byte = 0);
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
    // The ranks of five million samples take 150 TB.
    let header = repsim_io::npy::header(4, &[5_000_000, 2]);
    sandbox.write("tall/x.npy", &header);
    std::fs::File::options()
        .write(true)
        .open(sandbox.path("tall/x.npy"))
        .unwrap()
        .set_len(header.len() as u64 + 40_000_000)
        .unwrap();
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
