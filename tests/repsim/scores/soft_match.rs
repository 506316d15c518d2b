//! `soft-match` is right whether it reads a layer whole or in blocks, also for columns that are hard to standardise.

use ndarray::{Array1, Array2, s};
use repsim::{Device, Measure, Permutations, Precision, Run, Zoo};
use repsim_cpu::reference;

use crate::support::*;

on_every_device!(
    a_constant_column_is_no_match_for_negative_correlations,
    the_scale_of_each_column_is_ignored,
    a_huge_offset_is_ignored
);

const SAMPLES: usize = 130;

/// Asserts that `x` scores against `y` as `plain_x` does in the reference, at every precision.
fn assert_scores_like(device: Device, x: &Array2<f64>, plain_x: &Array2<f64>, y: &Array2<f64>, label: f64) {
    let expected = reference::score(Measure::SoftMatch, plain_x.view(), y.view());
    for precision in Precision::ALL {
        let score = compare(x, y, Measure::SoftMatch, &options(device, precision));
        let tolerance = score_tolerance(Measure::SoftMatch, precision);
        assert_within([score - expected], tolerance, format!("{label:e} at {precision}"));
    }
}

fn a_constant_column_is_no_match_for_negative_correlations(device: Device) {
    let cause = noise(1, SAMPLES, 1);
    let mut x = 0.5 * noise(2, SAMPLES, 19) + &cause;
    let mut y = 0.5 * noise(3, SAMPLES, 7) - &cause;
    x.slice_mut(s![.., ..;3]).fill(0.1);
    y.column_mut(6).fill(0.0);

    assert!(reference::score(Measure::SoftMatch, x.view(), y.view()) < -0.5);
    assert_like_reference(device, [Measure::SoftMatch], &x, &y);
}

fn the_scale_of_each_column_is_ignored(device: Device) {
    let [x, y] = related(1, SAMPLES, &[21, 12]).try_into().unwrap();
    // From 1e60 on, the survey's squares of the tiny columns are too small to use.
    for factor in [1e6, 1e25, 1e45, 1e60, 1e150] {
        let scales = Array1::from_shape_fn(21, |column| [factor, 1.0, 1.0 / factor][column % 3]);
        assert_scores_like(device, &(&x * &scales), &x, &y, factor);
    }
}

fn a_huge_offset_is_ignored(device: Device) {
    let [x, y] = related(1, SAMPLES, &[21, 12]).try_into().unwrap();
    // From about 1e9 on, one subtraction cannot centre the columns.
    for offset in [1e4, 1e7, 1e8, 1e10, -1e14] {
        let moved = &x + offset;
        // Adding the offset has rounded the values, and subtracting it is exact.
        assert_scores_like(device, &moved, &(&moved - offset), &y, offset);
    }
}

#[test]
fn whole_layers_and_layers_in_blocks_have_the_same_scores() {
    let mut layers = related(1, SAMPLES, &[1100, 30, 1030]);
    layers[0].slice_mut(s![.., ..;7]).fill(2.0);
    layers[1].column_mut(4).fill(2.0);
    let mut zoo = Zoo::builder();
    for (index, layer) in layers.iter().enumerate() {
        zoo = zoo.array("net", index.to_string(), layer.view());
    }
    let zoo = zoo.open().unwrap();

    let sandbox = Sandbox::new();
    let score_within = |memory: u64| {
        let options = options(Device::Cpu, Precision::F32).permutations(Permutations::new(9).seed(1));
        let run = Run::new(&zoo)
            .measures([Measure::SoftMatch])
            .options(options.memory(memory))
            .out(sandbox.path(&memory.to_string()));
        let disk_bytes = run.plan().unwrap().forecast().disk;
        (
            run.score().unwrap().scores(Measure::SoftMatch).unwrap(),
            disk_bytes,
        )
    };
    // Below 1 GiB, a layer of over 1,024 columns is written out in blocks. The narrow layer is whole in both runs.
    let (whole, disk_when_whole) = score_within(1 << 30);
    let (in_blocks, disk_in_blocks) = score_within(1 << 28);
    assert!(disk_in_blocks > disk_when_whole + (SAMPLES * 2000 * size_of::<f32>()) as u64);

    let tolerance = score_tolerance(Measure::SoftMatch, Precision::F32);
    for (a, b) in [(0, 1), (0, 2), (1, 2)] {
        let expected = reference::score(Measure::SoftMatch, layers[a].view(), layers[b].view());
        let [whole, in_blocks] = [&whole, &in_blocks].map(|scored| scored.get(a, b).unwrap());
        let errors = [whole.value - expected, in_blocks.value - expected];
        assert_within(errors, tolerance, format!("layers {a} and {b}"));

        let chance_gap = whole.chance.unwrap().mean - in_blocks.chance.unwrap().mean;
        assert_within([chance_gap], tolerance, format!("shuffles of {a} and {b}"));
    }
}
