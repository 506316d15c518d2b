//! A file that fails its own checksum is never scored, and a checksum costs no reading of what is not used.

use std::io::Cursor;
use std::ops::Range;

use ndarray::{Array1, Array2, Array3};
use zip::CompressionMethod::{Deflated, Stored};

use crate::support::*;

const SAMPLES: usize = 400;

/// Flips the lowest bit of the byte at which `pattern` first occurs.
fn damaged_at(file: &[u8], pattern: &[u8]) -> Vec<u8> {
    let mut file = file.to_vec();
    let start = file
        .windows(pattern.len())
        .position(|window| window == pattern)
        .unwrap();
    file[start] ^= 1;
    file
}

/// Returns a sandbox with `x.npy`, and a related layer y for the test to save.
fn sandbox_and_y() -> (Sandbox, Array2<f64>) {
    let sandbox = Sandbox::new();
    let [x, y] = related(1, SAMPLES, &[8, 60]).try_into().unwrap();
    sandbox.write("x.npy", npy(x.view()));
    (sandbox, y)
}

/// A `.npy` file with an id of 100 bytes for each sample.
fn text_ids() -> Vec<u8> {
    let texts = String::from_iter((0..SAMPLES).map(|row| format!("stimulus{row:092}")));
    npy_vector("|S100", SAMPLES, texts.as_bytes())
}

/// Asserts that the sound file is scored, and that the damaged one is refused by name and with `cause`.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, name: &str, sound: &[u8], damaged: &[u8], flags: &str, cause: &str) {
    let line = format!("compare x.npy {name} --device cpu {flags}");
    sandbox.write(name, sound);
    sandbox.ok(&line);
    sandbox.write(name, damaged);
    sandbox.run(&line).expect(2, &[name, cause]);
}

#[test]
fn a_stored_member_is_checked_whichever_of_its_values_are_read() {
    let (sandbox, y) = sandbox_and_y();
    let tokens = y.to_shape((SAMPLES, 3, 20)).unwrap();
    let value = y[(300, 59)].to_le_bytes();
    for (array, flags) in [
        (npy(y.view()), ""),
        (npy(y.view()), "--samples 0:50"),
        (npy(y.view()), "--samples 20 -m rsa"),
        (
            npy(tokens.view()),
            "--axes y.npz=sample,token,feature --pool first",
        ),
        (npy(y.t()), "--axes y.npz=feature,sample --samples 0:50"),
    ] {
        let sound = npz(Stored, &[("fc", array)]);
        let damaged = damaged_at(&sound, &value);
        let cause = "'fc.npy' is damaged: it fails its CRC-32";
        assert_refused(&sandbox, "y.npz", &sound, &damaged, flags, cause);
    }
    sandbox
        .run("matrix gram y.npz --out gram.npy --device cpu")
        .expect(2, &["y.npz", "CRC-32"]);
}

#[test]
fn ids_masks_and_names_are_checked() {
    let (sandbox, y) = sandbox_and_y();
    let numbers = Vec::from_iter((0..SAMPLES as i64).map(|row| 7000 + 2 * row));
    let numeric_ids = npy_vector("<i8", SAMPLES, bytemuck::cast_slice(&numbers));
    let tokens = npy(y.to_shape((SAMPLES, 30, 2)).unwrap().view());
    let mask = Array2::from_shape_fn((SAMPLES, 30), |(row, token)| f64::from(token <= row % 29));

    // Saves a member beside the tokens, and damages the archive where it has `pattern`.
    let assert_checked = |name: &str, member: Vec<u8>, pattern: &[u8], cause: &str| {
        let sound = npz(Stored, &[("fc", tokens.clone()), (name, member)]);
        let damaged = damaged_at(&sound, pattern);
        let flags = "--axes fc=sample,token,feature --pool mean --samples 10:50";
        assert_refused(&sandbox, "y.npz", &sound, &damaged, flags, cause);
    };
    assert_checked("ids", text_ids(), b"0399", "checksum");
    assert_checked("ids", text_ids(), b"S100", "checksum");
    assert_checked("ids", text_ids(), b"ids.npy", "another name");
    assert_checked("ids", numeric_ids, &7010i64.to_le_bytes(), "checksum");
    assert_checked(
        "attention_mask",
        npy(mask.view()),
        &1f64.to_le_bytes(),
        "checksum",
    );
}

#[test]
fn a_deflated_member_is_checked() {
    /// Where a member's CRC-32 lies in its entry of the central directory.
    const CRC_OFFSET: usize = 16;

    let (sandbox, y) = sandbox_and_y();
    let sound = npz(Deflated, &[("fc", npy(y.view())), ("ids", text_ids())]);
    let mut archive = zip::ZipArchive::new(Cursor::new(&sound)).unwrap();

    for member in 0..2 {
        let entry_start = archive.by_index(member).unwrap().central_header_start() as usize;
        let mut damaged = sound.clone();
        damaged[entry_start + CRC_OFFSET] ^= 1;
        assert_refused(&sandbox, "y.npz", &sound, &damaged, "--samples 0:50", "checksum");
    }
}

#[test]
fn only_what_is_used_is_checked_and_by_one_shard() {
    let (sandbox, y) = sandbox_and_y();
    let stack = Array3::from_shape_fn((2, SAMPLES, 30), |(layer, row, column)| {
        y[(row, 30 * layer + column)]
    });
    let sound = npz(
        Stored,
        &[("stack", npy(stack.view())), ("fc", npy(y.mapv(f64::sin).view()))],
    );
    sandbox.write("y.npz", damaged_at(&sound, &y[(300, 0)].to_le_bytes()));
    sandbox.ok("compare x.npy y.npz:fc --device cpu");

    let flags = "--axes stack=layer,sample,feature --samples 0:50 --device cpu";
    sandbox.ok(&format!("plan y.npz:stack {flags} --out out"));
    sandbox.ok("work out --stage prepare --shard 0/2");
    sandbox
        .run("work out --stage prepare --shard 1/2")
        .expect(2, &["y.npz", "CRC-32"]);
    sandbox.run("work out --stage score").expect(1, &["prepare"]);

    sandbox
        .run(&format!("score x.npy y.npz {flags} --skip-bad --out rest"))
        .expect(0, &["skipped", "CRC-32"]);
    assert_eq!(sandbox.matrix("rest/cka-debiased.npy").dim(), (2, 2));
}

#[test]
fn an_rdm_is_checked() {
    let (sandbox, y) = sandbox_and_y();
    let pairs = (0..SAMPLES).flat_map(|i| (i + 1..SAMPLES).map(move |j| (i, j)));
    let distances = Array1::from_iter(pairs.map(|(i, j)| (y[(i, 0)] - y[(j, 0)]).abs()));
    let sound = npz(Stored, &[("rdm", npy(distances.view()))]);
    let damaged = damaged_at(&sound, &distances[70_000].to_le_bytes());
    assert_refused(
        &sandbox,
        "y.npz",
        &sound,
        &damaged,
        "--rdm y -m rsa --samples 0:20",
        "CRC-32",
    );
}

#[test]
fn a_page_of_parquet_is_checked() {
    let sandbox = Sandbox::new();
    let formats = repository("tests/data/formats");
    sandbox.write("x.npy", std::fs::read(formats.join("clean.npy")).unwrap());
    let sound = std::fs::read(formats.join("checksums/pages.parquet")).unwrap();
    let value = sandbox.matrix("x.npy")[(5, 0)].to_le_bytes();
    for pattern in [&value[..], b"mulus-7"] {
        let damaged = damaged_at(&sound, pattern);
        assert_refused(&sandbox, "y.parquet", &sound, &damaged, "", "CRC checksum");
    }

    // A file without checksums is read as it is.
    let y = single(&sandbox.matrix("x.npy"));
    sandbox.write(
        "plain.parquet",
        parquet(y.view(), 4, parquet_properties().build()),
    );
    sandbox.ok("compare x.npy plain.parquet --device cpu");
}

/// Flips a bit in each byte of a range in turn, and counts the files that are refused. The others must read as before.
fn count_refusals(fixture: &str, array: &str, range_to_damage: impl Fn(&[u8]) -> Range<usize>) -> usize {
    let sandbox = Sandbox::new();
    let sound = std::fs::read(format_fixture(fixture)).unwrap();
    let name = fixture.rsplit('/').next().unwrap();
    let read_values = |file: &[u8]| {
        sandbox.write(name, file);
        repsim_io::open_one(&sandbox.path(&format!("{name}{array}")))?.read_all()
    };
    let expected = read_values(&sound).unwrap();

    let mut refusals = 0;
    for offset in range_to_damage(&sound) {
        let mut file = sound.clone();
        file[offset] ^= 8;
        match read_values(&file) {
            Ok(values) => assert!(values == expected, "{fixture}{array}, byte {offset}"),
            Err(_) => refusals += 1,
        }
    }
    refusals
}

#[test]
fn no_flipped_bit_changes_a_torch_file_or_a_compressed_mat_variable() {
    assert!(count_refusals("same/dict.pth", ":layers.view", |file| 0..file.len()) > 800);
    // MATLAB's header of 128 bytes has no checksum.
    assert!(count_refusals("same/v7.mat", ":fc", |file| 128..file.len()) > 300);
}

#[test]
fn the_blocks_of_an_hdf5_chunk_index_are_checked() {
    /// The bytes of a block that come before its entries.
    const PREFIX_BYTES: usize = 18;

    for (fixture, signatures) in [
        ("checksums/fixed.h5", &[b"FADB"][..]),
        ("checksums/fixed-paged.h5", &[b"FADB"]),
        ("checksums/extensible.h5", &[b"EAIB", b"EASB", b"EADB"]),
    ] {
        for signature in signatures {
            let entries = |file: &[u8]| {
                let start = file.windows(4).rposition(|window| window == *signature).unwrap() + PREFIX_BYTES;
                start..start + 24
            };
            assert_eq!(count_refusals(fixture, "", entries), 24, "{fixture}");
        }
    }
}
