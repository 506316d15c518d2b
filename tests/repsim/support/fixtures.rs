//! Finds the test data that is checked in, and the published brain data that is not.

use std::path::{Path, PathBuf};

use repsim::{RdmSide, Zoo, ZooBuilder};

/// A path below the root of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A file or folder that `tests/data/make_formats.py` has written.
pub fn format_fixture(name: &str) -> PathBuf {
    repository("tests/data/formats").join(name)
}

/// Parses a JSON file of the repository.
pub fn read_json(path: &str) -> serde_json::Value {
    let bytes = std::fs::read(repository(path)).unwrap();
    serde_json::from_slice(&bytes).unwrap()
}

/// The rows of a CSV file of the repository, without its header.
pub fn read_csv(path: &str) -> Vec<csv::StringRecord> {
    let reader = csv::Reader::from_path(repository(path)).unwrap();
    reader.into_records().map(Result::unwrap).collect()
}

/// The folder of published brain data, which `REPSIM_BRAIN_DATA` names.
pub fn brain_data_folder() -> PathBuf {
    std::env::var_os("REPSIM_BRAIN_DATA").unwrap().into()
}

/// The animacy model's RDM against the brain RDMs of Kriegeskorte et al. 2008.
pub fn animacy_against_brains<'a>() -> ZooBuilder<'a> {
    let folder = brain_data_folder().join("kriegeskorte92");
    Zoo::builder()
        .files([folder.join("92_modelRDMs.mat:animacy")])
        .rdm(RdmSide::Both)
        .against_files([folder.join("92_brainRDMs.mat")])
}
