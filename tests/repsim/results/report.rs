//! `report`, `export` and the model summaries.

use ndarray::{Axis, s};

use crate::support::*;

const AWKWARD_NAMES: [&str; 4] = [
    "<script>",
    "</script><img src=x onerror=document.title='run'>",
    "=1+1",
    "a,\"b",
];

/// Two models whose layers have awkward names, scored into `out`.
fn scored() -> Sandbox {
    let sandbox = Sandbox::new();
    let layers = related(1, 40, &[6; 8]);
    for (model, layers) in ["<b>&", "plain"].iter().zip(layers.chunks(4)) {
        let mut tensors = Vec::new();
        for (name, layer) in AWKWARD_NAMES.into_iter().zip(layers) {
            let bytes = bytemuck::cast_slice(layer.as_slice().unwrap());
            tensors.push((name, "F64", &[40, 6][..], bytes));
        }
        sandbox.write(&format!("zoo/{model}.safetensors"), safetensors(&tensors));
    }
    sandbox.ok("score zoo -m cka-debiased,rsa --bootstrap 20 --device cpu --out out");
    sandbox
}

#[test]
fn the_export_has_each_pair_once_and_names_as_text() {
    let sandbox = scored();
    let text = sandbox.ok("export out").stdout;
    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes())
        .into_records()
        .map(Result::unwrap)
        .collect();
    // Two measures, and 28 pairs of the 8 layers.
    assert_eq!(rows.len(), 2 * 28);

    let last_cka_pair = &rows[27];
    assert_eq!(
        Vec::from_iter(last_cka_pair.iter().take(5)),
        ["cka-debiased", "plain", "'=1+1", "plain", "a,\"b"]
    );
    for (column, name) in [(5, "cka-debiased"), (7, "cka-debiased.ci_low")] {
        let exported: f64 = last_cka_pair[column].parse().unwrap();
        assert_eq!(exported, sandbox.matrix(&format!("out/{name}.npy"))[(6, 7)]);
    }

    // An export may replace an earlier export, but no other file.
    for _ in 0..2 {
        sandbox.ok("export out --out long.csv");
    }
    assert_eq!(sandbox.text("long.csv"), text);
    sandbox
        .run("export out --out out/layers.csv")
        .expect(2, &["will not overwrite"]);

    let full = sandbox.ok("export out --full").stdout;
    assert!(full.lines().next().unwrap().ends_with(",std,depth_a,depth_b"));
    assert_eq!(full.lines().count(), 1 + 2 * 56);
    let score = &last_cka_pair[5];
    let reversed = format!("cka-debiased,plain,\"a,\"\"b\",plain,'=1+1,{score},");
    assert!(
        full.lines()
            .any(|line| line.starts_with(&reversed) && line.ends_with(",3,2")),
        "{full}"
    );
}

#[test]
fn each_summary_names_and_follows_its_rule() {
    let sandbox = scored();
    // The scores of the first model's layers with the second's.
    let block = sandbox
        .matrix("out/cka-debiased.npy")
        .slice(s![..4, 4..])
        .to_owned();
    let row_maxima = block.fold_axis(Axis(1), -1f64, |largest, &score| largest.max(score));
    let best = row_maxima.iter().sum::<f64>() / 4.0;
    let maximum = block.fold(-1f64, |largest, &score| largest.max(score));

    for (rule, words, expected) in [
        ("mean", "mean over", block.mean().unwrap()),
        ("best", "best match", best),
        ("last", "last layer", block[(3, 3)]),
        ("matched", "same relative depth", block.diag().mean().unwrap()),
        ("max", "closest pair", maximum),
    ] {
        let text = sandbox.ok(&format!("merge out --summary {rule}")).stdout;
        assert!(text.contains(words), "{text}");
        let first_model = text.lines().nth(2).unwrap();
        assert!(first_model.ends_with(&format!("{expected:.3}")), "{text}");
    }
}

#[test]
fn the_report_escapes_names_and_spares_other_files() {
    let sandbox = scored();
    for _ in 0..2 {
        sandbox.ok("report out");
    }

    let page = sandbox.text("out/report.html");
    assert_eq!(page.matches("<script").count(), 2);
    assert!(!page.contains("<img"));
    assert!(!page.replace("http://www.w3.org/", "").contains("://"));

    let figure = sandbox.text("out/cka-debiased.svg");
    assert!(figure.contains(">&#60;script&#62;</text>"));
    assert!(figure.contains(">&#60;b&#62;&#38;</text>"));
    assert!(!figure.contains("<script"));

    sandbox.write("out/report.html", "mine");
    sandbox
        .run("report out")
        .expect(2, &["report.html", "will not overwrite"]);
    assert!(sandbox.ok("completions bash").stdout.contains("--standardize"));
}

#[test]
fn a_large_map_is_a_small_figure() {
    let sandbox = Sandbox::new();
    for model in 0..30 {
        let layers = noise(model, 600, 4).into_shape_with_order((50, 12, 4)).unwrap();
        sandbox.write(&format!("zoo/{model}.npy"), npy(layers.view()));
    }
    sandbox.ok("score zoo --layer-axis 0 --device cpu --out out");
    sandbox.ok("report out --range -1:1");
    assert!(sandbox.text("out/cka-debiased.svg").len() < 2_700_000);
    assert!(sandbox.text("out/cka-debiased.models.svg").contains(">-1.0<"));
    sandbox
        .run("report out --range 1:0")
        .expect(2, &["--range is 1 to 0"]);
}
