//! Seeded simulations of the tests between models and against chance, through whole runs.

use ndarray::{Array2, Array3, ArrayView1, ArrayView2, Axis, Ix3, concatenate, s};
use repsim::{
    Bootstrap, Device, Measure, Method, Metric, Options, Over, Permutations, RankOptions, Ranking, RdmSide,
    Results, Zoo, ZooBuilder,
};
use repsim_cpu::reference;
use repsim_engine::shuffled_order;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::support::*;

/// The largest share of false findings that a simulation accepts of a test at the 5% level.
const MOST_FALSE_FINDINGS: f64 = 0.07;

/// A zoo of models against the target `IT`. Each model takes as many of `layers`, in turn, as its entry of `sizes` says.
fn zoo<'a>(sizes: &[usize], layers: &'a [Array2<f64>], target: &'a [Array2<f64>]) -> ZooBuilder<'a> {
    let mut zoo = Zoo::builder();
    let mut remaining = layers.iter().enumerate();
    for (model, &size) in sizes.iter().enumerate() {
        for (index, layer) in remaining.by_ref().take(size) {
            zoo = zoo.array(model.to_string(), index.to_string(), layer.view());
        }
    }
    for (index, layer) in target.iter().enumerate() {
        zoo = zoo.against_array("IT", index.to_string(), layer.view());
    }
    zoo
}

/// Scores one measure on one CPU thread.
fn run(zoo: ZooBuilder, measure: Measure, options: Options) -> Results {
    let options = options.device(Device::Cpu).threads(1).memory(1 << 30);
    score_zoo(zoo.threads(1).memory(1 << 30), &[measure], options)
}

/// Ranks the models against `IT`, by the run's only measure.
fn rank(results: &Results, over: Over) -> Ranking {
    let measure = results.measures()[0];
    results
        .rank_against(measure, RankOptions::new().over(over), "IT")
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

/// For each of `N` findings, the share of seeded trials that make it. Prints the shares under `name`.
fn shares<const N: usize>(name: &str, trials: u64, finds: impl Fn(u64) -> [bool; N]) -> [f64; N] {
    let shares = shares_of_trials(trials, finds);
    println!(
        "{name}: {:.1?} percent of {trials}",
        shares.map(|share| 100.0 * share)
    );
    shares
}

fn assert_rare(shares: impl IntoIterator<Item = f64>) {
    for share in shares {
        assert!(share <= MOST_FALSE_FINDINGS, "{share}");
    }
}

/// RDMs of fixed stimuli, among which none is special: layer l puts the samples 2l and 2l + 1 together, and all others
/// equally far apart.
fn exchangeable_rdms(count: usize) -> Vec<Array2<f64>> {
    let samples = 2 * count + 4;
    let mut rdms = Vec::new();
    for layer in 0..count {
        let mut rdm = Array2::ones((samples, samples));
        rdm.diag_mut().fill(0.0);
        rdm[(2 * layer, 2 * layer + 1)] = 0.0;
        rdm[(2 * layer + 1, 2 * layer)] = 0.0;
        rdms.push(rdm);
    }
    rdms
}

/// A subject's RDM, which mixes the [exchangeable RDMs](exchangeable_rdms): the samples 2l and 2l + 1 are closer than
/// usual by the weight of layer l. Noise in the other distances sets the scale.
fn subject_rdm(seed: u64, samples: usize, weights: ArrayView1<f64>) -> Array2<f64> {
    const USUAL_DISTANCE: f64 = 50.0;
    let scatter = noise(seed, samples, samples);
    Array2::from_shape_fn((samples, samples), |(i, j)| {
        let layer = i / 2;
        if i == j {
            0.0
        } else if j / 2 == layer && layer < weights.len() {
            USUAL_DISTANCE - weights[layer]
        } else {
            USUAL_DISTANCE + scatter[(i.min(j), i.max(j))]
        }
    })
}

/// Scores models of these sizes against new subjects, on fixed stimuli. `weights` is subjects × layers.
fn study_of_subjects(seed: u64, sizes: &[usize], weights: ArrayView2<f64>) -> Results {
    let layers = exchangeable_rdms(weights.ncols());
    let samples = layers[0].nrows();
    let mut subjects = Vec::new();
    for (subject, weights) in weights.outer_iter().enumerate() {
        subjects.push(subject_rdm(seed + 1 + subject as u64, samples, weights));
    }

    let zoo = zoo(sizes, &layers, &subjects).rdm(RdmSide::Both).subjects(true);
    run(zoo, PEARSON, Options::new())
}

/// Weights of subjects × layers. Within a model, each layer has this correlation with the one before it.
fn correlated_weights(seed: u64, subjects: usize, sizes: &[usize], correlation: f64) -> Array2<f64> {
    let mut weights = noise(seed, subjects, sizes.iter().sum());
    let mut start = 0;
    for size in sizes {
        for layer in start + 1..start + size {
            let inherited = correlation * &weights.column(layer - 1);
            let innovation = (1.0 - correlation.powi(2)).sqrt() * &weights.column(layer);
            weights.column_mut(layer).assign(&(inherited + innovation));
        }
        start += size;
    }
    weights
}

/// Asserts that false findings are rare, where no layer of these models is closer to the subjects than chance.
fn assert_level_over_subjects(name: &str, sizes: &[usize], subjects: usize, correlation: f64) {
    let name = format!("over subjects, {name}: difference, chance");
    let false_findings = shares(&name, 1000, |seed| {
        let weights = correlated_weights(seed, subjects, sizes, correlation);
        let results = study_of_subjects(seed, sizes, weights.view());
        let ranking = rank(&results, Over::Subjects);
        [finds_a_difference(&ranking), finds_more_than_chance(&ranking)]
    });
    assert_rare(false_findings);
}

#[test]
fn tests_over_subjects_hold_their_level() {
    assert_level_over_subjects("tied layers", &[4, 4, 4], 15, 0.0);
    assert_level_over_subjects("20 layers against 2", &[20, 2], 15, 0.0);
    assert_level_over_subjects("20 correlated layers against 2", &[20, 2], 12, 0.9);
    assert_level_over_subjects("20 layers against 1, with 5 subjects", &[20, 1], 5, 0.0);
    assert_level_over_subjects("one layer each", &[1, 1], 15, 0.0);
}

#[test]
fn a_best_layers_interval_holds_its_mean() {
    // Every layer's true mean is 0.
    for (subjects, correlation) in [(5, 0.0), (15, 0.9)] {
        let name = format!("the interval of the best of 12 layers misses, with {subjects} subjects");
        let [missed] = shares(&name, 1000, |seed| {
            let weights = correlated_weights(seed, subjects, &[12], correlation);
            let results = study_of_subjects(seed, &[12], weights.view());
            let best = rank(&results, Over::Subjects).models.remove(0);
            let interval = best.ci_low.unwrap()..=best.ci_high.unwrap();
            [!interval.contains(&0.0)]
        });
        assert!(missed > 0.0 && missed <= 0.05);
    }
}

/// Whether some layer of the first model beats all of the second, by paired t tests with Bonferroni's correction for
/// the model's 12 layers. `scores` is 24 layers × subjects.
fn is_found_by_bonferroni(scores: ArrayView2<f64>) -> bool {
    let subjects = scores.ncols() as f64;
    let mut largest_lead = f64::MIN;
    for layer in 0..12 {
        let mut lead = f64::MAX;
        for rival in 12..24 {
            let differences = &scores.row(layer) - &scores.row(rival);
            let t = differences.mean().unwrap() / differences.std(1.0) * subjects.sqrt();
            lead = lead.min(t);
        }
        largest_lead = largest_lead.max(lead);
    }

    let student = StudentsT::new(0.0, 1.0, subjects - 1.0).unwrap();
    let two_sided_p = 2.0 * student.sf(largest_lead);
    12.0 * two_sided_p <= 0.05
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
            finds_a_difference(&rank(&results, Over::Subjects)),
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
        let power = power(correlation, 1.0);
        assert!(power.of_bonferroni < 0.5);
        assert!(power.of_test >= 1.5 * power.of_bonferroni);
    }
}

#[test]
fn a_larger_lead_is_still_found_more_often_than_by_bonferronis_bound() {
    for correlation in [0.99, 0.95, 0.9] {
        let power = power(correlation, 1.2);
        assert!(power.of_test >= power.of_bonferroni + 0.1);
    }
}

/// The number of stimuli in the studies that draw new ones.
const STIMULI: usize = 40;

/// Layers for a study that draws new stimuli. The layers are independent noise, so that none is special.
fn layers_of_new_stimuli(seed: u64, count: usize) -> Vec<Array2<f64>> {
    (0..count)
        .map(|layer| noise(seed + layer as u64, STIMULI, 3))
        .collect()
}

/// A subject, or a target's layer, that has the features of all `layers` at these gains, and some noise.
fn mixture(seed: u64, layers: &[Array2<f64>], gains: impl IntoIterator<Item = f64>) -> Array2<f64> {
    let mut parts = Vec::from_iter(layers.iter().zip(gains).map(|(layer, gain)| gain * layer));
    parts.push(noise(seed, STIMULI, 4));
    let views = Vec::from_iter(parts.iter().map(|part| part.view()));
    concatenate(Axis(1), &views).unwrap()
}

/// Eight subjects. Each weighs the layers by gains that scatter by `spread`, and the first layer by `planted` more.
fn subjects_of_new_stimuli(seed: u64, layers: &[Array2<f64>], spread: f64, planted: f64) -> Vec<Array2<f64>> {
    let mut gains = noise(seed + 100, 8, layers.len()).mapv(|value| (spread * value).exp());
    gains.column_mut(0).mapv_inplace(|gain| gain + planted);

    let mut subjects = Vec::new();
    for (subject, gains) in gains.outer_iter().enumerate() {
        subjects.push(mixture(
            seed + 101 + subject as u64,
            layers,
            gains.iter().copied(),
        ));
    }
    subjects
}

fn resampled(seed: u64) -> Options {
    Options::new().bootstrap(Bootstrap::new(60).seed(seed))
}

/// Asserts that a test `over` new stimuli rarely finds a difference between equal models, and mostly finds a planted
/// lead. The subjects' gains scatter by `spread`.
fn assert_level_on_new_stimuli(over: Over, spread: f64) {
    let study = |seed: u64, sizes: &[usize], measure: Measure, planted: f64| {
        let layers = layers_of_new_stimuli(seed, sizes.iter().sum());
        let subjects = subjects_of_new_stimuli(seed, &layers, spread, planted);
        let zoo = zoo(sizes, &layers, &subjects).subjects(true);
        let results = run(zoo, measure, resampled(seed));
        [finds_a_difference(&rank(&results, over))]
    };

    let designs: [(&str, &[usize], Measure); 5] = [
        ("tied layers", &[4, 4, 4], PEARSON),
        ("20 layers against 2", &[20, 2], PEARSON),
        ("one layer each", &[1, 1], Measure::RSA),
        ("one layer each", &[1, 1], Measure::CkaDebiased),
        ("one layer each", &[1, 1], Measure::Cka),
    ];
    for (design, sizes, measure) in designs {
        let name = format!("over {over}, {measure}, {design}: difference");
        let false_findings = shares(&name, 500, |seed| study(seed, sizes, measure, 0.0));
        assert_rare(false_findings);
    }

    let name = format!("over {over}: a planted lead");
    let [power] = shares(&name, 50, |seed| study(seed, &[4, 4], PEARSON, 2.0));
    assert!(power >= 0.8);
}

#[test]
fn tests_over_stimuli_hold_their_level() {
    assert_level_on_new_stimuli(Over::Stimuli, 0.0);
}

#[test]
fn tests_over_both_hold_their_level() {
    assert_level_on_new_stimuli(Over::Both, 0.3);
}

/// Whether models of these sizes are found to differ against a target of two layers, which are not subjects.
/// The target weighs the first layer by `planted` more than the others.
fn differ_without_subjects(
    seed: u64,
    sizes: &[usize],
    measure: Measure,
    options: Options,
    planted: f64,
) -> bool {
    let layers = layers_of_new_stimuli(seed, sizes.iter().sum());
    let mut gains = vec![1.0; layers.len()];
    gains[0] += planted;
    let target = [100, 101].map(|offset| mixture(seed + offset, &layers, gains.clone()));

    let results = run(zoo(sizes, &layers, &target), measure, options);
    finds_a_difference(&rank(&results, Over::Stimuli))
}

#[test]
fn models_without_subjects_are_compared_over_stimuli() {
    let debiased = Measure::CkaDebiased;
    for (design, sizes) in [
        ("tied layers", &[4, 4, 4][..]),
        ("20 layers against 2", &[20, 2]),
        ("one layer each", &[1, 1]),
    ] {
        let name = format!("no subjects, {design}: difference");
        let false_findings = shares(&name, 500, |seed| {
            [differ_without_subjects(
                seed,
                sizes,
                debiased,
                resampled(seed),
                0.0,
            )]
        });
        assert_rare(false_findings);
    }

    for measure in [Measure::RSA, Measure::Procrustes] {
        let name = format!("no subjects, jackknife of {measure}: difference");
        let false_findings = shares(&name, 500, |seed| {
            let jackknife = Options::new().bootstrap(Bootstrap::jackknife().seed(seed));
            [differ_without_subjects(seed, &[1, 1], measure, jackknife, 0.0)]
        });
        assert_rare(false_findings);
    }

    let [power] = shares("no subjects: a planted lead", 50, |seed| {
        [differ_without_subjects(
            seed,
            &[4, 4],
            debiased,
            resampled(seed),
            2.0,
        )]
    });
    assert!(power >= 0.8);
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
        // One layer responds to the first stimuli, and the other to the last.
        let mut layers = [0, 1].map(|layer| noise(seed + layer, stimuli, 8));
        layers[0].slice_mut(s![differing.., ..]).fill(0.0);
        layers[1].slice_mut(s![..stimuli - differing, ..]).fill(0.0);
        let target = [noise(seed + 2, stimuli, 8)];

        let options = Options::new().bootstrap(bootstrap.seed(seed));
        let results = run(zoo(&[1, 1], &layers, &target).independent(true), measure, options);
        let Ranking {
            comparisons, models, ..
        } = rank(&results, Over::Stimuli);
        let differ = comparisons.iter().any(|comparison| comparison.p_adjusted <= 0.05);
        let above_chance = models.iter().any(|ranked| ranked.is_above_chance());
        [differ, above_chance]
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

/// Scores models against subjects who agree with each other, and have nothing to do with the layers.
fn study_of_unrelated_subjects(seed: u64, sizes: &[usize], measure: Measure) -> Results {
    let shared_by_subjects = layers_of_new_stimuli(seed + 500, 2);
    let subjects = subjects_of_new_stimuli(seed, &shared_by_subjects, 0.3, 0.0);
    let layers = layers_of_new_stimuli(seed, sizes.iter().sum());

    // The chance level of the biased CKA is not 0, so it must come from shuffles.
    let mut options = resampled(seed);
    if measure == Measure::Cka {
        options = options.permutations(Permutations::new(39).seed(seed));
    }
    run(zoo(sizes, &layers, &subjects).subjects(true), measure, options)
}

#[test]
fn tests_against_chance_hold_their_level_on_new_stimuli() {
    for (sizes, measure) in [
        (&[20, 2][..], PEARSON),
        (&[4, 4, 4], PEARSON),
        (&[1, 1], Measure::CkaDebiased),
        (&[4, 4], Measure::Cka),
    ] {
        let name = format!("chance of {measure}, {sizes:?} layers: over stimuli, both");
        let false_findings = shares(&name, 300, |seed| {
            let results = study_of_unrelated_subjects(seed, sizes, measure);
            [Over::Stimuli, Over::Both].map(|over| finds_more_than_chance(&rank(&results, over)))
        });
        assert_rare(false_findings);
    }
}

#[test]
fn a_chance_level_from_shuffles_holds_its_level_over_subjects() {
    let false_findings = shares("chance of cka from shuffles: over subjects", 500, |seed| {
        let layers = layers_of_new_stimuli(seed, 8);
        let subjects = layers_of_new_stimuli(seed + 500, 10);
        let zoo = zoo(&[4, 4], &layers, &subjects).subjects(true);
        let options = Options::new().permutations(Permutations::new(39).seed(seed));
        let results = run(zoo, Measure::Cka, options);
        [finds_more_than_chance(&rank(&results, Over::Subjects))]
    });
    assert_rare(false_findings);
}

/// The RDMs of the example zoo's three models of seven layers, over their first samples. They have not seen the brain
/// data's stimuli, but they are correlated with each other as real layers are.
fn example_zoo_rdms(stimuli: usize) -> Vec<Array2<f64>> {
    let mut rdms = Vec::new();
    for model in ["all-MiniLM-L6-v2", "distilbert-base-uncased", "distilgpt2"] {
        for index in 0..7 {
            let path = repository(&format!("examples/zoo/{model}.safetensors:layer.{index}"));
            let layer = read_layer(&path);
            let rows = layer.slice(s![..stimuli, ..]);
            let mut rdm = reference::matrix::distances(Metric::Correlation, rows, rows);
            rdm.diag_mut().fill(0.0);
            rdms.push(rdm);
        }
    }
    rdms
}

/// How the stimuli of real subjects are shuffled.
#[derive(Clone, Copy)]
enum Shuffling {
    EachSubject,
    OneForAll,
}

/// Scores the [example zoo's RDMs](example_zoo_rdms) against `brain`, which is subjects × stimuli × stimuli, shuffled.
fn study_of_shuffled_brains(
    seed: u64,
    rdms: &[Array2<f64>],
    brain: &Array3<f64>,
    shuffling: Shuffling,
) -> Results {
    let mut subjects = Vec::new();
    for (subject, rdm) in brain.outer_iter().enumerate() {
        let shuffle = match shuffling {
            Shuffling::EachSubject => subject,
            Shuffling::OneForAll => 0,
        };
        let order = shuffled_order(seed, shuffle, rdm.nrows());
        subjects.push(rdm.select(Axis(0), &order).select(Axis(1), &order));
    }

    let zoo = zoo(&[7, 7, 7], rdms, &subjects).rdm(RdmSide::Both).subjects(true);
    run(zoo, Measure::RSA, resampled(seed))
}

/// Three findings for each of `sources`: a difference, a model above chance, and a winner whose interval is above 0.
fn findings_over<const N: usize>(results: &Results, sources: &[Over]) -> [bool; N] {
    let mut findings = Vec::new();
    for &over in sources {
        let ranking = rank(results, over);
        findings.push(finds_a_difference(&ranking));
        findings.push(finds_more_than_chance(&ranking));
        findings.push(has_a_winner_above_zero(&ranking));
    }
    findings.try_into().unwrap()
}

#[test]
#[ignore = "needs Net2Brain's RDMs, in the folder that REPSIM_BRAIN_DATA names"]
fn published_brain_data_gives_few_findings_once_it_is_shuffled() {
    let brain = read(&brain_data_folder().join("net2brain/fmri_IT_RDMs.npz"))
        .into_dimensionality::<Ix3>()
        .unwrap();
    let rdms = example_zoo_rdms(brain.len_of(Axis(1)));

    let name = "each subject shuffled: difference, chance, winner; over subjects, stimuli, both";
    let shuffled_apart: [f64; 9] = shares(name, 500, |seed| {
        let results = study_of_shuffled_brains(seed, &rdms, &brain, Shuffling::EachSubject);
        findings_over(&results, &[Over::Subjects, Over::Stimuli, Over::Both])
    });

    // After one shuffle for all, the subjects still agree, and what they share fits some model best by chance.
    // Only new stimuli would undo that, so the test over subjects alone is left out.
    let name = "one shuffle for all: difference, chance, winner; over stimuli, both";
    let shuffled_together: [f64; 6] = shares(name, 500, |seed| {
        let results = study_of_shuffled_brains(seed, &rdms, &brain, Shuffling::OneForAll);
        findings_over(&results, &[Over::Stimuli, Over::Both])
    });

    assert_rare(shuffled_apart);
    assert_rare(shuffled_together);
}
