//! The list of measures, and the options and limits of single ones.

use ndarray::{Array2, Axis};
use repsim::{Device, Measure, Precision, Undefined};
use repsim_cpu::reference::Pair;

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
    let all = sandbox.ok("measures").stdout;
    let help = sandbox.ok("score --help").stdout;
    for (name, _) in Measure::entries() {
        assert!(
            all.lines().any(|line| line == name) && help.contains(&name),
            "{name}"
        );
    }
    let one = sandbox.ok("measures svcca").stdout;
    assert!(one.contains("Raghu") && !one.contains("Kornblith"));
}

#[test]
fn options_out_of_range_are_refused() {
    let sandbox = Sandbox::with_zoo(10, &[4, 5]);
    for (flags, words) in [
        ("-m mutual-knn", &["10 samples for --neighbors 10"][..]),
        ("-m mutual-knn --neighbors 0", &["--neighbors is 0"]),
        ("-m cka-rbf --bandwidth -1", &["--bandwidth is -1"]),
        ("-m cka-rbf --bandwidth nan", &["--bandwidth is NaN"]),
        ("--bandwidth 2", &["belongs to -m cka-rbf"]),
        ("--neighbors 2", &["belongs to -m mutual-knn"]),
        ("--permutations 0", &["0 permutations"]),
        (
            "-m cka,svcca --bootstrap 10",
            &["svcca has no intervals", "--permutations"],
        ),
        (
            "-m mutual-knn --neighbors 2 --bootstrap 10 --interval percentile",
            &["mutual-knn has no intervals"],
        ),
    ] {
        sandbox
            .run(&format!("score zoo --out out {flags}"))
            .expect(2, words);
        assert!(!sandbox.path("out").exists());
    }
    let pair = "compare zoo/net/layer.0.npy zoo/net/layer.1.npy";
    sandbox
        .run(&format!("{pair} -m svcca --compat shesha"))
        .expect(2, &["shesha has no svcca"]);
    assert_eq!(
        sandbox.ok(&format!("{pair} -m mutual-knn --neighbors 9")).stdout,
        "mutual-knn  1.000000\n"
    );
    sandbox.ok("score zoo -m cka-rbf --out out");
    sandbox
        .run("score zoo -m cka-rbf --bandwidth 2 --out out")
        .expect(2, &["--bandwidth 1 there, --bandwidth 2 here"]);
}

fn options_follow_the_definitions(device: Device) {
    // 129 samples have an even number of pairs, and 130 an odd one.
    for (samples, bandwidth, neighbors) in [(129, 0.05, 1), (130, 1e4, 40)] {
        let layers = related(2, samples, &[6, 11]);
        for (measure, precision) in [Measure::CkaRbf, Measure::MutualKnn]
            .into_iter()
            .flat_map(|m| Precision::ALL.map(|p| (m, p)))
        {
            let expected = Pair {
                bandwidth,
                neighbors,
                ..Pair::new(measure, layers[0].view(), layers[1].view())
            }
            .score();
            let found = compare(
                &layers[0],
                &layers[1],
                measure,
                &options(device, precision)
                    .bandwidth(bandwidth)
                    .neighbors(neighbors),
            );
            assert_within(
                [found - expected],
                score_tolerance(measure, precision),
                format!("{measure} of {samples} at {precision}"),
            );
        }
    }
}

fn a_zero_median_spoils_no_other_score(device: Device) {
    let good = related(3, 40, &[6, 7]);
    let options = options(device, Precision::F32);
    let mostly_equal: Array2<f64> = good[0].select(Axis(0), &Vec::from_iter((0..40).map(|row| row.max(30))));
    let layers = [good[0].view(), mostly_equal.view(), good[1].view()];
    let scores = repsim::score(
        &layers,
        &[Measure::CkaRbf, Measure::DistanceCorrelation],
        &options,
    )
    .unwrap();
    assert_eq!(scores[0].row_undefined(1), Some(Undefined::ZeroMedian));
    assert!(scores[0].values()[(0, 1)].is_nan() && scores[1].values()[(0, 1)] > 0.0);
    assert_within(
        [scores[0].values()[(0, 2)] - compare(&good[0], &good[1], Measure::CkaRbf, &options)],
        1e-6,
        "the others",
    );
}

/// Column j of a matrix whose columns are centred, orthogonal and of one length.
fn wave(samples: usize, i: usize, j: usize) -> f64 {
    (std::f64::consts::PI * (i as f64 + 0.5) * (j + 1) as f64 / samples as f64).cos()
}

fn svcca_takes_any_spectrum(device: Device) {
    let noisy = related(7, 160, &[70, 200]);
    // Balanced one-hot labels have eigenvalues that are exactly equal, and these come in close pairs.
    let labels = Array2::from_shape_fn((160, 10), |(i, j)| f64::from(i % 10 == j));
    let paired = |gap: f64| {
        let centred = Array2::from_shape_fn((160, 24), |(i, j)| {
            wave(160, i, j) * (30 - j / 2) as f64 * (1.0 + gap * (j % 2) as f64)
        });
        centred.dot(&rotation(8, 24))
    };
    for (case, x) in [labels, paired(0.0), paired(1e-11), paired(1e-7), noisy[1].clone()]
        .iter()
        .enumerate()
    {
        for (y, precision) in [x, &noisy[0]]
            .into_iter()
            .flat_map(|y| Precision::ALL.map(|p| (y, p)))
        {
            let found = compare(x, y, Measure::Svcca, &options(device, precision));
            assert_within(
                [found - Pair::new(Measure::Svcca, x.view(), y.view()).score()],
                score_tolerance(Measure::Svcca, precision),
                format!("case {case} at {precision}"),
            );
        }
    }
}

#[test]
fn procrustes_counts_many_columns_beside_one_that_dwarfs_them() {
    let x = Array2::from_shape_fn((800, 768), |(i, j)| {
        wave(800, i, j) * if j == 0 { 8400.0 } else { 1.0 }
    });
    let options = options(Device::Cpu, Precision::F32);
    assert_within(
        [compare(&x, &x.clone(), Measure::Procrustes, &options) - 1.0],
        1e-6,
        "with its copy",
    );
    let [a, b] =
        [[1.0, -1.0, 1.0, -1.0], [1.0, 1.0, -1.0, -1.0]].map(|x| ndarray::arr1(&x).insert_axis(Axis(1)));
    assert_eq!(
        compare::<f64, f64>(&a, &b, Measure::Procrustes, &options).to_string(),
        "0"
    );
}

/// A layer that counts the rows that are read from it.
struct Counted<'a>(Array2<f64>, &'a std::sync::atomic::AtomicUsize);

impl repsim_core::Source for Counted<'_> {
    fn samples(&self) -> usize {
        self.0.nrows()
    }

    fn features(&self) -> usize {
        self.0.ncols()
    }

    fn dtype(&self) -> repsim_core::Dtype {
        self.0.dtype()
    }

    fn read(&self, rows: std::ops::Range<usize>, out: &mut [u8]) -> repsim::Result<()> {
        self.1.fetch_add(rows.len(), std::sync::atomic::Ordering::Relaxed);
        self.0.read(rows, out)
    }
}

#[test]
fn measures_together_read_and_multiply_no_more_than_one() {
    // On the CPU every product reads its rows anew.
    let rows_read = |measures: &str| {
        let count = 0.into();
        let measures = Vec::from_iter(measures.split(',').map(|name| name.parse().unwrap()));
        let layers = Vec::from_iter(
            related(4, 60, &[70, 80])
                .into_iter()
                .map(|x| repsim_core::Layer::new(Counted(x, &count))),
        );
        let hardware = repsim_engine::Hardware {
            device: Device::Cpu,
            ..Default::default()
        };
        let request = repsim_engine::Request::new(&measures, Precision::F32);
        repsim_parity::score(&layers, 0, request, &hardware, Some(32)).unwrap();
        count.load(std::sync::atomic::Ordering::Relaxed)
    };
    assert_eq!(
        rows_read("cka,cka-debiased,cka-rbf,distance-correlation,rsa-euclidean-pearson"),
        rows_read("cka")
    );
    assert_eq!(rows_read("rsa,rsa-cosine-rho-a"), rows_read("rsa"));
    assert!(rows_read("cka,rsa-cosine-pearson") > rows_read("rsa-cosine-pearson"));
}

fn debiased_cka_of_independent_noise_is_near_zero(device: Device) {
    let x = noise(1, 32, 3000);
    let y = noise(2, 32, 3000);
    let options = options(device, Precision::F32);
    assert!(compare(&x, &y, Measure::Cka, &options) > 0.95);
    // Its standard deviation is about √2/n, or 0.046.
    assert_within(
        [compare(&x, &y, Measure::CkaDebiased, &options)],
        0.12,
        "debiased CKA",
    );
    assert_like_reference(device, [Measure::CkaDebiased], &x, &y);
}
