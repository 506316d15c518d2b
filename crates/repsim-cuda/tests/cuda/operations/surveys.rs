//! Surveys of layers, and picked rows.

use repsim_core::backend::*;
use repsim_core::{Dtype, Flaw, Layer, RowNorm, Survey, Undefined};

use crate::coverage::{PICK, SURVEY};
use crate::fixtures::*;

fn layers_of_many_shapes() -> Vec<Layer<'static>> {
    let shapes = [
        (1, 5),
        (2, 3),
        (67, 33),
        (131, 300),
        (30, 1),
        (5, 4100),
        (1500, 3),
        (100, 1100),
    ];
    let mut layers = Vec::new();
    for (index, (rows, cols)) in shapes.into_iter().enumerate() {
        let values = noise(index as u64, rows, cols) + 0.5;
        layers.push(layer(&values, DTYPES[index % DTYPES.len()]));
    }
    for scale in [1e-290, 1e290] {
        layers.push(layer(&(noise(9, 70, 9) * scale), Dtype::F64));
    }
    // The largest peak is in turn in the first warp's columns and in the last's.
    for col in [0, 255] {
        let mut values = noise(10, 9, 256);
        values[[4, col]] = 1e4;
        layers.push(layer(&values, Dtype::F32));
    }
    layers
}

fn assert_surveys_close(got: &Survey, expected: &Survey, norm: RowNorm) {
    // Without a norm, a median is one of the stored values.
    let shift_tolerance = if norm == RowNorm::None { 0.0 } else { 1e-13 };
    assert_close(&got.shift, &expected.shift, shift_tolerance);
    assert_close(&got.peaks, &expected.peaks, 1e-13);
    assert_eq!(got.scale, expected.scale);
    assert_close(&got.mean, &expected.mean, 1e-12);
    assert_close(&got.squared_norms, &expected.squared_norms, 1e-12);
    assert_close(&got.dots_with_mean, &expected.dots_with_mean, 1e-12);
    assert_close(&got.probes, &expected.probes, 1e-12);
    assert_close(
        &got.column_sums_of_squares,
        &expected.column_sums_of_squares,
        1e-12,
    );
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn surveys_agree() {
    let layers = layers_of_many_shapes();
    let layers = Vec::from_iter(&layers);
    run_on_each(SURVEY, |cuda, cpu| {
        for norm in NORMS {
            let on_gpu = cuda.survey(&layers, norm).unwrap();
            let on_cpu = cpu.survey(&layers, norm).unwrap();
            for (got, expected) in on_gpu.iter().zip(&on_cpu) {
                match (got, expected) {
                    (Ok(got), Ok(expected)) => assert_surveys_close(got, expected, norm),
                    _ => assert_eq!(got, expected),
                }
            }
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn the_first_flaw_is_found() {
    let mut values = noise(0, 200, 70);
    values.row_mut(90).fill(0.1);
    values.row_mut(120).fill(0.0);
    values[[150, 69]] = f64::NAN;
    values[[199, 0]] = f64::INFINITY;
    let first_flaw = |norm| match norm {
        RowNorm::None => Flaw {
            row: 150,
            reason: Undefined::NonFinite,
        },
        RowNorm::Unit => Flaw {
            row: 120,
            reason: Undefined::ZeroRow,
        },
        RowNorm::CentredUnit => Flaw {
            row: 90,
            reason: Undefined::ConstantRow,
        },
    };

    run_on_each("survey_rows", |cuda, _| {
        for (dtype, norm) in DTYPES.into_iter().zip(NORMS.into_iter().cycle()) {
            let flawed = layer(&values, dtype);
            let sound = layer(&noise(1, 9, 4), dtype);
            let surveys = cuda.survey(&[&flawed, &sound], norm).unwrap();
            assert_eq!(surveys[0], Err(first_flaw(norm)));
            assert!(surveys[1].is_ok());
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn picked_rows_are_equal() {
    let layers = DTYPES.map(|dtype| layer(&noise(1, 30, 20 + dtype.bytes()), dtype));
    let layers = Vec::from_iter(&layers);
    let rows = [29, 0, 7, 7];
    run_on_each(PICK, |cuda, cpu| {
        let expected = cpu.pick_rows(&layers, &rows).unwrap();
        assert_eq!(
            cuda.pick_rows(&layers, &rows).unwrap(),
            expected,
            "from their sources"
        );

        // A survey leaves the layers on the device.
        cuda.survey(&layers, RowNorm::None).unwrap();
        assert_eq!(
            cuda.pick_rows(&layers, &rows).unwrap(),
            expected,
            "from the device"
        );
    });
}
