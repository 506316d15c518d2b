//! What an extracted file records of its model, in the manifest, `inspect` and the Methods paragraph.

use repsim::{Extraction, Results};
use serde_json::{Value, json};

use crate::support::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// A safetensors file with the layers a, b and c, of 12 samples × 2 features.
fn extracted_file(metadata: &Value) -> Vec<u8> {
    const LAYER_BYTES: usize = 12 * 2 * size_of::<f32>();
    let layer = |index: usize| {
        let offsets = [LAYER_BYTES * index, LAYER_BYTES * (index + 1)];
        json!({"dtype": "F32", "shape": [12, 2], "data_offsets": offsets})
    };
    let header = json!({"__metadata__": metadata, "a": layer(0), "b": layer(1), "c": layer(2)}).to_string();

    let mut bytes = (header.len() as u64).to_le_bytes().to_vec();
    bytes.extend(header.bytes());
    for index in 0..72u16 {
        bytes.extend(f32::from(index * index).sin().to_le_bytes());
    }
    bytes
}

fn metadata(maker: &str, model: &str) -> Value {
    let pooling = json!({"a": "mean-without-first", "b": "last", "c": "mean-without-first"}).to_string();
    json!({"made_by": maker, "model": model, "revision": COMMIT, "dtype": "bfloat16", "pooling": pooling})
}

#[test]
fn the_record_reaches_the_manifest_and_the_methods() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "zoo/a.safetensors",
        extracted_file(&metadata("repsim", "lab/net")),
    );
    sandbox.write(
        "zoo/b.safetensors",
        extracted_file(&metadata("repsim", "</script>")),
    );
    let printed = sandbox.ok("inspect zoo").stdout;
    assert!(
        printed.contains("from lab/net (revision 0123456) in bfloat16 with pooling last"),
        "{printed}"
    );
    sandbox.ok("score zoo --out out");
    let results = Results::load(sandbox.path("out")).unwrap();
    let expected = Extraction::new("lab/net", COMMIT, "last", "bfloat16");
    assert_eq!(results.manifest().arrays[1].extraction, Some(expected));
    sandbox.ok("report out");
    let sentence = "We ran \\u003c/script> (revision 0123456), lab/net (revision 0123456) in bfloat16, and took the \
                    mean over tokens without the first token of each layer, but the last token of b.";
    assert!(sandbox.text("out/report.html").contains(sentence));
}

#[test]
fn other_files_have_no_record() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "zoo/earlier.safetensors",
        extracted_file(&json!({"made_by": "repsim"})),
    );
    sandbox.write(
        "zoo/foreign.safetensors",
        extracted_file(&metadata("another tool", "lab/net")),
    );
    sandbox.ok("score zoo --out out");
    let results = Results::load(sandbox.path("out")).unwrap();
    assert_eq!(
        results
            .manifest()
            .arrays
            .iter()
            .filter(|array| array.extraction.is_none())
            .count(),
        6
    );
    sandbox.ok("report out");
    assert!(!sandbox.text("out/report.html").contains("We ran"));
}
