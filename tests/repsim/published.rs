//! Values from published packages, and the tolerances on real activations.

use ndarray::{Array1, Array2};
use repsim::{Device, Kind, Matrix, Measure, Options, Precision};
use repsim_cpu::reference;
use repsim_engine::Hardware;
use repsim_io::{Dataset, Inputs};
use repsim_parity::Case;
use serde_json::Value;

use crate::harness::*;

on_every_device!(
    the_example_zoo_has_the_published_scores,
    hard_layers_stay_within_tolerance,
    seeded_cases_stay_within_tolerance,
    kernels_match_prosemble,
    measures_match_their_published_implementations
);

/// Measure, both layers as `model/layer`, and score.
fn published() -> Vec<(String, [String; 2], f64)> {
    let rows = csv::Reader::from_path(repository("tests/data/scores.csv"))
        .unwrap()
        .into_records()
        .map(Result::unwrap);
    rows.map(|row| {
        (
            row[0].to_owned(),
            [1, 3].map(|at| format!("{}/{}", &row[at], &row[at + 1])),
            row[5].parse().unwrap(),
        )
    })
    .collect()
}

fn zoo_layer(name: &str) -> Array2<f64> {
    read_layer(&repository(&format!(
        "examples/zoo/{}",
        name.replace('/', ".safetensors:")
    )))
}

fn json(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(repository(name)).unwrap()).unwrap()
}

/// `null` is NaN.
fn list(value: &Value) -> Vec<f64> {
    value
        .as_array()
        .unwrap()
        .iter()
        .map(|value| value.as_f64().unwrap_or(f64::NAN))
        .collect()
}

fn table(value: &Value) -> Array2<f64> {
    let rows: Vec<_> = value.as_array().unwrap().iter().map(list).collect();
    Array2::from_shape_vec((rows.len(), rows[0].len()), rows.concat()).unwrap()
}

#[test]
fn the_reference_and_the_compat_mode_have_the_published_scores() {
    assert_eq!(published().len(), 150);
    for (name, layers, expected) in published() {
        let [x, y] = layers.each_ref().map(|name| zoo_layer(name));
        let measure: Measure = name.trim_end_matches(" --compat shesha").parse().unwrap();
        let found = match name.contains("compat") {
            true => {
                repsim::compare_as_shesha(x.view(), y.view(), measure, &Options::new())
                    .unwrap()
                    .value
            }
            false => reference::score(measure, x.view(), y.view()),
        };
        assert_within(
            [found - expected],
            score_tolerance(measure, Precision::F64),
            format!("{name} {layers:?}"),
        );
    }
}

fn the_example_zoo_has_the_published_scores(device: Device) {
    let sandbox = Sandbox::new();
    // `more_measures` has the others.
    let all = Measure::all()
        .filter(|measure| !crate::more_measures::NAMES.contains(&&*measure.to_string()))
        .collect::<Vec<_>>();
    let measures: Vec<String> = all.iter().map(Measure::to_string).collect();
    // The emulator is slow, so there it gets only the layers that have published scores.
    let layers = if device == Device::Cpu { "*" } else { "layer.[16]" };
    let zoo = repository("examples/zoo");
    let scores = [Precision::F64, Precision::F32, Precision::F16].map(|precision| {
        sandbox.ok(&format!("score {zoo:?} -m {} --layers {layers} --device {device} --precision {precision} --out {precision}", measures.join(",")));
        let csv = sandbox.text(&format!("{precision}/layers.csv"));
        let index = |name: &String| csv.lines().skip(1).position(|line| line.contains(&format!(",{},", name.replace('/', ",")))).unwrap();
        let matrices: Vec<_> = measures.iter().map(|name| sandbox.matrix(&format!("{precision}/{name}.npy"))).collect();
        for (name, [a, b], expected) in published().iter().filter(|(name, ..)| !name.contains("compat")) {
            let found = matrices[measures.iter().position(|measure| measure == name).unwrap()][(index(a), index(b))];
            assert_within([found - expected], score_tolerance(name.parse().unwrap(), precision), format!("{name} {precision} {a} {b}"));
        }
        (precision, matrices)
    });
    for (precision, matrices) in &scores[1..] {
        for ((measure, found), exact) in all.iter().copied().zip(matrices).zip(&scores[0].1) {
            assert_within(
                found - exact,
                score_tolerance(measure, *precision),
                format!("every pair of {measure} at {precision}"),
            );
        }
    }
}

fn measures_match_their_published_implementations(device: Device) {
    let rows = csv::Reader::from_path(repository("tests/data/measures.csv"))
        .unwrap()
        .into_records();
    let rows = Vec::from_iter(rows.map(Result::unwrap));
    assert_eq!(rows.len(), 31);
    // The emulator is slow, so there it gets the last pair of the zoo, and the pair with ties.
    for row in &rows[if device == Device::Cpu { 0 } else { 20 }..] {
        let words = Vec::from_iter(row[0].split([' ', ',']));
        let expected = row[3].parse::<f64>().unwrap();
        let [x, y] = [1, 2].map(|at| read_layer(&repository(&row[at])));
        let mut pair = reference::Pair::new(words[0].parse().unwrap(), x.view(), y.view());
        match words[1..] {
            ["--bandwidth", value] => pair.bandwidth = value.parse().unwrap(),
            ["--neighbors", value] => pair.neighbors = value.parse().unwrap(),
            _ => {}
        }
        let options = options(device, Precision::F32)
            .bandwidth(pair.bandwidth)
            .neighbors(pair.neighbors);
        let mut found = vec![(compare(&x, &y, pair.measure, &options), Precision::F32)];
        found.extend((device == Device::Cpu).then(|| (pair.score(), Precision::F64)));
        for (found, precision) in found {
            // docs/measures.md states how far ckatorch's own median moves these scores.
            let bound = if row[0].ends_with("median") {
                3e-4
            } else {
                score_tolerance(pair.measure, precision)
            };
            assert_within([found - expected], bound, format!("{row:?} at {precision}"));
        }
    }
}

fn assert_parity(case: &Case, device: Device) {
    let mut checks = Vec::new();
    repsim_parity::check(
        case,
        &Hardware {
            device,
            ..Hardware::default()
        },
        &Precision::ALL,
        &mut |check| checks.push(check),
    )
    .unwrap();
    let failures: Vec<_> = checks.iter().filter(|check| !check.passes()).collect();
    assert!(!checks.is_empty() && failures.is_empty(), "{failures:#?}");
}

fn hard_layers_stay_within_tolerance(device: Device) {
    let zoo = Dataset::open(&Inputs {
        zoo: vec![repository("tests/data/hard")],
        ..Inputs::default()
    })
    .unwrap();
    assert_eq!(zoo.entries.len(), 5);
    // A case checks its first layer against all others, and its matrices. The emulator is slow, so there
    // only the first case has other layers.
    for first in 0..5 {
        let end = if device == Device::Cpu || first == 0 {
            5
        } else {
            first + 1
        };
        let layers = zoo.entries[first..end]
            .iter()
            .map(|entry| entry.layer.clone())
            .collect();
        assert_parity(
            &Case::new(
                &format!("{} {}", zoo.entries[first].model, zoo.entries[first].name),
                layers,
            ),
            device,
        );
    }
}

fn seeded_cases_stay_within_tolerance(device: Device) {
    Case::all().iter().for_each(|case| assert_parity(case, device));
}

fn kernels_match_prosemble(device: Device) {
    let data = json("tests/data/kernels.json");
    let x = table(&data["x"]);
    let w = table(&data["w"]);
    let sigma = data["sigma"].as_f64().unwrap();
    let squared = || Matrix::new(Kind::GaussianDistanceSquared);
    let kinds = [
        ("batch_gaussian_kernel", Matrix::new(Kind::Gaussian).sigma(sigma)),
        ("kernel_distance_squared", squared().sigma(sigma)),
        (
            "kernel_distance",
            Matrix::new(Kind::GaussianDistance).sigma(sigma),
        ),
        (
            "kernel_distance_squared_per_proto",
            squared().sigmas(list(&data["sigmas"])),
        ),
        (
            "kernel_distance_squared_relevance",
            squared()
                .sigmas(list(&data["sigmas"]))
                .relevances(list(&data["relevances"])),
        ),
        (
            "exponential_kernel_distance_squared",
            Matrix::new(Kind::ExponentialDistanceSquared).omega(table(&data["omega"])),
        ),
    ];
    for (name, kind) in kinds {
        for (precision, tolerance) in [
            (Precision::F64, 1e-10),
            (Precision::F32, 2e-5),
            (Precision::F16, 4e-3),
        ] {
            let found: Array2<f64> =
                repsim::matrix(&kind, x.view(), Some(w.view()), &options(device, precision)).unwrap();
            assert_within(
                found - table(&data[name]),
                tolerance,
                format!("{name} at {precision}"),
            );
        }
    }
    let one = repsim::gaussian_kernel(x.row(0), w.row(0), sigma).unwrap();
    assert_within(
        [one - data["gaussian_kernel(x[0], w[0], sigma)"].as_f64().unwrap()],
        1e-10,
        "two vectors",
    );
}

#[test]
fn the_compat_mode_has_the_values_of_shesha_0_2_27() {
    let cases = json("tests/data/shesha.json");
    assert!(cases.as_array().unwrap().len() >= 8);
    for case in cases.as_array().unwrap() {
        let x = table(&case["x"]);
        let y = table(&case["y"]);
        for (name, expected) in case["scores"].as_object().unwrap() {
            let options = Options::new()
                .center(!name.contains("--no-center"))
                .scale(!name.contains("--no-scale"));
            let measure = name.split(' ').next().unwrap().parse().unwrap();
            let found = repsim::compare_as_shesha(x.view(), y.view(), measure, &options).unwrap();
            match expected.as_f64() {
                Some(expected) => assert_within(
                    [found.value - expected],
                    1e-10,
                    format!("{name} on {}", case["name"]),
                ),
                None => assert!(
                    found.value.is_nan() && found.undefined.is_some(),
                    "{name} on {}: {found:?}",
                    case["name"]
                ),
            }
        }
    }
}

#[test]
fn compat_intervals_are_the_plain_bootstrap() {
    let sandbox = Sandbox::with_zoo(40, &[6, 6]);
    let flags = "compare zoo/net/layer.0.npy zoo/net/layer.1.npy -m cka,rsa --bootstrap 30 --seed 3 --json";
    let ends = |more: &str| {
        let scores: Value = serde_json::from_str(&sandbox.ok(&format!("{flags} {more}")).stdout).unwrap();
        Array1::from_iter(
            scores
                .as_object()
                .unwrap()
                .values()
                .flat_map(|score| ["ci_low", "ci_high"].map(|end| score[end].as_f64().unwrap())),
        )
    };
    assert_within(
        ends("--compat shesha") - ends("--interval percentile --precision f64 --device cpu"),
        1e-9,
        "the ends",
    );
}
