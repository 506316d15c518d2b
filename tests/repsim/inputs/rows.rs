//! What the rows are: ids, batches, masks, pooling and depth.

use ndarray::{Array2, Array3, Array4, Axis, s};
use repsim::{Activations, Measure, Pool, Results, Rule, Run, WarningKind, Zoo, ZooBuilder};

use crate::support::*;

#[test]
fn rows_are_matched_by_ids_wherever_those_lie() {
    let (sandbox, x, y) = sandbox_with_x();
    let reversed = y.slice(s![..;-1, ..]);
    let ids = Vec::from_iter((0..STIMULI).rev().map(stimulus_id));
    sandbox.write("a.csv", csv_table(&x, 0..STIMULI, stimulus_id));
    sandbox.write("b.csv", csv_table(&y, (0..STIMULI).rev(), stimulus_id));
    sandbox.write(
        "c.safetensors",
        safetensors_model(&[("fc", reversed)], &[("ids", ids.clone())]),
    );
    sandbox.write("d/fc.npy", npy(reversed));
    sandbox.write(
        "d/file_names.txt",
        format!("\u{feff}{}\r\n\r\n", ids.join("\r\n")),
    );
    for other in ["b.csv", "c.safetensors", "d/fc.npy", "d"] {
        let stderr = assert_compare_gives(&sandbox, &format!("a.csv {other}"), reference_cka(&x, &y));
        assert!(stderr.contains("matched by id"));
        assert_compare_gives(
            &sandbox,
            &format!("a.csv {other} --ids none"),
            reference_cka(&x, &reversed.to_owned()),
        );
    }
    let first = x.slice(s![..10, ..]).to_owned();
    let second = y.slice(s![..10, ..]).to_owned();
    assert_compare_gives(
        &sandbox,
        "a.csv b.csv --samples :10",
        reference_cka(&first, &second),
    );

    sandbox.ok("plan a.csv d --out planned");
    sandbox.write("d/file_names.txt", ids[1..].join("\n"));
    sandbox
        .run("compare a.csv d")
        .expect(2, &["24 rows", "file_names.txt has 23 ids", "--ids none"]);
    sandbox.write(
        "d/file_names.txt",
        Vec::from_iter((0..STIMULI).map(stimulus_id)).join("\n"),
    );
    sandbox
        .run("work planned --stage prepare")
        .expect(2, &["file_names.txt has changed"]);
}

#[test]
fn ids_that_disagree_stop_the_run() {
    let (sandbox, x, y) = sandbox_with_x();
    sandbox.write("a.csv", csv_table(&x, 0..STIMULI, stimulus_id));
    sandbox.write("some.csv", csv_table(&y, (4..STIMULI).rev(), stimulus_id));
    sandbox
        .run("compare a.csv some.csv")
        .expect(2, &["some.csv", "20 are among the 24", "'stim0'", "--intersect"]);
    assert_compare_gives(
        &sandbox,
        "a.csv some.csv --intersect",
        reference_cka(&x.slice(s![4.., ..]).to_owned(), &y.slice(s![4.., ..]).to_owned()),
    );

    sandbox.write("b.csv", csv_table(&y, (0..STIMULI).rev(), stimulus_id));
    sandbox
        .run("inspect a.csv b.csv x.npy")
        .expect(2, &["x.npy", "order is unknown"]);
    sandbox.write(
        "strange.csv",
        csv_table(&y, 0..STIMULI, |row| format!("image{row}")),
    );
    sandbox
        .run("compare a.csv strange.csv")
        .expect(2, &["strange.csv", "none in common", "--ids none"]);
    assert_compare_gives(&sandbox, "a.csv strange.csv --ids none", reference_cka(&x, &y));
    sandbox
        .run("compare a.csv b.csv --ids name")
        .expect(2, &["named 'name'"]);

    // A count is no id unless the user says so.
    sandbox.write("count.csv", csv_table(&x, 0..STIMULI, |row| row.to_string()));
    sandbox.write(
        "shuffled.csv",
        csv_table(&y, (0..STIMULI).rev(), |row| row.to_string()),
    );
    sandbox
        .run("compare count.csv shuffled.csv")
        .expect(2, &["another order", "--ids"]);
    assert_compare_gives(&sandbox, "count.csv shuffled.csv --ids id", reference_cka(&x, &y));
    assert_compare_gives(&sandbox, "count.csv a.csv", 1.0);
    sandbox
        .run("compare x.npy shuffled.csv")
        .expect(2, &["numbers the rows in another order"]);
    sandbox.write("head.csv", csv_table(&x, 0..20, |row| row.to_string()));
    sandbox.write("tail.csv", csv_table(&y, 4..STIMULI, |row| row.to_string()));
    sandbox
        .run("compare head.csv tail.csv")
        .expect(2, &["another order"]);
    assert_compare_gives(
        &sandbox,
        "head.csv tail.csv --intersect",
        reference_cka(
            &x.slice(s![4..20, ..]).to_owned(),
            &y.slice(s![4..20, ..]).to_owned(),
        ),
    );
    sandbox
        .run("compare x.npy a.csv --intersect")
        .expect(2, &["--intersect", "lack ids"]);

    sandbox.write(
        "twice.csv",
        csv_table(&y, (0..STIMULI).rev(), |row| stimulus_id(row.max(1))),
    );
    sandbox
        .run("compare a.csv twice.csv")
        .expect(2, &["another order", "--ids none"]);
}

/// Saves `y` in batches, in each of the ways in which an extraction loop may write them.
fn write_batches(sandbox: &Sandbox, y: &Array2<f64>) {
    for (number, rows) in y.axis_chunks_iter(Axis(0), 2).enumerate() {
        sandbox.write(
            &format!("models/batch_{number}.safetensors"),
            safetensors_model(&[("fc", rows)], &[]),
        );
        sandbox.write(&format!("arrays/fc_batch{number}.npy"), npy(rows));
    }
    for (number, row) in y.rows().into_iter().enumerate() {
        sandbox.write(&format!("rows/{number}.npy"), npy(row.insert_axis(Axis(0))));
        sandbox.write(&format!("flat/image{number}.npy"), npy(row));
    }
    for (number, rows) in y.axis_chunks_iter(Axis(0), 8).enumerate() {
        sandbox.write(&format!("nested/batch_{number}/fc.npy"), npy(rows));
    }
    sandbox.write(
        "inside.safetensors",
        safetensors_model(
            &[
                ("fc_batch10", y.slice(s![12.., ..])),
                ("fc_batch9", y.slice(s![..12, ..])),
            ],
            &[],
        ),
    );
}

#[test]
fn batches_are_joined_on_request_and_never_taken_for_layers_in_silence() {
    let (sandbox, x, y) = sandbox_with_x();
    write_batches(&sandbox, &y);

    for input in ["nested", "inside.safetensors"] {
        assert_compare_gives(&sandbox, &format!("x.npy {input} --join"), reference_cka(&x, &y));
        sandbox.run(&format!("inspect {input}")).expect(2, &["--join"]);
    }

    // Where each file holds one stimulus, the files' names are ids. So are the keys of a dict of vectors.
    sandbox.write(
        "a.csv",
        csv_table(&x, (0..STIMULI).rev(), |row| format!("image{row}")),
    );
    let keys = Vec::from_iter((0..STIMULI).map(|row| format!("image{row}")));
    let vectors = Vec::from_iter(keys.iter().map(String::as_str).zip(y.rows()));
    sandbox.write("dict.safetensors", safetensors_model(&vectors, &[]));
    for input in ["flat", "dict.safetensors"] {
        assert_compare_gives(&sandbox, &format!("a.csv {input} --join"), reference_cka(&x, &y));
    }

    // A matrix for each stimulus may be its tokens, so `--join` is not enough.
    for row in 0..STIMULI {
        sandbox.write(&format!("tokens/s{row}.npy"), npy(noise(row as u64, 7, 3).view()));
    }
    sandbox
        .run("inspect tokens --join")
        .expect(2, &["{sample}.npy", "--axes"]);
    let by_token = Zoo::builder()
        .files([sandbox.path("tokens/s{sample}.npy")])
        .pool(Pool::Mean)
        .open()
        .unwrap();
    assert_eq!(by_token.samples(), STIMULI);
    assert_eq!(by_token.features(), [3]);

    for folder in ["models", "arrays", "rows", "flat"] {
        assert_compare_gives(&sandbox, &format!("x.npy {folder} --join"), reference_cka(&x, &y));
        sandbox
            .run(&format!("inspect {folder}"))
            .expect(2, &[folder, "--join"]);
    }

    // A batch that is missing, and a batch with other arrays.
    std::fs::remove_file(sandbox.path("arrays/fc_batch5.npy")).unwrap();
    sandbox
        .run("inspect arrays --join")
        .expect(2, &["batch 6 follows batch 4"]);
    sandbox.write(
        "models/batch_12.safetensors",
        safetensors_model(&[("other", y.view())], &[]),
    );
    sandbox
        .run("inspect models --join")
        .expect(2, &["batch_12", "same arrays"]);

    assert_batches_in_memory_are_joined_on_request(&x, &y);
}

fn assert_batches_in_memory_are_joined_on_request(x: &Array2<f64>, y: &Array2<f64>) {
    let list = || Activations::list(y.axis_chunks_iter(Axis(0), 8));
    let unjoined = || Zoo::builder().array("net", "fc", list());
    let layer_count = |zoo: ZooBuilder| zoo.open().unwrap().layers().len();

    let refusal = unjoined().open().err().unwrap().to_string();
    assert!(
        refusal.contains("`join(true)`") && refusal.contains("`axes(fc=sample,feature)`"),
        "{refusal}"
    );
    assert_eq!(layer_count(unjoined().axes("fc=sample,feature")), 3);

    // Another layer of 8 samples shows that the list holds layers. A tuple always holds layers.
    assert_eq!(layer_count(unjoined().array("net", "head", noise(1, 8, 2))), 4);
    let tuple = Activations::tuple(y.axis_chunks_iter(Axis(0), 8));
    assert_eq!(layer_count(Zoo::builder().array("net", "fc", tuple)), 3);

    let joined = Zoo::builder()
        .array("", "x", x.view())
        .array("net", "fc", list())
        .join(true);
    assert_within(
        [cka_of_first_and_last(joined) - reference_cka(x, y)],
        1e-5,
        "a list",
    );
}

#[test]
fn a_mask_keeps_padding_out_on_either_side() {
    let (sandbox, x, y) = sandbox_with_x();
    let tokens = noise(5, STIMULI, 7 * 6)
        .into_shape_with_order((STIMULI, 7, 6))
        .unwrap()
        + y.view().insert_axis(Axis(1));
    // Odd rows are padded on the left.
    let kept = |row: usize| if row % 2 == 1 { row % 7..7 } else { 0..1 + row % 7 };
    let mask = Array2::from_shape_fn((STIMULI, 7), |(row, token)| f64::from(kept(row).contains(&token)));
    let padded = Array3::from_shape_fn(tokens.dim(), |(row, token, column)| {
        if mask[(row, token)] > 0.0 {
            tokens[(row, token, column)]
        } else {
            9.0
        }
    });
    let with_mask = [
        ("hidden", padded.view().into_dyn()),
        ("attention_mask", mask.view().into_dyn()),
    ];
    sandbox.write("both.safetensors", safetensors_model(&with_mask, &[]));
    sandbox.write("apart/hidden.npy", npy(padded.view()));
    sandbox.write("apart/mask.npy", npy(mask.view()));

    for (name, rule) in [("mean", Pool::Mean), ("first", Pool::First), ("last", Pool::Last)] {
        let pooled = Array2::from_shape_fn((STIMULI, 6), |(row, column)| {
            let unmasked = tokens.slice(s![row, kept(row), column]);
            match rule {
                Pool::Mean => unmasked.mean().unwrap(),
                Pool::First => unmasked[0],
                _ => unmasked[unmasked.len() - 1],
            }
        });
        let expected = reference_cka(&x, &pooled);

        for input in ["both.safetensors", "apart/hidden.npy", "apart"] {
            let stderr = assert_compare_gives(&sandbox, &format!("x.npy {input} --pool {name}"), expected);
            assert!(stderr.contains("unmasked token"));
        }

        let in_memory = Zoo::builder()
            .array("", "x", x.view())
            .array("net", "attention_mask", mask.view())
            .array("net", "hidden", padded.view())
            .pool(rule);
        assert_within([cka_of_first_and_last(in_memory) - expected], 1e-5, name);
    }
    sandbox
        .run("compare x.npy both.safetensors")
        .expect(2, &["with its padding"]);

    // The lengths of the sequences are no mask.
    let lengths = mask.sum_axis(Axis(1));
    let with_lengths = [
        ("hidden", padded.view().into_dyn()),
        ("lengths", lengths.view().into_dyn()),
    ];
    sandbox.write("other.safetensors", safetensors_model(&with_lengths, &[]));
    sandbox
        .run("compare x.npy other.safetensors --pool mean")
        .expect(2, &["'lengths'", "is not used"]);

    // An additive mask, of 0 and -10000, is refused.
    sandbox.write("apart/mask.npy", npy(((&mask - 1.0) * 1e4).view()));
    sandbox
        .run("compare x.npy apart --pool mean")
        .expect(2, &["mask.npy", "-10000"]);
}

#[test]
fn each_model_has_its_own_pooling_and_a_doubtful_shape_stops_the_run() {
    let (sandbox, x, _) = sandbox_with_x();
    let maps: Array4<f64> = noise(6, STIMULI, 96)
        .into_shape_with_order((STIMULI, 4, 4, 6))
        .unwrap();
    let tokens: Array3<f64> = noise(7, STIMULI, 40)
        .into_shape_with_order((STIMULI, 5, 8))
        .unwrap();
    let mean = maps.mean_axis(Axis(1)).unwrap().mean_axis(Axis(1)).unwrap();
    sandbox.write("cnn.npy", npy(maps.view()));
    sandbox.write(
        "vit.safetensors",
        safetensors_model(&[("block", tokens.view())], &[]),
    );
    assert_compare_gives(
        &sandbox,
        "x.npy cnn.npy --pool mean --channels-last",
        reference_cka(&x, &mean),
    );
    let first = tokens.index_axis(Axis(1), 0).to_owned();
    assert_compare_gives(
        &sandbox,
        "cnn.npy vit.safetensors --pool mean --pool 'vit/*=first' --channels-last cnn",
        reference_cka(&mean, &first),
    );
    assert_compare_gives(
        &sandbox,
        "x.npy vit.safetensors --pool 'vit/*=mean' --pool first",
        reference_cka(&x, &first),
    );
    sandbox
        .run("compare x.npy cnn.npy --pool mean")
        .expect(2, &["--channels-last"]);
    sandbox
        .run("compare x.npy cnn.npy --channels-last --pool first")
        .expect(2, &["feature map"]);
    sandbox
        .run("compare x.npy cnn.npy --pool 'vgg/*=mean'")
        .expect(2, &["--pool 'vgg/*' matches no layer"]);

    // The tokens come before the samples.
    sandbox.write("time.npy", npy(tokens.view().permuted_axes([1, 0, 2])));
    sandbox.run("inspect time.npy").expect(
        2,
        &["first axis is short", "--axes time.npy=sample,token,feature"],
    );
    sandbox.ok("inspect time.npy --axes time.npy=sample,token,feature");
    assert_compare_gives(
        &sandbox,
        "x.npy time.npy --pool first --axes time.npy=token,sample,feature",
        reference_cka(&x, &first),
    );
    sandbox.run("compare x.npy time.npy").expect(2, &["second axis"]);
}

#[test]
fn a_list_of_ids_that_goes_unused_stops_the_run() {
    let (sandbox, x, y) = sandbox_with_x();
    let ids = Vec::from_iter((0..STIMULI).map(stimulus_id));
    let reversed = Vec::from_iter((0..STIMULI).rev().map(stimulus_id));
    sandbox.write("b.csv", csv_table(&y, (0..STIMULI).rev(), stimulus_id));
    sandbox.write("things/features.npy", npy(x.view()));
    sandbox.write("things/file_names_things.txt", ids.join("\n"));
    assert_compare_gives(&sandbox, "things b.csv", reference_cka(&x, &y));

    sandbox.write("net/fc.npy", npy(x.view()));
    sandbox.write("net/shown.txt", ids.join("\n"));
    sandbox
        .run("compare net/fc.npy b.csv")
        .expect(2, &["shown.txt", "--ids shown", "--ids none"]);
    assert_compare_gives(&sandbox, "net/fc.npy b.csv --ids shown", reference_cka(&x, &y));
    sandbox.write("other/fc.npy", npy(y.slice(s![..;-1, ..])));
    let photos = Vec::from_iter(reversed.iter().map(|id| format!("photos/{id}.JPG")));
    sandbox.write("other/photos.json", serde_json::json!(photos).to_string());
    sandbox
        .run("inspect net other")
        .expect(2, &["photos.json", "shown.txt", "--ids none"]);

    // In one folder, lists are told apart by the files that they are named after.
    sandbox.write("y.npy", npy(y.view()));
    sandbox.write("x_stimuli.txt", ids.join("\n"));
    sandbox.write("y_stimuli.txt", reversed.join("\n"));
    sandbox
        .run("compare x.npy y.npy")
        .expect(2, &["x_stimuli.txt", "y_stimuli.txt"]);
    sandbox.write("y_stimuli.txt", ids.join("\n"));
    assert_compare_gives(&sandbox, "x.npy y.npy", reference_cka(&x, &y));
}

#[test]
fn a_column_that_looks_like_ids_stops_the_run() {
    let (sandbox, x, y) = sandbox_with_x();
    let numbers = Array2::from_shape_fn((STIMULI, 1), |(row, _)| (row * 37 % 101) as f64);
    sandbox.write(
        "y.csv",
        csv_table(&y, 0..STIMULI, |row| numbers[(row, 0)].to_string()).replacen("id", "coco", 1),
    );
    sandbox
        .run("compare x.npy y.csv")
        .expect(2, &["'coco'", "--ids", "--axes y.csv=sample,feature"]);
    assert_compare_gives(&sandbox, "x.npy y.csv --ids coco", reference_cka(&x, &y));

    // A column of fractions is doubtful too, if it has a name such as `target`.
    let with_column = ndarray::concatenate![Axis(1), numbers / 100.0, y];
    sandbox.write(
        "y.csv",
        csv_table(&y, 0..STIMULI, |row| with_column[(row, 0)].to_string()).replacen("id", "target", 1),
    );
    sandbox
        .run("compare x.npy y.csv")
        .expect(2, &["'target'", "`label`", "--axes"]);
    assert_compare_gives(
        &sandbox,
        "x.npy y.csv --axes y.csv=sample,feature",
        reference_cka(&x, &with_column),
    );
}

#[test]
fn the_last_layer_is_the_deepest() {
    let sandbox = Sandbox::with_zoo(STIMULI, &[5]);
    let layers = related(1, STIMULI, &[5, 6, 7, 8]);
    let order = ["conv1", "maxpool", "layer4"];
    let tensors = Vec::from_iter(
        order
            .into_iter()
            .zip(layers[1..].iter().map(|layer| layer.view())),
    );
    sandbox.write(
        "zoo/resnet.safetensors",
        safetensors_model(&tensors, &[("order", order.map(Into::into).into())]),
    );
    sandbox
        .run("score zoo -m cka --summary last --out out")
        .expect(0, &["resnet/layer4"]);

    let results = Results::load(sandbox.path("out")).unwrap();
    assert_eq!(results.layers()[3].layer, "maxpool");
    assert_eq!(results.depths(), [0, 0, 2, 1]);
    assert!(sandbox.text("out/layers.csv").ends_with(",1\n"));
    let last = results.summary(Measure::Cka, Rule::Last).unwrap().values[(0, 1)];
    assert_eq!(last, results.scores(Measure::Cka).unwrap().values()[(0, 2)]);
    sandbox.ok("report out");
    let figure = sandbox.text("out/cka.svg");
    assert!(figure.find("maxpool") < figure.find("layer4"));

    let mut alphabetical = Zoo::builder();
    for name in ["layer.1", "layer.10", "layer.2"] {
        alphabetical = alphabetical.array("net", name, layers[0].view());
    }
    assert_eq!(alphabetical.open().unwrap().depths(), [0, 2, 1]);
}

#[test]
fn a_score_that_the_shapes_fix_gets_a_warning() {
    let warns_of_shape = |measure, samples, width| {
        let zoo = Zoo::builder()
            .array("", "x", noise(1, samples, width))
            .array("", "y", noise(2, samples, width))
            .open()
            .unwrap();
        let warnings = Run::new(&zoo).measures([measure]).score().unwrap().warnings();
        warnings
            .iter()
            .any(|warning| warning.kind() == WarningKind::Shape)
    };
    assert!(warns_of_shape(Measure::Svcca, 40, 1024));
    assert!(!warns_of_shape(Measure::Svcca, 40, 10));
    assert!(warns_of_shape(Measure::Cka, 2, 5));
    assert!(warns_of_shape(Measure::MutualKnn, 11, 5));
}
