//! Pictures of the stimuli, which studies keep in one file with their RDMs. A square one has the shape of an RDM.

use repsim_core::{Dtype, Result, Source};

use crate::array::{Array, samples_of};
use crate::node::Node;

/// How a picture's name ends, without a plural's s or a number.
const NAMES: [&str; 10] = [
    "image",
    "img",
    "picture",
    "pic",
    "photo",
    "icon",
    "thumbnail",
    "stimuli",
    "stimulu",
    "stim",
];
/// The fewest pixels along a picture's side.
const LEAST_SIDE: usize = 8;
/// The rows and columns at which a square is sampled.
const GRID: usize = 16;

/// Marks the pictures in a file of RDMs as no data. An array that could be an RDM by its values is never one.
pub fn set_aside(root: &mut Node) -> Result<()> {
    if root.array().is_some() {
        Ok(())
    } else {
        visit(root, "")
    }
}

/// The items of a list go by the list's `name`.
fn visit(node: &mut Node, name: &str) -> Result<()> {
    match node {
        Node::Dict(entries) => entries
            .iter_mut()
            .try_for_each(|(name, entry)| visit(entry, name))?,
        Node::List(items) | Node::Tuple(items) => items.iter_mut().try_for_each(|item| visit(item, name))?,
        Node::Numbers(numbers) if is_picture(&numbers.array, name)? => *node = Node::other("it is a picture"),
        _ => {}
    }
    Ok(())
}

fn is_picture(array: &Array, name: &str) -> Result<bool> {
    let shape = array.shape();
    let long_axes = shape.iter().filter(|&&len| len >= LEAST_SIDE).count();
    let name = name.to_lowercase();
    if long_axes < 2 || shape.contains(&0) || name.contains("rdm") {
        return Ok(false);
    }
    let stem = name
        .trim_end_matches(|c: char| !c.is_alphabetic())
        .trim_end_matches('s');
    let is_named = NAMES.iter().any(|ending| stem.ends_with(ending));
    let has_colours = shape.len() > 2 && shape.iter().any(|len| matches!(len, 3 | 4));
    let has_narrow_integers =
        array.dtype() == Dtype::F32 && array.tensor().is_some_and(|tensor| !tensor.holds_floats());
    if !(is_named || has_colours && has_narrow_integers) {
        return Ok(false);
    }
    let square_axes = Vec::from_iter((1..shape.len()).filter(|&axis| shape[axis - 1] == shape[axis]));
    for &axis in &square_axes {
        if is_like_an_rdm(&first_square(array, axis))? {
            return Ok(false);
        }
    }
    let is_pair_axis = |&len: &usize| len >= LEAST_SIDE && samples_of(len).is_some();
    let may_be_condensed = square_axes.is_empty() && shape.iter().any(is_pair_axis);
    Ok(!may_be_condensed || has_colours && has_narrow_integers && is_named)
}

/// The matrix along `column_axis` and the axis before it, at index 0 of the others.
fn first_square<'a>(array: &Array<'a>, column_axis: usize) -> Array<'a> {
    let others = (0..array.shape().len())
        .rev()
        .filter(|&axis| axis != column_axis && axis + 1 != column_axis);
    others.fold(array.clone(), |part, axis| part.along(axis, 0))
}

/// Whether it is symmetric, has a blank triangle, or has nothing but 0 or NaN on its diagonal.
fn is_like_an_rdm(square: &Array) -> Result<bool> {
    let side = square.samples();
    let indices = Vec::from_iter((0..side).step_by(side.div_ceil(GRID)));
    let mut grid = Vec::new();
    for &row in &indices {
        let values = square.read_f64(row..row + 1)?;
        grid.push(Vec::from_iter(indices.iter().map(|&column| values[column])));
    }
    let is_blank = |value: f64| value == 0.0 || value.is_nan();
    let pairs = || (0..grid.len()).flat_map(|i| (0..i).map(move |j| (i, j)));
    let is_symmetric = pairs().all(|(i, j)| {
        let gap = (grid[i][j] - grid[j][i]).abs();
        gap.is_nan() || gap <= 1e-2 * grid[i][j].abs()
    });
    let is_triangle =
        pairs().all(|(i, j)| is_blank(grid[i][j])) || pairs().all(|(i, j)| is_blank(grid[j][i]));
    let has_blank_diagonal = (0..grid.len()).all(|i| is_blank(grid[i][i]));
    Ok(is_symmetric || is_triangle || has_blank_diagonal)
}
