//! The measures as shesha computes them. The comments point out where it departs from the definitions.
//!
//! X and Y are the two layers, each with a row for each of n samples. K = XXᵀ and L = YYᵀ are their Gram matrices, and
//! ‖·‖ is the Frobenius norm.

use ndarray::{Array2, ArrayView2, Axis};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use repsim_core::Measure;
use repsim_cpu::reference;
use repsim_engine::Request;

/// shesha's threshold for 0, which it also adds to a denominator that could be 0.
const EPSILON: f64 = 1e-12;

/// The standard deviation of the noise that Procrustes adds to both layers, if either has a constant column.
const JITTER: f64 = 1e-8;

/// The score of a measure that shesha has.
pub fn score(measure: Measure, request: &Request, x: ArrayView2<f64>, y: ArrayView2<f64>) -> f64 {
    match measure {
        // The unbiased HSIC needs 4 samples. With fewer, shesha gives the biased score.
        Measure::CkaDebiased if x.nrows() >= 4 => debiased_cka(&centred(x), &centred(y)),
        Measure::Cka | Measure::CkaDebiased => biased_cka(&centred(x), &centred(y)),
        Measure::Procrustes => procrustes(x, y, request).unwrap_or(f64::NAN),
        _ => {
            // RSA follows the definition, but is 0 where that is undefined.
            let score = reference::score(measure, x, y);
            if score.is_finite() { score } else { 0.0 }
        }
    }
}

fn centred(x: ArrayView2<f64>) -> Array2<f64> {
    &x - x.sum_axis(Axis(0)) / x.nrows() as f64
}

/// tr(KL) for the Gram matrices K = XXᵀ and L = YYᵀ. With fewer features than samples, it is cheaper as ‖XᵀY‖².
fn trace_of_gram_product(x: &Array2<f64>, y: &Array2<f64>) -> f64 {
    if x.ncols().max(y.ncols()) < x.nrows() {
        x.t().dot(y).pow2().sum()
    } else {
        (x.dot(&x.t()) * y.dot(&y.t())).sum()
    }
}

/// tr(KL) / (‖K‖ ‖L‖ + `EPSILON`). The layers must be centred.
fn biased_cka(x: &Array2<f64>, y: &Array2<f64>) -> f64 {
    trace_of_gram_product(x, y)
        / (trace_of_gram_product(x, x).sqrt() * trace_of_gram_product(y, y).sqrt() + EPSILON)
}

/// HSIC(X, Y) / √(HSIC(X, X) HSIC(Y, Y)), or 0 unless both terms under the root are positive.
/// The layers must be centred.
fn debiased_cka(x: &Array2<f64>, y: &Array2<f64>) -> f64 {
    let xx = hsic(x, x);
    let yy = hsic(y, y);
    if xx <= 0.0 || yy <= 0.0 {
        return 0.0;
    }
    hsic(x, y) / (xx * yy).sqrt()
}

/// shesha's unbiased HSIC of centred layers, up to a constant factor:
/// tr(KL) + tr(K) tr(L) / ((n − 1)(n − 2)) − 2 Σ_i K_ii L_ii / (n − 2).
///
/// The definition sets the diagonals of K and L to 0 in all three terms, but shesha keeps them in tr(KL).
fn hsic(x: &Array2<f64>, y: &Array2<f64>) -> f64 {
    let n = x.nrows() as f64;
    // k and l are the diagonals of K and L. They stand in for the definition's row sums without the diagonal: a row of
    // a centred Gram matrix sums to 0, so Σ_{j≠i} K_ij = −k_i.
    let k = x.pow2().sum_axis(Axis(1));
    let l = y.pow2().sum_axis(Axis(1));
    trace_of_gram_product(x, y) + k.sum() * l.sum() / ((n - 1.0) * (n - 2.0)) - 2.0 * k.dot(&l) / (n - 2.0)
}

/// 1 − min(1, ‖X − YR‖² / (2·n·d)), for layers of d features each, where R is the orthogonal polar factor of XᵀY.
/// `None` where shesha gives NaN.
fn procrustes(x: ArrayView2<f64>, y: ArrayView2<f64>, request: &Request) -> Option<f64> {
    if x.dim() != y.dim() || x.iter().chain(&y).any(|value| !value.is_finite()) {
        return None;
    }

    let needs_jitter = has_constant_column(x) || has_constant_column(y);
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut noise = || {
        if needs_jitter {
            JITTER * Distribution::<f64>::sample(&StandardNormal, &mut random)
        } else {
            0.0
        }
    };
    let x = centre_and_scale(x.mapv(|value| value + noise()), request)?;
    let y = centre_and_scale(y.mapv(|value| value + noise()), request)?;

    // This rotation takes X to Y, and yet shesha applies it to Y.
    let rotation = repsim_linalg::unitary_factor(x.t().dot(&y).view()).ok()?;
    let residual = &x - y.dot(&rotation);
    let error = residual.pow2().sum() / (2 * x.nrows() * x.ncols()) as f64;
    Some(1.0 - error.min(1.0))
}

fn has_constant_column(layer: ArrayView2<f64>) -> bool {
    layer.std_axis(Axis(0), 0.0).iter().any(|&std| std < EPSILON)
}

/// Centres and scales a layer, as far as the request says. `None` if its norm is below [`EPSILON`].
fn centre_and_scale(layer: Array2<f64>, request: &Request) -> Option<Array2<f64>> {
    let layer = if request.center {
        centred(layer.view())
    } else {
        layer
    };
    let norm = layer.pow2().sum().sqrt();
    let divisor = if request.scale { norm } else { 1.0 };
    (norm >= EPSILON).then(|| layer / divisor)
}
