//! The list of measures, and the options and limits of single ones.

use std::f64::consts::PI;

use ndarray::{Array2, Axis, array};
use repsim::{Device, Measure, Precision, Undefined};
use repsim_cpu::reference::Pair;
use repsim_engine::Request;

use crate::support::*;

on_every_device!(
    options_follow_the_definitions,
    a_zero_median_spoils_no_other_score,
    svcca_takes_any_spectrum,
    debiased_cka_of_independent_noise_is_near_zero
);

#[test]
fn the_command_and_the_manual_come_from_the_list() {
    let sandbox = Sandbox::new();
    let page = std::fs::read_to_string(repository("docs/measures.md")).unwrap();
    assert!(
        sandbox.ok("measures --markdown").stdout == page,
        "run `repsim measures --markdown >docs/measures.md`"
    );

    let listing = sandbox.ok("measures").stdout;
    let help = sandbox.ok("score --help").stdout;
    for (name, _) in Measure::entries() {
        assert!(listing.lines().any(|line| line == name), "{name}");
        assert!(help.contains(&name), "{name}");
    }

    // The entry of one measure cites its authors, and not those of CKA.
    let svcca_entry = sandbox.ok("measures svcca").stdout;
    assert!(svcca_entry.contains("Raghu"));
    assert!(!svcca_entry.contains("Kornblith"));
}

#[test]
fn options_out_of_range_are_refused() {
    let sandbox = Sandbox::with_zoo(10, &[4, 5]);
    let refused = |flags: &str, words: &[&str]| {
        sandbox
            .run(&format!("score zoo --out out {flags}"))
            .expect(2, words);
        assert!(!sandbox.path("out").exists());
    };
    refused("-m mutual-knn", &["10 samples for --neighbors 10"]);
    refused("-m mutual-knn --neighbors 0", &["--neighbors is 0"]);
    refused("-m cka-rbf --bandwidth -1", &["--bandwidth is -1"]);
    refused("-m cka-rbf --bandwidth nan", &["--bandwidth is NaN"]);
    refused("--bandwidth 2", &["belongs to -m cka-rbf"]);
    refused("--neighbors 2", &["belongs to -m mutual-knn"]);
    refused("--permutations 0", &["0 permutations"]);
    refused(
        "-m cka,svcca --bootstrap 10",
        &["svcca has no intervals", "--permutations"],
    );
    refused(
        "-m mutual-knn --neighbors 2 --bootstrap 10 --interval percentile",
        &["mutual-knn has no intervals"],
    );

    let compare_pair = "compare zoo/net/layer.0.npy zoo/net/layer.1.npy";
    sandbox
        .run(&format!("{compare_pair} -m svcca --compat shesha"))
        .expect(2, &["shesha has no svcca"]);

    // The most neighbours that 10 samples allow are all 9 others.
    let printed = sandbox
        .ok(&format!("{compare_pair} -m mutual-knn --neighbors 9"))
        .stdout;
    assert_eq!(printed, "mutual-knn  1.000000\n");

    // A result folder belongs to its bandwidth.
    sandbox.ok("score zoo -m cka-rbf --out out");
    sandbox
        .run("score zoo -m cka-rbf --bandwidth 2 --out out")
        .expect(2, &["--bandwidth 1 there, --bandwidth 2 here"]);
}

fn options_follow_the_definitions(device: Device) {
    // 129 samples have an even number of pairs, and 130 an odd one.
    for (samples, bandwidth, neighbors) in [(129, 0.05, 1), (130, 1e4, 40)] {
        let [x, y] = related(2, samples, &[6, 11]).try_into().unwrap();
        for measure in [Measure::CkaRbf, Measure::MutualKnn] {
            let mut pair = Pair::new(measure, x.view(), y.view());
            pair.bandwidth = bandwidth;
            pair.neighbors = neighbors;
            let expected = pair.score();

            for precision in Precision::ALL {
                let options = options(device, precision)
                    .bandwidth(bandwidth)
                    .neighbors(neighbors);
                let score = compare(&x, &y, measure, &options);
                let label = format!("{measure} of {samples} at {precision}");
                assert_within([score - expected], score_tolerance(measure, precision), label);
            }
        }
    }
}

fn a_zero_median_spoils_no_other_score(device: Device) {
    let [x, y] = related(3, 40, &[6, 7]).try_into().unwrap();
    // The first 31 of its 40 rows are equal, so its median distance is 0.
    let mostly_equal = x.select(Axis(0), &Vec::from_iter((0..40).map(|row| row.max(30))));

    let options = options(device, Precision::F32);
    let layers = [x.view(), mostly_equal.view(), y.view()];
    let measures = [Measure::CkaRbf, Measure::DistanceCorrelation];
    let scores = repsim::score(&layers, &measures, &options).unwrap();
    let rbf = &scores[0];
    let distance_correlation = &scores[1];

    assert_eq!(rbf.row_undefined(1), Some(Undefined::ZeroMedian));
    assert!(rbf.values()[(0, 1)].is_nan());
    assert!(distance_correlation.values()[(0, 1)] > 0.0);
    let pair_alone = compare(&x, &y, Measure::CkaRbf, &options);
    assert_within([rbf.values()[(0, 2)] - pair_alone], 1e-6, "the others");
}

/// Entry (i, j) of the cosine basis, whose columns are centred, orthogonal and of one length.
fn cosine_basis(samples: usize, i: usize, j: usize) -> f64 {
    (PI * (i as f64 + 0.5) * (j + 1) as f64 / samples as f64).cos()
}

/// A layer whose singular values come in pairs, which differ by the fraction `gap`.
fn with_paired_singular_values(gap: f64) -> Array2<f64> {
    let centred = Array2::from_shape_fn((160, 24), |(i, j)| {
        let size_of_pair = (30 - j / 2) as f64;
        let within_pair = if j % 2 == 0 { 1.0 } else { 1.0 + gap };
        cosine_basis(160, i, j) * size_of_pair * within_pair
    });
    centred.dot(&rotation(8, 24))
}

fn svcca_takes_any_spectrum(device: Device) {
    let [other, wide] = related(7, 160, &[70, 200]).try_into().unwrap();
    // Balanced one-hot labels have eigenvalues that are exactly equal.
    let labels = Array2::from_shape_fn((160, 10), |(i, j)| f64::from(i % 10 == j));
    let cases = [
        labels,
        with_paired_singular_values(0.0),
        with_paired_singular_values(1e-11),
        with_paired_singular_values(1e-7),
        wide,
    ];

    for (case, x) in cases.iter().enumerate() {
        for y in [x, &other] {
            let expected = Pair::new(Measure::Svcca, x.view(), y.view()).score();
            for precision in Precision::ALL {
                let score = compare(x, y, Measure::Svcca, &options(device, precision));
                let tolerance = score_tolerance(Measure::Svcca, precision);
                assert_within(
                    [score - expected],
                    tolerance,
                    format!("case {case} at {precision}"),
                );
            }
        }
    }
}

#[test]
fn procrustes_counts_many_columns_beside_one_that_dwarfs_them() {
    let options = options(Device::Cpu, Precision::F32);
    let mut x = Array2::from_shape_fn((800, 768), |(i, j)| cosine_basis(800, i, j));
    x.column_mut(0).mapv_inplace(|value| 8400.0 * value);
    let score = compare(&x, &x.clone(), Measure::Procrustes, &options);
    assert_within([score - 1.0], 1e-6, "with its copy");

    // Orthogonal layers score exactly 0, and not -0.
    let a = array![[1.0], [-1.0], [1.0], [-1.0]];
    let b = array![[1.0], [1.0], [-1.0], [-1.0]];
    let score = compare::<f64, f64>(&a, &b, Measure::Procrustes, &options);
    assert_eq!(score.to_string(), "0");
}

/// How many rows are read to score two layers by the measures in a comma-separated list.
fn rows_read(names: &str) -> usize {
    let measures = Vec::from_iter(names.split(',').map(|name| name.parse().unwrap()));
    count_rows_read(related(4, 60, &[70, 80]), Request::new(&measures, Precision::F32))
}

#[test]
fn measures_together_read_and_multiply_no_more_than_one() {
    assert_eq!(
        rows_read("cka,cka-debiased,cka-rbf,distance-correlation,rsa-euclidean-pearson"),
        rows_read("cka")
    );
    assert_eq!(rows_read("rsa,rsa-cosine-rho-a"), rows_read("rsa"));

    // Cosines need the products of normalised rows, which CKA cannot share.
    assert!(rows_read("cka,rsa-cosine-pearson") > rows_read("rsa-cosine-pearson"));
}

fn debiased_cka_of_independent_noise_is_near_zero(device: Device) {
    let x = noise(1, 32, 3000);
    let y = noise(2, 32, 3000);
    let options = options(device, Precision::F32);
    assert!(compare(&x, &y, Measure::Cka, &options) > 0.95);

    // The debiased score has a standard deviation of about √2/n, or 0.046.
    let debiased = compare(&x, &y, Measure::CkaDebiased, &options);
    assert_within([debiased], 0.12, "debiased CKA");
    assert_like_reference(device, [Measure::CkaDebiased], &x, &y);
}
