//! A finished run, whose matrices are read by blocks of rows, from memory or from its folder.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndarray::{Array2, Array3, Zip, s};
use repsim_core::{Error, Measure, Result, Source};
use repsim_io::store::read_if_there;
use repsim_io::{Stamp, Tensor, hash_of_file};
use xxhash_rust::xxh3::xxh3_64;

use super::parts::{self, Layout};
use super::record::Record;
use super::scored::Scored;
use crate::inference::{Chance, Interval, resample, shuffle};

pub(crate) const RUN_FILE: &str = "run.json";
/// The cells of one block.
const BLOCK: usize = 1 << 17;

/// One matrix.
#[derive(Clone)]
pub(crate) enum Table {
    BySlot(Arc<Vec<f64>>),
    Whole(Arc<Array2<f64>>),
    /// With the file's path, and its stamp when it was checked.
    File(Tensor, PathBuf, Stamp),
}

/// A finished run.
#[derive(Clone)]
pub struct Results {
    /// How it was made.
    pub record: Record,
    /// By measure, and by the name of the part where it is not the scores.
    pub(crate) tables: HashMap<(Measure, Option<&'static str>), Table>,
    /// That of its `run.json`, if it has a folder.
    pub(crate) hash: String,
}

/// The hash of a folder's `run.json`, if it has one.
pub(crate) fn run_hash(folder: &Path) -> Option<String> {
    hash_of_file(&folder.join(RUN_FILE)).ok()
}

pub(crate) fn file_name(measure: Measure, part: Option<&str>) -> PathBuf {
    part.map_or(format!("{measure}.npy"), |part| format!("{measure}.{part}.npy"))
        .into()
}

/// All rows of a matrix, cut so that each block is small.
pub(crate) fn blocks((rows, columns): (usize, usize)) -> impl Iterator<Item = Range<usize>> {
    let step = (BLOCK / columns).max(1);
    (0..rows)
        .step_by(step)
        .map(move |start| start..rows.min(start + step))
}

impl Results {
    /// Opens a finished folder.
    pub fn load(folder: &Path) -> Result<Self> {
        Self::find(folder)?.ok_or_else(|| {
            Error::bad_file(
                folder,
                "it holds no finished run; `repsim status` says what is left to do",
            )
        })
    }

    pub(crate) fn find(folder: &Path) -> Result<Option<Self>> {
        let file = folder.join(RUN_FILE);
        let Some(json) = read_if_there(&file).map_err(|cause| Error::bad_file(&file, cause))? else {
            return Ok(None);
        };
        let record = Record::parse(&json).map_err(|error| error.about(file.display()))?;
        let mut tables = HashMap::new();
        // The files are read later, perhaps from another working folder.
        let folder = std::path::absolute(folder).map_err(|cause| Error::bad_file(folder, cause))?;
        for &measure in record.measures() {
            for part in parts::all(&record.frozen, measure) {
                let file = folder.join(file_name(measure, part));
                let tensor = repsim_io::open_one(&file)?;
                let expected = Layout::of(&record.frozen, measure, part).shape;
                if tensor.shape() != expected {
                    let cause = format!(
                        "its shape is {:?}, but {RUN_FILE} has the layers for {expected:?}",
                        tensor.shape()
                    );
                    return Err(Error::bad_file(&file, cause));
                }
                let stamp = Stamp::of(&file).map_err(|cause| Error::bad_file(&file, cause))?;
                if let Some(checksum) = record.checksums.get(&file_name(measure, part))
                    && hash_of_file(&file)? != *checksum
                {
                    let cause = format!(
                        "it is damaged, or was edited: its checksum is not that in {RUN_FILE}; restore it, or score again into a new folder"
                    );
                    return Err(Error::bad_file(&file, cause));
                }
                tables.insert((measure, part), Table::File(tensor, file, stamp));
            }
        }
        Ok(Some(Self {
            record,
            tables,
            hash: format!("{:016x}", xxh3_64(&json)),
        }))
    }

    /// Puts results together again from their record and their whole matrices.
    pub fn restore(
        record: &str,
        mut matrix: impl FnMut(Measure, Option<&str>) -> Result<Array2<f64>>,
    ) -> Result<Self> {
        let record = Record::parse(record.as_bytes())?;
        let mut tables = HashMap::new();
        for &measure in record.measures() {
            for part in parts::all(&record.frozen, measure) {
                let whole = matrix(measure, part)?;
                if whole.dim() != Layout::of(&record.frozen, measure, part).dim() {
                    return Err(Error::input(format!(
                        "the matrices of {measure} do not have the results' shape"
                    )));
                }
                tables.insert(
                    (measure, part),
                    Table::Whole(whole.as_standard_layout().into_owned().into()),
                );
            }
        }
        Ok(Self {
            record,
            tables,
            hash: String::new(),
        })
    }

    /// All rows, cut so that each block is small.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        blocks(self.record.frozen.plan.shape.result())
    }

    /// All of a measure's scores, or of one of its other arrays, whose further axes are flattened.
    pub fn whole(&self, measure: Measure, part: Option<&str>) -> Result<Array2<f64>> {
        self.matrix(
            measure,
            part,
            0..Layout::of(&self.record.frozen, measure, part).dim().0,
        )
    }

    /// Some rows of a measure's scores, or of one of the [other parts](Record::parts).
    pub fn matrix(&self, measure: Measure, part: Option<&str>, rows: Range<usize>) -> Result<Array2<f64>> {
        let plan = &self.record.frozen.plan;
        let (all, columns) = Layout::of(&self.record.frozen, measure, part).dim();
        if rows.start > rows.end || rows.end > all {
            return Err(Error::input(format!(
                "the results have {all} rows, and so no rows {rows:?}"
            )));
        }
        let table = self
            .tables
            .iter()
            .find(|(key, _)| **key == (measure, part))
            .map(|(_, table)| table);
        match table.ok_or_else(|| {
            Error::input(format!(
                "the results have no {}",
                file_name(measure, part).with_extension("").display()
            ))
        })? {
            Table::File(tensor, file, stamp) => {
                let shape = (rows.len(), columns);
                let values = tensor.read_f64(rows);
                if !Stamp::of(file).is_ok_and(|now| now.matches(*stamp)) {
                    return Err(Error::bad_file(
                        file,
                        "it has changed since the results were opened; open them again",
                    ));
                }
                Array2::from_shape_vec(shape, values?).map_err(Error::failure)
            }
            Table::Whole(values) => Ok(values.slice(s![rows, ..]).to_owned()),
            Table::BySlot(values) => {
                let slots = plan.slots(measure);
                let first = plan.shape.column_layer(0);
                Ok(Array2::from_shape_fn((rows.len(), columns), |(row, column)| {
                    values[slots.slot(rows.start + row, first + column)]
                }))
            }
        }
    }

    /// Whether the run has one of a measure's arrays.
    pub(crate) fn has_part(&self, measure: Measure, part: &'static str) -> bool {
        self.tables.contains_key(&(measure, Some(part)))
    }

    /// Some columns of an array that has one or more numbers for each pair of layers, as rows × columns × numbers.
    pub(crate) fn columns(
        &self,
        measure: Measure,
        part: Option<&str>,
        columns: Range<usize>,
    ) -> Result<Array3<f64>> {
        let (height, width) = self.record.frozen.plan.shape.result();
        let dim = Layout::of(&self.record.frozen, measure, part).dim();
        let numbers = dim.1 / width;
        let read = |rows: Range<usize>| {
            let shape = (rows.len(), width, numbers);
            self.matrix(measure, part, rows)?
                .into_shape_with_order(shape)
                .map_err(Error::failure)
        };
        if self.record.is_mirrored(measure) {
            return Ok(read(columns)?.permuted_axes([1, 0, 2]));
        }
        let mut picked = Array3::zeros((height, columns.len(), numbers));
        for rows in blocks(dim) {
            let block = read(rows.clone())?;
            picked
                .slice_mut(s![rows, .., ..])
                .assign(&block.slice(s![.., columns.clone(), ..]));
        }
        Ok(picked)
    }

    /// All that is known of some rows.
    pub fn scored(&self, measure: Measure, rows: Range<usize>) -> Result<Scored> {
        let plan = &self.record.frozen.plan;
        let part = |name| self.matrix(measure, Some(name), rows.clone());
        let values = self.matrix(measure, None, rows.clone())?;
        let intervals = plan
            .request
            .bootstrap
            .zip(self.record.intervals.get(&measure.to_string()))
            .map(|(asked, &method)| {
                let [mean, low, high, std, count] = resample::PARTS.map(part);
                let level = asked.level;
                let seed = asked.seed;
                let parts = (mean?, low?, high?, std?, count?);
                let zipped = Zip::from(&parts.0)
                    .and(&parts.1)
                    .and(&parts.2)
                    .and(&parts.3)
                    .and(&parts.4);
                Ok(zipped.map_collect(|&mean, &low, &high, &std, &count| Interval {
                    mean,
                    low,
                    high,
                    std,
                    resamples: count as usize,
                    level,
                    method,
                    seed,
                }))
            });
        let chances = plan.request.permutations.map(|asked| {
            let [p_values, means, adjusted] = shuffle::PARTS.map(part);
            let permutations = asked.count;
            let seed = asked.seed;
            let adjusted = self.record.frozen.by_models.then_some(adjusted).transpose()?;
            Ok(Zip::indexed(&p_values?)
                .and(&means?)
                .map_collect(|cell, &p_value, &mean| Chance {
                    p_value,
                    p_adjusted: adjusted.as_ref().map(|all| all[cell]),
                    mean,
                    permutations,
                    seed,
                }))
        });
        let layers = rows
            .clone()
            .chain(plan.shape.column_layer(0)..plan.shape.layers());
        let undefined = layers.map(self.record.reasons(measure)).collect();
        Ok(Scored {
            measure,
            values,
            undefined,
            intervals: intervals.transpose()?,
            chances: chances.transpose()?,
        })
    }
}
