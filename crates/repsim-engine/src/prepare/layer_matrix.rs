//! One layer's matrix over pairs of samples, such as its Gram matrix or its RDM, and where the tiles of that matrix
//! come from.
//!
//! The device computes a tile by a [`Job`]: a product of the layer's rows, and an epilogue that makes the entries from
//! it. Tiles without a job are read from a file, or computed on the host. *Wide* values are f32, or f64 if the run's
//! precision is f64. The *narrow* type is the one that operands are rounded to, such as f16.

use std::sync::Arc;

use repsim_core::backend::{BatchPosition, Curve, Epilogue, Job, Kernel, RadialFunction, keys};
use repsim_core::{Error, Layer, Operand, Precision, Recipe, Result, RowNorm, Undefined};
use repsim_io::store::{Spill, TemporarySpill};

use super::host_products::HostProducts;
use super::promotion::CLOSE_SHARE;
use super::{Context, Rows, rdm};
use crate::plan::PlacedTile;

/// Makes each entry a function of its squared distance.
const fn distance_epilogue(curve: Curve<'static>) -> Epilogue<'static> {
    Epilogue::Distance {
        close: CLOSE_SHARE,
        curve,
    }
}

/// Squared distances as they are.
const SQUARED: Epilogue = distance_epilogue(Curve::Squared {
    offset: 0.0,
    gain: 1.0,
});

/// A measure multiplies its [entries](Entries) by a `gain`. That brings the largest possible entry to between 2^13 and
/// 2^14, near the top of f16's range.
pub const TOP_EXPONENT: i32 = 13;

/// exp(−t) is 0 for this t, and for any larger one.
const VANISHING_EXPONENT: f64 = 1e4;

/// What the entry (i, j) is, where g is the dot product of the rows i and j, and s is their squared distance.
#[derive(Clone)]
pub enum Entries {
    /// s as a wide value, or for a precomputed RDM a value in the same order.
    Squared,
    /// The [key](keys) of g and s: one number that sorts as the cosine distance does, from s for close rows and from g
    /// for the rest.
    Keys,
    /// (g − `offsets[i]` − `offsets[j]`) · `gain`.
    Centred { offsets: Arc<[f64]>, gain: f64 },
    /// (distance − `offset`) · `gain`. The distance is √s if `root`, and otherwise s. For a precomputed RDM, it is
    /// the stored distance, whatever `root` says.
    Distances { root: bool, offset: f64, gain: f64 },
    /// (`radial`(s) − `offsets[i]` − `offsets[j]`) · `gain`.
    Kernel {
        radial: RadialFunction,
        offsets: Arc<[f64]>,
        gain: f64,
    },
}

/// Where a matrix's tiles come from.
#[derive(Clone)]
enum Origin<'a> {
    /// The products of a layer's rows.
    Activations { source: Layer<'a>, recipe: Arc<Recipe> },
    /// A precomputed RDM. The `knots` are a sorted sample of its distances, from its [extent](rdm::Extent).
    Rdm { source: Layer<'a>, knots: &'a [f64] },
    /// A file of the entries as wide values, one block per tile.
    Spilled(Spill),
    /// Centred ranks in f64, one block per tile. The entries are (rank − `offset`) · `gain`.
    Ranked {
        file: Arc<TemporarySpill>,
        offset: f64,
        gain: f64,
    },
}

/// How to compute or read any tile of one layer's matrix. It holds no tile itself.
#[derive(Clone)]
pub struct LayerMatrix<'a> {
    /// The layer's index in the zoo.
    pub layer: usize,
    origin: Origin<'a>,
    entries: Entries,
    /// Marks the samples that have a duplicate, since the distances to duplicates must tie exactly.
    repeated: Arc<[bool]>,
    /// The layer's position among those whose products a GPU takes in one batch.
    batch_position: BatchPosition,
    /// Whether a GPU may use its tensor cores, after which (i, j) and (j, i) can differ in their last bits. See
    /// [`Job::may_use_tensor_cores`].
    may_use_tensor_cores: bool,
    /// What computes the tiles on the host, if the layer is [promoted](super::promotion) to f64. With `None`, the
    /// device computes them or they are read.
    host_products: Option<HostProducts>,
}

impl<'a> LayerMatrix<'a> {
    fn new(layer: usize, origin: Origin<'a>) -> Self {
        Self {
            layer,
            origin,
            entries: Entries::Squared,
            repeated: Arc::default(),
            batch_position: BatchPosition::ALONE,
            may_use_tensor_cores: false,
            host_products: None,
        }
    }

    /// The layer's squared distances. For a precomputed RDM, they are values in the order of its distances,
    /// none negative.
    pub fn distances(context: &Context<'a>, layer: usize, norm: RowNorm) -> Result<Self, Undefined> {
        let allows_integers = context.surveyed(layer).suits_integers(norm);
        Self::distances_allowing(context, layer, norm, allows_integers)
    }

    fn distances_allowing(
        context: &Context<'a>,
        layer: usize,
        norm: RowNorm,
        allows_integers: bool,
    ) -> Result<Self, Undefined> {
        let source = context.layers[layer].clone();
        let surveyed = context.surveyed(layer);
        let origin = match surveyed.rdm()? {
            Some(extent) => Origin::Rdm {
                source,
                knots: &extent.knots,
            },
            None => Origin::Activations {
                source,
                recipe: Arc::new(Recipe {
                    allows_integers,
                    ..surveyed.survey(norm)?.recipe(norm)
                }),
            },
        };
        Ok(Self::new(layer, origin))
    }

    /// The same matrix, with its products taken on the host in f64 if `is_promoted`.
    pub fn promoted_if(self, context: &Context, is_promoted: bool) -> Self {
        // Each thread may be computing a tile of another matrix.
        let scratch_per_thread = context.budget.scratch / rayon::current_num_threads() as u64;
        Self {
            host_products: is_promoted.then(|| HostProducts::new(scratch_per_thread)),
            ..self
        }
    }

    /// Whether its entries are [keys].
    pub fn is_keyed(&self) -> bool {
        matches!(self.entries, Entries::Keys)
    }

    /// Whether the host computes its tiles in f64.
    pub fn is_promoted(&self) -> bool {
        self.host_products.is_some()
    }

    /// A layer's distances for a measure that sorts them. Equal samples get exactly equal distances to any third, and
    /// the entries are [keys] if the layer's [`Order`](super::order::Order) says so.
    pub fn for_sorting(context: &Context<'a>, layer: usize, norm: RowNorm) -> Result<Self, Undefined> {
        // Integers would swap more of the nearest neighbours than f32's tolerance allows.
        let is_coarse = context.plan.request.precision == Precision::F16;
        let allows_integers = is_coarse && context.surveyed(layer).order(norm).suits_integers;
        Self::for_sorting_allowing(context, layer, norm, allows_integers)
    }

    fn for_sorting_allowing(
        context: &Context<'a>,
        layer: usize,
        norm: RowNorm,
        allows_integers: bool,
    ) -> Result<Self, Undefined> {
        let matrix = Self {
            batch_position: context.plan.batch_position(layer),
            ..Self::distances_allowing(context, layer, norm, allows_integers)?
        };
        let Origin::Activations { source, .. } = &matrix.origin else {
            return Ok(matrix);
        };
        let surveyed = context.surveyed(layer);
        let repeated = surveyed.survey(norm)?.repeated_rows().into();

        if surveyed.order(norm).is_keyed {
            let unshifted = Origin::Activations {
                source: source.clone(),
                recipe: Recipe::new(norm, vec![0.0; source.features()], keys::UNIT).into(),
            };
            return Ok(Self {
                origin: unshifted,
                entries: Entries::Keys,
                repeated,
                ..matrix
            });
        }
        Ok(Self {
            repeated,
            // A shuffle turns some pairs (i, j) into (j, i), so with permutations the two must have the same bits.
            may_use_tensor_cores: context.plan.request.permutations.is_none(),
            ..matrix
        })
    }

    /// A layer's [ordered](Self::for_sorting) distances, to be [ranked](super::ranks).
    pub fn for_ranks(context: &Context<'a>, layer: usize, norm: RowNorm) -> Result<Self, Undefined> {
        let order = context.surveyed(layer).order(norm);
        let matrix = Self::for_sorting_allowing(context, layer, norm, order.suits_integers)?;
        Ok(matrix.promoted_if(context, order.loses_ranks))
    }

    /// The entries in a spill file, which has one block per tile.
    pub fn spilled(layer: usize, spill: Spill) -> Self {
        Self::new(layer, Origin::Spilled(spill))
    }

    /// The entries (rank − `offset`) · `gain`, from a file of ranks in f64.
    pub fn of_ranks(layer: usize, file: TemporarySpill, offset: f64, gain: f64) -> Self {
        let file = Arc::new(file);
        Self::new(layer, Origin::Ranked { file, offset, gain })
    }

    /// Other entries from the same product.
    pub fn with_entries(&self, entries: &Entries) -> Self {
        Self {
            entries: entries.clone(),
            ..self.clone()
        }
    }

    /// The matrix whose sample i is this one's `order[i]`. `order` may also repeat samples, or leave some out. A matrix
    /// that is read from a spill file cannot be shuffled.
    pub fn shuffled(&self, order: &Rows) -> Result<Self> {
        let origin = match &self.origin {
            Origin::Activations { source, recipe } => Origin::Activations {
                source: source.select(order.clone()),
                recipe: recipe.clone(),
            },
            Origin::Rdm { source, knots } => Origin::Rdm {
                source: source.select(order.clone()),
                knots,
            },
            Origin::Spilled(_) | Origin::Ranked { .. } => {
                return Err(Error::failure("a spill file cannot be shuffled"));
            }
        };
        let mut entries = self.entries.clone();
        if let Entries::Centred { offsets, .. } | Entries::Kernel { offsets, .. } = &mut entries {
            *offsets = order.iter().map(|&sample| offsets[sample]).collect();
        }
        // `repeated` is empty if no sample has a duplicate, and then stays empty.
        let repeated = order
            .iter()
            .filter_map(|&sample| self.repeated.get(sample).copied())
            .collect();
        Ok(Self {
            origin,
            entries,
            repeated,
            host_products: self.host_products.clone(),
            ..*self
        })
    }

    /// Whether its tiles can be rounded to the narrow type as they are made.
    pub fn may_be_narrow(&self) -> bool {
        let is_computed = matches!(self.origin, Origin::Activations { .. });
        // The other entries get more work before they are multiplied, such as ranking or a kernel.
        let is_final = matches!(self.entries, Entries::Centred { .. } | Entries::Distances { .. });
        is_computed && is_final && !self.is_promoted()
    }

    /// The job with which the device makes its tiles, unless the [host](Self::host_tile) supplies them.
    pub fn job(&self) -> Option<Job<'_>> {
        if self.is_promoted() {
            None
        } else {
            self.product_job()
        }
    }

    /// The job that makes its tiles from activations, on the device or on the host.
    fn product_job(&self) -> Option<Job<'_>> {
        let Origin::Activations { source, recipe } = &self.origin else {
            return None;
        };
        let operand = Operand {
            layer: source,
            recipe,
        };
        let epilogue = match self.entries {
            Entries::Squared | Entries::Kernel { .. } => SQUARED,
            Entries::Keys => distance_epilogue(Curve::Key),
            Entries::Centred { ref offsets, gain } => Epilogue::Centred { offsets, gain },
            Entries::Distances { root, offset, gain } => {
                if root {
                    distance_epilogue(Curve::Root { offset, gain })
                } else {
                    distance_epilogue(Curve::Squared { offset, gain })
                }
            }
        };
        Some(Job {
            repeated: [&self.repeated; 2],
            batch_position: self.batch_position,
            may_use_tensor_cores: self.may_use_tensor_cores,
            ..Job::new(operand, operand, epilogue)
        })
    }

    /// The kernel that is still to be applied to its tiles of squared distances, if it has one.
    pub fn kernel(&self) -> Option<Kernel<'_>> {
        let Entries::Kernel {
            radial,
            ref offsets,
            gain,
        } = self.entries
        else {
            return None;
        };
        let radial = if self.premultiplied_rate().is_some() {
            // The tiles hold rate · s already.
            RadialFunction::Gaussian(1.0)
        } else {
            radial
        };
        Some(Kernel {
            radial,
            offsets,
            gain,
        })
    }

    /// The rate of a Gaussian kernel exp(−rate · s), if the layer is promoted. Its squared distances s may then not fit
    /// the wide type, so the host multiplies them by the rate before it rounds them.
    fn premultiplied_rate(&self) -> Option<f64> {
        match self.entries {
            Entries::Kernel {
                radial: RadialFunction::Gaussian(rate),
                ..
            } if self.is_promoted() => Some(rate),
            _ => None,
        }
    }

    /// Writes a tile to `out` as wide values, for a matrix without a [job](Self::job). The host computes the tile if
    /// the layer is promoted, and otherwise reads it from a file or a precomputed RDM.
    pub fn host_tile(&self, placed: &PlacedTile, precision: Precision, out: &mut [u8]) -> Result<()> {
        let tile = &placed.tile;
        let wide_bytes = precision.wide_bytes();
        let mut store = |index: usize, value: f64| {
            precision.encode_wide(value, &mut out[index * wide_bytes..][..wide_bytes]);
        };
        if let Some(host_products) = &self.host_products
            && let Some(job) = self.product_job()
        {
            let rate = self.premultiplied_rate();
            return host_products.tile(job, tile, |index, value| match rate {
                Some(rate) => store(index, (value * rate).min(VANISHING_EXPONENT)),
                None => store(index, value),
            });
        }

        match (&self.origin, &self.entries) {
            (Origin::Ranked { file, offset, gain }, _) => {
                for (index, rank) in read_ranks(file, placed)?.into_iter().enumerate() {
                    store(index, (rank - offset) * gain);
                }
                Ok(())
            }
            (Origin::Spilled(spill), _) => spill.read(placed.index, placed.start * wide_bytes, out),
            (Origin::Rdm { source, knots }, Entries::Squared) => {
                let entry = |distance| rdm::position_among_knots(knots, distance);
                rdm::read_tile(source, tile, entry, precision, out)
            }
            (Origin::Rdm { source, .. }, &Entries::Distances { offset, gain, .. }) => {
                let entry = |distance| (distance - offset) * gain;
                rdm::read_tile(source, tile, entry, precision, out)
            }
            _ => Err(Error::failure("a precomputed RDM has only distances")),
        }
    }
}

/// One tile from a file of ranks in f64.
fn read_ranks(TemporarySpill(spill): &TemporarySpill, placed: &PlacedTile) -> Result<Vec<f64>> {
    let mut ranks = vec![0.0; placed.tile.len()];
    let bytes_before = placed.start * size_of::<f64>();
    spill.read(placed.index, bytes_before, bytemuck::cast_slice_mut(&mut ranks))?;
    Ok(ranks)
}
