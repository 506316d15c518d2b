//! Layers that have no score, and layers with very few samples.

use ndarray::{Array2, s};
use repsim::{Device, Measure, Method, Metric, Precision, Undefined};
use repsim_cpu::reference;

use crate::support::*;

on_every_device!(
    an_undefined_score_is_nan_with_its_reason,
    tiny_samples_have_their_exact_scores
);

fn an_undefined_score_is_nan_with_its_reason(device: Device) {
    let good = related(11, 20, &[6, 7]);
    let with = |change: fn(&mut Array2<f64>)| {
        let mut layer = noise(12, 20, 5);
        change(&mut layer);
        layer
    };
    let correlation = Measure::Rsa(Metric::Correlation, Method::Pearson);
    let all: Vec<Measure> = Measure::all().collect();
    let cases = [
        (with(|x| x[(19, 4)] = f64::NAN), &all[..], Undefined::NonFinite),
        (
            with(|x| x[(0, 0)] = f64::NEG_INFINITY),
            &all,
            Undefined::NonFinite,
        ),
        (
            Array2::from_shape_fn((20, 5), |(_, j)| 0.1 * j as f64),
            &all,
            Undefined::Constant,
        ),
        (
            with(|x| x.row_mut(3).fill(0.0)),
            &[Measure::RSA],
            Undefined::ZeroRow,
        ),
        (
            with(|x| x.row_mut(3).fill(0.1)),
            &[correlation],
            Undefined::ConstantRow,
        ),
        (
            rotation(13, 20),
            &[EUCLIDEAN[0], EUCLIDEAN[1], EUCLIDEAN[2], Measure::RSA],
            Undefined::ConstantRdm,
        ),
        (
            Array2::from_shape_fn((20, 5), |(i, j)| (0.1 + i as f64) * (0.3 + j as f64)),
            &[Measure::RSA, correlation],
            Undefined::ConstantRdm,
        ),
        (rotation(13, 20), &[Measure::CkaDebiased], Undefined::ZeroHsic),
        (
            with(|x| x.slice_mut(s![1.., ..]).fill(0.3)),
            &[Measure::CkaDebiased],
            Undefined::ZeroHsic,
        ),
    ];
    for ((bad, measures, reason), precision) in cases
        .iter()
        .flat_map(|case| Precision::ALL.map(|precision| (case, precision)))
    {
        let options = options(device, precision);
        for scored in
            repsim::score(&[good[0].view(), bad.view(), good[1].view()], measures, &options).unwrap()
        {
            let measure = scored.measure();
            let values = scored.values();
            assert_eq!(scored.row_undefined(1), Some(*reason), "{measure} at {precision}");
            assert!(
                values
                    .row(1)
                    .iter()
                    .chain(values.column(1))
                    .all(|score| score.is_nan())
            );
            assert_within(
                [values[(0, 2)] - compare(&good[0], &good[1], measure, &options)],
                score_tolerance(measure, precision),
                measure,
            );
        }
    }
}

fn tiny_samples_have_their_exact_scores(device: Device) {
    let all = (1..6).flat_map(|samples| Measure::all().map(move |measure| (samples, measure)));
    for (samples, measure) in all.filter(|&(samples, measure)| {
        measure != Measure::Ridge && (samples > 1 || !measure.about().options.contains(&"neighbors"))
    }) {
        let x = noise(14, samples, 4);
        let y = noise(15, samples, 3);
        let found = repsim::compare(
            x.view(),
            y.view(),
            measure,
            &options(device, Precision::F64).neighbors(1),
        )
        .unwrap();
        match (reference::Pair {
            neighbors: 1,
            ..reference::Pair::new(measure, x.view(), y.view())
        })
        .score()
        {
            expected if expected.is_nan() => assert!(
                found.value.is_nan() && found.undefined == Some(Undefined::TooFewSamples),
                "{measure} {samples}"
            ),
            expected => assert_within(
                [found.value - expected],
                score_tolerance(measure, Precision::F64),
                format!("{measure} of {samples}"),
            ),
        }
    }
}
