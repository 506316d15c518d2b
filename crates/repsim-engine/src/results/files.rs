//! Writes the finished files: `layers.csv`, a `.npy` for each matrix, and `run.json`, which comes last.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use repsim_core::{Error, Measure, Result};
use repsim_io::store::{staged, sync_folder, write_failure};
use repsim_io::{WORK_FOLDER, hash_of_file};
use tempfile::NamedTempFile;

use super::frozen::FrozenPlan;
use super::parts::{self, Layout};
use super::tables::{RUN_FILE, Results, blocks, file_name, run_hash};
use super::{seal, stale, swap};
use crate::prepare::Health;
use crate::request::Control;

/// Keeps a spreadsheet from taking a user's text for a formula.
pub fn csv_text(text: &str) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

/// The same for a tag, which may be a negative number such as a time. That is no formula.
pub fn csv_label(label: &str) -> Cow<'_, str> {
    if label.starts_with('-') && label.parse::<f64>().is_ok_and(f64::is_finite) {
        label.into()
    } else {
        csv_text(label)
    }
}

enum Contents {
    Layers(Range<usize>),
    Matrix(Measure, Option<&'static str>),
    Record,
}

/// Each table's name, with its layers.
fn layer_tables(frozen: &FrozenPlan) -> impl Iterator<Item = (PathBuf, Range<usize>)> + use<> {
    let rows = frozen.plan.shape.result_rows();
    let tables = [
        ("layers.csv".into(), 0..rows),
        ("against.csv".into(), rows..frozen.layers.len()),
    ];
    tables.into_iter().filter(|(_, layers)| !layers.is_empty())
}

/// Whether a table has a header and `count` whole lines. Folders of format 1 have no better check.
fn has_lines(file: &Path, count: usize) -> bool {
    let bytes = std::fs::read(file).unwrap_or_default();
    let lines = csv::Reader::from_reader(&bytes[..])
        .into_byte_records()
        .collect::<csv::Result<Vec<_>>>();
    bytes.ends_with(b"\n") && lines.is_ok_and(|lines| lines.len() == count)
}

fn listing(frozen: &FrozenPlan) -> Vec<(PathBuf, Contents)> {
    let mut files =
        Vec::from_iter(layer_tables(frozen).map(|(name, layers)| (name, Contents::Layers(layers))));
    for &measure in &frozen.plan.request.measures {
        files.extend(
            parts::all(frozen, measure)
                .map(|part| (file_name(measure, part), Contents::Matrix(measure, part))),
        );
    }
    files.push((RUN_FILE.into(), Contents::Record));
    files
}

fn in_the_way(file: &Path) -> Error {
    Error::bad_file(
        file,
        "this file is not from this run, and would be overwritten; move it, or choose another ⟦out⟧",
    )
}

/// The files of the run that it extends, if any, are not in the way.
pub(crate) fn check_names_are_free(
    folder: &Path,
    frozen: &FrozenPlan,
    old: Option<&FrozenPlan>,
) -> Result<()> {
    let own = Vec::from_iter(old.into_iter().flat_map(listing).map(|(name, _)| name));
    let new = listing(frozen)
        .into_iter()
        .filter(|(name, _)| !own.contains(name));
    let taken = new.map(|(name, _)| folder.join(name)).find(|file| file.exists());
    taken.map_or(Ok(()), |file| Err(in_the_way(&file)))
}

impl Results {
    fn write_layers(&self, out: &mut dyn Write, layers: Range<usize>) -> io::Result<()> {
        let frozen = &self.record.frozen;
        let shape = &frozen.plan.shape;
        let arrays = &frozen.manifest.arrays;
        let depths = frozen.depths();
        let fixed = ["index", "model", "layer", "samples", "features", "status"].into_iter();
        let fixed = Vec::from_iter(fixed.chain(Health::COLUMNS).chain(["depth"]));
        let tags = BTreeSet::from_iter(arrays[layers.clone()].iter().flat_map(|array| array.tags.keys()));
        let title = |tag: &&String| {
            if fixed.contains(&tag.as_str()) {
                format!("tag_{tag}")
            } else {
                csv_text(tag).into()
            }
        };
        let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(out);
        csv.write_record(
            fixed
                .iter()
                .map(|&column| column.to_owned())
                .chain(tags.iter().map(title)),
        )?;
        for (index, layer) in layers.enumerate() {
            let name = &frozen.layers[layer];
            let value = |&tag: &&String| {
                arrays[layer]
                    .tags
                    .get(tag)
                    .map_or("".into(), |value| csv_label(value))
            };
            csv.serialize((
                index,
                csv_text(&name.model),
                csv_text(&name.layer),
                shape.samples,
                shape.features[layer],
                self.record.status(layer),
                self.record.health[layer],
                depths[layer],
                Vec::from_iter(tags.iter().map(value)),
            ))?;
        }
        csv.flush()
    }

    fn write_matrix(&self, out: &mut dyn Write, measure: Measure, part: Option<&str>) -> io::Result<()> {
        let layout = Layout::of(&self.record.frozen, measure, part);
        out.write_all(&repsim_io::npy::header(8, &layout.shape))?;
        blocks(layout.dim()).try_for_each(|rows| {
            let block = self.matrix(measure, part, rows).map_err(io::Error::other)?;
            out.write_all(bytemuck::cast_slice(&block.into_raw_vec_and_offset().0))
        })
    }

    /// Writes each file in `scratch` and hands it to `place` with its name. `run.json` gets the others' checksums.
    fn write_each(
        mut self,
        folder: &Path,
        scratch: &Path,
        place: impl Fn(NamedTempFile, &Path) -> Result<()>,
    ) -> Result<Self> {
        for (name, contents) in listing(&self.record.frozen) {
            let write = |out: &mut dyn Write| match &contents {
                Contents::Layers(layers) => self.write_layers(out, layers.clone()),
                &Contents::Matrix(measure, part) => self.write_matrix(out, measure, part),
                Contents::Record => seal::write(out, &self.record),
            };
            let file = staged(scratch, write).map_err(|cause| write_failure(&folder.join(&name), cause))?;
            match contents {
                Contents::Layers(_) | Contents::Matrix(..) => drop(
                    self.record
                        .checksums
                        .insert(name.clone(), hash_of_file(file.path())?),
                ),
                Contents::Record => self.hash = hash_of_file(file.path())?,
            }
            place(file, &name)?;
        }
        Ok(self)
    }

    /// Moves its files into `folder`, by renames alone, since some cluster file systems have no hard links between folders.
    /// A file that is already there must be the same, as after a merge that was cut off.
    pub(crate) fn write(self, folder: &Path, work: &Path) -> Result<Self> {
        self.write_each(folder, work, |staged, name| {
            let file = folder.join(name);
            if file.symlink_metadata().is_err() {
                return staged
                    .persist(&file)
                    .map(drop)
                    .map_err(|cause| write_failure(&file, cause.error));
            }
            if hash_of_file(&file).ok() == Some(hash_of_file(staged.path())?) {
                Ok(())
            } else {
                Err(in_the_way(&file))
            }
        })
    }

    /// Writes a result folder, which is made if need be. Only the same results may be there already.
    pub fn save(&self, folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder)
            .map_err(|cause| Error::bad_file(folder, format!("cannot make the folder: {cause}")))?;
        let record = |results: &Self| serde_json::json!([results.record.frozen, results.record.timings]);
        match Self::find(folder)? {
            Some(there) if record(&there) == record(self) => Ok(()),
            None if !folder.join(WORK_FOLDER).exists() => {
                check_names_are_free(folder, &self.record.frozen, None)?;
                self.clone().write(folder, folder).map(|_| sync_folder(folder))
            }
            _ => Err(Error::bad_file(
                folder,
                "it holds another run; choose another folder, or delete this one",
            )),
        }
    }

    /// Fails unless the folder's tables of layers are as they were written. Nothing else here reads them, but users do.
    pub fn check_layer_tables(&self, folder: &Path) -> Result<()> {
        for (name, layers) in layer_tables(&self.record.frozen) {
            let file = folder.join(&name);
            let is_whole = match self.record.checksums.get(&name) {
                Some(checksum) => hash_of_file(&file).is_ok_and(|hash| hash == *checksum),
                None => has_lines(&file, layers.len()),
            };
            if !is_whole {
                let (fault, step) = if file.exists() {
                    ("is damaged, or was edited", "move it away, and ")
                } else {
                    ("is missing", "")
                };
                let cause =
                    format!("it {fault}. The scores are intact: {step}`repsim merge` writes it again");
                return Err(Error::bad_file(&file, cause));
            }
        }
        Ok(())
    }

    /// Writes those tables again if they are missing, and checks them.
    pub(crate) fn restore_layer_tables(&self, folder: &Path) -> Result<()> {
        for (name, layers) in layer_tables(&self.record.frozen) {
            let file = folder.join(name);
            if file.symlink_metadata().is_err() {
                let written = staged(folder, |out| self.write_layers(out, layers.clone()));
                written
                    .and_then(|staged| Ok(staged.persist(&file)?))
                    .map_err(|cause| write_failure(&file, cause))?;
            }
        }
        self.check_layer_tables(folder)
    }

    /// Puts its files in place of those of `old`, all at once. The old report goes first, so that it never outlives its results.
    pub(crate) fn replace(self, old: &Self, folder: &Path, control: &Control) -> Result<Self> {
        let fail = |cause| write_failure(folder, cause);
        let _alone = swap::lock(folder);
        if run_hash(folder).as_ref() != Some(&old.hash) {
            return Err(Error::bad_file(
                folder,
                "its results have been replaced meanwhile",
            ));
        }
        check_names_are_free(folder, &self.record.frozen, Some(&old.record.frozen))?;
        let staging = swap::staging(folder).map_err(fail)?;
        let place = |staged: NamedTempFile, name: &Path| {
            staged
                .persist(staging.join(name))
                .map(drop)
                .map_err(|cause| fail(cause.error))
        };
        let results = self.write_each(folder, &staging, place)?;
        let names = Vec::from_iter(listing(&results.record.frozen).into_iter().map(|(name, _)| name));
        if stale::remove_report(folder, &old.record).map_err(fail)? {
            control.note("the report of the old results was removed; `repsim report` makes the new one");
        }
        swap::swap(folder, &names).map(|()| results).map_err(fail)
    }
}
