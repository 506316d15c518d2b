//! Rankings of models, with and without subjects: their figures, and what they say when one is missing.

use std::collections::BTreeSet;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, Ix3, s, stack};
use repsim::{Bootstrap, By, Measure, Method, Metric, Over, RankOptions, Results, Rule};
use repsim_cpu::reference;
use serde_json::Value;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::support::*;

/// The name in `brain.json` of a `model/layer`. One data set has a layer for each RDM, and the other a model.
fn name_in_fixture(name: &str) -> String {
    name.replace("92_modelRDMs/", "").replace("/arr_0", "")
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
#[ignore = "needs the RDMs of Kriegeskorte et al. 2008 and of Net2Brain, in the folder that REPSIM_BRAIN_DATA names"]
fn published_brain_data_has_the_figures_of_rsatoolbox() {
    let sandbox = Sandbox::new();
    let data = brain_data_folder().display().to_string();
    let fixture = read_json("tests/data/brain.json");
    for (set, models, brain) in [
        ("kriegeskorte92", "92_modelRDMs.mat", "92_brainRDMs.mat"),
        ("net2brain", "resnet18", "fmri_IT_RDMs.npz"),
    ] {
        let inputs = format!("'{data}/{set}/{models}' --against '{data}/{set}/{brain}'");
        sandbox.ok(&format!(
            "score {inputs} --rdm both --axes {brain}=subject,sample,sample -m rsa --out {set}"
        ));
        let results = Results::load(sandbox.path(set)).unwrap();
        let ranking = results.rank(Measure::RSA, By::Layer).unwrap().remove(0);
        let expected = &fixture[set];

        let ceiling = ranking.noise_ceiling.unwrap();
        let lower_error = ceiling.lower - number(&expected["noise_ceiling"]["lower"]);
        let upper_error = ceiling.upper.unwrap() - number(&expected["noise_ceiling"]["upper"]);
        assert_within([lower_error, upper_error], 2e-5, set);

        assert_eq!(ranking.models.len(), expected["mean"].as_object().unwrap().len());
        for ranked in &ranking.models {
            let layer = ranked.layer.as_ref().unwrap();
            let name = name_in_fixture(&format!("{}/{layer}", ranked.model));
            let mean_error = ranked.mean.unwrap() - number(&expected["mean"][&name]);
            let sem_error = ranked.sem.unwrap() - number(&expected["sem"][&name]);
            assert_within([mean_error, sem_error], 2e-5, name);
        }

        let p_values = &expected["paired_t_p_uncorrected"];
        for comparison in &ranking.comparisons {
            let a = name_in_fixture(&comparison.a);
            let b = name_in_fixture(&comparison.b);
            // The fixture has each pair in one of its two orders.
            let forward = p_values[format!("{a} | {b}")].as_f64();
            let backward = p_values[format!("{b} | {a}")].as_f64();
            assert_within([comparison.p - forward.or(backward).unwrap()], 1e-3, a);
        }
    }
}

/// The models of [`with_subjects`].
const MODELS: [&str; 3] = ["a", "b", "c"];

/// A sandbox with three models of three layers in `zoo`, and the RDMs of five subjects in `IT.npy`. There are 30 stimuli.
fn with_subjects() -> Sandbox {
    let sandbox = Sandbox::new();
    let layers = related(2, 30, &[6; 14]);
    let (model_layers, subjects) = layers.split_at(9);

    for (model, layers) in MODELS.iter().zip(model_layers.chunks(3)) {
        for (index, layer) in layers.iter().enumerate() {
            sandbox.write(&format!("zoo/{model}/{index}.npy"), npy(layer.view()));
        }
    }

    let mut rdms = Vec::new();
    for subject in subjects {
        rdms.push(reference::matrix::distances(
            Metric::Cosine,
            subject.view(),
            subject.view(),
        ));
    }
    let views = Vec::from_iter(rdms.iter().map(|rdm| rdm.view()));
    sandbox.write("IT.npy", npy(stack(Axis(0), &views).unwrap().view()));
    sandbox
}

/// The row of a model's first layer, in the scores of [`with_subjects`].
fn first_row(model: &str) -> usize {
    3 * MODELS.iter().position(|&name| name == model).unwrap()
}

/// One model's layers × subjects, out of the scores of [`with_subjects`].
fn scores_of_model<'a>(scores: &'a Array2<f64>, model: &Value) -> ArrayView2<'a, f64> {
    let first = first_row(model.as_str().unwrap());
    scores.slice(s![first..first + 3, ..])
}

fn argmax(values: &Array1<f64>) -> usize {
    (0..values.len())
        .max_by(|&a, &b| values[a].total_cmp(&values[b]))
        .unwrap()
}

/// The layer with the highest mean, in scores of layers × subjects.
fn best_layer(scores: ArrayView2<f64>) -> usize {
    argmax(&scores.sum_axis(Axis(1)))
}

/// The mean over subjects of the score at the layer that is best for the other subjects.
fn held_out_mean(scores: ArrayView2<f64>) -> f64 {
    let held_out = Array1::from_shape_fn(scores.ncols(), |subject| {
        let sums_of_others = scores.sum_axis(Axis(1)) - scores.column(subject);
        scores[(argmax(&sums_of_others), subject)]
    });
    held_out.mean().unwrap()
}

/// The largest paired t by which one layer of `a` leads every layer of `b`. Both are layers × subjects.
fn t_of_lead(a: ArrayView2<f64>, b: ArrayView2<f64>) -> f64 {
    let subjects = a.ncols() as f64;
    let mut largest_lead = f64::MIN;
    for layer in a.rows() {
        let mut lead = f64::MAX;
        for rival in b.rows() {
            let differences = &layer - &rival;
            let t = differences.mean().unwrap() / differences.std(1.0) * subjects.sqrt();
            lead = lead.min(t);
        }
        largest_lead = largest_lead.max(lead);
    }
    largest_lead
}

/// What `repsim rank ARGUMENTS --json` prints.
fn rank_as_json(sandbox: &Sandbox, arguments: &str) -> Value {
    let printed = sandbox.ok(&format!("rank {arguments} --json")).stdout;
    serde_json::from_str(&printed).unwrap()
}

/// Checks when the command `line` asks for `--subjects`, and which selections of layers go with that flag.
fn assert_subjects_are_declared_and_selected(sandbox: &Sandbox, line: &str) {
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
}

/// Checks each ranked model's best layer and its figures, and that `printed` shows its mean.
fn assert_models_follow_from_scores(ranking: &Value, scores: &Array2<f64>, printed: &str) {
    let models = ranking["models"].as_array().unwrap();
    for ranked in models {
        let model_scores = scores_of_model(scores, &ranked["model"]);
        let layer = best_layer(model_scores);
        let best_scores = model_scores.row(layer);
        let mean = number(&ranked["mean"]);

        let errors = [
            mean - best_scores.mean().unwrap(),
            number(&ranked["sem"]) - best_scores.std(1.0) / 5f64.sqrt(),
            number(&ranked["held_out_mean"]) - held_out_mean(model_scores),
        ];
        assert_within(errors, 1e-12, &ranked["model"]);
        assert_eq!(ranked["layer"], layer.to_string());
        assert!(printed.contains(&format!("{mean:.3}")));
    }
    assert!(models.is_sorted_by_key(|ranked| -number(&ranked["mean"])));
}

/// Checks the difference and the p-value of each of the three pairs of models, and Holm's correction over them.
fn assert_comparisons_follow_from_scores(ranking: &Value, scores: &Array2<f64>) {
    let mut comparisons = ranking["comparisons"].as_array().unwrap().clone();
    comparisons.sort_by(|a, b| number(&a["p"]).total_cmp(&number(&b["p"])));

    let mut holm_p = 0f64;
    for (comparison, holm_factor) in comparisons.iter().zip([3.0, 2.0, 1.0]) {
        let a = scores_of_model(scores, &comparison["a"]);
        let b = scores_of_model(scores, &comparison["b"]);

        // The p-value lies between that of a single t test and Bonferroni's bound for three layers.
        // Student's t has a closed form at four degrees of freedom.
        let t = t_of_lead(a, b);
        let single_p = 1.0 - t * (t * t + 6.0) / (t * t + 4.0).powf(1.5);
        let p = number(&comparison["p"]);
        assert!(t > 0.0, "{comparison}");
        assert!(single_p - 1e-9 <= p && p <= 3.0 * single_p + 1e-9, "{comparison}");

        let best_of_a = a.row(best_layer(a)).mean().unwrap();
        let best_of_b = b.row(best_layer(b)).mean().unwrap();
        holm_p = holm_p.max(holm_factor * p).min(1.0);
        let errors = [
            number(&comparison["difference"]) - (best_of_a - best_of_b),
            number(&comparison["p_adjusted"]) - holm_p,
        ];
        assert_within(errors, 1e-9, comparison);
    }
}

/// Without subjects, the other models are ranked against the model `b` by their closest pair of layers.
fn assert_a_model_can_be_the_target(sandbox: &Sandbox) {
    sandbox.ok("score zoo -m cka --out square");
    let ranking = &rank_as_json(sandbox, "square --model b")["cka"]["b"];
    let winner = &ranking["models"][0];
    assert!(ranking["noise_ceiling"].is_null());
    assert!(winner["sem"].is_null());
    assert!(ranking["models"][2].is_null());

    let rows_of_a_and_c = sandbox
        .matrix("square/cka.npy")
        .select(Axis(0), &[0, 1, 2, 6, 7, 8]);
    let against_b = rows_of_a_and_c.slice(s![.., 3..6]);
    let closest = against_b.iter().copied().fold(0.0, f64::max);
    assert_within([number(&winner["mean"]) - closest], 1e-12, "the closest pair");
}

#[test]
fn a_ranking_has_the_figures_of_its_definitions() {
    let sandbox = with_subjects();
    let line = "score zoo --against IT.npy --rdm against -m rsa --summary best";
    assert_subjects_are_declared_and_selected(&sandbox, line);

    let printed = sandbox.ok(&format!("{line} --subjects --out out"));
    assert!(!printed.stderr.contains("warning"));
    let ranking = &rank_as_json(&sandbox, "out")["rsa-cosine-spearman"]["IT"];
    let scores = sandbox.matrix("out/rsa-cosine-spearman.npy");
    assert_models_follow_from_scores(ranking, &scores, &printed.stdout);
    assert_comparisons_follow_from_scores(ranking, &scores);

    let text = sandbox.ok("rank out --by layer").stdout;
    let unwrapped = text.replace('\n', " ");
    assert!(text.contains("Noise ceiling: "), "{text}");
    assert!(unwrapped.contains("over 5 subjects"), "{text}");
    assert!(unwrapped.contains("Chance is a score of 0"), "{text}");
    sandbox
        .run("rank out --model V1")
        .expect(2, &["no target 'V1'", "IT"]);

    assert_a_model_can_be_the_target(&sandbox);
}

/// The standard error of the mean of `scores`, after Schütt et al. (2023), for 5 subjects and 30 stimuli.
/// `resamples` is subjects × resamples of the stimuli.
fn standard_error(over: Over, scores: ArrayView1<f64>, resamples: ArrayView2<f64>) -> f64 {
    let subject_correction = 5.0 / 4.0;
    let stimulus_correction = 30.0 / 29.0;

    // The variances from resampling the subjects, the stimuli (the paper's conditions), and both.
    let v_s = scores.var(0.0) / 5.0;
    let v_c = resamples.mean_axis(Axis(0)).unwrap().var(1.0);
    let v_sc = v_s + v_c + (resamples.var_axis(Axis(1), 1.0).mean().unwrap() - v_c) / 5.0;

    let of_subjects = subject_correction * v_s;
    let of_stimuli = stimulus_correction * v_c;
    let variance = match over {
        Over::Subjects => of_subjects,
        Over::Stimuli => of_stimuli,
        _ => {
            let interaction = subject_correction * stimulus_correction * (v_sc - v_s - v_c);
            let of_both = of_subjects + of_stimuli - interaction;
            of_both.min(v_sc).max(of_subjects).max(of_stimuli)
        }
    };
    variance.sqrt()
}

/// The row of a layer such as `b/2`, in the scores of [`with_subjects`].
fn row_of_layer(name: &str) -> usize {
    let (model, layer) = name.split_once('/').unwrap();
    first_row(model) + layer.parse::<usize>().unwrap()
}

#[test]
fn single_layers_get_t_tests_with_the_variance_of_each_source() {
    let sandbox = with_subjects();
    sandbox.ok("score zoo --against IT.npy --rdm against --subjects -m rsa --bootstrap 50 --ci 0.9 --seed 1 --out out");
    let results = Results::load(sandbox.path("out")).unwrap();
    let scores = sandbox.matrix("out/rsa-cosine-spearman.npy");

    // Layers × subjects × resamples.
    let resamples = read(&sandbox.path("out/rsa-cosine-spearman.resamples.npy"))
        .into_dimensionality::<Ix3>()
        .unwrap();
    let means = sandbox.matrix("out/rsa-cosine-spearman.mean.npy");
    assert_eq!(resamples.dim(), (9, 5, 50));
    assert_within(resamples.mean_axis(Axis(2)).unwrap() - means, 1e-12, "resamples");

    for (over, degrees_of_freedom) in [(Over::Subjects, 4.0), (Over::Stimuli, 29.0), (Over::Both, 4.0)] {
        let student = StudentsT::new(0.0, 1.0, degrees_of_freedom).unwrap();
        let by_layer = RankOptions::new().by(By::Layer).over(over);
        let ranking = results.rank_against(Measure::RSA, by_layer, "IT").unwrap();
        assert_eq!(ranking.over, Some(over));
        assert_eq!(ranking.comparisons.len(), 36);

        // Each pair of layers has a two-sided t test.
        for comparison in &ranking.comparisons {
            let a = row_of_layer(&comparison.a);
            let b = row_of_layer(&comparison.b);
            let differences = &scores.row(a) - &scores.row(b);
            let resampled = &resamples.slice(s![a, .., ..]) - &resamples.slice(s![b, .., ..]);
            let t = comparison.difference / standard_error(over, differences.view(), resampled.view());
            assert_within([comparison.p / (2.0 * student.sf(t)) - 1.0], 1e-6, over);
        }

        // Each layer has a 90% interval, and a one-sided test against 0.
        let mut uncorrected_p_values = Vec::new();
        for ranked in &ranking.models {
            let row = row_of_layer(&format!("{}/{}", ranked.model, ranked.layer.as_ref().unwrap()));
            let error = standard_error(over, scores.row(row), resamples.slice(s![row, .., ..]));
            let mean = ranked.mean.unwrap();
            let expected_low = mean - student.inverse_cdf(0.95) * error;
            assert_within([ranked.ci_low.unwrap() - expected_low], 1e-6, over);
            assert!(ranked.p_chance.is_some());
            uncorrected_p_values.push(student.sf(mean / error));
        }

        // The correction multiplies the smallest p-value by the number of layers.
        let (ranked, smallest_p) = ranking
            .models
            .iter()
            .zip(uncorrected_p_values)
            .min_by(|(_, a), (_, b)| a.total_cmp(b))
            .unwrap();
        assert_within([ranked.p_chance.unwrap() / (9.0 * smallest_p) - 1.0], 1e-6, over);
    }
}

#[test]
fn a_ranking_names_what_it_lacks() {
    let sandbox = with_subjects();
    let against_subjects = "zoo --against IT.npy --rdm against --subjects -m rsa";
    let unwrapped_ranking = |folder: &str| sandbox.ok(&format!("rank {folder}")).stdout.replace('\n', " ");

    sandbox.ok(&format!("score {against_subjects} --out plain"));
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
    let text = unwrapped_ranking("square");
    assert!(text.contains("over 30 stimuli, in a jackknife of 20 parts"));
    assert!(text.contains("needs a run with permutations"));

    sandbox.ok("score zoo -m rsa --bootstrap 5 --out few");
    sandbox
        .run("rank few --over stimuli")
        .expect(2, &["20 or more resamples"]);

    sandbox.ok("score zoo -m mutual-knn --permutations 19 --out neighbours");
    sandbox
        .run("rank neighbours --over stimuli")
        .expect(2, &["which mutual-knn does not have"]);
    let text = unwrapped_ranking("neighbours");
    assert!(text.contains("With 19 shuffles, the corrected test against chance cannot reach"));

    sandbox.ok("score zoo -m cka --bootstrap 20 --interval percentile --out percentile");
    sandbox
        .run("rank percentile --over stimuli")
        .expect(2, &["--interval percentile"]);
    let text = unwrapped_ranking("percentile");
    assert!(text.contains("95% interval"));
    assert!(text.contains("has not kept"));

    // Samples of one group are alike in any layer, so 0 is no chance level.
    sandbox.write("groups.txt", lines((0..30).map(|sample| sample / 3)));
    sandbox.ok(&format!(
        "score {against_subjects} --groups groups.txt --out grouped"
    ));
    assert!(!sandbox.ok("rank grouped").stdout.contains("p, chance"));
}

#[test]
fn subjects_have_no_last_layer() {
    let sandbox = with_subjects();
    let line = "score zoo --against IT.npy --rdm against --subjects -m rsa --summary last --out out";
    let stderr = sandbox.ok(line).stderr;
    assert!(stderr.contains("the last layers are a/2, b/2, c/2\n"));
}

/// A sandbox with three models of one layer each.
fn with_stimuli(stimuli: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    for (model, layer) in related(1, stimuli, &[6; 3]).iter().enumerate() {
        sandbox.write(&format!("zoo/{model}/last.npy"), npy(layer.view()));
    }
    sandbox
}

#[test]
fn few_stimuli_get_no_tests() {
    let line = "score zoo -m cka --bootstrap 200 --seed 1 --out out";
    with_stimuli(3)
        .run(line)
        .expect(2, &["intervals need 4 or more samples"]);

    let sandbox = with_stimuli(9);
    sandbox.ok(line);
    sandbox
        .run("rank out --over stimuli")
        .expect(2, &["10 or more stimuli, and the run has 9"]);
    let results = Results::load(sandbox.path("out")).unwrap();
    let ranking = results.rank_against(Measure::Cka, By::Model, "0").unwrap();
    assert!(ranking.comparisons.is_empty());
    assert!(ranking.models.iter().all(|ranked| ranked.ci_low.is_none()));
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
    let subjects = &layers[2..];
    // This layer responds to one stimulus alone.
    let mut nearly_dead = Array2::zeros((40, 6));
    nearly_dead.row_mut(7).fill(1.0);
    let with_nearly_dead = [nearly_dead, layers[0].clone()];
    let measure = Measure::Rsa(Metric::Euclidean, Method::Pearson);
    let over_stimuli = || RankOptions::new().over(Over::Stimuli);

    for bootstrap in [Bootstrap::new(200), Bootstrap::jackknife()] {
        // The model `odd` has only the nearly dead layer.
        let score_with = |layers_of_a: &[Array2<f64>]| {
            let models = [
                ("a", layers_of_a),
                ("b", &layers[1..2]),
                ("odd", &with_nearly_dead[..1]),
            ];
            let options = on_one_thread().bootstrap(bootstrap.seed(1));
            score_models(&models, subjects, &[measure], options)
        };

        let results = score_with(&with_nearly_dead);
        let scores = results.scores(measure).unwrap();
        let of_nearly_dead = scores.get(0, 0).unwrap();
        let of_ordinary = scores.get(1, 0).unwrap();
        assert!(of_nearly_dead.value.is_finite());
        assert!(of_nearly_dead.interval.unwrap().low.is_nan());
        assert!(of_ordinary.interval.unwrap().low < of_ordinary.value);
        let warnings = results.warnings();
        assert!(
            warnings
                .iter()
                .any(|warning| warning.to_string().contains("have no interval"))
        );

        let ranking = results.rank_against(measure, over_stimuli(), "IT").unwrap();
        let odd = &ranking.models[2];
        assert_eq!(odd.model, "odd");
        assert!(odd.mean.is_some());
        assert!(odd.ci_low.is_none());
        assert!(odd.p_chance.is_none());
        assert_eq!(ranking.comparisons[1].p, 1.0);
        assert_eq!(ranking.comparisons[2].p, 1.0);
        let ending = "compared at p = 1: odd.";
        assert!(ranking.notes.iter().any(|note| note.ends_with(ending)));
        assert!(ranking.captions().iter().any(|caption| caption.ends_with(ending)));

        // In a model that has an ordinary layer too, the nearly dead layer changes nothing.
        let without = score_with(&layers[..1])
            .rank_against(measure, over_stimuli(), "IT")
            .unwrap();
        let change_of_p = ranking.comparisons[0].p - without.comparisons[0].p;
        let change_of_low = ranking.models[0].ci_low.unwrap() - without.models[0].ci_low.unwrap();
        assert_within([change_of_p], 1e-5, "p");
        assert_within([change_of_low], 1e-5, "ci_low");
    }
}

/// Three layers that are 0 but for 4 or 5 of their 40 rows, which are other rows in each layer.
/// About 1% of the resamples lack all of a layer's rows that differ.
fn mostly_zero_layers(seed: u64) -> [Array2<f64>; 3] {
    [0, 1, 2].map(|index| {
        let differing = if index == 0 && seed.is_multiple_of(2) {
            4
        } else {
            5
        };
        let first = 5 * index;
        let mut layer = Array2::zeros((40, 6));
        layer
            .slice_mut(s![first..first + differing, ..])
            .assign(&noise(seed, differing, 6));
        layer
    })
}

#[test]
fn summaries_and_rankings_have_no_interval_where_a_pair_has_none() {
    let measure = Measure::Rsa(Metric::Euclidean, Method::Pearson);
    let target = [noise(0, 40, 6)];
    let mut outcomes = BTreeSet::new();
    for seed in 1..=20 {
        let layers = mostly_zero_layers(seed);
        let options = on_one_thread().bootstrap(Bootstrap::new(1000).seed(seed));
        let results = score_models(&[("a", &layers)], &target, &[measure], options);
        let scores = results.scores(measure).unwrap();
        let lacks_interval = [0, 1, 2].map(|row| scores.get(row, 0).unwrap().interval.unwrap().low.is_nan());

        let summary = results.summary(measure, Rule::Mean).unwrap();
        let [summary_low, _] = summary.intervals.unwrap()[(0, 0)];
        assert_eq!(summary_low.is_nan(), lacks_interval.contains(&true));
        outcomes.insert(summary_low.is_nan());

        let by_layer = RankOptions::new().by(By::Layer).over(Over::Stimuli);
        for ranked in results.rank_against(measure, by_layer, "IT").unwrap().models {
            let row: usize = ranked.layer.unwrap().parse().unwrap();
            if lacks_interval[row] {
                assert!(ranked.ci_low.is_none());
            }
        }
    }

    // The seeds gave summaries both with and without an interval.
    assert_eq!(outcomes.len(), 2);
}

#[test]
fn a_copy_of_a_model_does_not_differ_from_it() {
    let layers = related(5, 40, &[6; 12]);
    let (original, subjects) = layers.split_at(2);
    let scaled_copy = Vec::from_iter(original.iter().map(|layer| 3.0 * layer));
    let measures = [
        Measure::CkaDebiased,
        Measure::Rsa(Metric::Euclidean, Method::Pearson),
    ];
    let models = [("a", original), ("b", &scaled_copy)];
    let results = score_models(&models, subjects, &measures, on_one_thread());

    for measure in measures {
        let ranking = results.rank_against(measure, By::Model, "IT").unwrap();
        assert_eq!(ranking.comparisons[0].p, 1.0);
    }
}

#[test]
fn many_models_without_a_target_get_short_rankings() {
    let sandbox = Sandbox::new();
    for model in 0..600 {
        sandbox.write(&format!("zoo/{model}/last.npy"), npy(noise(model, 12, 3).view()));
    }
    sandbox.ok("score zoo -m cka --device cpu --out out");

    let short = &rank_as_json(&sandbox, "out")["cka"]["7"];
    let whole = &rank_as_json(&sandbox, "out --model 7")["cka"]["7"];
    assert_eq!(
        short["models"].as_array().unwrap()[..],
        whole["models"].as_array().unwrap()[..10]
    );
    assert!(whole["models"][598].is_object());
    assert_eq!(short["candidates"], 599);
    assert_eq!(short["notes"][0], "These are the closest 10 of 599.");

    let top_one = &rank_as_json(&sandbox, "out --top 1")["cka"]["7"];
    assert_eq!(top_one["models"], serde_json::json!([whole["models"][0]]));

    assert!(sandbox.peak_mib("rank out --json") < 80);
}

#[test]
fn shards_and_extensions_give_the_figures_of_a_fresh_run() {
    let sandbox = with_subjects();
    for (index, subject) in related(3, 30, &[4, 5, 6, 7, 8]).iter().enumerate() {
        let target = if index < 3 { "IT" } else { "V1" };
        sandbox.write(&format!("brain/{target}/s{index}.npy"), npy(subject.view()));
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
        let fresh = sandbox.matrix(&format!("fresh/{name}"));
        let grown = sandbox.matrix(&format!("grown/{name}"));
        assert_within(fresh - grown, 1e-5, name);
    }

    let fresh = sandbox.ok("rank fresh --over both").stdout;
    let grown = sandbox.ok("rank grown --over both").stdout;
    assert_eq!(fresh, grown);
    assert_eq!(fresh.matches("Noise ceiling").count(), 4, "{fresh}");
}
