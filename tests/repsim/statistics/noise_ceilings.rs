//! Noise ceilings, beside their definitions.

use ndarray::{Array1, Array2};
use repsim::{By, Device, Measure, Method, Metric, Precision};
use repsim_cpu::reference;

use crate::support::*;

on_every_device!(noise_ceilings_follow_their_definitions);

/// Puts a condensed RDM on the scale on which subjects are pooled: z-scores for Pearson's correlation, and otherwise ranks.
fn normalised(rdm: &Array1<f64>, method: Method) -> Array1<f64> {
    if method == Method::Pearson {
        z_scores(rdm)
    } else {
        ranks(rdm)
    }
}

/// The two bounds of a noise ceiling of RSA.
struct RsaCeiling {
    /// The mean correlation of a subject with the pool of the other subjects.
    lower: f64,
    /// The mean correlation of a subject with the pool of all subjects.
    upper: f64,
}

fn rsa_ceiling(subjects: &[Array2<f64>], metric: Metric, method: Method) -> RsaCeiling {
    let mut rdms = Vec::new();
    for subject in subjects {
        let square = reference::matrix::distances(metric, subject.view(), subject.view());
        rdms.push(normalised(&condensed(&square), method));
    }
    let mut pool = Array1::<f64>::zeros(rdms[0].len());
    for rdm in &rdms {
        pool += rdm;
    }

    let count = subjects.len() as f64;
    let mut lower = 0.0;
    let mut upper = 0.0;
    for rdm in &rdms {
        lower += pearson(rdm, &normalised(&(&pool - rdm), method)) / count;
        upper += pearson(rdm, &normalised(&pool, method)) / count;
    }
    RsaCeiling { lower, upper }
}

/// The mean score of all pairs of different subjects.
fn mean_score_between(subjects: &[Array2<f64>], measure: Measure) -> f64 {
    let mut scores = Vec::new();
    for (index, later) in subjects.iter().enumerate() {
        for earlier in &subjects[..index] {
            scores.push(reference::score(measure, earlier.view(), later.view()));
        }
    }
    scores.iter().sum::<f64>() / scores.len() as f64
}

fn noise_ceilings_follow_their_definitions(device: Device) {
    // One model, four subjects, and a constant subject that has no scores.
    let mut layers = related(1, 40, &[5, 6, 7, 8, 9]);
    layers.push(Array2::zeros((40, 3)));
    let (model, subjects) = layers.split_at(1);
    let scorable_subjects = &subjects[..4];
    let measures = [
        Measure::Rsa(Metric::Euclidean, Method::Pearson),
        Measure::RSA,
        Measure::Cka,
        Measure::MutualKnn,
    ];
    let options = options(device, Precision::F64);
    let results = score_models(&[("net", model)], subjects, &measures, options);

    for measure in measures {
        let ranking = results.rank_against(measure, By::Model, "IT").unwrap();
        let ceiling = ranking.noise_ceiling.unwrap();
        assert_eq!(ranking.subjects, Some(4));

        if let Measure::Rsa(metric, method) = measure {
            let expected = rsa_ceiling(scorable_subjects, metric, method);
            assert_within([ceiling.lower - expected.lower], 1e-9, measure);
            assert_within([ceiling.upper.unwrap() - expected.upper], 1e-9, measure);
        } else {
            let expected = mean_score_between(scorable_subjects, measure);
            assert_within([ceiling.lower - expected], 1e-9, measure);
            assert_eq!(ceiling.upper, None);
        }
    }
}
