//! Tiles of a matrix over pairs of samples: how they are computed and changed.
//!
//! A tile is a product of two operands, followed by an [`Epilogue`] that turns each dot product into an entry. The
//! *wide* type is the one that products are summed in: f32, or f64 at f64.

use std::ops::Range;

use super::Stack;
use crate::{Operand, Result, Tile};

/// Turns the product g = xᵢ·wⱼ of two operand rows into a tile's entry. Slices are indexed by sample.
#[derive(Clone, Copy, Debug)]
pub enum Epilogue<'a> {
    /// g · `gain`, multiplied in f64.
    Product {
        /// Undoes the operands' scales.
        gain: f64,
    },
    /// (g − (`offsets[i]` + `offsets[j]`)) · `gain`, in the wide type.
    Centred {
        /// One per sample.
        offsets: &'a [f64],
        /// A power of two.
        gain: f64,
    },
    /// A function of the squared distance s = (nᵢ + nⱼ) − 2g in the wide type, where n are the squared
    /// norms of the rounded rows, summed in f64. Where s < `close` · (nᵢ + nⱼ), it has lost too many
    /// digits and is recomputed as Σ(xᵢ − wⱼ)² from the rounded rows. So s ≥ 0, and equal rows give 0.
    Distance {
        /// The ratio s/(nᵢ + nⱼ) below which s is recomputed. It is less than 1.
        close: f64,
        /// The function.
        curve: Curve<'a>,
    },
}

/// A function of a squared distance s. Gains and rates are applied in f64.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Curve<'a> {
    /// (s − `offset`) · `gain`.
    Squared { offset: f64, gain: f64 },
    /// (√s − `offset`) · `gain`.
    Root { offset: f64, gain: f64 },
    /// The [key](super::keys) that sorts cosine distances, made from s and the product g.
    Key,
    /// A function of t = s · `rates[j]`. The rates are finite and t may overflow to +∞.
    Gaussian { rates: &'a [f64], form: GaussianForm },
    /// exp(a) + exp(b) − 2·exp((a + b − s·`gain`)/2) for a = `left[i]` and b = `right[j]`, in f64. It is 0 if s is,
    /// and is never NaN.
    Exponential {
        left: &'a [f64],
        right: &'a [f64],
        /// exp(a/2) for each a in `left`, and the same for `right`. A back end may use either form.
        roots: [&'a [f64]; 2],
        gain: f64,
    },
}

/// The function that is applied to a Gaussian's exponent t.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GaussianForm {
    /// exp(−t).
    Kernel,
    /// −2·expm1(−t).
    DistanceSquared,
    /// √(−2·expm1(−t)).
    Distance,
}

/// One product with its epilogue. Both operands have the same number of features.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// Gives the tile's rows.
    pub left: Operand<'a>,
    /// Gives the tile's columns.
    pub right: Operand<'a>,
    /// Makes the entries.
    pub epilogue: Epilogue<'a>,
    /// For the left operand and for the right one, marks each sample whose row equals another. An empty list marks
    /// none. A product or a distance that involves a marked sample depends on the two rows' values alone, whichever
    /// side and tile each is in. So equal samples, if all are marked, tie exactly.
    pub repeated: [&'a [bool]; 2],
    /// Its place in a GPU's batch. The jobs of one batch have the same number of features, and are consecutive in a
    /// call.
    pub batch_position: BatchPosition,
    /// Whether, for distances at f32, a GPU may *split* each value into two f16 and multiply those on its tensor cores.
    /// The products are then about 1e-6 too small, and the pair (i, j) may differ from (j, i) in its last bits.
    pub may_use_tensor_cores: bool,
}

impl<'a> Job<'a> {
    /// A job with no sample marked.
    pub fn new(left: Operand<'a>, right: Operand<'a>, epilogue: Epilogue<'a>) -> Self {
        Self {
            left,
            right,
            epilogue,
            repeated: [&[]; 2],
            batch_position: BatchPosition::ALONE,
            may_use_tensor_cores: false,
        }
    }
}

/// Whether two jobs have the same operands, and so share one product.
pub fn share_a_product(a: &Placement, b: &Placement) -> bool {
    (a.job.left.key(), a.job.right.key()) == (b.job.left.key(), b.job.right.key())
}

/// A job's index in a group whose products a GPU takes in one batch. A product's bits may depend on the batch's size
/// and on that index. So for [`Purpose::Wide`](super::Purpose::Wide) the batch always has its full size, whichever
/// jobs are in the call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchPosition {
    /// Tells the group from others.
    pub group: usize,
    /// The job's index in its group, from 0.
    pub place: usize,
    /// How many jobs the group has.
    pub size: usize,
}

impl BatchPosition {
    /// A batch of its own.
    pub const ALONE: Self = Self {
        group: 0,
        place: 0,
        size: 1,
    };
}

/// A job, and where its tile goes.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    /// What to compute.
    pub job: Job<'a>,
    /// An index into the `stacks` of [`TileOps::fill_all`].
    pub stack: usize,
    /// A row of that stack, which no other job has.
    pub row: usize,
}

/// A function that rises from 0 with a squared distance s.
#[derive(Clone, Copy, Debug)]
pub enum RadialFunction {
    /// √s.
    Root,
    /// 1 − exp(−s · this rate), where the rate is finite and is applied in f64.
    Gaussian(f64),
}

impl RadialFunction {
    /// Its value, in f64.
    pub fn at(self, s: f64) -> f64 {
        match self {
            Self::Root => s.sqrt(),
            Self::Gaussian(rate) => -(-s * rate).exp_m1(),
        }
    }
}

/// Turns the squared distance s of the pair (i, j) into (`radial`(s) − (`offsets[i]` + `offsets[j]`)) · `gain`,
/// in the wide type.
#[derive(Clone, Copy, Debug)]
pub struct Kernel<'a> {
    /// The function.
    pub radial: RadialFunction,
    /// One per sample.
    pub offsets: &'a [f64],
    /// Keeps the values within 2^15.
    pub gain: f64,
}

/// Fills stacks with tiles.
pub trait TileOps {
    /// Computes `tile` of each job, and stores it in the job's stack row, from column `start`. If consecutive jobs
    /// [`share_a_product`], that product is computed once.
    fn fill_all(
        &self,
        placements: &[Placement],
        tile: &Tile,
        stacks: &mut [&mut Stack],
        start: usize,
    ) -> Result<()>;

    /// The operations that only a back end on the host has.
    fn on_host(&self) -> Option<&dyn HostTileOps> {
        None
    }

    /// Applies kernel k to the squared distances of `tile` in row k of a wide stack, in place, and rounds
    /// them to the narrow type. For each kernel in turn, it returns the sum of each of the tile's rows, and then of
    /// each of its columns.
    fn kernelise(&self, kernels: &[Kernel], tile: &Tile, stack: &mut Stack, start: usize)
    -> Result<Vec<f64>>;
}

/// What a back end can do if it computes in host memory.
pub trait HostTileOps: Sync {
    /// Computes `tile` of a job straight into `out`, which has exactly its entries, as wide values.
    fn fill_in_place(&self, job: Job, tile: &Tile, out: &mut [u8]) -> Result<()>;

    /// The Gram matrix of some samples of an operand, row by row.
    fn gram(&self, operand: Operand, samples: Range<usize>) -> Result<Vec<f64>>;

    /// Whether it makes use of [`Recipe::allows_integers`](crate::Recipe::allows_integers).
    fn multiplies_integers(&self) -> bool;
}
