//! Bad files and bad usage stop the command before any work, with exit code 2 and the cause.

use ndarray::{Array2, array};

use crate::support::*;

/// A `.npy` file of Python objects: a header with the type `|O`, and the start of a pickle.
fn object_array() -> Vec<u8> {
    let mut bytes = repsim_io::npy::header(8, &[2]);
    let type_start = bytes.windows(5).position(|window| window == b"'<f8'").unwrap();
    bytes[type_start..type_start + 5].copy_from_slice(b"'|O' ");
    bytes.extend(b"\x80\x04");
    bytes
}

#[test]
fn a_bad_file_exits_2_before_any_work() {
    let array = npy(noise(1, 20, 4).view());
    let named = safetensors(&[("x", "F32", &[20, 4], &[0; 320])]);
    let cases: [(&str, Vec<u8>, &str); 15] = [
        ("empty.npy", vec![], "empty"),
        ("empty.safetensors", vec![], "empty"),
        ("short.npy", array[..array.len() - 1].to_vec(), "truncated"),
        ("header.npy", array[..40].to_vec(), "truncated"),
        ("twice.npy", array.repeat(2), "more data"),
        (
            "short.safetensors",
            named[..named.len() - 1].to_vec(),
            "truncated",
        ),
        ("header.safetensors", named[..30].to_vec(), "truncated"),
        ("huge.npy", repsim_io::npy::header(8, &[1 << 40, 1 << 40]), "size"),
        ("objects.npy", object_array(), "pickle"),
        ("dump.npy", b"\x80\x04\x95\x10\0\0\0\0\0\0\0".to_vec(), "pickle"),
        ("dump.pkl", b"\x80\x02}q\0.".to_vec(), "pickle"),
        (
            "pointer.safetensors",
            b"version https://git-lfs.github.com/spec/v1\n".to_vec(),
            "git lfs pull",
        ),
        ("rows.npy", npy(noise(1, 19, 4).view()), "19 samples"),
        ("none.npy", npy(Array2::<f32>::zeros((20, 0)).view()), "empty"),
        ("layers.h5", b"\x89HDF\r\n\x1a\n".to_vec(), "truncated"),
    ];
    for (name, bytes, cause) in cases {
        let sandbox = Sandbox::with_zoo(20, &[4, 4]);
        sandbox.write(&format!("zoo/{name}"), bytes);
        let stderr = sandbox.run("score zoo --out out").expect(2, &[name]).stderr;
        assert!(stderr.replace(name, "").contains(cause), "{stderr}");
        sandbox
            .run(&format!("compare zoo/net/layer.0.npy zoo/{name}"))
            .expect(2, &[name]);
        assert!(!sandbox.path("out").exists());
    }
}

#[test]
fn bad_usage_exits_2_with_the_cause() {
    let sandbox = Sandbox::with_zoo(20, &[4, 4]);
    sandbox.write(
        "two.safetensors",
        safetensors(&[("a", "F32", &[20, 1], &[0; 80]), ("b", "F32", &[20, 1], &[0; 80])]),
    );
    sandbox.write("flat.npy", npy(array![1.0, 2.0].view()));
    sandbox.write("bare/notes.md", "");
    let cases: [(&str, &[&str]); 14] = [
        ("score missing.npy --out out", &["missing.npy", "No such file"]),
        ("score flat.npy --out out", &["flat.npy", "samples × features"]),
        ("score bare --out out", &["bare", "no activation files"]),
        (
            "score zoo --layers 'head*' --out out",
            &["'head*' matches no layer", "layer.0.npy"],
        ),
        ("score zoo --layers '[' --out out", &["--layers"]),
        (
            "score zoo -m ckaa --out out",
            &["unknown measure", "cka-debiased"],
        ),
        ("score zoo --no-center --out out", &["procrustes"]),
        ("score zoo --bootstrap 0 --out out", &["0 resamples"]),
        (
            "score zoo --memory 1MiB --out out",
            &["too small for one tile", "--memory"],
        ),
        ("score zoo --out flat.npy", &["flat.npy"]),
        (
            "compare two.safetensors two.safetensors:b",
            &["FILE:TENSOR", "a, b"],
        ),
        ("compare two.safetensors:c two.safetensors:b", &["no tensor 'c'"]),
        ("merge zoo", &["zoo", "repsim plan"]),
        ("work zoo --stage score --shard 3/3", &["count from 0"]),
    ];
    for (line, words) in cases {
        sandbox.run(line).expect(2, words);
        assert!(!sandbox.path("out").exists());
    }
}

#[test]
fn other_files_in_the_result_folder_are_left_alone() {
    for name in ["layers.csv", "run.json", "cka-debiased.npy"] {
        let sandbox = Sandbox::with_zoo(20, &[4, 4]);
        sandbox.write(&format!("out/{name}"), "mine");
        sandbox.run("score zoo --out out").expect(2, &[name]);
        assert_eq!(sandbox.list("out"), [name]);
        assert_eq!(sandbox.text(&format!("out/{name}")), "mine");
    }

    // The user's files arrive between the plan and the run.
    let sandbox = Sandbox::with_zoo(20, &[4, 4]);
    sandbox.ok("plan zoo --device cpu --out out");
    let unrelated = [
        "out/notes.txt",
        "out/repsim-work/notes.txt",
        "out/repsim-work/download.part",
    ];
    for name in unrelated {
        sandbox.write(name, "mine");
    }
    sandbox.write("out/layers.csv", "mine");
    sandbox
        .run("score zoo --out out")
        .expect(2, &["layers.csv", "would be overwritten"]);

    std::fs::rename(sandbox.path("out/layers.csv"), sandbox.path("out/moved.csv")).unwrap();
    sandbox.ok("score zoo --out out");
    for name in unrelated {
        assert_eq!(sandbox.text(name), "mine");
    }
    assert_eq!(sandbox.text("out/moved.csv"), "mine");
}
