//! Which model is closest to a target, at which layer, and how sure that is.

mod captions;
mod columns;
mod figures;
mod options;
mod ranker;
mod target;
mod text;

use std::ops::Range;

use rayon::prelude::*;
use repsim_core::{Error, Measure, Result};
use repsim_io::listed;

pub use figures::{Comparison, LayerScore, NoiseCeiling, Ranked, Ranking};
pub use options::{By, RankOptions};
pub use text::{as_p_value, rounded};

use super::parts::RESAMPLES;
use super::tables::Results;
use crate::inference::resample;
use crate::inference::sampling::{FEWEST_STIMULI, Over, StimulusResamples};
use crate::request::{Hardware, IntervalMethod};
use columns::Columns;
use ranker::Ranker;

/// Several rankings without subjects are listed whole only up to so many rows in all.
const MOST_ROWS: usize = 10_000;
/// Beyond that, each lists so many.
const USUAL_TOP: usize = 10;
/// Fewer bootstrap resamples give too rough a standard error.
const FEWEST_RESAMPLES: usize = 20;
/// The columns of several targets are read together, up to about so many numbers.
const NUMBERS_PER_READ: usize = 1 << 21;
/// Where reading some columns takes a pass over all rows, there are about so many passes at most.
const MOST_PASSES: usize = 16;

impl Results {
    /// The rankings against every target, or against the one with the name `only`.
    pub fn rank(&self, measure: Measure, options: RankOptions, only: Option<&str>) -> Result<Vec<Ranking>> {
        let shape = &self.record.frozen.plan.shape;
        let targets = shape.sides()[1];
        let places = self.target_places(only)?;
        self.check(measure, &options)?;
        let over = options.over.unwrap_or(if self.has_subjects() {
            Over::Subjects
        } else {
            Over::Stimuli
        });
        let resamples = self
            .testable_resamples(measure)
            .filter(|_| over != Over::Subjects);
        let mut ranker = Ranker {
            record: &self.record,
            measure,
            by: options.by,
            over,
            resamples,
            top: usize::MAX,
        };
        let rows = places.len() * ranker.candidate_rows(&targets[places.start]).len();
        let is_long = !shape.subjects && places.len() > 1 && rows > MOST_ROWS;
        ranker.top = options
            .top
            .unwrap_or(if is_long { USUAL_TOP } else { usize::MAX });

        let threads = Hardware::pool(Hardware::default().threads()?)?;
        let mut rankings = Vec::new();
        for batch in self.batches(measure, places, resamples) {
            let layers = targets[batch.start].start..targets[batch.end - 1].end;
            let read = Columns::read(self, measure, layers, over)?;
            threads.install(|| {
                rankings.par_extend(batch.into_par_iter().map(|place| ranker.against(place, &read)))
            });
        }
        Ok(rankings)
    }

    fn target_places(&self, only: Option<&str>) -> Result<Range<usize>> {
        let [_, names] = self.record.models();
        if self.record.frozen.plan.shape.against == 0 && names.len() < 2 {
            return Err(Error::input(
                "the zoo has one model, and so none to rank it against; score it with ⟦against⟧",
            ));
        }
        let Some(name) = only else {
            return Ok(0..names.len());
        };
        match names.iter().position(|&target| target == name) {
            Some(place) => Ok(place..place + 1),
            None => Err(Error::input(format!(
                "there is no target '{name}'; choose from {}",
                listed(&names)
            ))),
        }
    }

    /// Whether some target has two subjects.
    fn has_subjects(&self) -> bool {
        let shape = &self.record.frozen.plan.shape;
        shape.subjects && shape.sides()[1].iter().any(|target| target.len() > 1)
    }

    /// Fails if the run lacks what the options ask for.
    fn check(&self, measure: Measure, options: &RankOptions) -> Result<()> {
        if options.top == Some(0) {
            return Err(Error::input("⟦top⟧ is 0; give 1 or more"));
        }
        self.matrix(measure, None, 0..0)?;
        let Some(over) = options.over else { return Ok(()) };
        let plan = &self.record.frozen.plan;
        let need = if over != Over::Stimuli && !self.has_subjects() {
            "needs two or more subjects; score with ⟦against⟧ and ⟦subjects true⟧".into()
        } else if over == Over::Subjects || self.testable_resamples(measure).is_some() {
            return Ok(());
        } else if measure.about().intervals.is_none() {
            format!("needs intervals, which {measure} does not have")
        } else if plan.shape.samples < FEWEST_STIMULI {
            format!(
                "needs {FEWEST_STIMULI} or more stimuli, and the run has {}",
                plan.shape.samples
            )
        } else {
            match resample::method(plan, measure) {
                None => "needs resamples of the stimuli; score with ⟦bootstrap 200⟧ into a new folder".into(),
                Some(IntervalMethod::Percentile) => {
                    "cannot use ⟦interval percentile⟧, whose repeated rows distort the scores; score with ⟦interval auto⟧".into()
                }
                Some(_) if self.has_part(measure, RESAMPLES) => {
                    format!("needs {FEWEST_RESAMPLES} or more resamples; score with ⟦bootstrap 200⟧ into a new folder")
                }
                Some(_) => "needs the resamples, which the release that made this folder did not keep; give the same \
                            scoring command with ⟦extend true⟧ to add them"
                    .to_owned(),
            }
        };
        Err(Error::input(format!("⟦over {over}⟧ {need}")))
    }

    /// The kept resamples, if the run has enough of them, and enough stimuli, for tests.
    fn testable_resamples(&self, measure: Measure) -> Option<StimulusResamples> {
        let plan = &self.record.frozen.plan;
        let kept = StimulusResamples::of(plan, measure, resample::kept(plan, measure));
        let fewest = if kept.is_jackknife { 2 } else { FEWEST_RESAMPLES };
        let are_enough = kept.count >= fewest && plan.shape.samples >= FEWEST_STIMULI;
        (are_enough && self.has_part(measure, RESAMPLES)).then_some(kept)
    }

    /// Cuts the targets into runs whose columns are read together.
    fn batches(
        &self,
        measure: Measure,
        places: Range<usize>,
        resamples: Option<StimulusResamples>,
    ) -> Vec<Range<usize>> {
        let shape = &self.record.frozen.plan.shape;
        let (rows, columns) = shape.result();
        let numbers_per_column = rows * (1 + resamples.map_or(0, |resamples| resamples.count));
        let fewest_columns = if self.record.is_mirrored(measure) {
            1
        } else {
            columns / MOST_PASSES
        };
        let batch_columns = (NUMBERS_PER_READ / numbers_per_column).max(fewest_columns);
        let targets = shape.sides()[1];
        let mut batches = Vec::<Range<usize>>::new();
        for place in places {
            match batches.last_mut() {
                Some(batch) if targets[place].end - targets[batch.start].start <= batch_columns => {
                    batch.end += 1
                }
                _ => batches.push(place..place + 1),
            }
        }
        batches
    }
}
