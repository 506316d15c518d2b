//! `report`, `export` and the model summaries.

use ndarray::s;

use crate::support::*;

const NAMES: [&str; 4] = [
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
        let tensors = NAMES.iter().zip(layers).map(|(name, layer)| {
            (
                *name,
                "F64",
                &[40, 6][..],
                bytemuck::cast_slice(layer.as_slice().unwrap()),
            )
        });
        sandbox.write(
            &format!("zoo/{model}.safetensors"),
            safetensors(&Vec::from_iter(tensors)),
        );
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
    assert_eq!(rows.len(), 2 * 28);
    assert_eq!(
        Vec::from_iter(rows[27].iter().take(5)),
        ["cka-debiased", "plain", "'=1+1", "plain", "a,\"b"]
    );
    for (column, name) in [(5, "cka-debiased"), (7, "cka-debiased.ci_low")] {
        assert_eq!(
            rows[27][column].parse::<f64>().unwrap(),
            sandbox.matrix(&format!("out/{name}.npy"))[(6, 7)]
        );
    }
    for _ in 0..2 {
        sandbox.ok("export out --out long.csv");
    }
    assert_eq!(sandbox.text("long.csv"), text);
    sandbox
        .run("export out --out out/layers.csv")
        .expect(2, &["will not overwrite"]);

    let full = sandbox.ok("export out --full").stdout;
    assert!(
        full.lines().next().unwrap().ends_with(",std,depth_a,depth_b") && full.lines().count() == 1 + 2 * 56
    );
    let reversed = format!("cka-debiased,plain,\"a,\"\"b\",plain,'=1+1,{},", &rows[27][5]);
    assert!(
        full.lines()
            .any(|line| line.starts_with(&reversed) && line.ends_with(",3,2")),
        "{full}"
    );
}

#[test]
fn each_summary_names_and_follows_its_rule() {
    let sandbox = scored();
    let block = sandbox
        .matrix("out/cka-debiased.npy")
        .slice(s![..4, 4..])
        .to_owned();
    let best = block
        .rows()
        .into_iter()
        .map(|row| row.fold(-1f64, |most, &score| most.max(score)))
        .sum::<f64>()
        / 4.0;
    for (rule, words, expected) in [
        ("mean", "mean over", block.mean().unwrap()),
        ("best", "best match", best),
        ("last", "last layer", block[(3, 3)]),
        ("matched", "same relative depth", block.diag().mean().unwrap()),
        (
            "max",
            "closest pair",
            block.fold(-1f64, |most, &score| most.max(score)),
        ),
    ] {
        let text = sandbox.ok(&format!("merge out --summary {rule}")).stdout;
        assert!(
            text.contains(words) && text.lines().nth(2).unwrap().ends_with(&format!("{expected:.3}")),
            "{text}"
        );
    }
}

#[test]
fn the_report_escapes_names_and_spares_other_files() {
    let sandbox = scored();
    for _ in 0..2 {
        sandbox.ok("report out");
    }
    let page = sandbox.text("out/report.html");
    let figure = sandbox.text("out/cka-debiased.svg");
    assert!(
        page.matches("<script").count() == 2
            && !page.contains("<img")
            && !page.replace("http://www.w3.org/", "").contains("://")
    );
    assert!(
        figure.contains(">&#60;script&#62;</text>")
            && figure.contains(">&#60;b&#62;&#38;</text>")
            && !figure.contains("<script")
    );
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
        sandbox.write(
            &format!("zoo/{model}.npy"),
            npy(noise(model, 600, 4)
                .into_shape_with_order((50, 12, 4))
                .unwrap()
                .view()),
        );
    }
    sandbox.ok("score zoo --layer-axis 0 --device cpu --out out");
    sandbox.ok("report out --range -1:1");
    assert!(
        sandbox.text("out/cka-debiased.svg").len() < 2_700_000
            && sandbox.text("out/cka-debiased.models.svg").contains(">-1.0<")
    );
    sandbox
        .run("report out --range 1:0")
        .expect(2, &["--range is 1 to 0"]);
}
