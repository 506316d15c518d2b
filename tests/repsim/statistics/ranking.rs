//! Subjects, rankings, noise ceilings, and the figures for pairs of models.

use ndarray::{Array1, Array2, Axis, Ix3, s, stack};
use repsim::{
    Bootstrap, By, Device, Measure, Method, Metric, Options, Over, Permutations, Precision, RankOptions,
    Results, Rule, Zoo,
};
use repsim_cpu::reference;
use repsim_engine::shuffled_order;
use serde_json::Value;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::support::*;

on_every_device!(noise_ceilings_follow_their_definitions);

/// Models by their names, against one target if there are subjects.
fn scored(
    models: &[(&str, &[Array2<f64>])],
    subjects: &[Array2<f64>],
    measures: &[Measure],
    options: Options,
) -> Results {
    let mut zoo = Zoo::builder();
    for (model, layers) in models {
        zoo = layers.iter().enumerate().fold(zoo, |zoo, (at, layer)| {
            zoo.array(*model, at.to_string(), layer.view())
        });
    }
    zoo = subjects.iter().enumerate().fold(zoo, |zoo, (at, subject)| {
        zoo.against_array("IT", at.to_string(), subject.view())
    });
    score_zoo(zoo, measures, options.subjects(!subjects.is_empty()))
}

fn noise_ceilings_follow_their_definitions(device: Device) {
    let mut layers = related(1, 40, &[5, 6, 7, 8, 9]);
    layers.push(Array2::zeros((40, 3)));
    let measures = [
        Measure::Rsa(Metric::Euclidean, Method::Pearson),
        Measure::RSA,
        Measure::Cka,
        Measure::MutualKnn,
    ];
    let results = scored(
        &[("net", &layers[..1])],
        &layers[1..],
        &measures,
        options(device, Precision::F64),
    );
    let z_scores = |values: Array1<f64>| (&values - values.mean().unwrap()) / values.std(0.0);
    let ranks = |distances: Array1<f64>| {
        distances.mapv(|a| {
            distances
                .iter()
                .map(|&b| f64::from(b < a) + f64::from(b == a) / 2.0)
                .sum()
        })
    };
    for measure in measures {
        let ranking = results.rank_against(measure, By::Model, "IT").unwrap();
        let ceiling = ranking.noise_ceiling.unwrap();
        let subjects = &layers[1..5];
        assert_eq!(ranking.subjects, Some(4));
        let Measure::Rsa(metric, method) = measure else {
            let pairs = (0..4).flat_map(|a| {
                (0..a).map(move |b| reference::score(measure, subjects[b].view(), subjects[a].view()))
            });
            assert_within([ceiling.lower - pairs.sum::<f64>() / 6.0], 1e-9, measure);
            assert_eq!(ceiling.upper, None);
            continue;
        };
        let scaled = |values| {
            if method == Method::Pearson {
                z_scores(values)
            } else {
                ranks(values)
            }
        };
        let rdm = |subject: &Array2<f64>| {
            let square = reference::matrix::distances(metric, subject.view(), subject.view());
            scaled(
                square
                    .indexed_iter()
                    .filter(|((i, j), _)| i < j)
                    .map(|(_, &distance)| distance)
                    .collect(),
            )
        };
        let rdms = Vec::from_iter(subjects.iter().map(rdm));
        let all = rdms.iter().fold(Array1::<f64>::zeros(780), |sum, rdm| sum + rdm);
        let mean = |weight: f64| {
            rdms.iter()
                .map(|rdm| z_scores(rdm.clone()).dot(&z_scores(scaled(&all - weight * rdm))) / 780.0 / 4.0)
                .sum::<f64>()
        };
        assert_within(
            [ceiling.lower - mean(1.0), ceiling.upper.unwrap() - mean(0.0)],
            1e-9,
            measure,
        );
    }
}

#[test]
#[ignore = "needs the RDMs of Kriegeskorte et al. 2008 and of Net2Brain, in the folder that REPSIM_BRAIN_DATA names"]
fn published_brain_data_has_the_figures_of_rsatoolbox() {
    let sandbox = Sandbox::new();
    let data = brain_data_folder().display().to_string();
    let expected = read_json("tests/data/brain.json");
    // One set has a model for each RDM, and the other a layer.
    let plain = |name: &str| name.replace("92_modelRDMs/", "").replace("/arr_0", "");
    for (set, models, brain) in [
        ("kriegeskorte92", "92_modelRDMs.mat", "92_brainRDMs.mat"),
        ("net2brain", "resnet18", "fmri_IT_RDMs.npz"),
    ] {
        sandbox.ok(&format!("score '{data}/{set}/{models}' --against '{data}/{set}/{brain}' --rdm both --axes {brain}=subject,sample,sample -m rsa --out {set}"));
        let ranking = Results::load(sandbox.path(set))
            .unwrap()
            .rank(Measure::RSA, By::Layer)
            .unwrap()
            .remove(0);
        let ceiling = ranking.noise_ceiling.unwrap();
        let expected = &expected[set];
        let error = |found: Option<f64>, figure: &str, name: &str| {
            found.unwrap() - expected[figure][name].as_f64().unwrap()
        };
        assert_within(
            [
                error(Some(ceiling.lower), "noise_ceiling", "lower"),
                error(ceiling.upper, "noise_ceiling", "upper"),
            ],
            2e-5,
            set,
        );
        assert_eq!(ranking.models.len(), expected["mean"].as_object().unwrap().len());
        for ranked in &ranking.models {
            let name = &plain(&format!("{}/{}", ranked.model, ranked.layer.as_ref().unwrap()));
            assert_within(
                [error(ranked.mean, "mean", name), error(ranked.sem, "sem", name)],
                2e-5,
                name,
            );
        }
        for comparison in &ranking.comparisons {
            let [a, b] = [&comparison.a, &comparison.b].map(|name| plain(name));
            let name = [format!("{a} | {b}"), format!("{b} | {a}")]
                .into_iter()
                .find(|name| expected["paired_t_p_uncorrected"][name].is_f64());
            assert_within(
                [error(
                    Some(comparison.p),
                    "paired_t_p_uncorrected",
                    &name.unwrap(),
                )],
                1e-3,
                a,
            );
        }
    }
}

/// Three models of three layers, and the RDMs of five subjects in one file.
fn with_subjects() -> Sandbox {
    let sandbox = Sandbox::new();
    let layers = related(2, 30, &[6; 14]);
    for (at, layer) in layers[..9].iter().enumerate() {
        sandbox.write(
            &format!("zoo/{}/{}.npy", ["a", "b", "c"][at / 3], at % 3),
            npy(layer.view()),
        );
    }
    let rdms = Vec::from_iter(
        layers[9..]
            .iter()
            .map(|subject| reference::matrix::distances(Metric::Cosine, subject.view(), subject.view())),
    );
    sandbox.write(
        "IT.npy",
        npy(stack(Axis(0), &Vec::from_iter(rdms.iter().map(|rdm| rdm.view())))
            .unwrap()
            .view()),
    );
    sandbox
}

#[test]
fn a_ranking_has_the_figures_of_its_definitions() {
    let sandbox = with_subjects();
    let line = "score zoo --against IT.npy --rdm against -m rsa --summary best";
    sandbox
        .run(&format!("{line} --out plain"))
        .expect(0, &["5 RDMs of IT count as layers", "give --subjects"]);
    sandbox
        .run(&format!("{line} --subjects --layers '*1' --out some"))
        .expect(2, &["leaves out 4 subjects"]);
    sandbox.ok(&format!(
        "{line} --subjects --layers '[abc]/*' --layers 'IT/rdm.[012]' --out some"
    ));
    assert_eq!(sandbox.text("some/against.csv").lines().count(), 1 + 3);
    sandbox
        .run("score zoo --subjects --out none")
        .expect(2, &["--subjects", "--against"]);
    let printed = sandbox.ok(&format!("{line} --subjects --out out"));
    assert!(!printed.stderr.contains("warning"));
    let json: Value = serde_json::from_str(&sandbox.ok("rank out --json").stdout).unwrap();
    let ranking = &json["rsa-cosine-spearman"]["IT"];
    let scores = sandbox.matrix("out/rsa-cosine-spearman.npy");
    let best = |sums: Array1<f64>| (0..3).max_by(|&a, &b| sums[a].total_cmp(&sums[b])).unwrap();
    let block = |name: &Value| {
        scores
            .slice(s![3 * "abc".find(name.as_str().unwrap()).unwrap().., ..])
            .slice_move(s![..3, ..])
    };
    let held_out = |name| {
        Array1::from_shape_fn(5, |at| {
            block(name)[(best(block(name).sum_axis(Axis(1)) - block(name).column(at)), at)]
        })
    };
    let number = |value: &Value| value.as_f64().unwrap();
    let models = ranking["models"].as_array().unwrap();
    for ranked in models {
        let layer = best(block(&ranked["model"]).sum_axis(Axis(1)));
        let row = block(&ranked["model"]).slice_move(s![layer, ..]);
        let expected = [
            ("mean", row.mean()),
            ("sem", Some(row.std(1.0) / 5f64.sqrt())),
            ("held_out_mean", held_out(&ranked["model"]).mean()),
        ];
        assert_within(
            expected.map(|(name, value)| number(&ranked[name]) - value.unwrap()),
            1e-12,
            &ranked["model"],
        );
        assert!(
            ranked["layer"] == ["0", "1", "2"][layer]
                && printed
                    .stdout
                    .contains(&format!("{:.3}", number(&ranked["mean"])))
        );
    }
    assert!(models.is_sorted_by_key(|ranked| -number(&ranked["mean"])));
    let mut tests = ranking["comparisons"].as_array().unwrap().clone();
    tests.sort_by(|a, b| number(&a["p"]).total_cmp(&number(&b["p"])));
    let mut holm = 0f64;
    for (comparison, factor) in tests.iter().zip([3.0, 2.0, 1.0]) {
        let [a, b] = ["a", "b"].map(|side| block(&comparison[side]));
        let t = |(layer, rival): (usize, usize)| {
            let differences = &a.row(layer) - &b.row(rival);
            differences.mean().unwrap() / differences.std(1.0) * 5f64.sqrt()
        };
        let least_t = |layer| (0..3).map(|rival| t((layer, rival))).fold(f64::MAX, f64::min);
        let t = (0..3).map(least_t).fold(f64::MIN, f64::max);
        // Student's t has a closed form at four degrees of freedom.
        let plain = 1.0 - t * (t * t + 6.0) / (t * t + 4.0).powf(1.5);
        let p = number(&comparison["p"]);
        assert!(
            t > 0.0 && plain - 1e-9 <= p && p <= 3.0 * plain + 1e-9,
            "{comparison}"
        );
        let [best_a, best_b] =
            [a, b].map(|scores| scores.row(best(scores.sum_axis(Axis(1)))).mean().unwrap());
        holm = holm.max(factor * p).min(1.0);
        assert_within(
            [
                number(&comparison["difference"]) - (best_a - best_b),
                number(&comparison["p_adjusted"]) - holm,
            ],
            1e-9,
            comparison,
        );
    }
    let text = sandbox.ok("rank out --by layer").stdout;
    assert!(
        text.contains("Noise ceiling: ")
            && text.replace('\n', " ").contains("over 5 subjects")
            && text.replace('\n', " ").contains("Chance is a score of 0"),
        "{text}"
    );
    sandbox
        .run("rank out --model V1")
        .expect(2, &["no target 'V1'", "IT"]);

    sandbox.ok("score zoo -m cka --out square");
    let json: Value = serde_json::from_str(&sandbox.ok("rank square --model b --json").stdout).unwrap();
    let ranking = &json["cka"]["b"];
    let most = sandbox
        .matrix("square/cka.npy")
        .select(Axis(0), &[0, 1, 2, 6, 7, 8])
        .slice(s![.., 3..6])
        .fold(0.0, |a, &b| b.max(a));
    assert!(
        ranking["noise_ceiling"].is_null()
            && ranking["models"][0]["sem"].is_null()
            && ranking["models"][2].is_null()
    );
    assert_within(
        [number(&ranking["models"][0]["mean"]) - most],
        1e-12,
        "the closest pair",
    );
}

#[test]
fn single_layers_get_t_tests_with_the_variance_of_each_source() {
    let sandbox = with_subjects();
    let measure = Measure::RSA;
    sandbox.ok("score zoo --against IT.npy --rdm against --subjects -m rsa --bootstrap 50 --ci 0.9 --seed 1 --out out");
    let results = Results::load(sandbox.path("out")).unwrap();
    let scores = sandbox.matrix("out/rsa-cosine-spearman.npy");
    let resamples = read(&sandbox.path("out/rsa-cosine-spearman.resamples.npy"))
        .into_dimensionality::<Ix3>()
        .unwrap();
    assert_eq!(resamples.dim(), (9, 5, 50));
    assert_within(
        resamples.mean_axis(Axis(2)).unwrap() - sandbox.matrix("out/rsa-cosine-spearman.mean.npy"),
        1e-12,
        "resamples",
    );
    let row = |name: &str| 3 * "abc".find(&name[..1]).unwrap() + name[2..].parse::<usize>().unwrap();
    // In the terms of Schütt et al. (2023), for 5 subjects and 30 stimuli.
    let standard_error = |over: Over, scores: Array1<f64>, resamples: Array2<f64>| {
        let [a, b] = [5.0 / 4.0, 30.0 / 29.0];
        let v_s = scores.var(0.0) / 5.0;
        let v_c = resamples.mean_axis(Axis(0)).unwrap().var(1.0);
        let v_sc = v_s + v_c + (resamples.var_axis(Axis(1), 1.0).mean().unwrap() - v_c) / 5.0;
        let both = (a * v_s + b * v_c - a * b * (v_sc - v_s - v_c))
            .min(v_sc)
            .max(a * v_s)
            .max(b * v_c);
        match over {
            Over::Subjects => (a * v_s).sqrt(),
            Over::Stimuli => (b * v_c).sqrt(),
            _ => both.sqrt(),
        }
    };
    for (over, degrees_of_freedom) in [(Over::Subjects, 4.0), (Over::Stimuli, 29.0), (Over::Both, 4.0)] {
        let student = StudentsT::new(0.0, 1.0, degrees_of_freedom).unwrap();
        let ranking = results
            .rank_against(measure, RankOptions::new().by(By::Layer).over(over), "IT")
            .unwrap();
        assert_eq!((ranking.over, ranking.comparisons.len()), (Some(over), 36));
        for pair in &ranking.comparisons {
            let [a, b] = [&pair.a, &pair.b].map(|name| row(name));
            let resampled = &resamples.slice(s![a, .., ..]) - &resamples.slice(s![b, .., ..]);
            let t = pair.difference / standard_error(over, &scores.row(a) - &scores.row(b), resampled);
            assert_within([pair.p / (2.0 * student.sf(t)) - 1.0], 1e-6, over);
        }
        let mut p_values = Vec::new();
        for ranked in &ranking.models {
            let row = row(&format!("{}/{}", ranked.model, ranked.layer.as_ref().unwrap()));
            let error = standard_error(
                over,
                scores.row(row).to_owned(),
                resamples.slice(s![row, .., ..]).to_owned(),
            );
            let mean = ranked.mean.unwrap();
            assert_within(
                [ranked.ci_low.unwrap() - (mean - student.inverse_cdf(0.95) * error)],
                1e-6,
                over,
            );
            p_values.push([student.sf(mean / error), ranked.p_chance.unwrap()]);
        }
        let [least, adjusted] = p_values.into_iter().min_by(|a, b| a[0].total_cmp(&b[0])).unwrap();
        assert_within([adjusted / (9.0 * least) - 1.0], 1e-6, over);
    }
}

#[test]
fn a_ranking_names_what_it_lacks() {
    let sandbox = with_subjects();
    let subjects = "zoo --against IT.npy --rdm against --subjects -m rsa";
    let notes = |folder: &str| sandbox.ok(&format!("rank {folder}")).stdout.replace('\n', " ");
    sandbox.ok(&format!("score {subjects} --out plain"));
    sandbox
        .run("rank plain --over both")
        .expect(2, &["--over both needs resamples", "--bootstrap 200"]);
    sandbox
        .run("report plain --over stimuli")
        .expect(2, &["--over stimuli needs resamples"]);
    sandbox.run("rank plain --top 0").expect(2, &["--top is 0"]);
    sandbox.ok("score zoo -m cka --bootstrap 20 --out square");
    sandbox
        .run("rank square --over subjects")
        .expect(2, &["two or more subjects"]);
    sandbox
        .run("report square --over stimuli")
        .expect(2, &["this report has none"]);
    assert!(
        notes("square").contains("over 30 stimuli, in a jackknife of 20 parts")
            && notes("square").contains("needs a run with permutations")
    );
    sandbox.ok("score zoo -m rsa --bootstrap 5 --out few");
    sandbox
        .run("rank few --over stimuli")
        .expect(2, &["20 or more resamples"]);
    sandbox.ok("score zoo -m mutual-knn --permutations 19 --out neighbours");
    sandbox
        .run("rank neighbours --over stimuli")
        .expect(2, &["which mutual-knn does not have"]);
    assert!(notes("neighbours").contains("With 19 shuffles, the corrected test against chance cannot reach"));
    sandbox.ok("score zoo -m cka --bootstrap 20 --interval percentile --out percentile");
    sandbox
        .run("rank percentile --over stimuli")
        .expect(2, &["--interval percentile"]);
    assert!(notes("percentile").contains("95% interval") && notes("percentile").contains("has not kept"));

    // Samples of one group are alike in any layer, so 0 is no chance level.
    sandbox.write("groups.txt", lines((0..30).map(|sample| sample / 3)));
    sandbox.ok(&format!("score {subjects} --groups groups.txt --out grouped"));
    assert!(!sandbox.ok("rank grouped").stdout.contains("p, chance"));
}

#[test]
fn subjects_have_no_last_layer() {
    let sandbox = with_subjects();
    let line = "score zoo --against IT.npy --rdm against --subjects -m rsa --summary last --out out";
    assert!(
        sandbox
            .ok(line)
            .stderr
            .contains("the last layers are a/2, b/2, c/2\n")
    );
}

#[test]
fn few_stimuli_get_no_tests() {
    let with_stimuli = |stimuli: usize| {
        let sandbox = Sandbox::new();
        for (model, layer) in related(1, stimuli, &[6; 3]).iter().enumerate() {
            sandbox.write(&format!("zoo/{model}/last.npy"), npy(layer.view()));
        }
        sandbox
    };
    let line = "score zoo -m cka --bootstrap 200 --seed 1 --out out";
    with_stimuli(3)
        .run(line)
        .expect(2, &["intervals need 4 or more samples"]);

    let sandbox = with_stimuli(9);
    sandbox.ok(line);
    sandbox
        .run("rank out --over stimuli")
        .expect(2, &["10 or more stimuli, and the run has 9"]);
    let ranking = Results::load(sandbox.path("out"))
        .unwrap()
        .rank_against(Measure::Cka, By::Model, "0")
        .unwrap();
    assert!(ranking.comparisons.is_empty() && ranking.models.iter().all(|ranked| ranked.ci_low.is_none()));
    assert!(
        ranking
            .notes
            .iter()
            .any(|note| note.contains("10 or more stimuli"))
    );

    let sandbox = with_stimuli(10);
    sandbox.ok(line);
    assert!(sandbox.ok("rank out --over stimuli").stdout.contains("p, lead"));
}

#[test]
fn a_score_that_rests_on_one_stimulus_gets_no_interval_and_no_test() {
    let layers = related(1, 40, &[6; 5]);
    let mut nearly_dead = Array2::zeros((40, 6));
    nearly_dead.row_mut(7).fill(1.0);
    let with_nearly_dead = [nearly_dead.clone(), layers[0].clone()];
    let measure = Measure::Rsa(Metric::Euclidean, Method::Pearson);
    for bootstrap in [Bootstrap::new(200), Bootstrap::jackknife()] {
        let run = |first: &[Array2<f64>]| {
            let models = [
                ("a", first),
                ("b", &layers[1..2]),
                ("odd", &with_nearly_dead[..1]),
            ];
            scored(
                &models,
                &layers[2..],
                &[measure],
                on_one_thread().bootstrap(bootstrap.seed(1)),
            )
        };
        let ranked = |results: &Results| {
            results
                .rank_against(measure, RankOptions::new().over(Over::Stimuli), "IT")
                .unwrap()
        };
        let results = run(&with_nearly_dead);
        let scores = results.scores(measure).unwrap();
        let [unsure, sure] = [0, 1].map(|row| scores.get(row, 0).unwrap());
        assert!(unsure.value.is_finite() && unsure.interval.unwrap().low.is_nan());
        assert!(sure.interval.unwrap().low < sure.value);
        assert!(
            results
                .warnings()
                .iter()
                .any(|warning| warning.to_string().contains("have no interval"))
        );

        let ranking = ranked(&results);
        let odd = &ranking.models[2];
        assert!(odd.model == "odd" && odd.mean.is_some() && odd.ci_low.is_none() && odd.p_chance.is_none());
        assert_eq!([ranking.comparisons[1].p, ranking.comparisons[2].p], [1.0; 2]);
        assert!(
            ranking
                .notes
                .iter()
                .any(|note| note.ends_with("compared at p = 1: odd."))
        );
        assert!(
            ranking
                .captions()
                .iter()
                .any(|caption| caption.ends_with("compared at p = 1: odd."))
        );

        // As one of a model's other layers, it changes nothing.
        let without = ranked(&run(&layers[..1]));
        assert_within([ranking.comparisons[0].p - without.comparisons[0].p], 1e-5, "p");
        assert_within(
            [ranking.models[0].ci_low.unwrap() - without.models[0].ci_low.unwrap()],
            1e-5,
            "ci_low",
        );
    }
}

#[test]
fn summaries_and_rankings_have_no_interval_where_a_pair_has_none() {
    let measure = Measure::Rsa(Metric::Euclidean, Method::Pearson);
    let target = [noise(0, 40, 6)];
    let mut outcomes = std::collections::BTreeSet::new();
    for seed in 1..=20 {
        // About 1% of the resamples lack all the rows that differ, and they are others in each layer.
        let layers = [0, 1, 2].map(|layer| {
            let mut values = Array2::zeros((40, 6));
            let differing = if layer == 0 && seed % 2 == 0 { 4 } else { 5 };
            values
                .slice_mut(s![5 * layer..5 * layer + differing, ..])
                .assign(&noise(seed, differing, 6));
            values
        });
        let options = on_one_thread().bootstrap(Bootstrap::new(1000).seed(seed));
        let results = scored(&[("a", &layers)], &target, &[measure], options);
        let scores = results.scores(measure).unwrap();
        let lacks = [0, 1, 2].map(|row| scores.get(row, 0).unwrap().interval.unwrap().low.is_nan());
        let [summary_low, _] = results.summary(measure, Rule::Mean).unwrap().intervals.unwrap()[(0, 0)];
        assert_eq!(summary_low.is_nan(), lacks.contains(&true));
        outcomes.insert(summary_low.is_nan());
        let by_layer = RankOptions::new().by(By::Layer).over(Over::Stimuli);
        for ranked in results.rank_against(measure, by_layer, "IT").unwrap().models {
            let row: usize = ranked.layer.unwrap().parse().unwrap();
            assert!(!lacks[row] || ranked.ci_low.is_none());
        }
    }
    assert_eq!(outcomes.len(), 2);
}

#[test]
fn a_copy_of_a_model_does_not_differ_from_it() {
    let layers = related(5, 40, &[6; 12]);
    let scaled = Vec::from_iter(layers[..2].iter().map(|layer| 3.0 * layer));
    let measures = [
        Measure::CkaDebiased,
        Measure::Rsa(Metric::Euclidean, Method::Pearson),
    ];
    let results = scored(
        &[("a", &layers[..2]), ("b", &scaled)],
        &layers[2..],
        &measures,
        on_one_thread(),
    );
    for measure in measures {
        assert_eq!(
            results
                .rank_against(measure, By::Model, "IT")
                .unwrap()
                .comparisons[0]
                .p,
            1.0
        );
    }
}

#[test]
fn many_models_without_a_target_get_short_rankings() {
    let sandbox = Sandbox::new();
    for model in 0..600 {
        sandbox.write(&format!("zoo/{model}/last.npy"), npy(noise(model, 12, 3).view()));
    }
    sandbox.ok("score zoo -m cka --device cpu --out out");
    let ranked = |flags: &str| {
        serde_json::from_str::<Value>(&sandbox.ok(&format!("rank out --json {flags}")).stdout).unwrap()
    };
    let short = &ranked("")["cka"]["7"];
    let whole = &ranked("--model 7")["cka"]["7"];
    assert_eq!(
        short["models"].as_array().unwrap()[..],
        whole["models"].as_array().unwrap()[..10]
    );
    assert!(
        whole["models"][598].is_object()
            && short["candidates"] == 599
            && short["notes"][0] == "These are the closest 10 of 599."
    );
    assert_eq!(
        ranked("--top 1")["cka"]["7"]["models"],
        serde_json::json!([whole["models"][0]])
    );
    assert!(sandbox.peak_mib("rank out --json") < 80);
}

#[test]
fn shards_and_extensions_give_the_figures_of_a_fresh_run() {
    let sandbox = with_subjects();
    for (at, subject) in related(3, 30, &[4, 5, 6, 7, 8]).iter().enumerate() {
        sandbox.write(
            &format!("brain/{}/s{at}.npy", ["IT", "V1"][at / 3]),
            npy(subject.view()),
        );
    }
    let flags = "zoo --against brain --subjects -m rsa,procrustes --bootstrap 20 --permutations 39 --seed 1 --device cpu";
    sandbox.ok(&format!("score {flags} --out fresh"));
    // One model and one target stay as they are, and one of each grows.
    sandbox.ok(&format!(
        "score {flags} --layers 'a/[02]' --layers 'c/*' --layers 's[0234]' --out grown"
    ));
    sandbox.ok(&format!("plan {flags} --out grown --extend"));
    work(&sandbox, "grown", "prepare", &[1, 0], 2);
    work(&sandbox, "grown", "score", &[2, 0, 1], 3);
    sandbox.ok("merge grown");
    assert_eq!(sandbox.list("fresh"), sandbox.list("grown"));
    for name in sandbox.bits("fresh").into_keys() {
        assert_within(
            sandbox.matrix(&format!("fresh/{name}")) - sandbox.matrix(&format!("grown/{name}")),
            1e-5,
            name,
        );
    }
    let [fresh, grown] = ["fresh", "grown"].map(|out| sandbox.ok(&format!("rank {out} --over both")).stdout);
    assert!(
        fresh == grown && fresh.matches("Noise ceiling").count() == 4,
        "{fresh}{grown}"
    );
}

#[test]
fn adjusted_p_values_take_the_most_extreme_pair_of_two_models() {
    let layers = Vec::from_iter((0..5).map(|seed| noise(seed, 25, 4)));
    for measure in [Measure::Cka, Measure::AngularShape, Measure::CycleKnn] {
        let options = on_one_thread()
            .precision(Precision::F64)
            .neighbors(2)
            .permutations(Permutations::new(19).seed(4));
        let scores = scored(
            &[("a", &layers[..2]), ("b", &layers[2..])],
            &[],
            &[measure],
            options,
        )
        .scores(measure)
        .unwrap();
        let closeness = |a: usize, y: &Array2<f64>| {
            measure.about().closeness(
                reference::Pair {
                    neighbors: 2,
                    ..reference::Pair::new(measure, layers[a].view(), y.view())
                }
                .score(),
            )
        };
        let pairs = Vec::from_iter((0..2).flat_map(|a| (2..5).map(move |b| (a, b))));
        let extreme = |index| {
            let order = shuffled_order(4, index, 25);
            pairs
                .iter()
                .map(|&(a, b)| closeness(a, &layers[b].select(Axis(0), &order)))
                .fold(f64::MIN, f64::max)
        };
        let extremes = Vec::from_iter((0..19).map(extreme));
        for &(a, b) in &pairs {
            let reached = extremes
                .iter()
                .filter(|&&shuffled| shuffled >= closeness(a, &layers[b]) - 1e-9)
                .count();
            assert_eq!(
                scores.get(a, b).unwrap().chance.unwrap().p_adjusted,
                Some((1 + reached) as f64 / 20.0),
                "{measure}"
            );
        }
    }
}

#[test]
fn adjusted_p_values_hold_their_level_and_find_a_planted_pair() {
    let finds = |seed: u64, planted: f64| {
        let [a, mut b] =
            [0, 100].map(|first| Vec::from_iter((0..5).map(|layer| noise(seed + first + layer, 30, 4))));
        b[2] += &(planted * &a[3]);
        let options = on_one_thread().permutations(Permutations::new(39).seed(seed));
        let scores = scored(&[("a", &a), ("b", &b)], &[], &[Measure::CkaDebiased], options)
            .scores(Measure::CkaDebiased)
            .unwrap();
        (0..25).any(|at| {
            scores
                .get(at / 5, 5 + at % 5)
                .unwrap()
                .chance
                .unwrap()
                .p_adjusted
                .unwrap()
                <= 0.05
        })
    };
    let [false_findings, power] =
        [(600, 0.0), (50, 1.2)].map(|(trials, planted)| share_of_trials(trials, |seed| finds(seed, planted)));
    println!("p_adjusted: {false_findings} false findings, and power {power}");
    assert!(false_findings <= 0.075 && power >= 0.9);
}

#[test]
fn summary_intervals_keep_their_coverage() {
    let measures = [Measure::CkaDebiased, Measure::Cka];
    for subjects in [false, true] {
        let trial = |seed: u64, options: Options| {
            let layers = related(seed, 50, &[20, 24, 22, 26, 20, 24]);
            let a = ("a", &layers[..3]);
            let b = ("b", &layers[3..]);
            let results = if subjects {
                scored(&[a], b.1, &measures, options)
            } else {
                scored(&[a, b], &[], &measures, options)
            };
            let summaries = measures
                .into_iter()
                .flat_map(|measure| Rule::ALL.map(|rule| results.summary(measure, rule).unwrap()));
            let cell = (0, usize::from(!subjects));
            Vec::from_iter(
                summaries.map(|summary| (summary.values[cell], summary.intervals.map(|ends| ends[cell]))),
            )
        };
        let expected = (1000..1400).fold(Array1::<f64>::zeros(10), |sum, seed| {
            sum + Array1::from_iter(trial(seed, on_one_thread()).iter().map(|summary| summary.0))
        }) / 400.0;
        let held = (0..300).fold(Array1::<f64>::zeros(10), |sum, seed| {
            let found = trial(seed, on_one_thread().bootstrap(Bootstrap::new(200).seed(seed)));
            sum + Array1::from_iter(found.iter().zip(&expected).map(|(summary, truth)| {
                f64::from(summary.1.is_some_and(|[low, high]| (low..=high).contains(truth)))
            }))
        }) / 300.0;
        println!("coverage, with subjects {subjects}: {held:.3}");
        assert!(held.iter().all(|share| (0.9..=0.99).contains(share)));
    }
}
