//! Counts and values beyond a limit stop the run, and never change its result.

use repsim::{Device, ErrorKind, Measure, Options, Zoo};
use zip::CompressionMethod::Stored;

use crate::support::*;

#[test]
fn a_slip_in_the_count_of_threads_is_refused() {
    // Too many for any machine, and few enough that a broken guard would not stall it.
    let threads = 513.max(4 * std::thread::available_parallelism().unwrap().get() + 1);
    let sandbox = Sandbox::with_zoo(30, &[4, 5]);
    let [x, y] = [0, 1].map(|layer| format!("zoo/net/layer.{layer}.npy"));
    sandbox.ok("plan zoo --device cpu --out planned");
    for line in [
        "score zoo --out out".into(),
        "inspect zoo".into(),
        "work planned --stage prepare".into(),
        format!("compare {x} {y}"),
        format!("matrix gram {x} --out gram.npy"),
    ] {
        sandbox
            .run(&format!("{line} --device cpu --threads {threads}"))
            .expect(2, &["--threads", "too many"]);
    }
    for line in [
        "score zoo --device cpu --out out",
        "work planned --stage prepare",
        "merge planned",
    ] {
        let child = sandbox
            .command(line)
            .env("RAYON_NUM_THREADS", threads.to_string())
            .spawn()
            .unwrap();
        Outcome::of(child).expect(2, &["RAYON_NUM_THREADS", "too many"]);
    }
    sandbox.ok(&format!("compare {x} {y} --device cpu --threads 64"));

    let layer = noise(1, 20, 3);
    let options = Options::new().device(Device::Cpu).threads(threads);
    let refusal = repsim::compare(layer.view(), layer.view(), Measure::Cka, &options).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Input);
    let zoo = Zoo::builder().files([sandbox.path("zoo")]).threads(threads);
    assert!(zoo.open().is_err());
}

#[test]
fn ids_that_differ_beyond_53_bits_match_rows() {
    let sandbox = Sandbox::new();
    let x = noise(1, 40, 5);
    let ids = Vec::from_iter((0..40).map(|row| (1i64 << 62) + row));
    let reversed = Vec::from_iter(ids.iter().rev().copied());
    for (name, layer, ids) in [
        ("x.npz", x.view(), &ids),
        ("y.npz", x.slice(ndarray::s![..;-1, ..]), &reversed),
    ] {
        let ids = npy_vector("<i8", 40, bytemuck::cast_slice(ids));
        sandbox.write(name, npz(Stored, &[("fc", npy(layer)), ("ids", ids)]));
    }

    sandbox.ok("score x.npz y.npz -m cka --device cpu --out out");
    assert_within(sandbox.matrix("out/cka.npy") - 1.0, 1e-6, "the same layer");
}

#[test]
fn ids_that_are_too_long_to_read_stop_the_run() {
    const ID_BYTES: usize = 2 << 20;
    let sandbox = Sandbox::new();
    let x = npy(noise(1, 40, 5).view());
    sandbox.write("x.npy", &x);
    let texts = npy_vector(&format!("|S{ID_BYTES}"), 40, &vec![b'a'; 40 * ID_BYTES]);
    sandbox.write("y.npz", npz(Stored, &[("fc", x), ("ids", texts)]));
    sandbox
        .run("compare x.npy y.npz --device cpu")
        .expect(2, &["y.npz", "'ids'", "--ids none"]);
    sandbox.ok("compare x.npy y.npz --device cpu --ids none");
}

#[test]
fn claims_beyond_the_limits_are_refused() {
    let sandbox = Sandbox::new();

    // Headers that claim a length of 2 GiB.
    sandbox.write("header.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\x7f{");
    sandbox.write("header.safetensors", b"\xff\xff\xff\x7f\0\0\0\0{}");

    // Too many tensors, all of them empty.
    let names: Vec<String> = (0..100_001).map(|index| index.to_string()).collect();
    let tensors = Vec::from_iter(names.iter().map(|name| (name.as_str(), "F32", &[0][..], &[][..])));
    sandbox.write("many.safetensors", safetensors(&tensors));

    // An archive whose central directory claims that a member unpacks to 4 GB.
    let mut bomb = std::fs::read(format_fixture("same/compressed.npz")).unwrap();
    let entry = bomb.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    let unpacked_size = entry + 24..entry + 28;
    bomb[unpacked_size].copy_from_slice(&4_000_000_000u32.to_le_bytes());
    sandbox.write("bomb.npz", bomb);

    for name in sandbox.list(".") {
        sandbox
            .run(&format!("inspect {name}"))
            .expect(2, &[&name, "over the limit"]);
    }
}
