//! The scores as a long table.

use std::collections::BTreeSet;
use std::io::{self, Write};

use repsim_core::Measure;
use repsim_engine::Score;
use repsim_engine::results::{Record, Results, csv_label, csv_text};

/// The columns that every export has.
pub const CSV_COLUMNS: [&str; 7] = [
    "measure", "model_a", "layer_a", "model_b", "layer_b", "score", "reason",
];

/// The columns that follow [`CSV_COLUMNS`], if the run has intervals or shuffles.
const INFERENCE_COLUMNS: [&str; 6] = ["ci_low", "ci_high", "std", "p_value", "chance_mean", "p_adjusted"];

/// Which rows and columns the table has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CsvForm {
    /// A symmetric measure has each pair once.
    Short,
    /// Every pair is there in both directions, with each layer's depth and tags.
    Full,
}

/// The columns that describe the two layers of a pair: `depth_a`, `depth_b`, and the same for each tag. A tag is a named
/// label of a layer, such as its seed.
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

        let mut titles = vec!["depth_a".to_owned(), "depth_b".to_owned()];
        for tag in &tags {
            let stem = tag_title(tag);
            titles.extend([format!("{stem}_a"), format!("{stem}_b")]);
        }

        let mut values = Vec::new();
        for (array, depth) in arrays.iter().zip(record.frozen.depths()) {
            let mut cells = vec![depth.to_string()];
            for &tag in &tags {
                cells.push(match array.tags.get(tag) {
                    Some(label) => csv_label(label).into(),
                    None => String::new(),
                });
            }
            values.push(cells);
        }
        Self { titles, values }
    }

    /// The cells of the pair of layers `a` and `b`, in the order of `titles`.
    fn cells(&self, a: usize, b: usize) -> impl Iterator<Item = String> {
        self.values[a]
            .iter()
            .zip(&self.values[b])
            .flat_map(|(cell_a, cell_b)| [cell_a.clone(), cell_b.clone()])
    }
}

/// A tag's name, with a prefix if its columns would otherwise clash with the table's.
fn tag_title(tag: &str) -> String {
    if ["model", "layer", "depth"].contains(&tag) {
        format!("tag_{tag}")
    } else {
        csv_text(tag).into()
    }
}

/// An undefined number is left empty.
fn number_cell(value: f64) -> String {
    if value.is_nan() {
        String::new()
    } else {
        value.to_string()
    }
}

/// The cells of `score`, `reason` and the `INFERENCE_COLUMNS`.
fn score_cells(score: &Score) -> Vec<String> {
    let reason = score.undefined.map(|reason| reason.to_string());
    let mut cells = vec![number_cell(score.value), reason.unwrap_or_default()];
    if let Some(interval) = &score.interval {
        cells.extend([interval.low, interval.high, interval.std].map(number_cell));
    }
    if let Some(chance) = &score.chance {
        cells.extend([chance.p_value, chance.mean].map(number_cell));
        cells.extend(chance.p_adjusted.map(number_cell));
    }
    cells
}

/// Keeps the kind of an I/O error. The csv crate's conversion loses it, which would hide a closed pipe.
fn as_io_error(error: csv::Error) -> io::Error {
    if let csv::ErrorKind::Io(cause) = error.kind() {
        cause.kind().into()
    } else {
        io::Error::other(error)
    }
}

/// Writes one row for each measure and pair of different layers.
pub fn write_csv(results: &Results, form: CsvForm, out: &mut dyn Write) -> io::Result<()> {
    let record = &results.record;
    let layer_columns = LayerColumns::of(record, form);

    let mut titles = Vec::from(CSV_COLUMNS);
    titles.extend(
        INFERENCE_COLUMNS
            .into_iter()
            .filter(|part| record.parts().contains(part)),
    );
    titles.extend(layer_columns.titles.iter().map(String::as_str));

    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(titles).map_err(as_io_error)?;
    for &measure in record.measures() {
        write_measure(results, measure, form, &layer_columns, &mut csv)?;
    }
    csv.flush()
}

/// Writes one measure's rows, reading its scores a block at a time.
fn write_measure(
    results: &Results,
    measure: Measure,
    form: CsvForm,
    layer_columns: &LayerColumns,
    csv: &mut csv::Writer<impl Write>,
) -> io::Result<()> {
    let record = &results.record;
    let names = &record.frozen.layers;
    // `a` and `b` are indices among all layers of the run: `a` of a row's layer, and `b` of a column's.
    let first_column_layer = record.frozen.plan.shape.column_layer(0);
    let is_triangle = form == CsvForm::Short && record.is_mirrored(measure);

    for block in results.blocks() {
        let scored = results.scored(measure, block.clone()).map_err(io::Error::other)?;
        for a in block.clone() {
            let first_b = if is_triangle { a } else { first_column_layer };
            for b in (first_b..names.len()).filter(|&b| b != a) {
                let Some(score) = scored.get(a - block.start, b - first_column_layer) else {
                    continue;
                };
                let mut cells = vec![measure.to_string()];
                let pair = [&names[a].model, &names[a].layer, &names[b].model, &names[b].layer];
                cells.extend(pair.map(|name| csv_text(name).into_owned()));
                cells.extend(score_cells(&score));
                cells.extend(layer_columns.cells(a, b));
                csv.write_record(cells).map_err(as_io_error)?;
            }
        }
    }
    Ok(())
}
