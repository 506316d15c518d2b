//! The units of the score stage, in the order that shards take them.

use std::ops::Range;

use repsim_core::Measure;

use crate::inference::ceiling::Ceiling;
use crate::inference::{batches, resample, shuffle};
use crate::measures;
use crate::plan::Plan;
use crate::prepare::Surveys;

pub enum Task {
    /// One of the [route's own units](crate::routes::Group::units).
    Observed(usize),
    /// Some resamples, for the measure at this place in the group.
    Resamples((usize, Measure), Range<usize>),
    Shuffles(Range<usize>),
    /// Its group is [`CEILINGS`].
    Ceiling(Ceiling),
}

/// Stands for a group's number in the units that belong to none.
pub const CEILINGS: usize = usize::MAX;

pub struct Unit {
    pub group: usize,
    pub task: Task,
    pub flops: f64,
}

impl Plan {
    /// They depend on the surveys only where those rule out a shortcut.
    pub(crate) fn units(&self, surveys: Option<&Surveys>) -> Vec<Unit> {
        let mut units = Vec::new();
        for (index, group) in measures::groups(self).iter().enumerate() {
            let mut push = |task, flops| {
                units.push(Unit {
                    group: index,
                    task,
                    flops,
                })
            };
            group
                .units(self, surveys)
                .into_iter()
                .enumerate()
                .for_each(|(unit, flops)| push(Task::Observed(unit), flops));
            if self.request.permutations.is_some() {
                batches(self, shuffle::count(self), group.shuffling(self, surveys))
                    .for_each(|(batch, flops)| push(Task::Shuffles(batch), flops));
            }
            for measure in group.measures().into_iter().enumerate() {
                let Some(method) = resample::method(self, measure.1) else {
                    continue;
                };
                let batches = batches(
                    self,
                    resample::count(self, measure.1),
                    group.resampling(self, method),
                );
                batches.for_each(|(batch, flops)| push(Task::Resamples(measure, batch), flops));
            }
        }
        let ceilings = Ceiling::all(self).map(|own| Unit {
            group: CEILINGS,
            task: Task::Ceiling(own),
            flops: own.needs(self).flops,
        });
        units.extend(ceilings);
        units
    }
}

/// The relative cost of preparing each layer.
pub fn layer_costs(plan: &Plan) -> Vec<f64> {
    plan.shape
        .features
        .iter()
        .map(|&features| (features.max(1) * plan.shape.samples) as f64)
        .collect()
}

pub fn unit_costs(units: &[Unit]) -> Vec<f64> {
    units.iter().map(|unit| unit.flops).collect()
}
