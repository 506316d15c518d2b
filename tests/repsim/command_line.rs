//! What the command reads, writes and prints in ordinary runs, and how it exits.

use half::{bf16, f16};
use ndarray::Array2;
use repsim::Measure;
use repsim_cpu::reference;
use serde_json::Value;

use crate::support::*;

#[test]
fn the_first_command_writes_a_folder_and_a_summary() {
    let sandbox = Sandbox::new();
    let line = format!(
        "score {:?} -m cka,cka-debiased,rsa --out results --device cpu",
        repository("examples/zoo")
    );
    let outcome = sandbox.run(&line).expect(
        0,
        &["distilgpt2: 7 layers from layer.0 to layer.6, each 256 × 768"],
    );
    assert_eq!(
        sandbox.list("results"),
        [
            "cka-debiased.npy",
            "cka.npy",
            "layers.csv",
            "rsa-cosine-spearman.npy",
            "run.json"
        ]
    );
    let layers = sandbox.text("results/layers.csv");
    let last_layer = layers.lines().nth(21).unwrap();
    assert!(last_layer.starts_with("20,distilgpt2,layer.6,256,768,ok"));

    // The summary of the first model against the third is the mean of each layer's best match.
    let block = sandbox
        .matrix("results/cka.npy")
        .slice_move(ndarray::s![..7, 14..]);
    let best_matches = block.fold_axis(ndarray::Axis(1), 0.0, |best, score| score.max(*best));
    let mean = best_matches.mean().unwrap();
    let first_model = outcome.stdout.lines().nth(2).unwrap();
    assert!(first_model.ends_with(&format!("{mean:.3}")), "{}", outcome.stdout);
    assert!(!outcome.stderr.contains(['\x1b', '\r']));

    let record: Value = serde_json::from_str(&sandbox.text("results/run.json")).unwrap();
    assert_eq!(record["format"], 3);
    assert_eq!(record["fingerprints"].as_array().unwrap().len(), 3);
    let version = record["version"].as_str().unwrap();
    assert_eq!(sandbox.ok("--version").stdout.trim(), format!("repsim {version}"));

    let quiet = sandbox.ok(&format!("{line} --quiet"));
    assert_eq!(quiet.stdout, outcome.stdout);
    assert!(quiet.stderr.lines().all(|line| line.starts_with("warning: ")));
}

#[test]
fn every_dtype_and_rank_is_read() {
    let sandbox = Sandbox::new();
    // Small whole numbers, which every type holds exactly.
    let x = (noise(1, 30, 12) * 8.0).round();
    let halves = x.mapv(f16::from_f64);
    let bfloats = x.mapv(bf16::from_f64);
    let singles = single(&x);
    let bfloat_bytes = bytemuck::cast_slice(bfloats.as_slice().unwrap());
    let double_bytes = bytemuck::cast_slice(x.as_slice().unwrap());
    sandbox.write(
        "zoo/arrays/half.npy",
        npy(halves.view().into_shape_with_order((30, 2, 3, 2)).unwrap()),
    );
    sandbox.write("zoo/arrays/single.NPY", npy(singles.view()));
    sandbox.write(
        "zoo/arrays/double.npy",
        npy(x.view().into_shape_with_order((30, 4, 3)).unwrap()),
    );
    sandbox.write(
        "zoo/named.safetensors",
        safetensors(&[
            ("labels", "I64", &[30], &[0; 240]),
            ("brain", "BF16", &[30, 3, 4], bfloat_bytes),
            ("double", "F64", &[30, 12], double_bytes),
        ]),
    );

    let y = &x + 8.0 * noise(2, 30, 12);
    sandbox.write("y.npy", npy(y.view()));
    sandbox
        .run("score zoo --against y.npy -m cka --precision f64 --device cpu --out out")
        .expect(0, &[":labels: "]);
    let scores = sandbox.matrix("out/cka.npy");
    assert_eq!(scores.dim(), (5, 1));
    assert_within(
        scores - reference::score(Measure::Cka, x.view(), y.view()),
        1e-10,
        "every layer",
    );
    let table = sandbox.text("out/against.csv");
    assert!(table.lines().nth(1).unwrap().contains(",y,30,12,ok"));
}

#[test]
fn layers_are_named_ordered_and_selected() {
    let sandbox = Sandbox::new();
    for name in [
        "a/net/layer.10",
        "a/net/layer.2",
        "a/net/head",
        "b/net/layer.1",
        "=x/a,\"b",
        "b/only/fc",
    ] {
        sandbox.write(&format!("zoo/{name}.npy"), npy(noise(1, 9, 3).view()));
    }

    let names = |flags: &str, out: &str| -> Vec<String> {
        sandbox.ok(&format!("score zoo {flags} --device cpu --out zoo/{out}"));
        let rows = csv::Reader::from_path(sandbox.path(&format!("zoo/{out}/layers.csv")))
            .unwrap()
            .into_records();
        rows.map(Result::unwrap)
            .map(|row| format!("{}|{}", &row[1], &row[2]))
            .collect()
    };
    assert_eq!(
        names("", "all"),
        [
            "'=x|a,\"b",
            "a/net|head",
            "a/net|layer.2",
            "a/net|layer.10",
            "b/net|layer.1",
            "b/only|fc"
        ]
    );
    assert_eq!(
        names("--layers 'layer.?' --layers a/*/head", "some"),
        ["a/net|head", "a/net|layer.2", "b/net|layer.1"]
    );
}

#[test]
fn an_unusable_layer_is_reported_and_the_rest_is_scored() {
    let sandbox = Sandbox::with_zoo(20, &[4, 4, 4, 4]);
    sandbox.write(
        "zoo/net/layer.1.npy",
        npy(Array2::from_elem((20, 4), f32::NAN).view()),
    );
    sandbox.write(
        "zoo/net/layer.2.npy",
        npy(Array2::from_elem((20, 4), 2f32).view()),
    );
    sandbox
        .run("score zoo --device cpu --out out")
        .expect(0, &["warning: net/layer.1", "warning: net/layer.2"]);
    let csv = sandbox.text("out/layers.csv");
    assert!(
        csv.contains("layer.1,20,4,non-finite values") && csv.contains("layer.2,20,4,no variance"),
        "{csv}"
    );
    let is_unusable = |layer| layer == 1 || layer == 2;
    for ((i, j), score) in sandbox.matrix("out/cka-debiased.npy").indexed_iter() {
        assert_eq!(score.is_nan(), is_unusable(i) || is_unusable(j));
    }

    let pair = sandbox
        .run("compare zoo/net/layer.0.npy zoo/net/layer.2.npy -m cka --json --device cpu")
        .expect(0, &["layer.2.npy"]);
    assert_eq!(
        serde_json::from_str::<Value>(&pair.stdout).unwrap(),
        serde_json::json!({"cka": {"score": null, "reason": "no variance"}})
    );
}

#[test]
fn three_samples_fall_back_to_cka_with_a_warning() {
    let outcome = Sandbox::with_zoo(3, &[4, 5])
        .run("compare zoo/net/layer.0.npy zoo/net/layer.1.npy -m cka,cka-debiased --json --device cpu");
    let scores: Value = serde_json::from_str(&outcome.expect(0, &["falls back to cka"]).stdout).unwrap();
    assert!(scores["cka"]["score"].is_f64() && scores["cka"] == scores["cka-debiased"]);
}

#[test]
fn an_absent_gpu_is_a_failure_and_never_a_cpu_run() {
    let sandbox = Sandbox::with_zoo(9, &[3, 3]);
    let run_without_gpu = |line: &str| {
        let mut command = sandbox.command(line);
        command.env("CUDA_VISIBLE_DEVICES", "");
        Outcome::of(command.spawn().unwrap())
    };

    for line in [
        "score zoo --out out",
        "compare zoo/net/layer.0.npy zoo/net/layer.1.npy",
        "parity",
        "matrix gram zoo/net/layer.0.npy --out g.npy",
    ] {
        let outcome = run_without_gpu(&format!("{line} --device cuda")).expect(1, &[]);
        assert!(outcome.stdout.is_empty(), "{outcome:?}");
        assert!(
            outcome.stderr.contains("driver") || outcome.stderr.contains("GPU"),
            "{outcome:?}"
        );
    }
    assert_eq!(sandbox.list("."), ["zoo"]);

    let devices = run_without_gpu("devices").expect(0, &[]);
    assert!(devices.stdout.contains("cuda is unavailable: "));
    run_without_gpu("score zoo --out out").expect(0, &["device: cpu", "chosen because"]);
}

#[test]
fn parity_prints_errors_beside_tolerances_and_fails_on_nan() {
    let sandbox = Sandbox::with_zoo(128, &[4, 4]);
    let table = sandbox.ok("parity --small --device cpu --precision f32").stdout;
    assert!(
        table
            .lines()
            .any(|line| line.trim().starts_with("cka-debiased ") && line.contains("1e-5  ok")),
        "{table}"
    );

    let not_finite = Array2::from_elem((128, 4), f32::NAN);
    sandbox.write("zoo/net/layer.1.npy", npy(not_finite.view()));
    let failed = sandbox
        .run("parity zoo --small --device cpu --precision f32")
        .expect(1, &["out of tolerance"]);
    assert!(failed.stdout.contains("NaN"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let mut child = Sandbox::new().start("devices");
    drop(child.stdout.take());
    assert_eq!(Outcome::of(child).expect(0, &[]).stderr, "");
}
