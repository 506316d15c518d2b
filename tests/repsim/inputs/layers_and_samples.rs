//! Which layers and samples a run takes from its files: stacks, pooling, row shards, subsets and skipped files.

use ndarray::{Array2, Array3, Axis, s};
use repsim_io::{Pool, ReadOptions, Samples};

use crate::support::*;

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
        let options = ReadOptions {
            layer_axis: Some(axis),
            ..Default::default()
        };
        let layers = read_layers(sandbox.path("cube.npy"), &options);
        assert_eq!(layers.len(), cube.shape()[axis]);
        let (name, values) = &layers[2];
        assert_eq!(name, "cube/layer.2");
        assert_eq!(values, &cube.index_axis(Axis(axis), 2));
    }

    let map_axes = vec!["sample,feature,position,position".to_owned()];
    for (file, axes, pooled_axis) in [("cube.npy", Vec::new(), Axis(1)), ("maps.npy", map_axes, Axis(2))] {
        let position = |index| cube.index_axis(pooled_axis, index).to_owned();
        for (pool, expected) in [
            (Pool::Mean, cube.mean_axis(pooled_axis).unwrap()),
            (Pool::First, position(0)),
            (Pool::Last, position(cube.len_of(pooled_axis) - 1)),
        ] {
            let options = ReadOptions {
                pool,
                axes: axes.clone(),
                ..Default::default()
            };
            let (_, pooled) = read_layers(sandbox.path(file), &options).remove(0);
            assert_within(pooled - expected, 1e-15, format!("{pool:?} of {file}"));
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
        read_layers(sandbox.path("net"), &ReadOptions::default()),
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
    // Each value is the number of its row.
    let x = Array2::from_shape_fn((50, 2), |(row, _)| row as f64);
    sandbox.write("zoo/a.npy", npy(x.view()));
    sandbox.write("zoo/b.npy", npy(x.view()));
    let read_samples = |text, seed| {
        let options = ReadOptions {
            samples: Some(Samples::parse(text, seed).unwrap()),
            ..Default::default()
        };
        read_layers(sandbox.path("zoo"), &options)
    };

    let (_, range_of_b) = &read_samples("10:20", 0)[1];
    assert_eq!(range_of_b, &x.slice(s![10..20, ..]));

    let subset = read_samples("12", 1);
    let (_, subset_of_a) = &subset[0];
    let (_, subset_of_b) = &subset[1];
    assert_eq!(subset_of_a.nrows(), 12);
    assert_eq!(subset_of_a, subset_of_b);
    assert!(subset_of_a.column(0).iter().is_sorted_by(|a, b| a < b));
    assert_eq!(subset, read_samples("12", 1));
    assert_ne!(subset, read_samples("12", 2));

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
    assert!(sandbox.bits("first") == sandbox.bits("second"));
    assert!(sandbox.text("second/run.json").contains("cut.npz"));
}
