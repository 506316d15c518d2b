use repsim_core::{Measure, Metric, Precision, Result};
use repsim_cpu::reference;
use repsim_engine::{Hardware, Request};
use repsim_io::{Array, Dataset, InMemory, RdmSide, ReadOptions};

use crate::{Case, Check, score_tolerance, worst};

pub fn check(
    case: &Case,
    hardware: &Hardware,
    precisions: &[Precision],
    report: &mut dyn FnMut(Check),
) -> Result<()> {
    let exact = case.exact()?;
    // The reference takes one pair at a time, so each layer is checked against the next and the first.
    let mut pairs: Vec<_> = (1..exact.len())
        .flat_map(|layer| [(layer - 1, layer), (0, layer)])
        .chain([(0, 0)])
        .collect();
    pairs.dedup();
    let expect = |&measure| {
        pairs
            .iter()
            .map(|&(a, b)| case.pair(measure, exact[a].view(), exact[b].view()).score())
            .collect()
    };
    let expected: Vec<Vec<f64>> = case.measures.iter().map(expect).collect();
    for &precision in precisions {
        let scores = case.score(
            case.layers.len(),
            0,
            Request::new(&case.measures, precision),
            hardware,
        )?;
        for (scored, expected) in scores.iter().zip(&expected) {
            let error = worst(
                pairs
                    .iter()
                    .zip(expected)
                    .map(|(&pair, expected)| scored.values()[pair] - expected),
            );
            let quantity = scored.measure().to_string();
            let tolerance = score_tolerance(scored.measure(), precision);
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

/// The first layer against the second one's cosine distances, given as an RDM.
pub fn check_rdms(
    case: &Case,
    hardware: &Hardware,
    precisions: &[Precision],
    report: &mut dyn FnMut(Check),
) -> Result<()> {
    let exact = case.exact()?;
    let x = exact[0].view();
    let y = exact[1].view();
    let measures =
        Vec::from_iter(Measure::all().filter(|measure| matches!(measure, Measure::Rsa(Metric::Cosine, _))));
    let rdm = Array::held(reference::matrix::distances(Metric::Cosine, y, y));
    let read = ReadOptions {
        rdm: Some(RdmSide::Zoo),
        ..ReadOptions::default()
    };
    let dataset = Dataset::of_arrays(vec![InMemory::Tree(rdm.into())], Vec::new(), &read)?;
    let layers = [case.layers[0].clone(), dataset.layers().remove(0)];
    for &precision in precisions {
        let request = Request::new(&measures, precision);
        for scored in crate::score(&layers, 1, request, hardware, case.tile)? {
            let measure = scored.measure();
            let error = worst([scored.values()[(0, 0)] - reference::score(measure, x, y)]);
            let quantity = format!("{measure}, precomputed");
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
