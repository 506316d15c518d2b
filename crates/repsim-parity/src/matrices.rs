use ndarray::{Array2, ArrayView2, Axis, concatenate, s};
use repsim_core::{Error, Layer, Metric, Precision, Result};
use repsim_cpu::reference::matrix as reference;
use repsim_engine::matrix::{Item, Kind, Matrix, MatrixRun, NamedLayer};
use repsim_engine::{Control, Hardware};

use crate::synthetic::noise;
use crate::tolerance::matrix_tolerance;
use crate::{Case, Check, worst};

/// Each kind with its options, and what it should give.
fn variants(x: ArrayView2<f64>, w: ArrayView2<f64>) -> Vec<(String, Kind, Matrix, Array2<f64>)> {
    let squared = reference::squared_distances(x, w, None);
    let mut sorted: Vec<f64> = squared.iter().copied().collect();
    sorted.sort_by(f64::total_cmp);
    let sigma = ((sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0).sqrt();
    let same = vec![sigma; w.nrows()];
    let sigmas: Vec<f64> = (0..w.nrows())
        .map(|row| sigma * (0.5 + (row % 4) as f64 / 2.0))
        .collect();
    let relevances: Vec<f64> = (0..x.ncols()).map(|column| (column % 3) as f64 * 0.7).collect();
    let weighted = reference::squared_distances(x, w, Some(&relevances));
    let omega = noise(11, x.ncols(), 3);
    let omega = &omega * (2.0 / worst(x.dot(&omega)));
    let gaussian =
        |squared: &Array2<f64>, sigmas: &[f64]| reference::gaussian_distances_squared(squared.view(), sigmas);

    type Options<'a> = &'a dyn Fn(Matrix) -> Matrix;
    let variants: [(Kind, &str, Options, Array2<f64>); 12] = [
        (Kind::Gram, "", &|m| m, reference::gram(x, w)),
        (Kind::SqEuclidean, "", &|m| m, squared.clone()),
        (
            Kind::Euclidean,
            "",
            &|m| m,
            reference::distances(Metric::Euclidean, x, w),
        ),
        (
            Kind::Cosine,
            "",
            &|m| m,
            reference::distances(Metric::Cosine, x, w),
        ),
        (
            Kind::Correlation,
            "",
            &|m| m,
            reference::distances(Metric::Correlation, x, w),
        ),
        (
            Kind::Gaussian,
            "",
            &|m| m.sigma(sigma),
            1.0 - gaussian(&squared, &same) / 2.0,
        ),
        (
            Kind::Gaussian,
            ", median",
            &|m| m.median_sigma(),
            1.0 - gaussian(&squared, &same) / 2.0,
        ),
        (
            Kind::GaussianDistanceSquared,
            "",
            &|m| m.sigma(sigma),
            gaussian(&squared, &same),
        ),
        (
            Kind::GaussianDistance,
            "",
            &|m| m.sigma(sigma),
            gaussian(&squared, &same).sqrt(),
        ),
        (
            Kind::GaussianDistance,
            ", sigmas",
            &|m| m.sigmas(&*sigmas),
            gaussian(&squared, &sigmas).sqrt(),
        ),
        (
            Kind::GaussianDistance,
            ", relevances",
            &|m| m.sigma(sigma).relevances(&*relevances),
            gaussian(&weighted, &same).sqrt(),
        ),
        (
            Kind::ExponentialDistanceSquared,
            "",
            &|m| m.omega(omega.clone()),
            reference::exponential_distances_squared(x, w, omega.view()),
        ),
    ];
    variants
        .into_iter()
        .map(|(kind, note, options, expected)| {
            (format!("{kind}{note}"), kind, options(kind.into()), expected)
        })
        .collect()
}

/// W holds some rows of X as they are, and again moved by one part in 100,000.
pub fn check(
    case: &Case,
    hardware: &Hardware,
    precisions: &[Precision],
    report: &mut dyn FnMut(Check),
) -> Result<()> {
    let x = case.exact()?.swap_remove(0);
    let some = x.slice(s![..;7, ..]);
    let moved = &some * (1.0 + 1e-5 * noise(12, some.nrows(), some.ncols()));
    let w = concatenate(Axis(0), &[some, moved.view()]).map_err(Error::failure)?;
    let items = [Item {
        x: NamedLayer::new("X", case.layers[0].clone()),
        w: Some(NamedLayer::new("W", Layer::new(w.clone()))),
    }];
    let control = Control::default();
    for (quantity, kind, matrix, expected) in variants(x.view(), w.view()) {
        let largest = worst(expected.iter().copied());
        let error = |(&found, &expected): (&f64, &f64)| match kind {
            // Equal rows are at exactly 0, and no distance is negative.
            _ if !matches!(kind, Kind::Gram | Kind::Gaussian) && (found < 0.0 || expected == 0.0) => {
                if found == 0.0 { 0.0 } else { f64::INFINITY }
            }
            Kind::Gaussian | Kind::GaussianDistanceSquared | Kind::GaussianDistance => found - expected,
            Kind::ExponentialDistanceSquared => found / expected - 1.0,
            _ => (found - expected) / largest,
        };
        for &precision in precisions {
            let run = MatrixRun::new(&matrix, &items, false, precision, hardware, &control)?;
            let error = worst(run.to_vec::<f64>()?.iter().zip(&expected).map(error));
            report(Check {
                case: case.name.clone(),
                quantity: quantity.clone(),
                precision,
                error,
                tolerance: matrix_tolerance(kind, precision),
            });
        }
    }
    Ok(())
}
