//! The numbers of `shesha-geometry` 0.2.27, with its departures from the definitions, so that published
//! figures can be checked. All of it is f64, on the CPU, with both layers in memory.

use ndarray::{Array2, ArrayView2, Axis};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use repsim_core::{Error, Layer, Measure, Method, Result, Undefined};
use repsim_cpu::reference;
use repsim_engine::{Control, Hardware, Request, Score, percentile_interval};

const EPSILON: f64 = 1e-12;

/// One score for each of the request's measures. Intervals are plain percentiles.
pub fn compare(
    layers: &[Layer],
    request: &Request,
    hardware: &Hardware,
    control: &Control,
) -> Result<Vec<Score>> {
    request.check()?;
    if layers.len() != 2 {
        return Err(Error::input(format!(
            "shesha scores one pair, and there are {} layers",
            layers.len()
        )));
    }
    let samples = layers[0].samples();
    let lacked = request.measures.iter().find(|measure| !is_sheshas(measure));
    let lacked = lacked.map(Measure::to_string).or_else(|| match () {
        () if request.permutations.is_some() => Some("test against chance".into()),
        () => layers
            .iter()
            .any(|layer| layer.is_rdm())
            .then(|| "precomputed RDMs".into()),
    });
    control.warn(request.warnings(samples));
    if let Some(lacked) = lacked {
        return Err(Error::input(format!(
            "shesha has no {lacked}, so there is nothing to reproduce"
        )));
    }
    let x = layers[0].to_array()?;
    let y = layers[1].to_array()?;
    let one = |&measure: &Measure| {
        let value = score(measure, request, x.view(), y.view());
        let interval = request.bootstrap.map(|bootstrap| {
            let score_rows = |rows: &[usize]| {
                control.check()?;
                Ok(score(
                    measure,
                    request,
                    x.select(Axis(0), rows).view(),
                    y.select(Axis(0), rows).view(),
                ))
            };
            let mut interval = percentile_interval(bootstrap, measure, samples, value, score_rows)?;
            interval.std *= (1.0 - 1.0 / interval.resamples as f64).sqrt();
            Ok(interval)
        });
        let reason = match () {
            () if x.iter().chain(&y).any(|value| !value.is_finite()) => Undefined::NonFinite,
            () if x.ncols() != y.ncols() => Undefined::UnequalWidths,
            () => Undefined::Constant,
        };
        Ok(Score::without_chance(
            value,
            value.is_nan().then_some(reason),
            interval.transpose()?,
        ))
    };
    Hardware::pool(hardware.threads()?)?.install(|| request.measures.iter().map(one).collect())
}

fn is_sheshas(measure: &Measure) -> bool {
    use Measure::{Cka, CkaDebiased, Procrustes, Rsa};
    matches!(
        measure,
        Cka | CkaDebiased | Procrustes | Rsa(_, Method::Spearman | Method::Pearson)
    )
}

fn score(measure: Measure, request: &Request, x: ArrayView2<f64>, y: ArrayView2<f64>) -> f64 {
    match measure {
        Measure::Cka | Measure::CkaDebiased => cka(x, y, measure == Measure::CkaDebiased),
        Measure::Procrustes => procrustes(x, y, request).unwrap_or(f64::NAN),
        _ => Some(reference::score(measure, x, y))
            .filter(|score| score.is_finite())
            .unwrap_or(0.0),
    }
}

fn centred(x: ArrayView2<f64>) -> Array2<f64> {
    &x - x.sum_axis(Axis(0)) / x.nrows() as f64
}

fn cka(x: ArrayView2<f64>, y: ArrayView2<f64>, debiased: bool) -> f64 {
    let n = x.nrows() as f64;
    let [x, y] = [centred(x), centred(y)];
    let biased = |x: &Array2<f64>, y: &Array2<f64>| {
        if x.ncols().max(y.ncols()) < x.nrows() {
            x.t().dot(y).pow2().sum()
        } else {
            (x.dot(&x.t()) * y.dot(&y.t())).sum()
        }
    };
    if !debiased || n < 4.0 {
        return biased(&x, &y) / (biased(&x, &x).sqrt() * biased(&y, &y).sqrt() + EPSILON);
    }
    // The leading term keeps the diagonal. Without it, a centred Gram's rows sum to minus the diagonal.
    let hsic = |x: &Array2<f64>, y: &Array2<f64>| {
        let [k, l] = [x, y].map(|x| x.pow2().sum_axis(Axis(1)));
        biased(x, y) + k.sum() * l.sum() / ((n - 1.0) * (n - 2.0)) - 2.0 * k.dot(&l) / (n - 2.0)
    };
    let xx = hsic(&x, &x);
    let yy = hsic(&y, &y);
    if xx <= 0.0 || yy <= 0.0 {
        0.0
    } else {
        hsic(&x, &y) / (xx * yy).sqrt()
    }
}

fn procrustes(x: ArrayView2<f64>, y: ArrayView2<f64>, request: &Request) -> Option<f64> {
    if x.dim() != y.dim() || x.iter().chain(&y).any(|value| !value.is_finite()) {
        return None;
    }
    let degenerate = [x.view(), y.view()]
        .iter()
        .any(|layer| layer.std_axis(Axis(0), 0.0).iter().any(|&std| std < EPSILON));
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut prepare = |layer: ArrayView2<f64>| {
        let mut noise = || {
            if degenerate {
                1e-8 * Distribution::<f64>::sample(&StandardNormal, &mut random)
            } else {
                0.0
            }
        };
        let layer = layer.mapv(|value| value + noise());
        let layer = if request.center {
            centred(layer.view())
        } else {
            layer
        };
        let norm = layer.pow2().sum().sqrt();
        (norm >= EPSILON).then(|| layer / if request.scale { norm } else { 1.0 })
    };
    let x = prepare(x)?;
    let y = prepare(y)?;
    // This rotation takes X to Y, and is applied to Y.
    let residual = &x - y.dot(&repsim_linalg::unitary_factor(x.t().dot(&y).view()).ok()?);
    Some(1.0 - (residual.pow2().sum() / (2 * x.nrows() * x.ncols()) as f64).min(1.0))
}
