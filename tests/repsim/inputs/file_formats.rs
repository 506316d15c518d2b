//! Every file format gives the values that were saved in it, or is refused with a reason.

use ndarray::Array2;
use repsim_io::ReadOptions;

use crate::support::*;

/// A sandbox with `clean.npy`, and with a copy of one folder of fixtures.
fn sandbox_with(folder: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let formats = repository("tests/data/formats");
    sandbox.write("clean.npy", std::fs::read(formats.join("clean.npy")).unwrap());
    for entry in formats.join(folder).read_dir().unwrap().map(Result::unwrap) {
        let name = format!("{folder}/{}", entry.file_name().display());
        sandbox.write(&name, std::fs::read(entry.path()).unwrap());
    }
    sandbox
}

#[track_caller]
fn assert_all_ones(sandbox: &Sandbox, matrix: &str, count: usize) {
    let scores = sandbox.matrix(matrix);
    assert_eq!(scores.len(), count);
    assert_within(scores - 1.0, 1e-6, "the same layer");
}

#[test]
fn netcdf_files_are_found_in_a_folder_and_aligned_by_a_coordinate() {
    let sandbox = sandbox_with("coordinates");
    std::fs::rename(
        sandbox.path("coordinates/h5netcdf.nc"),
        sandbox.path("coordinates/h5netcdf.nc4"),
    )
    .unwrap();
    let in_order = format_fixture("same/groups.h5:net/plain");
    let score = format!("score coordinates --against {in_order:?} -m cka --device cpu");
    sandbox.ok(&format!("{score} --axes values=sample,feature,feature --out out"));
    assert_all_ones(&sandbox, "out/cka.npy", 4);

    // Without `--axes`, the files' named dimensions make each of the three times a layer.
    sandbox.ok(&format!("{score} --out times"));
    assert_eq!(sandbox.text("times/layers.csv").lines().count(), 1 + 4 * 3);
}

#[test]
fn a_linked_file_counts_among_the_inputs() {
    let sandbox = sandbox_with("links");
    sandbox.ok("score links/sound.h5 --against clean.npy -m cka --device cpu --out out");
    assert_all_ones(&sandbox, "out/cka.npy", 4);
    sandbox.ok("plan links/sound.h5:raw --against clean.npy -m cka --device cpu --out planned");
    sandbox.write("links/values.bin", [1; 512]);
    sandbox
        .run("work planned --stage prepare")
        .expect(2, &["values.bin"]);
    std::fs::remove_file(sandbox.path("links/target.h5")).unwrap();
    sandbox
        .run("inspect links/sound.h5:dataset")
        .expect(2, &["sound.h5", "target.h5", "missing"]);
}

#[test]
fn a_sparse_matrix_is_refused_with_the_way_out() {
    let sandbox = sandbox_with("sparse");
    for (name, advice) in [
        ("torch.pt", ".to_dense()"),
        ("csr.npz", ".toarray()"),
        ("matlab.mat", "full()"),
    ] {
        sandbox
            .run(&format!("inspect sparse/{name}"))
            .expect(2, &[name, "sparse", advice]);
    }
}

#[test]
fn pictures_beside_an_rdm_are_passed_over() {
    let sandbox = sandbox_with("pictures");
    sandbox.ok("score pictures/v7.mat --against pictures/v73.mat --rdm both -m rsa --device cpu --out out");
    assert_all_ones(&sandbox, "out/rsa-cosine-spearman.npy", 1);
}

#[test]
fn every_format_gives_the_clean_values() {
    let clean = read_layer(&format_fixture("clean.npy"));
    let by_position = ReadOptions {
        ids: Some("none".into()),
        ..ReadOptions::default()
    };
    let layers = read_layers(format_fixture("same"), &by_position);
    assert_eq!(layers.len(), 48);
    for (name, values) in &layers {
        assert_eq!(values, &clean, "{name}");
    }

    for expected in [
        "dict/layers.view",
        "dict/states.1",
        "protocol-5/7",
        "same/tensor",
        "groups/net/chunked",
        "sharded/b",
        "v73/net.small",
    ] {
        assert!(layers.iter().any(|(name, _)| name == expected), "{expected}");
    }

    assert_eq!(
        read_layer(&format_fixture("positive.npy")),
        clean.mapv(|value| f64::from(value > 0.0))
    );
}

#[test]
fn narrow_types_have_the_values_that_pytorch_gives_them() {
    let layers = read_layers(format_fixture("narrow.pt"), &ReadOptions::default());
    assert_eq!(layers.len(), 12);

    // Each narrow tensor is followed by PyTorch's widening of it.
    let (pairs, _) = layers.as_chunks();
    for [(name, narrow), (_, wide)] in pairs {
        for (a, b) in narrow.iter().zip(wide) {
            assert!(a == b || (a.is_nan() && b.is_nan()), "{name}");
        }
    }
}

#[test]
fn one_tensor_can_be_named_wherever_a_path_goes() {
    let sandbox = Sandbox::new();
    let same = format_fixture("same");
    let [h5, mat, table] =
        ["groups.h5:net", "v7.mat:net.small", "vectors.parquet"].map(|spec| same.join(spec));
    sandbox.ok(&format!(
        "plan {h5:?} --against {mat:?} {table:?} -m cka --device cpu --out out"
    ));
    for line in ["work out --stage prepare", "work out --stage score", "merge out"] {
        sandbox.ok(line);
    }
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
            .run(&format!("inspect {:?}", format_fixture(name)))
            .expect(2, &[name, "could run code"]);
    }
    assert!(sandbox.list(".").is_empty());
}
