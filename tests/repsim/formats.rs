//! NetCDF, HDF5's links, and files that hold more than their data, as the command meets them.

use crate::harness::*;

/// With `clean.npy`, and the files of a folder of fixtures under `folder/`.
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
    let in_order = repository("tests/data/formats/same/groups.h5:net/plain");
    let score = format!("score coordinates --against {in_order:?} -m cka --device cpu");
    sandbox.ok(&format!("{score} --axes values=sample,feature,feature --out out"));
    assert_all_ones(&sandbox, "out/cka.npy", 4);
    // Their own dimensions make each of the three times a layer.
    sandbox.ok(&format!("{score} --out times"));
    assert_eq!(
        std::fs::read_to_string(sandbox.path("times/layers.csv"))
            .unwrap()
            .lines()
            .count(),
        1 + 4 * 3
    );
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
