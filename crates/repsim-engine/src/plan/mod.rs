//! The sizes that a run is cut to, and the memory that they take. The `planner` chooses them.

mod design;
mod memory;
mod prior_run;

use repsim_core::backend::BatchPosition;
use repsim_core::{Measure, Slots, Tile};
use serde::{Deserialize, Serialize};

pub use memory::{MemoryBudget, Needs};
pub use prior_run::PriorRun;

use crate::request::{DeviceKind, Request, Shape};

/// A run's frozen sizes. With the data, they decide every bit of its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// What to compute.
    pub request: Request,
    /// On how much.
    pub shape: Shape,
    /// Where.
    pub device: DeviceKind,
    /// The budget that the sizes were chosen for.
    pub memory: u64,
    /// The size of GPU that they were chosen for, or 0 on the CPU.
    #[serde(default)]
    pub gpu_memory: u64,
    /// The edge of a tile, in samples.
    pub tile: usize,
    /// The resamples in one work unit.
    pub resample_batch: usize,
    /// About how many bytes each process unpacks into the temporary folder.
    #[serde(default)]
    pub unpacked: u64,
    /// If it extends a finished run, what that one has.
    #[serde(rename = "known", default, skip_serializing_if = "Option::is_none")]
    pub prior_run: Option<PriorRun>,
}

/// A tile, and its place among all tiles.
#[derive(Clone, Debug, PartialEq)]
pub struct PlacedTile {
    pub tile: Tile,
    pub index: usize,
    /// How many pairs come before it.
    pub start: usize,
}

impl Plan {
    pub(crate) fn tiles(&self) -> impl Iterator<Item = PlacedTile> + use<> {
        Tile::triangle(self.shape.samples, self.tile)
            .enumerate()
            .scan(0, |pairs, (index, tile)| {
                let start = std::mem::replace(pairs, *pairs + tile.len());
                Some(PlacedTile { tile, index, start })
            })
    }

    /// The pairs in the largest tile, which is one of the first two.
    pub(crate) fn tile_len(&self) -> usize {
        self.tiles()
            .take(2)
            .map(|placed| placed.tile.len())
            .max()
            .unwrap_or(1)
    }

    /// Whether the run that this one extends has the figures for the models of two layers.
    pub(crate) fn is_settled(&self, measure: Measure, (a, b): (usize, usize)) -> bool {
        self.prior_run.as_ref().is_some_and(|known| {
            known.has_whole_model[a] && known.has_whole_model[b] && known.measures.contains(&measure)
        })
    }

    /// Whether that run leaves nothing to compute for a pair of layers. A model that has gained a layer needs the
    /// replicates of all its pairs again, for its summaries' intervals and its corrected p-values.
    pub(crate) fn is_known(&self, measure: Measure, (a, b): (usize, usize)) -> bool {
        if self.request.bootstrap.is_some() || self.request.permutations.is_some() {
            return self.is_settled(measure, (a, b));
        }
        let has = |known: &PriorRun| {
            known.places[a].and(known.places[b]).is_some() && known.measures.contains(&measure)
        };
        self.prior_run.as_ref().is_some_and(has)
    }

    /// The measures that have something left to compute.
    pub(crate) fn measures_to_compute(&self) -> impl Iterator<Item = Measure> {
        let lacks = |&measure: &Measure| {
            (0..self.shape.layers()).any(|layer| !self.is_known(measure, (layer, layer)))
        };
        self.request.measures.iter().copied().filter(lacks)
    }

    /// How many scores of single columns a measure keeps.
    pub(crate) fn by_column_count(&self, measure: Measure) -> usize {
        let rows = self.shape.result_rows();
        let keeps = self.request.per_target && measure.about().options.contains(&"per_target");
        usize::from(keeps) * rows * self.shape.features[rows..].iter().sum::<usize>()
    }

    pub(crate) fn slots(&self, measure: Measure) -> Slots {
        self.shape.slots(measure.about().symmetric)
    }

    /// How many layers' distances a GPU multiplies in one batch, where they are to be put in order. A batch costs as much
    /// with empty seats, so it is one layer if those could be many: when the layers are shuffled, or do not fit together.
    pub(crate) fn layers_per_gpu_batch(&self) -> usize {
        const LAYERS: usize = 16;
        let fits =
            (8 * LAYERS * (self.shape.sample_pairs() + 32) * self.wide_bytes()) as u64 <= self.gpu_memory;
        if self.device == DeviceKind::Cuda && self.request.permutations.is_none() && fits {
            LAYERS
        } else {
            1
        }
    }

    /// A layer's group is its neighbours of the same width, up to each multiple of [`Self::layers_per_gpu_batch`].
    pub(crate) fn batch_position(&self, layer: usize) -> BatchPosition {
        let together = self.layers_per_gpu_batch();
        let widths = &self.shape.features;
        let is_alike =
            |other: &usize| other / together == layer / together && widths[*other] == widths[layer];
        let place = (0..layer).rev().take_while(is_alike).count();
        BatchPosition {
            group: layer - place,
            place,
            size: place + (layer..widths.len()).take_while(is_alike).count(),
        }
    }

    /// The size of a wide value.
    pub(crate) fn wide_bytes(&self) -> usize {
        self.request.precision.wide_bytes()
    }

    /// The most flops that a unit should have. Two CPU cores take about 10 s for them.
    pub(crate) fn unit_flops(&self) -> f64 {
        if self.device == DeviceKind::Cpu {
            1e12
        } else {
            2e14
        }
    }
}
