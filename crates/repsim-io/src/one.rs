//! One array, as the matrix commands and the result folder need it.

use std::path::Path;

use repsim_core::{Error, Result};

use crate::array::{Array, Tensor};
use crate::budget::ReadBudget;
use crate::formats;
use crate::node::{Leaf, Node};
use crate::notices::{Notices, listed};
use crate::table::Purpose;

/// Opens `FILE:TENSOR`, or a `FILE` with one array, whatever its shape.
pub fn open_one(spec: &Path) -> Result<Tensor> {
    open_one_within(spec, ReadBudget::default())
}

/// The same within a budget.
pub fn open_one_within(spec: &Path, budget: ReadBudget) -> Result<Tensor> {
    let (path, wanted) = formats::split_spec(spec);
    let purpose = Purpose {
        ids: Some("none"),
        ..Purpose::default()
    };
    let mut leaves = formats::open(path, purpose, budget, &mut Notices::default())?.leaves("");
    let names = listed(leaves.iter().map(|leaf| &leaf.name));
    leaves.retain(|leaf| wanted.is_none_or(|wanted| leaf.name == wanted.trim_start_matches('/')));
    for axes in 0..3 {
        let is_usable = |leaf: &Leaf| leaf.node.array().is_some_and(|array| array.shape().len() >= axes);
        if let [only] = Vec::from_iter(leaves.iter().filter(|leaf| is_usable(leaf)))[..]
            && let Some(tensor) = only.node.array().and_then(Array::tensor)
        {
            return Ok(tensor.clone());
        }
    }
    Err(match (&leaves[..], wanted) {
        (
            [
                Leaf {
                    node: Node::Unfit(unfit),
                    ..
                },
            ],
            _,
        ) => Error::bad_file(spec, &unfit.cause),
        (_, Some(name)) => Error::bad_file(
            path,
            format!("it has no tensor '{name}'; pick one as FILE:TENSOR, from {names}"),
        ),
        (_, None) => Error::bad_file(
            path,
            format!("it does not hold just one array; pick one as FILE:TENSOR, from {names}"),
        ),
    })
}
