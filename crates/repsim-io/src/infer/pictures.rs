//! Recognises pictures of the stimuli, which studies keep in one file with their RDMs. A square picture has the shape
//! of an RDM.

use repsim_core::{Dtype, Result, Source};

use crate::array::{Array, samples_of_pairs};
use crate::node::Node;

/// How a picture's name ends, without a number or a last s. So `stimulu` stands for `stimulus`.
const NAME_ENDINGS: [&str; 10] = [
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
/// At how many evenly spaced rows and columns a square is sampled, at most.
const GRID_SIDE: usize = 16;
/// The relative difference up to which entry (i, j) counts as equal to entry (j, i).
const SYMMETRY_TOLERANCE: f64 = 1e-2;

/// Marks the pictures in a file of RDMs as skipped. A file that is one bare array, as a `.npy` file is, is never taken
/// for a picture. Nor is an array whose values could be those of an RDM.
pub fn set_aside(root: &mut Node) -> Result<()> {
    if root.array().is_some() {
        return Ok(());
    }
    let root_name = "";
    set_aside_within(root, root_name)
}

/// Replaces each picture in `node` by a node without data. The items of a list go by the list's `name`.
fn set_aside_within(node: &mut Node, name: &str) -> Result<()> {
    match node {
        Node::Dict(entries) => {
            for (key, entry) in entries {
                set_aside_within(entry, key)?;
            }
        }
        Node::List(items) | Node::Tuple(items) => {
            for item in items {
                set_aside_within(item, name)?;
            }
        }
        Node::Numbers(numbers) if is_picture(&numbers.array, name)? => {
            *node = Node::not_data("it is a picture")
        }
        _ => {}
    }
    Ok(())
}

fn is_named_as_picture(lower_case_name: &str) -> bool {
    let stem = lower_case_name
        .trim_end_matches(|c: char| !c.is_alphabetic())
        .trim_end_matches('s');
    NAME_ENDINGS.iter().any(|ending| stem.ends_with(ending))
}

/// Whether an array has an axis for RGB or RGBA, and integers of so few bits that they are read as f32.
fn holds_colours(array: &Array) -> bool {
    let shape = array.shape();
    let has_colour_axis = shape.len() > 2 && shape.iter().any(|len| matches!(len, 3 | 4));
    let holds_integers = array.tensor().is_some_and(|tensor| !tensor.holds_floats());
    has_colour_axis && holds_integers && array.dtype() == Dtype::F32
}

fn is_picture(array: &Array, name: &str) -> Result<bool> {
    let shape = array.shape();
    let name = name.to_lowercase();
    let long_axes = shape.iter().filter(|&&len| len >= LEAST_SIDE).count();
    if long_axes < 2 || shape.contains(&0) || name.contains("rdm") {
        return Ok(false);
    }
    let has_picture_name = is_named_as_picture(&name);
    let has_colours = holds_colours(array);
    if !has_picture_name && !has_colours {
        return Ok(false);
    }

    // Any two neighbouring axes of one length may be those of an RDM.
    let mut has_square = false;
    for column_axis in 1..shape.len() {
        if shape[column_axis - 1] == shape[column_axis] {
            has_square = true;
            if could_be_rdm(&first_square(array, column_axis))? {
                return Ok(false);
            }
        }
    }

    // The values cannot tell a picture from a stack of condensed RDMs. So an array whose shape allows such a stack is a
    // picture only if it has both a picture's name and colours.
    let has_pair_axis = shape
        .iter()
        .any(|&len| len >= LEAST_SIDE && samples_of_pairs(len).is_some());
    let may_be_condensed = !has_square && has_pair_axis;
    Ok(!may_be_condensed || (has_picture_name && has_colours))
}

/// The matrix along `column_axis` and the axis before it, at index 0 of the others.
fn first_square<'a>(array: &Array<'a>, column_axis: usize) -> Array<'a> {
    let row_axis = column_axis - 1;
    let mut square = array.clone();
    for axis in (0..array.shape().len()).rev() {
        if axis != row_axis && axis != column_axis {
            square = square.along(axis, 0);
        }
    }
    square
}

/// The entries of a square matrix at evenly spaced rows, and at the same columns.
fn sample_grid(square: &Array) -> Result<Vec<Vec<f64>>> {
    let side = square.samples();
    let indices: Vec<usize> = (0..side).step_by(side.div_ceil(GRID_SIDE)).collect();
    let mut grid = Vec::new();
    for &row in &indices {
        let values = square.read_f64(row..row + 1)?;
        grid.push(indices.iter().map(|&column| values[column]).collect());
    }
    Ok(grid)
}

/// Whether a square matrix is symmetric, or has nothing but 0 or NaN in one triangle or on its diagonal.
fn could_be_rdm(square: &Array) -> Result<bool> {
    let grid = sample_grid(square)?;
    let is_blank = |value: f64| value == 0.0 || value.is_nan();

    let mut is_symmetric = true;
    let mut is_lower_blank = true;
    let mut is_upper_blank = true;
    let mut is_diagonal_blank = true;
    for (i, row) in grid.iter().enumerate() {
        is_diagonal_blank &= is_blank(row[i]);
        for (j, &below) in row[..i].iter().enumerate() {
            let above = grid[j][i];
            let difference = (below - above).abs();
            is_symmetric &= difference.is_nan() || difference <= SYMMETRY_TOLERANCE * below.abs();
            is_lower_blank &= is_blank(below);
            is_upper_blank &= is_blank(above);
        }
    }
    Ok(is_symmetric || is_lower_blank || is_upper_blank || is_diagonal_blank)
}
