//! Checks the permutation test. The engine permutes the matrices that it has computed, while the reference shuffles a
//! layer's rows and scores it anew. They must agree on the mean of the shuffles' scores, and on the p-value.

use ndarray::{ArrayView2, Axis};
use repsim_core::{Measure, Result};
use repsim_engine::{Dependence, PermutationSampler, Permutations, Request};

use crate::case::Case;
use crate::checker::Checker;
use crate::tolerance::worst;

const SEED: u64 = 7;
const SHUFFLES: usize = 2;

/// The outcome of the reference's test.
struct Expected {
    mean: f64,
    p_value: f64,
}

/// Checks each of the case's measures on its first two layers.
pub fn check(checker: &mut Checker) -> Result<()> {
    let case = checker.case;
    let values = case.layers_in_f64()?;
    let x = values[0].view();
    let y = values[1].view();
    let expected_by_measure = Vec::from_iter(
        case.measures
            .iter()
            .map(|&measure| reference_test(case, measure, x, y)),
    );

    for &precision in checker.precisions {
        let request = Request {
            permutations: Some(Permutations::new(SHUFFLES).seed(SEED)),
            ..Request::new(&case.measures, precision)
        };
        let results = case.score_first_pair(request, checker.hardware)?;

        for (scored, expected) in results.iter().zip(&expected_by_measure) {
            let measure = scored.measure();
            let error = match scored.get(0, 0).and_then(|score| score.chance) {
                Some(chance) => worst([chance.mean - expected.mean, chance.p_value - expected.p_value]),
                // The engine gave no test. An error of NaN fails the check.
                None => f64::NAN,
            };
            checker.report_score(format!("{measure}, shuffled"), measure, precision, error);
        }
    }
    Ok(())
}

fn reference_test(case: &Case, measure: Measure, x: ArrayView2<f64>, y: ArrayView2<f64>) -> Expected {
    // A score is *closer* if it says that the layers are more alike: higher for a similarity, and lower for a distance.
    // `about.closeness(a - b)` is positive if the score a is closer than the score b.
    let about = measure.about();
    let sampler = PermutationSampler::new(&Dependence::new(
        y.nrows(),
        &case.design,
        &Request::default().folds,
    ));
    let score_in_order = |order: &[usize]| {
        let reordered = y.select(Axis(0), order);
        case.reference_pair(measure, x, reordered.view()).score()
    };

    // A circular shift of a time series has a seam where the end meets the start, which makes its score less close.
    // So the observed order is scored with seams too, and a shuffle need only reach the less close of the two scores.
    // `docs/chance.md` explains this.
    let mut threshold = case.reference_pair(measure, x, y).score();
    if let Some(order) = sampler.with_seams() {
        let with_seams = score_in_order(&order);
        let is_observed_less_close = about.closeness(threshold - with_seams) < 0.0;
        if !is_observed_less_close {
            threshold = with_seams;
        }
    }

    let scores = Vec::from_iter((0..SHUFFLES).map(|index| score_in_order(&sampler.draw(SEED, index))));
    let shuffles_as_close = scores
        .iter()
        .filter(|&&score| about.closeness(score - threshold) >= 0.0)
        .count();
    Expected {
        mean: scores.iter().sum::<f64>() / SHUFFLES as f64,
        p_value: (1 + shuffles_as_close) as f64 / (1 + SHUFFLES) as f64,
    }
}
