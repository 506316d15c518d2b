//! The numbers of `shesha-geometry` 0.2.27, with its departures from the definitions, so that published
//! scores can be checked. All of it is f64, on the CPU, with both layers in memory.

mod formulas;

use ndarray::{ArrayView2, Axis};
use repsim_core::{Error, Layer, Measure, Method, Result, Undefined};
use repsim_engine::{Control, Hardware, Request, Score, Threads, percentile_interval};

/// One score for each of the request's measures. Intervals are those of the percentile bootstrap.
pub fn compare(
    layers: &[Layer],
    request: &Request,
    hardware: &Hardware,
    control: &Control,
) -> Result<Vec<Score>> {
    request.check()?;
    let [x, y] = layers else {
        return Err(Error::input(format!(
            "shesha scores one pair, and there are {} layers",
            layers.len()
        )));
    };
    control.warn(request.warnings(x.samples()));
    if let Some(feature) = missing_feature(layers, request) {
        return Err(Error::input(format!(
            "shesha has no {feature}, so there is nothing to reproduce"
        )));
    }

    let x = x.to_array()?;
    let y = y.to_array()?;
    let score = |&measure: &Measure| score_with_interval(measure, request, x.view(), y.view(), control);
    let threads = Threads::pool(hardware.threads()?, control)?;
    threads.install_and_wait(control, || request.measures.iter().map(score).collect())
}

/// The first thing that was asked for and that shesha lacks.
fn missing_feature(layers: &[Layer], request: &Request) -> Option<String> {
    if let Some(measure) = request.measures.iter().find(|measure| !is_in_shesha(measure)) {
        return Some(measure.to_string());
    }
    if request.permutations.is_some() {
        return Some("test against chance".into());
    }
    if layers.iter().any(|layer| layer.is_rdm()) {
        return Some("precomputed RDMs".into());
    }
    None
}

fn is_in_shesha(measure: &Measure) -> bool {
    use Measure::{Cka, CkaDebiased, Procrustes, Rsa};
    matches!(
        measure,
        Cka | CkaDebiased | Procrustes | Rsa(_, Method::Spearman | Method::Pearson)
    )
}

fn score_with_interval(
    measure: Measure,
    request: &Request,
    x: ArrayView2<f64>,
    y: ArrayView2<f64>,
    control: &Control,
) -> Result<Score> {
    let value = formulas::score(measure, request, x, y);
    let undefined = value.is_nan().then(|| why_undefined(x, y));
    let Some(bootstrap) = request.bootstrap else {
        let interval = None;
        return Ok(Score::without_chance(value, undefined, interval));
    };

    let score_resample = |rows: &[usize]| {
        // Fails if the user has asked the work to stop.
        control.check()?;
        let x = x.select(Axis(0), rows);
        let y = y.select(Axis(0), rows);
        Ok(formulas::score(measure, request, x.view(), y.view()))
    };
    let mut interval = percentile_interval(bootstrap, measure, x.nrows(), value, score_resample)?;
    // shesha's variance divides by the number of resamples, and not by one less.
    interval.std *= (1.0 - 1.0 / interval.resamples as f64).sqrt();
    Ok(Score::without_chance(value, undefined, Some(interval)))
}

fn why_undefined(x: ArrayView2<f64>, y: ArrayView2<f64>) -> Undefined {
    if x.iter().chain(&y).any(|value| !value.is_finite()) {
        Undefined::NonFinite
    } else if x.ncols() != y.ncols() {
        Undefined::UnequalWidths
    } else {
        Undefined::Constant
    }
}
