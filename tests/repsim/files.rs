//! The files that people have.

use std::path::PathBuf;

use ndarray::{Array2, Array3, Axis, s};
use repsim::{Device, Measure, Precision};
use repsim_io::{Dataset, Inputs, Pool, ReadOptions, Samples};

use crate::harness::*;

on_every_device!(health_checks_find_what_misleads);

fn layers(path: PathBuf, options: &ReadOptions) -> Vec<(String, Array2<f64>)> {
    let entries = Dataset::open(&Inputs {
        zoo: vec![path],
        against: Vec::new(),
        read: options.clone(),
    })
    .unwrap()
    .entries
    .into_iter();
    let read = |entry: repsim_io::Entry| {
        // In two reads, so that one of them starts midway.
        let rows = entry.layer.samples();
        let width = entry.layer.features();
        let values = [0..3, 3..rows]
            .map(|rows| entry.layer.read_f64(rows).unwrap())
            .concat();
        (
            format!("{}/{}", entry.model, entry.name),
            Array2::from_shape_vec((rows, width), values).unwrap(),
        )
    };
    entries.map(read).collect()
}

#[test]
fn every_format_gives_the_clean_values() {
    let clean = read_layer(&repository("tests/data/formats/clean.npy"));
    let by_position = ReadOptions {
        ids: Some("none".into()),
        ..ReadOptions::default()
    };
    let found = layers(repository("tests/data/formats/same"), &by_position);
    assert_eq!(found.len(), 48);
    found
        .iter()
        .for_each(|(name, values)| assert_eq!(values, &clean, "{name}"));
    assert!(
        [
            "dict/layers.view",
            "dict/states.1",
            "protocol-5/7",
            "same/tensor",
            "groups/net/chunked",
            "sharded/b",
            "v73/net.small"
        ]
        .iter()
        .all(|name| found.iter().any(|(found, _)| found == name))
    );
    assert_eq!(
        read_layer(&repository("tests/data/formats/positive.npy")),
        clean.mapv(|value| f64::from(value > 0.0))
    );
}

#[test]
fn narrow_types_have_the_values_that_pytorch_gives_them() {
    let found = layers(
        repository("tests/data/formats/narrow.pt"),
        &ReadOptions::default(),
    );
    assert_eq!(found.len(), 12);
    for [(name, stored), (_, wide)] in found.as_chunks().0 {
        assert!(
            stored
                .iter()
                .zip(wide)
                .all(|(a, b)| a == b || a.is_nan() && b.is_nan()),
            "{name}"
        );
    }
}

#[test]
fn one_tensor_can_be_named_wherever_a_path_goes() {
    let sandbox = Sandbox::new();
    let same = repository("tests/data/formats/same");
    let [h5, mat, table] =
        ["groups.h5:net", "v7.mat:net.small", "vectors.parquet"].map(|spec| same.join(spec));
    sandbox.ok(&format!(
        "plan {h5:?} --against {mat:?} {table:?} -m cka --device cpu --out out"
    ));
    ["work out --stage prepare", "work out --stage score", "merge out"]
        .iter()
        .for_each(|line| drop(sandbox.ok(line)));
    assert_within(
        sandbox.matrix("out/cka.npy") - Array2::<f64>::ones((2, 2)),
        1e-6,
        "the same layer",
    );
    sandbox.ok(&format!("matrix gram {table:?} --out gram.npy"));
    sandbox
        .run(&format!("inspect {:?}", same.join("v7.mat:head")))
        .expect(2, &["no tensor 'head'", "net.small"]);
}

#[test]
fn no_pickle_is_executed() {
    let sandbox = Sandbox::new();
    for name in ["hostile.pt", "legacy.pt"] {
        sandbox
            .run(&format!(
                "inspect {:?}",
                repository("tests/data/formats").join(name)
            ))
            .expect(2, &[name, "could run code"]);
    }
    assert!(sandbox.list(".").is_empty());
}

#[test]
fn stacks_and_pools_pick_the_right_values() {
    let sandbox = Sandbox::new();
    let cube = Array3::from_shape_vec((6, 5, 4), noise(1, 30, 4).into_iter().collect()).unwrap();
    sandbox.write("cube.npy", npy(cube.view()));
    sandbox.write(
        "maps.npy",
        npy(cube.view().into_shape_with_order((6, 5, 2, 2)).unwrap()),
    );
    for axis in [0, 1] {
        let found = layers(
            sandbox.path("cube.npy"),
            &ReadOptions {
                layer_axis: Some(axis),
                ..Default::default()
            },
        );
        assert_eq!(found.len(), cube.shape()[axis]);
        assert_eq!(
            found[2],
            ("cube/layer.2".into(), cube.index_axis(Axis(axis), 2).to_owned())
        );
    }
    for (file, axis) in [("cube.npy", Axis(1)), ("maps.npy", Axis(2))] {
        let axes = Vec::from_iter((file == "maps.npy").then(|| "sample,feature,position,position".into()));
        let at = |index| cube.index_axis(axis, index).to_owned();
        for (pool, expected) in [
            (Pool::Mean, cube.mean_axis(axis).unwrap()),
            (Pool::First, at(0)),
            (Pool::Last, at(cube.len_of(axis) - 1)),
        ] {
            assert_within(
                &layers(
                    sandbox.path(file),
                    &ReadOptions {
                        pool,
                        axes: axes.clone(),
                        ..Default::default()
                    },
                )[0]
                .1 - expected,
                1e-15,
                format!("{pool:?} of {file}"),
            );
        }
    }
}

#[test]
fn row_shards_join_in_numeric_order() {
    let sandbox = Sandbox::new();
    let x = noise(2, 110, 3);
    for (start, end) in [(0, 2), (2, 20), (20, 100), (100, 110)] {
        sandbox.write(
            &format!("net/features_{start}-{end}.npy"),
            npy(x.slice(s![start..end, ..])),
        );
    }
    sandbox.write("net/conv_1-2.npy", npy(x.view()));
    assert_eq!(
        layers(sandbox.path("net"), &ReadOptions::default()),
        [("net/conv_1-2".into(), x.clone()), ("net/features".into(), x)]
    );
    std::fs::remove_file(sandbox.path("net/features_2-20.npy")).unwrap();
    sandbox
        .run("inspect net")
        .expect(2, &["features_20-100.npy", "row 2 is due"]);
}

#[test]
fn samples_are_a_range_or_one_seeded_subset_for_all_layers() {
    let sandbox = Sandbox::new();
    let x = Array2::from_shape_fn((50, 2), |(row, _)| row as f64);
    ["zoo/a.npy", "zoo/b.npy"]
        .iter()
        .for_each(|name| sandbox.write(name, npy(x.view())));
    let pick = |text, seed| {
        layers(
            sandbox.path("zoo"),
            &ReadOptions {
                samples: Some(Samples::parse(text, seed).unwrap()),
                ..Default::default()
            },
        )
    };
    assert_eq!(pick("10:20", 0)[1].1, x.slice(s![10..20, ..]));
    let subset = pick("12", 1);
    assert!(
        subset[0].1.nrows() == 12
            && subset[0].1 == subset[1].1
            && subset[0].1.column(0).iter().is_sorted_by(|a, b| a < b)
    );
    assert!(subset == pick("12", 1) && subset != pick("12", 2));
    sandbox
        .run("inspect zoo --samples 10:51")
        .expect(2, &["the 50 that there are"]);
}

#[test]
fn strays_are_skipped_and_bad_files_only_on_request() {
    let sandbox = Sandbox::with_zoo(20, &[4, 4]);
    sandbox.write(
        "zoo/sentences.txt",
        "One sentence.\nAnother, with 2 commas, here.\n",
    );
    sandbox.write("zoo/net/config.json", "{}");
    sandbox.write("zoo/net/labels.npy", npy(noise(1, 1, 20).row(0)));
    sandbox
        .run("score zoo --out first")
        .expect(0, &["sentences.txt", "config.json", "labels.npy"]);
    sandbox.write("zoo/cut.npz", b"PK\x03\x04");
    sandbox.write("zoo/short.npy", npy(noise(1, 19, 2).view()));
    sandbox.write("zoo/old.mat", "MATLAB 5.0 MAT-file");
    sandbox
        .run("score zoo --out second")
        .expect(2, &["cut.npz", "truncated"]);
    sandbox
        .run("score zoo --skip-bad --out second")
        .expect(0, &["cut.npz", "short.npy", "old.mat"]);
    assert!(
        sandbox.bits("first") == sandbox.bits("second")
            && sandbox.text("second/run.json").contains("cut.npz")
    );
}

fn health_checks_find_what_misleads(device: Device) {
    let sandbox = Sandbox::new();
    let mut x = Array2::from_shape_fn((90, 40), |(i, j)| f64::from(i % 30 == j));
    sandbox.write("zoo/one-hot.npy", npy(x.view()));
    x = noise(3, 90, 40);
    x.row_mut(7).fill(100.0);
    sandbox.write("zoo/outlier.npy", npy(x.view()));
    let variance = (&x - x.mean_axis(Axis(0)).unwrap()).pow2();
    sandbox
        .run(&format!("score zoo --device {device} --out out"))
        .expect(0, &["one-hot (60 of 90)", "one sample holds"]);
    let csv = sandbox.text("out/layers.csv");
    assert!(csv.starts_with("index,model,layer,samples,features,status,non_finite,constant_columns,duplicate_rows,top_column_share,top_row_share,depth\n"));
    assert!(csv.contains("ok,false,10,60,0.0333,0.0111,0\n"), "{csv}");
    let shares: Vec<f64> = csv
        .trim()
        .rsplit(',')
        .skip(1)
        .take(2)
        .map(|share| share.parse().unwrap())
        .collect();
    assert_within(
        [0, 1].map(|at| shares[at] - worst(variance.sum_axis(Axis(1 - at))) / variance.sum()),
        1e-4,
        "the shares",
    );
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
        assert_within(
            [sandbox.matrix(&format!("out{flag}/cka.npy"))[(0, 1)] - expected],
            1e-5,
            flag,
        );
        assert!(
            sandbox
                .text(&format!("out{flag}/run.json"))
                .contains(&format!("\"standardize\": {}", !flag.is_empty()))
        );
    }
    let mut x = noise(4, 50, 3) * ndarray::array![1e200, 1e-200, 1.0];
    let y = noise(4, 50, 3);
    let options = options(Device::Cpu, Precision::F64);
    x.push_column(ndarray::Array1::from_elem(50, 0.1).view()).unwrap();
    let standardized = repsim::Zoo::builder().standardize(true);
    let score = compare_as_read(standardized, x.view(), y.view(), Measure::Cka, &options);
    assert_within([score.value - 1.0], 1e-10, "extreme scales");
}

#[test]
fn claims_beyond_the_limits_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("header.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\x7f{");
    sandbox.write("header.safetensors", b"\xff\xff\xff\x7f\0\0\0\0{}");
    let names: Vec<String> = (0..100_001).map(|index| index.to_string()).collect();
    sandbox.write(
        "many.safetensors",
        safetensors(&Vec::from_iter(
            names.iter().map(|name| (&**name, "F32", &[0][..], &[][..])),
        )),
    );
    let mut bomb = std::fs::read(repository("tests/data/formats/same/compressed.npz")).unwrap();
    let entry = bomb.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    bomb[entry + 24..entry + 28].copy_from_slice(&4_000_000_000u32.to_le_bytes());
    sandbox.write("bomb.npz", bomb);
    for name in sandbox.list(".") {
        sandbox
            .run(&format!("inspect {name}"))
            .expect(2, &[&name, "over the limit"]);
    }
}
