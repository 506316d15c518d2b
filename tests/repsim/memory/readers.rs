//! Readers stay within `--memory`, or say what they need.
#![cfg(target_os = "linux")]

use ndarray::Array2;
use repsim_io::{PROCESS_BYTES, ReadBudget, open_one_within};

use crate::support::*;

const ROOM_MIB: u64 = 28;

/// What `make_formats.py` saves in `large/`.
fn steps(rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows, columns), |(row, column)| {
        ((row / 50) * (1 + column / 16) % 11) as f64
    })
}

/// Asserts that a run stays within a budget, and gives the scores of a run without one.
#[track_caller]
fn assert_stays_within(sandbox: &Sandbox, inputs: &str, room_mib: u64) {
    let line = format!("score {inputs} -m cka --tile 256 --device cpu");
    sandbox.assert_works_within(room_mib, &format!("{line} --threads 8 --out small"));
    sandbox.ok(&format!("{line} --out large"));
    assert_within(
        sandbox.matrix("small/cka.npy") - sandbox.matrix("large/cka.npy"),
        1e-6,
        inputs,
    );
}

/// Asserts that the file is refused, even under `--skip-bad`, and that the budget which the refusal names is enough.
#[track_caller]
fn assert_names_its_need(sandbox: &Sandbox, file: &str, cause: &str) {
    let line = format!(
        "score x.npy {file} --skip-bad {} --device cpu --out refused",
        memory_with_room(ROOM_MIB)
    );
    let refusal = sandbox.run(&line).expect(2, &[file, cause]).stderr;
    let (_, advice) = refusal.split_once("give --memory ").unwrap();
    let (advised_mib, _) = advice.split_once("MiB").unwrap();
    let advised_mib: u64 = advised_mib.parse().unwrap();
    assert_stays_within(sandbox, &format!("x.npy {file}"), advised_mib - ALLOWANCE_MIB);
}

#[test]
fn small_row_groups_stay_within_the_budget() {
    let sandbox = Sandbox::new();
    let y = single(&noise(1, 2000, 300));
    sandbox.write("x.npy", npy(y.view()));
    sandbox.write("y.parquet", parquet(y.view(), 5, parquet_properties().build()));
    assert_stays_within(&sandbox, "x.npy y.parquet", ROOM_MIB);
    assert_eq!(sandbox.matrix("y.parquet"), sandbox.matrix("x.npy"));
}

#[test]
fn a_large_row_group_is_read_by_its_pages_and_a_large_page_is_refused() {
    let sandbox = Sandbox::new();
    let y = single(&noise(1, 3_000_000, 2));
    let budget = ReadBudget(PROCESS_BYTES + (ROOM_MIB << 20));
    let one_page = parquet_properties()
        .set_data_page_size_limit(usize::MAX)
        .set_data_page_row_count_limit(usize::MAX);
    sandbox.write(
        "pages.parquet",
        parquet(y.view(), y.nrows(), parquet_properties().build()),
    );
    sandbox.write("page.parquet", parquet(y.view(), y.nrows(), one_page.build()));

    let values = |name, budget| open_one_within(&sandbox.path(name), budget)?.read_all();
    let refusal = values("page.parquet", budget).unwrap_err().to_string();
    assert!(
        refusal.contains("page.parquet") && refusal.contains("its largest page"),
        "{refusal}"
    );

    let from_small_pages = values("pages.parquet", budget).unwrap();
    let from_one_page = values("page.parquet", ReadBudget::default()).unwrap();
    assert!(from_small_pages == from_one_page);
}

#[test]
fn large_hdf5_chunks_stay_within_the_budget_on_many_threads() {
    let sandbox = Sandbox::new();
    for model in 0..3 {
        sandbox.write(
            &format!("zoo/{model}.h5"),
            std::fs::read(format_fixture("large/one-chunk.h5")).unwrap(),
        );
    }
    assert_stays_within(&sandbox, "zoo --samples 500", ROOM_MIB);
}

#[test]
fn every_kind_of_chunk_gives_its_values_under_a_small_budget() {
    let budget = ReadBudget(PROCESS_BYTES + (2 << 20));
    let (expected, _) = steps(1500, 61).into_raw_vec_and_offset();
    for file in ["earliest.h5", "latest.h5"] {
        for name in [
            "gzip",
            "all",
            "lzf",
            "edges",
            "columns",
            "growing",
            "unlimited",
            "checksum-first",
        ] {
            let tensor = open_one_within(&format_fixture(&format!("large/{file}:{name}")), budget).unwrap();
            assert!(tensor.read_all().unwrap() == expected, "{file}:{name}");
        }
    }

    let tensor = open_one_within(&format_fixture("large/latest.h5:scale-offset"), budget).unwrap();
    let refusal = tensor.read_all().unwrap_err().to_string();
    assert!(refusal.contains("too small for one of its chunks"));
}

#[test]
fn a_streamed_chunk_is_checked() {
    let sandbox = Sandbox::new();
    for name in ["adler.h5", "fletcher.h5"] {
        let sound = std::fs::read(format_fixture("large").join(name)).unwrap();
        // The one chunk ends the file, and its checksum ends the chunk.
        let mut damaged = sound.clone();
        *damaged.last_mut().unwrap() ^= 1;

        for budget in [ReadBudget(PROCESS_BYTES + (2 << 20)), ReadBudget::default()] {
            let read_values = |file: &[u8]| {
                sandbox.write(name, file);
                open_one_within(&sandbox.path(name), budget).unwrap().read_all()
            };
            assert!(read_values(&sound).is_ok(), "{name}");
            assert!(read_values(&damaged).is_err(), "{name}");
        }
    }
}

#[test]
fn a_text_table_says_what_it_needs() {
    let sandbox = Sandbox::new();
    let y = noise(1, 3000, 600);
    sandbox.write("x.npy", npy(noise(2, 3000, 4).view()));
    let csv_line = |row: ndarray::ArrayView1<f64>| {
        Vec::from_iter(row.iter().map(|value| format!("{value:.5}"))).join(",")
    };
    sandbox.write("y.csv", lines(y.rows().into_iter().map(csv_line)));
    assert_names_its_need(&sandbox, "y.csv", "parsed whole");
}

#[test]
fn a_pickle_says_what_it_needs() {
    let budget = ReadBudget(PROCESS_BYTES + 4096);
    for name in ["same/numpy.pt:c", "same/pickled.npy:fc"] {
        let refusal = open_one_within(&format_fixture(name), budget)
            .err()
            .unwrap()
            .to_string();
        assert!(refusal.contains("too small for its pickle"), "{refusal}");
    }
}

#[test]
fn a_table_of_features_beside_the_inputs_is_not_parsed_for_ids() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy(noise(1, 10_000, 3).view()));
    sandbox.write("other/y.npy", npy(noise(2, 10_000, 3).view()));
    sandbox.write("features.csv", lines(vec![["0.5"; 200].join(","); 10_000]));
    assert_stays_within(&sandbox, "x.npy other/y.npy", ROOM_MIB);
}
