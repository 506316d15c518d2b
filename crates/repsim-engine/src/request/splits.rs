//! The folds of ridge's cross-validation.
//!
//! Within each fold, ridge chooses its penalty by an inner cross-validation on the training rows. That leaves out one
//! group, one block of consecutive rows, or one single row at a time.

use std::sync::Arc;

use repsim_core::{Error, Result, counted, rows_by_label};
use repsim_io::Folds;

use super::dependence::{Dependence, blocks};

/// If a fold trains on only one group or block, it cannot be left out, so it is cut into this many blocks.
const INNER_BLOCKS: usize = 5;

/// One fold, or the fixed test set.
pub struct Split {
    /// The training rows, group by group.
    pub train: Arc<[usize]>,
    /// The held-out rows, ascending.
    pub test: Arc<[usize]>,
    /// The sizes of the groups or blocks of `train`, which the choice of a penalty leaves out in turn. If there are
    /// none, it leaves out single rows.
    pub group_sizes: Vec<usize>,
}

impl Dependence<'_> {
    /// The number of folds. A fixed test set is one fold. No group is split, so there are no more folds than groups.
    pub fn fold_count(&self) -> usize {
        if self.test_mask().is_some() {
            return 1;
        }
        match self.group_labels() {
            Some(labels) => self.folds.count().min(rows_by_label(labels).len()),
            None => self.folds.count(),
        }
    }

    /// About how many rows a fold trains on.
    pub(crate) fn training_rows(&self) -> usize {
        match self.test_mask() {
            Some(test) => test.iter().filter(|&&is_tested| !is_tested).count(),
            None => self.samples - self.samples / self.fold_count(),
        }
    }

    /// The held-out rows of each fold, in ascending order. It fails if a fold would be too small.
    pub(crate) fn held_out(&self) -> Result<Vec<Vec<usize>>> {
        let rows = Vec::from_iter(0..self.samples);
        if let Some(test) = self.test_mask() {
            return Ok(vec![rows.into_iter().filter(|&row| test[row]).collect()]);
        }
        if self.folds.group_labels().is_some() {
            return self.folds.of(self.samples);
        }
        match self.groups() {
            // A count below 2 goes on to the last arm, where `Folds::of` refuses it.
            Some(groups) if self.folds.count() >= 2 => folds_of_groups(&groups, self.fold_count()),
            None if self.is_time_series() => {
                // `Folds::of` checks the count. Its folds interleave rows, so blocks of consecutive rows replace them.
                let fold_count = self.folds.of(self.samples)?.len();
                Ok(blocks(&rows, fold_count))
            }
            _ => self.folds.of(self.samples),
        }
    }

    /// Fails if the labels of `folds` look meant for another option: for `test` if they mark a train/test split, or for
    /// `groups` if they make many small folds.
    pub(crate) fn check_folds_from_labels(&self) -> Result<()> {
        self.folds.check_is_no_split()?;
        // Many labels are refused only if they serve as both the groups and the folds. With `groups`, or with
        // independent rows, they are only the folds. With a fixed test set, they are only the groups.
        let labels_are_groups_and_folds =
            self.design.groups.is_none() && self.group_labels().is_some() && self.test_mask().is_none();
        if labels_are_groups_and_folds {
            self.folds.check_are_few()
        } else {
            Ok(())
        }
    }

    /// Each fold's training and held-out rows.
    pub(crate) fn splits(&self) -> Result<Vec<Split>> {
        let folds = self.held_out()?;
        // The units that the choice of a penalty leaves out: groups, or the blocks of a time series.
        let groups = match self.groups() {
            Some(groups) => groups,
            None if self.is_time_series() && self.test_mask().is_none() => folds.clone(),
            // With a fixed test set the series is one group, whose training rows `split` cuts into blocks.
            None if self.is_time_series() => vec![Vec::from_iter(0..self.samples)],
            None => {
                let splits = folds
                    .into_iter()
                    .map(|test| split_single_rows(self.samples, test));
                return Ok(splits.collect());
            }
        };
        Ok(folds.into_iter().map(|test| split(&groups, test)).collect())
    }
}

/// The rows of `count` folds, where group g goes to fold g mod `count`.
fn folds_of_groups(groups: &[Vec<usize>], count: usize) -> Result<Vec<Vec<usize>>> {
    let mut folds: Vec<Vec<usize>> = vec![Vec::new(); count];
    for (group, rows) in groups.iter().enumerate() {
        folds[group % count].extend(rows);
    }
    for rows in &mut folds {
        rows.sort_unstable();
    }
    match folds.iter().find(|rows| rows.len() < Folds::FEWEST_SAMPLES) {
        Some(rows) => Err(Error::input(format!(
            "⟦groups⟧ leaves one of {count} folds with {}, and a fold needs {}; give fewer ⟦folds⟧",
            counted(rows.len(), "sample"),
            Folds::FEWEST_SAMPLES
        ))),
        None => Ok(folds),
    }
}

/// The split that holds out the ascending rows `test`, where each row is a group of its own.
fn split_single_rows(samples: usize, test: Vec<usize>) -> Split {
    let mut is_held_out = vec![false; samples];
    for &row in &test {
        is_held_out[row] = true;
    }
    Split {
        train: (0..samples).filter(|&row| !is_held_out[row]).collect(),
        test: test.into(),
        group_sizes: Vec::new(),
    }
}

/// The split that holds out the ascending rows `test`, and trains on what is left of `groups`.
fn split(groups: &[Vec<usize>], test: Vec<usize>) -> Split {
    let is_trained_on = |row: &usize| test.binary_search(row).is_err();
    let mut groups: Vec<Vec<usize>> = groups
        .iter()
        .map(|rows| rows.iter().copied().filter(is_trained_on).collect())
        .collect();
    groups.retain(|rows| !rows.is_empty());
    if let [only] = &groups[..] {
        groups = blocks(only, INNER_BLOCKS);
    }
    let are_single_rows = groups.iter().all(|rows| rows.len() == 1);
    Split {
        train: groups.concat().into(),
        test: test.into(),
        group_sizes: if are_single_rows {
            Vec::new()
        } else {
            groups.iter().map(Vec::len).collect()
        },
    }
}

#[cfg(test)]
mod tests {
    use repsim_core::{Design, RowOrder};

    use super::*;

    fn first_split(samples: usize, design: Design, folds: usize) -> Split {
        Dependence::new(samples, &design, &folds.into())
            .splits()
            .unwrap()
            .remove(0)
    }

    #[test]
    fn independent_rows_take_turns() {
        let split = first_split(9, Design::default(), 3);
        assert_eq!(*split.test, [0, 3, 6]);
        assert_eq!(*split.train, [1, 2, 4, 5, 7, 8]);
        assert!(split.group_sizes.is_empty());
    }

    #[test]
    fn whole_groups_are_folds_of_groups() {
        let groups = Some(vec![0, 1, 2, 3, 0, 1, 2, 3, 1]);
        let split = first_split(
            9,
            Design {
                groups,
                ..Design::default()
            },
            2,
        );
        assert_eq!(*split.test, [0, 2, 4, 6]);
        assert_eq!(*split.train, [1, 5, 8, 3, 7]);
        assert_eq!(split.group_sizes, [3, 2]);
    }

    #[test]
    fn a_time_series_is_cut_into_blocks() {
        let series = Design {
            order: RowOrder::TimeSeries,
            ..Design::default()
        };
        let split = first_split(10, series.clone(), 3);
        assert_eq!(*split.test, [0, 1, 2, 3]);
        assert_eq!(split.group_sizes, [3, 3]);
        assert_eq!(first_split(20, series.clone(), 2).group_sizes, [2; 5]);
        let test = Some((0..20).map(|row| row >= 15).collect());
        assert_eq!(first_split(20, Design { test, ..series }, 5).group_sizes, [3; 5]);
    }
}
