//! A ranking in words, for the terminal and for the report.

use repsim_core::counted;
use repsim_io::listed;

use super::columns::is_chance_zero;
use super::figures::{Ranked, Ranking};
use crate::inference::resample::{self, MOST_UNSCORED_PERCENT};
use crate::inference::sampling::{FEWEST_STIMULI, Over};
use crate::plan::Plan;
use crate::request::IntervalMethod;

/// A test is marked as a finding up to this p-value.
pub(super) const FINDING: f64 = 0.05;
/// A lower noise ceiling below this counts as near 0.
const LOW_CEILING: f64 = 0.05;

/// A score with three decimals, and no sign on a zero.
pub fn rounded(score: f64) -> String {
    match &*format!("{score:.3}") {
        "NaN" => "-".into(),
        "-0.000" => "0.000".into(),
        text => text.into(),
    }
}

/// A p-value with three digits. The least that so many shuffles can give is marked as a bound.
pub fn as_p_value(p: f64, permutations: usize) -> String {
    // No test is exact so far out in its tail.
    if p < 1e-12 {
        return "< 1e-12".into();
    }
    let decimals = (2.0 - p.log10().floor()) as usize;
    let digits = if p < 1e-4 {
        format!("{p:.2e}")
    } else {
        format!("{p:.decimals$}")
    };
    if permutations > 0 && p <= 1.0 / (1 + permutations) as f64 {
        format!("≤ {digits}")
    } else {
        digits
    }
}

fn notes_on_scores(ranking: &Ranking) -> Vec<String> {
    let about = ranking.measure.about();
    let mut notes = Vec::new();
    if ranking.models.len() < ranking.candidates {
        notes.push(format!(
            "These are the closest {} of {}.",
            ranking.models.len(),
            ranking.candidates
        ));
        if ranking.has(|ranked| ranked.p_chance) || !ranking.comparisons.is_empty() {
            notes.push(
                "The tests of the others count as p = 1, so the whole ranking may have lower p-values."
                    .into(),
            );
        }
    }
    if ranking.candidates == 1 && ranking.models[0].by_depth.len() > 1 {
        notes.push("There is one model. To compare its layers, rank by layer.".into());
    }
    if !about.higher_is_closer {
        notes.push("Lower is closer, so a lead is negative.".into());
    }
    notes.extend(
        about
            .direction_between("the ranked layer", "the target")
            .map(|text| format!("Not symmetric: {text}.")),
    );
    if ranking
        .noise_ceiling
        .is_some_and(|ceiling| ceiling.upper.is_none())
    {
        notes.push(
            "Two subjects are both noisy, so a model can come closer to a subject than this ceiling.".into(),
        );
    }
    notes.extend(ranking.low_ceiling_note().map(String::from));
    if ranking.chooses_layers && ranking.subjects.is_none() {
        notes.push(
            "Each score is that of the closest pair of layers, which favours a model with many layers."
                .into(),
        );
    } else if ranking.chooses_layers && ranking.has(|ranked| ranked.held_out_mean) {
        notes.push(
            "Choosing the best layer inflates the mean. The held-out mean scores each subject at the layer that the others prefer."
                .into(),
        );
    }
    notes
}

fn notes_on_tests(ranking: &Ranking, plan: &Plan) -> Vec<String> {
    let subjects = counted(ranking.subjects.unwrap_or(0), "subject");
    let stimuli = match resample::method(plan, ranking.measure) {
        Some(IntervalMethod::Jackknife) => {
            format!(
                "{} stimuli, in a jackknife of {} parts",
                ranking.stimuli,
                resample::count(plan, ranking.measure)
            )
        }
        _ => format!("{} stimuli", ranking.stimuli),
    };
    let same_subjects = if ranking.subjects.is_some() {
        ", for these same subjects"
    } else {
        ""
    };
    let mut notes = vec![match ranking.over {
        Some(Over::Subjects) => format!(
            "The tests and intervals are over {subjects}. They generalise to other subjects who see these same stimuli."
        ),
        Some(Over::Stimuli) => {
            format!(
                "The tests and intervals are over {stimuli}. They generalise to other stimuli{same_subjects}."
            )
        }
        Some(Over::Both) => format!(
            "The tests and intervals are over {subjects} and {stimuli}. They generalise to other subjects who see other stimuli."
        ),
        None if ranking.has(|ranked| ranked.ci_low) => {
            format!(
                "The intervals are over {stimuli}. Tests between models need resamples that this run has not kept."
            )
        }
        None if ranking.subjects.is_some() || ranking.measure.about().intervals.is_none() => {
            "There are no intervals, and no tests between models. Here those need two subjects with scores."
                .into()
        }
        None if ranking.stimuli < FEWEST_STIMULI => format!(
            "There are no intervals, and no tests between models. Those need subjects, or a bootstrap of {FEWEST_STIMULI} or more stimuli."
        ),
        None if plan.request.bootstrap.is_some() => {
            "There are no intervals, and no tests between models. Too few resamples have a score.".into()
        }
        None => {
            "There are no intervals, and no tests between models. Those need subjects, or a bootstrap.".into()
        }
    }];
    notes.extend(ranking.left_out_notes());
    if ranking.chooses_layers && ranking.has(|ranked| ranked.ci_low) {
        let figures = if ranking.over.is_some() {
            "Tests and intervals"
        } else {
            "The intervals"
        };
        notes.push(format!(
            "{figures} allow for the choice of each model's best layer."
        ));
    }
    if let Some(last) = ranking.comparisons.last() {
        let mut note = "Each lead is over the next in the ranking, with a two-sided test and Holm's correction for all pairs.".to_owned();
        if ranking
            .models
            .get(last.place_b + 1)
            .is_some_and(|next| next.mean.is_some())
        {
            note += &format!(" Only the closest {} are compared.", last.place_b + 1);
        }
        notes.push(note);
    }
    if ranking.has(|ranked| ranked.p_chance) {
        let is_zero = ranking.over.is_some() && is_chance_zero(plan, ranking.measure);
        let chance = if is_zero {
            "a score of 0"
        } else {
            "the score of shuffled stimuli"
        };
        notes.push(format!(
            "Chance is {chance}, and its test is one-sided, with Holm's correction over the ranking."
        ));
    } else if ranking.over.is_some() && ranking.has(|ranked| ranked.ci_low) {
        notes.push(
            "Unrelated layers do not score 0 here, so a test against chance needs a run with permutations."
                .into(),
        );
    }
    if ranking.has(|ranked| ranked.p_adjusted) {
        notes.extend(ranking.too_few_shuffles());
        notes.push(
            "A pair's p is against shuffled stimuli, corrected for all pairs of layers of the two models."
                .into(),
        );
    }
    notes
}

impl Ranked {
    /// Whether its `p_chance` is marked as a finding.
    #[doc(hidden)]
    pub fn is_above_chance(&self) -> bool {
        self.p_chance.is_some_and(|p| p <= FINDING)
    }
}

impl Ranking {
    pub(super) fn explained(self, plan: &Plan) -> Self {
        let notes = [notes_on_scores(&self), notes_on_tests(&self, plan)].concat();
        Self { notes, ..self }
    }

    pub(super) fn ci_percent(&self) -> f32 {
        (100.0 * self.ci_level) as f32
    }

    /// Whether any of its models has this figure.
    pub(super) fn has(&self, figure: fn(&Ranked) -> Option<f64>) -> bool {
        self.models.iter().any(|ranked| figure(ranked).is_some())
    }

    /// Says so if `p_chance` comes from shuffles alone, and those are too few for it to be a finding.
    pub(super) fn too_few_shuffles(&self) -> Option<String> {
        let least = self.candidates as f64 / (1 + self.permutations) as f64;
        let shuffles = counted(self.permutations, "shuffle");
        (self.over.is_none() && least > FINDING).then(|| {
            format!("With {shuffles}, the corrected test against chance cannot reach p ≤ {FINDING}.")
        })
    }

    /// What the tests leave out, and why.
    pub(super) fn left_out_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.leaves_out_layers {
            notes.push(format!(
                "The tests leave out layers that have no score in over {MOST_UNSCORED_PERCENT}% of the resamples. Nearly \
                 all stimuli are equal in such a layer, or in the target."
            ));
        }
        if !self.untested.is_empty() {
            notes.push(format!(
                "Not tested, and so compared at p = 1: {}.",
                listed(&self.untested)
            ));
        }
        notes
    }

    /// The noise ceiling in words, if there is one.
    #[doc(hidden)]
    pub fn ceiling_text(&self) -> Option<String> {
        let ceiling = self.noise_ceiling?;
        Some(match ceiling.upper {
            Some(upper) => format!("Noise ceiling: {} to {}", rounded(ceiling.lower), rounded(upper)),
            None => format!("Noise ceiling: {} between two subjects", rounded(ceiling.lower)),
        })
    }

    /// What to make of a lower noise ceiling near 0, if that is where it lies.
    pub(super) fn low_ceiling_note(&self) -> Option<&'static str> {
        let is_low = self.measure.about().higher_is_closer && self.noise_ceiling?.lower < LOW_CEILING;
        is_low.then_some("The lower noise ceiling is near 0: the subjects hardly agree with each other, so reaching it says little.")
    }

    /// For each of `models`, the ranks that it beats, such as "3, 5–9". The closest has rank 1.
    #[doc(hidden)]
    pub fn beaten_ranks(&self) -> Vec<String> {
        let mut beaten = vec![Vec::new(); self.models.len()];
        for comparison in self
            .comparisons
            .iter()
            .filter(|comparison| comparison.p_adjusted <= FINDING)
        {
            beaten[comparison.place_a].push(comparison.place_b + 1);
        }
        let run_text = |run: &[usize]| match run {
            [first, .., last] => format!("{first}–{last}"),
            _ => run[0].to_string(),
        };
        let text =
            |ranks: &Vec<usize>| Vec::from_iter(ranks.chunk_by(|a, b| a + 1 == *b).map(run_text)).join(", ");
        beaten.iter().map(text).collect()
    }

    /// The test of the closest against the next, in words.
    #[doc(hidden)]
    pub fn lead_text(&self) -> Option<String> {
        let lead = self.comparisons.first()?;
        if self.untested.contains(&lead.a) || self.untested.contains(&lead.b) {
            return Some(format!("It is not tested against the next, {}.", lead.b));
        }
        let verdict = if lead.p_adjusted <= FINDING {
            "It beats"
        } else {
            "It cannot be told from"
        };
        let p = as_p_value(lead.p_adjusted, 0);
        let relation = if p.starts_with('<') { "" } else { "= " };
        Some(format!(
            "{verdict} the next, {} (adjusted p {relation}{p}).",
            lead.b
        ))
    }

    /// The columns' titles, and then a row for each of `models`. A column that would be empty is left out.
    #[doc(hidden)]
    pub fn table(&self) -> Vec<Vec<String>> {
        let leads = Vec::from_iter(
            self.comparisons
                .iter()
                .filter(|pair| pair.place_a + 1 == pair.place_b),
        );
        let beaten = self.beaten_ranks();
        let interval_title = format!("{}% interval", self.ci_percent());
        let cells = |(place, ranked): (usize, &Ranked)| {
            let lead = leads.get(place);
            let interval = ranked.ci_low.zip(ranked.ci_high);
            [
                ("model", Some(ranked.model.clone())),
                ("layer", ranked.layer.clone()),
                ("target's layer", ranked.target_layer.clone()),
                (
                    if self.subjects.is_some() { "mean" } else { "score" },
                    Some(rounded(ranked.mean.unwrap_or(f64::NAN))),
                ),
                ("sem", ranked.sem.map(rounded)),
                (
                    "held out",
                    ranked.held_out_mean.filter(|_| self.chooses_layers).map(rounded),
                ),
                (
                    &*interval_title,
                    interval.map(|(low, high)| format!("{} to {}", rounded(low), rounded(high))),
                ),
                (
                    "pair's p",
                    ranked.p_adjusted.map(|p| as_p_value(p, self.permutations)),
                ),
                ("p, chance", ranked.p_chance.map(|p| as_p_value(p, 0))),
                ("lead", lead.map(|lead| rounded(lead.difference))),
                ("p, lead", lead.map(|lead| as_p_value(lead.p_adjusted, 0))),
                (
                    "beats",
                    Some(beaten[place].clone()).filter(|ranks| !ranks.is_empty()),
                ),
            ]
        };
        let rows = Vec::from_iter(self.models.iter().enumerate().map(cells));
        let mut table = vec![Vec::new(); 1 + rows.len()];
        for (column, (title, _)) in rows.first().into_iter().flatten().enumerate() {
            let texts = rows.iter().map(|row| &row[column]).map(|(_, text)| text);
            if texts.clone().any(Option::is_some) {
                table[0].push(title.to_string());
                table[1..]
                    .iter_mut()
                    .zip(texts)
                    .for_each(|(row, text)| row.push(text.clone().unwrap_or_default()));
            }
        }
        table
    }
}
