//! Inner products of centred matrices, from sums over their entries as they were tiled. In the formulas, A and B are
//! two layers' n × n matrices over the n samples, 1 is a vector of ones, and H = I − 11ᵀ/n centres. X and Y are the two
//! layers' centred activations, and ‖·‖ is the Frobenius norm.
//!
//! The *mean product* of A and B is the mean of AᵢⱼBᵢⱼ over the entries off the diagonal, which is what the tiles give.
//! Each matrix is a row of a stack, and the arguments `a` and `b` are the numbers of two such rows.

use ndarray::{ArcArray1, ArrayView1, Axis, s};
use rayon::prelude::*;
use repsim_core::{Slots, Undefined};

use super::measure::{Centring, Description, InnerProducts, SamplePairMeasure};
use crate::plan::Plan;
use crate::prepare::layer_matrix::Entries;
use crate::routes::scorable::{RowOfLayer, Scorable};
use crate::routes::{Partial, Sum, Values, tie_tolerance};

/// All that centring needs of one matrix: its diagonal and its sums.
#[derive(Clone)]
pub struct Margins {
    diagonal: ArcArray1<f64>,
    /// A1: the sum of each of the matrix's rows, diagonal included.
    row_sums: ArcArray1<f64>,
    /// The sum of `row_sums`.
    total: f64,
    /// Only [`Centring::Mean`] uses it, and it is left at 0 if no measure has that centring.
    mean_off_diagonal: f64,
}

/// The memory of one matrix's [`Margins`], and of the offsets and the diagonal in its description.
pub fn margin_bytes(plan: &Plan) -> usize {
    const LISTS_OF_SAMPLES: usize = 4;
    LISTS_OF_SAMPLES * plan.shape.samples * size_of::<f64>()
}

impl Margins {
    /// The margins of the diagonal alone. They are those of the whole matrix if its other entries sum to 0 along each
    /// row, as those of a U-centred Gram matrix do.
    pub fn of_diagonal(diagonal: &ArcArray1<f64>) -> Self {
        Self {
            diagonal: diagonal.clone(),
            row_sums: diagonal.clone(),
            total: diagonal.sum(),
            mean_off_diagonal: 0.0,
        }
    }

    /// The terms of tr(HAHB) that come from the margins: all but Σ AᵢⱼBᵢⱼ over i ≠ j.
    pub fn double_centring_terms(&self, other: &Self, samples: usize) -> f64 {
        let mean_product = 0.0;
        Centring::Double.inner(samples, mean_product, self, other)
    }

    /// The margins of the matrix whose sample i is this one's `order[i]`.
    pub fn shuffled(&self, order: &[usize]) -> Self {
        // Under `Centring::Mean`, `diagonal` and `row_sums` may be empty, and there is then nothing to permute.
        let order = if self.diagonal.is_empty() { &[] } else { order };
        Self {
            diagonal: self.diagonal.select(Axis(0), order).into(),
            row_sums: self.row_sums.select(Axis(0), order).into(),
            ..*self
        }
    }
}

impl Centring {
    /// The inner product of two centred matrices, from their margins and their mean product.
    pub fn inner(self, samples: usize, mean_product: f64, a: &Margins, b: &Margins) -> f64 {
        let off_diagonal_entries = (samples * (samples - 1)) as f64;
        let n = samples as f64;
        match self {
            Self::Double => {
                // tr(HAHB) = Σ AᵢⱼBᵢⱼ − (2/n)·(A1)·(B1) + (ΣA)(ΣB)/n².
                let uncentred = off_diagonal_entries * mean_product + a.diagonal.dot(&b.diagonal);
                uncentred - 2.0 / n * a.row_sums.dot(&b.row_sums) + a.total * b.total / (n * n)
            }
            Self::U => off_diagonal_entries * mean_product,
            // Ranks come centred. Their measures take the mean and not the sum, to compare it with the ranks' variance.
            Self::AlreadyCentred => mean_product,
            Self::Mean => off_diagonal_entries * (mean_product - a.mean_off_diagonal * b.mean_off_diagonal),
        }
    }

    /// Why a centred matrix with this squared norm has no score, if it has none.
    fn fault(self, samples: usize, description: &Description, squared_norm: f64) -> Option<Undefined> {
        let squared_norm_of_rounding = (samples * (samples - 1)) as f64 * description.noise_floor;
        let is_only_rounding = squared_norm <= squared_norm_of_rounding;
        description.fault.or(match self {
            Self::U if is_only_rounding => Some(Undefined::ZeroHsic),
            Self::Mean if is_only_rounding => Some(Undefined::ConstantRdm),
            _ => None,
        })
    }
}

/// What the units have found of one family's matrices, before any centring.
pub struct Moments {
    slots: Slots,
    /// For the pair of rows in each slot, the mean product of their entries.
    mean_products: Vec<f64>,
    /// The margins of the matrix in each row of the stack.
    pub margins: Vec<Margins>,
}

impl Moments {
    /// `total` is the sum of all the group's units.
    pub fn new(plan: &Plan, matrices: &Scorable<Description>, total: &Partial, family: usize) -> Self {
        // On this route, only the units in feature space fill this list.
        let squared_cross_norms = total.values(Values::Slots);
        if squared_cross_norms.is_empty() {
            Self::from_tiles(plan, matrices, total, family)
        } else {
            Self::from_feature_space(plan, matrices, &squared_cross_norms)
        }
    }

    fn from_tiles(plan: &Plan, matrices: &Scorable<Description>, total: &Partial, family: usize) -> Self {
        let slots = matrices.slots(&plan.shape);
        let mut margins = margins_of_diagonals(matrices);

        // One list has the mean product of each slot and then, under `Centring::Mean`, the mean entry of each matrix.
        let mut mean_products = total.sum(Sum::Means { family });
        let mean_entries = mean_products.split_off(slots.count());
        for (margins, mean_entry) in margins.iter_mut().zip(mean_entries) {
            margins.mean_off_diagonal = mean_entry;
        }

        // A Gram matrix is tiled U-centred, so its diagonal gives its row sums. A kernel is only roughly centred, so
        // its other entries add to them. Distances and ranks need no row sums.
        let are_kernels = matrices
            .rows
            .first()
            .is_some_and(|matrix| matches!(matrix.entries, Entries::Kernel { .. }));
        if are_kernels {
            add_row_sums(plan, total, family, &mut margins);
        }
        Self {
            slots,
            mean_products,
            margins,
        }
    }

    /// For Gram matrices. `squared_cross_norms` has ‖XᵀY‖² for each slot of all layers, whether or not they have a row.
    fn from_feature_space(
        plan: &Plan,
        matrices: &Scorable<Description>,
        squared_cross_norms: &[f64],
    ) -> Self {
        let slots = matrices.slots(&plan.shape);
        let layer_slots = plan.shape.symmetric_slots();
        let margins = margins_of_diagonals(matrices);
        let mean_product = |(a, b): (usize, usize)| {
            let layer_slot = layer_slots.slot(matrices.layer_of_row[a], matrices.layer_of_row[b]);
            mean_product_from_features(
                squared_cross_norms[layer_slot],
                [&matrices.rows[a], &matrices.rows[b]],
                [&margins[a], &margins[b]],
            )
        };
        Self {
            slots,
            mean_products: slots.pairs().map(mean_product).collect(),
            margins,
        }
    }

    fn mean_product(&self, a: usize, b: usize) -> f64 {
        self.mean_products[self.slots.slot(a, b)]
    }
}

fn margins_of_diagonals(matrices: &Scorable<Description>) -> Vec<Margins> {
    let of_diagonal = |matrix: &Description| Margins::of_diagonal(&matrix.diagonal);
    matrices.rows.iter().map(of_diagonal).collect()
}

/// Adds the entries off the diagonal to the row sums of kernels. The units have stored those sums divided by n, in one
/// list for every `plan.tile` samples.
fn add_row_sums(plan: &Plan, total: &Partial, family: usize, margins: &mut [Margins]) {
    let samples = plan.shape.samples;
    for first_sample in (0..samples).step_by(plan.tile) {
        let end = samples.min(first_sample + plan.tile);
        let row_means = total.sum(Sum::Margins { family, first_sample });
        for (margins, row_means) in margins.iter_mut().zip(row_means.chunks_exact(end - first_sample)) {
            let mut row_sums = margins.row_sums.slice_mut(s![first_sample..end]);
            row_sums.scaled_add(samples as f64, &ArrayView1::from(row_means));
        }
    }
    for margins in margins {
        margins.total = margins.row_sums.sum();
    }
}

/// The mean product of two Gram matrices, from `squared_cross_norm` = ‖XᵀY‖².
pub fn mean_product_from_features(
    squared_cross_norm: f64,
    [x, y]: [&Description; 2],
    [x_margins, y_margins]: [&Margins; 2],
) -> f64 {
    let samples = x.diagonal.len();
    // A is built from XXᵀ times a constant, its gain, and B likewise from YYᵀ. So this is tr(HAHB).
    let centred_inner = squared_cross_norm * x.gain() * y.gain();
    let from_margins = x_margins.double_centring_terms(y_margins, samples);
    (centred_inner - from_margins) / (samples * (samples - 1)) as f64
}

/// Fills a table of replicates × slots of layers with `score(replicate, a, b)`. A pair gets NaN if one of its layers
/// has no row in the stack, or if it is not part of the result.
pub fn by_slot(
    plan: &Plan,
    row_of_layer: &[RowOfLayer],
    replicates: usize,
    score: impl Fn(usize, usize, usize) -> f64 + Sync,
) -> Vec<f64> {
    const CELLS_PER_TASK: usize = 64;

    let slots = plan.shape.symmetric_slots();
    let score_cell = |cell: usize| {
        let replicate = cell / slots.count();
        let (first_layer, second_layer) = slots.pair(cell % slots.count());
        match (row_of_layer[first_layer], row_of_layer[second_layer]) {
            (Ok(a), Ok(b)) if slots.is_scored((first_layer, second_layer)) => score(replicate, a, b),
            _ => f64::NAN,
        }
    };
    (0..replicates * slots.count())
        .into_par_iter()
        .with_min_len(CELLS_PER_TASK)
        .map(score_cell)
        .collect()
}

/// Like [`by_slot`], with a single `score(a, b)` in each slot.
pub fn once_by_slot(
    plan: &Plan,
    row_of_layer: &[RowOfLayer],
    score: impl Fn(usize, usize) -> f64 + Sync,
) -> Vec<f64> {
    by_slot(plan, row_of_layer, 1, |_, a, b| score(a, b))
}

/// Gives one measure's scores, by applying its centring to its family's [`Moments`].
pub struct CentredMeasure<'a> {
    plan: &'a Plan,
    measure: &'a dyn SamplePairMeasure,
    moments: &'a Moments,
    /// The squared norm of the centred matrix in each row of the stack.
    squared_norms: Vec<f64>,
    /// Each layer's row in the stack, or why it has no score. The reason may now be that centring leaves only rounding.
    pub row_of_layer: Vec<RowOfLayer>,
}

impl<'a> CentredMeasure<'a> {
    pub fn new(
        plan: &'a Plan,
        measure: &'a dyn SamplePairMeasure,
        matrices: &Scorable<Description>,
        moments: &'a Moments,
    ) -> Self {
        let centring = measure.centring();
        let samples = plan.shape.samples;
        let squared_norm =
            |(row, margins)| centring.inner(samples, moments.mean_product(row, row), margins, margins);
        let squared_norms: Vec<f64> = moments.margins.iter().enumerate().map(squared_norm).collect();
        let row_of_layer = matrices
            .row_of_layer_unless(|row| centring.fault(samples, &matrices.rows[row], squared_norms[row]));
        Self {
            plan,
            measure,
            moments,
            squared_norms,
            row_of_layer,
        }
    }

    /// The score of rows a and b, from their mean product and the margins of b, which may be shuffled.
    pub fn score(&self, a: usize, b: usize, mean_product: f64, margins_of_b: &Margins) -> f64 {
        let shape = &self.plan.shape;
        let centring = self.measure.centring();
        self.measure.score(InnerProducts {
            ab: centring.inner(
                shape.samples,
                mean_product,
                &self.moments.margins[a],
                margins_of_b,
            ),
            aa: self.squared_norms[a],
            bb: self.squared_norms[b],
            pairs: shape.sample_pairs() as f64,
        })
    }

    /// The observed score in each slot.
    pub fn observed(&self) -> Vec<f64> {
        once_by_slot(self.plan, &self.row_of_layer, |a, b| {
            self.score(a, b, self.moments.mean_product(a, b), &self.moments.margins[b])
        })
    }

    /// The score that a shuffle must reach in each slot.
    pub fn null_thresholds(&self) -> Vec<f64> {
        once_by_slot(self.plan, &self.row_of_layer, |a, b| {
            self.score(a, b, self.threshold_product(a, b), &self.moments.margins[b])
        })
    }

    /// The mean product that a shuffle must reach to count as a tie: the observed one, less two allowances for
    /// rounding.
    fn threshold_product(&self, a: usize, b: usize) -> f64 {
        /// The relative error of the terms that come from the margins. They are summed in f64, whatever the precision.
        const MARGIN_ROUNDING: f64 = 1e-12;

        let moments = self.moments;
        let observed = moments.mean_product(a, b);
        let tiled_norms = (moments.mean_product(a, a) * moments.mean_product(b, b))
            .abs()
            .sqrt();
        let tile_allowance = tie_tolerance(self.plan, observed, tiled_norms);

        // The margins' error is in a sum over the entries, so it is divided by their number to apply to a mean.
        let centred_norms = (self.squared_norms[a] * self.squared_norms[b]).sqrt();
        let off_diagonal_entries = (2 * self.plan.shape.sample_pairs()) as f64;
        let margin_allowance = MARGIN_ROUNDING * centred_norms / off_diagonal_entries;

        observed - tile_allowance - margin_allowance
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, array};

    use super::*;

    #[test]
    fn margins_give_the_inner_product_of_double_centred_matrices() {
        let a = array![[4.0, 1.0, -2.0], [1.0, 3.0, 0.5], [-2.0, 0.5, 7.0]];
        let b = array![[1.0, 2.0, 3.0], [2.0, -1.0, 4.0], [3.0, 4.0, 0.0]];
        let margins = |matrix: &Array2<f64>| Margins {
            diagonal: matrix.diag().to_shared(),
            row_sums: matrix.sum_axis(Axis(1)).into(),
            total: matrix.sum(),
            mean_off_diagonal: 0.0,
        };
        let centring = Array2::<f64>::eye(3) - 1.0 / 3.0;
        let centred = |matrix: &Array2<f64>| centring.dot(matrix).dot(&centring);

        let mean_product = ((&a * &b).sum() - a.diag().dot(&b.diag())) / 6.0;
        let inner = Centring::Double.inner(3, mean_product, &margins(&a), &margins(&b));
        assert!((inner - (centred(&a) * centred(&b)).sum()).abs() < 1e-12);
    }
}
