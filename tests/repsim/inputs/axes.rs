//! Declared axes, fields in paths, and the manifest that records them.

use ndarray::{Array2, Array3, Array4, ArrayD, Axis, Dimension, concatenate, s, stack};
use repsim::{Activations, Manifest, Measure, Options, Pool, Results, Zoo, ZooBuilder};

use crate::support::*;

/// Stimuli × `count` × features: `count` copies of `y`, each with different noise.
fn noisy_copies(y: &Array2<f64>, count: usize) -> Array3<f64> {
    let errors = noise(9, STIMULI, count * y.ncols());
    let errors = errors.into_shape_with_order((STIMULI, count, y.ncols())).unwrap();
    errors + y.view().insert_axis(Axis(1))
}

/// The array with its axes in every order, each with the `--axes` declaration of that order.
fn axis_permutations(array: &ArrayD<f64>, names: &[&str]) -> Vec<(ArrayD<f64>, String)> {
    let rank = names.len();
    let mut permutations = Vec::new();
    for index in ndarray::indices(vec![rank; rank]) {
        let order = index.slice().to_vec();
        let has_every_axis = (0..rank).all(|axis| order.contains(&axis));
        if !has_every_axis {
            continue;
        }
        let declaration = Vec::from_iter(order.iter().map(|&axis| names[axis])).join(",");
        let permuted = array.view().permuted_axes(order);
        permutations.push((permuted.as_standard_layout().into_owned(), declaration));
    }
    permutations
}

/// Asserts the linear CKA of a zoo's first layer with its last.
#[track_caller]
fn assert_cka(zoo: ZooBuilder, expected: f64, label: &str) {
    assert_within([cka_of_first_and_last(zoo) - expected], 1e-5, label);
}

#[test]
fn repeats_are_averaged_whatever_the_order_of_the_axes() {
    let (sandbox, x, y) = sandbox_with_x();
    let trials = noisy_copies(&y, 3);
    let expected = reference_cka(&x, &trials.mean_axis(Axis(1)).unwrap());

    for (array, axes) in axis_permutations(&trials.into_dyn(), &["sample", "repeat", "feature"]) {
        sandbox.write("y.npy", npy(array.view()));
        assert_compare_gives(&sandbox, &format!("x.npy y.npy --axes y.npy={axes}"), expected);

        let reading = Zoo::builder().axes(format!("y={axes}"));
        let in_memory = compare_as_read(reading, x.view(), array.view(), Measure::Cka, &Options::new());
        assert_within([in_memory.value - expected], 1e-5, axes);
    }
}

#[test]
fn a_missing_repeat_is_left_out_of_the_mean() {
    let (_, x, y) = sandbox_with_x();
    let mut trials = noisy_copies(&y, 3);
    let mut mean = trials.mean_axis(Axis(1)).unwrap();

    // The first stimulus lacks its first repeat.
    let mean_of_two = trials.slice(s![0, 1.., ..]).mean_axis(Axis(0)).unwrap();
    mean.row_mut(0).assign(&mean_of_two);
    trials.slice_mut(s![0, 0, ..]).fill(f64::NAN);

    let zoo = Zoo::builder()
        .array("", "x", x.view())
        .array("", "y", trials)
        .axes("y=sample,repeat,feature");
    assert_cka(zoo, reference_cka(&x, &mean), "two of three repeats");
}

#[test]
fn a_transposed_layer_stops_the_run_until_it_is_declared() {
    let (sandbox, x, y) = sandbox_with_x();
    sandbox.write("y.npy", npy(y.t()));
    sandbox
        .run("compare x.npy y.npy")
        .expect(2, &["--axes y.npy=feature,sample"]);
    sandbox
        .run("compare y.npy x.npy")
        .expect(2, &["--axes y.npy=feature,sample"]);
    assert_compare_gives(
        &sandbox,
        "x.npy y.npy --axes y.npy=feature,sample",
        reference_cka(&x, &y),
    );

    // The header of a transposed table has the ids.
    sandbox.write("a.csv", csv_table(&x, 0..STIMULI, stimulus_id));
    let header = Vec::from_iter((0..STIMULI).rev().map(stimulus_id)).join(",");
    let mut table = format!(",{header}");
    for unit in 0..6 {
        table += &format!("\nunit{unit}");
        for row in (0..STIMULI).rev() {
            table += &format!(",{}", y[(row, unit)]);
        }
    }
    sandbox.write("b.csv", table);
    assert_compare_gives(
        &sandbox,
        "a.csv b.csv --axes b.csv=feature,sample",
        reference_cka(&x, &y),
    );
}

#[test]
fn a_mask_follows_the_tokens_wherever_they_lie() {
    let (sandbox, x, y) = sandbox_with_x();
    let tokens = noisy_copies(&y, 7);
    let mask = Array2::from_shape_fn((STIMULI, 7), |(row, token)| f64::from(token <= row % 7));
    let mean = Array2::from_shape_fn((STIMULI, 6), |(row, column)| {
        tokens.slice(s![row, ..=row % 7, column]).mean().unwrap()
    });
    let save_with_mask = |heads: &ArrayD<f64>| {
        let arrays = [
            ("heads", heads.view()),
            ("attention_mask", mask.view().into_dyn()),
        ];
        sandbox.write("t.safetensors", safetensors_model(&arrays, &[]));
    };

    // Two heads of three features each, in every third order of the axes.
    let heads: Array4<f64> = tokens.clone().into_shape_with_order((STIMULI, 7, 2, 3)).unwrap();
    let permutations = axis_permutations(&heads.into_dyn(), &["sample", "token", "feature", "feature"]);
    for (array, axes) in permutations.into_iter().step_by(3) {
        save_with_mask(&array);
        assert_compare_gives(
            &sandbox,
            &format!("x.npy t.safetensors --pool mean --axes heads={axes}"),
            reference_cka(&x, &mean),
        );
        sandbox
            .run(&format!("compare x.npy t.safetensors --axes heads={axes}"))
            .expect(2, &["padding", "--pool"]);
        for pool in ["flatten", "mean"] {
            sandbox
                .run(&format!("compare x.npy t.safetensors --pool {pool}"))
                .expect(2, &["--axes heads="]);
        }
    }

    // The mask does not apply where no axis is declared to hold tokens.
    save_with_mask(&tokens.clone().into_dyn());
    let flat = tokens.clone().into_shape_with_order((STIMULI, 42)).unwrap();
    assert_compare_gives(
        &sandbox,
        "x.npy t.safetensors --axes heads=sample,feature,feature",
        reference_cka(&x, &flat),
    );

    // Padding with zeros, and no mask.
    let zero_padded = &tokens * &mask.insert_axis(Axis(2));
    sandbox.write("zeros.npy", npy(zero_padded.view()));
    sandbox
        .run("compare x.npy zeros.npy --pool mean")
        .expect(2, &["all 0", "attention_mask"]);
    assert_compare_gives(
        &sandbox,
        "x.npy zeros.npy --pool first",
        reference_cka(&x, &tokens.index_axis(Axis(1), 0).to_owned()),
    );
    let with_padding = zero_padded.mean_axis(Axis(1)).unwrap();
    assert_compare_gives(
        &sandbox,
        "x.npy zeros.npy --pool mean --axes zeros.npy=sample,position,feature",
        reference_cka(&x, &with_padding),
    );
}

#[test]
fn a_mask_of_other_samples_is_neither_applied_nor_passed_over() {
    let (sandbox, x, y) = sandbox_with_x();
    let tokens = noisy_copies(&y, 7);
    let mean_of_all_tokens = tokens.mean_axis(Axis(1)).unwrap();

    for mask_rows in [STIMULI - 4, 2 * STIMULI] {
        let mask = Array2::from_shape_fn((mask_rows, 7), |(row, token)| f64::from(token <= row % 7));
        let arrays = [
            ("hidden", tokens.view().into_dyn()),
            ("attention_mask", mask.view().into_dyn()),
        ];
        sandbox.write("t.safetensors", safetensors_model(&arrays, &[]));

        let cause = format!("it has {STIMULI} samples, and the mask beside it has {mask_rows} rows");
        for flags in [
            "--pool mean",
            "--pool mean --axes hidden=sample,token,feature",
            "",
        ] {
            sandbox
                .run(&format!("compare x.npy t.safetensors {flags}"))
                .expect(2, &[&cause, "--axes hidden=sample,position,feature"]);
        }
        assert_compare_gives(
            &sandbox,
            "x.npy t.safetensors --pool mean --axes hidden=sample,position,feature",
            reference_cka(&x, &mean_of_all_tokens),
        );
    }
}

#[test]
fn a_faulty_declaration_names_its_fault() {
    let (sandbox, ..) = sandbox_with_x();
    let cases = [
        ("x.npy=sample,voxel", "unknown axis 'voxel'"),
        ("feature,feature", "one axis 'sample'"),
        ("pair,feature", "an RDM has no features"),
        ("subject,subject,sample", "at most one axis 'subject'"),
        ("x.npy=sample,token,feature", "its shape is [24, 8]"),
        ("x.npy=sample,sample", "one length"),
        ("layer,pair", "n(n − 1)/2"),
        ("y.npy=sample,feature", "matches no array"),
        ("[=sample,feature", "glob"),
        ("", "unknown axis"),
    ];
    for (axes, cause) in cases {
        sandbox
            .run(&format!("inspect x.npy --axes '{axes}'"))
            .expect(2, &["--axes", cause]);
    }
}

#[test]
fn named_dimensions_declare_the_axes_and_coordinates_label_them() {
    let (_, x, y) = sandbox_with_x();
    let trials = noisy_copies(&y, 3);
    let reversed = trials.slice(s![..;-1, .., ..]).permuted_axes([2, 1, 0]);
    let ids = Vec::from_iter((0..STIMULI).rev().map(stimulus_id));

    // The brain data is voxels × a middle dimension × stimuli, with the stimuli in reverse order.
    let zoo_with_middle = |name: &str, labels: Option<Vec<String>>| {
        let dimensions = [("voxel", None), (name, labels), ("sample", Some(ids.clone()))];
        let runs = (0..STIMULI).rev().map(|row| row / 6);
        let brain = Activations::from(reversed)
            .dimensions(dimensions)
            .coordinate("run", runs);
        let net = Activations::dict([
            ("fc", x.view().into()),
            ("ids", Activations::labels((0..STIMULI).map(stimulus_id))),
        ]);
        Zoo::builder().tree(Activations::dict([("net", net), ("brain", brain)]))
    };

    // Repeats are averaged.
    let mean = trials.mean_axis(Axis(1)).unwrap();
    assert_cka(
        zoo_with_middle("repeat", None),
        reference_cka(&x, &mean),
        "repeats",
    );

    // Each time is a layer, tagged with its label.
    let times = ["-0.1", "0", "0.1"].map(String::from).to_vec();
    let by_time = || zoo_with_middle("time", Some(times.clone()));
    let last_time = trials.index_axis(Axis(1), 2).to_owned();
    assert_cka(by_time(), reference_cka(&x, &last_time), "the last time");

    let manifest = by_time().groups("run").open().unwrap().manifest().clone();
    let brain_arrays = &manifest.arrays[1..];
    let time_tags = Vec::from_iter(brain_arrays.iter().map(|array| array.tags["time"].clone()));
    assert_eq!(time_tags, times);
    let runs = Vec::from_iter((0..STIMULI).map(|row| (row / 6).to_string()));
    assert_eq!(manifest.samples.groups.unwrap(), runs);

    // A dimension of unknown meaning must be declared.
    let refusal = zoo_with_middle("session", None).open().err().unwrap().to_string();
    assert!(
        refusal.contains("(voxel, session, sample)") && refusal.contains("`axes`"),
        "{refusal}"
    );

    // With no dimension of samples, the times are the samples.
    let by_volume = Activations::from(y.view()).dimensions([("time", None), ("voxel", None)]);
    let zoo = Zoo::builder().array("", "x", x.view()).array("", "y", by_volume);
    assert_cka(zoo, reference_cka(&x, &y), "volumes");
}

#[test]
fn a_tree_in_memory_has_models_where_it_has_several_layers() {
    let (_, x, y) = sandbox_with_x();
    let names =
        |zoo: ZooBuilder| Vec::from_iter(zoo.open().unwrap().layers().iter().map(ToString::to_string));

    let tree = Activations::dict([
        ("x", x.view().into()),
        ("rows", Activations::list(y.outer_iter())),
        ("bert", Activations::tuple([x.view(), y.view()])),
        ("cnn", Activations::dict([("conv", x.view())])),
    ]);
    assert_eq!(
        names(Zoo::builder().tree(tree)),
        ["x", "rows", "bert/layer.0", "bert/layer.1", "cnn/conv"]
    );
    assert_eq!(names(Zoo::builder().tree(x.view())), ["layer"]);

    let batches = y
        .axis_chunks_iter(Axis(0), 8)
        .map(|batch| Activations::dict([("fc", batch)]));
    let tree = Activations::dict([("x", x.view().into()), ("net", Activations::list(batches))]);
    let joined = Zoo::builder().tree(tree).join(true);
    assert_cka(joined, reference_cka(&x, &y), "a list of dicts");

    // Many matrices of one shape may be each sample's tokens, or batches.
    let tokens = noisy_copies(&y, 5);
    let by_sample = || {
        Zoo::builder()
            .tree(Activations::dict([("y", Activations::list(tokens.outer_iter()))]))
            .pool(Pool::Mean)
    };
    let refusal = by_sample().open().err().unwrap().to_string();
    assert!(refusal.contains("`join(true)`"));

    let declared = by_sample().axes("y=sample,token,feature").open().unwrap();
    assert_eq!(declared.samples(), STIMULI);

    let mean = tokens.mean_axis(Axis(1)).unwrap();
    let beside_x = by_sample().array("", "x", x.view());
    assert_cka(beside_x, reference_cka(&x, &mean), "a list of samples");
}

#[test]
fn fields_put_files_along_an_axis() {
    let (sandbox, x, y) = sandbox_with_x();
    sandbox.write("a.csv", csv_table(&x, 0..STIMULI, stimulus_id));

    // A file for each repeat. The two sessions show the stimuli in different orders.
    let trials = noisy_copies(&y, 2);
    let session = |index| trials.index_axis(Axis(1), index).to_owned();
    sandbox.write("runs/ses-1.csv", csv_table(&session(0), 0..STIMULI, stimulus_id));
    sandbox.write(
        "runs/ses-2.csv",
        csv_table(&session(1), (0..STIMULI).rev(), stimulus_id),
    );
    assert_compare_gives(
        &sandbox,
        "a.csv runs/ses-{repeat}.csv",
        reference_cka(&x, &trials.mean_axis(Axis(1)).unwrap()),
    );

    // A file for each sample.
    for row in 0..STIMULI {
        let id = stimulus_id(STIMULI - 1 - row);
        sandbox.write(&format!("rows/{id}_fc.npy"), npy(y.row(row)));
    }
    assert_compare_gives(
        &sandbox,
        "a.csv rows/{sample}_fc.npy",
        reference_cka(&x, &y.slice(s![..;-1, ..]).to_owned()),
    );

    // A file for each part of the features.
    sandbox.write("cortex/lh.npy", npy(y.slice(s![.., ..2])));
    sandbox.write("cortex/rh.npy", npy(y.slice(s![.., 2..])));
    assert_compare_gives(&sandbox, "x.npy cortex/{feature}.npy", reference_cka(&x, &y));
    sandbox
        .run("compare x.npy cortex/{repeat}.npy")
        .expect(2, &["rh.npy", "cannot be averaged"]);

    // A file for each time, sorted by number.
    for time in ["0.1", "-0.2", "-0.1"] {
        sandbox.write(&format!("meg/t{time}.npy"), npy(y.view()));
    }
    sandbox.ok("score meg/t{time}.npy --out times");
    let table = sandbox.text("times/layers.csv");
    let last_column = Vec::from_iter(table.lines().map(|line| line.rsplit(',').next().unwrap()));
    assert_eq!(last_column, ["time", "-0.2", "-0.1", "0.1"]);

    for (path, cause) in [
        ("meg/u{time}.npy", "no file"),
        ("meg/{a}{b}.npy", "between"),
        ("meg/t{token}.npy", "{token}"),
    ] {
        sandbox.run(&format!("inspect {path}")).expect(2, &[path, cause]);
    }
}

#[test]
fn tags_are_columns_and_a_name_follows_from_its_own_path() {
    let (sandbox, x, y) = sandbox_with_x();
    let add_checkpoint = |seed: &str, step: usize| {
        let scaled = &y * step as f64 + seed.len() as f64;
        sandbox.write(
            &format!("zoo/seed{seed}/step{step}.safetensors"),
            safetensors_model(&[("a", x.view()), ("b", scaled.view())], &[]),
        );
    };
    add_checkpoint("0", 100);
    add_checkpoint("0", 20);
    add_checkpoint("=1", 100);
    let models = |folder: &str| {
        let results = Results::load(sandbox.path(folder)).unwrap();
        let mut models = Vec::from_iter(results.layers().iter().map(|name| name.model.clone()));
        models.dedup();
        models
    };

    // Three ways to name the same files.
    let inputs = [
        "zoo",
        "zoo/seed{seed}/step{step}.safetensors",
        "zoo/seed0 zoo/seed=1",
    ];
    for (number, input) in inputs.iter().enumerate() {
        sandbox.ok(&format!("score {input} --layers 'seed0/*' --out some{number}"));
        assert_eq!(
            models(&format!("some{number}")),
            ["seed0/step20", "seed0/step100"],
            "{input}"
        );
        sandbox.ok(&format!("score {input} --out all{number}"));
    }
    let csv = sandbox.text("all1/layers.csv");
    assert!(
        csv.lines().next().unwrap().ends_with(",depth,seed,step") && csv.ends_with(",1,'=1,100\n"),
        "{csv}"
    );

    add_checkpoint("=1", 20);
    for (number, input) in inputs.iter().enumerate() {
        sandbox.ok(&format!("score {input} --out all{number} --extend"));
        assert_eq!(models(&format!("all{number}")).len(), 4);
    }

    // Files that are named one by one gain their folders once two have one name, and the folder still grows.
    sandbox.ok(
        "score zoo/seed0/step20.safetensors zoo/seed=1/step100.safetensors --layers 'seed0/*' --out first",
    );
    sandbox.ok("score zoo/seed0/step20.safetensors zoo/seed=1/step100.safetensors --out named");
    assert_eq!(models("named"), ["step20", "step100"]);
    sandbox.ok("score zoo/seed0 zoo/seed=1 --out named --extend");
    assert_eq!(models("named"), models("all0"));

    // A tag cannot take the name of a built-in column.
    sandbox.ok("score zoo/seed0/{model}.safetensors --out reserved");
    let table = sandbox.text("reserved/layers.csv");
    let header = table.lines().next().unwrap();
    assert!(header.ends_with(",depth,tag_model"));
}

#[test]
fn the_manifest_is_printed_and_kept() {
    let (sandbox, _, y) = sandbox_with_x();
    sandbox.write("zoo/seed7.npy", npy(noisy_copies(&y, 3).view()));
    sandbox.write(
        "zoo/ids.txt",
        Vec::from_iter((0..STIMULI).map(stimulus_id)).join("\n"),
    );
    let flags = "zoo/seed{seed}.npy --axes sample,repeat,feature --samples 2:";
    let printed = sandbox.ok(&format!("inspect {flags}")).stdout;
    assert!(
        printed.contains(
            "24 sample × 3 repeat × 6 feature, from zoo/seed7.npy, with seed=7\nids: from 'stim2' to 'stim23'"
        ),
        "{printed}"
    );

    sandbox.ok(&format!("score {flags} --out out"));
    let kept = Results::load(sandbox.path("out")).unwrap().manifest().clone();
    let json = sandbox.ok(&format!("inspect {flags} --json")).stdout;
    assert_eq!(serde_json::from_str::<Manifest>(&json).unwrap(), kept);

    let array = &kept.arrays[0];
    assert_eq!(array.model, "seed7");
    assert_eq!(array.shape, [STIMULI, 3, 6]);
    assert!(array.declared);
    assert_eq!(
        array.axes,
        [repsim::Axis::Sample, repsim::Axis::Repeat, repsim::Axis::Feature]
    );
}

#[test]
fn columns_that_are_missing_in_every_row_are_left_out() {
    let (sandbox, x, y) = sandbox_with_x();
    let outside = Array2::from_elem((STIMULI, 1), f64::NAN);
    let mut masked = concatenate![
        Axis(1),
        outside,
        y.slice(s![.., ..2]),
        outside,
        y.slice(s![.., 2..])
    ];

    // Zeros in place of the missing columns would change a correlation between rows.
    let measure = "rsa-correlation-pearson".parse().unwrap();
    let expected = compare(&x, &y, measure, &Options::new());
    assert_eq!(compare(&x, &masked, measure, &Options::new()), expected);

    sandbox.write("y.npy", npy(masked.view()));
    sandbox.write("turned.npy", npy(masked.t()));
    sandbox.write("twice.npy", npy(stack![Axis(1), masked, masked].view()));
    for input in [
        "y.npy",
        "turned.npy --axes turned.npy=feature,sample",
        "twice.npy --pool mean",
    ] {
        let stderr = assert_compare_gives(&sandbox, &format!("x.npy {input}"), reference_cka(&x, &y));
        assert!(stderr.contains("without 2 columns"));
    }

    sandbox.ok("plan x.npy y.npy -m cka --device cpu --out out");
    for line in ["work out --stage prepare", "work out --stage score", "merge out"] {
        sandbox.ok(line);
    }
    assert_within(
        [sandbox.matrix("out/cka.npy")[(0, 1)] - reference_cka(&x, &y)],
        1e-5,
        "in other processes",
    );
    let zoo = Zoo::open([sandbox.path("y.npy")]).unwrap();
    assert_eq!(zoo.manifest().arrays[0].missing_columns, [0, 3]);

    // A column with even one value is kept, and its gaps make the score NaN.
    masked[(STIMULI - 1, 0)] = 1.0;
    assert!(compare(&x, &masked, measure, &Options::new()).is_nan());
}
