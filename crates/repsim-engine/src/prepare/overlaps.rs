//! The overlaps between layers' neighbour lists, for many pairs of layers at once.
//!
//! Up to [`LANES`] layers from one side of the pairs are put *in the lanes* of a SIMD vector, one in each. A layer from
//! the *other* side is then compared with all of them in one pass over its lists. A *block* is the set of pairs between
//! one such vector of layers and a limited number of others.

use std::array::from_fn;
use std::collections::HashMap;

use rayon::prelude::*;
use repsim_devices::host;

use super::neighbours::NeighbourLists;

/// How many layers are taken together.
pub const LANES: usize = 8;

/// A value for each of the layers that are taken together.
pub type PerLane<T> = [T; LANES];

/// The number of other layers in a block, for a measure that needs little memory for each.
pub const OTHERS_PER_BLOCK: usize = 96;

/// A loaded layer's address in memory, which serves as its identity.
pub fn address<L>(layer: &L) -> usize {
    std::ptr::from_ref(layer).addr()
}

/// A list of layers with repeats, as the distinct layers and an index into them for each entry.
pub struct Deduplicated<'a, L> {
    /// In the order that they first come.
    pub distinct: Vec<&'a L>,
    pub indices: Vec<usize>,
}

impl<'a, L> Deduplicated<'a, L> {
    pub fn new(layers: impl Iterator<Item = &'a L>) -> Self {
        let mut distinct = Vec::new();
        let mut indices = Vec::new();
        let mut index_by_address = HashMap::new();
        for layer in layers {
            let index = *index_by_address.entry(address(layer)).or_insert(distinct.len());
            if index == distinct.len() {
                distinct.push(layer);
            }
            indices.push(index);
        }
        Self { distinct, indices }
    }

    /// The layers on one side of some pairs.
    pub fn of_side(pairs: &[[&'a L; 2]], side: Side) -> Self {
        Self::new(pairs.iter().map(|&[x, y]| if side == Side::X { x } else { y }))
    }
}

/// The first or the second layer of a pair.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    X,
    Y,
}

impl Side {
    fn opposite(self) -> Self {
        match self {
            Self::X => Self::Y,
            Self::Y => Self::X,
        }
    }
}

/// Scores pairs in blocks, on all threads. `score_all_combinations` gets up to [`LANES`] layers of `side_in_lanes`, and
/// up to `others_per_block` of the other side. For each layer of the other side, it gives the score with each lane.
pub fn score_by_blocks<L: Sync>(
    pairs: &[[&L; 2]],
    side_in_lanes: Side,
    others_per_block: usize,
    score_all_combinations: impl Fn(&[&L], &[&L]) -> Vec<PerLane<f64>> + Sync,
) -> Vec<f64> {
    let in_lanes = Deduplicated::of_side(pairs, side_in_lanes);
    let others = Deduplicated::of_side(pairs, side_in_lanes.opposite());

    let block_of = |pair: usize| {
        let block_in_lanes = in_lanes.indices[pair] / LANES;
        let block_in_others = others.indices[pair] / others_per_block;
        (block_in_lanes, block_in_others)
    };
    let mut sorted_pairs: Vec<usize> = (0..pairs.len()).collect();
    sorted_pairs.sort_by_key(|&pair| (block_of(pair), others.indices[pair]));
    let blocks: Vec<&[usize]> = sorted_pairs
        .chunk_by(|&a, &b| block_of(a) == block_of(b))
        .collect();

    let sorted_scores: Vec<f64> = blocks
        .into_par_iter()
        .with_max_len(1)
        .flat_map_iter(|block| scores_of_block(block, &in_lanes, &others, &score_all_combinations))
        .collect();
    let mut scores = vec![0.0; pairs.len()];
    for (pair, score) in sorted_pairs.into_iter().zip(sorted_scores) {
        scores[pair] = score;
    }
    scores
}

/// The score of each pair in one block. `block` has the indices of those pairs, sorted by their layers in `others`.
fn scores_of_block<L>(
    block: &[usize],
    in_lanes: &Deduplicated<L>,
    others: &Deduplicated<L>,
    score_all_combinations: impl Fn(&[&L], &[&L]) -> Vec<PerLane<f64>>,
) -> Vec<f64> {
    let lanes_start = in_lanes.indices[block[0]] / LANES * LANES;
    let lanes_end = in_lanes.distinct.len().min(lanes_start + LANES);
    let first_other = others.indices[block[0]];
    let last_other = others.indices[block[block.len() - 1]];
    let scores = score_all_combinations(
        &in_lanes.distinct[lanes_start..lanes_end],
        &others.distinct[first_other..=last_other],
    );
    let score_of = |&pair: &usize| {
        let other = others.indices[pair] - first_other;
        let lane = in_lanes.indices[pair] - lanes_start;
        scores[other][lane]
    };
    block.iter().map(score_of).collect()
}

/// A sparse map from samples to values, which is quick to read and to clear. A sample without an entry has
/// the default value.
pub struct SampleMap<V> {
    /// For each sample, its index in `values`, or 0 if it has no entry.
    indices: Vec<u32>,
    /// The samples that have an entry.
    keys: Vec<u32>,
    /// The default value, and then those of the entries.
    values: Vec<V>,
}

impl<V: Default> SampleMap<V> {
    fn new(samples: usize) -> Self {
        Self {
            indices: vec![0; samples],
            keys: Vec::new(),
            values: vec![V::default()],
        }
    }

    /// A sample's entry, which is made if it has none.
    #[inline(always)]
    pub fn entry(&mut self, sample: u32) -> &mut V {
        let index = &mut self.indices[sample as usize];
        if *index == 0 {
            *index = self.values.len() as u32;
            self.keys.push(sample);
            self.values.push(V::default());
        }
        &mut self.values[*index as usize]
    }

    #[inline(always)]
    pub fn get(&self, sample: u32) -> &V {
        &self.values[self.indices[sample as usize] as usize]
    }

    #[inline(always)]
    fn clear(&mut self) {
        for sample in self.keys.drain(..) {
            self.indices[sample as usize] = 0;
        }
        self.values.truncate(1);
    }
}

/// Visits each sample with an empty map. `visit` should be inlined, so that it is compiled for the widest
/// vectors.
pub fn each_sample<V: Default>(samples: usize, mut visit: impl FnMut(usize, &mut SampleMap<V>)) {
    let mut map = SampleMap::new(samples);
    host::vectorised(
        #[inline(always)]
        || {
            for sample in 0..samples {
                visit(sample, &mut map);
                map.clear();
            }
        },
    );
}

/// The neighbour lists that one sample has in the lanes' layers, as a map from each neighbour to its rank in each lane.
/// The nearest has the rank 1, and 0 means that it is not in that lane's list.
pub type RanksInLanes = SampleMap<PerLane<i32>>;

/// For each of `others` and each lane, the sum over the samples of a `term`. `term` is given the sample's neighbours in
/// the other layer, and the ranks of its neighbours in each lane. `lane_list(lane, sample)` gives the sample's
/// neighbours in a lane, and `lanes_in_use` counts the lanes that have a layer.
pub fn block_sums<'a>(
    lanes_in_use: usize,
    lane_list: impl Fn(usize, usize) -> &'a [u32],
    others: &[&NeighbourLists],
    term: impl Fn(&[u32], &RanksInLanes) -> PerLane<f64>,
) -> Vec<PerLane<f64>> {
    let mut sums = vec![[0.0; LANES]; others.len()];
    each_sample(
        others[0].samples(),
        #[inline(always)]
        |sample, ranks: &mut RanksInLanes| {
            for lane in 0..lanes_in_use {
                for (index, &near) in lane_list(lane, sample).iter().enumerate() {
                    ranks.entry(near)[lane] = index as i32 + 1;
                }
            }
            for (sums, other) in sums.iter_mut().zip(others) {
                let terms = term(other.of(sample), ranks);
                *sums = from_fn(|lane| sums[lane] + terms[lane]);
            }
        },
    );
    sums
}

/// For each pair X and Y, the sum over the samples of a `term`. `term` is given the sample's neighbours in X, and the
/// ranks of its neighbours in Y.
pub fn sum_over_samples(
    pairs: &[[&NeighbourLists; 2]],
    term: impl Fn(&[u32], &RanksInLanes) -> PerLane<f64> + Sync + Copy,
) -> Vec<f64> {
    score_by_blocks(pairs, Side::Y, OTHERS_PER_BLOCK, |ys, xs| {
        block_sums(ys.len(), |lane, sample| ys[lane].of(sample), xs, term)
    })
}

/// The number of samples that every layer has. `pairs` must not be empty.
pub fn sample_count(pairs: &[[&NeighbourLists; 2]]) -> usize {
    let [layer, _] = pairs[0];
    layer.samples()
}

/// How many samples of a list are in each lane's list too.
#[inline(always)]
pub fn shared_counts(list: &[u32], ranks: &RanksInLanes) -> PerLane<i32> {
    let mut counts = [0; LANES];
    for &near in list {
        let ranks = *ranks.get(near);
        counts = from_fn(|lane| counts[lane] + i32::from(ranks[lane] > 0));
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layers_are_told_apart_by_address_and_not_by_value() {
        let [a, b] = &[7, 7];
        let layers = Deduplicated::new([a, b, a].into_iter());
        assert_eq!(layers.distinct.len(), 2);
        assert_eq!(layers.indices, [0, 1, 0]);
    }

    #[test]
    fn blocks_give_each_pair_its_score() {
        let layers: Vec<f64> = (0..20).map(f64::from).collect();
        let pairs: Vec<[&f64; 2]> = (0..100).map(|i| [&layers[i % 20], &layers[i * 7 % 19]]).collect();
        let scores = score_by_blocks(&pairs, Side::Y, 3, |ys, xs| {
            let against = |x: f64| from_fn(|lane| ys.get(lane).map_or(f64::NAN, |&&y| 100.0 * x + y));
            xs.iter().map(|&&x| against(x)).collect()
        });
        for ([x, y], score) in pairs.into_iter().zip(scores) {
            assert_eq!(score, 100.0 * x + y);
        }
    }

    #[test]
    fn a_cleared_map_shares_nothing() {
        let mut ranks = RanksInLanes::new(5);
        ranks.entry(3)[0] = 1;
        ranks.entry(3)[1] = 1;
        ranks.entry(4)[1] = 2;
        assert_eq!(shared_counts(&[2, 3, 4], &ranks)[..3], [1, 2, 0]);
        ranks.clear();
        assert_eq!(shared_counts(&[2, 3, 4], &ranks), [0; LANES]);
    }
}
