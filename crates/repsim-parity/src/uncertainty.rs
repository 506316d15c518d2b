use ndarray::Axis;
use repsim_core::{Measure, Method, Precision, Result};
use repsim_cpu::reference::Pair;
use repsim_engine::{
    Bootstrap, Dependence, Hardware, IntervalMethod, Orders, Permutations, Request, ResampledUnit, Resampler,
    resampled_rows,
};

use crate::{Case, Check, score_tolerance, worst};

const SEED: u64 = 7;

/// The engine reweights, and the reference scores each resample anew. They must agree on the mean and
/// the spread of the resamples' scores.
pub fn check_intervals(
    case: &Case,
    hardware: &Hardware,
    precisions: &[Precision],
    report: &mut dyn FnMut(Check),
) -> Result<()> {
    let exact = case.exact()?;
    let x = exact[0].view();
    let y = exact[1].view();
    let samples = exact[0].nrows();
    let resampler = Resampler::new(&Dependence::new(samples, &case.design, &Request::default().folds));
    for asked in [
        IntervalMethod::Auto,
        IntervalMethod::Jackknife,
        IntervalMethod::Percentile,
    ] {
        // `Auto` has checked the other jackknives. That of ranks keeps the whole sample's, which the reference does not.
        let is_checked = |measure: &Measure| match asked {
            IntervalMethod::Jackknife => {
                matches!(measure, Measure::CkaDebiased | Measure::Rsa(_, Method::Pearson))
            }
            IntervalMethod::Percentile if resampler.unit == ResampledUnit::Block => false,
            _ => measure.about().intervals.is_some(),
        };
        let measures = Vec::from_iter(case.measures.iter().copied().filter(is_checked));
        if measures.is_empty() {
            continue;
        }
        let expect = |measure: Measure, method: IntervalMethod| {
            let count = if method == IntervalMethod::Jackknife {
                resampler.deletions()
            } else {
                3
            };
            let replicate = |weights: &[f32]| {
                let distinct_pairs = method == IntervalMethod::DistinctPairs;
                Pair {
                    rows: resampled_rows(weights),
                    distinct_pairs,
                    ..Pair::new(measure, x, y)
                }
                .score()
            };
            let replicates: ndarray::Array1<f64> = resampler
                .weights(method, SEED, 0..count)
                .chunks(samples)
                .map(replicate)
                .collect();
            let std = if count == 3 {
                replicates.std(1.0)
            } else {
                replicates.std(0.0) * (count as f64 - 1.0).sqrt()
            };
            (replicates.sum() / count as f64, std)
        };
        let mut expected = vec![None; measures.len()];
        for &precision in precisions {
            let bootstrap = Some(Bootstrap::new(3).seed(SEED).method(asked));
            let request = Request {
                bootstrap,
                ..Request::new(&measures, precision)
            };
            let scores = case.score(2, 1, request, hardware)?;
            for (scored, expected) in scores.iter().zip(&mut expected) {
                let measure = scored.measure();
                let interval = scored.get(0, 0).and_then(|score| score.interval);
                let method = interval.map_or(asked, |interval| interval.method);
                let (mean, std) = *expected.get_or_insert_with(|| expect(measure, method));
                let error = worst(
                    interval
                        .into_iter()
                        .flat_map(|interval| [interval.mean - mean, interval.std - std]),
                );
                let quantity = format!("{measure}, {method}");
                let tolerance = score_tolerance(measure, precision);
                report(Check {
                    case: case.name.clone(),
                    quantity,
                    precision,
                    error,
                    tolerance,
                });
            }
        }
    }
    Ok(())
}

/// The engine reorders what it has, and the reference scores each shuffled layer anew. They must agree on the
/// mean under chance, and on the p-value.
pub fn check_chance(
    case: &Case,
    hardware: &Hardware,
    precisions: &[Precision],
    report: &mut dyn FnMut(Check),
) -> Result<()> {
    const COUNT: usize = 2;
    let exact = case.exact()?;
    let x = exact[0].view();
    let y = exact[1].view();
    let orders = Orders::new(&Dependence::new(
        y.nrows(),
        &case.design,
        &Request::default().folds,
    ));
    let expect = |&measure: &Measure| {
        let shuffled = |index| y.select(Axis(0), &orders.draw(SEED, index));
        let scores =
            Vec::from_iter((0..COUNT).map(|index| case.pair(measure, x, shuffled(index).view()).score()));
        let real = case.pair(measure, x, y).score();
        let seamed = orders
            .with_seams()
            .map(|order| case.pair(measure, x, y.select(Axis(0), &order).view()).score());
        let farther = |a: f64, b: f64| {
            if measure.about().closeness(a - b) < 0.0 {
                a
            } else {
                b
            }
        };
        let real = seamed.into_iter().fold(real, farther);
        let reached = scores
            .iter()
            .filter(|&&score| measure.about().closeness(score - real) >= 0.0)
            .count();
        (
            scores.iter().sum::<f64>() / COUNT as f64,
            (1 + reached) as f64 / (1 + COUNT) as f64,
        )
    };
    let expected = Vec::from_iter(case.measures.iter().map(expect));
    for &precision in precisions {
        let permutations = Some(Permutations::new(COUNT).seed(SEED));
        let request = Request {
            permutations,
            ..Request::new(&case.measures, precision)
        };
        let scores = case.score(2, 1, request, hardware)?;
        for (scored, (mean, p_value)) in scores.iter().zip(&expected) {
            let measure = scored.measure();
            let chance = scored.get(0, 0).and_then(|score| score.chance);
            let error = worst(
                chance
                    .into_iter()
                    .flat_map(|chance| [chance.mean - mean, chance.p_value - p_value]),
            );
            let quantity = format!("{measure}, shuffled");
            let tolerance = score_tolerance(measure, precision);
            report(Check {
                case: case.name.clone(),
                quantity,
                precision,
                error,
                tolerance,
            });
        }
    }
    Ok(())
}
