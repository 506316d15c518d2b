//! Opens a single array of a file as it is stored, without inferring what its axes mean. The matrix commands and the
//! result folder read their arrays this way.

use std::path::Path;

use repsim_core::{Error, Result};

use crate::array::Tensor;
use crate::budget::ReadBudget;
use crate::formats;
use crate::node::Leaf;
use crate::notices::{Notices, listed};
use crate::table::TablePurpose;

/// Opens `FILE:TENSOR`, or a `FILE` with one array, whatever its shape.
pub fn open_one(spec: &Path) -> Result<Tensor> {
    open_one_within(spec, ReadBudget::default())
}

/// As [`open_one`], within a memory budget.
pub fn open_one_within(spec: &Path, budget: ReadBudget) -> Result<Tensor> {
    let (path, wanted) = formats::split_spec(spec);
    let purpose = TablePurpose {
        // `"none"` is the value of `--ids` that matches rows by position. A table is read as with that option.
        ids: Some("none"),
        ..TablePurpose::default()
    };
    let mut leaves = formats::open(path, purpose, budget, &mut Notices::default())?.into_leaves();
    let available_names = listed(leaves.iter().map(|leaf| &leaf.name));
    if let Some(wanted) = wanted {
        leaves.retain(|leaf| leaf.name == wanted.trim_start_matches('/'));
    }

    // Take the only array. Failing that, take the only one that is no scalar, and then the only one of 2 or more axes.
    for fewest_axes in 0..=2 {
        if let Some(tensor) = only_tensor(&leaves, fewest_axes) {
            return Ok(tensor.clone());
        }
    }

    if let [leaf] = &leaves[..]
        && let Some(skipped) = leaf.node.skip_reason()
    {
        return Err(Error::bad_file(spec, &skipped.cause));
    }
    let cause = match wanted {
        Some(name) => format!("it has no tensor '{name}'; pick one as FILE:TENSOR, from {available_names}"),
        None => format!("it does not hold just one array; pick one as FILE:TENSOR, from {available_names}"),
    };
    Err(Error::bad_file(path, cause))
}

/// The array with at least `fewest_axes` axes, if there is exactly one.
fn only_tensor<'l>(leaves: &'l [Leaf], fewest_axes: usize) -> Option<&'l Tensor> {
    let arrays = leaves.iter().filter_map(|leaf| leaf.node.array());
    let candidates = Vec::from_iter(arrays.filter(|array| array.shape().len() >= fewest_axes));
    match candidates[..] {
        [array] => array.tensor(),
        _ => None,
    }
}
