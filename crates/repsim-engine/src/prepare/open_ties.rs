//! Settles the ties of a shuffled layer that have more samples than the search kept.
//!
//! Such a tie is *open*. Its places in a list belong to the tied samples with the lowest indices. So the shuffled layer
//! is scanned from its first sample on, only for the lists with an open tie, and only until their places are filled. For
//! m places and a tie of t among n samples, that takes about nm/t distances: the larger the tie, the fewer.

use std::ops::Range;

use repsim_core::backend::BackendExt;
use repsim_core::{Result, Tile};
use xxhash_rust::xxh3::xxh3_64;

use super::layer_matrix::LayerMatrix;
use super::sweep::Sweep;
use super::{Context, Rows};
use crate::plan::{PlacedTile, Plan};

/// A tie at the end of one sample's list, of which more samples may exist. All indices are those of the shuffled layer.
#[derive(Debug, PartialEq)]
pub struct OpenTie {
    /// The sample whose list it is.
    pub sample: usize,
    /// That sample's distance to each of the tied ones, as the search sorted it.
    pub distance: f64,
    /// The tie's places among all lists. They hold the lowest indices that are known to be tied, in ascending order.
    pub places: Range<usize>,
}

impl OpenTie {
    /// Whether no sample from `first_unscanned` on could take one of its places.
    fn is_settled(&self, nearest: &[u32], first_unscanned: usize) -> bool {
        nearest[self.places.end - 1] as usize <= first_unscanned
    }

    /// Gives places to those `others` that are tied, and have lower indices than the places' holders. Offering the same
    /// samples again changes nothing.
    fn offer(&self, nearest: &mut [u32], others: Range<usize>, distances: &[f64]) {
        let holders = &mut nearest[self.places.clone()];
        for (other, &distance) in others.zip(distances) {
            if distance != self.distance || other == self.sample {
                continue;
            }
            match holders.binary_search(&(other as u32)) {
                Ok(_) => {}
                Err(place) if place == holders.len() => return,
                Err(place) => {
                    holders[place..].rotate_right(1);
                    holders[place] = other as u32;
                }
            }
        }
    }
}

/// The host memory of a scan, beside its stack: one tile of distances in f64.
pub fn scan_bytes(plan: &Plan) -> u64 {
    (size_of::<f64>() * plan.tile_len()) as u64
}

/// Cuts the samples into consecutive blocks of at most `longest`. The first blocks are short, since they are enough for
/// the largest ties.
fn growing_blocks(samples: usize, longest: usize) -> impl Iterator<Item = Range<usize>> {
    const SHORTEST: usize = 128;

    let block_from = move |start: usize| {
        let len = start.max(SHORTEST).min(longest);
        (start < samples).then(|| start..samples.min(start + len))
    };
    std::iter::successors(block_from(0), move |block| block_from(block.end))
}

/// The scan of one shuffled layer.
pub struct Scan<'a> {
    pub context: &'a Context<'a>,
    /// The distances of the layer as it is.
    pub matrix: LayerMatrix<'a>,
    /// Sample i of the shuffled layer is sample `order[i]` of `matrix`.
    pub order: &'a Rows,
}

impl<'a> Scan<'a> {
    /// Completes `nearest`, the shuffled layer's lists of `k` neighbours.
    pub fn settle(&self, k: usize, nearest: Vec<u32>, mut ties: Vec<OpenTie>) -> Result<Vec<u32>> {
        let plan = self.context.plan;
        let samples = plan.shape.samples;
        // A block of distances must be no larger than a tile, in its edges and in its area.
        let tile_len = plan.tile_len();
        let longest_edge = plan.tile.min(samples).min(tile_len);

        let order_hash = xxh3_64(bytemuck::cast_slice(self.order));
        let bookmark = format!("ties-{}-{k}-{order_hash:x}", self.matrix.layer);
        let blocks = growing_blocks(samples, longest_edge);
        let mut sweep = Sweep::new(self.context, Vec::new());
        self.context
            .resumable(&bookmark, nearest, blocks, |nearest, others| {
                ties.retain(|tie| !tie.is_settled(nearest, others.start));
                let ties_at_once = longest_edge.min(tile_len / others.len());
                for batch in ties.chunks(ties_at_once) {
                    let distances = self.distances(&mut sweep, batch, others.clone())?;
                    for (tie, distances) in batch.iter().zip(distances.chunks_exact(others.len())) {
                        tie.offer(nearest, others.clone(), distances);
                    }
                }
                Ok(())
            })
    }

    /// The distances from each tie's sample to the `others`, as ties × others. They have the bits that the search saw,
    /// since a wide entry does not depend on its tile.
    fn distances(&self, sweep: &mut Sweep<'a>, ties: &[OpenTie], others: Range<usize>) -> Result<Vec<f64>> {
        // They are one tile of a layer that has the ties' samples, and then the others.
        let positions = ties.iter().map(|tie| tie.sample).chain(others);
        let picked: Rows = positions.map(|position| self.order[position]).collect();
        let placed = PlacedTile {
            tile: Tile::full(0..ties.len(), ties.len()..picked.len()),
            index: 0,
            start: 0,
        };

        sweep.restart(vec![self.matrix.shuffled(&picked)?]);
        let stacked = sweep.load(&placed)?;
        self.context
            .backend
            .download_f64(stacked.stack, 0, placed.tile.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_double_up_to_the_longest() {
        let blocks = Vec::from_iter(growing_blocks(1000, 300));
        assert_eq!(blocks, [0..128, 128..256, 256..512, 512..812, 812..1000]);
    }

    #[test]
    fn the_lowest_tied_indices_take_the_places() {
        let tie = OpenTie {
            sample: 1,
            distance: 0.0,
            places: 1..4,
        };
        let mut nearest = [20, 2, 7, 9];
        assert!(!tie.is_settled(&nearest, 0));
        for _ in 0..2 {
            tie.offer(&mut nearest, 0..6, &[0.0, 0.0, 0.0, 0.5, 0.0, 0.0]);
            assert_eq!(nearest, [20, 0, 2, 4]);
        }
        assert!(tie.is_settled(&nearest, 6));
    }
}
