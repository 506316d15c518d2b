//! Data that naive code gets wrong.

use half::f16;
use ndarray::{Array2, Axis, s};
use repsim::{Device, Measure, Method, Metric, Precision, Undefined};
use repsim_cpu::reference;

use crate::harness::*;

on_every_device!(
    debiased_cka_of_independent_noise_is_near_zero,
    large_half_precision_values_do_not_overflow,
    far_rows_keep_their_small_distances,
    integers_keep_their_ties,
    duplicate_rows_tie_exactly,
    one_massive_row_does_not_spoil_centring,
    procrustes_is_one_for_a_rotated_copy,
    procrustes_options_and_widths_follow_the_definition,
    an_undefined_score_is_nan_with_its_reason,
    tiny_samples_have_their_exact_scores,
);

const EUCLIDEAN: [Measure; 3] = [
    Measure::Rsa(Metric::Euclidean, Method::Spearman),
    Measure::Rsa(Metric::Euclidean, Method::Pearson),
    Measure::Rsa(Metric::Euclidean, Method::RhoA),
];

fn assert_like_reference<A: repsim::Element + Into<f64>>(
    device: Device,
    measures: impl IntoIterator<Item = Measure>,
    x: &Array2<A>,
    y: &Array2<A>,
) {
    for measure in measures {
        let expected = reference::score(measure, x.mapv(Into::into).view(), y.mapv(Into::into).view());
        for precision in Precision::ALL {
            let options = options(device, precision);
            let found = compare_as_read(independent_rows(), x.view(), y.view(), measure, &options).value;
            assert_within(
                [found - expected],
                score_tolerance(measure, precision),
                format!("{measure} at {precision}"),
            );
        }
    }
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

fn large_half_precision_values_do_not_overflow(device: Device) {
    let layers = related(3, 128, &[40, 50]);
    let x = layers[0].mapv(|value| f16::from_f64(60_000.0 + 500.0 * value));
    let y = layers[1].mapv(|value| f16::from_f64(60_000f64.copysign(value) - 400.0 * value));
    assert_like_reference(device, Measure::all(), &x, &y);
}

fn far_rows_keep_their_small_distances(device: Device) {
    let layers = related(4, 128, &[20, 30]);
    assert_like_reference(
        device,
        Measure::all(),
        &single(&(&layers[0] + 500_000.0)),
        &single(&layers[1]),
    );
}

fn integers_keep_their_ties(device: Device) {
    let one_hot = |step: usize| Array2::from_shape_fn((130, 7), |(i, j)| f32::from(i / step % 7 == j));
    let counts = single(&(noise(5, 130, 4) + 1000.0).round());
    for (x, y) in [(one_hot(1), one_hot(3)), (one_hot(2), counts)] {
        assert_like_reference(device, EUCLIDEAN, &x, &y);
    }
}

fn duplicate_rows_tie_exactly(device: Device) {
    let layers = related(6, 150, &[30, 45]);
    let repeat = |layer: &Array2<f64>, period: usize| {
        single(&layer.select(Axis(0), &Vec::from_iter((0..150).map(|row| row % period))))
    };
    assert_like_reference(
        device,
        Measure::all(),
        &repeat(&layers[0], 40),
        &repeat(&layers[1], 100),
    );
}

fn one_massive_row_does_not_spoil_centring(device: Device) {
    // Tall enough for the feature route, which would cancel here.
    let mut layers = related(7, 400, &[6, 9]);
    layers
        .iter_mut()
        .for_each(|layer| layer.row_mut(0).mapv_inplace(|value| 1e4 * value));
    assert_like_reference(
        device,
        [Measure::Cka, Measure::CkaDebiased],
        &single(&layers[0]),
        &single(&layers[1]),
    );
    let others = [Measure::CkaRbf, Measure::DistanceCorrelation, Measure::Svcca];
    assert_like_reference(device, others, &single(&layers[0]), &single(&noise(8, 400, 5)));
}

fn procrustes_is_one_for_a_rotated_copy(device: Device) {
    for (samples, width) in [(128, 30), (40, 90)] {
        let mut x = noise(8, samples, width);
        x.slice_mut(s![.., ..;4]).fill(3.0);
        let y = x.dot(&rotation(9, width)) * 7.0 + 2.0;
        for precision in Precision::ALL {
            let found = compare(&x, &y, Measure::Procrustes, &options(device, precision));
            assert_within(
                [found - 1.0],
                score_tolerance(Measure::Procrustes, precision),
                precision,
            );
        }
    }
}

fn procrustes_options_and_widths_follow_the_definition(device: Device) {
    let layers = related(10, 128, &[12, 140]);
    let x = &layers[0] * 3.0 + 1.0;
    let y = &layers[1] - 0.5;
    for (center, scale) in [(true, false), (false, true), (false, false)] {
        let expected = reference::procrustes(x.view(), y.view(), center, scale);
        for precision in Precision::ALL {
            let found = compare(
                &x,
                &y,
                Measure::Procrustes,
                &options(device, precision).center(center).scale(scale),
            );
            assert_within(
                [found - expected],
                score_tolerance(Measure::Procrustes, precision),
                format!("{center} {scale} {precision}"),
            );
        }
    }
}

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
