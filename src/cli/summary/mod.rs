//! What is printed of a finished run.

mod above_chance;
mod model_table;

use std::path::Path;

use repsim::{Measure, Result, Results, Rule};

use self::model_table::ModelTable;
use super::Console;

/// Prints each measure's summary by model, and notes on where to go next. `rule` says how the scores of two
/// models' layers give one number.
pub fn show(results: &Results, folder: &Path, rule: Rule, console: &Console) -> Result<()> {
    let mut sections = Vec::new();
    for &measure in results.measures() {
        sections.push(describe_measure(results, measure, rule)?);
    }
    console.print(&sections.join("\n"))?;

    if rule == Rule::Last {
        console.note(&format!(
            "the last layers are {}",
            last_layers(results).join(", ")
        ));
    }
    console.note(&format!("results are in {}", folder.display()));
    if !results.against().is_empty() {
        console.note("`repsim rank` ranks the models in that folder, and `repsim report` draws them");
    }
    Ok(())
}

/// One measure's table of models, followed by its intervals and tests if the run has them.
fn describe_measure(results: &Results, measure: Measure, rule: Rule) -> Result<String> {
    let table = ModelTable::new(results, measure, rule)?;
    let mut lines = table.score_lines();

    // All scores share one confidence level and one number of permutations, so both are read from the first score.
    if let Some(first_score) = results.rows(measure, 0..1)?.get(0, 0) {
        if let Some(interval) = first_score.interval {
            lines.extend(table.interval_lines(interval.level));
        }
        if let Some(chance) = first_score.chance {
            lines.extend(table.chance_lines(chance.permutations));
            lines.extend(above_chance::describe(results, measure, chance)?);
        }
    }
    Ok(lines.join("\n") + "\n")
}

/// The name of each model's layer of greatest depth. Where the input records no order of layers, as in a folder or in
/// HDF5, depths follow the sorted names, so the layer whose name sorts last counts as the deepest.
fn last_layers(results: &Results) -> Vec<String> {
    // In a run with subjects, the layers of `against` are subjects. They have no order of depth, so none is listed.
    let against = if results.has_subjects() {
        &[]
    } else {
        results.against()
    };
    let names = results.layers().iter().chain(against);
    // `depths` covers both sides. If the second is left out above, `zip` drops its depths.
    let layers = Vec::from_iter(names.zip(results.depths()));

    let mut last_layers = Vec::new();
    for model_layers in layers.chunk_by(|(first, _), (second, _)| first.model == second.model) {
        if let Some((name, _)) = model_layers.iter().max_by_key(|(_, depth)| depth) {
            last_layers.push(name.to_string());
        }
    }
    last_layers
}
