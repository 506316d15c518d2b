//! Every measure as its textbook has it: f64, one pair at a time, whole matrices in memory.
//!
//! It shares only types with the engine and the back ends, which makes it an independent check. It does
//! not guard against overflow, and gives NaN where a score is undefined.

mod angular_shape;
mod cka;
mod cka_rbf;
mod cknna;
mod cycle_knn;
mod distance_correlation;
mod jaccard_knn;
pub mod matrix;
mod mutual_knn;
mod pearson;
mod procrustes;
mod rank_similarity;
mod rdm;
mod ridge;
mod second_order_cosine;
mod soft_match;
mod spearman;
mod svcca;
mod svd;

use ndarray::{Array2, ArrayView2, Axis};
use repsim_core::{Measure, Method};

pub use procrustes::procrustes;
pub use ridge::per_target;

/// Two layers that have the same samples in their rows, and how to score them.
#[derive(Clone)]
pub struct Pair<'a> {
    /// The measure.
    pub measure: Measure,
    /// Both layers.
    pub layers: [ArrayView2<'a, f64>; 2],
    /// The samples to score, which may repeat. A bandwidth is still that of all of them.
    pub rows: Vec<usize>,
    /// Whether to leave out the pairs that two copies of one row make. Debiased CKA then keeps the centring
    /// of all the samples.
    pub distinct_pairs: bool,
    /// Of `cka-rbf`.
    pub bandwidth: f64,
    /// Of the measures of neighbours.
    pub neighbors: usize,
    /// For `ridge`, each sample's fold.
    pub folds: Vec<usize>,
    /// For `ridge`, the one fold that is scored, if the others are only trained on.
    pub test_fold: Option<usize>,
    /// For `ridge`, each sample's group, if the choice of a penalty leaves out whole groups.
    pub groups: Option<Vec<usize>>,
}

impl<'a> Pair<'a> {
    /// All the samples, with the default options.
    pub fn new<'x: 'a, 'y: 'a>(measure: Measure, x: ArrayView2<'x, f64>, y: ArrayView2<'y, f64>) -> Self {
        let layers = [x.reborrow(), y.reborrow()];
        let rows = Vec::from_iter(0..x.nrows());
        Self {
            folds: rows.iter().map(|row| row % 5).collect(),
            test_fold: None,
            groups: None,
            measure,
            layers,
            rows,
            distinct_pairs: false,
            bandwidth: 1.0,
            neighbors: 10,
        }
    }

    /// Its score.
    pub fn score(&self) -> f64 {
        macro_rules! dispatch {
            (
                measures { $($(#[$_doc:meta])* $measure:ident in $file:ident: $_about:expr,)* }
                rsa_methods { $($(#[$_text:meta])* $method:ident in $rsa:ident: $_entry:expr,)* }
            ) => {
                match self.measure {
                    $(Measure::$measure => $file::score(self),)*
                    $(Measure::Rsa(metric, Method::$method) => $rsa::score(self, metric),)*
                    _ => f64::NAN,
                }
            };
        }
        repsim_core::list_of_measures!(dispatch)
    }

    /// The layers' chosen rows.
    fn chosen(&self) -> [Array2<f64>; 2] {
        self.layers.map(|layer| layer.select(Axis(0), &self.rows))
    }

    /// The entries of a matrix of all samples at the chosen pairs i < j.
    fn at_pairs(&self, matrix: &Array2<f64>) -> Vec<f64> {
        let pairs =
            (0..self.rows.len()).flat_map(|p| self.rows[p + 1..].iter().map(move |&j| (self.rows[p], j)));
        pairs
            .filter(|(i, j)| i != j || !self.distinct_pairs)
            .map(|pair| matrix[pair])
            .collect()
    }
}

/// The score of two layers, with the default options.
pub fn score(measure: Measure, x: ArrayView2<f64>, y: ArrayView2<f64>) -> f64 {
    Pair::new(measure, x, y).score()
}

fn centre_columns(x: ArrayView2<f64>) -> Array2<f64> {
    // Without the first step, a constant column would keep the rounding error of its mean.
    let x = &x - &x.row(0);
    &x - x.sum_axis(Axis(0)) / x.nrows() as f64
}

fn double_centre(matrix: Array2<f64>) -> Array2<f64> {
    centre_columns(centre_columns(matrix.view()).t())
}

fn cosine<'a>(a: impl IntoIterator<Item = &'a f64>, b: impl IntoIterator<Item = &'a f64>) -> f64 {
    let (ab, aa, bb) = a
        .into_iter()
        .zip(b)
        .fold((0.0, 0.0, 0.0), |(ab, aa, bb), (a, b)| {
            (ab + a * b, aa + a * a, bb + b * b)
        });
    ab / (f64::sqrt(aa) * f64::sqrt(bb))
}
