//! The readers, and which of them a file needs.

mod archive;
mod hdf5;
mod long_ids;
mod mat;
mod matlab;
mod netcdf;
pub mod npy;
mod npz;
mod numpy;
mod parquet;
mod pickle;
mod pickled;
mod records;
mod safetensors;
mod sparse;
#[cfg(test)]
mod tests;
mod text;
mod torch;

use std::convert::identity;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use repsim_core::{Error, Result};

use crate::array::Storage;
use crate::budget::ReadBudget;
use crate::infer::pictures;
use crate::node::{Fault, Node, in_file};
use crate::notices::Notices;
use crate::store::afresh;
use crate::table::{self, Purpose};
use crate::unwind;
use archive::Archive;

const PICKLES: [&str; 5] = ["pkl", "pickle", "pt", "pth", "joblib"];
const TABLES: [&str; 4] = ["csv", "tsv", "txt", "vec"];
const HEADED: [&str; 10] = [
    "npy",
    "npz",
    "safetensors",
    "h5",
    "hdf5",
    "nc",
    "nc4",
    "mat",
    "parquet",
    "pq",
];
const INDEX: &str = ".index.json";

/// A file's path without `.gz`, or without the ending of a safetensors index.
pub fn plain_path(path: &Path) -> PathBuf {
    match path.to_str().and_then(|text| text.strip_suffix(INDEX)) {
        Some(rest) => rest.into(),
        None if extension(path) == "gz" => path.with_extension(""),
        None => path.to_owned(),
    }
}

fn extension(path: &Path) -> String {
    path.extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
}

fn is_index(path: &Path) -> bool {
    path.to_string_lossy().ends_with(INDEX) && extension(&plain_path(path)) == "safetensors"
}

fn is_table(path: &Path) -> bool {
    TABLES.contains(&&*extension(&plain_path(path)))
}

/// Whether a file that lies in a zoo's folder may be meant as activations.
pub fn may_hold_activations(path: &Path) -> bool {
    is_table(path)
        || is_index(path)
        || HEADED
            .iter()
            .chain(&PICKLES)
            .any(|known| *known == extension(path))
}

/// The files that an index speaks for. They are not models of their own.
pub fn shards_of(path: &Path) -> Vec<PathBuf> {
    if is_index(path) {
        safetensors::shards(path).unwrap_or_default()
    } else {
        Vec::new()
    }
}

/// The file and the tensor's name in `FILE` or `FILE:TENSOR`.
pub fn split_spec(spec: &Path) -> (&Path, Option<&str>) {
    let text = spec
        .to_str()
        .filter(|text| text.contains(':') && !spec.exists())
        .unwrap_or_default();
    let mut splits = text
        .match_indices(':')
        .map(|(at, _)| (Path::new(&text[..at]), Some(&text[at + 1..])));
    splits.find(|(file, _)| file.is_file()).unwrap_or((spec, None))
}

pub fn open(
    path: &Path,
    purpose: Purpose,
    budget: ReadBudget,
    notices: &mut Notices,
) -> Result<Node<'static>> {
    let attempt = || match read(path, purpose, budget, notices) {
        Err(cause) => cause
            .downcast::<std::io::Error>()
            .map_or_else(|other| Ok(Err(other)), |cause| Err(*cause)),
        node => Ok(node),
    };
    let outcome = afresh(attempt).unwrap_or_else(|cause| Err(cause.into()));
    let mut node = outcome.map_err(|cause| in_file(path, cause, identity))?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    long_ids::check(&stem, &node, purpose).map_err(|cause| Error::bad_file(path, cause))?;
    if purpose.is_rdm {
        pictures::set_aside(&mut node)?;
    }
    Ok(node)
}

/// The lines of a text file that are not blank.
pub fn open_lines(path: &Path) -> Result<Node<'static>> {
    let bytes =
        text::read(path, false, ReadBudget::default()).map_err(|cause| Error::bad_file(path, cause))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let lines = text
        .split(['\n', '\r'])
        .map(str::trim)
        .filter(|line| !line.is_empty());
    Ok(Node::Labels(lines.map(Into::into).collect()))
}

fn read(
    path: &Path,
    purpose: Purpose,
    budget: ReadBudget,
    notices: &mut Notices,
) -> Result<Node<'static>, Fault> {
    if !path.metadata()?.is_file() {
        return Err("it is not a regular file".into());
    }
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let extension = extension(path);
    let mut start = Vec::new();
    (&file).take(64).read_to_end(&mut start)?;
    file.rewind()?;
    match &start[..] {
        [] if extension == "txt" => Ok(Node::other("the file is empty")),
        [] => Err("the file is empty".into()),
        _ if start.starts_with(b"\x93NUMPY") => npy::open(BufReader::new(file), Storage::file(path), 0..size, budget),
        // A pickle's first bytes are also a possible length of a safetensors header.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => safetensors::open(path),
        [b'P', b'K', 3 | 5, 4 | 6, ..] => open_archive(Archive::open(path, size)?, budget),
        _ if start.starts_with(b"version https://git-lfs") => {
            Err("it is a Git LFS pointer; run `git lfs pull` to get the data".into())
        }
        _ if is_index(path) => safetensors::open_index(path),
        _ if is_table(path) => table::read(path, &text::read(path, purpose.is_rdm, budget)?, purpose, notices),
        _ if start.starts_with(b"MATLAB 7.3") => unwind::caught(|| hdf5::open_mat(path, budget)),
        _ if start.starts_with(b"MATLAB") => mat::open(path, size),
        [b'C', b'D', b'F', 1 | 2 | 5, ..] => unwind::caught(|| netcdf::open_classic(path, size)),
        _ if start.starts_with(b"PAR1") => unwind::caught(|| parquet::open(path, purpose, budget, notices)),
        _ if start.starts_with(b"\x89HDF") || matches!(&*extension, "h5" | "hdf5") => {
            unwind::caught(|| hdf5::open(path, budget))
        }
        _ if matches!(start[..], [0x80, 2..=5, ..]) || PICKLES.contains(&&*extension) => Err(
            "it is a bare pickle, which could run code; save it with numpy.save, safetensors or a current torch.save"
                .into(),
        ),
        _ if extension == "mat" => Err("it is no MAT file of version 5 or later; save it again with -v7".into()),
        _ if HEADED.contains(&&*extension) => {
            Err(format!("it has no .{extension} header; it is truncated, or in another format").into())
        }
        _ => Err("it is not a .npy, .npz, .safetensors, .pt, .h5, .nc, .mat, .parquet, .csv, .tsv or .txt file".into()),
    }
}

fn open_archive(mut archive: Archive, budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let names = archive.checked_names()?;
    match names.iter().find_map(|name| name.strip_suffix("/data.pkl")) {
        Some(folder) => torch::open(&mut archive, folder, budget),
        None => npz::open(&mut archive, &names, budget),
    }
}
