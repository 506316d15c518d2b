//! Plain functions on arrays. They give their warnings to [`Options::on_event`].

use ndarray::{ArrayView, Dimension};

use crate::{Activations, Device, Element, Error, Measure, Options, Result, Run, Score, Scored, Zoo};

/// Hands `finish` a run of layers that are named by their numbers.
fn with_run<R>(
    [rows, columns]: [Vec<Activations>; 2],
    measures: &[Measure],
    options: &Options,
    finish: impl FnOnce(Run) -> Result<R>,
) -> Result<R> {
    let mut zoo = Zoo::builder();
    let mut options = options.clone();
    let first_column = rows.len();
    let count = rows.len() + columns.len();
    zoo.inputs.read = std::mem::take(&mut options.reading);
    for (index, layer) in rows.into_iter().chain(columns).enumerate() {
        let name = format!("layer {index}");
        zoo = if index < first_column {
            zoo.array("", name, layer)
        } else {
            zoo.against_array("", name, layer)
        };
    }
    let zoo = zoo.open()?;
    if zoo.features().len() != count {
        return Err(Error::input(
            "each array must be one layer or one RDM; give a stack of them to `Zoo::builder`",
        ));
    }
    finish(Run::new(&zoo).measures(measures.iter().copied()).options(options))
}

fn each_measure(run: Run) -> Result<Vec<Scored>> {
    let results = run.score()?;
    results
        .measures()
        .iter()
        .map(|&measure| results.scores(measure))
        .collect()
}

fn side<'a, A: Element, D: Dimension>(layers: &'a [ArrayView<A, D>]) -> Vec<Activations<'a>> {
    layers.iter().map(|layer| layer.view().into()).collect()
}

/// Scores one pair of layers. A score that is undefined is NaN, with its reason.
///
/// ```
/// use repsim::ndarray::Array2;
/// use repsim::{Bootstrap, Measure, Options};
///
/// let x = Array2::from_shape_fn((60, 5), |(i, j)| (1 + (i * i * (j + 7)) % 127) as f64);
/// let y = x.mapv(|value| (value / 8.0).sin());
/// let options = Options::new().bootstrap(Bootstrap::new(200).seed(0));
/// let score = repsim::compare(x.view(), y.view(), Measure::RSA, &options)?;
/// let interval = score.interval.unwrap();
/// assert!(interval.low < score.value && score.value < interval.high);
/// # Ok::<(), repsim::Error>(())
/// ```
pub fn compare<A: Element, B: Element, D: Dimension, E: Dimension>(
    x: ArrayView<A, D>,
    y: ArrayView<B, E>,
    measure: Measure,
    options: &Options,
) -> Result<Score> {
    let scores = score_against(&[x], &[y], &[measure], options)?;
    scores[0]
        .get(0, 0)
        .ok_or_else(|| Error::failure("a pair has no score"))
}

/// Scores one pair as `shesha-geometry` 0.2.27 does, faults included, to check published numbers. It
/// runs on the CPU in f64, whatever the options say, and its intervals are plain percentiles.
pub fn compare_as_shesha<A: Element, B: Element, D: Dimension, E: Dimension>(
    x: ArrayView<A, D>,
    y: ArrayView<B, E>,
    measure: Measure,
    options: &Options,
) -> Result<Score> {
    with_run(
        [side(&[x]), side(&[y])],
        &[measure],
        &options.clone().device(Device::Cpu),
        |run| Ok(run.score_as_shesha()?[0].1),
    )
}

/// Scores every layer against every other. There is one result for each distinct measure, in order.
///
/// ```
/// use repsim::ndarray::Array2;
/// use repsim::{Measure, Options, Undefined};
///
/// let x = Array2::from_shape_fn((50, 6), |(i, j)| ((i * i + 7 * j * i) % 31) as f32);
/// let (y, dead) = (x.mapv(f32::sqrt), Array2::zeros((50, 3)));
/// let layers = [x.view(), y.view(), dead.view()];
/// let scores = repsim::score(&layers, &[Measure::CkaDebiased, Measure::RSA], &Options::new())?;
/// assert!(scores[0].values()[(0, 1)] > 0.5);
/// assert_eq!(scores[0].row_undefined(2), Some(Undefined::Constant));
/// # Ok::<(), repsim::Error>(())
/// ```
pub fn score<A: Element, D: Dimension>(
    layers: &[ArrayView<A, D>],
    measures: &[Measure],
    options: &Options,
) -> Result<Vec<Scored>> {
    with_run([side(layers), Vec::new()], measures, options, each_measure)
}

/// Scores every one of `layers`, in the rows, against every one of `against`, in the columns.
pub fn score_against<A: Element, B: Element, D: Dimension, E: Dimension>(
    layers: &[ArrayView<A, D>],
    against: &[ArrayView<B, E>],
    measures: &[Measure],
    options: &Options,
) -> Result<Vec<Scored>> {
    if against.is_empty() {
        return Err(Error::input("there are no layers to score against"));
    }
    with_run([side(layers), side(against)], measures, options, each_measure)
}
