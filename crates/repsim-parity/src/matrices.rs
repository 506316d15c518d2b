//! Checks the Gram, distance and kernel matrices between the rows of a layer X and the rows of a second matrix W,
//! which are called prototypes.

use ndarray::{Array2, ArrayView2, Axis, concatenate, s};
use repsim_core::{Error, Layer, Metric, Result};
use repsim_cpu::reference::matrix as reference;
use repsim_engine::Control;
use repsim_engine::matrix::{Item, Kind, Matrix, MatrixRun, NamedLayer};

use crate::checker::Checker;
use crate::synthetic::noise;
use crate::tolerance::{matrix_tolerance, worst};

/// A kind of matrix with its options, and what the reference gives for it.
struct Variant {
    name: String,
    kind: Kind,
    matrix: Matrix,
    expected: Array2<f64>,
}

impl Variant {
    fn new(kind: Kind, expected: Array2<f64>) -> Self {
        Self {
            name: kind.to_string(),
            kind,
            matrix: kind.into(),
            expected,
        }
    }

    fn with_options(mut self, set_options: impl FnOnce(Matrix) -> Matrix) -> Self {
        self.matrix = set_options(self.matrix);
        self
    }

    /// Adds `label` to the variant's name, to tell it from another variant of its kind.
    fn labelled(mut self, label: &str) -> Self {
        self.name = format!("{}, {label}", self.kind);
        self
    }
}

/// Checks every variant on the case's first layer.
pub fn check(checker: &mut Checker) -> Result<()> {
    let x = checker.case.layers_in_f64()?.swap_remove(0);
    let w = prototypes(x.view())?;
    let items = [Item {
        x: NamedLayer::new("X", checker.case.layers[0].clone()),
        w: Some(NamedLayer::new("W", Layer::new(w.clone()))),
    }];
    let control = Control::default();
    let condensed = false;

    let mut variants = plain_variants(x.view(), w.view());
    variants.extend(gaussian_variants(x.view(), w.view()));
    variants.push(exponential_variant(x.view(), w.view()));

    for Variant {
        name,
        kind,
        matrix,
        expected,
    } in variants
    {
        // `worst` gives the largest absolute value.
        let largest_entry = worst(expected.iter().copied());
        for &precision in checker.precisions {
            let run = MatrixRun::new(&matrix, &items, condensed, precision, checker.hardware, &control)?;
            let entries = run.to_vec::<f64>()?;
            let errors = entries
                .iter()
                .zip(&expected)
                .map(|(&actual, &expected)| entry_error(kind, actual, expected, largest_entry));
            checker.report(
                name.clone(),
                precision,
                worst(errors),
                matrix_tolerance(kind, precision),
            );
        }
    }
    Ok(())
}

/// Every seventh row of X as it is, and again moved by one part in 100,000. So some distances are 0, and some tiny.
fn prototypes(x: ArrayView2<f64>) -> Result<Array2<f64>> {
    let copies = x.slice(s![..;7, ..]);
    let near_copies = &copies * (1.0 + 1e-5 * noise(12, copies.nrows(), copies.ncols()));
    concatenate(Axis(0), &[copies, near_copies.view()]).map_err(Error::failure)
}

/// The error of one entry, on the scale that [`matrix_tolerance`] is given on.
fn entry_error(kind: Kind, actual: f64, expected: f64, largest_entry: f64) -> f64 {
    // Equal rows must be at a distance of exactly 0, and no distance may be negative.
    let is_distance = !matches!(kind, Kind::Gram | Kind::Gaussian);
    if is_distance && (actual < 0.0 || expected == 0.0) {
        return if actual == 0.0 { 0.0 } else { f64::INFINITY };
    }

    match kind {
        Kind::Gaussian | Kind::GaussianDistanceSquared | Kind::GaussianDistance => actual - expected,
        Kind::ExponentialDistanceSquared => actual / expected - 1.0,
        _ => (actual - expected) / largest_entry,
    }
}

/// The kinds that have no options.
fn plain_variants(x: ArrayView2<f64>, w: ArrayView2<f64>) -> Vec<Variant> {
    vec![
        Variant::new(Kind::Gram, reference::gram(x, w)),
        Variant::new(Kind::SqEuclidean, reference::squared_distances(x, w, None)),
        Variant::new(Kind::Euclidean, reference::distances(Metric::Euclidean, x, w)),
        Variant::new(Kind::Cosine, reference::distances(Metric::Cosine, x, w)),
        Variant::new(Kind::Correlation, reference::distances(Metric::Correlation, x, w)),
    ]
}

/// The Gaussian kernel and its distances, with each way to give the bandwidth.
fn gaussian_variants(x: ArrayView2<f64>, w: ArrayView2<f64>) -> Vec<Variant> {
    let squared_euclidean = reference::squared_distances(x, w, None);
    let sigma = median(&squared_euclidean).sqrt();
    let equal_sigmas = vec![sigma; w.nrows()];
    let squared_with_sigma = reference::gaussian_distances_squared(squared_euclidean.view(), &equal_sigmas);
    // The squared distance in the kernel's feature space is 2(1 − kernel).
    let kernel = 1.0 - &squared_with_sigma / 2.0;

    // Each prototype has a bandwidth of its own.
    let sigmas = Vec::from_iter((0..w.nrows()).map(|row| sigma * (0.5 + (row % 4) as f64 / 2.0)));
    let squared_with_sigmas = reference::gaussian_distances_squared(squared_euclidean.view(), &sigmas);

    // Each feature has a weight in the distance, called its relevance. It is 0 for every third feature.
    let relevances = Vec::from_iter((0..x.ncols()).map(|column| (column % 3) as f64 * 0.7));
    let weighted = reference::squared_distances(x, w, Some(&relevances));
    let squared_with_relevances = reference::gaussian_distances_squared(weighted.view(), &equal_sigmas);

    let set_sigma = |matrix: Matrix| matrix.sigma(sigma);
    vec![
        Variant::new(Kind::Gaussian, kernel.clone()).with_options(set_sigma),
        Variant::new(Kind::Gaussian, kernel)
            .with_options(Matrix::median_sigma)
            .labelled("median"),
        Variant::new(Kind::GaussianDistanceSquared, squared_with_sigma.clone()).with_options(set_sigma),
        Variant::new(Kind::GaussianDistance, squared_with_sigma.sqrt()).with_options(set_sigma),
        Variant::new(Kind::GaussianDistance, squared_with_sigmas.sqrt())
            .with_options(|matrix| matrix.sigmas(&*sigmas))
            .labelled("sigmas"),
        Variant::new(Kind::GaussianDistance, squared_with_relevances.sqrt())
            .with_options(|matrix| matrix.sigma(sigma).relevances(&*relevances))
            .labelled("relevances"),
    ]
}

fn exponential_variant(x: ArrayView2<f64>, w: ArrayView2<f64>) -> Variant {
    // Ω (`omega`) projects the features to 3 dimensions. It is scaled so that no entry of XΩ exceeds 2, which keeps the
    // exponentials finite. `worst` gives the largest absolute value.
    let unscaled = noise(11, x.ncols(), 3);
    let omega = &unscaled * (2.0 / worst(x.dot(&unscaled)));
    let expected = reference::exponential_distances_squared(x, w, omega.view());
    Variant::new(Kind::ExponentialDistanceSquared, expected).with_options(|matrix| matrix.omega(omega))
}

fn median(values: &Array2<f64>) -> f64 {
    let mut sorted = Vec::from_iter(values.iter().copied());
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distance_is_never_negative_and_is_exactly_zero_for_equal_rows() {
        assert_eq!(entry_error(Kind::Euclidean, 0.0, 0.0, 8.0), 0.0);
        assert_eq!(entry_error(Kind::Euclidean, 1e-30, 0.0, 8.0), f64::INFINITY);
        assert_eq!(entry_error(Kind::Euclidean, -1e-30, 1e-30, 8.0), f64::INFINITY);
    }

    #[test]
    fn each_kind_has_its_scale_of_errors() {
        assert_eq!(entry_error(Kind::Gram, -1.0, -2.0, 8.0), 0.125);
        assert_eq!(entry_error(Kind::Gaussian, 0.75, 0.5, 8.0), 0.25);
        assert_eq!(entry_error(Kind::ExponentialDistanceSquared, 3.0, 2.0, 8.0), 0.5);
    }
}
