//! One layer's matrix over pairs of samples, which is a row of a stack, and where its tiles come from.

use std::sync::Arc;

use repsim_core::backend::{BatchPosition, Curve, Epilogue, Job, Kernel, RadialFunction, keys};
use repsim_core::{Error, Layer, Operand, Precision, Recipe, Result, RowNorm, Undefined};
use repsim_io::store::{Passing, Spill};

use super::host_products::HostProducts;
use super::order::CLOSE;
use super::{Context, Rows, rdm};
use crate::plan::PlacedTile;

/// Squared distances as they are.
const SQUARED: Epilogue = Epilogue::Distance {
    close: CLOSE,
    curve: Curve::Squared {
        offset: 0.0,
        gain: 1.0,
    },
};

/// exp(−t) is 0 for this t, and for any larger one.
const VANISHING_EXPONENT: f64 = 1e4;

/// What the entry (i, j) is, for a product g and a squared distance s.
#[derive(Clone)]
pub enum Entries {
    /// s as a wide value, or for a precomputed RDM a value in the same order.
    Squared,
    /// The [key](keys) of g and s.
    Keys,
    /// (g − `offsets[i]` − `offsets[j]`) · `gain`.
    Centred { offsets: Arc<[f64]>, gain: f64 },
    /// (distance − `offset`) · `gain`. The distance is s, or its `root`, or that of a precomputed RDM.
    Distances { root: bool, offset: f64, gain: f64 },
    /// (`rise`(s) − `offsets[i]` − `offsets[j]`) · `gain`.
    Kernel {
        radial: RadialFunction,
        offsets: Arc<[f64]>,
        gain: f64,
    },
}

#[derive(Clone)]
enum Origin<'a> {
    Activations(Layer<'a>, Arc<Recipe>),
    /// With the knots of its extent.
    Rdm(Layer<'a>, &'a [f64]),
    /// One block per tile.
    Spilled(Spill),
    /// Centred ranks in f64, one block per tile. The entries are (rank − `offset`) · `gain`.
    Ranked {
        file: Arc<Passing>,
        offset: f64,
        gain: f64,
    },
}

#[derive(Clone)]
pub struct LayerMatrix<'a> {
    /// Its number in the zoo.
    pub layer: usize,
    origin: Origin<'a>,
    entries: Entries,
    /// The samples whose distances must tie with those of an equal one.
    repeated: Arc<[bool]>,
    batch_position: BatchPosition,
    may_split: bool,
    /// What computes its tiles in place of the device, if it is [promoted](super::promotion).
    host: Option<HostProducts>,
}

impl<'a> LayerMatrix<'a> {
    fn new(layer: usize, origin: Origin<'a>) -> Self {
        Self {
            layer,
            origin,
            entries: Entries::Squared,
            repeated: Arc::default(),
            batch_position: BatchPosition::ALONE,
            may_split: false,
            host: None,
        }
    }

    /// Values that are not negative, in the order of the layer's distances.
    pub fn distances(context: &Context<'a>, layer: usize, norm: RowNorm) -> Result<Self, Undefined> {
        let source = context.layers[layer].clone();
        let origin = match context.surveyed(layer).rdm()? {
            Some(extent) => Origin::Rdm(source, &extent.knots),
            None => Origin::Activations(source, context.surveyed(layer).sound(norm)?.recipe(norm).into()),
        };
        Ok(Self::new(layer, origin))
    }

    /// The same matrix, with its products taken on the host in f64 if `is_promoted`.
    pub fn promoted_if(self, context: &Context, is_promoted: bool) -> Self {
        // Each thread may be at work on a row of its own.
        let scratch = context.budget.scratch / rayon::current_num_threads() as u64;
        Self {
            host: is_promoted.then(|| HostProducts::new(scratch)),
            ..self
        }
    }

    pub fn is_keyed(&self) -> bool {
        matches!(self.entries, Entries::Keys)
    }

    pub fn is_promoted(&self) -> bool {
        self.host.is_some()
    }

    /// A layer's distances for a measure that goes by their order, so that equal samples must tie exactly.
    pub fn ordered(context: &Context<'a>, layer: usize, norm: RowNorm) -> Result<Self, Undefined> {
        let row = Self {
            batch_position: context.plan.batch_position(layer),
            ..Self::distances(context, layer, norm)?
        };
        let Origin::Activations(source, _) = &row.origin else {
            return Ok(row);
        };
        let repeated = context.surveyed(layer).sound(norm)?.repeated_rows().into();
        if !context.surveyed(layer).order(norm).is_keyed {
            // A shuffle turns some pairs round, and they must keep their bits.
            let may_split = context.plan.request.permutations.is_none();
            return Ok(Self {
                repeated,
                may_split,
                ..row
            });
        }
        let unshifted = Recipe::new(norm, vec![0.0; source.features()], keys::UNIT);
        Ok(Self {
            layer,
            origin: Origin::Activations(source.clone(), unshifted.into()),
            entries: Entries::Keys,
            repeated,
            batch_position: row.batch_position,
            may_split: false,
            host: None,
        })
    }

    /// A layer's [ordered](Self::ordered) distances, to be [ranked](super::ranks).
    pub fn for_ranks(context: &Context<'a>, layer: usize, norm: RowNorm) -> Result<Self, Undefined> {
        Ok(Self::ordered(context, layer, norm)?
            .promoted_if(context, context.surveyed(layer).order(norm).loses_ranks))
    }

    pub fn spilled(layer: usize, spill: Spill) -> Self {
        Self::new(layer, Origin::Spilled(spill))
    }

    /// The entries (rank − `offset`) · `gain`, from a file of ranks in f64.
    pub fn of_ranks(layer: usize, file: Passing, offset: f64, gain: f64) -> Self {
        Self::new(
            layer,
            Origin::Ranked {
                file: file.into(),
                offset,
                gain,
            },
        )
    }

    /// Other entries from the same product.
    pub fn with(&self, entries: &Entries) -> Self {
        Self {
            entries: entries.clone(),
            ..self.clone()
        }
    }

    /// The matrix whose sample i is this one's `order[i]`. A spill file has no other order.
    pub fn shuffled(&self, order: &Rows) -> Result<Self> {
        let origin = match &self.origin {
            Origin::Activations(layer, recipe) => {
                Origin::Activations(layer.select(order.clone()), recipe.clone())
            }
            Origin::Rdm(layer, knots) => Origin::Rdm(layer.select(order.clone()), knots),
            Origin::Spilled(_) | Origin::Ranked { .. } => {
                return Err(Error::failure("a spill file cannot be shuffled"));
            }
        };
        let mut entries = self.entries.clone();
        if let Entries::Centred { offsets, .. } | Entries::Kernel { offsets, .. } = &mut entries {
            *offsets = order.iter().map(|&sample| offsets[sample]).collect();
        }
        let repeated = order
            .iter()
            .filter_map(|&sample| self.repeated.get(sample).copied())
            .collect();
        Ok(Self {
            origin,
            entries,
            repeated,
            host: self.host.clone(),
            ..*self
        })
    }

    /// Whether its tiles can be rounded to the narrow type as they are made.
    pub fn may_be_narrow(&self) -> bool {
        !self.is_promoted()
            && matches!(
                (&self.origin, &self.entries),
                (
                    Origin::Activations(..),
                    Entries::Centred { .. } | Entries::Distances { .. }
                )
            )
    }

    /// The job that makes its tiles, unless they are [read](Self::read).
    pub fn job(&self) -> Option<Job<'_>> {
        self.product().filter(|_| !self.is_promoted())
    }

    fn product(&self) -> Option<Job<'_>> {
        let Origin::Activations(layer, recipe) = &self.origin else {
            return None;
        };
        let operand = Operand { layer, recipe };
        let epilogue = match self.entries {
            Entries::Squared | Entries::Kernel { .. } => SQUARED,
            Entries::Keys => Epilogue::Distance {
                close: CLOSE,
                curve: Curve::Key,
            },
            Entries::Centred { ref offsets, gain } => Epilogue::Centred { offsets, gain },
            Entries::Distances { root, offset, gain } => Epilogue::Distance {
                close: CLOSE,
                curve: if root {
                    Curve::Root { offset, gain }
                } else {
                    Curve::Squared { offset, gain }
                },
            },
        };
        Some(Job {
            repeated: [&self.repeated; 2],
            batch_position: self.batch_position,
            may_split: self.may_split,
            ..Job::new(operand, operand, epilogue)
        })
    }

    /// What is still to be done to the tiles of its job.
    pub fn kernel(&self) -> Option<Kernel<'_>> {
        let Entries::Kernel {
            radial,
            ref offsets,
            gain,
        } = self.entries
        else {
            return None;
        };
        let radial = if self.applied_rate().is_some() {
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

    /// A promoted row's squared distances may not fit the wide type, so they are multiplied by a Gaussian's rate first.
    fn applied_rate(&self) -> Option<f64> {
        match self.entries {
            Entries::Kernel {
                radial: RadialFunction::Gaussian(rate),
                ..
            } if self.is_promoted() => Some(rate),
            _ => None,
        }
    }

    /// Writes a tile's wide values, if it has no job.
    pub fn read(&self, placed: &PlacedTile, precision: Precision, out: &mut [u8]) -> Result<()> {
        let wide = precision.wide_bytes();
        let mut store =
            |place: usize, value: f64| precision.encode_wide(value, &mut out[place * wide..][..wide]);
        if let Some((host, job)) = self.host.as_ref().zip(self.product()) {
            let rate = self.applied_rate();
            let entry = |value: f64| rate.map_or(value, |rate| (value * rate).min(VANISHING_EXPONENT));
            return host.tile(job, &placed.tile, |place, value| store(place, entry(value)));
        }
        match (&self.origin, &self.entries) {
            (Origin::Ranked { file, offset, gain }, _) => {
                let mut ranks = vec![0f64; placed.tile.len()];
                file.0.read(
                    placed.index,
                    placed.start * size_of::<f64>(),
                    bytemuck::cast_slice_mut(&mut ranks),
                )?;
                ranks
                    .into_iter()
                    .enumerate()
                    .for_each(|(place, rank)| store(place, (rank - offset) * gain));
                Ok(())
            }
            (Origin::Spilled(spill), _) => spill.read(placed.index, placed.start * wide, out),
            (Origin::Rdm(layer, knots), Entries::Squared) => rdm::read_tile(
                layer,
                &placed.tile,
                |distance| rdm::spread_out(knots, distance),
                precision,
                out,
            ),
            (Origin::Rdm(layer, _), &Entries::Distances { offset, gain, .. }) => rdm::read_tile(
                layer,
                &placed.tile,
                |distance| (distance - offset) * gain,
                precision,
                out,
            ),
            _ => Err(Error::failure("a precomputed RDM has only distances")),
        }
    }
}
