//! The trees that the readers make of the files which `make_formats.py` writes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use repsim_core::Source;

use crate::node::{Dimension, Node, Numbers, SkipReason};
use crate::notices::Notices;
use crate::table::TablePurpose;

/// The nodes of a file that have no others in them, by their names.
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

fn leaves_for(path: &Path, purpose: TablePurpose) -> Leaves {
    let root = super::open(path, purpose, Default::default(), &mut Notices::default()).unwrap();
    root.leaves("")
        .into_iter()
        .map(|leaf| (leaf.name, leaf.node))
        .collect()
}

fn leaves(path: &Path) -> Leaves {
    leaves_for(path, TablePurpose::default())
}

fn numbers<'a>(node: &'a Node<'static>) -> &'a Numbers<'static> {
    let Node::Numbers(numbers) = node else {
        panic!("it is no array")
    };
    numbers
}

/// An array's values, taken in two reads so that one starts midway. NaN becomes `None`, so that it equals itself.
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

/// The values that most fixtures hold, each in its own format.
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

/// Why a node is passed over, which must be a cause with `words` in it.
#[track_caller]
fn skipped_with_cause<'a>(node: &'a Node, words: &str) -> &'a SkipReason {
    let Node::Skipped(skipped) = node else {
        panic!("wanted \"{words}\", and it is read")
    };
    assert!(skipped.cause.contains(words), "{}", skipped.cause);
    skipped
}

/// Asserts that a node is passed over, though it could be activations.
#[track_caller]
fn assert_may_be_data(node: &Node, words: &str) {
    let skipped = skipped_with_cause(node, words);
    assert!(skipped.may_be_data, "{}", skipped.cause);
}

/// Asserts that a node is passed over as plainly no activations.
#[track_caller]
fn assert_not_data(node: &Node, words: &str) {
    let skipped = skipped_with_cause(node, words);
    assert!(!skipped.may_be_data, "{}", skipped.cause);
}

#[test]
fn missing_and_packed_values_are_those_of_xarray() {
    let mut expected = leaves(&fixture("decoded.npz"));
    assert_eq!(expected.len(), 21);
    for path in files_in("packed") {
        for (name, node) in leaves(&path) {
            let name = format!("{}_{name}", path.file_stem().unwrap().display());
            let expected_node = expected.remove(&name).expect(&name);
            assert_eq!(values(&node), values(&expected_node), "{name}");
            assert_eq!(
                numbers(&node).array.dtype(),
                numbers(&expected_node).array.dtype(),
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
        let nodes = leaves(&fixture("coordinates").join(name));
        assert_eq!(array_names(&nodes), ["values"], "{name}");
        assert_eq!(numbers(&nodes["values"]).dimensions, expected, "{name}");
        assert_eq!(nodes["stimulus_id"].labels().unwrap().unwrap(), ids, "{name}");
        if name.ends_with(".nc") {
            assert_eq!(
                Vec::from_iter(nodes.keys()),
                ["place", "run", "sample", "stimulus_id", "time", "values"]
            );
            assert_eq!(
                nodes["run"].labels().unwrap().unwrap().concat(),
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
        let nodes = leaves(&fixture(file));
        assert_eq!(array_names(&nodes), names, "{file}");
        for name in names {
            assert_eq!(values(&nodes[*name]), clean_values(), "{file}:{name}");
        }
    }
    let types = leaves(&fixture("layouts/types.h5"));
    assert_eq!(numbers(&types["gzip"]).array.shape(), [10, 2, 3]);
    assert_eq!(types["records/id"].labels().unwrap().unwrap()[9], "stim9");
}

#[test]
fn links_lead_to_other_files_and_no_layer_counts_twice() {
    let nodes = leaves(&fixture("links/sound.h5"));
    assert_eq!(array_names(&nodes), ["dataset", "group/alias", "moved", "raw"]);
    for name in array_names(&nodes) {
        let holder = if name == "raw" {
            "links/values.bin"
        } else {
            "links/target.h5"
        };
        assert_eq!(values(&nodes[name]), clean_values(), "{name}");
        assert_eq!(numbers(&nodes[name]).elsewhere, Some(fixture(holder)), "{name}");
    }
    assert_not_data(&nodes["alias"], "a link to '/dataset'");
    assert_eq!(nodes["ids"].labels().unwrap().unwrap()[9], "stim9");
    assert_not_data(&nodes["loop"], "a group that holds it");
}

#[test]
fn what_hdf5_cannot_give_is_named_with_its_cause() {
    let nodes = leaves(&fixture("links/broken.h5"));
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
    assert_eq!(nodes.len(), causes.len());
    for (name, words) in causes {
        assert_may_be_data(&nodes[name], words);
    }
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
            TablePurpose::default(),
            Default::default(),
            &mut Notices::default(),
        );
        let message = outcome.err().expect(name).to_string();
        assert!(message.contains(name) && message.contains(words), "{message}");
    }
}

#[test]
fn sparse_matrices_are_called_sparse() {
    let matrices = Vec::from_iter(
        files_in("sparse")
            .iter()
            .flat_map(|path| leaves(path).into_values()),
    );
    assert_eq!(matrices.len(), 11);
    for matrix in &matrices {
        assert_may_be_data(matrix, "sparse");
    }
}

#[test]
fn pictures_are_set_aside_only_among_rdms() {
    for file in ["pictures/v7.mat", "pictures/v73.mat"] {
        assert_eq!(array_names(&leaves(&fixture(file))).len(), 5);
        let nodes = leaves_for(
            &fixture(file),
            TablePurpose {
                is_rdm: true,
                ..TablePurpose::default()
            },
        );
        // The array `images` stays, since its values show it to be an RDM, whatever its name.
        assert_eq!(array_names(&nodes), ["images"]);
        assert_not_data(&nodes["stimuli.1.pixels"], "a picture");
    }
}
