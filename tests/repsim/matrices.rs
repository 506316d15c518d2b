//! Distance and kernel matrices, from the library and from `repsim matrix`.

use ndarray::{Array1, Array2, Array3, Axis, array, s};
use repsim::{Device, Float, Kind, Matrix, MatrixFiles, Metric, Options, Precision};
use repsim_cpu::reference::matrix as reference;

use crate::support::*;

on_every_device!(
    a_batch_is_its_items,
    condensed_is_the_upper_triangle,
    the_median_is_exact,
    the_exponential_distance_is_never_nan,
    a_small_budget_gives_the_same_matrix
);

/// A batch of 5 items of noise, each with 7 features.
fn batch_of_noise(seed: u64, rows: usize) -> Array3<f64> {
    let values = Vec::from_iter(noise(seed, 5 * rows, 7));
    Array3::from_shape_vec((5, rows, 7), values).unwrap()
}

fn a_batch_is_its_items(device: Device) {
    // The items differ in scale, so each needs its own median distance.
    let scales = array![1.0, 1e3, 1e-3, 2.0, 5.0]
        .into_shape_with_order((5, 1, 1))
        .unwrap();
    let x = batch_of_noise(1, 19) * scales;
    let w = batch_of_noise(2, 11);
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy(x.view()));
    sandbox.write("w.npy", npy(w.view()));

    for (precision, dtype) in [
        (Precision::F32, "<f4"),
        (Precision::F16, "<f4"),
        (Precision::F64, "<f8"),
    ] {
        let flags = format!("--batch --sigma median --precision {precision} --device {device}");
        sandbox.ok(&format!("matrix gaussian x.npy w.npy {flags} --out k.npy"));
        let written = std::fs::read(sandbox.path("k.npy")).unwrap();
        assert!(String::from_utf8_lossy(&written).contains(dtype));

        // The library gives what the command wrote.
        let kind = Matrix::new(Kind::Gaussian);
        let options = options(device, precision);
        let batch: Array3<f64> = repsim::matrix_batch(&kind, x.view(), Some(w.view()), &options).unwrap();
        assert_eq!(read(&sandbox.path("k.npy")), batch.view().into_dyn());

        for (item, in_batch) in batch.outer_iter().enumerate() {
            let x_item = x.index_axis(Axis(0), item);
            let w_item = w.index_axis(Axis(0), item);
            let alone: Array2<f64> = repsim::matrix(&kind, x_item, Some(w_item), &options).unwrap();
            assert_within(alone - in_batch, 1e-6, item);
        }
    }
}

fn condensed_is_the_upper_triangle(device: Device) {
    let x = noise(3, 210, 9);
    let options = options(device, Precision::F32);
    for (kind, metric) in [
        (Kind::Euclidean, Metric::Euclidean),
        (Kind::Cosine, Metric::Cosine),
        (Kind::Correlation, Metric::Correlation),
    ] {
        let expected = condensed(&reference::distances(metric, x.view(), x.view()));
        let distances: Array1<f64> = repsim::condensed(&kind.into(), x.view(), &options).unwrap();
        assert_within(distances - expected, 2e-5, kind);
    }
}

fn the_median_is_exact(device: Device) {
    // The squared distances are 1, 4, 9, 16, 36 and 49, so σ² is 12.5.
    let x = array![[0.0], [1.0], [3.0], [7.0]];
    let at_distance_3 = (-9f64 / 25.0).exp();
    for precision in Precision::ALL {
        let options = options(device, precision);
        let kernel: Array2<f64> = repsim::matrix(&Kind::Gaussian.into(), x.view(), None, &options).unwrap();
        assert_within([kernel[(0, 2)] - at_distance_3], 1e-7, precision);
        assert_within([kernel[(3, 3)] - 1.0], 1e-7, precision);
    }
}

fn the_exponential_distance_is_never_nan(device: Device) {
    let path = repository("tests/data/hard/distilgpt2-first-token.safetensors:layer.3");
    let mut x = read_layer(&path);
    x.row_mut(7).mapv_inplace(|value| value * 1e200);
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy(x.view()));
    sandbox.write("omega.npy", npy(noise(4, 768, 8).view()));

    for precision in Precision::ALL {
        let line = format!(
            "matrix exponential-distance-squared x.npy --omega omega.npy --precision {precision} --device {device} --out d.npy"
        );
        sandbox.run(&line).expect(0, &["overflow"]);
        for ((i, j), &distance) in sandbox.matrix("d.npy").indexed_iter() {
            let expected = if x.row(i) == x.row(j) { 0.0 } else { f64::INFINITY };
            assert_eq!(distance, expected, "({i}, {j})");
        }
    }
}

fn a_small_budget_gives_the_same_matrix(device: Device) {
    let sandbox = Sandbox::with_zoo(1500, &[5]);
    let small_budget = memory_with_room(7);
    for flags in [
        "euclidean zoo/net/layer.0.npy --condensed",
        "gaussian-distance zoo/net/layer.0.npy",
    ] {
        sandbox.ok(&format!("matrix {flags} --device {device} --out whole.npy"));
        sandbox.ok(&format!(
            "matrix {flags} --device {device} {small_budget} --out cut.npy"
        ));
        let whole = read(&sandbox.path("whole.npy"));
        let cut = read(&sandbox.path("cut.npy"));
        assert_within(whole - cut, 1e-6, flags);
    }
}

/// Asserts that the library's array, which the CPU fills in place, has the bits of the file, which is written from stacks.
fn assert_in_place_like_the_file(case: &str, x: &Array2<f64>, w: Option<&Array2<f64>>) {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy(x.view()));
    let mut files = MatrixFiles::new(sandbox.path("x.npy"), sandbox.path("out.npy"));
    if let Some(w) = w {
        sandbox.write("w.npy", npy(w.view()));
        files.w = Some(sandbox.path("w.npy"));
    }

    for kind in Kind::all() {
        let mut matrix = Matrix::new(kind);
        if kind == Kind::ExponentialDistanceSquared {
            matrix = matrix.omega(noise(9, x.ncols(), 3) / x.ncols() as f64);
        }
        let is_plain_distance = matches!(
            kind,
            Kind::SqEuclidean | Kind::Euclidean | Kind::Cosine | Kind::Correlation
        );
        for precision in Precision::ALL {
            for is_condensed in [false, true] {
                if is_condensed && (w.is_some() || !is_plain_distance) {
                    continue;
                }
                let options = options(Device::Cpu, precision);
                files.condensed = is_condensed;
                files.write(&matrix, &options).unwrap();
                // Only an array of the precision's type is filled in place.
                let in_place = if precision == Precision::F64 {
                    entries::<f64>(&matrix, x, w, is_condensed, &options)
                } else {
                    entries::<f32>(&matrix, x, w, is_condensed, &options)
                };
                let written = read(&files.out);
                assert!(
                    written
                        .iter()
                        .map(|entry| entry.to_bits())
                        .eq(in_place.into_iter().map(f64::to_bits)),
                    "{case}: {kind} at {precision}, condensed: {is_condensed}"
                );
            }
        }
    }
}

/// The entries of a matrix that the library has computed as `T`.
fn entries<T: Float + Into<f64>>(
    matrix: &Matrix,
    x: &Array2<f64>,
    w: Option<&Array2<f64>>,
    is_condensed: bool,
    options: &Options,
) -> Vec<f64> {
    let entries: Vec<T> = if is_condensed {
        Vec::from_iter(repsim::condensed(matrix, x.view(), options).unwrap())
    } else {
        Vec::from_iter(repsim::matrix(matrix, x.view(), w.map(|w| w.view()), options).unwrap())
    };
    entries.into_iter().map(Into::into).collect()
}

#[test]
fn a_matrix_in_place_has_the_bits_of_its_file() {
    // At f16, this many features are multiplied in integers.
    let x = noise(1, 301, 67);
    assert_in_place_like_the_file("X alone", &x, None);
    assert_in_place_like_the_file("X and W", &x, Some(&noise(2, 45, 67)));
    assert_in_place_like_the_file("few features", &noise(3, 50, 3), None);
}

#[test]
fn a_promoted_matrix_in_place_has_the_bits_of_its_file() {
    let mut x = noise(1, 130, 9);
    x.slice_mut(s![..5, ..]).mapv_inplace(|value| value + 1e7);
    assert_in_place_like_the_file("far rows", &x, None);

    // The distance between two far rows has its digits only if the matrix is promoted.
    let options = options(Device::Cpu, Precision::F32);
    let distances: Array1<f32> = repsim::condensed(&Kind::Euclidean.into(), x.view(), &options).unwrap();
    let expected = reference::distances(Metric::Euclidean, x.view(), x.view())[(0, 1)];
    assert_within([f64::from(distances[0]) - expected], 1e-6, "two far rows");
}

#[test]
fn wrong_options_exit_2_with_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy(noise(1, 6, 3).view()));
    sandbox.write("wide.npy", npy(noise(1, 6, 4).view()));
    sandbox.write("two.npy", npy(array![1.0, 2.0].view()));
    sandbox.write("signed.npy", npy(array![1.0, -2.0, 1.0].view()));
    sandbox.write("zeros.npy", npy(Array2::<f64>::zeros((3, 3)).view()));
    sandbox.write("nan.npy", npy(array![[1.0], [f64::NAN]].view()));
    sandbox.write("notes.txt", "mine");
    let files_before = sandbox.list(".");
    let refused = |flags: &str, words: &[&str]| {
        sandbox
            .run(&format!("matrix {flags} --device cpu --out out.npy"))
            .expect(2, words);
    };

    // The widths and relevances of a Gaussian kernel.
    refused(
        "gaussian x.npy --sigma 0",
        &["--sigma is 0", "positive and finite"],
    );
    refused("gaussian x.npy --sigma -1", &["positive and finite"]);
    refused("gaussian x.npy --sigma inf", &["positive and finite"]);
    refused("gaussian x.npy --sigma nan", &["positive and finite"]);
    refused("gaussian x.npy --sigma wide", &["'wide'"]);
    refused(
        "gaussian x.npy --sigmas two.npy",
        &["two.npy", "2 values", "6 rows"],
    );
    refused("gaussian x.npy --sigmas wide.npy", &["wide.npy", "[6, 4]"]);
    refused(
        "gaussian x.npy zeros.npy --sigmas signed.npy",
        &["signed.npy", "-2 at index 1"],
    );
    refused("gaussian x.npy --relevances two.npy", &["two.npy", "3 features"]);
    refused(
        "gaussian x.npy --relevances signed.npy",
        &["signed.npy", "not negative"],
    );
    refused("gaussian zeros.npy", &["zeros.npy", "median distance is 0"]);

    // Options of another kind of matrix.
    refused("gaussian x.npy --omega zeros.npy", &["does not take --omega"]);
    refused("gaussian x.npy --condensed", &["does not take --condensed"]);
    refused("gram x.npy --sigma 1", &["gram does not take --sigma"]);

    // Inputs that do not suit.
    refused("gram x.npy wide.npy", &["wide.npy", "4 features"]);
    refused("gram x.npy --batch", &["x.npy", "(batch, rows, features)"]);
    refused("gram nan.npy", &["nan.npy", "row 1", "non-finite"]);
    refused("cosine x.npy zeros.npy", &["zeros.npy", "row 0", "all zeros"]);
    refused("euclidean x.npy x.npy --condensed", &["X alone"]);

    // The projection of the exponential distance.
    refused("exponential-distance-squared x.npy", &["needs --omega"]);
    refused(
        "exponential-distance-squared x.npy --omega wide.npy",
        &["wide.npy", "3 rows"],
    );
    refused(
        "exponential-distance-squared x.npy --omega two.npy",
        &["two.npy", "features × r"],
    );

    refused("manhattan x.npy", &["unknown kind"]);
    sandbox
        .run("matrix gram x.npy --out x.npy")
        .expect(2, &["overwrite this input"]);
    sandbox
        .run("matrix gram x.npy --out notes.txt")
        .expect(2, &["notes.txt", "will not replace"]);
    sandbox
        .run("compare x.npy x.npy --bootstrap 100 --ci 95")
        .expect(2, &["95", "0.95"]);

    assert_eq!(sandbox.list("."), files_before);
}

#[test]
fn a_doubtful_column_stops_a_matrix_until_its_axes_are_declared() {
    let sandbox = Sandbox::new();
    sandbox.write("x.csv", "a,b,target\n0.5,0.5,0.5\n3.5,0.5,4.5\n");
    sandbox.write("w.npy", npy(array![[0.5], [0.5], [0.5]].view()));
    sandbox
        .run("matrix euclidean x.csv -o d.npy")
        .expect(2, &["'target'", "--axes x.csv=sample,feature"]);
    let line = "matrix euclidean x.csv w.npy -o d.npy --axes x.csv=sample,feature";
    sandbox.ok(&format!("{line} --axes w.npy=feature,sample"));
    assert_eq!(sandbox.matrix("d.npy"), array![[0.0], [5.0]]);
    sandbox
        .run(&format!("{line} --axes v.npy=feature,sample"))
        .expect(2, &["v.npy"]);
}

#[test]
fn axes_for_one_file_spare_another_whose_name_ends_alike() {
    let sandbox = Sandbox::new();
    sandbox.write("raw.npy", npy(array![[0.0, 0.0], [3.0, 4.0]].view()));
    sandbox.write("sub/w.npy", npy(array![[3.0], [4.0]].view()));
    sandbox.ok("matrix euclidean raw.npy sub/w.npy -o d.npy --axes w.npy=feature,sample");
    assert_eq!(sandbox.matrix("d.npy"), array![[5.0], [0.0]]);
}
