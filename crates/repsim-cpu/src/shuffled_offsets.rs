//! Finds where the pairs of a shuffled tile lie in a full triangle.
//!
//! A *full triangle* is a flat list with an entry for every pair of samples i < j, and a pair's *offset* is its index
//! there. It holds tile after tile, in the order of [`Tile::triangle`], and each tile row by row. A *band* is a row of
//! those tiles: first the triangular one on the diagonal, and then the *full*, rectangular ones to its right.

use repsim_core::Tile;

/// A sample, with what it takes to find its pairs. The two bases may be negative, and then wrap around in u32.
/// The wrapping additions in [`Self::pair_offset`] undo that.
#[derive(Clone, Copy)]
struct SampleLayout {
    sample: u32,
    /// The first sample of the band that has this sample among its rows.
    band_start: u32,
    /// The number of samples in that band.
    band_height: u32,
    /// Adding a later sample of the same band to this gives the offset of their pair.
    diagonal_base: u32,
    /// The offset at which the band's full tiles would start, if their columns began at sample 0.
    full_tiles_base: u32,
}

impl SampleLayout {
    fn new(sample: usize, samples: usize, edge: usize) -> Self {
        let band_start = (sample / edge * edge) as i64;
        let row = (sample % edge) as i64;
        let height = (edge as i64).min(samples as i64 - band_start);

        // Sample i is the first of samples − 1 − i pairs, and this sums that over the earlier bands' samples.
        let band_offset = band_start * samples as i64 - band_start * (band_start + 1) / 2;
        let pairs_in_earlier_rows = row * height - row * (row + 1) / 2;
        let diagonal_row_offset = band_offset + pairs_in_earlier_rows;
        let diagonal_tile_len = height * (height - 1) / 2;
        let full_tiles_offset = band_offset + diagonal_tile_len;

        // The sample's row of the diagonal tile starts with the next sample. The full tiles start with the next band.
        let next_sample = sample as i64 + 1;
        let next_band = band_start + height;
        Self {
            sample: sample as u32,
            band_start: band_start as u32,
            band_height: height as u32,
            diagonal_base: (diagonal_row_offset - next_sample) as u32,
            full_tiles_base: (full_tiles_offset - height * next_band) as u32,
        }
    }

    /// The offset of this sample's pair with a `later` sample.
    #[inline(always)]
    fn pair_offset(self, later: Self) -> u32 {
        // A full tile's columns are the samples of a later band, so that band's height is the tile's width.
        let tile_width = later.band_height;
        let row_in_tile = self.sample - self.band_start;
        let within_tile = row_in_tile * tile_width + later.sample - later.band_start;
        // Each column to the left of the tile adds `band_height` pairs to the base.
        let in_full_tile = self
            .full_tiles_base
            .wrapping_add(self.band_height * later.band_start)
            .wrapping_add(within_tile);
        if self.band_start == later.band_start {
            self.diagonal_base.wrapping_add(later.sample)
        } else {
            in_full_tile
        }
    }
}

/// Many [`SampleLayout`]s, with one array for each field so that a loop over them vectorises.
struct LayoutArrays {
    sample: Vec<u32>,
    band_start: Vec<u32>,
    band_height: Vec<u32>,
    diagonal_base: Vec<u32>,
    full_tiles_base: Vec<u32>,
}

impl LayoutArrays {
    fn new(layouts: &[SampleLayout]) -> Self {
        Self {
            sample: layouts.iter().map(|layout| layout.sample).collect(),
            band_start: layouts.iter().map(|layout| layout.band_start).collect(),
            band_height: layouts.iter().map(|layout| layout.band_height).collect(),
            diagonal_base: layouts.iter().map(|layout| layout.diagonal_base).collect(),
            full_tiles_base: layouts.iter().map(|layout| layout.full_tiles_base).collect(),
        }
    }
}

/// Gives, for each pair (i, j) of a tile, the offset of (`permutation[i]`, `permutation[j]`) in the full triangle.
pub struct ShuffledOffsets<'a> {
    pub tile: &'a Tile,
    rows: Vec<SampleLayout>,
    cols: LayoutArrays,
}

impl<'a> ShuffledOffsets<'a> {
    /// The triangle has `samples` samples, in tiles of edge `edge`.
    pub fn new(samples: usize, edge: usize, permutation: &[usize], tile: &'a Tile) -> Self {
        let layouts = |shuffled: &[usize]| -> Vec<SampleLayout> {
            shuffled
                .iter()
                .map(|&sample| SampleLayout::new(sample, samples, edge))
                .collect()
        };
        Self {
            tile,
            rows: layouts(&permutation[tile.rows.clone()]),
            cols: LayoutArrays::new(&layouts(&permutation[tile.cols.clone()])),
        }
    }

    /// Appends the offsets of the pairs in the tile's row `i`.
    #[inline(always)]
    pub fn append_row(&self, i: usize, offsets: &mut Vec<u32>) {
        let row = self.rows[i];
        let first_col = self.tile.first_col(i);
        let len = self.tile.cols.len() - first_col;

        let old_len = offsets.len();
        offsets.resize(old_len + len, 0);

        // Cutting every array to one length spares the loop its bounds checks.
        let offsets = &mut offsets[old_len..][..len];
        let sample = &self.cols.sample[first_col..][..len];
        let band_start = &self.cols.band_start[first_col..][..len];
        let band_height = &self.cols.band_height[first_col..][..len];
        let diagonal_base = &self.cols.diagonal_base[first_col..][..len];
        let full_tiles_base = &self.cols.full_tiles_base[first_col..][..len];
        for j in 0..len {
            let col = SampleLayout {
                sample: sample[j],
                band_start: band_start[j],
                band_height: band_height[j],
                diagonal_base: diagonal_base[j],
                full_tiles_base: full_tiles_base[j],
            };
            // Both orders are computed so that the loop has no branch. The offset of the wrong order is meaningless.
            let if_row_is_earlier = row.pair_offset(col);
            let if_col_is_earlier = col.pair_offset(row);
            offsets[j] = if row.sample < col.sample {
                if_row_is_earlier
            } else {
                if_col_is_earlier
            };
        }
    }
}
