//! One number for each pair of models, with its test against chance.

use ndarray::{Array2, Axis};
use repsim::{Measure, Permutations, Precision, Results, Rule, Zoo};
use repsim_cpu::reference;
use repsim_engine::shuffled_order;

use crate::support::*;

/// The first `split` layers are the model `a`, and the others `b`.
fn scored(layers: &[Array2<f64>], split: usize, measure: Measure, shuffles: Permutations) -> Results {
    let mut zoo = Zoo::builder().threads(1).memory(1 << 30);
    for (place, layer) in layers.iter().enumerate() {
        zoo = zoo.array(
            if place < split { "a" } else { "b" },
            place.to_string(),
            layer.view(),
        );
    }
    let options = on_one_thread().precision(Precision::F64);
    score_zoo(zoo, &[measure], options.permutations(shuffles))
}

/// Higher is closer. `last` and `matched` are for three layers against five.
fn by_definition(rule: Rule, scores: &Array2<f64>) -> f64 {
    let best_matches = scores.fold_axis(Axis(1), f64::MIN, |&most, &score| most.max(score));
    match rule {
        Rule::Mean => scores.mean().unwrap(),
        Rule::Best => best_matches.mean().unwrap(),
        Rule::Last => scores[(2, 4)],
        Rule::Matched => (scores[(0, 0)] + scores[(1, 2)] + scores[(2, 4)]) / 3.0,
        _ => best_matches.fold(f64::MIN, |most, &score| most.max(score)),
    }
}

#[test]
fn every_summary_and_its_test_follow_their_definitions() {
    let mut layers = Vec::from_iter((0..8).map(|seed| noise(seed, 25, 4)));
    layers[7] = &layers[7] + &layers[2];
    for measure in [Measure::Cka, Measure::AngularShape] {
        let about = measure.about();
        let results = scored(&layers, 3, measure, Permutations::new(59).seed(4));
        let in_order = |order: Vec<usize>| {
            let score = |(a, b): (usize, usize)| {
                reference::score(
                    measure,
                    layers[a].view(),
                    layers[3 + b].select(Axis(0), &order).view(),
                )
            };
            Array2::from_shape_fn((3, 5), |pair| about.closeness(score(pair)))
        };
        let shuffles = Vec::from_iter((0..59).map(|index| in_order(shuffled_order(4, index, 25))));
        let mut calibrated_scores = Vec::new();
        for rule in Rule::ALL {
            let real = by_definition(rule, &in_order((0..25).collect()));
            let mut all = Vec::from_iter(shuffles.iter().map(|scores| by_definition(rule, scores)));
            let mean = all.iter().sum::<f64>() / 59.0;
            all.push(real);
            all.sort_by(f64::total_cmp);
            let summary = results.summary(measure, rule).unwrap();
            let chance = summary.chances.unwrap()[(0, 1)];
            assert_within(
                [
                    summary.values[(0, 1)] - about.closeness(real),
                    chance.mean - about.closeness(mean),
                ],
                1e-9,
                rule,
            );
            assert_eq!(
                chance.p_value,
                all.iter().filter(|&&shuffled| shuffled >= real).count() as f64 / 60.0,
                "{rule}"
            );
            // The 57th smallest of 60.
            let percentile = all[56];
            if about.higher_is_closer {
                assert_within(
                    [chance.calibrated - ((real - percentile) / (1.0 - percentile)).max(0.0)],
                    1e-9,
                    rule,
                );
            }
            calibrated_scores.push(chance.calibrated);
        }
        assert_eq!(
            calibrated_scores.iter().all(|score| score.is_nan()),
            !about.higher_is_closer
        );
        assert_eq!(
            calibrated_scores.iter().any(|&score| score > 0.2),
            about.higher_is_closer
        );
    }
}

#[test]
fn the_summaries_of_unrelated_models_are_calibrated_to_zero() {
    const TRIALS: u64 = 1000;
    let mut findings = [0; Rule::ALL.len()];
    for trial in 1..=TRIALS {
        let layers = Vec::from_iter((0..10).map(|layer| noise(100 * trial + layer, 20, 4)));
        let results = scored(&layers, 4, Measure::Cka, Permutations::new(19).seed(trial));
        for (rule, findings) in Rule::ALL.into_iter().zip(&mut findings) {
            let chance = results.summary(Measure::Cka, rule).unwrap().chances.unwrap()[(0, 1)];
            assert_eq!(chance.calibrated > 0.0, chance.p_value <= 0.05);
            *findings += u64::from(chance.p_value <= 0.05);
        }
    }
    println!(
        "false findings of {:?} in {TRIALS} trials: {findings:?}",
        Rule::ALL
    );
    assert!(findings.iter().all(|&count| (30..=70).contains(&count)));
}

#[test]
fn a_model_that_is_read_in_several_blocks_has_the_same_summaries() {
    let layers = Vec::from_iter((0..500).map(|seed| noise(seed, 10, 2)));
    let results = scored(&layers, 400, Measure::Cka, Permutations::new(1));
    assert!(results.blocks().next().unwrap().end < 400);
    let all = results.scores(Measure::Cka).unwrap();
    let scores = all.values().slice_move(ndarray::s![..400, 400..]).to_owned();
    for rule in [Rule::Mean, Rule::Best, Rule::Max] {
        assert_within(
            [results.summary(Measure::Cka, rule).unwrap().values[(0, 1)] - by_definition(rule, &scores)],
            1e-12,
            rule,
        );
    }
    assert_eq!(
        results.summary(Measure::Cka, Rule::Last).unwrap().values[(0, 1)],
        scores[(399, 99)]
    );
}

#[test]
fn the_command_prints_each_summarys_test() {
    let sandbox = Sandbox::new();
    for (place, layer) in related(1, 30, &[4; 5]).iter().enumerate() {
        sandbox.write(
            &format!("zoo/{}/{place}.npy", ["a", "b"][place / 3]),
            npy(layer.view()),
        );
    }
    let printed = sandbox
        .ok("score zoo -m cka --permutations 39 --summary max --out out")
        .stdout;
    let chance = Results::load(sandbox.path("out"))
        .unwrap()
        .summary(Measure::Cka, Rule::Max)
        .unwrap()
        .chances
        .unwrap()[(0, 1)];
    let line = format!(
        "{:.3}   ≤ 0.0250   {:.3}  a and b",
        chance.mean, chance.calibrated
    );
    assert!(
        printed.starts_with("cka: closest pair of layers") && printed.contains(&line),
        "{printed}"
    );
}
