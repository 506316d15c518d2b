//! Whether rows of which nothing is declared may be taken as independent.

use repsim_core::{Error, Layer, Measure, Result};
use repsim_io::Dataset;

use super::distances::Distances;
use super::{chosen, neighbours, repeats};
use crate::plan::Plan;
use crate::request::{Control, Request};

/// How alike neighbours must be in two layers, as the product of their likenesses. That product is the order of
/// what leaks into a score.
const JOINT_LIKENESS: f64 = 0.05;

/// RDMs are usually sorted by category for display, so up to this likeness theirs counts for nothing.
const SORTED_RDM_LIKENESS: f64 = 0.2;

/// What was seen in one layer.
struct Seen {
    layer: usize,
    /// How much closer its neighbouring rows are than any two, or 0 if chance could account for it.
    likeness: f64,
    /// How many rows equal an earlier one, if they are many.
    repeats: Option<usize>,
}

/// Fails if the run needs independent rows, and neighbouring ones are alike on both sides or many of a layer's are equal.
pub fn check(zoo: &Dataset, plan: &Plan, control: &Control) -> Result<()> {
    let Some(statistics) = statistics_at_stake(&plan.request) else {
        return Ok(());
    };
    let layers = chosen::layers(&plan.shape, usize::MAX);
    let seen = chosen::see_each(zoo, &layers, control, |layer, source| {
        see(layer, source, layers.len())
    })?;
    let name = |seen: &Seen| zoo.entries[seen.layer].full_name();
    let finding = if let Some([first, second]) = alike_pair(plan, &seen) {
        format!(
            "neighbouring rows are alike in {} and in {}: they are {:.0}% and {:.0}% closer than other pairs",
            name(first),
            name(second),
            100.0 * first.likeness,
            100.0 * second.likeness
        )
    } else if let Some((seen, repeats)) = seen.iter().find_map(|seen| Some((seen, seen.repeats?))) {
        format!(
            "{repeats} of the {} rows of {} repeat an earlier row",
            plan.shape.samples,
            name(seen)
        )
    } else {
        return Ok(());
    };
    Err(Error::input(format!(
        "{finding}. If the samples depend on each other, {statistics} would be wrong, so say how they do. Give \
         ⟦time_series true⟧ if rows follow each other in time; ⟦groups⟧ with each row's document, story, run or \
         repeated stimulus; or ⟦independent true⟧ if they are independent stimuli that are only sorted or equal"
    )))
}

/// Those of a run's results that rest on the design, as a phrase.
fn statistics_at_stake(request: &Request) -> Option<String> {
    let statistics = [
        ("the scores of ridge", request.measures.contains(&Measure::Ridge)),
        ("the p-values", request.permutations.is_some()),
        ("the intervals", request.bootstrap.is_some()),
    ];
    let asked = Vec::from_iter(
        statistics
            .into_iter()
            .filter_map(|(name, is_asked)| is_asked.then_some(name)),
    );
    (!asked.is_empty()).then(|| asked.join(" and "))
}

/// `looks` is the number of layers that get one, and so a chance to seem dependent.
fn see(layer: usize, source: &Layer, looks: usize) -> Result<Seen> {
    if !source.is_rdm() {
        let likeness = neighbours::likeness(&Distances::of_activations(source)?, looks);
        return Ok(Seen {
            layer,
            likeness,
            repeats: repeats::of_activations(source)?,
        });
    }
    let mut rows = repeats::EqualRows::default();
    let distances = Distances::of_rdm(source, |row| rows.add(row))?;
    // A model that puts the stimuli in categories states a hypothesis, and says nothing of how they were sampled.
    if distances.is_categorical() {
        return Ok(Seen {
            layer,
            likeness: 0.0,
            repeats: None,
        });
    }
    let likeness = Some(neighbours::likeness(&distances, looks)).filter(|&found| found > SORTED_RDM_LIKENESS);
    Ok(Seen {
        layer,
        likeness: likeness.unwrap_or(0.0),
        repeats: rows.many_repeats(0.0),
    })
}

/// Two layers that are scored against each other, and whose neighbouring rows are alike enough to matter.
fn alike_pair<'s>(plan: &Plan, seen: &'s [Seen]) -> Option<[&'s Seen; 2]> {
    let mut falling = Vec::from_iter(seen);
    falling.sort_by(|a, b| b.likeness.total_cmp(&a.likeness));
    falling.iter().find_map(|&first| {
        let mut alike = falling
            .iter()
            .take_while(|second| first.likeness * second.likeness > JOINT_LIKENESS);
        alike
            .find(|second| chosen::are_scored(plan, first.layer, second.layer))
            .map(|&second| [first, second])
    })
}
