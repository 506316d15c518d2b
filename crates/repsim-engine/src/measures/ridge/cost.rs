//! The memory, disk space and flops of ridge regression, for the planner.
//!
//! In ridge's [notation](crate::measures::ridge#notation), B is a fold's basis, which has one row for each sample. A
//! *correction* is a square matrix that gives the error of a [group that is left out](super::leave_group_out), and its
//! *order* is its number of rows. The order is 0 if samples come in no groups.

use super::sizes::FoldSizes;
use super::{decompose, leave_group_out, penalties, solve};
use crate::plan::{Needs, Plan};
use crate::prepare::PreparationCost;
use crate::prepare::columns::{SpilledColumns, block_width};
use crate::prepare::factors::product_scratch;
use crate::request::DeviceKind;

/// An allowance for the buffers whose size does not depend on the layer.
const FIXED_BYTES: u64 = 2 << 20;

/// The number of columns of each layer that is a predictor.
fn predictor_features(plan: &Plan) -> impl Iterator<Item = usize> {
    (0..plan.shape.result_rows()).map(|layer| plan.shape.features[layer])
}

pub fn needs(plan: &Plan, sizes: &FoldSizes) -> Needs {
    /// Scratch memory holds at least this many loaded predictors.
    const LOADED_PREDICTORS: u64 = 4;

    // The targets are the standardised columns of the predicted layers.
    let target_needs = SpilledColumns.needs(plan);
    let most_rank = most_rank(plan, sizes);

    // A quarter of the scratch memory goes to the products, so the decomposition itself must fit in three quarters.
    let decomposition_scratch = decomposition_bytes(plan, sizes) * 4 / 3;
    let scratch = decomposition_scratch
        .max(target_needs.scratch)
        .max(solver_scratch(plan, most_rank))
        .max(LOADED_PREDICTORS * loaded_bytes(plan, sizes) as u64);

    let disk = predictor_features(plan).map(|features| disk_bytes(plan, sizes, features));
    let flops = predictor_features(plan).map(|features| decomposition_flops(plan, sizes, features));
    Needs {
        unit: solve::unit_bytes(plan, most_rank, sizes.largest_group) as u64,
        stacks: solve::tile_bytes(plan) as u64,
        scratch,
        disk: target_needs.disk + disk.sum::<usize>() as u64,
        flops: target_needs.flops + flops.sum::<f64>(),
        ..target_needs
    }
}

/// A bound on the number of columns of any predictor's B.
fn most_rank(plan: &Plan, sizes: &FoldSizes) -> usize {
    let ranks = predictor_features(plan).map(|features| sizes.most_rank(features));
    ranks.max().unwrap_or(0)
}

/// What the back end needs for the solver's products.
fn solver_scratch(plan: &Plan, rank: usize) -> u64 {
    // The f64 copies of a product's result.
    let product_copies = 2;
    product_scratch(plan, rank.max(block_width(plan)), product_copies)
}

/// How the solver's tasks share the memory. A *task* is one block of targets in one fold.
pub struct SolverShares {
    pub tasks_at_once: usize,
    /// For the back end of each task.
    pub scratch_per_task: u64,
}

impl SolverShares {
    /// The plan has room for one task. On the CPU, more run at once if they fit in the half of `scratch` that loaded
    /// predictors leave.
    pub fn new(plan: &Plan, sizes: &FoldSizes, scratch: u64) -> Self {
        let rank = most_rank(plan, sizes);
        // A predictor may be promoted to f64, which at most doubles what its task takes.
        let promotion_factor = (size_of::<f64>() / plan.wide_bytes()) as u64;
        let buffers = solve::unit_bytes(plan, rank, sizes.largest_group)
            + solve::tile_bytes(plan)
            + solve::waiting_bytes(plan);
        let buffers = promotion_factor * buffers as u64;
        let task_bytes = buffers + promotion_factor * solver_scratch(plan, rank);

        let shared_bytes = scratch / 2;
        let tasks_at_once = (shared_bytes / task_bytes).min(rayon::current_num_threads() as u64);
        if plan.device != DeviceKind::Cpu || tasks_at_once < 2 {
            return Self {
                tasks_at_once: 1,
                scratch_per_task: scratch,
            };
        }
        Self {
            tasks_at_once: tasks_at_once as usize,
            scratch_per_task: shared_bytes / tasks_at_once - buffers,
        }
    }
}

/// The most memory that decomposing one fold of a predictor takes.
pub fn decomposition_bytes(plan: &Plan, sizes: &FoldSizes) -> u64 {
    let values =
        predictor_features(plan).map(|features| decomposition_values(sizes, plan.shape.samples, features));
    (size_of::<f64>() * values.max().unwrap_or(0)) as u64 + FIXED_BYTES
}

/// The f64 values that are held at once while one fold of a predictor is decomposed.
fn decomposition_values(sizes: &FoldSizes, samples: usize, features: usize) -> usize {
    let space = sizes.space(features);
    let column_statistics = decompose::VALUES_PER_COLUMN * features;
    let matrices = space.held_values(samples, features);
    // B has no more columns than the matrix that is decomposed.
    let rank_bound = space.matrix_order(samples, features);
    let corrections = match sizes.correction_order(features) {
        0 => 0,
        order => leave_group_out::writer_values(order, rank_bound),
    };
    column_statistics + matrices + corrections
}

/// The memory of a predictor's folds, once they are read back. B stays on disk.
pub fn loaded_bytes(plan: &Plan, sizes: &FoldSizes) -> usize {
    // These count f64 values for each sample in each fold. The last two are really for each column of B, which has no
    // more columns than there are samples.
    let row_weights = penalties::USUAL_COUNT;
    let row_index = 1;
    let eigenvalue = 1;
    // B's training rows and its test rows each have a shift and a scale for every column.
    let shifts_and_scales = 2 * 2;

    let values_per_sample = row_weights + row_index + eigenvalue + shifts_and_scales;
    size_of::<f64>() * sizes.count * plan.shape.samples * values_per_sample
}

/// The bytes of a predictor's spill files.
fn disk_bytes(plan: &Plan, sizes: &FoldSizes, features: usize) -> usize {
    // Bytes for each sample in each fold.
    let basis_row = sizes.usual_rank(features) * plan.wide_bytes();
    let one_minus_leverage = penalties::USUAL_COUNT * size_of::<f64>();
    let correction_rows = penalties::USUAL_COUNT * sizes.correction_order(features) * plan.wide_bytes();
    sizes.count * plan.shape.samples * (basis_row + one_minus_leverage + correction_rows)
}

/// The work of making a predictor's spill files.
fn decomposition_flops(plan: &Plan, sizes: &FoldSizes, features: usize) -> f64 {
    let samples = plan.shape.samples;
    let rank = sizes.usual_rank(features);
    let order = sizes.correction_order(features);

    // For each column of B in each fold.
    let products = 3 * samples * features;
    let eigen_solver = 9 * rank * rank;
    let decompositions = (sizes.count * rank) as f64 * (products + eigen_solver) as f64;

    // For each sample under each penalty in each fold.
    let hat_block = 2 * order * rank;
    let inversion = 4 * order * order;
    let corrections =
        (sizes.count * penalties::USUAL_COUNT * samples) as f64 * (hat_block + inversion) as f64;

    decompositions + corrections
}

/// The work of scoring a predictor with this many `features` against this many `targets`, which are predicted columns.
pub fn pair_flops(plan: &Plan, sizes: &FoldSizes, features: usize, targets: usize) -> f64 {
    /// About how many penalties a target tries, if single rows are left out.
    const TRIALS: usize = 3;
    /// About how many more it tries, if groups are left out.
    const MORE_TRIALS_FOR_GROUPS: usize = 3;
    /// Outside the products, the CPU's work on one value of a target takes about as long as this many flops.
    const HOST_FLOPS: usize = 1000;

    // For each target and sample in each fold.
    let product_with_basis = 2 * sizes.usual_rank(features);
    let coefficients = product_with_basis;
    let residuals = TRIALS * product_with_basis;
    let mut flops = coefficients + residuals + HOST_FLOPS;

    let order = sizes.correction_order(features);
    if order > 0 {
        let more_residuals = MORE_TRIALS_FOR_GROUPS * product_with_basis;
        let corrections = (TRIALS + MORE_TRIALS_FOR_GROUPS) * 2 * order;
        flops += more_residuals + corrections;
    }
    (sizes.count * plan.shape.samples) as f64 * (flops * targets) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decomposition_holds_seven_matrices_of_its_space() {
        let sizes = FoldSizes {
            count: 5,
            training_rows: 800,
            largest_group: 0,
        };
        assert_eq!(decomposition_values(&sizes, 1000, 2000), 7_160_000);
        assert_eq!(decomposition_values(&sizes, 1000, 100), 424_000);
    }
}
