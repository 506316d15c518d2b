//! One number for each pair of models, with its test against chance.

use ndarray::{Array2, Axis, s};
use repsim::{Measure, Permutations, Precision, Results, Rule, Zoo};
use repsim_cpu::reference;
use repsim_engine::shuffled_order;

use crate::support::*;

/// Scores two models at f64. The first `split` layers are the model `a`, and the others `b`.
fn score_two_models(
    layers: &[Array2<f64>],
    split: usize,
    measure: Measure,
    shuffles: Permutations,
) -> Results {
    let mut zoo = Zoo::builder().threads(1).memory(1 << 30);
    for (index, layer) in layers.iter().enumerate() {
        let model = if index < split { "a" } else { "b" };
        zoo = zoo.array(model, index.to_string(), layer.view());
    }
    let options = on_one_thread().precision(Precision::F64);
    score_zoo(zoo, &[measure], options.permutations(shuffles))
}

/// The reference's scores of the layers of `a` × those of `b`, whose samples are put in `order`. Higher is closer.
fn closeness_in_order(
    measure: Measure,
    a: &[Array2<f64>],
    b: &[Array2<f64>],
    order: &[usize],
) -> Array2<f64> {
    Array2::from_shape_fn((a.len(), b.len()), |(row, column)| {
        let reordered = b[column].select(Axis(0), order);
        let score = reference::score(measure, a[row].view(), reordered.view());
        measure.about().closeness(score)
    })
}

/// The summary of `scores`, in which higher is closer. `Last` and `Matched` are written for three layers against five.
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
    // Only the last layers of the two models are related.
    let mut layers = Vec::from_iter((0..8).map(|seed| noise(seed, 25, 4)));
    layers[7] = &layers[7] + &layers[2];
    let (a, b) = layers.split_at(3);

    for measure in [Measure::Cka, Measure::AngularShape] {
        let about = measure.about();
        let results = score_two_models(&layers, 3, measure, Permutations::new(59).seed(4));
        let unshuffled = closeness_in_order(measure, a, b, &Vec::from_iter(0..25));
        let mut shuffles = Vec::new();
        for shuffle in 0..59 {
            shuffles.push(closeness_in_order(measure, a, b, &shuffled_order(4, shuffle, 25)));
        }

        let mut calibrated_scores = Vec::new();
        for rule in Rule::ALL {
            let summary = results.summary(measure, rule).unwrap();
            let chance = summary.chances.unwrap()[(0, 1)];

            let observed = by_definition(rule, &unshuffled);
            let mut null_distribution =
                Vec::from_iter(shuffles.iter().map(|scores| by_definition(rule, scores)));
            let null_mean = null_distribution.iter().sum::<f64>() / 59.0;
            assert_within([summary.values[(0, 1)] - about.closeness(observed)], 1e-9, rule);
            assert_within([chance.mean - about.closeness(null_mean)], 1e-9, rule);

            // The p-value and the 95th percentile count the observed summary among the shuffles.
            null_distribution.push(observed);
            null_distribution.sort_by(f64::total_cmp);
            let reached = null_distribution
                .iter()
                .filter(|&&shuffled| shuffled >= observed)
                .count();
            assert_eq!(chance.p_value, reached as f64 / 60.0, "{rule}");

            if about.higher_is_closer {
                // The 95th percentile of 60 values is the 57th smallest.
                let percentile = null_distribution[56];
                let expected = ((observed - percentile) / (1.0 - percentile)).max(0.0);
                assert_within([chance.calibrated - expected], 1e-9, rule);
            }
            calibrated_scores.push(chance.calibrated);
        }

        // Only a similarity is calibrated, and some rule finds its related pair.
        let all_are_nan = calibrated_scores.iter().all(|score| score.is_nan());
        let any_is_high = calibrated_scores.iter().any(|&score| score > 0.2);
        assert_eq!(all_are_nan, !about.higher_is_closer);
        assert_eq!(any_is_high, about.higher_is_closer);
    }
}

#[test]
fn the_summaries_of_unrelated_models_are_calibrated_to_zero() {
    const TRIALS: u64 = 1000;
    let mut findings = [0; Rule::ALL.len()];
    for trial in 1..=TRIALS {
        let layers = Vec::from_iter((0..10).map(|layer| noise(100 * trial + layer, 20, 4)));
        let results = score_two_models(&layers, 4, Measure::Cka, Permutations::new(19).seed(trial));
        for (rule, count) in Rule::ALL.into_iter().zip(&mut findings) {
            let summary = results.summary(Measure::Cka, rule).unwrap();
            let chance = summary.chances.unwrap()[(0, 1)];
            let is_finding = chance.p_value <= 0.05;
            assert_eq!(chance.calibrated > 0.0, is_finding);
            if is_finding {
                *count += 1;
            }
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
    let results = score_two_models(&layers, 400, Measure::Cka, Permutations::new(1));
    let first_block = results.blocks().next().unwrap();
    assert!(first_block.end < 400);

    let scores = results.scores(Measure::Cka).unwrap();
    let between_models = scores.values().slice_move(s![..400, 400..]).to_owned();
    let summary = |rule| results.summary(Measure::Cka, rule).unwrap().values[(0, 1)];
    for rule in [Rule::Mean, Rule::Best, Rule::Max] {
        assert_within(
            [summary(rule) - by_definition(rule, &between_models)],
            1e-12,
            rule,
        );
    }
    assert_eq!(summary(Rule::Last), between_models[(399, 99)]);
}

#[test]
fn the_command_prints_each_summarys_test() {
    let sandbox = Sandbox::new();
    for (index, layer) in related(1, 30, &[4; 5]).iter().enumerate() {
        let model = if index < 3 { "a" } else { "b" };
        sandbox.write(&format!("zoo/{model}/{index}.npy"), npy(layer.view()));
    }
    let printed = sandbox
        .ok("score zoo -m cka --permutations 39 --summary max --out out")
        .stdout;

    let results = Results::load(sandbox.path("out")).unwrap();
    let summary = results.summary(Measure::Cka, Rule::Max).unwrap();
    let chance = summary.chances.unwrap()[(0, 1)];
    let line = format!(
        "{:.3}   ≤ 0.0250   {:.3}  a and b",
        chance.mean, chance.calibrated
    );
    assert!(printed.starts_with("cka: closest pair of layers"), "{printed}");
    assert!(printed.contains(&line), "{printed}");
}
