//! Seeded simulations of the tests between models and against chance, through whole runs.

use ndarray::{Array1, Array2, ArrayView2, Axis, Ix3, concatenate, s};
use repsim::{
    Bootstrap, Device, Measure, Method, Metric, Options, Over, Permutations, RankOptions, Ranking, RdmSide,
    Results, Zoo, ZooBuilder,
};
use repsim_cpu::reference;
use repsim_engine::shuffled_order;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::support::*;

const MOST_FALSE_FINDINGS: f64 = 0.07;

/// The layers in turn, as models of these sizes, and the layers of the target `IT`.
fn zoo<'a>(sizes: &[usize], layers: &'a [Array2<f64>], target: &'a [Array2<f64>]) -> ZooBuilder<'a> {
    let models = sizes
        .iter()
        .enumerate()
        .flat_map(|(model, &size)| std::iter::repeat_n(model, size));
    let mut zoo = Zoo::builder();
    for (place, (model, layer)) in models.zip(layers).enumerate() {
        zoo = zoo.array(model.to_string(), place.to_string(), layer.view());
    }
    for (place, layer) in target.iter().enumerate() {
        zoo = zoo.against_array("IT", place.to_string(), layer.view());
    }
    zoo
}

fn run(zoo: ZooBuilder, measure: Measure, options: Options) -> Results {
    let options = options.device(Device::Cpu).threads(1).memory(1 << 30);
    score_zoo(zoo.threads(1).memory(1 << 30), &[measure], options)
}

fn ranking(results: &Results, over: Over) -> Ranking {
    results
        .rank_against(results.measures()[0], RankOptions::new().over(over), "IT")
        .unwrap()
}

fn finds_a_difference(ranking: &Ranking) -> bool {
    assert!(!ranking.comparisons.is_empty());
    ranking
        .comparisons
        .iter()
        .any(|comparison| comparison.p_adjusted <= 0.05)
}

fn finds_more_than_chance(ranking: &Ranking) -> bool {
    ranking
        .models
        .iter()
        .any(|ranked| ranked.p_chance.unwrap() <= 0.05)
}

fn has_a_winner_above_zero(ranking: &Ranking) -> bool {
    ranking.models[0].ci_low.unwrap() > 0.0
}

/// For each of some findings, the share of seeded trials that make it.
fn shares<const N: usize>(name: &str, trials: u64, finds: impl Fn(u64) -> [bool; N]) -> [f64; N] {
    let shares = shares_of_trials(trials, finds);
    println!(
        "{name}: {:.1?} percent of {trials}",
        shares.map(|share| 100.0 * share)
    );
    shares
}

fn assert_rare(shares: impl IntoIterator<Item = f64>) {
    shares
        .into_iter()
        .for_each(|share| assert!(share <= MOST_FALSE_FINDINGS, "{share}"));
}

/// RDMs of fixed stimuli, among which none is special: layer l puts the samples 2l and 2l + 1 together, and all others
/// equally far apart.
fn exchangeable_rdms(count: usize) -> Vec<Array2<f64>> {
    let rdm = |layer: usize| {
        let is_close = |i: usize, j: usize| i == j || i / 2 == layer && j / 2 == layer;
        Array2::from_shape_fn((2 * count + 4, 2 * count + 4), |(i, j)| {
            f64::from(!is_close(i, j))
        })
    };
    (0..count).map(rdm).collect()
}

/// Each subject's RDM mixes those of the layers by its row of `weights`. Noise in the other distances sets its scale.
fn study_of_subjects(seed: u64, sizes: &[usize], weights: ArrayView2<f64>) -> Results {
    let layers = exchangeable_rdms(weights.ncols());
    let samples = layers[0].nrows();
    let subject = |(subject, weights): (usize, ndarray::ArrayView1<f64>)| {
        let scatter = noise(seed + 1 + subject as u64, samples, samples);
        Array2::from_shape_fn((samples, samples), |(i, j)| match weights.get(i / 2) {
            _ if i == j => 0.0,
            Some(weight) if i / 2 == j / 2 => 50.0 - weight,
            _ => 50.0 + scatter[(i.min(j), i.max(j))],
        })
    };
    let subjects = Vec::from_iter(weights.outer_iter().enumerate().map(subject));
    run(
        zoo(sizes, &layers, &subjects).rdm(RdmSide::Both).subjects(true),
        PEARSON,
        Options::new(),
    )
}

/// Subjects × layers. Within a model, each layer has this correlation with the one before it.
fn correlated_weights(seed: u64, subjects: usize, sizes: &[usize], correlation: f64) -> Array2<f64> {
    let mut weights = noise(seed, subjects, sizes.iter().sum());
    let mut start = 0;
    for size in sizes {
        for layer in start + 1..start + size {
            let mixed = correlation * &weights.column(layer - 1)
                + (1.0 - correlation.powi(2)).sqrt() * &weights.column(layer);
            weights.column_mut(layer).assign(&mixed);
        }
        start += size;
    }
    weights
}

#[test]
fn tests_over_subjects_hold_their_level() {
    let designs: [(&str, &[usize], usize, f64); 5] = [
        ("tied layers", &[4, 4, 4], 15, 0.0),
        ("20 layers against 2", &[20, 2], 15, 0.0),
        ("20 correlated layers against 2", &[20, 2], 12, 0.9),
        ("20 layers against 1, with 5 subjects", &[20, 1], 5, 0.0),
        ("one layer each", &[1, 1], 15, 0.0),
    ];
    for (name, sizes, subjects, correlation) in designs {
        assert_rare(shares(
            &format!("over subjects, {name}: difference, chance"),
            1000,
            |seed| {
                let weights = correlated_weights(seed, subjects, sizes, correlation);
                let ranking = ranking(&study_of_subjects(seed, sizes, weights.view()), Over::Subjects);
                [finds_a_difference(&ranking), finds_more_than_chance(&ranking)]
            },
        ));
    }
}

#[test]
fn a_best_layers_interval_holds_its_mean() {
    for (subjects, correlation) in [(5, 0.0), (15, 0.9)] {
        let [missed] = shares(
            &format!("the interval of the best of 12 layers misses, with {subjects} subjects"),
            1000,
            |seed| {
                let weights = correlated_weights(seed, subjects, &[12], correlation);
                let best = ranking(&study_of_subjects(seed, &[12], weights.view()), Over::Subjects)
                    .models
                    .remove(0);
                [!(best.ci_low.unwrap()..=best.ci_high.unwrap()).contains(&0.0)]
            },
        );
        assert!(missed > 0.0 && missed <= 0.05);
    }
}

/// Whether some layer of the first 12 beats all others, by paired t tests with Bonferroni's correction for its model's layers.
fn is_found_by_bonferroni(scores: ArrayView2<f64>) -> bool {
    let subjects = scores.ncols() as f64;
    let t = |a: usize, b: usize| {
        let differences = &scores.row(a) - &scores.row(b);
        differences.mean().unwrap() / differences.std(1.0) * subjects.sqrt()
    };
    let lead = (0..12)
        .map(|a| (12..24).map(|b| t(a, b)).fold(f64::MAX, f64::min))
        .fold(f64::MIN, f64::max);
    2.0 * 12.0 * StudentsT::new(0.0, 1.0, subjects - 1.0).unwrap().sf(lead) <= 0.05
}

/// The shares of studies in which a planted lead is found.
struct Power {
    of_test: f64,
    of_bonferroni: f64,
}

/// Two models have 12 layers each, and all layers of the first lead by `lead`.
fn power(correlation: f64, lead: f64) -> Power {
    let name = format!("power at a correlation of {correlation} and a lead of {lead}: ours, Bonferroni");
    let [of_test, of_bonferroni] = shares(&name, 400, |seed| {
        let mut weights = correlated_weights(seed, 15, &[12, 12], correlation);
        weights
            .slice_mut(s![.., ..12])
            .mapv_inplace(|weight| weight + lead);
        let results = study_of_subjects(seed, &[12, 12], weights.view());
        [
            finds_a_difference(&ranking(&results, Over::Subjects)),
            is_found_by_bonferroni(results.scores(PEARSON).unwrap().values()),
        ]
    });
    Power {
        of_test,
        of_bonferroni,
    }
}

#[test]
fn correlated_layers_cost_less_power_than_bonferronis_bound() {
    for correlation in [0.99, 0.95, 0.9] {
        let Power {
            of_test,
            of_bonferroni,
        } = power(correlation, 1.0);
        assert!(of_bonferroni < 0.5 && of_test >= 1.5 * of_bonferroni);
    }
}

#[test]
fn a_larger_lead_is_still_found_more_often_than_by_bonferronis_bound() {
    for correlation in [0.99, 0.95, 0.9] {
        let Power {
            of_test,
            of_bonferroni,
        } = power(correlation, 1.2);
        assert!(of_test >= of_bonferroni + 0.1);
    }
}

const STIMULI: usize = 40;

/// New stimuli in each study. Every layer has features of its own, so that none is special.
fn layers_of_new_stimuli(seed: u64, count: usize) -> Vec<Array2<f64>> {
    (0..count)
        .map(|layer| noise(seed + layer as u64, STIMULI, 3))
        .collect()
}

/// A subject, or a target's layer, that has the features of all `layers` at these gains, and some noise.
fn mixture(seed: u64, layers: &[Array2<f64>], gains: impl IntoIterator<Item = f64>) -> Array2<f64> {
    let mut parts = Vec::from_iter(layers.iter().zip(gains).map(|(layer, gain)| gain * layer));
    parts.push(noise(seed, STIMULI, 4));
    concatenate(Axis(1), &Vec::from_iter(parts.iter().map(|part| part.view()))).unwrap()
}

/// Each subject weighs the layers by gains that scatter by `spread`, and the first layer by `planted` more.
fn subjects_of_new_stimuli(seed: u64, layers: &[Array2<f64>], spread: f64, planted: f64) -> Vec<Array2<f64>> {
    let mut gains = noise(seed + 100, 8, layers.len()).mapv(|value| (spread * value).exp());
    gains.column_mut(0).mapv_inplace(|gain| gain + planted);
    (101..)
        .zip(gains.outer_iter())
        .map(|(subject, gains)| mixture(seed + subject, layers, gains.iter().copied()))
        .collect()
}

fn resampled(seed: u64) -> Options {
    Options::new().bootstrap(Bootstrap::new(60).seed(seed))
}

fn assert_level_on_new_stimuli(over: Over, spread: f64) {
    let designs: [(&str, &[usize], Measure); 5] = [
        ("tied layers", &[4, 4, 4], PEARSON),
        ("20 layers against 2", &[20, 2], PEARSON),
        ("one layer each", &[1, 1], Measure::RSA),
        ("one layer each", &[1, 1], Measure::CkaDebiased),
        ("one layer each", &[1, 1], Measure::Cka),
    ];
    for (name, sizes, measure) in designs {
        assert_rare(shares(
            &format!("over {over}, {measure}, {name}: difference"),
            500,
            |seed| {
                let layers = layers_of_new_stimuli(seed, sizes.iter().sum());
                let subjects = subjects_of_new_stimuli(seed, &layers, spread, 0.0);
                let results = run(
                    zoo(sizes, &layers, &subjects).subjects(true),
                    measure,
                    resampled(seed),
                );
                [finds_a_difference(&ranking(&results, over))]
            },
        ));
    }
    let [found] = shares(&format!("over {over}: a planted lead"), 50, |seed| {
        let layers = layers_of_new_stimuli(seed, 8);
        let subjects = subjects_of_new_stimuli(seed, &layers, spread, 2.0);
        let results = run(
            zoo(&[4, 4], &layers, &subjects).subjects(true),
            PEARSON,
            resampled(seed),
        );
        [finds_a_difference(&ranking(&results, over))]
    });
    assert!(found >= 0.8);
}

#[test]
fn tests_over_stimuli_hold_their_level() {
    assert_level_on_new_stimuli(Over::Stimuli, 0.0);
}

#[test]
fn tests_over_both_hold_their_level() {
    assert_level_on_new_stimuli(Over::Both, 0.3);
}

#[test]
fn models_without_subjects_are_compared_over_stimuli() {
    let finds = |seed: u64, sizes: &[usize], measure: Measure, options: Options, planted: f64| {
        let layers = layers_of_new_stimuli(seed, sizes.iter().sum());
        let gains = || [1.0 + planted].into_iter().chain(std::iter::repeat(1.0));
        let target = [100, 101].map(|layer| mixture(seed + layer, &layers, gains()));
        [finds_a_difference(&ranking(
            &run(zoo(sizes, &layers, &target), measure, options),
            Over::Stimuli,
        ))]
    };
    for (name, sizes) in [
        ("tied layers", &[4, 4, 4][..]),
        ("20 layers against 2", &[20, 2]),
        ("one layer each", &[1, 1]),
    ] {
        assert_rare(shares(&format!("no subjects, {name}: difference"), 500, |seed| {
            finds(seed, sizes, Measure::CkaDebiased, resampled(seed), 0.0)
        }));
    }
    for measure in [Measure::RSA, Measure::Procrustes] {
        let jackknife = |seed| Options::new().bootstrap(Bootstrap::jackknife().seed(seed));
        assert_rare(shares(
            &format!("no subjects, jackknife of {measure}: difference"),
            500,
            |seed| finds(seed, &[1, 1], measure, jackknife(seed), 0.0),
        ));
    }
    let [found] = shares("no subjects: a planted lead", 50, |seed| {
        finds(seed, &[4, 4], Measure::CkaDebiased, resampled(seed), 2.0)
    });
    assert!(found >= 0.8);
}

/// The shares of false differences and of false findings against chance, for layers that are 0 but for `differing` stimuli.
fn shares_where_few_stimuli_differ(
    stimuli: usize,
    differing: usize,
    measure: Measure,
    bootstrap: Bootstrap,
) -> [f64; 2] {
    let method = if bootstrap == Bootstrap::jackknife() {
        "jackknife"
    } else {
        "bootstrap"
    };
    let name = format!("{differing} of {stimuli} stimuli differ, {method} of {measure}: difference, chance");
    shares(&name, 1000, |seed| {
        let mut layers = [0, 1].map(|layer| noise(seed + layer, stimuli, 8));
        layers[0].slice_mut(s![differing.., ..]).fill(0.0);
        layers[1].slice_mut(s![..stimuli - differing, ..]).fill(0.0);
        let target = [noise(seed + 2, stimuli, 8)];
        let options = Options::new().bootstrap(bootstrap.seed(seed));
        let results = run(zoo(&[1, 1], &layers, &target).independent(true), measure, options);
        let ranking = ranking(&results, Over::Stimuli);
        [
            ranking
                .comparisons
                .iter()
                .any(|comparison| comparison.p_adjusted <= 0.05),
            ranking.models.iter().any(|ranked| ranked.is_above_chance()),
        ]
    })
}

#[test]
fn tests_hold_their_level_where_few_stimuli_differ() {
    let rsa = Measure::Rsa(Metric::Euclidean, Method::Spearman);
    for (stimuli, differing) in [(10, 10), (STIMULI, 1), (STIMULI, 2), (STIMULI, 4)] {
        for bootstrap in [Bootstrap::new(200), Bootstrap::jackknife()] {
            for measure in [Measure::CkaDebiased, rsa] {
                let [differences, above_chance] =
                    shares_where_few_stimuli_differ(stimuli, differing, measure, bootstrap);
                assert_rare([above_chance]);
                // `docs/model-tests.md` names this design as a limit.
                let rests_on_two_deletions =
                    differing == 2 && measure == rsa && bootstrap == Bootstrap::jackknife();
                if !rests_on_two_deletions {
                    assert_rare([differences]);
                }
            }
        }
    }
}

#[test]
fn tests_against_chance_hold_their_level_on_new_stimuli() {
    for (sizes, measure) in [
        (&[20, 2][..], PEARSON),
        (&[4, 4, 4], PEARSON),
        (&[1, 1], Measure::CkaDebiased),
        (&[4, 4], Measure::Cka),
    ] {
        assert_rare(shares(
            &format!("chance of {measure}, {sizes:?} layers: over stimuli, both"),
            300,
            |seed| {
                // The subjects agree with each other, and have nothing to do with the layers.
                let subjects = subjects_of_new_stimuli(seed, &layers_of_new_stimuli(seed + 500, 2), 0.3, 0.0);
                let layers = layers_of_new_stimuli(seed, sizes.iter().sum());
                let shuffles = (measure == Measure::Cka).then(|| Permutations::new(39).seed(seed));
                let options = shuffles.into_iter().fold(resampled(seed), Options::permutations);
                let results = run(zoo(sizes, &layers, &subjects).subjects(true), measure, options);
                [Over::Stimuli, Over::Both].map(|over| finds_more_than_chance(&ranking(&results, over)))
            },
        ));
    }
}

#[test]
fn a_chance_level_from_shuffles_holds_its_level_over_subjects() {
    assert_rare(shares(
        "chance of cka from shuffles: over subjects",
        500,
        |seed| {
            let layers = layers_of_new_stimuli(seed, 8);
            let subjects = layers_of_new_stimuli(seed + 500, 10);
            let options = Options::new().permutations(Permutations::new(39).seed(seed));
            let results = run(
                zoo(&[4, 4], &layers, &subjects).subjects(true),
                Measure::Cka,
                options,
            );
            [finds_more_than_chance(&ranking(&results, Over::Subjects))]
        },
    ));
}

#[test]
#[ignore = "needs Net2Brain's RDMs, in the folder that REPSIM_BRAIN_DATA names"]
fn published_brain_data_gives_few_findings_once_it_is_shuffled() {
    let brain = read(&brain_data_folder().join("net2brain/fmri_IT_RDMs.npz"))
        .into_dimensionality::<Ix3>()
        .unwrap();
    let stimuli = brain.dim().1;
    // Real layers are correlated as real layers are, whatever they have seen.
    let mut layers = Vec::new();
    for model in ["all-MiniLM-L6-v2", "distilbert-base-uncased", "distilgpt2"] {
        for layer in 0..7 {
            let all = read_layer(&repository(&format!(
                "examples/zoo/{model}.safetensors:layer.{layer}"
            )));
            let rows = all.slice(s![..stimuli, ..]);
            let mut rdm = reference::matrix::distances(Metric::Correlation, rows, rows);
            rdm.diag_mut().assign(&Array1::zeros(stimuli));
            layers.push(rdm);
        }
    }
    let study = |seed: u64, is_one_shuffle: bool| {
        let subject = |(subject, rdm): (usize, ArrayView2<f64>)| {
            let order = shuffled_order(seed, if is_one_shuffle { 0 } else { subject }, stimuli);
            rdm.select(Axis(0), &order).select(Axis(1), &order)
        };
        let subjects = Vec::from_iter(brain.outer_iter().enumerate().map(subject));
        run(
            zoo(&[7, 7, 7], &layers, &subjects)
                .rdm(RdmSide::Both)
                .subjects(true),
            Measure::RSA,
            resampled(seed),
        )
    };
    let findings = |results: &Results, over: Over| {
        let ranking = ranking(results, over);
        [
            finds_a_difference(&ranking),
            finds_more_than_chance(&ranking),
            has_a_winner_above_zero(&ranking),
        ]
    };
    let apart = shares(
        "each subject shuffled: difference, chance, winner; over subjects, stimuli, both",
        500,
        |seed| {
            let results = study(seed, false);
            let all = [Over::Subjects, Over::Stimuli, Over::Both].map(|over| findings(&results, over));
            <[bool; 9]>::try_from(all.as_flattened()).unwrap()
        },
    );
    // What the subjects share then fits some model best by chance, which only new stimuli would undo.
    let together = shares(
        "one shuffle for all: difference, chance, winner; over stimuli, both",
        500,
        |seed| {
            let results = study(seed, true);
            <[bool; 6]>::try_from(
                [Over::Stimuli, Over::Both]
                    .map(|over| findings(&results, over))
                    .as_flattened(),
            )
            .unwrap()
        },
    );
    assert_rare(apart.into_iter().chain(together));
}
