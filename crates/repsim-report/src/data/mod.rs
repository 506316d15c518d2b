//! All that the page and the figures show of a run, as one JSON object. `figures/data.js` has its types.

mod clustering;
mod colour;
mod labels;
mod measure;
mod pack;
mod ranking;
mod sides;

use repsim_core::{Error, Result, as_flag};
use repsim_engine::results::{Results, Rule};
use serde_json::json;

pub use colour::palette;
pub use ranking::has_rankings;

use crate::methods::{self, RankingTests};
use crate::options::ReportOptions;
use measure::MeasureData;
use ranking::{RankingData, rankings, ranks_layers};
use sides::Side;

/// The rules whose summaries differ from each other in this run, with the default first. A rule says how the scores of
/// two models' layers give one number.
fn distinct_rules(results: &Results) -> &'static [Rule] {
    let shape = &results.record.frozen.plan.shape;
    let has_model_of_several_layers =
        |side: &[std::ops::Range<usize>]| side.iter().any(|model| model.len() > 1);
    let row_models = shape.row_models();
    let column_models = shape.column_models();
    // With subjects, a column model's layers are its subjects, which every rule averages over.
    let rows_offer_a_choice = has_model_of_several_layers(row_models);
    let columns_offer_a_choice = !shape.subjects && has_model_of_several_layers(column_models);
    if !rows_offer_a_choice && !columns_offer_a_choice {
        &[Rule::Best]
    } else if shape.subjects {
        &[Rule::Best, Rule::Mean, Rule::Last]
    } else {
        &[Rule::Best, Rule::Matched, Rule::Max, Rule::Mean, Rule::Last]
    }
}

/// The JSON text of a run, which is the `Data` of `figures/data.js`.
pub fn gather(results: &Results, options: &ReportOptions) -> Result<String> {
    if options.over.is_some() && !has_rankings(results) {
        return Err(Error::input(
            "⟦over⟧ is for the ranking against a target, and this report has none; score with ⟦against⟧, or use `rank`",
        ));
    }

    let record = &results.record;
    let [rows, columns] = &Side::rows_and_columns(results);
    let rules = distinct_rules(results);
    let ranks_layers = ranks_layers(results);

    let mut measures = Vec::new();
    let mut tests = RankingTests::default();
    for &measure in record.measures() {
        let mut rankings_json = Vec::new();
        for ranking in &rankings(results, measure, options.over)? {
            tests.include(ranking);
            let ranking_data = RankingData {
                ranking,
                rows,
                columns,
                ranks_layers,
            };
            rankings_json.push(ranking_data.to_json());
        }

        let measure_data = MeasureData {
            results,
            measure,
            rows,
            rules,
        };
        let mut measure_json = measure_data.to_json()?;
        measure_json["rankings"] = rankings_json.into();
        measures.push(measure_json);
    }

    let files = record
        .frozen
        .fingerprints
        .iter()
        .map(|file| format!("{} ({} bytes)", file.path.display(), file.stamp.bytes));
    let rules_json = rules
        .iter()
        .map(|&rule| json!({"name": rule.to_string(), "description": results.description(rule)}));
    let mut data = json!({
        "square": record.frozen.plan.shape.against == 0,
        "subjects": record.frozen.plan.shape.subjects,
        "ranksLayers": ranks_layers,
        "size": methods::size_in_words(record),
        "rows": rows.to_json(results),
        "columns": columns.to_json(results),
        "rules": Vec::from_iter(rules_json),
        "matchedDepths": rows.matched_depths(columns),
        "range": options.range,
        "palette": palette(),
        "curveColours": colour::CURVE_COLOURS,
        "letterWidths": labels::letter_widths(),
        "warnings": Vec::from_iter(record.warnings().iter().map(|warning| warning.spelled(as_flag))),
        "methods": methods::paragraph(record, &tests),
        "notes": record.frozen.notes,
        "files": Vec::from_iter(files),
    });
    data["measures"] = measures.into();
    Ok(data.to_string())
}
