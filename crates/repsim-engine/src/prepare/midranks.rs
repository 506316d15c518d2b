//! Ranks of f64 values on the host, where their order is already known. Whole RDMs are [ranked](super::ranks)
//! by a back end.

/// Sets `ranks[i]` to the rank of `values[i]`, for each index i in `ascending`, which is sorted by value. Ranks count
/// from 1/2, and tied values share the mean of theirs.
pub fn midranks(values: &[f64], ascending: impl Iterator<Item = usize>, ranks: &mut [f64]) {
    let ascending: Vec<usize> = ascending.collect();
    let mut below = 0;
    for ties in ascending.chunk_by(|&a, &b| values[a] == values[b]) {
        let midrank = below as f64 + ties.len() as f64 / 2.0;
        for &index in ties {
            ranks[index] = midrank;
        }
        below += ties.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_share_a_rank_and_unlisted_values_are_left_alone() {
        let values = [7.0, 2.0, 5.0, 2.0, 9.0];
        let mut ranks = [-1.0; 5];
        midranks(&values, [1, 3, 0, 4].into_iter(), &mut ranks);
        assert_eq!(ranks, [2.5, 1.0, -1.0, 1.0, 3.5]);
    }
}
