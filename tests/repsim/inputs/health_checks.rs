//! The warnings about layers whose scores would mislead, and `--standardize` as a remedy.

use ndarray::{Array2, Axis};
use repsim::{Device, Measure, Precision};

use crate::support::*;

on_every_device!(health_checks_find_what_misleads);

fn health_checks_find_what_misleads(device: Device) {
    let sandbox = Sandbox::new();
    let one_hot = Array2::from_shape_fn((90, 40), |(i, j)| f64::from(i % 30 == j));
    sandbox.write("zoo/one-hot.npy", npy(one_hot.view()));
    let mut outlier = noise(3, 90, 40);
    outlier.row_mut(7).fill(100.0);
    sandbox.write("zoo/outlier.npy", npy(outlier.view()));

    sandbox
        .run(&format!("score zoo --device {device} --out out"))
        .expect(0, &["one-hot (60 of 90)", "one sample holds"]);
    let csv = sandbox.text("out/layers.csv");
    assert!(csv.starts_with("index,model,layer,samples,features,status,non_finite,constant_columns,duplicate_rows,top_column_share,top_row_share,depth\n"));
    assert!(csv.contains("ok,false,10,60,0.0333,0.0111,0\n"), "{csv}");

    // The table ends with the outlier layer's `top_column_share`, `top_row_share` and `depth`.
    let mut last_fields = csv.trim().rsplit(',').skip(1);
    let top_row_share: f64 = last_fields.next().unwrap().parse().unwrap();
    let top_column_share: f64 = last_fields.next().unwrap().parse().unwrap();

    let squares = (&outlier - outlier.mean_axis(Axis(0)).unwrap()).pow2();
    let row_error = top_row_share - worst(squares.sum_axis(Axis(1))) / squares.sum();
    let column_error = top_column_share - worst(squares.sum_axis(Axis(0))) / squares.sum();
    assert_within([row_error, column_error], 1e-4, "the shares");
}

#[test]
fn standardising_undoes_a_dominant_column() {
    let sandbox = Sandbox::new();
    let zoo = repository("examples/zoo");
    sandbox
        .run(&format!("inspect {zoo:?} --layers layer.3"))
        .expect(0, &["try --standardize: distilgpt2/layer.3 (86%)"]);
    // From NumPy, in f64.
    for (flag, expected) in [("", 0.371_822), ("--standardize", 0.828_923)] {
        sandbox.ok(&format!(
            "score {zoo:?} --layers distil*/layer.3 -m cka {flag} --out out{flag}"
        ));
        let score = sandbox.matrix(&format!("out{flag}/cka.npy"))[(0, 1)];
        assert_within([score - expected], 1e-5, flag);
        let record = sandbox.text(&format!("out{flag}/run.json"));
        assert!(record.contains(&format!("\"standardize\": {}", !flag.is_empty())));
    }

    // x is y with extreme scales, and with one more column that is constant.
    let mut x = noise(4, 50, 3) * ndarray::array![1e200, 1e-200, 1.0];
    let y = noise(4, 50, 3);
    let options = options(Device::Cpu, Precision::F64);
    x.push_column(ndarray::Array1::from_elem(50, 0.1).view()).unwrap();
    let standardized = repsim::Zoo::builder().standardize(true);
    let score = compare_as_read(standardized, x.view(), y.view(), Measure::Cka, &options);
    assert_within([score.value - 1.0], 1e-10, "extreme scales");
}
