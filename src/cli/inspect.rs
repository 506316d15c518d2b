use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Args;
use repsim::{ArrayManifest, Error, Health, Result, SampleManifest, Zoo};

use super::flags::{HardwareFlags, ZooFlags};
use super::{Console, printable};

#[derive(Args)]
pub struct Inspect {
    /// Activation files and folders of them
    #[arg(required = true)]
    zoo: Vec<PathBuf>,
    /// Print the manifest as run.json keeps it, and make no health checks
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: ZooFlags,
    #[command(flatten)]
    hardware: HardwareFlags,
}

impl Inspect {
    pub fn run(&self, console: &Console) -> Result<()> {
        let zoo = self.hardware.open(self.reading.resolve()?.files(&self.zoo))?;
        if self.json {
            return console
                .print(&(serde_json::to_string_pretty(zoo.manifest()).map_err(Error::input)? + "\n"));
        }
        let health = zoo.inspect(&console.watch(self.hardware.resolve()))?;
        console.print(&(table(&zoo, &health) + &samples(&zoo.manifest().samples)))
    }
}

/// Such as "24 sample × 3 repeat × 6 feature, from y.npy, with subject=01".
fn source(array: &ArrayManifest) -> String {
    let axes = array
        .shape
        .iter()
        .zip(&array.axes)
        .map(|(len, axis)| format!("{len} {axis}"));
    let mut text = Vec::from_iter(axes).join(" × ");
    if let Some(file) = &array.file {
        let here = std::env::current_dir().unwrap_or_default();
        let inside = file.strip_prefix(&here).ok().filter(|_| here != Path::new("/"));
        text += &format!(", from {}", inside.unwrap_or(file).display());
    }
    if !array.tags.is_empty() {
        let tags = Vec::from_iter(array.tags.iter().map(|(name, value)| format!("{name}={value}")));
        text += &format!(", with {}", tags.join(" "));
    }
    if let Some(extraction) = &array.extraction {
        text += &format!(
            ", extracted from {} in {} with pooling {}",
            extraction.source(),
            extraction.dtype,
            extraction.pooling
        );
    }
    printable(&text)
}

fn table(zoo: &Zoo, health: &[Health]) -> String {
    let labels = Vec::from_iter(zoo.layers().iter().map(|name| printable(&name.to_string())));
    let width = labels
        .iter()
        .map(|label| label.chars().count())
        .max()
        .unwrap_or(0)
        .max(5);
    let features = zoo.features();
    let samples = zoo.samples();
    let mut table = format!(
        "{:width$}  samples  features  non-finite  constant columns  duplicate rows  top column  top row  array\n",
        "layer"
    );
    for (layer, (label, health)) in labels.iter().zip(health).enumerate() {
        let [constant, duplicate] = [health.constant_columns, health.duplicate_rows]
            .map(|count| count.map_or("-".into(), |count| count.to_string()));
        let [column, row] = [health.top_column_share, health.top_row_share]
            .map(|share| share.map_or("-".into(), |share| format!("{:.1}%", 100.0 * share)));
        let non_finite = if health.non_finite { "yes" } else { "no" };
        table += &format!(
            "{label:width$}  {samples:7}  {:8}  {non_finite:>10}  {constant:>16}  {duplicate:>14}  {column:>10}  {row:>7}  {}\n",
            features[layer],
            source(&zoo.manifest().arrays[layer])
        );
    }
    table
}

/// A line for each kind of label that the samples have.
fn samples(samples: &SampleManifest) -> String {
    let mut lines = Vec::new();
    if let Some([first, .., last]) = samples.ids.as_deref() {
        lines.push(format!("ids: from '{first}' to '{last}'"));
    }
    if let Some(groups) = &samples.groups {
        lines.push(format!("groups: {}", BTreeSet::from_iter(groups).len()));
    }
    if let Some(test) = &samples.test {
        lines.push(format!(
            "test set: {} samples",
            test.iter().filter(|&&is_test| is_test).count()
        ));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}
