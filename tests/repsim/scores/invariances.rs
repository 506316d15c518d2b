//! Changes of the layers, or of the tile size, that must leave a score as it is.

use ndarray::{Array2, Axis};
use repsim::{Device, Measure, Metric, Precision};
use repsim_core::Layer;
use repsim_engine::{Hardware, Request};

use crate::support::*;

on_every_device!(
    scores_are_symmetric_and_one_for_a_copy,
    scale_changes_nothing,
    a_shared_row_order_changes_nothing,
    rotation_and_shift_change_nothing,
    the_tile_size_changes_nothing
);

/// Scores the layers as they are and after `change`, and compares the measures that `invariant` picks.
fn assert_invariant(
    device: Device,
    invariant: impl Fn(Measure) -> bool,
    change: impl Fn(usize, &Array2<f64>) -> Array2<f64>,
) {
    let measures: Vec<Measure> = Measure::all().filter(|&measure| invariant(measure)).collect();
    for (seed, precision) in (20..).zip(Precision::ALL) {
        let layers = related(seed, 128 + seed as usize, &[9, 33, 20]);
        let changed: Vec<_> = layers
            .iter()
            .enumerate()
            .map(|(index, layer)| change(index, layer))
            .collect();
        let score = |layers: &[Array2<f64>]| {
            repsim::score(
                &layers.iter().map(|layer| layer.view()).collect::<Vec<_>>(),
                &measures,
                &options(device, precision),
            )
            .unwrap()
        };
        for (before, after) in score(&layers).iter().zip(score(&changed)) {
            assert_within(
                &before.values() - &after.values(),
                score_tolerance(after.measure(), precision),
                format!("{} at {precision}", after.measure()),
            );
        }
    }
}

fn scores_are_symmetric_and_one_for_a_copy(device: Device) {
    for (seed, precision) in (0..).zip(Precision::ALL) {
        let layers = related(seed, 130, &[17, 40]);
        let x = &layers[0];
        let y = &layers[1];
        let options = options(device, precision);
        for measure in Measure::all().filter(|measure| measure.about().symmetric) {
            let mut errors =
                vec![compare(x, &x.clone(), measure, &options) - f64::from(measure.about().higher_is_closer)];
            // The published formula of CKNNA depends a little on the order of the layers.
            errors.extend(
                (measure != Measure::Cknna)
                    .then(|| compare(x, y, measure, &options) - compare(y, x, measure, &options)),
            );
            assert_within(
                errors,
                score_tolerance(measure, precision),
                format!("{measure} at {precision}"),
            );
        }
    }
}

fn scale_changes_nothing(device: Device) {
    assert_invariant(device, |_| true, |index, layer| layer * [1e-7, 1e18, 3e4][index]);
    assert_invariant(
        device,
        |_| true,
        |index, layer| layer * [1e-200, 1e200, 1.0][index],
    );
    let layers = related(5, 128, &[8, 12]);
    for measure in Measure::all() {
        let options = options(device, Precision::F32);
        let scaled = compare(
            &single(&(&layers[0] * 1e-7)),
            &single(&(&layers[1] * 1e18)),
            measure,
            &options,
        );
        assert_within(
            [scaled - compare(&layers[0], &layers[1], measure, &options)],
            score_tolerance(measure, Precision::F32),
            measure,
        );
    }
}

fn a_shared_row_order_changes_nothing(device: Device) {
    assert_invariant(
        device,
        // A sample's fold goes by its place.
        |measure| measure != Measure::Ridge,
        |_, layer| {
            let keys = noise(9, layer.nrows(), 1);
            let mut order = Vec::from_iter(0..layer.nrows());
            order.sort_by(|&a, &b| keys[(a, 0)].total_cmp(&keys[(b, 0)]));
            layer.select(Axis(0), &order)
        },
    );
}

fn rotation_and_shift_change_nothing(device: Device) {
    let rotates = |measure| {
        !matches!(
            measure,
            Measure::Ridge | Measure::SoftMatch | Measure::Rsa(Metric::Correlation, _)
        )
    };
    assert_invariant(device, rotates, |index, layer| {
        layer.dot(&rotation(index as u64, layer.ncols()))
    });
    let shifts = |measure: Measure| {
        !measure.about().options.contains(&"neighbors")
            && !matches!(measure, Measure::Rsa(Metric::Cosine | Metric::Correlation, _))
    };
    assert_invariant(device, shifts, |index, layer| {
        layer + 1000.0 * noise(index as u64, 1, layer.ncols())
    });
}

fn the_tile_size_changes_nothing(device: Device) {
    let layers: Vec<Layer> = related(6, 150, &[60, 90, 170])
        .into_iter()
        .map(Layer::new)
        .collect();
    for precision in Precision::ALL {
        let request = Request::new(
            &Measure::all()
                .filter(|&measure| {
                    !matches!(
                        measure,
                        Measure::Procrustes
                            | Measure::Svcca
                            | Measure::AngularShape
                            | Measure::Ridge
                            | Measure::SoftMatch
                    )
                })
                .collect::<Vec<_>>(),
            precision,
        );
        let hardware = Hardware {
            device,
            ..Hardware::default()
        };
        let score = |tile| repsim_parity::score(&layers, 0, request.clone(), &hardware, Some(tile)).unwrap();
        let whole = score(150);
        for (whole, cut) in [31, 64, 149]
            .into_iter()
            .flat_map(|tile| whole.iter().zip(score(tile)))
        {
            assert_within(
                &whole.values() - &cut.values(),
                score_tolerance(cut.measure(), precision),
                format!("{} at {precision}", cut.measure()),
            );
        }
    }
}
