//! The trees that the readers make of the files which `make_formats.py` writes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use repsim_core::Source;

use crate::node::{Dimension, Node, Numbers};
use crate::notices::Notices;
use crate::table::Purpose;

type Leaves = BTreeMap<String, Node<'static>>;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../tests/data/formats")
        .join(name)
        .canonicalize()
        .unwrap()
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    fixture(folder)
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

fn leaves_for(path: &Path, purpose: Purpose) -> Leaves {
    let root = super::open(path, purpose, Default::default(), &mut Notices::default()).unwrap();
    root.leaves("")
        .into_iter()
        .map(|leaf| (leaf.name, leaf.node))
        .collect()
}

fn leaves(path: &Path) -> Leaves {
    leaves_for(path, Purpose::default())
}

fn numbers<'a>(node: &'a Node<'static>) -> &'a Numbers<'static> {
    let Node::Numbers(numbers) = node else {
        panic!("it is no array")
    };
    numbers
}

/// In two reads, so that one starts midway. NaN is `None`, so that it equals itself.
fn values(node: &Node<'static>) -> Vec<Option<f64>> {
    let array = &numbers(node).array;
    let values = [0..3, 3..array.samples()]
        .map(|rows| array.read_f64(rows).unwrap())
        .concat();
    values
        .into_iter()
        .map(|value| Some(value).filter(|value| !value.is_nan()))
        .collect()
}

fn clean_values() -> Vec<Option<f64>> {
    values(&leaves(&fixture("clean.npy"))[""])
}

fn array_names(leaves: &Leaves) -> Vec<&str> {
    leaves
        .iter()
        .filter(|(_, node)| node.array().is_some())
        .map(|(name, _)| &**name)
        .collect()
}

#[track_caller]
fn assert_unfit(node: &Node, may_be_data: bool, words: &str) {
    let Node::Unfit(unfit) = node else {
        panic!("wanted \"{words}\", and it is read")
    };
    assert!(
        unfit.may_be_data == may_be_data && unfit.cause.contains(words),
        "{}",
        unfit.cause
    );
}

#[test]
fn missing_and_packed_values_are_those_of_xarray() {
    let mut expected = leaves(&fixture("decoded.npz"));
    assert_eq!(expected.len(), 21);
    for path in files_in("packed") {
        for (name, node) in leaves(&path) {
            let name = format!("{}_{name}", path.file_stem().unwrap().display());
            let right = expected.remove(&name).expect(&name);
            assert_eq!(values(&node), values(&right), "{name}");
            assert_eq!(
                numbers(&node).array.dtype(),
                numbers(&right).array.dtype(),
                "{name}"
            );
        }
    }
    assert!(expected.is_empty());
}

#[test]
fn dimensions_have_their_names_and_coordinates() {
    let ids = Vec::from_iter((0..10).rev().map(|index| format!("stim{index}")));
    let expected = [
        Dimension {
            name: "sample".into(),
            labels: Some(ids.clone()),
        },
        Dimension {
            name: "time".into(),
            labels: Some(["0.1", "0.2", "0.3"].map(Into::into).into()),
        },
        Dimension {
            name: "feature".into(),
            labels: None,
        },
    ];
    for name in ["netcdf4.nc", "h5netcdf.nc", "classic.nc", "h5py.h5"] {
        let found = leaves(&fixture("coordinates").join(name));
        assert_eq!(array_names(&found), ["values"], "{name}");
        assert_eq!(numbers(&found["values"]).dimensions, expected, "{name}");
        assert_eq!(found["stimulus_id"].labels().unwrap().unwrap(), ids, "{name}");
        if name.ends_with(".nc") {
            assert_eq!(
                Vec::from_iter(found.keys()),
                ["place", "run", "sample", "stimulus_id", "time", "values"]
            );
            assert_eq!(
                found["run"].labels().unwrap().unwrap().concat(),
                "0000011111",
                "{name}"
            );
        }
    }
}

#[test]
fn rarer_layouts_and_types_give_the_clean_values() {
    let unlimited = ["bounded", "gzip", "lzf", "plain"];
    for (file, names) in [
        ("layouts/unlimited-v110.h5", &unlimited[..]),
        ("layouts/unlimited-latest.h5", &unlimited),
        ("layouts/types.h5", &["bfloat", "gzip", "records/vector", "rows"]),
        ("latest.h5", &["fc"]),
    ] {
        let found = leaves(&fixture(file));
        assert_eq!(array_names(&found), names, "{file}");
        names
            .iter()
            .for_each(|name| assert_eq!(values(&found[*name]), clean_values(), "{file}:{name}"));
    }
    let types = leaves(&fixture("layouts/types.h5"));
    assert_eq!(numbers(&types["gzip"]).array.shape(), [10, 2, 3]);
    assert_eq!(types["records/id"].labels().unwrap().unwrap()[9], "stim9");
}

#[test]
fn links_lead_to_other_files_and_no_layer_counts_twice() {
    let found = leaves(&fixture("links/sound.h5"));
    assert_eq!(array_names(&found), ["dataset", "group/alias", "moved", "raw"]);
    for name in array_names(&found) {
        let holder = if name == "raw" {
            "links/values.bin"
        } else {
            "links/target.h5"
        };
        assert_eq!(values(&found[name]), clean_values(), "{name}");
        assert_eq!(numbers(&found[name]).elsewhere, Some(fixture(holder)), "{name}");
    }
    assert_unfit(&found["alias"], false, "a link to '/dataset'");
    assert_eq!(found["ids"].labels().unwrap().unwrap()[9], "stim9");
    assert_unfit(&found["loop"], false, "a group that holds it");
}

#[test]
fn what_hdf5_cannot_give_is_named_with_its_cause() {
    let found = leaves(&fixture("links/broken.h5"));
    let causes = [
        ("circle", "a circle"),
        ("no_file", "gone.h5, and that file is missing"),
        ("no_path", "'/gone' in target.h5"),
        ("no_raw", "external file gone.bin, which is missing"),
        ("old/circle", "a circle"),
        ("old/dangling", "'/nowhere', which does not exist"),
        ("pieces", "external file values.bin and further pieces"),
        ("ragged", "varying length"),
        ("scales", "scale_factor is not one"),
        ("virtual", "a virtual dataset"),
    ];
    assert_eq!(found.len(), causes.len());
    causes
        .iter()
        .for_each(|(name, words)| assert_unfit(&found[*name], true, words));
}

#[test]
fn excessive_claims_are_refused() {
    for (name, words) in [
        ("shape.h5", "over the limit"),
        ("paths.h5", "over the limit"),
        ("shape.nc", "truncated"),
    ] {
        let outcome = super::open(
            &fixture("excessive").join(name),
            Purpose::default(),
            Default::default(),
            &mut Notices::default(),
        );
        let message = outcome.err().expect(name).to_string();
        assert!(message.contains(name) && message.contains(words), "{message}");
    }
}

#[test]
fn sparse_matrices_are_called_sparse() {
    let found = Vec::from_iter(
        files_in("sparse")
            .iter()
            .flat_map(|path| leaves(path).into_values()),
    );
    assert_eq!(found.len(), 11);
    found.iter().for_each(|node| assert_unfit(node, true, "sparse"));
}

#[test]
fn pictures_are_set_aside_only_among_rdms() {
    for file in ["pictures/v7.mat", "pictures/v73.mat"] {
        assert_eq!(array_names(&leaves(&fixture(file))).len(), 5);
        let found = leaves_for(
            &fixture(file),
            Purpose {
                is_rdm: true,
                ..Purpose::default()
            },
        );
        // Its values show it to be an RDM, whatever its name.
        assert_eq!(array_names(&found), ["images"]);
        assert_unfit(&found["stimuli.1.pixels"], false, "a picture");
    }
}
