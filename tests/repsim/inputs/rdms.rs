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
        assert_within(
            sandbox.matrix(&format!("rdm/{name}")) - sandbox.matrix(&format!("layer/{name}")),
            2e-5,
            name,
        );
    }
    assert!(
        sandbox
            .text("rdm/against.csv")
            .contains("0,brain,rdm,60,0,ok,false,,,,")
    );
}

#[test]
fn rdms_as_people_save_them_give_one_score() {
    let (sandbox, rdm) = zoo_and_rdm(12);
    let list = condensed(&rdm);
    let mut blank = rdm.clone();
    blank.diag_mut().fill(f64::NAN);
    let line = |values: &mut dyn Iterator<Item = &f64>, gap: &str| {
        Vec::from_iter(values.map(f64::to_string)).join(gap)
    };
    let labelled = |corner: &str, label: &dyn Fn(usize) -> String| {
        let header: String = (0..12).map(|i| format!(",{}", label(i))).collect();
        let rows: String = (0..12)
            .map(|i| format!("{},{}\r\n", label(i), line(&mut rdm.row(i).iter(), ",")))
            .collect();
        format!("{corner}{header}\r\n{rows}").into_bytes()
    };
    let saved = [
        ("square.npy", npy(rdm.view())),
        (
            "single.npy",
            npy(single(&(&rdm * (1.0 + 1e-7 * noise(1, 12, 12)))).view()),
        ),
        ("nan-diagonal.npy", npy(blank.view())),
        ("negative.npy", npy((&list - 100.0).view())),
        ("upper.npy", npy(rdm.triu(1).view())),
        (
            "lower.npy",
            npy((rdm.tril(0) + Array2::from_elem((12, 12), f64::NAN).triu(1)).view()),
        ),
        ("decoding.npy", npy((&rdm / 1e3 + 0.5).view())),
        (
            "subjects-by-times.npy",
            npy(rdm.broadcast((2, 1, 12, 12)).unwrap()),
        ),
        ("columns.npy", npy(stack![Axis(1), list, list].view())),
        (
            "ragged.txt",
            Vec::from_iter((0..12).map(|i| line(&mut rdm.row(i).iter().take(i + 1), "\t")))
                .join("\n")
                .into_bytes(),
        ),
        ("column.npy", npy(list.view().insert_axis(Axis(1)))),
        ("stack.npy", npy(stack![Axis(0), list, &list * 1e-30].view())),
        ("cube.npy", npy(stack![Axis(0), rdm, &rdm * 1e30].view())),
        ("matlab.npy", npy(stack![Axis(2), rdm].view())),
        ("shifted.npy", npy((&list + 1e6).view())),
        (
            "with-others.safetensors",
            safetensors(&[
                (
                    "rdm",
                    "F64",
                    &[12, 12],
                    bytemuck::cast_slice(rdm.as_slice().unwrap()),
                ),
                ("coords", "F64", &[12, 2], &[0; 192]),
                ("subjects", "F64", &[10], &[0; 80]),
            ]),
        ),
        (
            "reserved.csv",
            labelled("", &|i| {
                ["target", "class", "id"]
                    .get(i)
                    .map_or(format!("w{i}"), |word| word.to_string())
            }),
        ),
        ("angles.csv", labelled("", &|i| format!("{:.1}", 22.5 * i as f64))),
        ("ids.csv", labelled("stimulus", &|i| (101 + 3 * i).to_string())),
        ("part_0-11.npy", npy(rdm.view())),
        ("named.csv", labelled("\u{feff}", &|i| format!("word {i}"))),
        ("row.csv", line(&mut list.iter(), ",").into_bytes()),
        (
            "ratings.txt",
            line(&mut (&list * 1e7).round().iter(), "\n").into_bytes(),
        ),
    ];
    saved
        .iter()
        .for_each(|(name, bytes)| sandbox.write(&format!("rdms/{name}"), bytes));
    let measures = "-m rsa-euclidean-spearman,rsa-euclidean-pearson --standardize --ids none";
    sandbox.ok(&format!(
        "score zoo --against rdms --rdm against {measures} --out all"
    ));
    sandbox.ok(&format!("score rdms --rdm zoo {measures} --out themselves"));
    assert!(sandbox.text("all/against.csv").contains(",rdms,square,12,"));
    for measure in ["rsa-euclidean-spearman", "rsa-euclidean-pearson"] {
        let all = sandbox.matrix(&format!("all/{measure}.npy"));
        assert_eq!(all.dim(), (2, saved.len() + 4));
        assert_within(&all - &all.column(0).insert_axis(Axis(1)), 1e-6, measure);
        assert_within(
            sandbox.matrix(&format!("themselves/{measure}.npy")) - 1.0,
            1e-6,
            measure,
        );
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
    let with = |change: &dyn Fn(&mut Array2<f64>)| {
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
            with(&|rdm| rdm[(9, 2)] += 0.01),
            &["not symmetric", "(9, 2)", "(2, 9)"][..],
        ),
        (with(&|rdm| rdm[(2, 9)] = f64::NAN), &["not symmetric", "NaN"]),
        (with(&|rdm| rdm[(3, 3)] = 1.0), &["diagonal runs from 0 to 1"]),
        (
            with(&|rdm| rdm.mapv_inplace(|distance| (-distance).exp())),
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
    let long: String = condensed(&rdm)
        .iter()
        .map(|distance| format!("cat,dog,{distance}\n"))
        .collect();
    sandbox.write("long.csv", format!("a,b,distance\n{long}"));
    sandbox
        .run("compare layer.npy long.csv --rdm y -m rsa")
        .expect(2, &["long.csv", "pivot it"]);
    let rows = rdm
        .outer_iter()
        .map(|row| Vec::from_iter(row.iter().map(f64::to_string)).join(",") + "\n");
    sandbox.write("corner.csv", rows.collect::<String>().replacen('0', "#N/A", 1));
    sandbox
        .run("compare layer.npy corner.csv --rdm y -m rsa")
        .expect(2, &["left out column 1 and the top row", "11 samples"]);
    sandbox.write("brain.npy", npy(rdm.view()));
    sandbox
        .run("compare layer.npy brain.npy --rdm y")
        .expect(2, &["cka-debiased needs activations", "-m rsa"]);
    sandbox
        .run("score zoo --rdm against -m rsa --out out")
        .expect(2, &["needs --against"]);
    assert!(!sandbox.path("out").exists());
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
    assert!(
        !sandbox
            .ok("compare layer.npy brain.npy -m rsa --axes brain.npy=sample,feature")
            .stderr
            .contains("warning")
    );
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
fn ranks_survive_any_rising_function_of_an_rdm() {
    let layers = related(2, 150, &[9, 20]);
    let rdm = condensed(&distances(Metric::Cosine, layers[1].view(), layers[1].view()));
    let options = Options::new();
    let expected = repsim_cpu::reference::score(Measure::RSA, layers[0].view(), layers[1].view());
    let functions: [fn(f64) -> f64; 3] = [|d| 1.0 - (-12.0 * d).exp(), |d| (200.0 * d).exp(), |d| d - 1e7];
    for function in functions {
        let found = compare_as_read(
            against_rdms(),
            layers[0].view(),
            rdm.mapv(function),
            Measure::RSA,
            &options,
        );
        assert_within([found.value - expected], 2e-5, function(1.0));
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

/// Each value's mean rank.
fn ranks(values: &Array1<f64>) -> Array1<f64> {
    values.mapv(|value| {
        values
            .iter()
            .map(|&other| f64::from(other < value) + f64::from(other == value) / 2.0)
            .sum()
    })
}

fn missing_pairs_are_left_out_before_ranking(device: Device) {
    let layers = related(4, 30, &[9, 20]);
    let [ours, theirs] =
        [0, 1].map(|at| condensed(&distances(Metric::Cosine, layers[at].view(), layers[at].view())));
    let options = Options::new().device(device).tile(16);
    let measures =
        [Method::Spearman, Method::Pearson, Method::RhoA].map(|method| Measure::Rsa(Metric::Cosine, method));
    let gapped = theirs.mapv(|distance| if distance > 1.1 { f64::NAN } else { distance });
    let kept = Vec::from_iter((0..gapped.len()).filter(|&at| !gapped[at].is_nan()));
    assert!(kept.len() < 400);
    let [a, b] = [&ours, &theirs].map(|all| all.select(Axis(0), &kept));
    let correlation = |a: &Array1<f64>, b: &Array1<f64>| {
        (a - a.mean().unwrap()).dot(&(b - b.mean().unwrap())) / (a.std(0.0) * b.std(0.0) * a.len() as f64)
    };
    let by_rank = correlation(&ranks(&a), &ranks(&b));
    let options = options
        .bootstrap(Bootstrap::new(20).seed(1))
        .permutations(Permutations::new(9).seed(1));
    let score_against = |rdms: &[&Array1<f64>]| {
        let mut zoo = against_rdms().array("", "layer", layers[0].view());
        for (index, rdm) in rdms.iter().enumerate() {
            zoo = zoo.against_array("", format!("rdm {index}"), rdm.view());
        }
        let zoo = zoo.open().unwrap();
        let results = Run::new(&zoo)
            .measures(measures)
            .options(options.clone())
            .score()
            .unwrap();
        measures.map(|measure| results.scores(measure).unwrap())
    };
    let with_gaps = score_against(&[&gapped, &theirs]);
    let without = score_against(&[&theirs]);
    for ((with_gaps, without), right) in
        with_gaps
            .iter()
            .zip(without)
            .zip([by_rank, correlation(&a, &b), by_rank])
    {
        assert_within([with_gaps.values()[(0, 0)] - right], 2e-5, with_gaps.measure());
        // A whole RDM gets the same from either route, intervals and chance too.
        let [listed, tiled] = [with_gaps.get(0, 1), without.get(0, 0)].map(|score| {
            let Score {
                value,
                interval,
                chance,
                ..
            } = score.unwrap();
            array![
                value,
                interval.unwrap().low,
                interval.unwrap().high,
                chance.unwrap().mean
            ]
        });
        assert_within(listed - tiled, 2e-5, with_gaps.measure());
    }
}

#[test]
fn similarities_are_read_only_on_request() {
    let (sandbox, rdm) = zoo_and_rdm(12);
    sandbox.write("alike.npy", npy(rdm.mapv(|distance| (-distance).exp()).view()));
    let line = "compare layer.npy alike.npy -m rsa-euclidean-spearman";
    sandbox.run(line).expect(2, &["--rdm"]);
    assert!(
        sandbox
            .ok(&format!("{line} --rdm y --similarity"))
            .stdout
            .contains(" 1.000000")
    );
    sandbox.write("apart.npy", npy(rdm.view()));
    let both = "compare apart.npy alike.npy --rdm both -m rsa";
    assert!(
        sandbox
            .ok(&format!("{both} --similarity=y"))
            .stdout
            .contains(" 1.000000")
    );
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
        let line = |input: &str| format!("compare layer.npy {input} -m rsa-euclidean-pearson");
        sandbox
            .run(&line("lower.npy --rdm y"))
            .expect(2, &["--axes lower.npy=lower-pair", "--axes lower.npy=pair"]);
        sandbox
            .run("inspect stack.npy --rdm zoo")
            .expect(2, &["--axes stack.npy=layer,lower-pair"]);
        for input in [
            "lower.npy --axes lower.npy=lower-pair",
            "upper.npy --rdm y",
            "stack.npy --axes repeat,lower-pair",
        ] {
            let score: f64 = sandbox
                .ok(&line(input))
                .stdout
                .split_whitespace()
                .nth(1)
                .unwrap()
                .parse()
                .unwrap();
            assert_within([score - 1.0], 1e-5, input);
        }
    }
}

#[test]
fn noise_and_model_rdms_are_not_taken_for_another_order() {
    for (seed, samples) in [5, 8, 12, 16, 24, 48, 92, 150].into_iter().enumerate() {
        let of = |distance: &dyn Fn(usize, usize) -> bool| {
            condensed(&Array2::from_shape_fn((samples, samples), |(i, j)| {
                f64::from(distance(i, j))
            }))
        };
        let mut lists = Vec::from_iter(
            noise(seed as u64, 20, samples * (samples - 1) / 2)
                .outer_iter()
                .map(|list| list.to_owned()),
        );
        for classes in 2..5 {
            lists.push(of(&|i, j| i * classes / samples != j * classes / samples));
            lists.push(of(&|i, j| i % classes != j % classes));
            lists.push(of(&|i, j| (i + 1 < classes) != (j + 1 < classes)));
        }
        let zoo = lists
            .iter()
            .enumerate()
            .fold(Zoo::builder(), |zoo, (index, list)| {
                zoo.array("", index.to_string(), list.view())
            });
        assert_eq!(zoo.rdm(RdmSide::Zoo).open().unwrap().samples(), samples);
    }
}

#[test]
fn ids_in_the_top_row_count_though_the_first_column_is_blank() {
    let (sandbox, rdm) = zoo_and_rdm(12);
    let layer = sandbox.matrix("layer.npy");
    sandbox.write("layer.csv", csv_table(&layer, (0..12).rev(), stimulus_id));
    let header: String = (0..12).map(|i| format!(",stim{i}")).collect();
    let line = |i: usize| {
        rdm.row(i)
            .iter()
            .map(|distance| format!(",{distance}"))
            .collect::<String>()
            + "\n"
    };
    sandbox.write(
        "rdm.csv",
        format!("{header}\n{}", (0..12).map(line).collect::<String>()),
    );
    let compared = sandbox.ok("compare rdm.csv layer.csv --rdm x -m rsa-euclidean-spearman");
    assert!(compared.stdout.contains(" 1.000000"), "{compared:?}");
}

#[test]
fn rdms_from_matlab_and_rsatoolbox_keep_their_names_and_ids() {
    for file in ["structs.mat", "structs-73.mat", "rsatoolbox.hdf5"] {
        let zoo = Zoo::builder()
            .files([format_fixture("same/groups.h5:net/plain")])
            .rdm(RdmSide::Against);
        let zoo = zoo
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

/// The mean over subjects is rsatoolbox's.
#[test]
#[ignore = "needs the RDMs of Kriegeskorte et al. 2008, in the folder that REPSIM_BRAIN_DATA names"]
fn published_brain_data_is_read_as_it_is() {
    let zoo = animacy_against_brains().open().unwrap();
    assert_eq!(zoo.against()[0].layer, "hIT | BE | Session: 1");
    let scores = Run::new(&zoo)
        .measures([Measure::RSA])
        .score()
        .unwrap()
        .scores(Measure::RSA)
        .unwrap();
    assert_within([scores.values().mean().unwrap() - 0.310_593_466], 2e-5, "animacy");
}
