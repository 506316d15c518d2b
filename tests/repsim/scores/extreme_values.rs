//! Large values and far rows, which overflow or cancel in a naive computation.

use half::f16;
use repsim::{Device, Measure};

use crate::support::*;

on_every_device!(
    large_half_precision_values_do_not_overflow,
    far_rows_keep_their_small_distances,
    one_massive_row_does_not_spoil_centring
);

fn large_half_precision_values_do_not_overflow(device: Device) {
    let layers = related(3, 128, &[40, 50]);
    let x = layers[0].mapv(|value| f16::from_f64(60_000.0 + 500.0 * value));
    let y = layers[1].mapv(|value| f16::from_f64(60_000f64.copysign(value) - 400.0 * value));
    assert_like_reference(device, Measure::all(), &x, &y);
}

fn far_rows_keep_their_small_distances(device: Device) {
    let [x, y] = related(4, 128, &[20, 30]).try_into().unwrap();
    let far_x = x + 500_000.0;
    assert_like_reference(device, Measure::all(), &single(&far_x), &single(&y));
}

fn one_massive_row_does_not_spoil_centring(device: Device) {
    // The layers are tall enough for the route through feature space, whose terms would cancel here.
    let [mut x, mut y] = related(7, 400, &[6, 9]).try_into().unwrap();
    x.row_mut(0).mapv_inplace(|value| 1e4 * value);
    y.row_mut(0).mapv_inplace(|value| 1e4 * value);
    let linear_cka = [Measure::Cka, Measure::CkaDebiased];
    assert_like_reference(device, linear_cka, &single(&x), &single(&y));

    let unrelated = noise(8, 400, 5);
    let other_measures = [Measure::CkaRbf, Measure::DistanceCorrelation, Measure::Svcca];
    assert_like_reference(device, other_measures, &single(&x), &single(&unrelated));
}
