//! Separates a group's data from its *coordinates*: the variables that label the indices of an axis, such as stimulus
//! ids or times. Coordinates become lists of labels.

use std::collections::HashSet;

use repsim_core::{Dtype, Source};

use super::attributes::Attributes;
use crate::array::Array;
use crate::limits;
use crate::node::{Dimension, Fault, Node};

/// What xarray calls a `DataArray` that has no name.
const UNNAMED: &str = "__xarray_dataarray_variable__";
/// The name that such an array gets here, unless another variable has it.
const UNNAMED_READ_AS: &str = "values";
/// An axis that is longer than this is taken to run over features, such as voxels, and gets no labels. The axis of
/// samples is exempt.
const MAX_LABELLED_AXIS_LEN: usize = 10_000;
/// The limit on the labels along the axes of all the arrays in one file.
const MAX_AXIS_LABELS: u64 = 16 * limits::OBJECTS;
/// The most numbers that are turned into labels. There is a limit because the list is read whole, as f64.
const MAX_COORDINATE_LEN: u64 = limits::LABEL_BYTES / size_of::<f64>() as u64;
/// A coordinate of a smaller magnitude is taken for a 0 with a rounding error.
const ZERO_TOLERANCE: f64 = 1e-13;

/// A NetCDF variable, or a member of an HDF5 group.
pub struct Variable {
    pub name: String,
    pub node: Node<'static>,
    pub attributes: Attributes,
    /// Whether its values label the indices of a dimension.
    pub is_dimension_coordinate: bool,
}

impl Variable {
    /// The variable's values as a person would write them. `None` unless it is one list, of a moderate length.
    pub fn labels(&self) -> Result<Option<Vec<String>>, Fault> {
        let array = match &self.node {
            Node::Labels(labels) => return Ok(Some(labels.clone())),
            Node::Numbers(numbers) => &numbers.array,
            _ => return Ok(None),
        };
        if array.shape().len() != 1 || array.samples() as u64 > MAX_COORDINATE_LEN {
            return Ok(None);
        }

        // Dates are counted from an epoch that differs from file to file, so their labels keep the units, such as
        // "days since 2020-01-01".
        let units = self.attributes.text("units");
        let suffix = if units.contains(" since ") {
            format!(" {units}")
        } else {
            String::new()
        };

        let labels = match array.large_integers_as_text()? {
            Some(labels) => labels,
            None => array
                .read_all()?
                .into_iter()
                .map(|value| format_coordinate(value, array.dtype()))
                .collect(),
        };
        Ok(Some(labels.into_iter().map(|label| label + &suffix).collect()))
    }

    fn is_mask(&self) -> bool {
        self.name.to_lowercase().contains("mask")
    }

    /// Whether it is a mask, or a list of texts or integers, such as ids.
    pub fn describes_samples(&self) -> bool {
        let tensor = self.node.array().and_then(Array::tensor);
        let is_integer_list =
            tensor.is_some_and(|tensor| tensor.shape().len() == 1 && !tensor.holds_floats());
        let is_text_list = matches!(self.node, Node::Labels(_));
        is_text_list || is_integer_list || self.is_mask()
    }

    /// The node for a coordinate, which is never taken for a layer. A mask stays an array, since pooling needs it.
    fn into_coordinate(self) -> Result<Node<'static>, Fault> {
        if let Some(labels) = self.labels()? {
            return Ok(Node::Labels(labels));
        }
        Ok(match self.node.array() {
            Some(array) if array.shape().is_empty() => Node::Nothing,
            Some(_) if !self.is_mask() => Node::not_data("it is a coordinate"),
            _ => self.node,
        })
    }
}

/// Writes a number without the digits that come from rounding: 0.1 + 0.2 is "0.3".
fn format_coordinate(value: f64, dtype: Dtype) -> String {
    if value.abs() < ZERO_TOLERANCE {
        "0".into()
    } else if value.fract() == 0.0 {
        value.to_string()
    } else if dtype == Dtype::F64 {
        // Round to 13 significant digits, and print the result in its shortest form.
        format!("{value:.12e}").parse().unwrap_or(value).to_string()
    } else {
        (value as f32).to_string()
    }
}

/// Texts of `width` bytes each, which end at their first NUL.
pub fn fixed_width_texts(bytes: &[u8], width: usize) -> Vec<String> {
    let text = |padded: &[u8]| {
        let unpadded = padded.split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(unpadded).trim_end_matches(' ').to_owned()
    };
    bytes.chunks(width.max(1)).map(text).collect()
}

/// Describes the axes of a file's arrays. Each array gets its own copy of the labels of its axes, so the builder
/// counts the copies, and fails beyond [`MAX_AXIS_LABELS`].
#[derive(Default)]
pub struct DimensionBuilder {
    copied_labels: u64,
}

impl DimensionBuilder {
    /// Describes `axis` of an array of `shape`. The coordinate's `labels` are dropped unless there is one for each index.
    pub fn dimension(
        &mut self,
        name: String,
        labels: Option<&[String]>,
        shape: &[usize],
        axis: usize,
    ) -> Result<Dimension, Fault> {
        let may_be_samples = axis == 0 || name == "sample";
        let needs_labels = may_be_samples || shape[axis] <= MAX_LABELLED_AXIS_LEN;
        let labels = labels.filter(|labels| needs_labels && labels.len() == shape[axis]);

        self.copied_labels += labels.map_or(0, |labels| labels.len() as u64);
        limits::check(
            "labels along its arrays' axes",
            self.copied_labels,
            MAX_AXIS_LABELS,
        )?;
        Ok(Dimension {
            name,
            labels: labels.map(<[_]>::to_vec),
        })
    }
}

/// A group's variables as the entries of a dict, in which coordinates are labels and not arrays.
pub fn entries(
    variables: Vec<Variable>,
    group_attributes: &Attributes,
) -> Result<Vec<(String, Node<'static>)>, Fault> {
    let coordinate_names = declared_coordinates(&variables, group_attributes);
    let is_new_name_free = variables.iter().all(|variable| variable.name != UNNAMED_READ_AS);

    let mut entries = Vec::new();
    for variable in variables {
        let name = if is_new_name_free && variable.name == UNNAMED {
            UNNAMED_READ_AS.into()
        } else {
            variable.name.clone()
        };
        let node = if variable.is_dimension_coordinate || coordinate_names.contains(&variable.name) {
            variable.into_coordinate()?
        } else {
            variable.node
        };
        entries.push((name, node));
    }
    Ok(entries)
}

/// The names that the group or any of its variables lists in an attribute `coordinates` or `bounds`.
fn declared_coordinates(variables: &[Variable], group_attributes: &Attributes) -> HashSet<String> {
    let variable_attributes = variables.iter().map(|variable| &variable.attributes);
    let mut names = HashSet::new();
    for attributes in variable_attributes.chain([group_attributes]) {
        for key in ["coordinates", "bounds"] {
            names.extend(attributes.text(key).split_whitespace().map(String::from));
        }
    }
    names
}
