//! Precomputed RDMs as layers.

use ndarray::{Array1, Array2, Axis, array, stack};
use repsim::{
    Bootstrap, Device, Measure, Method, Metric, Options, Permutations, RdmSide, Run, Score, Undefined, Zoo,
};
use repsim_cpu::reference::matrix::distances;

use crate::support::*;

on_every_device!(
    an_rdm_scores_as_the_layer_that_it_came_from,
    missing_pairs_are_left_out_before_ranking
);

/// A zoo, another layer in `layer.npy`, and that layer's Euclidean distances.
fn zoo_and_rdm(samples: usize) -> (Sandbox, Array2<f64>) {
    let sandbox = Sandbox::with_zoo(samples, &[9, 20]);
    let layer = related(1, samples, &[1, 1, 7]).remove(2);
    sandbox.write("layer.npy", npy(layer.view()));
    (sandbox, distances(Metric::Euclidean, layer.view(), layer.view()))
}

fn an_rdm_scores_as_the_layer_that_it_came_from(device: Device) {
    let (sandbox, rdm) = zoo_and_rdm(70);
    sandbox.write("brain.npy", npy(condensed(&rdm).view()));
    let flags = format!(
        "-m rsa-euclidean-spearman,rsa-euclidean-pearson,rsa-euclidean-rho-a --samples 60 --bootstrap 4 \
         --permutations 5 --seed 1 --tile 32 --device {device}"
    );
    sandbox.ok(&format!("score zoo --against layer.npy {flags} --out layer"));
    sandbox.ok(&format!(
        "score zoo --against brain.npy --rdm against {flags} --out rdm"
    ));
    assert_eq!(sandbox.bits("rdm").len(), 3 * 12);
    for name in sandbox.bits("rdm").keys() {
        let from_rdm = sandbox.matrix(&format!("rdm/{name}"));
        let from_layer = sandbox.matrix(&format!("layer/{name}"));
        assert_within(from_rdm - from_layer, 2e-5, name);
    }
    let table = sandbox.text("rdm/against.csv");
    assert!(table.contains("0,brain,rdm,60,0,ok,false,,,,"));
}

/// Numbers as text, with `separator` between them.
fn joined<'a>(values: impl IntoIterator<Item = &'a f64>, separator: &str) -> String {
    Vec::from_iter(values.into_iter().map(f64::to_string)).join(separator)
}

/// A square CSV table with labels in its top row and first column, and with Windows line ends.
fn labelled_table(rdm: &Array2<f64>, corner: &str, label: impl Fn(usize) -> String) -> String {
    let mut table = corner.to_owned();
    for column in 0..rdm.ncols() {
        table += &format!(",{}", label(column));
    }
    table += "\r\n";
    for row in 0..rdm.nrows() {
        table += &format!("{},{}\r\n", label(row), joined(rdm.row(row), ","));
    }
    table
}

/// An RDM of 12 stimuli in binary files of many layouts, as names and contents. Four of the files hold two RDMs.
fn rdm_as_arrays(rdm: &Array2<f64>) -> Vec<(&'static str, Vec<u8>)> {
    let list = condensed(rdm);
    let nearly_symmetric = single(&(rdm * (1.0 + 1e-7 * noise(1, 12, 12))));
    let mut nan_diagonal = rdm.clone();
    nan_diagonal.diag_mut().fill(f64::NAN);
    let nan_above_diagonal = rdm.tril(0) + Array2::from_elem((12, 12), f64::NAN).triu(1);
    let rdm_bytes = bytemuck::cast_slice(rdm.as_slice().unwrap());
    let with_others = safetensors(&[
        ("rdm", "F64", &[12, 12], rdm_bytes),
        ("coords", "F64", &[12, 2], &[0; 192]),
        ("subjects", "F64", &[10], &[0; 80]),
    ]);

    vec![
        ("square.npy", npy(rdm.view())),
        ("single.npy", npy(nearly_symmetric.view())),
        ("nan-diagonal.npy", npy(nan_diagonal.view())),
        ("negative.npy", npy((&list - 100.0).view())),
        ("upper.npy", npy(rdm.triu(1).view())),
        ("lower.npy", npy(nan_above_diagonal.view())),
        ("decoding.npy", npy((rdm / 1e3 + 0.5).view())),
        (
            "subjects-by-times.npy",
            npy(rdm.broadcast((2, 1, 12, 12)).unwrap()),
        ),
        ("columns.npy", npy(stack![Axis(1), list, list].view())),
        ("column.npy", npy(list.view().insert_axis(Axis(1)))),
        ("stack.npy", npy(stack![Axis(0), list, &list * 1e-30].view())),
        ("cube.npy", npy(stack![Axis(0), *rdm, rdm * 1e30].view())),
        ("matlab.npy", npy(stack![Axis(2), *rdm].view())),
        ("shifted.npy", npy((&list + 1e6).view())),
        ("with-others.safetensors", with_others),
        ("part_0-11.npy", npy(rdm.view())),
    ]
}

/// An RDM of 12 stimuli in text files of many layouts, as names and contents.
fn rdm_as_texts(rdm: &Array2<f64>) -> Vec<(&'static str, String)> {
    let list = condensed(rdm);
    let ragged_rows = Vec::from_iter((0..12).map(|i| joined(rdm.row(i).iter().take(i + 1), "\t")));
    let reserved_word = |i: usize| match ["target", "class", "id"].get(i) {
        Some(word) => word.to_string(),
        None => format!("w{i}"),
    };
    let angle = |i: usize| format!("{:.1}", 22.5 * i as f64);
    let numeric_id = |i: usize| (101 + 3 * i).to_string();

    vec![
        ("ragged.txt", ragged_rows.join("\n")),
        ("reserved.csv", labelled_table(rdm, "", reserved_word)),
        ("angles.csv", labelled_table(rdm, "", angle)),
        ("ids.csv", labelled_table(rdm, "stimulus", numeric_id)),
        (
            "named.csv",
            labelled_table(rdm, "\u{feff}", |i| format!("word {i}")),
        ),
        ("row.csv", joined(&list, ",")),
        ("ratings.txt", joined(&(&list * 1e7).round(), "\n")),
    ]
}

#[test]
fn rdms_as_people_save_them_give_one_score() {
    let (sandbox, rdm) = zoo_and_rdm(12);
    let arrays = rdm_as_arrays(&rdm);
    let texts = rdm_as_texts(&rdm);
    for (name, bytes) in &arrays {
        sandbox.write(&format!("rdms/{name}"), bytes);
    }
    for (name, text) in &texts {
        sandbox.write(&format!("rdms/{name}"), text);
    }
    let files_with_two_rdms = 4;
    let rdm_count = arrays.len() + texts.len() + files_with_two_rdms;

    let measures = "-m rsa-euclidean-spearman,rsa-euclidean-pearson --standardize --ids none";
    sandbox.ok(&format!(
        "score zoo --against rdms --rdm against {measures} --out all"
    ));
    sandbox.ok(&format!("score rdms --rdm zoo {measures} --out themselves"));
    assert!(sandbox.text("all/against.csv").contains(",rdms,square,12,"));
    for measure in ["rsa-euclidean-spearman", "rsa-euclidean-pearson"] {
        let scores = sandbox.matrix(&format!("all/{measure}.npy"));
        assert_eq!(scores.dim(), (2, rdm_count));
        let first_rdm_scores = scores.column(0).insert_axis(Axis(1));
        assert_within(&scores - &first_rdm_scores, 1e-6, measure);

        let among_themselves = sandbox.matrix(&format!("themselves/{measure}.npy"));
        assert_within(among_themselves - 1.0, 1e-6, measure);
    }

    let pair = |x: &str, y: &str| {
        sandbox
            .ok(&format!("compare {x} {y} -m rsa-euclidean-pearson"))
            .stdout
    };
    assert_eq!(
        pair("rdms/named.csv --rdm x", "zoo/net/layer.0.npy"),
        pair("layer.npy", "zoo/net/layer.0.npy")
    );
}

#[test]
fn a_faulty_rdm_names_its_file_and_its_fault() {
    let (sandbox, rdm) = zoo_and_rdm(12);
    let altered = |change: &dyn Fn(&mut Array2<f64>)| {
        let mut changed = rdm.clone();
        change(&mut changed);
        npy(changed.view())
    };
    let pairs = Vec::from_iter(
        rdm.indexed_iter()
            .filter(|((i, j), _)| i < j)
            .map(|((i, j), &distance)| [i as f64, j as f64, distance]),
    );
    let cases = [
        (
            altered(&|rdm| rdm[(9, 2)] += 0.01),
            &["not symmetric", "(9, 2)", "(2, 9)"][..],
        ),
        (altered(&|rdm| rdm[(2, 9)] = f64::NAN), &["not symmetric", "NaN"]),
        (altered(&|rdm| rdm[(3, 3)] = 1.0), &["diagonal runs from 0 to 1"]),
        (
            altered(&|rdm| rdm.mapv_inplace(|distance| (-distance).exp())),
            &["largest values", "--similarity"],
        ),
        (
            npy(Array1::<f64>::ones(67).view()),
            &["[67]", "12 samples have 66, and 13 have 78"],
        ),
        (npy(Array2::<f64>::ones((12, 11)).view()), &["[12, 11]", "n × n"]),
        (npy(Array2::from(pairs).view()), &["[66, 3]", "pivoted"]),
        (npy(Array1::<f64>::ones(78).view()), &["13 samples", "has 12"]),
    ];
    for (bytes, words) in cases {
        sandbox.write("brain.npy", bytes);
        for line in [
            "score zoo --against brain.npy --out out",
            "compare layer.npy brain.npy",
        ] {
            sandbox
                .run(&format!("{line} --rdm against -m rsa"))
                .expect(2, words)
                .expect(2, &["brain.npy"]);
        }
    }

    // A table with a row for each pair.
    let long: String = condensed(&rdm)
        .iter()
        .map(|distance| format!("cat,dog,{distance}\n"))
        .collect();
    sandbox.write("long.csv", format!("a,b,distance\n{long}"));
    sandbox
        .run("compare layer.npy long.csv --rdm y -m rsa")
        .expect(2, &["long.csv", "pivot it"]);

    // Text in the corner makes the top row and the first column look like labels.
    let square = lines(rdm.outer_iter().map(|row| joined(row, ",")));
    sandbox.write("corner.csv", square.replacen('0', "#N/A", 1));
    sandbox
        .run("compare layer.npy corner.csv --rdm y -m rsa")
        .expect(2, &["left out column 1 and the top row", "11 samples"]);

    // A sound RDM, with the wrong flags.
    sandbox.write("brain.npy", npy(rdm.view()));
    sandbox
        .run("compare layer.npy brain.npy --rdm y")
        .expect(2, &["cka-debiased needs activations", "-m rsa"]);
    sandbox
        .run("score zoo --rdm against -m rsa --out out")
        .expect(2, &["needs --against"]);
    assert!(!sandbox.path("out").exists());

    // An RDM that is given as activations.
    sandbox.run("compare layer.npy brain.npy -m rsa").expect(
        2,
        &[
            "brain.npy: it looks like an RDM",
            "--rdm",
            "--axes brain.npy=sample,feature",
        ],
    );
    sandbox
        .run("score zoo --against brain.npy -m rsa --out out")
        .expect(2, &["looks like an RDM"]);
    let declared = sandbox.ok("compare layer.npy brain.npy -m rsa --axes brain.npy=sample,feature");
    assert!(!declared.stderr.contains("warning"));
    sandbox.write("matlab.npy", npy(stack![Axis(2), rdm, rdm].view()));
    sandbox
        .run("compare layer.npy matlab.npy -m rsa")
        .expect(2, &["looks like an RDM"]);
    sandbox.write("brain.npy", npy(condensed(&rdm).view()));
    sandbox
        .run("compare layer.npy brain.npy -m rsa")
        .expect(2, &["a condensed RDM needs --rdm"]);
}

#[test]
fn as_many_rdms_as_samples_are_not_scored_as_activations() {
    let (sandbox, _) = zoo_and_rdm(12);
    let rdm_at = |power: usize| {
        Array2::from_shape_fn((12, 12), |(i, j)| (i.abs_diff(j) as f64).powf(1.0 / power as f64))
    };
    let rdms = Vec::from_iter((1..=12).map(rdm_at));
    let views = Vec::from_iter(rdms.iter().map(|rdm| rdm.view()));

    for stack_axis in [Axis(0), Axis(2)] {
        sandbox.write("cube.npy", npy(stack(stack_axis, &views).unwrap().view()));
        sandbox
            .run("compare layer.npy cube.npy -m rsa")
            .expect(2, &["cube.npy: it looks like an RDM"]);
    }
}

#[test]
fn an_rdm_on_the_undeclared_side_is_told_to_declare_both() {
    let (sandbox, rdm) = zoo_and_rdm(12);
    sandbox.write("model.npy", npy(rdm.view()));
    sandbox.write("brain.npy", npy(rdm.view()));
    let line = "score model.npy --against brain.npy -m rsa --out out";

    for (declared_side, undeclared_file) in [("against", "model.npy"), ("zoo", "brain.npy")] {
        let message = format!("{undeclared_file}: it looks like an RDM; if it is one, give --rdm both, and");
        sandbox
            .run(&format!("{line} --rdm {declared_side}"))
            .expect(2, &[&message]);
    }
    sandbox.run(line).expect(2, &["give --rdm with its side"]);
    sandbox.ok(&format!("{line} --rdm both"));
}

#[test]
fn ranks_survive_any_increasing_function_of_an_rdm() {
    let [x, y] = related(2, 150, &[9, 20]).try_into().unwrap();
    let rdm = cosine_rdm(&y);
    let options = Options::new();
    let expected = repsim_cpu::reference::score(Measure::RSA, x.view(), y.view());

    let functions: [fn(f64) -> f64; 3] = [|d| 1.0 - (-12.0 * d).exp(), |d| (200.0 * d).exp(), |d| d - 1e7];
    for function in functions {
        let transformed = rdm.mapv(function);
        let score = compare_as_read(against_rdms(), x.view(), transformed, Measure::RSA, &options);
        assert_within([score.value - expected], 2e-5, function(1.0));
    }
}

#[test]
fn an_rdm_with_too_few_pairs_or_one_value_has_no_score() {
    let x = noise(1, 3, 4);
    let options = Options::new();
    for measure in [Measure::RSA, Measure::Rsa(Metric::Cosine, Method::Pearson)] {
        for (rdm, reason) in [
            (array![1.0, f64::NAN, 2.0], Undefined::TooFewSamples),
            (array![1.0, f64::INFINITY, 2.0], Undefined::NonFinite),
            (array![2.0, 2.0, 2.0], Undefined::ConstantRdm),
        ] {
            let score = compare_as_read(against_rdms(), x.view(), rdm.view(), measure, &options);
            assert!(
                score.value.is_nan() && score.undefined == Some(reason),
                "{score:?}"
            );
        }
    }
}

/// A layer's condensed cosine distances.
fn cosine_rdm(layer: &Array2<f64>) -> Array1<f64> {
    condensed(&distances(Metric::Cosine, layer.view(), layer.view()))
}

/// A score, the two ends of its interval, and its mean under chance.
fn statistics(score: Score) -> Array1<f64> {
    let interval = score.interval.unwrap();
    array![
        score.value,
        interval.low,
        interval.high,
        score.chance.unwrap().mean
    ]
}

fn missing_pairs_are_left_out_before_ranking(device: Device) {
    let [x, y] = related(4, 30, &[9, 20]).try_into().unwrap();
    let complete = cosine_rdm(&y);
    let gapped = complete.mapv(|distance| if distance > 1.1 { f64::NAN } else { distance });

    // The expected scores come from the pairs that are left.
    let kept = Vec::from_iter((0..gapped.len()).filter(|&pair| !gapped[pair].is_nan()));
    assert!(kept.len() < 400);
    let x_kept = cosine_rdm(&x).select(Axis(0), &kept);
    let y_kept = complete.select(Axis(0), &kept);
    let spearman = pearson(&ranks(&x_kept), &ranks(&y_kept));
    let expected_scores = [spearman, pearson(&x_kept, &y_kept), spearman];
    let measures =
        [Method::Spearman, Method::Pearson, Method::RhoA].map(|method| Measure::Rsa(Metric::Cosine, method));

    let options = Options::new()
        .device(device)
        .tile(16)
        .bootstrap(Bootstrap::new(20).seed(1))
        .permutations(Permutations::new(9).seed(1));
    let score_against = |rdms: &[&Array1<f64>]| {
        let mut zoo = against_rdms().array("", "layer", x.view());
        for (index, rdm) in rdms.iter().enumerate() {
            zoo = zoo.against_array("", format!("rdm {index}"), rdm.view());
        }
        score_zoo(zoo, &measures, options.clone())
    };
    let run_with_gaps = score_against(&[&gapped, &complete]);
    let run_without_gaps = score_against(&[&complete]);

    for (measure, expected) in measures.into_iter().zip(expected_scores) {
        let with_gaps = run_with_gaps.scores(measure).unwrap();
        let without_gaps = run_without_gaps.scores(measure).unwrap();
        assert_within([with_gaps.values()[(0, 0)] - expected], 2e-5, measure);

        // A run with missing pairs is scored by other code, which must give a complete RDM the same statistics.
        let beside_gapped = statistics(with_gaps.get(0, 1).unwrap());
        let alone = statistics(without_gaps.get(0, 0).unwrap());
        assert_within(beside_gapped - alone, 2e-5, measure);
    }
}

#[test]
fn similarities_are_read_only_on_request() {
    let (sandbox, rdm) = zoo_and_rdm(12);
    sandbox.write("alike.npy", npy(rdm.mapv(|distance| (-distance).exp()).view()));
    let line = "compare layer.npy alike.npy -m rsa-euclidean-spearman";
    sandbox.run(line).expect(2, &["--rdm"]);
    let declared = sandbox.ok(&format!("{line} --rdm y --similarity"));
    assert!(declared.stdout.contains(" 1.000000"));

    sandbox.write("apart.npy", npy(rdm.view()));
    let both = "compare apart.npy alike.npy --rdm both -m rsa";
    let declared = sandbox.ok(&format!("{both} --similarity=y"));
    assert!(declared.stdout.contains(" 1.000000"));

    sandbox
        .run(&format!("{both} --similarity"))
        .expect(2, &["apart.npy", "least values", "--similarity"]);
    sandbox
        .run(&format!("{both} --similarity=x"))
        .expect(2, &["alike.npy", "largest values"]);
    sandbox
        .run(&format!("{line} --rdm y --similarity=x"))
        .expect(2, &["--similarity needs --rdm"]);
    sandbox
        .run(&format!("{line} --similarity"))
        .expect(2, &["--similarity needs --rdm"]);
    sandbox
        .run(&format!(
            "{line} --rdm y --similarity --bootstrap 9 --interval percentile"
        ))
        .expect(2, &["--interval auto"]);
}

#[test]
fn pairs_in_the_order_of_tril_indices_stop_the_run_until_they_are_declared() {
    for samples in [24, 92, 800] {
        let (sandbox, rdm) = zoo_and_rdm(samples);
        let lower = Array1::from_iter(
            rdm.indexed_iter()
                .filter(|((i, j), _)| i > j)
                .map(|(_, &distance)| distance),
        );
        sandbox.write("lower.npy", npy(lower.view()));
        sandbox.write("stack.npy", npy(stack![Axis(0), lower, lower].view()));
        sandbox.write("upper.npy", npy(condensed(&rdm).view()));
        let command = |input: &str| format!("compare layer.npy {input} -m rsa-euclidean-pearson");
        sandbox
            .run(&command("lower.npy --rdm y"))
            .expect(2, &["--axes lower.npy=lower-pair", "--axes lower.npy=pair"]);
        sandbox
            .run("inspect stack.npy --rdm zoo")
            .expect(2, &["--axes stack.npy=layer,lower-pair"]);
        for input in [
            "lower.npy --axes lower.npy=lower-pair",
            "upper.npy --rdm y",
            "stack.npy --axes repeat,lower-pair",
        ] {
            let printed = sandbox.ok(&command(input)).stdout;
            let score: f64 = printed.split_whitespace().nth(1).unwrap().parse().unwrap();
            assert_within([score - 1.0], 1e-5, input);
        }
    }
}

#[test]
fn noise_and_model_rdms_are_not_taken_for_another_order() {
    for (seed, samples) in [5, 8, 12, 16, 24, 48, 92, 150].into_iter().enumerate() {
        let pair_count = samples * (samples - 1) / 2;
        let random = noise(seed as u64, 20, pair_count);
        let mut lists = Vec::from_iter(random.outer_iter().map(|list| list.to_owned()));

        // A model RDM is 1 between classes, and 0 within a class.
        let model_rdm = |class_of: &dyn Fn(usize) -> usize| {
            let differ = |(i, j)| f64::from(class_of(i) != class_of(j));
            condensed(&Array2::from_shape_fn((samples, samples), differ))
        };
        for classes in 2..5 {
            // Classes in blocks, classes that alternate, and the first few stimuli against the rest.
            lists.push(model_rdm(&|i| i * classes / samples));
            lists.push(model_rdm(&|i| i % classes));
            lists.push(model_rdm(&|i| usize::from(i + 1 < classes)));
        }

        let mut zoo = Zoo::builder();
        for (index, list) in lists.iter().enumerate() {
            zoo = zoo.array("", index.to_string(), list.view());
        }
        assert_eq!(zoo.rdm(RdmSide::Zoo).open().unwrap().samples(), samples);
    }
}

#[test]
fn ids_in_the_top_row_count_though_the_first_column_is_blank() {
    let (sandbox, rdm) = zoo_and_rdm(12);
    let layer = sandbox.matrix("layer.npy");
    sandbox.write("layer.csv", csv_table(&layer, (0..12).rev(), stimulus_id));
    let header: String = (0..12).map(|i| format!(",stim{i}")).collect();
    let rows = lines(rdm.outer_iter().map(|row| format!(",{}", joined(row, ","))));
    sandbox.write("rdm.csv", format!("{header}\n{rows}"));

    let compared = sandbox.ok("compare rdm.csv layer.csv --rdm x -m rsa-euclidean-spearman");
    assert!(compared.stdout.contains(" 1.000000"), "{compared:?}");
}

#[test]
fn rdms_from_matlab_and_rsatoolbox_keep_their_names_and_ids() {
    for file in ["structs.mat", "structs-73.mat", "rsatoolbox.hdf5"] {
        let zoo = Zoo::builder()
            .files([format_fixture("same/groups.h5:net/plain")])
            .rdm(RdmSide::Against)
            .against_files([format_fixture("rdms").join(file)])
            .open()
            .unwrap();
        assert_eq!(
            Vec::from_iter(zoo.against().into_iter().map(|name| name.layer)),
            ["IT", "V1"]
        );
        let measure = Measure::Rsa(Metric::Euclidean, Method::Pearson);
        let results = Run::new(&zoo).measures([measure]).score().unwrap();
        assert_within(&results.scores(measure).unwrap().values() - 1.0, 1e-6, file);
        assert!(
            results
                .warnings()
                .iter()
                .all(|warning| warning.kind() == repsim::WarningKind::Subjects)
        );
    }
}

/// The expected mean over subjects is the one that rsatoolbox computes.
#[test]
#[ignore = "needs the RDMs of Kriegeskorte et al. 2008, in the folder that REPSIM_BRAIN_DATA names"]
fn published_brain_data_is_read_as_it_is() {
    let zoo = animacy_against_brains().open().unwrap();
    assert_eq!(zoo.against()[0].layer, "hIT | BE | Session: 1");

    let results = Run::new(&zoo).measures([Measure::RSA]).score().unwrap();
    let scores = results.scores(Measure::RSA).unwrap();
    assert_within([scores.values().mean().unwrap() - 0.310_593_466], 2e-5, "animacy");
}
