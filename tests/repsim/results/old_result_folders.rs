//! Result folders of formats 1 and 2, as the last commit that wrote each left them.

use repsim::{By, Measure, Results, Rule};

use crate::support::*;

const FLAGS: &str =
    "zoo --against IT.npy --rdm against --subjects --bootstrap 20 --permutations 9 --seed 1 --device cpu";

/// A sandbox of format 1: the inputs, their `results`, an unfinished plan of the same run in `planned`, and an
/// unfinished plan with folds in `by-folds`.
fn old_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    shell(
        &sandbox,
        &format!("cp -r {:?}/. .", repository("tests/data/format-1-last")),
    );
    sandbox
}

#[test]
fn a_folder_with_subjects_is_ranked_and_reported_as_it_was() {
    let sandbox = old_sandbox();
    let before = sandbox.text("results/run.json");
    let ranked: serde_json::Value = serde_json::from_str(&sandbox.ok("rank results --json").stdout).unwrap();
    let expected: serde_json::Value = serde_json::from_str(&sandbox.text("rank.json")).unwrap();
    for figure in [
        "subjects",
        "noise_ceiling/upper",
        "models/0/model",
        "models/0/mean",
        "models/1/sem",
        "models/0/held_out_mean",
    ] {
        let pointer = format!("/rsa-cosine-spearman/IT/{figure}");
        assert_eq!(
            ranked.pointer(&pointer).unwrap(),
            expected.pointer(&pointer).unwrap(),
            "{figure}"
        );
    }

    let ranking = &ranked["rsa-cosine-spearman"]["IT"];
    let comparison = &ranking["comparisons"][0];
    let old_comparison = &expected["rsa-cosine-spearman"]["IT"]["comparisons"][0];
    assert!(comparison["p_adjusted"].as_f64() <= old_comparison["p_strict"].as_f64());
    assert!(comparison["p"].is_f64());
    assert!(ranking["models"][1]["p_chance"].is_f64());

    sandbox.ok("report results");
    assert_eq!(sandbox.text("results/run.json"), before);

    let results = Results::load(sandbox.path("results")).unwrap();
    assert_eq!(results.manifest().arrays[0].name, "a");
    results.save(sandbox.path("copy")).unwrap();
    assert!(sandbox.bits("copy") == sandbox.bits("results"));
    let record = sandbox.text("copy/run.json");
    assert!(record.contains("\"format\": 3"));

    sandbox.write(
        "copy/run.json",
        record.replacen("\"format\": 3", "\"format\": 4", 1),
    );
    sandbox.run("rank copy").expect(2, &["format 4", "newer"]);
}

#[test]
fn an_extension_adds_the_resamples_that_an_earlier_folder_lacks() {
    let sandbox = old_sandbox();
    shell(
        &sandbox,
        &format!("cp -r {:?} format-2", repository("tests/data/format-2")),
    );
    sandbox.ok(&format!("score {FLAGS} -m rsa --out fresh"));
    let load = |folder: &str| Results::load(sandbox.path(folder)).unwrap();
    let p_value = |folder| {
        let rankings = load(folder).rank(Measure::RSA, By::Model).unwrap();
        rankings[0].comparisons[0].p
    };

    for folder in ["results", "format-2"] {
        let summary = |rule| load(folder).summary(Measure::RSA, rule).unwrap();

        // Without resamples, the folder has only the intervals that it stored.
        let stored = sandbox.matrix(&format!("{folder}/rsa-cosine-spearman.models_ci.npy"));
        assert_eq!(
            summary(Rule::Last).intervals.unwrap()[(1, 0)],
            [stored[(1, 4)], stored[(1, 5)]]
        );
        assert!(summary(Rule::Max).intervals.is_none() && summary(Rule::Best).chances.is_none());
        assert_within([p_value(folder) - p_value("fresh")], 1e-5, folder);
        sandbox
            .run(&format!("rank {folder} --over both"))
            .expect(2, &["did not keep", "--extend"]);

        sandbox.ok(&format!("score {FLAGS} -m rsa --out {folder} --extend"));
        assert_eq!(
            sandbox.ok(&format!("rank {folder} --over both")).stdout,
            sandbox.ok("rank fresh --over both").stdout
        );
        assert!(summary(Rule::Max).intervals.is_some() && summary(Rule::Best).chances.is_some());
    }
}

#[test]
fn a_folder_grows_though_its_models_now_have_longer_names() {
    let sandbox = old_sandbox();
    let before = sandbox.matrix("results/rsa-cosine-spearman.npy");
    let models = || {
        let results = Results::load(sandbox.path("results")).unwrap();
        Vec::from_iter(results.layers().iter().step_by(2).map(|name| name.model.clone()))
    };
    assert_eq!(models(), ["step1", "step2"]);

    shell(&sandbox, "cp -r zoo/seed0/step1 zoo/seed1/step1");
    sandbox.ok(&format!(
        "score {FLAGS} -m rsa,rsa-cosine-pearson --out results --extend"
    ));
    sandbox.ok(&format!("score {FLAGS} -m rsa,rsa-cosine-pearson --out fresh"));
    assert_eq!(models(), ["seed0/step1", "seed1/step1", "seed1/step2"]);
    let grown = sandbox.matrix("results/rsa-cosine-spearman.npy");
    assert_eq!(grown.select(ndarray::Axis(0), &[0, 1, 4, 5]), before);
    for name in sandbox.bits("fresh").into_keys() {
        assert_within(
            sandbox.matrix(&format!("results/{name}")) - sandbox.matrix(&format!("fresh/{name}")),
            1e-5,
            name,
        );
    }
}

#[test]
fn an_unfinished_plan_goes_on_unless_its_method_has_changed() {
    let sandbox = old_sandbox();
    assert!(sandbox.ok("status planned").stdout.contains("score"));
    sandbox.ok(&format!("score {FLAGS} -m rsa --out planned"));

    let finished = sandbox.bits("planned");
    assert!(finished.contains_key("rsa-cosine-spearman.resamples.npy"));
    for name in sandbox.bits("results").into_keys() {
        let planned = sandbox.matrix(&format!("planned/{name}"));
        let old = sandbox.matrix(&format!("results/{name}"));
        // A summary has columns for more rules than format 1 had. They come after the old columns.
        assert_within(&planned.slice(ndarray::s![.., ..old.ncols()]) - &old, 1e-6, name);
    }
    sandbox
        .run("score zoo -m ridge --folds runs.txt --device cpu --out by-folds")
        .expect(2, &["--folds", "another way"]);
}

#[test]
fn a_folder_of_format_1_opens_whole() {
    let sandbox = Sandbox::new();
    let folder = repository("tests/data/format-1");
    for file in folder.read_dir().unwrap().flatten() {
        sandbox.write(
            &format!("old/{}", file.file_name().display()),
            std::fs::read(file.path()).unwrap(),
        );
    }
    assert!(sandbox.ok("status old").stdout.starts_with("finished"));
    assert!(sandbox.ok("merge old").stderr.contains("no variance"));
    sandbox.ok("report old");
    let exported = sandbox.ok("export old").stdout;
    for measure in ["cka", "rsa-cosine-spearman"] {
        let [score, low, high, std] = ["", ".ci_low", ".ci_high", ".std"]
            .map(|part| sandbox.matrix(&format!("old/{measure}{part}.npy"))[(2, 0)]);
        assert!(
            exported.contains(&format!("\n{measure},net,c,other,y,{score},,{low},{high},{std}")),
            "{exported}"
        );
    }
    assert!(exported.contains("\ncka,net,b,other,y,,no variance,,,"));
}

#[test]
fn a_folder_of_the_first_release_grows() {
    let sandbox = Sandbox::new();
    let data = repository("tests/data/format-1-grown");
    let flags = "-m cka,procrustes,rsa --bootstrap 20 --device cpu";
    shell(
        &sandbox,
        &format!("cp -r {0:?}/zoo zoo && cp -r {0:?}/results out", data),
    );
    sandbox.write("zoo/net/aa.npy", npy(noise(1, 30, 4).view()));
    sandbox.ok(&format!("score zoo {flags} --out out --extend"));
    sandbox.ok(&format!("score zoo {flags} --seed 1 --out fresh"));
    for name in sandbox.bits("out").into_keys() {
        let grown = sandbox.matrix(&format!("out/{name}"));
        assert_within(&grown - sandbox.matrix(&format!("fresh/{name}")), 1e-5, &name);

        // The new layer lies between the two old ones.
        let has_old_score =
            !(name.starts_with("rsa") || name.contains("models_ci") || name.contains("resamples"));
        if has_old_score {
            let old = read_layer(&data.join("results").join(&name));
            assert_eq!(grown[(0, 2)], old[(0, 1)], "{name}");
        }
    }
}
