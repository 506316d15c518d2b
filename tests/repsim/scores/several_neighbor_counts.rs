//! `--neighbors` with several values, which gives each measure of neighbours a result at each k.

use repsim::{Device, ErrorKind, Measure, Options, Permutations, Precision, Results, Rule};
use repsim_cpu::reference;
use repsim_engine::Request;
use serde_json::{Value, json};

use crate::support::*;

on_every_device!(each_k_has_the_bits_of_a_run_at_that_k);

fn each_k_has_the_bits_of_a_run_at_that_k(device: Device) {
    // A third of the last layer's rows are equal. A tie with those is open in a search for 2 or 5 neighbours, and may
    // lie within the candidates of a search for 20.
    let sandbox = Sandbox::with_zoo(90, &[5, 60]);
    sandbox.write("zoo/net/layer.2.npy", npy(with_one_repeated_row(90, 30).view()));
    let names = Vec::from_iter(neighbour_measures().iter().map(Measure::to_string)).join(",");

    for (run, test) in [("plain", ""), ("tested", "--permutations 12 --seed 1")] {
        let score = format!("score zoo -m {names} {test} --independent --tile 32 --device {device}");
        sandbox.ok(&format!("{score} --neighbors 5,20,2 --out {run}"));
        let mut together = sandbox.bits(run);
        for k in [2, 5, 20] {
            sandbox.ok(&format!("{score} --neighbors {k} --out {run}-{k}"));
            for (file, bits) in sandbox.bits(&format!("{run}-{k}")) {
                let file_at_k = file.replacen('.', &format!("-k{k}."), 1);
                assert!(together.remove(&file_at_k) == Some(bits), "{run}: {file_at_k}");
            }
        }
        assert!(together.is_empty(), "{:?}", together.keys());
    }
}

#[test]
fn each_layer_is_searched_once() {
    let rows_read = |counts: &[usize]| {
        let request = Request {
            neighbors: counts.into(),
            ..Request::default()
        };
        count_rows_read(
            related(4, 100, &[7, 8]),
            request.with_measures(&neighbour_measures()),
        )
    };
    assert_eq!(rows_read(&[3, 20, 10]), rows_read(&[20]));
}

#[test]
fn the_names_serve_every_command() {
    let sandbox = Sandbox::with_zoo(60, &[5, 6]);
    sandbox.write("zoo/other/layer.0.npy", npy(noise(2, 60, 6).view()));
    let flags = "zoo -m mutual-knn,cka --neighbors 5,10 --permutations 9 --seed 1 --tile 16 --device cpu";
    let summary = sandbox.ok(&format!("score {flags} --out whole")).stdout;
    let export = sandbox.ok("export whole").stdout;
    let ranking = sandbox.ok("rank whole").stdout;
    let compared = sandbox
        .ok("compare zoo/net/layer.0.npy zoo/net/layer.1.npy -m mutual-knn --neighbors 5,10")
        .stdout;
    sandbox.ok("report whole");
    let report = sandbox.text("whole/report.html");
    for k in [5, 10] {
        let name = format!("mutual-knn-k{k}");
        for printed in [&summary, &export, &ranking, &compared] {
            assert!(printed.contains(&name), "{printed}");
        }
        assert!(report.contains(&format!("We measured mutual-knn with neighbors = {k}, after")));
        assert!(
            sandbox
                .text(&format!("whole/{name}.svg"))
                .contains(&format!("k = {k}"))
        );
    }

    let run: Value = serde_json::from_str(&sandbox.text("whole/run.json")).unwrap();
    let request = &run["plan"]["request"];
    assert_eq!(
        request["measures"],
        json!(["mutual-knn-k5", "mutual-knn-k10", "cka"])
    );
    assert_eq!(request["neighbors"], json!([5, 10]));

    sandbox.ok(&format!("plan {flags} --out sharded"));
    work(&sandbox, "sharded", "prepare", &[1, 0], 2);
    work(&sandbox, "sharded", "score", &[2, 0, 1], 3);
    sandbox.ok("merge sharded");
    assert_eq!(sandbox.bits("whole"), sandbox.bits("sharded"));
}

#[test]
fn a_folder_gains_counts_and_layers() {
    let sandbox = Sandbox::with_zoo(60, &[5, 6, 7]);
    let score = "score zoo --device cpu -m cka";
    let some_layers = "--layers 'layer.[02]' --out grown";
    sandbox.ok(&format!("{score} {some_layers}"));
    sandbox.ok(&format!("{score},cknna --neighbors 5,10 {some_layers} --extend"));
    sandbox
        .run(&format!("{score},cknna --neighbors 5,20 {some_layers} --extend"))
        .expect(2, &["it has cknna-k10"]);
    sandbox.ok(&format!(
        "{score},cknna --neighbors 3,5,10,20 {some_layers} --extend"
    ));
    sandbox.ok(&format!(
        "{score},cknna --neighbors 3,5,10,20 --out grown --extend"
    ));

    sandbox.ok(&format!("{score},cknna --neighbors 3,5,10,20 --out fresh"));
    assert_eq!(sandbox.list("grown"), sandbox.list("fresh"));
    for k in [3, 5, 10, 20] {
        let file = format!("cknna-k{k}.npy");
        assert_eq!(sandbox.bits("grown")[&file], sandbox.bits("fresh")[&file]);
    }
}

#[test]
fn a_folder_of_one_count_gains_others_by_their_names() {
    let sandbox = Sandbox::with_zoo(60, &[5, 6]);
    sandbox.ok("score zoo -m mutual-knn --out grown");
    let run: Value = serde_json::from_str(&sandbox.text("grown/run.json")).unwrap();
    assert_eq!(run["plan"]["request"]["neighbors"], 10);

    sandbox
        .run("score zoo -m mutual-knn --neighbors 5,10 --out grown --extend")
        .expect(2, &["--neighbors 10 there, --neighbors 5,10 here"]);
    sandbox.ok("score zoo -m mutual-knn,mutual-knn-k5 --out grown --extend");
    sandbox.ok("score zoo -m mutual-knn --neighbors 5,10 --out fresh");
    let grown = sandbox.bits("grown");
    let fresh = sandbox.bits("fresh");
    assert_eq!(grown["mutual-knn.npy"], fresh["mutual-knn-k10.npy"]);
    assert_eq!(grown["mutual-knn-k5.npy"], fresh["mutual-knn-k5.npy"]);
}

#[test]
fn bad_counts_are_refused() {
    let sandbox = Sandbox::with_zoo(30, &[5, 6]);
    for (flags, words) in [
        (
            "mutual-knn --neighbors 5,0",
            "--neighbors is 5,0; give each number once, and none below 1",
        ),
        ("mutual-knn --neighbors 5,10,5", "each number once"),
        ("mutual-knn --neighbors ''", "--neighbors is empty"),
        ("mutual-knn --neighbors 5,,10", "--neighbors is '5,,10'"),
        ("mutual-knn --neighbors 5,-1", "--neighbors is '5,-1'"),
        ("cknna --neighbors 5,30", "30 samples for --neighbors 30"),
        (
            "cknna --neighbors 5,18446744073709551615 --permutations 9",
            "30 samples for",
        ),
        ("mutual-knn-k0", "give a k of 1 or more"),
        ("mutual-knn-k5 --neighbors 3", "belongs to -m mutual-knn"),
        ("cka-k5", "unknown measure 'cka-k5'"),
    ] {
        sandbox
            .run(&format!("score zoo -m {flags} --out out"))
            .expect(2, &[words]);
    }
}

#[test]
fn the_library_takes_a_list() {
    let layers = related(1, 60, &[5, 6]);
    let options = options(Device::Cpu, Precision::F64)
        .neighbors([5, 10])
        .permutations(Permutations::new(9));
    let sandbox = Sandbox::new();
    score_models(&[("net", &layers)], &[], &[Measure::CycleKnn], options)
        .save(sandbox.path("saved"))
        .unwrap();

    let results = Results::load(sandbox.path("saved")).unwrap();
    assert_eq!(results.measures(), [5, 10].map(|k| Measure::CycleKnn.at_k(k)));
    for &measure in results.measures() {
        let expected = reference::score(measure, layers[0].view(), layers[1].view());
        assert_eq!(results.scores(measure).unwrap().values()[(0, 1)], expected);
        assert!(results.summary(measure, Rule::Mean).unwrap().chances.is_some());
    }
    assert!(results.scores(Measure::CycleKnn).is_err());
}

#[test]
fn one_score_cannot_have_several_counts() {
    let x = noise(1, 30, 4);
    let compare = |options| repsim::compare(x.view(), x.view(), Measure::MutualKnn, &options);
    assert_eq!(compare(Options::new().neighbors([5])).unwrap().value, 1.0);

    let error = compare(Options::new().neighbors([5, 10])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    assert!(error.to_string().contains("use `score_against`"), "{error}");
}
