//! The statistics of a pair of models: p-values that are adjusted over its layers, and the intervals of its summaries.

use ndarray::{Array1, Array2, Axis};
use repsim::{Bootstrap, Measure, Options, Permutations, Precision, Rule};
use repsim_cpu::reference;
use repsim_engine::shuffled_order;

use crate::support::*;

/// The reference's score with two neighbours, signed so that higher is closer.
fn closeness(measure: Measure, x: &Array2<f64>, y: &Array2<f64>) -> f64 {
    let mut pair = reference::Pair::new(measure, x.view(), y.view());
    pair.neighbors = 2;
    measure.about().closeness(pair.score())
}

/// The closeness of the closest pair of layers of two models, once the samples of `b` are put in `order`.
fn closest_after_shuffle(measure: Measure, a: &[Array2<f64>], b: &[Array2<f64>], order: &[usize]) -> f64 {
    let mut closest = f64::MIN;
    for x in a {
        for y in b {
            closest = closest.max(closeness(measure, x, &y.select(Axis(0), order)));
        }
    }
    closest
}

#[test]
fn adjusted_p_values_take_the_most_extreme_pair_of_two_models() {
    let layers = Vec::from_iter((0..5).map(|seed| noise(seed, 25, 4)));
    let (a, b) = layers.split_at(2);
    for measure in [Measure::Cka, Measure::AngularShape, Measure::CycleKnn] {
        let options = on_one_thread()
            .precision(Precision::F64)
            .neighbors(2)
            .permutations(Permutations::new(19).seed(4));
        let results = score_models(&[("a", a), ("b", b)], &[], &[measure], options);
        let scores = results.scores(measure).unwrap();

        let mut extremes = Vec::new();
        for shuffle in 0..19 {
            let order = shuffled_order(4, shuffle, 25);
            extremes.push(closest_after_shuffle(measure, a, b, &order));
        }

        for row in 0..2 {
            for column in 2..5 {
                let observed = closeness(measure, &layers[row], &layers[column]);
                let reached = extremes
                    .iter()
                    .filter(|&&extreme| extreme >= observed - 1e-9)
                    .count();
                let chance = scores.get(row, column).unwrap().chance.unwrap();
                assert_eq!(chance.p_adjusted, Some((1 + reached) as f64 / 20.0), "{measure}");
            }
        }
    }
}

/// Whether any pair of layers of two models has an adjusted p-value of 0.05 or less.
/// The layers are independent noise, but one layer of `b` also has `planted` times a layer of `a`.
fn finds_a_pair(seed: u64, planted: f64) -> bool {
    let a = Vec::from_iter((0..5).map(|layer| noise(seed + layer, 30, 4)));
    let mut b = Vec::from_iter((0..5).map(|layer| noise(seed + 100 + layer, 30, 4)));
    b[2] += &(planted * &a[3]);

    let options = on_one_thread().permutations(Permutations::new(39).seed(seed));
    let results = score_models(&[("a", &a), ("b", &b)], &[], &[Measure::CkaDebiased], options);
    let scores = results.scores(Measure::CkaDebiased).unwrap();

    for row in 0..5 {
        for column in 5..10 {
            let chance = scores.get(row, column).unwrap().chance.unwrap();
            if chance.p_adjusted.unwrap() <= 0.05 {
                return true;
            }
        }
    }
    false
}

#[test]
fn adjusted_p_values_hold_their_level_and_find_a_planted_pair() {
    let false_findings = share_of_trials(600, |seed| finds_a_pair(seed, 0.0));
    let power = share_of_trials(50, |seed| finds_a_pair(seed, 1.2));
    println!("p_adjusted: {false_findings} false findings, and power {power}");
    assert!(false_findings <= 0.075);
    assert!(power >= 0.9);
}

/// The summary of one pair of models.
struct PairSummary {
    value: f64,
    interval: Option<[f64; 2]>,
}

/// The summaries of two seeded models, for two measures and five rules. With `as_subjects`, the layers of the second
/// model are the subjects of a target.
fn ten_summaries(seed: u64, as_subjects: bool, options: Options) -> Vec<PairSummary> {
    let measures = [Measure::CkaDebiased, Measure::Cka];
    let layers = related(seed, 50, &[20, 24, 22, 26, 20, 24]);
    let (a, b) = layers.split_at(3);
    let results = if as_subjects {
        score_models(&[("a", a)], b, &measures, options)
    } else {
        score_models(&[("a", a), ("b", b)], &[], &measures, options)
    };

    let cell = if as_subjects { (0, 0) } else { (0, 1) };
    let mut summaries = Vec::new();
    for measure in measures {
        for rule in Rule::ALL {
            let summary = results.summary(measure, rule).unwrap();
            summaries.push(PairSummary {
                value: summary.values[cell],
                interval: summary.intervals.map(|intervals| intervals[cell]),
            });
        }
    }
    summaries
}

#[test]
fn summary_intervals_keep_their_coverage() {
    for as_subjects in [false, true] {
        // The true value of a summary is its mean over 400 other samples of stimuli.
        let mut truths = Array1::<f64>::zeros(10);
        for seed in 1000..1400 {
            let summaries = ten_summaries(seed, as_subjects, on_one_thread());
            for (index, summary) in summaries.iter().enumerate() {
                truths[index] += summary.value;
            }
        }
        truths /= 400.0;

        let mut coverage = Array1::<f64>::zeros(10);
        for seed in 0..300 {
            let options = on_one_thread().bootstrap(Bootstrap::new(200).seed(seed));
            let summaries = ten_summaries(seed, as_subjects, options);
            for (index, summary) in summaries.iter().enumerate() {
                if let Some([low, high]) = summary.interval
                    && (low..=high).contains(&truths[index])
                {
                    coverage[index] += 1.0;
                }
            }
        }
        coverage /= 300.0;

        println!("coverage, with subjects {as_subjects}: {coverage:.3}");
        assert!(coverage.iter().all(|share| (0.9..=0.99).contains(share)));
    }
}
