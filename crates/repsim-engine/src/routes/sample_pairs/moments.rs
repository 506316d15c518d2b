//! Inner products of centred matrices, from sums over their entries as they were tiled. In the formulas, A and B are
//! two layers' n × n matrices over the n samples, 1 is a vector of ones, and H = I − 11ᵀ/n centres. X and Y are the two
//! layers' centred activations, and ‖·‖ is the Frobenius norm.

use ndarray::{ArcArray1, ArrayView1, Axis, s};
use rayon::prelude::*;
use repsim_core::{Slots, Undefined};

use super::measure::{Centring, Description, InnerProducts, SamplePairMeasure};
use crate::plan::Plan;
use crate::prepare::layer_matrix::Entries;
use crate::routes::scorable::{RowOfLayer, Scorable};
use crate::routes::{Partial, Sum, Values, tie_tolerance};

/// All that centring needs of one matrix.
#[derive(Clone)]
pub struct Margins {
    diagonal: ArcArray1<f64>,
    /// Each row's sum, diagonal included.
    row_sums: ArcArray1<f64>,
    /// The sum of `row_sums`.
    total: f64,
    mean_off_diagonal: f64,
}

/// The memory of one matrix's [`Margins`], and of the offsets and the diagonal in its description.
pub fn margin_bytes(plan: &Plan) -> usize {
    const LISTS: usize = 4;
    LISTS * plan.shape.samples * size_of::<f64>()
}

impl Margins {
    /// For a matrix whose entries off the diagonal sum to 0 along each row.
    pub fn of_diagonal(diagonal: &ArcArray1<f64>) -> Self {
        Self {
            diagonal: diagonal.clone(),
            row_sums: diagonal.clone(),
            total: diagonal.sum(),
            mean_off_diagonal: 0.0,
        }
    }

    /// The inner product of two double-centred matrices, less the products of their entries off the diagonal.
    pub fn double_centring_terms(&self, other: &Self, samples: usize) -> f64 {
        let mean_product = 0.0;
        Centring::Double.inner(samples, mean_product, self, other)
    }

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
    /// The inner product of two centred matrices, from their margins and the mean product of their entries off the diagonal.
    pub fn inner(self, samples: usize, mean_product: f64, a: &Margins, b: &Margins) -> f64 {
        let entries = (samples * (samples - 1)) as f64;
        let n = samples as f64;
        match self {
            Self::Double => {
                // tr(HAHB) = Σ AᵢⱼBᵢⱼ − (2/n)·(A1)·(B1) + (ΣA)(ΣB)/n².
                let uncentred = entries * mean_product + a.diagonal.dot(&b.diagonal);
                uncentred - 2.0 / n * a.row_sums.dot(&b.row_sums) + a.total * b.total / (n * n)
            }
            Self::U => entries * mean_product,
            Self::Done => mean_product,
            Self::Mean => entries * (mean_product - a.mean_off_diagonal * b.mean_off_diagonal),
        }
    }

    /// Why a centred matrix with this squared norm has no score, if it has none.
    fn fault(self, samples: usize, description: &Description, squared_norm: f64) -> Option<Undefined> {
        let is_only_rounding = squared_norm <= (samples * (samples - 1)) as f64 * description.floor;
        description.fault.or(match self {
            Self::U if is_only_rounding => Some(Undefined::ZeroHsic),
            Self::Mean if is_only_rounding => Some(Undefined::ConstantRdm),
            _ => None,
        })
    }
}

/// The sums over all tiles of one family's stack.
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
        let slots = matrices.slots(&plan.shape);
        let mut margins: Vec<Margins> = matrices
            .rows
            .iter()
            .map(|matrix| Margins::of_diagonal(&matrix.diagonal))
            .collect();

        // Only the shortcut through feature space gives a value for each slot, which is ‖XᵀY‖².
        let feature_norms = total.values(Values::Slots);
        if !feature_norms.is_empty() {
            let layer_slots = plan.shape.symmetric_slots();
            let mean_product = |(a, b): (usize, usize)| {
                let norm =
                    feature_norms[layer_slots.slot(matrices.layer_of_row[a], matrices.layer_of_row[b])];
                mean_product_from_norm(
                    norm,
                    [&matrices.rows[a], &matrices.rows[b]],
                    [&margins[a], &margins[b]],
                )
            };
            let mean_products = slots.pairs().map(mean_product).collect();
            return Self {
                slots,
                mean_products,
                margins,
            };
        }

        // The rows' means follow the products, if a measure has asked for them.
        let mut mean_products = total.sum(Sum::Means { family });
        let means = mean_products.split_off(slots.count());
        for (margins, mean) in margins.iter_mut().zip(means) {
            margins.mean_off_diagonal = mean;
        }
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

    fn mean_product(&self, a: usize, b: usize) -> f64 {
        self.mean_products[self.slots.slot(a, b)]
    }
}

/// Adds the entries off the diagonal to the row sums of kernels, from the row means that the tiles gave.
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

/// The mean product of two Gram matrices' entries off the diagonal, from ‖XᵀY‖² of the centred layers.
pub fn mean_product_from_norm(
    norm: f64,
    [x, y]: [&Description; 2],
    [x_margins, y_margins]: [&Margins; 2],
) -> f64 {
    let samples = x.diagonal.len();
    let from_margins = x_margins.double_centring_terms(y_margins, samples);
    (norm * x.gain() * y.gain() - from_margins) / (samples * (samples - 1)) as f64
}

/// A table of replicates × slots of layers. `score` gets a replicate's number and the stack's rows for a pair. A pair
/// in which a layer has no row gets NaN.
pub fn by_slot(
    plan: &Plan,
    row_of_layer: &[RowOfLayer],
    replicates: usize,
    score: impl Fn(usize, usize, usize) -> f64 + Sync,
) -> Vec<f64> {
    const CELLS_PER_TASK: usize = 64;

    let slots = plan.shape.symmetric_slots();
    let score_cell = |cell: usize| {
        let (a, b) = slots.pair(cell % slots.count());
        match (row_of_layer[a], row_of_layer[b]) {
            (Ok(row_a), Ok(row_b)) if slots.is_scored((a, b)) => score(cell / slots.count(), row_a, row_b),
            _ => f64::NAN,
        }
    };
    (0..replicates * slots.count())
        .into_par_iter()
        .with_min_len(CELLS_PER_TASK)
        .map(score_cell)
        .collect()
}

/// Like [`by_slot`], for a single score in each slot. `score` gets the stack's rows for a pair.
pub fn once_by_slot(
    plan: &Plan,
    row_of_layer: &[RowOfLayer],
    score: impl Fn(usize, usize) -> f64 + Sync,
) -> Vec<f64> {
    by_slot(plan, row_of_layer, 1, |_, a, b| score(a, b))
}

/// One measure, once its stack's sums are known.
pub struct CentredMeasure<'a> {
    plan: &'a Plan,
    measure: &'a dyn SamplePairMeasure,
    moments: &'a Moments,
    /// The squared norm of the centred matrix in each row of the stack.
    squared_norms: Vec<f64>,
    /// A layer also loses its row here if centring leaves nothing of its matrix.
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
        let row_of_layer =
            matrices.rows_without(|row| centring.fault(samples, &matrices.rows[row], squared_norms[row]));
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
            self.score(a, b, self.least_tying_product(a, b), &self.moments.margins[b])
        })
    }

    /// The observed mean product of two rows, less what rounding can account for.
    fn least_tying_product(&self, a: usize, b: usize) -> f64 {
        /// The margins' products are summed in f64, whatever the precision.
        const MARGIN_ROUNDING: f64 = 1e-12;

        let moments = self.moments;
        let observed = moments.mean_product(a, b);
        let norms = (moments.mean_product(a, a) * moments.mean_product(b, b))
            .abs()
            .sqrt();
        let centred_norms = (self.squared_norms[a] * self.squared_norms[b]).sqrt();
        let of_margins = MARGIN_ROUNDING * centred_norms / (2 * self.plan.shape.sample_pairs()) as f64;
        observed - tie_tolerance(self.plan, observed, norms) - of_margins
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
