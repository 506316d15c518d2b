//! Finds where the pairs of a shuffled tile lie in a full triangle.
//!
//! A full triangle holds its tiles in the order of [`Tile::triangle`]. A *band* is a row of those tiles: first the one
//! on the diagonal, and then the full ones to its right.

use repsim_core::Tile;

/// A sample, with what it takes to find its pairs. The two bases may wrap around, but every finished offset
/// fits in u32.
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

        let band_offset = band_start * samples as i64 - band_start * (band_start + 1) / 2;
        let row_offset = band_offset + row * height - row * (row + 1) / 2;
        let full_tiles_offset = band_offset + height * (height - 1) / 2;

        // The sample's row of the diagonal tile starts with the next sample. The full tiles start with the next band.
        let next_sample = sample as i64 + 1;
        let next_band = band_start + height;
        Self {
            sample: sample as u32,
            band_start: band_start as u32,
            band_height: height as u32,
            diagonal_base: (row_offset - next_sample) as u32,
            full_tiles_base: (full_tiles_offset - height * next_band) as u32,
        }
    }

    /// The offset of this sample's pair with a `later` sample.
    #[inline(always)]
    fn pair_offset(self, later: Self) -> u32 {
        let within_tile =
            (self.sample - self.band_start) * later.band_height + later.sample - later.band_start;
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
            let row_first = row.pair_offset(col);
            let col_first = col.pair_offset(row);
            offsets[j] = if row.sample < col.sample {
                row_first
            } else {
                col_first
            };
        }
    }
}
