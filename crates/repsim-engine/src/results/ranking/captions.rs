//! What the marks in the figure of a ranking mean. The report and Python's plots share these sentences.

use repsim_core::counted;

use super::figures::{Ranked, Ranking};
use super::text::FINDING;
use crate::inference::sampling::Over;

impl Ranking {
    /// The sentences on the bars, the intervals and the tests.
    #[doc(hidden)]
    pub fn captions(&self) -> Vec<String> {
        let stimuli = self.stimuli;
        let bars = match self.subjects.map(|count| counted(count, "subject")) {
            Some(subjects) if self.chooses_layers => format!("the best layer's mean over {subjects}"),
            Some(subjects) => format!("the mean over {subjects}"),
            None if self.chooses_layers => "the score of the closest pair of layers".into(),
            None => "the score".into(),
        };
        let mut captions = vec![format!("Bars: {bars}, on {stimuli} stimuli.")];
        let sample = match self.over {
            Some(Over::Subjects) => "subjects",
            Some(Over::Both) => "subjects and stimuli",
            Some(Over::Stimuli) | None => "stimuli",
        };
        if self.has(|ranked| ranked.ci_low) {
            let correction = if self.chooses_layers {
                "corrected for the choice of layer only"
            } else {
                "without correction"
            };
            captions.push(format!(
                "Lines: {}% intervals over {sample}, {correction}.",
                self.ci_percent()
            ));
        }
        let marks = Vec::from_iter(
            [self.chance_caption(), self.comparison_caption()]
                .into_iter()
                .flatten(),
        );
        if !marks.is_empty() {
            let basis = if self.over.is_some() {
                format!("over {sample}")
            } else {
                "against shuffled stimuli".into()
            };
            captions.extend(marks);
            captions.push(format!(
                "Tests are {basis}, at p ≤ {FINDING} with Holm's correction."
            ));
        }
        captions.extend(self.left_out_notes());
        captions
    }

    /// The sentences on the noise ceiling.
    #[doc(hidden)]
    pub fn ceiling_captions(&self) -> Vec<String> {
        let band = self.ceiling_text().map(|text| text + ", in grey.");
        band.into_iter()
            .chain(self.low_ceiling_note().map(String::from))
            .collect()
    }

    fn chance_caption(&self) -> Option<String> {
        if self.models.iter().any(Ranked::is_above_chance) {
            Some("*: closer than chance (one-sided).".into())
        } else if self.has(|ranked| ranked.p_chance) {
            self.too_few_shuffles()
                .or(Some("None is significantly closer than chance.".into()))
        } else {
            None
        }
    }

    fn comparison_caption(&self) -> Option<String> {
        if self
            .comparisons
            .iter()
            .any(|comparison| comparison.p_adjusted <= FINDING)
        {
            Some("Beats: the ranks that are significantly farther (two-sided).".into())
        } else {
            (!self.comparisons.is_empty()).then(|| "No two differ significantly.".into())
        }
    }
}
