//! Indices into a condensed matrix: a list with one entry for each pair of different samples.

use repsim_core::pair_index;

/// The pairs j < i of this many samples, row by row: (1, 0), (2, 0), (2, 1), (3, 0), …
pub fn lower_pairs(samples: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..samples).flat_map(|i| (0..i).map(move |j| (i, j)))
}

/// The index of two different samples, in either order, among the [`lower_pairs`].
pub fn lower_index(i: usize, j: usize) -> usize {
    // `pair_index` counts a triangle with its diagonal. Row i without a diagonal is as long as row i − 1 with one.
    pair_index(i.min(j), i.max(j) - 1)
}

/// The index of the pair i < j in the upper triangle, row by row: (0, 1), (0, 2), …, (1, 2), …
#[inline(always)]
pub fn upper_index(samples: usize, i: usize, j: usize) -> usize {
    i * (2 * samples - i - 1) / 2 + (j - i - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lower_indices_count_the_lower_pairs() {
        assert_eq!(lower_pairs(5).count(), 10);
        for (index, (i, j)) in lower_pairs(5).enumerate() {
            assert_eq!(lower_index(i, j), index);
            assert_eq!(lower_index(j, i), index);
        }
    }

    #[test]
    fn upper_indices_go_row_by_row() {
        let pairs = [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)];
        assert_eq!(pairs.map(|(i, j)| upper_index(4, i, j)), [0, 1, 2, 3, 4, 5]);
    }
}
