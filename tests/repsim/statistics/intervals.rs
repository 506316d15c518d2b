//! Bootstrap and jackknife intervals: their coverage, their definitions and their seeds.

use repsim::{Bootstrap, Device, IntervalMethod, Measure, Precision};
use repsim_parity::coverage::Simulation;
use serde_json::Value;

use crate::support::*;

on_every_device!(a_zoo_has_the_intervals_of_its_pairs);

#[test]
fn intervals_cover_90_to_99_percent() {
    let is_bootstrapped =
        |measure: &Measure| measure.about().intervals == Some(repsim_core::Resampling::DistinctPairs);
    let jackknifed = resampled_measures()
        .filter(is_bootstrapped)
        .map(|measure| (measure, Bootstrap::jackknife()));
    for (measure, bootstrap) in resampled_measures()
        .map(|measure| (measure, Bootstrap::new(150)))
        .chain(jackknifed)
    {
        let coverage = Simulation {
            samples: 50,
            widths: [20, 30],
            trials: 200,
            bootstrap,
        }
        .coverage(measure)
        .unwrap();
        assert!(
            (0.90..=0.99).contains(&coverage),
            "{measure} covers {coverage} by {bootstrap:?}"
        );
    }
}

#[test]
fn a_jackknife_of_ranks_is_that_of_their_correlation() {
    let sandbox = Sandbox::with_zoo(70, &[8; 9]);
    sandbox.ok("score zoo -m rsa-euclidean-spearman,rsa-euclidean-rho-a --interval jackknife --seed 3 --device cpu --out all");
    let pairs = Vec::from_iter((0..70).flat_map(|i| (0..i).map(move |j| (i, j))));
    let [x, y] = [2, 7].map(|layer| {
        let layer = sandbox.matrix(&format!("zoo/net/layer.{layer}.npy"));
        let distances = Vec::from_iter(
            pairs
                .iter()
                .map(|&(i, j)| (&layer.row(i) - &layer.row(j)).pow2().sum()),
        );
        Vec::from_iter(
            distances
                .iter()
                .map(|distance| distances.iter().filter(|other| *other < distance).count() as f64),
        )
    });
    let weights = repsim_engine::resample_weights(IntervalMethod::Jackknife, 3, 70, 0..20);
    let scores = ndarray::Array1::from_iter(weights.chunks(70).map(|w| {
        let [x, y] = [&x, &y].map(|ranks| {
            let kept = ranks.iter().zip(&pairs).filter(|&(_, &(i, j))| w[i] * w[j] > 0.0);
            let kept = ndarray::Array1::from_iter(kept.map(|(rank, _)| *rank));
            &kept - kept.mean().unwrap()
        });
        x.dot(&y) / (x.dot(&x) * y.dot(&y)).sqrt()
    }));
    for measure in ["spearman", "rho-a"] {
        let part = |part| sandbox.matrix(&format!("all/rsa-euclidean-{measure}.{part}.npy"))[(2, 7)];
        assert_within(
            [
                part("mean") - scores.mean().unwrap(),
                part("std") - scores.std(0.0) * 19f64.sqrt(),
            ],
            2e-5,
            measure,
        );
    }
}

#[test]
fn a_seed_gives_the_same_interval_at_any_thread_count() {
    let layers = related(1, 200, &[20, 30]);
    for (measure, method) in resampled_measures().flat_map(|measure| {
        [
            IntervalMethod::Auto,
            IntervalMethod::Jackknife,
            IntervalMethod::Percentile,
        ]
        .map(|method| (measure, method))
    }) {
        let interval = |seed, threads| {
            let options = options(Device::Cpu, Precision::F32)
                .threads(threads)
                .bootstrap(Bootstrap::new(20).seed(seed).method(method));
            let interval = repsim::compare(layers[0].view(), layers[1].view(), measure, &options)
                .unwrap()
                .interval
                .unwrap();
            [interval.mean, interval.low, interval.high, interval.std]
        };
        assert_eq!(interval(1, 1), interval(1, 5), "{measure}");
        assert_ne!(interval(1, 1), interval(2, 1), "{measure}");
    }
}

#[test]
fn a_resample_of_equal_rows_has_no_score() {
    let mut x = ndarray::Array2::from_elem((40, 3), 0.3);
    let y = noise(1, 40, 4);
    x.row_mut(7).assign(&noise(2, 1, 3).row(0));
    let weights = repsim_engine::resample_weights(IntervalMethod::Percentile, 1, 40, 0..30);
    let with_the_odd_row = weights.chunks(40).filter(|weights| weights[7] > 0.0).count();
    let options = options(Device::Cpu, Precision::F32)
        .bootstrap(Bootstrap::new(30).seed(1).method(IntervalMethod::Percentile));
    for measure in ["cka", "distance-correlation", "rsa-euclidean-pearson"] {
        let score = repsim::compare(x.view(), y.view(), measure.parse().unwrap(), &options).unwrap();
        assert_eq!(score.interval.unwrap().resamples, with_the_odd_row, "{measure}");
    }
}

fn a_zoo_has_the_intervals_of_its_pairs(device: Device) {
    let sandbox = Sandbox::with_zoo(70, &[8, 3, 90, 12]);
    sandbox.write(
        "zoo/net/layer.1.npy",
        npy(ndarray::Array2::<f32>::zeros((70, 3)).view()),
    );
    let flags = format!(
        "-m cka,cka-debiased,procrustes,rsa,rsa-euclidean-pearson --bootstrap 12 --ci 0.8 --device {device}"
    );
    sandbox.ok(&format!("score zoo {flags} --tile 32 --out all"));
    let run: Value = serde_json::from_str(&sandbox.text("all/run.json")).unwrap();
    let seed = run["seed"].as_u64().unwrap();
    sandbox.ok(&format!(
        "score zoo/net/layer.0.npy zoo/net/layer.1.npy --against zoo {flags} --seed {seed} --out some"
    ));
    let pair = sandbox.ok(&format!(
        "compare zoo/net/layer.2.npy zoo/net/layer.0.npy {flags} --seed {seed} --json"
    ));
    let pair: Value = serde_json::from_str(&pair.stdout).unwrap();
    assert_eq!(pair.as_object().unwrap().len(), 5);
    for (measure, score) in pair.as_object().unwrap() {
        let jackknife = matches!(&**measure, "cka" | "procrustes");
        assert_eq!(
            score["method"],
            if jackknife { "jackknife" } else { "distinct-pairs" }
        );
        assert_eq!(
            (&score["n_bootstraps"], &score["ci_level"]),
            (&if jackknife { 20 } else { 12 }.into(), &0.8.into())
        );
        for (part, folder) in ["mean", "ci_low", "ci_high", "std"]
            .into_iter()
            .flat_map(|part| [(part, "all"), (part, "some")])
        {
            let matrix = sandbox.matrix(&format!("{folder}/{measure}.{part}.npy"));
            assert_within(
                [matrix[(0, 2)] - score[part].as_f64().unwrap()],
                2e-5,
                format!("{measure} {part} in {folder}"),
            );
            assert!(matrix[(1, 2)].is_nan());
        }
    }
}
