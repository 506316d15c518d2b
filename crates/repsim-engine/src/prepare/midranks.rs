//! Ranks of f64 values on the host, where their order is already known. Whole RDMs are [ranked](super::ranks)
//! by a back end.

/// Writes the rank of each value that `rising` lists to the same place of `out`. Ranks count from 1/2, and
/// tied values share the mean of theirs.
pub fn midranks(values: &[f64], rising: impl Iterator<Item = usize>, out: &mut [f64]) {
    let rising: Vec<usize> = rising.collect();
    let mut below = 0;
    for ties in rising.chunk_by(|&a, &b| values[a] == values[b]) {
        let midrank = below as f64 + ties.len() as f64 / 2.0;
        for &place in ties {
            out[place] = midrank;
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
