//! A look at the data, before a statistic takes rows, or blocks of a time series, to be independent of each other.
//!
//! It reads the inputs on the host, before a plan is written. So every device and every shard gets one verdict.

mod blocks;
mod chosen;
mod distances;
mod neighbours;
mod repeats;
mod rows;

use repsim_core::Result;
use repsim_io::Dataset;

use crate::plan::Plan;
use crate::request::Control;

/// Where every subject saw the stimuli in another order, a few of those stand for all.
const MOST_OTHER_ORDERS: usize = 4;

/// Fails if the run's statistics rest on an independence that the data belie.
pub fn look(zoo: &Dataset, plan: &Plan, control: &Control) -> Result<()> {
    let dependence = plan.dependence();
    if dependence.is_undeclared() {
        // Matching by id may have scattered the rows that are neighbours in one input.
        let mut as_listed = zoo
            .other_orders
            .iter()
            .take(MOST_OTHER_ORDERS)
            .map(|order| zoo.reordered(order));
        rows::check(zoo, plan, control)?;
        as_listed.try_for_each(|reordered| rows::check(&reordered, plan, control))
    } else if dependence.is_time_series() {
        blocks::check(zoo, plan, control)
    } else {
        Ok(())
    }
}
