//! A file that fails its own checksum is never scored, and a checksum costs no reading of what is not used.

use std::io::Cursor;

use ndarray::{Array1, Array2, Array3};
use zip::CompressionMethod::{Deflated, Stored};

use crate::support::*;

const SAMPLES: usize = 400;

/// Flips the lowest bit of the byte that lies `offset` after the start of the first `pattern`.
fn damaged(file: &[u8], pattern: &[u8], offset: usize) -> Vec<u8> {
    let mut file = file.to_vec();
    let start = file
        .windows(pattern.len())
        .position(|window| window == pattern)
        .unwrap();
    file[start + offset] ^= 1;
    file
}

fn with_x() -> (Sandbox, Array2<f64>) {
    let sandbox = Sandbox::new();
    let mut layers = related(1, SAMPLES, &[8, 60]);
    sandbox.write("x.npy", npy(layers[0].view()));
    (sandbox, layers.remove(1))
}

/// The sound file is scored, and the damaged one is refused by name and with `cause`.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, name: &str, [sound, damaged]: [&[u8]; 2], flags: &str, cause: &str) {
    let line = format!("compare x.npy {name} --device cpu {flags}");
    sandbox.write(name, sound);
    sandbox.ok(&line);
    sandbox.write(name, damaged);
    sandbox.run(&line).expect(2, &[name, cause]);
}

#[test]
fn a_stored_member_is_checked_whichever_of_its_values_are_read() {
    let (sandbox, y) = with_x();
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
        assert_refused(
            &sandbox,
            "y.npz",
            [&sound, &damaged(&sound, &value, 0)],
            flags,
            "'fc.npy' is damaged: it fails its CRC-32",
        );
    }
    sandbox
        .run("matrix gram y.npz --out gram.npy --device cpu")
        .expect(2, &["y.npz", "CRC-32"]);
}

#[test]
fn ids_masks_and_names_are_checked() {
    let (sandbox, y) = with_x();
    let texts = String::from_iter((0..SAMPLES).map(|row| format!("stimulus{row:092}")));
    let numbers = Vec::from_iter((0..SAMPLES as i64).map(|row| 7000 + 2 * row));
    let tokens = npy(y.to_shape((SAMPLES, 30, 2)).unwrap().view());
    let mask = Array2::from_shape_fn((SAMPLES, 30), |(row, token)| f64::from(token <= row % 29));
    for (name, member, pattern, cause) in [
        (
            "ids",
            npy_vector("|S100", SAMPLES, texts.as_bytes()),
            &b"0399"[..],
            "checksum",
        ),
        (
            "ids",
            npy_vector("|S100", SAMPLES, texts.as_bytes()),
            b"S100",
            "checksum",
        ),
        (
            "ids",
            npy_vector("|S100", SAMPLES, texts.as_bytes()),
            b"ids.npy",
            "another name",
        ),
        (
            "ids",
            npy_vector("<i8", SAMPLES, bytemuck::cast_slice(&numbers)),
            &7010i64.to_le_bytes(),
            "checksum",
        ),
        (
            "attention_mask",
            npy(mask.view()),
            &1f64.to_le_bytes(),
            "checksum",
        ),
    ] {
        let sound = npz(Stored, &[("fc", tokens.clone()), (name, member)]);
        let flags = "--axes fc=sample,token,feature --pool mean --samples 10:50";
        assert_refused(
            &sandbox,
            "y.npz",
            [&sound, &damaged(&sound, pattern, 0)],
            flags,
            cause,
        );
    }
}

#[test]
fn a_deflated_member_is_checked() {
    let (sandbox, y) = with_x();
    let texts = String::from_iter((0..SAMPLES).map(|row| format!("stimulus{row:092}")));
    let sound = npz(
        Deflated,
        &[
            ("fc", npy(y.view())),
            ("ids", npy_vector("|S100", SAMPLES, texts.as_bytes())),
        ],
    );
    let mut archive = zip::ZipArchive::new(Cursor::new(&sound)).unwrap();
    for member in 0..2 {
        const CRC_OFFSET: usize = 16;
        let mut wrong = sound.clone();
        wrong[archive.by_index(member).unwrap().central_header_start() as usize + CRC_OFFSET] ^= 1;
        assert_refused(&sandbox, "y.npz", [&sound, &wrong], "--samples 0:50", "checksum");
    }
}

#[test]
fn only_what_is_used_is_checked_and_by_one_shard() {
    let (sandbox, y) = with_x();
    let stack = Array3::from_shape_fn((2, SAMPLES, 30), |(layer, row, column)| {
        y[(row, 30 * layer + column)]
    });
    let sound = npz(
        Stored,
        &[("stack", npy(stack.view())), ("fc", npy(y.mapv(f64::sin).view()))],
    );
    sandbox.write("y.npz", damaged(&sound, &y[(300, 0)].to_le_bytes(), 0));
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
    let (sandbox, y) = with_x();
    let pairs = (0..SAMPLES).flat_map(|i| (i + 1..SAMPLES).map(move |j| (i, j)));
    let distances = Array1::from_iter(pairs.map(|(i, j)| (y[(i, 0)] - y[(j, 0)]).abs()));
    let sound = npz(Stored, &[("rdm", npy(distances.view()))]);
    let wrong = damaged(&sound, &distances[70_000].to_le_bytes(), 0);
    assert_refused(
        &sandbox,
        "y.npz",
        [&sound, &wrong],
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
        assert_refused(
            &sandbox,
            "y.parquet",
            [&sound, &damaged(&sound, pattern, 0)],
            "",
            "CRC checksum",
        );
    }
    // A file without checksums is read as it is.
    let y = single(&sandbox.matrix("x.npy"));
    sandbox.write(
        "plain.parquet",
        parquet(y.view(), 4, parquet_properties().build()),
    );
    sandbox.ok("compare x.npy plain.parquet --device cpu");
}

/// Flips a bit in each of some `bytes` in turn, and counts the files that are refused. The others must read as before.
fn refusals(fixture: &str, array: &str, bytes: impl Fn(&[u8]) -> Vec<usize>) -> usize {
    let sandbox = Sandbox::new();
    let sound = std::fs::read(format_fixture(fixture)).unwrap();
    let name = fixture.rsplit('/').next().unwrap();
    let values = |file: &[u8]| {
        sandbox.write(name, file);
        repsim_io::open_one(&sandbox.path(&format!("{name}{array}")))?.read_all()
    };
    let right = values(&sound).unwrap();
    let is_refused = |&at: &usize| {
        let mut file = sound.clone();
        file[at] ^= 8;
        values(&file)
            .map(|found| assert!(found == right, "{fixture}{array}, byte {at}"))
            .is_err()
    };
    bytes(&sound).into_iter().filter(is_refused).count()
}

#[test]
fn no_flipped_bit_changes_a_torch_file_or_a_compressed_mat_variable() {
    let all = |file: &[u8]| Vec::from_iter(0..file.len());
    assert!(refusals("same/dict.pth", ":layers.view", all) > 800);
    // MATLAB's header has no checksum.
    assert!(refusals("same/v7.mat", ":fc", |file| Vec::from_iter(128..file.len())) > 300);
}

#[test]
fn the_blocks_of_an_hdf5_chunk_index_are_checked() {
    const PREFIX_BYTES: usize = 18;
    for (fixture, marks) in [
        ("checksums/fixed.h5", &[b"FADB"][..]),
        ("checksums/fixed-paged.h5", &[b"FADB"]),
        ("checksums/extensible.h5", &[b"EAIB", b"EASB", b"EADB"]),
    ] {
        for mark in marks {
            let entries = |file: &[u8]| {
                let start = file.windows(4).rposition(|window| window == *mark).unwrap() + PREFIX_BYTES;
                Vec::from_iter(start..start + 24)
            };
            assert_eq!(refusals(fixture, "", entries), 24, "{fixture}");
        }
    }
}
