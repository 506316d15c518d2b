//! Sets a layer's neighbours against those of several others at once, each of which has a lane of a vector.

use std::collections::HashMap;

use rayon::prelude::*;
use repsim_devices::host;

use super::neighbours::Lists;

pub const LANES: usize = 8;

/// A value for each of the layers that are taken together.
pub type Lanes<T> = [T; LANES];

/// How many layers one thread sets against those at a time, if each needs little memory.
pub const RUN: usize = 96;

/// Tells a ready layer from all others.
pub fn address<L>(layer: &L) -> usize {
    std::ptr::from_ref(layer).addr()
}

/// The distinct layers in the order they come, and the number of each given one among them.
pub fn numbered<'a, L>(layers: impl Iterator<Item = &'a L>) -> (Vec<&'a L>, Vec<usize>) {
    let mut distinct = Vec::new();
    let mut known = HashMap::new();
    let numbers = Vec::from_iter(layers.map(|layer| {
        *known.entry(address(layer)).or_insert_with(|| {
            distinct.push(layer);
            distinct.len() - 1
        })
    }));
    (distinct, numbers)
}

/// Scores pairs in blocks. `score` gets up to [`LANES`] layers of side `laned` and up to `run` of the other side, and gives
/// the lanes of each of the latter.
pub fn by_blocks<L: Sync>(
    pairs: &[[&L; 2]],
    laned: usize,
    run: usize,
    score: impl Fn(&[&L], &[&L]) -> Vec<Lanes<f64>> + Sync,
) -> Vec<f64> {
    let [(in_lanes, lanes), (others, rows)] =
        [laned, 1 - laned].map(|side| numbered(pairs.iter().map(|pair| pair[side])));
    let mut order = Vec::from_iter(0..pairs.len());
    let mut scores = vec![0.0; pairs.len()];
    let block_of = |at: usize| (lanes[at] / LANES, rows[at] / run);
    order.sort_by_key(|&at| (block_of(at), rows[at]));
    let of_block = |block: &[usize]| {
        let start = lanes[block[0]] / LANES * LANES;
        let first = rows[block[0]];
        let last = rows[block[block.len() - 1]];
        let found = score(
            &in_lanes[start..in_lanes.len().min(start + LANES)],
            &others[first..=last],
        );
        Vec::from_iter(block.iter().map(|&at| found[rows[at] - first][lanes[at] - start]))
    };
    let blocks = Vec::from_iter(order.chunk_by(|&a, &b| block_of(a) == block_of(b)));
    let found: Vec<_> = blocks
        .into_par_iter()
        .with_max_len(1)
        .flat_map_iter(of_block)
        .collect();
    order
        .into_iter()
        .zip(found)
        .for_each(|(at, score)| scores[at] = score);
    scores
}

/// A cell for each of the few samples that are marked. Every other sample has a blank one.
pub struct Marks<C> {
    /// For each sample, its place in `cells`.
    places: Vec<u32>,
    marked: Vec<u32>,
    cells: Vec<C>,
}

impl<C: Default> Marks<C> {
    #[inline(always)]
    pub fn mark(&mut self, sample: u32) -> &mut C {
        let place = &mut self.places[sample as usize];
        if *place == 0 {
            *place = self.cells.len() as u32;
            self.marked.push(sample);
            self.cells.push(C::default());
        }
        &mut self.cells[*place as usize]
    }

    #[inline(always)]
    pub fn of(&self, sample: u32) -> &C {
        &self.cells[self.places[sample as usize] as usize]
    }
}

/// Visits each sample, with no marks yet. `visit` should be inlined, so that it is compiled for the widest vectors.
pub fn each_sample<C: Default>(samples: usize, mut visit: impl FnMut(usize, &mut Marks<C>)) {
    let mut marks = Marks {
        places: vec![0; samples],
        marked: Vec::new(),
        cells: vec![C::default()],
    };
    host::vectorised(
        #[inline(always)]
        || {
            for sample in 0..samples {
                visit(sample, &mut marks);
                marks
                    .marked
                    .drain(..)
                    .for_each(|near| marks.places[near as usize] = 0);
                marks.cells.truncate(1);
            }
        },
    );
}

/// Each sample's place in the list of each lane: from 1, or 0 if it is not in it.
pub type Places = Marks<Lanes<i32>>;

/// For each of `others`, the sums over the samples of a function of its list, and of the places in the lanes' lists.
pub fn block_sums<'a>(
    lanes: usize,
    list: impl Fn(usize, usize) -> &'a [u32],
    others: &[&Lists],
    of_sample: impl Fn(&[u32], &Places) -> Lanes<f64>,
) -> Vec<Lanes<f64>> {
    let mut sums = vec![[0.0; LANES]; others.len()];
    each_sample(
        others[0].samples(),
        #[inline(always)]
        |sample, places: &mut Places| {
            for lane in 0..lanes {
                for (at, &near) in list(lane, sample).iter().enumerate() {
                    places.mark(near)[lane] = at as i32 + 1;
                }
            }
            for (sums, other) in sums.iter_mut().zip(others) {
                let terms = of_sample(other.of(sample), places);
                *sums = std::array::from_fn(|lane| sums[lane] + terms[lane]);
            }
        },
    );
    sums
}

/// For each pair, that sum for the first layer's list and the places in the second's.
pub fn sums(
    pairs: &[[&Lists; 2]],
    of_sample: impl Fn(&[u32], &Places) -> Lanes<f64> + Sync + Copy,
) -> Vec<f64> {
    by_blocks(pairs, 1, RUN, |ys, xs| {
        block_sums(ys.len(), |lane, sample| ys[lane].of(sample), xs, of_sample)
    })
}

/// How many of a list have a place.
#[inline(always)]
pub fn shared(list: &[u32], places: &Places) -> Lanes<i32> {
    let mut counts = [0; LANES];
    for &near in list {
        let places = *places.of(near);
        counts = std::array::from_fn(|lane| counts[lane] + i32::from(places[lane] > 0));
    }
    counts
}
