use std::fmt;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use ndarray::Array2;
use repsim_report::CsvForm;

use crate::{
    Health, LayerName, Manifest, Measure, RankOptions, Ranking, ReportOptions, Result, Rule, Scored,
    SummaryChance, Warning,
};

/// A finished run. When it is loaded from a folder, its matrices stay there until they are asked for.
#[derive(Clone)]
pub struct Results(pub(crate) repsim_engine::results::Results);

/// One number for each pair of models.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The models of the rows.
    pub rows: Vec<String>,
    /// Those of the columns.
    pub columns: Vec<String>,
    /// NaN where no pair of their layers has a score.
    pub values: Array2<f64>,
    /// The two ends of each value's interval over stimuli, if the run has intervals. Folders of earlier releases may lack them.
    pub intervals: Option<Array2<[f64; 2]>>,
    /// Each value's test against chance, if the run has permutations. Folders of earlier releases have none.
    pub chances: Option<Array2<SummaryChance>>,
    /// What the values are.
    pub description: &'static str,
}

impl Results {
    /// Opens a result folder, of this release or of any before it.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        repsim_engine::results::Results::load(folder.as_ref()).map(Self)
    }

    /// Writes a result folder, as if the run had been given it. It is an error if the folder holds another run.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.0.save(folder.as_ref())
    }

    /// From a [record](Self::record) and each matrix, by its measure and the name of its [part](Self::details).
    #[doc(hidden)]
    pub fn restore(
        record: &str,
        matrix: impl FnMut(Measure, Option<&str>) -> Result<Array2<f64>>,
    ) -> Result<Self> {
        repsim_engine::results::Results::restore(record, matrix).map(Self)
    }

    /// The measures, in the order that they were asked for.
    pub fn measures(&self) -> &[Measure] {
        self.0.record.measures()
    }

    /// The layers of the rows.
    pub fn layers(&self) -> &[LayerName] {
        self.0.record.layers().0
    }

    /// The layers of the columns, if they are not those of the rows.
    pub fn against(&self) -> &[LayerName] {
        &self.0.record.frozen.layers[self.layers().len()..]
    }

    /// Whether the layers of the columns are subjects.
    #[doc(hidden)]
    pub fn has_subjects(&self) -> bool {
        self.0.record.frozen.plan.shape.subjects
    }

    /// One measure's whole matrix.
    pub fn scores(&self, measure: Measure) -> Result<Scored> {
        self.rows(measure, 0..self.layers().len())
    }

    /// Some of its rows, which are numbered from 0 again.
    pub fn rows(&self, measure: Measure, rows: Range<usize>) -> Result<Scored> {
        self.0.scored(measure, rows)
    }

    /// All rows in ranges that take a few megabytes each, for a result too large to hold.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        self.0.blocks()
    }

    /// The matrices beside a measure's scores, such as `ci_low` and `p_value`, by the names that their files have.
    pub fn details(&self, measure: Measure) -> Result<Vec<(&'static str, Array2<f64>)>> {
        let part = |name| Ok((name, self.0.matrix(measure, Some(name), 0..self.layers().len())?));
        self.0.record.parts().into_iter().map(part).collect()
    }

    /// With [`per_target`](crate::Options::per_target), each layer's score for each column of the layers that it was scored
    /// against, one layer's after another's. A constant column has NaN.
    pub fn per_target(&self, measure: Measure) -> Result<Array2<f64>> {
        self.0.whole(measure, Some("targets"))
    }

    /// A measure's arrays of other shapes, with their further axes flattened.
    #[doc(hidden)]
    pub fn other_parts(&self, measure: Measure) -> Result<Vec<(&'static str, Array2<f64>)>> {
        self.0
            .record
            .other_parts(measure)
            .into_iter()
            .map(|name| Ok((name, self.0.whole(measure, Some(name))?)))
            .collect()
    }

    /// All that a reader of the scores should know.
    pub fn warnings(&self) -> Vec<Warning> {
        self.0.record.warnings()
    }

    /// What was read and how, as [`Zoo::notes`](crate::Zoo::notes) has it.
    pub fn notes(&self) -> &[String] {
        &self.0.record.frozen.notes
    }

    /// Each layer's place in its model, from 0: for the rows' layers, then for those that they were scored against.
    pub fn depths(&self) -> Vec<usize> {
        self.0.record.frozen.depths()
    }

    /// How the inputs were read, as [`Zoo::manifest`](crate::Zoo::manifest) has it. A folder of format 1 knows only the names.
    pub fn manifest(&self) -> &Manifest {
        &self.0.record.frozen.manifest
    }

    /// The health checks of the rows' layers, then of those that they were scored against.
    pub fn health(&self) -> &[Health] {
        &self.0.record.health
    }

    /// How the run was made, as `run.json` has it.
    pub fn record(&self) -> String {
        serde_json::to_string_pretty(&self.0.record).unwrap_or_default()
    }

    /// Sums a measure up by model.
    pub fn summary(&self, measure: Measure, rule: Rule) -> Result<Summary> {
        let [rows, columns] = self
            .0
            .record
            .models()
            .map(|side| side.into_iter().map(str::to_owned).collect());
        Ok(Summary {
            rows,
            columns,
            values: self.0.summary(measure, rule)?,
            intervals: self.0.summary_intervals(measure, rule)?,
            chances: self.0.summary_chances(measure, rule)?,
            description: self.0.description(rule),
        })
    }

    /// Ranks the zoo against each model of its second side, or without one against each of its own. `options` may be a
    /// [`By`](crate::By).
    pub fn rank(&self, measure: Measure, options: impl Into<RankOptions>) -> Result<Vec<Ranking>> {
        self.0.rank(measure, options.into(), None)
    }

    /// The same against one of those.
    pub fn rank_against(
        &self,
        measure: Measure,
        options: impl Into<RankOptions>,
        target: &str,
    ) -> Result<Ranking> {
        Ok(self.0.rank(measure, options.into(), Some(target))?.remove(0))
    }

    /// Writes an HTML page, and each measure's SVG figures beside it. It gives their paths.
    pub fn save_report(&self, page: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        self.save_report_with(page, &ReportOptions::new())
    }

    /// The same with options.
    pub fn save_report_with(&self, page: impl AsRef<Path>, options: &ReportOptions) -> Result<Vec<PathBuf>> {
        repsim_report::save_report(&self.0, page.as_ref(), options)
    }

    /// Writes the scores as a long CSV.
    pub fn write_csv(&self, mut out: impl Write) -> io::Result<()> {
        repsim_report::write_csv(&self.0, CsvForm::Short, &mut out)
    }

    /// The same into a file, which appears whole or not at all. It replaces only an earlier export.
    pub fn save_csv(&self, file: impl AsRef<Path>) -> Result<()> {
        repsim_report::save_csv(&self.0, CsvForm::Short, file.as_ref())
    }

    /// Writes that CSV with every pair in both directions, and with each layer's depth and tags.
    pub fn write_full_csv(&self, mut out: impl Write) -> io::Result<()> {
        repsim_report::write_csv(&self.0, CsvForm::Full, &mut out)
    }

    /// The same into a file.
    pub fn save_full_csv(&self, file: impl AsRef<Path>) -> Result<()> {
        repsim_report::save_csv(&self.0, CsvForm::Full, file.as_ref())
    }
}

impl fmt::Debug for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Results").field(&self.0.record).finish()
    }
}
