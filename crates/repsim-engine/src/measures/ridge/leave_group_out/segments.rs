//! Cuts a fold's training rows into *segments*. A segment is either some consecutive small groups, or one large group.
//!
//! A group's [correction](super) turns its residuals into its error when it is left out of the fit. The correction is
//! either M, with one row for each of the group's rows, or the low-rank F, with one row for each column of the fold's
//! basis and one for the intercept. `rank` is the number of the basis's columns.

use std::ops::Range;

use crate::measures::ridge::space::Space;

/// The corrections of groups up to this size are applied on the host, since a call to a device would take longer.
const SMALL_GROUP: usize = 64;

/// The most rows in a segment of small groups. A low-rank group also takes its rows of the basis this many at a time.
pub const BATCH_ROWS: usize = 256;

/// Consecutive training rows, whose corrections are stored and applied together.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub rows: Range<usize>,
    pub form: Form,
}

/// The groups of a segment, and the kind of their corrections.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    /// Several groups of these sizes, each with its M.
    SmallGroups(Vec<usize>),
    /// One group, with its M.
    Dense,
    /// One group, with an F of this many rows.
    LowRank(usize),
}

impl Form {
    /// For a segment that starts with a group of this size.
    fn of_group(space: &dyn Space, size: usize, rank: usize) -> Self {
        if size <= SMALL_GROUP {
            return Self::SmallGroups(vec![size]);
        }
        match space.low_hat_rank(rank) {
            Some(hat_rank) if size >= hat_rank => Self::LowRank(hat_rank),
            _ => Self::Dense,
        }
    }

    pub fn is_low_rank(&self) -> bool {
        matches!(self, Self::LowRank(_))
    }
}

impl Segment {
    /// The segments of a fold whose basis has `rank` columns.
    pub fn of_groups(space: &dyn Space, group_sizes: &[usize], rank: usize) -> Vec<Self> {
        let mut segments = Vec::<Self>::new();
        let mut start = 0;
        for &size in group_sizes {
            if let Some(last) = segments.last_mut()
                && let Form::SmallGroups(sizes) = &mut last.form
                && size <= SMALL_GROUP
                && last.rows.len() + size <= BATCH_ROWS
            {
                last.rows.end += size;
                sizes.push(size);
            } else {
                segments.push(Self {
                    rows: start..start + size,
                    form: Form::of_group(space, size, rank),
                });
            }
            start += size;
        }
        segments
    }

    /// The shape in which its corrections under one penalty are stored. Those of small groups lie end to end in one
    /// row.
    pub fn stored_shape(&self) -> [usize; 2] {
        match &self.form {
            Form::SmallGroups(sizes) => [1, sizes.iter().map(|size| size * size).sum()],
            Form::Dense => [self.rows.len(); 2],
            Form::LowRank(order) => [*order; 2],
        }
    }
}

/// The most rows that a group's correction can have. A small group always keeps its M, and a larger one takes F if F
/// has no more rows than M.
pub fn largest_order(space: &dyn Space, largest_group: usize, rank: usize) -> usize {
    match space.low_hat_rank(rank) {
        Some(hat_rank) => largest_group.min(SMALL_GROUP.max(hat_rank)),
        None => largest_group,
    }
}

/// Each group's rows, counted from the start of its segment.
pub fn group_rows(sizes: &[usize]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    sizes.iter().map(move |size| {
        let start = end;
        end += size;
        start..end
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measures::ridge::space::{FeatureSpace, SampleSpace};

    #[test]
    fn small_groups_share_a_segment_and_tall_ones_have_a_low_rank() {
        let forms = |space: &dyn Space| {
            let segments = Segment::of_groups(space, &[3, 5, 70, 200, 64, 64, 64, 64, 1], 100);
            assert_eq!(segments.last().unwrap().rows, 534..535);
            Vec::from_iter(segments.into_iter().map(|segment| segment.form))
        };
        let [first, full, last] = [vec![3, 5], vec![64; 4], vec![1]].map(Form::SmallGroups);
        assert_eq!(
            forms(&FeatureSpace),
            [first, Form::Dense, Form::LowRank(101), full, last]
        );
        assert_eq!(forms(&SampleSpace)[2], Form::Dense);
    }

    #[test]
    fn groups_follow_each_other() {
        assert_eq!(Vec::from_iter(group_rows(&[2, 1, 3])), [0..2, 2..3, 3..6]);
    }
}
