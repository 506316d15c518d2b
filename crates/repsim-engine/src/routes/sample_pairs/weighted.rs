//! Resamples as weighted sums over the tiles. Each score is exactly that of the resampled matrices, except where the
//! interval's method leaves out the pairs of a sample with its own copies.
//!
//! A *weighting* gives each sample i a weight wᵢ, which is how often it occurs. It is a resample, or the whole sample
//! with all weights 1. In the formulas, A and B are two layers' matrices, n = Σ wᵢ, and A1 is the vector of A's row
//! sums.

use ndarray::{Array1, ArrayView1};
use repsim_core::backend::{StackedTile, Weights};
use repsim_core::{Backend, Result, Slots};
use serde::{Deserialize, Serialize};

use super::cancellation::{self, Cancelled, Terms};
use super::measure::{Centring, Description, InnerProducts, SamplePairMeasure};
use super::moments::once_by_slot;
use crate::plan::Plan;
use crate::prepare::Context;
use crate::prepare::sweep::Sweep;
use crate::request::IntervalMethod;
use crate::routes::Resamples;
use crate::routes::replicates::PairCounts;
use crate::routes::scorable::Scorable;

/// The most sums of one resample: a product for each slot, and a total for each layer.
pub fn terms_per_resample(plan: &Plan) -> usize {
    plan.shape.symmetric_slots().count() + plan.shape.layers()
}

/// The memory of one resample's weights and sums.
pub fn bytes_per_resample(plan: &Plan) -> usize {
    /// A tile's sums, the running sums, their bookmark and the scores.
    const COPIES: usize = 4;
    plan.shape.samples * size_of::<f32>() + COPIES * terms_per_resample(plan) * size_of::<f64>()
}

/// The memory of one resample's row sums.
pub fn margin_bytes_per_resample(plan: &Plan) -> usize {
    /// The running sums and their bookmark.
    const COPIES: usize = 2;
    COPIES * plan.shape.layers() * plan.shape.samples * size_of::<f64>()
}

/// How a resample's matrices are centred.
#[derive(Clone, Copy, PartialEq)]
enum Recentring {
    /// They keep the centring of the whole sample.
    None,
    /// By the weighted mean of their entries.
    ByMean,
    /// By their weighted row means: double centring or U-centring.
    ByRows,
}

impl Recentring {
    fn of(measure: &dyn SamplePairMeasure, resamples: &Resamples) -> Self {
        match measure.centring() {
            Centring::U if resamples.method == IntervalMethod::DistinctPairs => Self::None,
            Centring::Mean | Centring::AlreadyCentred => Self::ByMean,
            Centring::U | Centring::Double => Self::ByRows,
        }
    }
}

/// Whether the resamples keep the centring of the whole sample, and are not centred anew.
pub fn keeps_centring(measure: &dyn SamplePairMeasure, resamples: &Resamples) -> bool {
    Recentring::of(measure, resamples) == Recentring::None
}

/// The sums over the tiles so far, for each of several weightings w of the samples.
#[derive(Serialize, Deserialize)]
struct WeightedSums {
    /// For each weighting, Σ wᵢwⱼAᵢⱼBᵢⱼ over i < j for the matrices in each slot, and then, under
    /// [`Recentring::ByMean`], Σ wᵢwⱼAᵢⱼ for each matrix.
    sums: Vec<f64>,
    /// Under [`Recentring::ByRows`], each matrix's Σⱼ wⱼAᵢⱼ over j ≠ i, as weightings × samples.
    row_sums: Vec<Vec<f64>>,
}

impl WeightedSums {
    fn add_tile(
        &mut self,
        backend: &dyn Backend,
        stacked: &StackedTile,
        slots: Slots,
        recentring: Recentring,
        weights: Weights,
    ) -> Result<()> {
        let backend = backend.replicates();
        let needs_totals = recentring == Recentring::ByMean;
        let tile_sums = backend.weighted_sums(stacked, slots, needs_totals, weights)?;
        if self.sums.is_empty() {
            self.sums = tile_sums;
        } else {
            for (sum, term) in self.sums.iter_mut().zip(tile_sums) {
                *sum += term;
            }
        }

        let tile = stacked.tile;
        for (matrix, row_sums) in self.row_sums.iter_mut().enumerate() {
            let tile_margins = backend.weighted_margins(stacked, matrix, weights)?;
            let by_weighting = tile_margins.chunks_exact(tile.rows.len() + tile.cols.len());
            for (row_sums, margins) in row_sums.chunks_exact_mut(weights.samples).zip(by_weighting) {
                // The matrix is symmetric and only i < j is tiled, so a column's sum belongs to its sample's row too.
                let samples = tile.rows.clone().chain(tile.cols.clone());
                for (sample, margin) in samples.zip(margins) {
                    row_sums[sample] += margin;
                }
            }
        }
        Ok(())
    }
}

/// What centring by rows needs of one resampled matrix. Each list has an entry for each sample.
struct WeightedMargins {
    /// The sum of a sample's row in the resampled matrix, diagonal entries included.
    row_sums: Array1<f64>,
    /// `row_sums`, times each sample's weight.
    weighted_row_sums: Array1<f64>,
    /// Each diagonal entry, times how often it occurs in the resampled matrix.
    weighted_diagonal: Array1<f64>,
    /// The sum of all entries of the resampled matrix.
    total: f64,
}

/// The matrices under one weighting of the samples.
struct Weighting<'w> {
    matrices: &'w [Description],
    slots: Slots,
    centring: Centring,
    recentring: Recentring,
    /// This weighting's part of [`WeightedSums::sums`].
    sums: &'w [f64],
    pairs: PairCounts,
    /// The number of samples, copies included.
    samples: f64,
    /// For each matrix, under [`Recentring::ByRows`].
    margins: Vec<WeightedMargins>,
}

impl Weighting<'_> {
    /// The inner product of the centred matrices in the stack's rows a and b.
    fn terms(&self, a: usize, b: usize) -> Terms {
        let product = self.sums[self.slots.slot(a, b)];
        match self.recentring {
            Recentring::None => Terms {
                uncentred: product,
                centring: 0.0,
            },
            Recentring::ByMean => self.terms_by_mean(product, a, b),
            Recentring::ByRows => self.terms_by_rows(product, a, b),
        }
    }

    /// Σ AᵢⱼBᵢⱼ − (ΣA)(ΣB)/m, over the resample's m pairs. The pairs of a sample with its copies are in no tile, so
    /// they are added here, each with the entry for a distance of 0.
    fn terms_by_mean(&self, product: f64, a: usize, b: usize) -> Terms {
        let copies = self.pairs.copies;
        let at_zero = |row: usize| self.matrices[row].entry_at_zero_distance();
        let tiled_totals = &self.sums[self.slots.count()..];
        let total = |row: usize| tiled_totals[row] + copies * at_zero(row);
        Terms {
            uncentred: product + copies * at_zero(a) * at_zero(b),
            centring: -total(a) * total(b) / self.pairs.total(),
        }
    }

    /// Σ AᵢⱼBᵢⱼ − 2·(A1)·(B1)/n + (ΣA)(ΣB)/n² for double centring. U-centring divides by n − 2 and (n − 1)(n − 2).
    fn terms_by_rows(&self, product: f64, a: usize, b: usize) -> Terms {
        let n = self.samples;
        let is_double = self.centring == Centring::Double;
        let row_divisor = if is_double { n } else { n - 2.0 };
        let total_divisor = if is_double { n * n } else { (n - 1.0) * (n - 2.0) };

        let diagonal_product = self.margins[a].weighted_diagonal.dot(&self.matrices[b].diagonal);
        let row_sum_product = self.margins[a].weighted_row_sums.dot(&self.margins[b].row_sums);
        let total_product = self.margins[a].total * self.margins[b].total;
        Terms {
            // `product` covers only i < j, which is half of the entries off the diagonal.
            uncentred: 2.0 * product + diagonal_product,
            centring: total_product / total_divisor - 2.0 * row_sum_product / row_divisor,
        }
    }
}

/// Each matrix's margins under the weighting with this number. The list is empty unless the recentring is by rows.
fn weighted_margins(
    sums: &WeightedSums,
    matrices: &[Description],
    centring: Centring,
    weighting: usize,
    weights: &Array1<f64>,
) -> Vec<WeightedMargins> {
    // A sample of weight w has w copies, so its diagonal entry occurs w times in each copy's row. U-centring leaves out
    // the entry of a copy with itself, which leaves w − 1.
    let diagonal_counts = if centring == Centring::Double {
        weights.clone()
    } else {
        weights - 1.0
    };
    let margins_of = |(matrix, row_sums): (&Description, &Vec<f64>)| {
        let off_diagonal = ArrayView1::from(&row_sums[weighting * weights.len()..][..weights.len()]);
        let row_sums = &diagonal_counts * &matrix.diagonal + off_diagonal;
        WeightedMargins {
            weighted_row_sums: weights * &row_sums,
            weighted_diagonal: weights * &diagonal_counts * &matrix.diagonal,
            total: row_sums.dot(weights),
            row_sums,
        }
    };
    matrices.iter().zip(&sums.row_sums).map(margins_of).collect()
}

fn sum_over_tiles(
    sweep: &mut Sweep,
    name: &str,
    slots: Slots,
    recentring: Recentring,
    weights: Weights,
) -> Result<WeightedSums> {
    let backend = sweep.context.backend;
    let matrices_with_row_sums = if recentring == Recentring::ByRows {
        slots.layers()
    } else {
        0
    };
    let sums = WeightedSums {
        sums: Vec::new(),
        row_sums: (0..matrices_with_row_sums)
            .map(|_| vec![0.0; weights.counts.len()])
            .collect(),
    };
    if slots.layers() == 0 {
        return Ok(sums);
    }
    sweep.fold(name, sums, |sums, stacked| {
        sums.add_tile(backend, stacked, slots, recentring, weights)
    })
}

pub struct ResampleScores {
    /// Resamples × slots.
    pub scores: Vec<f64>,
    /// The layers that lost too many digits, each with its resample. Their scores must be [found
    /// again](super::stand_ins).
    pub cancelled: Vec<Cancelled>,
}

/// Scores a unit's resamples in one pass over the tiles.
pub fn scores(
    sweep: &mut Sweep,
    matrices: &Scorable<Description>,
    measure: &dyn SamplePairMeasure,
    resamples: &Resamples,
) -> Result<ResampleScores> {
    let context = sweep.context;
    let plan = context.plan;
    let samples = plan.shape.samples;
    let slots = matrices.slots(&plan.shape);
    let centring = measure.centring();
    let recentring = Recentring::of(measure, resamples);
    // Only ranks come centred. They get here only in a jackknife that keeps the whole sample's ranks.
    let is_ranked = centring == Centring::AlreadyCentred;
    let may_cancel = !is_ranked && recentring != Recentring::None;
    let resample_count = resamples.weights.len() / samples;

    // The whole sample goes before the resamples, as weighting 0, if the variance of its ranks is needed, or a
    // reference to judge cancellation by.
    let needs_whole_sample =
        is_ranked || (may_cancel && !cancellation::covers_all_pairs(resamples.method, resample_count));
    let first_resample = usize::from(needs_whole_sample);
    let whole_sample = if needs_whole_sample {
        vec![1.0; samples]
    } else {
        Vec::new()
    };
    let counts = [whole_sample.as_slice(), &resamples.weights].concat();
    let weights = Weights {
        counts: &counts,
        samples,
    };
    let weighted = sum_over_tiles(sweep, &resamples.name, slots, recentring, weights)?;
    let has_no_matrix = weighted.sums.is_empty();
    if has_no_matrix {
        let scores = vec![f64::NAN; resample_count * plan.shape.symmetric_slots().count()];
        return Ok(ResampleScores {
            scores,
            cancelled: Vec::new(),
        });
    }

    // For ranks, `weighted.sums` starts with the whole sample's.
    let rank_variance = |row: usize| weighted.sums[slots.slot(row, row)] / plan.shape.sample_pairs() as f64;
    let sums_per_weighting = weighted.sums.len() / weights.resamples();
    let mut scores = Vec::new();
    let mut mean_squares_by_row = vec![Vec::new(); matrices.rows.len()];
    for (index, sample_counts) in counts.chunks_exact(samples).enumerate() {
        let sample_weights = ArrayView1::from(sample_counts).mapv(f64::from);
        let weighting = Weighting {
            matrices: &matrices.rows,
            slots,
            centring,
            recentring,
            sums: &weighted.sums[index * sums_per_weighting..][..sums_per_weighting],
            pairs: resamples.pair_counts(sample_counts),
            samples: sample_weights.sum(),
            margins: weighted_margins(&weighted, &matrices.rows, centring, index, &sample_weights),
        };
        let pairs = weighting.pairs.total();

        let mut squared_norms = Vec::new();
        for (row, mean_squares) in mean_squares_by_row.iter_mut().enumerate() {
            let with_itself = weighting.terms(row, row);
            squared_norms.push(with_itself.squared_norm(plan.request.precision));
            mean_squares.push(with_itself.per_pair(pairs));
        }
        if index < first_resample {
            continue;
        }
        scores.extend(once_by_slot(plan, &matrices.row_of_layer, |a, b| {
            let mut products = InnerProducts {
                ab: weighting.terms(a, b).centred(),
                aa: squared_norms[a],
                bb: squared_norms[b],
                pairs,
            };
            if is_ranked {
                // The resample keeps its own cosine, but takes the variances of the whole sample's ranks.
                products = products.with_norms(rank_variance(a), rank_variance(b));
            }
            measure.score(products)
        }));
    }

    let mut cancelled = Vec::new();
    if may_cancel {
        for (&layer, mean_squares) in matrices.layer_of_row.iter().zip(&mean_squares_by_row) {
            let in_layer = cancelled_resamples(context, measure, resamples, layer, mean_squares);
            cancelled.extend(in_layer.into_iter().map(|resample| Cancelled { resample, layer }));
        }
    }
    Ok(ResampleScores { scores, cancelled })
}

/// The resamples in which a layer keeps too few digits. `mean_squares` may start with that of the whole sample.
fn cancelled_resamples(
    context: &Context,
    measure: &dyn SamplePairMeasure,
    resamples: &Resamples,
    layer: usize,
    mean_squares: &[Terms],
) -> Vec<usize> {
    /// With fewer distinct samples, centring truly leaves nothing.
    const FEWEST_SAMPLES: usize = 3;

    // If a layer's distances are nearly equal, centring leaves little in any resample, and how little is chance.
    // Replacing outliers would not help.
    if context.surveyed(layer).is_equidistant(measure.norm()) {
        return Vec::new();
    }
    let samples = context.plan.shape.samples;
    let resample_count = resamples.weights.len() / samples;
    let first_resample = mean_squares.len() - resample_count;
    let has_enough_samples = |resample: &usize| {
        let weights = &resamples.weights[resample * samples..][..samples];
        weights.iter().filter(|&&weight| weight > 0.0).count() >= FEWEST_SAMPLES
    };
    cancellation::cancelled(mean_squares, context.plan.request.precision)
        .filter_map(|weighting| weighting.checked_sub(first_resample))
        .filter(has_enough_samples)
        .collect()
}
