//! Plain functions that score arrays. They give their warnings to [`Options::on_event`].

use ndarray::{ArrayView, Dimension};

use crate::{Activations, Element, Error, Measure, Options, Result, Run, Score, Scored, Zoo};

/// The model name of a layer that belongs to no model.
const NO_MODEL: &str = "";

/// A zoo whose layers are named `layer 0`, `layer 1` and so on. The numbers go on from `layers` into `against`.
/// If `against` is empty, `layers` are scored against each other.
pub(crate) fn zoo_of_arrays<'a>(
    layers: Vec<Activations<'a>>,
    against: Vec<Activations<'a>>,
) -> Result<Zoo<'a>> {
    let first_against = layers.len();
    let array_count = layers.len() + against.len();

    let mut builder = Zoo::builder();
    for (index, array) in layers.into_iter().enumerate() {
        builder = builder.array(NO_MODEL, format!("layer {index}"), array);
    }
    for (index, array) in (first_against..).zip(against) {
        builder = builder.against_array(NO_MODEL, format!("layer {index}"), array);
    }

    let zoo = builder.open()?;
    // Opening splits a stack of layers or RDMs, and the scores would then not line up with the given arrays.
    let layer_count = zoo.dataset.entries.len();
    if layer_count != array_count {
        return Err(Error::input(
            "each array must be one layer or one RDM; give a stack of them to `Zoo::builder`",
        ));
    }
    Ok(zoo)
}

/// The matrix of each distinct measure, in order.
fn score_zoo(zoo: &Zoo, measures: &[Measure], options: &Options) -> Result<Vec<Scored>> {
    let results = Run::new(zoo)
        .measures(measures.iter().copied())
        .options(options.clone())
        .hash_layers(false)
        .score()?;
    results
        .measures()
        .iter()
        .map(|&measure| results.scores(measure))
        .collect()
}

fn as_activations<'a, A: Element, D: Dimension>(layers: &'a [ArrayView<A, D>]) -> Vec<Activations<'a>> {
    layers.iter().map(|layer| layer.view().into()).collect()
}

/// Scores one pair of layers. A score that is undefined is NaN, with its reason.
///
/// The arrays are taken as they are. For precomputed RDMs, declared axes, groups of samples or another option of
/// reading, give them to [`Zoo::builder`], as the example of [`ZooBuilder::rdm`](crate::ZooBuilder::rdm) does.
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
    if options.request(&[measure]).measures.len() > 1 {
        return Err(Error::input(
            "`compare` gives one score, and ⟦neighbors⟧ asks for several; use `score_against`",
        ));
    }
    let scores = score_against(&[x], &[y], &[measure], options)?;
    scores[0]
        .get(0, 0)
        .ok_or_else(|| Error::failure("a pair has no score"))
}

/// Scores every layer against every other. There is one result for each distinct measure, in order. With several
/// [`neighbors`](Options::neighbors), a measure of neighbours has one for each k.
///
/// ```
/// use repsim::ndarray::Array2;
/// use repsim::{Measure, Options, Undefined};
///
/// let x = Array2::from_shape_fn((50, 6), |(i, j)| ((i * i + 7 * j * i) % 31) as f32);
/// let y = x.mapv(f32::sqrt);
/// let dead = Array2::zeros((50, 3));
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
    let against = Vec::new();
    let zoo = zoo_of_arrays(as_activations(layers), against)?;
    score_zoo(&zoo, measures, options)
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
    let zoo = zoo_of_arrays(as_activations(layers), as_activations(against))?;
    score_zoo(&zoo, measures, options)
}
