//! Groups, the split and ids that repeat: where their labels come from, and how they follow the rows.

use ndarray::{Array1, Array2, Axis};
use repsim::{Labels, Manifest, SampleManifest, Zoo};

use crate::support::*;

/// The group of a row. The groups are runs of rows, of unequal length.
fn story(row: usize) -> String {
    format!("story{}", row * row / 150)
}

/// What `inspect` says of the samples.
fn inspect_samples(sandbox: &Sandbox, line: &str) -> SampleManifest {
    let json = sandbox.ok(&format!("inspect {line} --json")).stdout;
    serde_json::from_str::<Manifest>(&json).unwrap().samples
}

/// A table with the columns `id`, `story` and `split` before its features.
fn labelled(y: &Array2<f64>, rows: impl IntoIterator<Item = usize>) -> String {
    let labels = |row: usize| format!("{},{},{}", stimulus_id(row), story(row), u8::from(row % 4 == 1));
    csv_table(y, rows, labels).replacen("id", "id,story,split", 1)
}

/// A list of groups as many programs save it, as file names and contents.
fn label_files(groups: &[usize]) -> Vec<(&'static str, Vec<u8>)> {
    let plain = lines(groups);
    let windows = format!("\u{feff}{}\r\n", plain.replace('\n', "\r\n"));
    let numpy_text = lines(groups.iter().map(|&group| format!("{:e}", group as f64)));
    let floats = Array1::from_iter(groups.iter().map(|&group| group as f32));

    // pandas and R write an index before each label.
    let mut pandas = String::from(",run\n");
    let mut r_table = String::from("\"run\"\n");
    for (row, group) in groups.iter().enumerate() {
        pandas += &format!("{row},{group}\n");
        r_table += &format!("\"{}\"\t{group}\n", row + 1);
    }

    vec![
        ("plain.txt", plain.clone().into_bytes()),
        ("windows.txt", windows.into_bytes()),
        ("savetxt.txt", numpy_text.into_bytes()),
        ("header.csv", format!("run\n{plain}").into_bytes()),
        ("nameless.csv", format!("0\n{plain}").into_bytes()),
        ("series.csv", pandas.into_bytes()),
        ("r.tsv", r_table.into_bytes()),
        ("list.json", serde_json::json!(groups).to_string().into_bytes()),
        ("array.npy", npy(floats.view())),
    ]
}

#[test]
fn a_file_of_labels_is_read_as_people_save_it() {
    let (sandbox, ..) = sandbox_with_x();
    let groups = Vec::from_iter((0..STIMULI).map(|row| row / 6));
    let expected = Some(Vec::from_iter(groups[3..].iter().map(usize::to_string)));
    for (name, bytes) in label_files(&groups) {
        sandbox.write(name, bytes);
        let samples = inspect_samples(&sandbox, &format!("x.npy --groups {name} --samples 3:"));
        assert_eq!(samples.groups, expected, "{name}");
    }

    let without_first = lines(&groups[1..]);
    let two_columns = lines(groups.iter().map(|group| format!("{group},7")));
    let faults = [
        ("short.txt", without_first.clone(), "23 labels"),
        ("long.txt", lines([0].iter().chain(&groups)), "25 labels"),
        ("blank.csv", format!("run\n\n{without_first}"), "23 labels"),
        (
            "excel.csv",
            format!("sep=,\nrun\n#N/A\n{without_first}"),
            "label 1",
        ),
        ("empty.txt", String::new(), "no list"),
        ("gap.txt", lines(&groups).replacen('1', "NaN", 1), "label 7"),
        ("two.csv", format!("run,day\n{two_columns}"), "FILE:NAME"),
    ];
    for (name, text, cause) in faults {
        sandbox.write(name, text);
        sandbox
            .run(&format!("inspect x.npy --groups {name}"))
            .expect(2, &[name, "--groups", cause]);
    }
    let named_column = inspect_samples(&sandbox, "x.npy --groups two.csv:run --samples 3:");
    assert_eq!(named_column.groups, expected);

    sandbox
        .run("inspect x.npy --groups run")
        .expect(2, &["no file 'run'", "no input has a column"]);
    sandbox
        .run("inspect x.npy --test plain.txt --samples 12:")
        .expect(2, &["--test marks 0 of the 12"]);
    sandbox
        .run("inspect x.npy --time-series --samples 12")
        .expect(2, &["--samples START:END"]);
    sandbox
        .run("inspect x.npy --time-series --independent")
        .expect(2, &["contradict"]);
}

#[test]
fn labels_follow_the_rows_through_matching_and_selection() {
    let (sandbox, x, y) = sandbox_with_x();
    sandbox.write("a.csv", csv_table(&x, 0..STIMULI, stimulus_id));
    sandbox.write("b.csv", labelled(&y, (2..STIMULI).rev()));
    let story_and_id = |row| format!("{};{}", story(row), stimulus_id(row));
    let stories = lines((0..STIMULI).rev().map(story_and_id));
    sandbox.write("stories.csv", format!("story;id\n{stories}"));
    sandbox.write("first.txt", lines((0..STIMULI).map(story)));
    sandbox.write("second.txt", lines((2..STIMULI).rev().map(story)));

    let row_of_id = |id: &String| id["stim".len()..].parse::<usize>().unwrap();
    for groups in ["story", "stories.csv", "first.txt", "second.txt", "b.csv:story"] {
        let line = format!("a.csv b.csv --intersect --samples 15 --groups {groups} --test split");
        let samples = inspect_samples(&sandbox, &line);
        let rows = Vec::from_iter(samples.ids.unwrap().iter().map(row_of_id));
        assert!(rows.len() == 15 && rows[0] >= 2 && rows.is_sorted());

        let expected_groups = Vec::from_iter(rows.iter().copied().map(story));
        assert_eq!(samples.groups.unwrap(), expected_groups, "{groups}");
        let expected_split = Vec::from_iter(rows.iter().map(|row| row % 4 == 1));
        assert_eq!(samples.test.unwrap(), expected_split);
    }

    sandbox.write(
        "stories.csv",
        sandbox.text("stories.csv").replace("stim7", "stim_7"),
    );
    sandbox
        .run("inspect a.csv --groups stories.csv:story")
        .expect(2, &["stories.csv", "lacks 'stim7'"]);

    // With as many rows in both, a bare list may be in either order.
    sandbox.write("b.csv", labelled(&y, (0..STIMULI).rev()));
    sandbox
        .run("inspect a.csv b.csv --groups first.txt")
        .expect(2, &["first.txt", "different orders", "table of ids and labels"]);
    sandbox
        .run("compare a.csv b.csv -m ridge --folds first.txt")
        .expect(2, &["different orders", "--groups"]);
    sandbox.write("c.csv", labelled(&x, 0..STIMULI).replacen("story0", "story3", 1));
    sandbox
        .run("inspect c.csv b.csv --groups story")
        .expect(2, &["c.csv", "b.csv", "differently"]);
}

#[test]
fn labels_lie_beside_arrays_in_a_file_a_folder_or_memory() {
    let (sandbox, x, _) = sandbox_with_x();
    let runs = Array1::from_iter((0..STIMULI).map(|row| (row / 8) as f64));
    let expected = Some(Vec::from_iter(runs.iter().map(f64::to_string)));
    sandbox.write(
        "net.safetensors",
        safetensors_model(
            &[("fc", x.view().into_dyn()), ("scan", runs.view().into_dyn())],
            &[],
        ),
    );
    sandbox.write("folder/fc.npy", npy(x.view()));
    sandbox.write("folder/scan.txt", lines(&runs));
    for input in [
        "net.safetensors --groups scan",
        "x.npy --groups net.safetensors:scan",
        "folder --groups scan",
        "folder --groups folder/scan.txt",
    ] {
        assert_eq!(inspect_samples(&sandbox, input).groups, expected, "{input}");
    }

    let zoo = || Zoo::builder().array("net", "fc", x.view());
    for zoo in [
        zoo().groups(Labels::of(&runs)),
        zoo().array("net", "scan", runs.view()).groups("scan"),
    ] {
        assert_eq!(zoo.open().unwrap().manifest().samples.groups, expected);
    }
    let split = zoo()
        .test(Labels::of(["train", "Test", "val", "TRUE"].repeat(6)))
        .open()
        .unwrap();
    assert_eq!(split.manifest().samples.test, Some([false, true].repeat(12)));
}

#[test]
fn the_rows_of_an_id_are_averaged_if_the_ids_are_named() {
    let (sandbox, x, y) = sandbox_with_x();
    // The stimulus of each trial. One stimulus is shown twice, and the others three times.
    let shown = Vec::from_iter((0..3 * STIMULI - 1).map(|trial| trial * 7 % STIMULI));
    let trials = y.select(Axis(0), &shown) + noise(5, shown.len(), 6);
    let mean = |(row, column)| {
        let of_row = Vec::from_iter((0..shown.len()).filter(|&trial| shown[trial] == row));
        trials.column(column).select(Axis(0), &of_row).mean().unwrap()
    };
    let expected = reference_cka(&x, &Array2::from_shape_fn((STIMULI, 6), mean));

    sandbox.write("a.csv", csv_table(&x, 0..STIMULI, stimulus_id));
    sandbox.write(
        "trials.csv",
        csv_table(&trials, 0..shown.len(), |trial| stimulus_id(shown[trial])),
    );
    sandbox.write("by-trial.npy", npy(x.select(Axis(0), &shown).view()));
    sandbox
        .run("compare a.csv trials.csv")
        .expect(2, &["another order", "--ids"]);
    for inputs in ["a.csv trials.csv", "trials.csv a.csv", "by-trial.npy trials.csv"] {
        let stderr = assert_compare_gives(&sandbox, &format!("{inputs} --ids id"), expected);
        assert!(stderr.contains("averaged by id"));
    }
    sandbox
        .run("compare x.npy trials.csv --ids id")
        .expect(2, &["x.npy", "order is unknown"]);

    sandbox.write("stories.txt", lines(shown.iter().copied().map(story)));
    let samples = inspect_samples(&sandbox, "a.csv trials.csv --ids id --groups stories.txt");
    assert_eq!(samples.groups.unwrap(), Vec::from_iter((0..STIMULI).map(story)));
    sandbox.write("runs.txt", lines((0..shown.len()).map(|trial| trial / STIMULI)));
    sandbox
        .run("inspect a.csv trials.csv --ids id --groups runs.txt")
        .expect(2, &["'stim0'", "different labels"]);
}

#[test]
fn a_folder_knows_its_design() {
    let sandbox = Sandbox::with_zoo(60, &[5, 6]);
    sandbox.write("runs.txt", lines((0..60).map(|row| row / 10)));
    sandbox.write("moved.txt", lines((0..60).map(|row| row / 10)));
    sandbox.write("other.txt", lines((0..60).map(|row| row % 6)));
    let line = |command: &str, flags: &str| format!("{command} zoo --device cpu {flags}");
    sandbox.ok(&line("plan", "-m ridge --groups runs.txt --out out"));
    for (flags, cause) in [
        (
            "--groups other.txt",
            "--groups divide the samples in another way here, from sample 2 on",
        ),
        ("", "--groups has 60 labels there, and no labels here"),
        ("--groups runs.txt --time-series", "--time-series"),
    ] {
        sandbox
            .run(&line("score", &format!("-m ridge {flags} --out out")))
            .expect(2, &["another run", cause]);
    }

    // The plan goes on with the same labels under another file name, but not with a changed file.
    sandbox.write("runs.txt", sandbox.text("other.txt"));
    sandbox
        .run("work out --stage prepare")
        .expect(2, &["runs.txt has changed"]);
    sandbox.ok(&line("score", "-m ridge --groups moved.txt --out out"));
    sandbox.ok(&line("score", "-m ridge --groups moved.txt --out fresh"));
    assert!(sandbox.bits("out") == sandbox.bits("fresh"));
    sandbox
        .run(&line(
            "score",
            "-m ridge,cka --groups other.txt --out out --extend",
        ))
        .expect(2, &["--groups"]);

    // Plain scores do not depend on a design, so they may gain one.
    sandbox.ok(&line("score", "-m cka --out plain"));
    sandbox.ok(&line(
        "score",
        "-m cka,ridge --groups moved.txt --out plain --extend",
    ));
    assert_eq!(
        sandbox.bits("plain")["ridge.npy"],
        sandbox.bits("fresh")["ridge.npy"]
    );
    sandbox.ok(&line("score", "-m ridge --out undeclared"));
    sandbox
        .run(&line(
            "score",
            "-m cka,ridge --groups moved.txt --out undeclared --extend",
        ))
        .expect(2, &["--groups"]);
}

#[test]
fn sheshas_intervals_refuse_a_design_that_they_cannot_follow() {
    let sandbox = Sandbox::with_zoo(40, &[5, 4]);
    let line = "compare zoo/net/layer.0.npy zoo/net/layer.1.npy -m cka --compat shesha --time-series";
    sandbox.ok(line);
    sandbox
        .run(&format!("{line} --bootstrap 20"))
        .expect(2, &["single rows", "--time-series"]);
}

#[test]
fn a_time_series_is_noticed_behind_ids_in_another_order() {
    let sandbox = Sandbox::new();
    let smooth = |seed, width| {
        let mut series = noise(seed, 300, width);
        series.accumulate_axis_inplace(Axis(0), |previous, current| *current += 0.8 * previous);
        series
    };
    let scattered = (0..300).map(|row| row * 7 % 300).map(|row| row * 113 % 300);
    sandbox.write("x.csv", csv_table(&smooth(1, 60), scattered, stimulus_id));
    sandbox.write("bold.csv", csv_table(&smooth(2, 10), 0..300, stimulus_id));
    sandbox
        .run("compare x.csv bold.csv -m ridge")
        .expect(2, &["--time-series"]);
    sandbox
        .run("compare x.csv bold.csv -m ridge --time-series")
        .expect(2, &["order of time"]);
    sandbox.ok("compare x.csv bold.csv -m cka");
}

#[test]
fn ids_and_masks_stay_with_the_layers_that_they_lie_beside() {
    let (sandbox, x, y) = sandbox_with_x();
    let backwards = y.slice(ndarray::s![..;-1, ..]).to_owned();
    let numbers = Array2::from_shape_fn((STIMULI, 1), |(row, _)| (100 + STIMULI - row) as f64);
    let tensors = [
        ("fc1", backwards.view()),
        ("fc1_ids", numbers.view()),
        ("fc10", y.view()),
    ];
    sandbox.write("net.safetensors", safetensors_model(&tensors, &[]));
    sandbox.write("x.csv", csv_table(&x, 0..STIMULI, |row| (101 + row).to_string()));
    assert_compare_gives(&sandbox, "x.csv net.safetensors:fc1", reference_cka(&x, &y));
    assert_compare_gives(&sandbox, "x.csv net.safetensors:fc10", reference_cka(&x, &y));

    let tokens = ndarray::stack![Axis(1), &y + &x.column(0).insert_axis(Axis(1)), y].into_dyn();
    let mask = Array2::from_shape_fn((STIMULI, 2), |(_, token)| f64::from(token == 1)).into_dyn();
    let mean = tokens.mean_axis(Axis(1)).unwrap().into_dimensionality().unwrap();
    let two_towers = [
        ("text.h", tokens.view()),
        ("text.attention_mask", mask.view()),
        ("image.h", tokens.view()),
    ];
    sandbox.write("clip.safetensors", safetensors_model(&two_towers, &[]));
    assert_compare_gives(
        &sandbox,
        "x.npy clip.safetensors:text.h --pool mean",
        reference_cka(&x, &y),
    );
    assert_compare_gives(
        &sandbox,
        "x.npy clip.safetensors:image.h --pool mean",
        reference_cka(&x, &mean),
    );

    let apart = [("inputs.attention_mask", mask.view()), ("h", tokens.view())];
    sandbox.write("bert.safetensors", safetensors_model(&apart, &[]));
    assert_compare_gives(
        &sandbox,
        "x.npy bert.safetensors:h --pool mean",
        reference_cka(&x, &y),
    );
}

#[test]
fn labels_that_may_mean_two_things_are_refused() {
    let (sandbox, _, y) = sandbox_with_x();

    // `NA` may be a missing id, or one id that repeats.
    let id_or_na = |row| {
        if row % 3 == 1 {
            "NA".into()
        } else {
            stimulus_id(row)
        }
    };
    sandbox.write("y.csv", csv_table(&y, 0..STIMULI, id_or_na));
    sandbox
        .run("compare x.npy y.csv --ids id")
        .expect(2, &["y.csv", "no id", "row 2"]);

    // Either 1 or 2 may mark the test rows.
    let split = (0..STIMULI).map(|row| 1 + row * 4 / STIMULI / 3);
    sandbox.write("split.txt", lines(split));
    sandbox
        .run("compare x.npy x.npy -m ridge --test split.txt")
        .expect(2, &["split.txt", "1 and 2"]);
}
