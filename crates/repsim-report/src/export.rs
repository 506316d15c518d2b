//! The scores as a long table.

use std::collections::BTreeSet;
use std::io::{self, Write};

use repsim_engine::Score;
use repsim_engine::results::{Record, Results, csv_label, csv_text};

/// The columns that every export has.
pub const CSV_COLUMNS: [&str; 7] = [
    "measure", "model_a", "layer_a", "model_b", "layer_b", "score", "reason",
];

/// How much the table holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CsvForm {
    /// A symmetric measure has each pair once.
    Short,
    /// Every pair is there in both directions, with each layer's depth and tags.
    Full,
}

/// The columns that describe the two layers of a pair: `depth_a`, `depth_b`, and the same for each tag.
struct LayerColumns {
    titles: Vec<String>,
    /// For each layer of the run: its depth, and then its tags.
    values: Vec<Vec<String>>,
}

impl LayerColumns {
    fn of(record: &Record, form: CsvForm) -> Self {
        let arrays = &record.frozen.manifest.arrays;
        if form == CsvForm::Short {
            return Self {
                titles: Vec::new(),
                values: vec![Vec::new(); arrays.len()],
            };
        }
        let tags = BTreeSet::from_iter(arrays.iter().flat_map(|array| array.tags.keys()));
        let title = |tag: &&String| {
            if ["model", "layer", "depth"].contains(&tag.as_str()) {
                format!("tag_{tag}")
            } else {
                csv_text(tag).into()
            }
        };
        let stems = ["depth".into()].into_iter().chain(tags.iter().map(title));
        let values = arrays.iter().zip(record.frozen.depths()).map(|(array, depth)| {
            let labels = tags.iter().map(|&tag| {
                array
                    .tags
                    .get(tag)
                    .map_or(String::new(), |label| csv_label(label).into())
            });
            [depth.to_string()].into_iter().chain(labels).collect()
        });
        Self {
            titles: stems
                .flat_map(|stem| [format!("{stem}_a"), format!("{stem}_b")])
                .collect(),
            values: values.collect(),
        }
    }

    fn between(&self, a: usize, b: usize) -> impl Iterator<Item = String> {
        self.values[a]
            .iter()
            .zip(&self.values[b])
            .flat_map(|(a, b)| [a.clone(), b.clone()])
    }
}

/// The cells from `score` on. An undefined number is left empty.
fn figures(score: &Score) -> Vec<String> {
    let number = |value: f64| {
        if value.is_nan() {
            String::new()
        } else {
            value.to_string()
        }
    };
    let mut cells = vec![
        number(score.value),
        score
            .undefined
            .map(|reason| reason.to_string())
            .unwrap_or_default(),
    ];
    cells.extend(
        score
            .interval
            .iter()
            .flat_map(|interval| [interval.low, interval.high, interval.std].map(number)),
    );
    cells.extend(
        score
            .chance
            .iter()
            .flat_map(|chance| [chance.p_value, chance.mean].map(number)),
    );
    cells.extend(score.chance.and_then(|chance| chance.p_adjusted).map(number));
    cells
}

/// The csv crate's own conversion would hide a closed pipe.
fn as_io_error(error: csv::Error) -> io::Error {
    if let csv::ErrorKind::Io(cause) = error.kind() {
        cause.kind().into()
    } else {
        io::Error::other(error)
    }
}

/// One row for each measure and pair of different layers.
pub fn write_csv(results: &Results, form: CsvForm, out: &mut dyn Write) -> io::Result<()> {
    let record = &results.record;
    let names = &record.frozen.layers;
    let shape = &record.frozen.plan.shape;
    let first_column = shape.column_layer(0);
    let layer_columns = LayerColumns::of(record, form);
    let parts = ["ci_low", "ci_high", "std", "p_value", "chance_mean", "p_adjusted"];
    let titles = CSV_COLUMNS
        .into_iter()
        .chain(parts.into_iter().filter(|part| record.parts().contains(part)));
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(titles.chain(layer_columns.titles.iter().map(String::as_str)))
        .map_err(as_io_error)?;
    for &measure in record.measures() {
        let is_triangle = form == CsvForm::Short && record.is_mirrored(measure);
        for block in results.blocks() {
            let scored = results.scored(measure, block.clone()).map_err(io::Error::other)?;
            let pairs = block
                .clone()
                .flat_map(|a| (if is_triangle { a } else { first_column }..names.len()).map(move |b| (a, b)));
            for (a, b) in pairs.filter(|(a, b)| a != b) {
                let Some(score) = scored.get(a - block.start, b - first_column) else {
                    continue;
                };
                let mut cells = vec![measure.to_string()];
                let pair = [&names[a].model, &names[a].layer, &names[b].model, &names[b].layer];
                cells.extend(pair.map(|name| csv_text(name).into_owned()));
                cells.extend(figures(&score));
                cells.extend(layer_columns.between(a, b));
                csv.write_record(cells).map_err(as_io_error)?;
            }
        }
    }
    csv.flush()
}
