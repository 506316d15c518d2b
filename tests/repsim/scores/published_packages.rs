//! Scores and matrices agree with those of published packages.

use ndarray::{Array1, Array2};
use repsim::{Device, Kind, Matrix, Measure, Options, Precision};
use repsim_cpu::reference;
use serde_json::Value;

use crate::support::*;

on_every_device!(
    the_example_zoo_has_the_published_scores,
    kernels_match_prosemble,
    measures_match_their_published_implementations,
    ridge_neighbour_and_shape_measures_have_the_published_scores
);

/// Measure, both layers as `model/layer`, and score.
fn published() -> Vec<(String, [String; 2], f64)> {
    let rows = read_csv("tests/data/scores.csv").into_iter();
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
    // The other measures have a file of scores and a test to themselves.
    let all = Measure::all()
        .filter(|measure| !RIDGE_NEIGHBOUR_AND_SHAPE_MEASURES.contains(&&*measure.to_string()))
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
    let rows = read_csv("tests/data/measures.csv");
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
            // docs/other-packages.md states how far ckatorch's own median moves these scores.
            let bound = if row[0].ends_with("median") {
                3e-4
            } else {
                score_tolerance(pair.measure, precision)
            };
            assert_within([found - expected], bound, format!("{row:?} at {precision}"));
        }
    }
}

fn kernels_match_prosemble(device: Device) {
    let data = read_json("tests/data/kernels.json");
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
    let cases = read_json("tests/data/shesha.json");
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

fn ridge_neighbour_and_shape_measures_have_the_published_scores(device: Device) {
    let sandbox = Sandbox::new();
    let zoo = repository("examples/zoo");
    let rows = read_csv("tests/data/ridge-neighbour-shape-scores.csv");
    assert_eq!(rows.len(), 60);
    // The emulator is slow, so there it gets one precision.
    for precision in Precision::ALL
        .into_iter()
        .filter(|&precision| device == Device::Cpu || precision == Precision::F32)
    {
        let layers = "--layers layer.6 --layers 'all*/layer.1'";
        sandbox.ok(&format!(
            "score {zoo:?} {layers} -m {} --device {device} --precision {precision} --out {precision}",
            RIDGE_NEIGHBOUR_AND_SHAPE_MEASURES.join(",")
        ));
        let export = sandbox.ok(&format!("export {precision}")).stdout;
        assert_eq!(export.lines().count(), 1 + rows.len());
        for row in &rows {
            let start = Vec::from_iter(row.iter().take(5)).join(",") + ",";
            let found = export
                .lines()
                .find_map(|line| line.strip_prefix(&start))
                .unwrap()
                .trim_end_matches(',');
            let tolerance = match &row[0] {
                // These angles are far from 0, where the error is about that of the cosine.
                "angular-shape" => 2.0 * score_tolerance(Measure::Procrustes, precision),
                // platonic-rep adds 1e-6 to its divisor.
                "cknna" => score_tolerance(Measure::Cknna, precision).max(5e-5),
                name => score_tolerance(name.parse().unwrap(), precision).max(1e-7),
            };
            assert_within(
                [found.parse::<f64>().unwrap() - row[5].parse::<f64>().unwrap()],
                tolerance,
                format!("{row:?} at {precision}"),
            );
        }
    }
}
