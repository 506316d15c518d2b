//! The report: one HTML file that draws itself from embedded data. `data.js` has that data's types.

mod pack;

use std::io::{self, Write};

use ndarray::{Array2, ArrayView1};
use repsim_core::{About, Measure, Result, as_flag};
use repsim_engine::results::{Ranking, Results, Rule, as_p_value};
use serde_json::{Value, json};

use crate::colour::{LINES, palette};
use crate::map::{self, Side};
use crate::{MARK, ReportOptions, families, methods};

const SCRIPTS: [&str; 6] = [
    include_str!("data.js"),
    include_str!("svg.js"),
    include_str!("heat_map.js"),
    include_str!("charts.js"),
    include_str!("views.js"),
    include_str!("main.js"),
];

fn side(results: &Results, side: &Side) -> Value {
    let (mut models, mut layers) = (Vec::new(), Vec::new());
    for (model, own) in &side.models {
        layers.extend(side.layers[own.clone()].iter().map(|(layer, place)| {
            json!({"name": layer.name, "label": layer.label, "model": models.len(), "status": results.record.status(*place)})
        }));
        models.push(json!({"name": model.name, "label": model.label, "start": own.start, "end": own.end}));
    }
    json!({"models": models, "layers": layers})
}

fn summary(results: &Results, measure: Measure, rule: Rule) -> Result<Value> {
    let (values, square) = (results.summary(measure, rule)?, results.record.frozen.plan.shape.against == 0);
    let ends = results
        .summary_intervals(measure, rule)?
        .map(|all| [0, 1].map(|end| pack::scores(all.iter().map(|ends| &ends[end]))));
    Ok(
        json!({"values": pack::scores(&values), "ends": ends, "families": square.then(|| families::order(&measure.about(), &values))}),
    )
}

fn ranking(results: &Results, rows: &Side, ranking: &Ranking) -> Value {
    let (errors, caption) = map::error_bars(results, ranking);
    let lead = ranking.comparisons.first().map(|own| {
        let verdict = match [own.p_adjusted, own.p_strict].map(|p| p <= 0.05) {
            [_, true] => "It beats",
            [true, false] => "Only the less strict test tells it from",
            [false, false] => "It cannot be told from",
        };
        let [adjusted, strict] = [own.p_adjusted, own.p_strict].map(|p| as_p_value(p, 0));
        format!("{verdict} the next, {} (adjusted p = {adjusted}, strict p = {strict}).", own.b)
    });
    let bars = ranking.models.iter().zip(errors).map(|(own, [low, high])| {
        let (model, label) = rows.ranked(own);
        json!({"model": model, "label": label, "value": own.mean, "low": low, "high": high, "heldOut": own.held_out_mean})
    });
    json!({
        "bars": Vec::from_iter(bars), "caption": caption, "table": ranking.table(), "notes": ranking.notes,
        "lead": lead,
        "subjects": ranking.subjects, "ceilingText": ranking.ceiling_text(),
        "ceiling": ranking.noise_ceiling.map(|own| [own.lower, own.upper.unwrap_or(own.lower)]),
        "curves": ([0, 1].map(|figure| pack::scores(rows.layers.iter().map(|&(_, row)| &ranking.by_row[row][figure])))),
    })
}

/// Each row's closest column: in another model if there are several, and never itself.
fn matches(about: &About, scores: &Array2<f64>, rows: &Side, square: bool) -> Vec<Option<usize>> {
    let closest = |scores: ArrayView1<f64>, barred: std::ops::Range<usize>| {
        let allowed = (0..scores.len())
            .filter(|column| !(square && barred.contains(column) || scores[*column].is_nan()));
        allowed.rev().max_by(|&a, &b| about.closeness(scores[a]).total_cmp(&about.closeness(scores[b])))
    };
    let each = rows.models.iter().flat_map(|(_, own)| own.clone().map(move |row| (row, own)));
    each.map(|(row, own)| {
        closest(scores.row(row), if rows.models.len() > 1 { own.clone() } else { row..row + 1 })
    })
    .collect()
}

fn measure(results: &Results, rows: &Side, measure: Measure) -> Result<Value> {
    let (record, about, mirrored) = (&results.record, measure.about(), results.record.is_mirrored(measure));
    let packed = |values: &Array2<f64>, whole: &dyn Fn(f64) -> f64| {
        let kept = values.indexed_iter().filter(|((row, column), _)| !mirrored || column <= row);
        pack::whole(kept.map(|(_, &value)| whole(value)))
    };
    let part = |name: &str, whole: &dyn Fn(f64) -> f64| {
        let values = record.parts().contains(&name).then(|| map::values(results, measure, Some(name)));
        values.transpose().map(|values| values.map(|values| packed(&values, whole)))
    };
    let (scores, first) = (map::values(results, measure, None)?, results.scored(measure, 0..1)?.get(0, 0));
    let [lowest, highest] = about.finite_range();
    let least = if scores.iter().any(|&score| score < 0.0) { lowest } else { 0.0 };
    let mut all = json!({
        "name": measure, "sign": about.closeness(1.0), "symmetric": about.symmetric, "mirrored": mirrored,
        "range": [least, highest], "scores": packed(&scores, &pack::units),
        "matches": matches(&about, &scores, rows, record.frozen.plan.shape.against == 0),
        "summaries": Rule::ALL.into_iter().map(|rule| summary(results, measure, rule)).collect::<Result<Vec<_>>>()?,
        "rankings": Vec::from_iter(map::rankings(results, measure)?.iter().map(|own| ranking(results, rows, own))),
    });
    if let Some(interval) = first.and_then(|score| score.interval) {
        let label = format!("{}% interval over stimuli", (100.0 * interval.level) as f32);
        all["intervals"] =
            json!({"label": label, "ends": [part("ci_low", &pack::units)?, part("ci_high", &pack::units)?]});
    }
    if let Some(chance) = first.and_then(|score| score.chance) {
        let reached = |p: f64| p * (1 + chance.permutations) as f64 - 1.0;
        all["chance"] = json!({
            "shuffles": chance.permutations, "means": part("chance_mean", &pack::units)?,
            "reached": part("p_value", &reached)?, "reachedByAny": part("p_adjusted", &reached)?,
        });
    }
    Ok(all)
}

/// Writes the page.
pub fn write_page(results: &Results, options: &ReportOptions, out: &mut dyn Write) -> io::Result<()> {
    let (record, [rows, columns]) = (&results.record, map::sides(results));
    let measures = record.measures().iter().map(|&own| measure(results, &rows, own));
    let files = record
        .frozen
        .fingerprints
        .iter()
        .map(|file| format!("{} ({} bytes)", file.path.display(), file.stamp.bytes));
    let data = json!({
        "square": record.frozen.plan.shape.against == 0,
        "subjects": record.frozen.plan.shape.subjects,
        "rows": side(results, &rows),
        "columns": side(results, &columns),
        "measures": measures.collect::<Result<Vec<_>>>().map_err(io::Error::other)?,
        "rules": Rule::ALL.map(|rule| results.description(rule)),
        "defaultRule": Rule::default() as usize,
        "range": options.range,
        "palette": palette(),
        "lines": LINES,
        "warnings": Vec::from_iter(record.warnings().iter().map(|warning| warning.spelled(as_flag))),
        "methods": methods::paragraph(record),
        "notes": record.frozen.notes,
        "files": Vec::from_iter(files),
    });
    // Without a `<`, no name can end the element that holds it.
    let (data, body, script) =
        (data.to_string().replace('<', "\\u003c"), include_str!("page.html"), SCRIPTS.concat());
    write!(
        out,
        "<!doctype html>{MARK}\n{body}<script id=\"data\" type=\"application/json\">{data}</script>\n<script>{script}</script>\n"
    )
}
