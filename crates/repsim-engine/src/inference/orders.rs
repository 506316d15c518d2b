//! The orders of the samples that are as likely as the real one, if two layers are unrelated.

use repsim_core::{Error, Result, counted, draws, numbered, shuffled};

use crate::request::Dependence;

/// A seed's streams below this one belong to resamples.
const FIRST_STREAM: u64 = 1 << 62;

/// With fewer different orders, no p-value can reach 0.05.
const FEWEST_ORDERS: usize = 20;

/// Each end of a time series is one in so many of its rows, for [`Orders::with_seams`].
const ROWS_PER_END: usize = 16;

/// Shuffle `index` of a seed, for independent samples. Sample i of the shuffled layer is sample `order[i]` of the stored one.
pub fn shuffled_order(seed: u64, index: usize, samples: usize) -> Vec<usize> {
    shuffled(seed, FIRST_STREAM + index as u64, samples)
}

/// Draws the shuffles that a design allows. None moves a sample into the fixed test set or out of it.
pub struct Orders {
    samples: usize,
    /// The rows that move together: those of a group, of a stretch of a time series, or one row alone.
    units: Vec<Vec<usize>>,
    moves: Moves,
}

enum Moves {
    /// Units trade places with those that have the same number here.
    Exchanges { classes: Vec<usize> },
    /// Each unit is turned round by a shift of its own. One shift of all would carry rows over the borders that both
    /// layers share.
    Shifts,
}

impl Orders {
    /// Those of a design.
    pub fn new(dependence: &Dependence) -> Self {
        let samples = dependence.samples;
        let rows = Vec::from_iter(0..samples);
        let is_tested = |row: usize| dependence.test().is_some_and(|test| test[row]);
        if dependence.is_time_series() {
            let stretches = rows
                .chunk_by(|&a, &b| is_tested(a) == is_tested(b))
                .map(<[usize]>::to_vec);
            let units = dependence.groups().unwrap_or_else(|| stretches.collect());
            return Self {
                samples,
                units,
                moves: Moves::Shifts,
            };
        }
        let units = dependence
            .groups()
            .unwrap_or_else(|| rows.iter().map(|&row| vec![row]).collect());
        // Independent rows stay within the folds that labels give, since those may differ as wholes.
        let folds = dependence
            .folds
            .by_groups()
            .filter(|_| dependence.is_independent());
        let class = |rows: &Vec<usize>| (rows.len(), is_tested(rows[0]), folds.map(|folds| folds[rows[0]]));
        let classes = numbered(units.iter().map(class));
        Self {
            samples,
            units,
            moves: Moves::Exchanges { classes },
        }
    }

    /// Shuffle `index` of a seed. Sample i of the shuffled layer is sample `order[i]` of the stored one.
    pub fn draw(&self, seed: u64, index: usize) -> Vec<usize> {
        let mut order = vec![0; self.samples];
        match &self.moves {
            Moves::Exchanges { classes } => {
                let mut places = Vec::from_iter(0..self.units.len());
                let mut sources = shuffled_order(seed, index, self.units.len());
                places.sort_by_key(|&unit| classes[unit]);
                sources.sort_by_key(|&unit| classes[unit]);
                for (place, source) in places.into_iter().zip(sources) {
                    self.units[place]
                        .iter()
                        .zip(&self.units[source])
                        .for_each(|(&to, &from)| order[to] = from);
                }
            }
            Moves::Shifts => {
                let mut draw = draws(seed, FIRST_STREAM + index as u64);
                for rows in &self.units {
                    let sources = rows.iter().cycle().skip(draw(rows.len()));
                    rows.iter().zip(sources).for_each(|(&to, &from)| order[to] = from);
                }
            }
        }
        order
    }

    /// For a time series, the real order with the two ends of each series swapped, which shifts are set against too.
    ///
    /// A shift joins a series' end to its start. Across that seam, rows that are neighbours in one layer are strangers in
    /// the other. So every shift of unrelated layers scores a little less than their real order, which is a false finding
    /// wherever scores vary little, as those of wide layers do. This order has seams too, and keeps most rows matched.
    pub fn with_seams(&self) -> Option<Vec<usize>> {
        let Moves::Shifts = self.moves else { return None };
        let mut order = Vec::from_iter(0..self.samples);
        for rows in &self.units {
            match rows[..] {
                // Swapping the ends of so few rows would only reverse them.
                [] | [_] | [_, _] => {}
                [first, second, _] => order.swap(first, second),
                _ => {
                    let ends = rows
                        .iter()
                        .zip(rows.iter().rev())
                        .take(rows.len().div_ceil(ROWS_PER_END));
                    ends.for_each(|(&early, &late)| order.swap(early, late));
                }
            }
        }
        Some(order)
    }

    /// How many different ones there are, the real order included. It saturates.
    fn count(&self) -> usize {
        let choices = match &self.moves {
            Moves::Shifts => Vec::from_iter(self.units.iter().map(Vec::len)),
            Moves::Exchanges { classes } => {
                let mut sizes = vec![0; classes.len()];
                classes.iter().for_each(|&class| sizes[class] += 1);
                sizes.into_iter().flat_map(|size| 1..=size).collect()
            }
        };
        choices.into_iter().fold(1, usize::saturating_mul)
    }

    /// Fails if dependent samples leave too few for a finding.
    pub(crate) fn check(dependence: &Dependence) -> Result<()> {
        if dependence.is_independent() {
            return Ok(());
        }
        let orders = Self::new(dependence);
        let count = orders.count();
        if count >= FEWEST_ORDERS {
            return Ok(());
        }
        let cause = match orders.moves {
            Moves::Shifts => "a time series is shuffled by shifting it, and this one is too short",
            Moves::Exchanges { .. } => {
                "whole groups trade places with those of the same size, and too few are alike"
            }
        };
        let advice = match orders.moves {
            Moves::Shifts => "Use more samples",
            _ if dependence.design.groups.is_some() => {
                "Add ⟦time_series true⟧ if a group's rows follow each other in time, or cut the groups to one size"
            }
            _ => {
                "⟦folds⟧ declares the groups; add ⟦time_series true⟧ if a group's rows follow each other in time, or \
                 ⟦independent true⟧ if they are independent stimuli"
            }
        };
        Err(Error::input(format!(
            "⟦permutations⟧ has too few shuffles for p to reach 0.05: {cause}. That allows {}, and it takes \
             {FEWEST_ORDERS}. {advice}",
            counted(count, "order")
        )))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use repsim_core::{Design, RowOrder};

    use super::*;

    /// Every order that is drawn. Their number must be the one that is counted.
    fn all_orders(samples: usize, design: Design) -> BTreeSet<Vec<usize>> {
        let orders = Orders::new(&Dependence::new(samples, &design, &5.into()));
        let drawn = BTreeSet::from_iter((0..500).map(|index| orders.draw(1, index)));
        assert_eq!(drawn.len(), orders.count());
        drawn
    }

    #[test]
    fn independent_rows_take_any_order() {
        let orders = Orders::new(&Dependence::new(30, &Design::default(), &5.into()));
        assert_eq!(orders.draw(3, 7), shuffled_order(3, 7, 30));
    }

    #[test]
    fn groups_trade_places_with_those_of_their_size() {
        let design = Design {
            groups: Some(vec![0, 1, 0, 2, 1, 2, 2]),
            ..Design::default()
        };
        let expected = [vec![0, 1, 2, 3, 4, 5, 6], vec![1, 0, 4, 3, 2, 5, 6]];
        assert_eq!(all_orders(7, design), expected.into());
    }

    #[test]
    fn each_run_is_shifted_alone() {
        let design = Design {
            groups: Some(vec![0, 0, 0, 1, 1]),
            order: RowOrder::TimeSeries,
            test: None,
        };
        let orders = all_orders(5, design);
        assert!(orders.len() == 6 && orders.contains(&vec![2, 0, 1, 4, 3]));
    }

    #[test]
    fn only_a_time_series_gets_seams() {
        let groups = Some([vec![0; 20], vec![1; 3]].concat());
        let with_seams = |order| {
            let design = Design {
                groups: groups.clone(),
                order,
                test: None,
            };
            Orders::new(&Dependence::new(23, &design, &5.into())).with_seams()
        };
        let expected = [vec![19, 18], Vec::from_iter(2..18), vec![1, 0, 21, 20, 22]].concat();
        assert_eq!(with_seams(RowOrder::TimeSeries), Some(expected));
        assert_eq!(with_seams(RowOrder::Undeclared), None);
    }

    #[test]
    fn no_sample_enters_or_leaves_the_test_set() {
        for order in [RowOrder::Undeclared, RowOrder::TimeSeries] {
            let design = Design {
                groups: None,
                order,
                test: Some(vec![false, false, false, true, true]),
            };
            assert!(
                all_orders(5, design)
                    .iter()
                    .all(|order| order[3..].iter().all(|&row| row >= 3))
            );
        }
    }
}
