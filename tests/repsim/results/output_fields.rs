//! The names of the files, columns and JSON fields that other programs read from repsim's output.

use serde_json::Value;

use crate::support::*;

/// Asserts that `json` has a value at `prefix/field`, for each of the fields that spaces separate.
#[track_caller]
fn assert_has_fields(json: &str, prefix: &str, fields: &str) {
    let json: Value = serde_json::from_str(json).unwrap();
    for field in fields.split_whitespace() {
        assert!(json.pointer(&format!("{prefix}/{field}")).is_some(), "{field}");
    }
}

#[test]
fn a_result_folder_has_its_files_columns_and_fields() {
    let sandbox = Sandbox::with_zoo(30, &[4, 4]);
    sandbox.ok(
        "score zoo --against zoo/net/layer.1.npy -m cka --pool mean --bandwidth 2 -m cka-rbf \
         --bootstrap 5 --permutations 3 --seed 1 --device cpu --out scored",
    );

    for part in [
        "",
        ".ci_low",
        ".ci_high",
        ".mean",
        ".std",
        ".n_bootstraps",
        ".p_value",
        ".chance_mean",
    ] {
        assert_eq!(
            sandbox.matrix(&format!("scored/cka{part}.npy")).dim(),
            (2, 1),
            "{part}"
        );
    }

    let layer_columns = "index,model,layer,samples,features,status,non_finite,constant_columns,duplicate_rows,\
        top_column_share,top_row_share";
    assert!(sandbox.text("scored/layers.csv").starts_with(layer_columns));
    assert!(sandbox.text("scored/against.csv").starts_with(layer_columns));

    let score_columns =
        "measure,model_a,layer_a,model_b,layer_b,score,reason,ci_low,ci_high,std,p_value,chance_mean";
    assert!(sandbox.ok("export scored").stdout.starts_with(score_columns));

    assert_has_fields(
        &sandbox.text("scored/run.json"),
        "",
        "format version planned_at timings/since_plan timings/last_command plan/request/measures \
         plan/request/precision plan/request/center plan/request/bandwidth plan/request/bootstrap/level \
         plan/shape/samples plan/device plan/memory plan/tile plan/resample_batch inputs/zoo inputs/against \
         inputs/read/pool fingerprints/0/sample_hash layers/0/model skipped health/0/duplicate_rows device seed \
         intervals/cka undefined/cka",
    );
}

#[test]
fn the_json_of_a_pair_has_its_fields() {
    let sandbox = Sandbox::with_zoo(30, &[4, 4]);
    sandbox.ok("matrix euclidean zoo/net/layer.1.npy --condensed --out rdm.npy");
    let line = "compare zoo/net/layer.0.npy rdm.npy --rdm y -m rsa --bootstrap 5 --permutations 3 --json";
    assert_has_fields(
        &sandbox.ok(line).stdout,
        "/rsa-cosine-spearman",
        "score mean ci_low ci_high std ci_level n_bootstraps method seed p_value chance_mean n_permutations",
    );
}
