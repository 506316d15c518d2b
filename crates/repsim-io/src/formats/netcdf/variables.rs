//! Tells a group's data from its coordinates, which become lists of labels.

use std::collections::HashSet;

use repsim_core::{Dtype, Source};

use super::attributes::Attributes;
use crate::array::{Array, Tensor};
use crate::limits;
use crate::node::{Dimension, Fault, Node};

/// What xarray calls a `DataArray` that has no name.
const UNNAMED: &str = "__xarray_dataarray_variable__";
const UNNAMED_READ_AS: &str = "values";
/// A longer axis that is not of samples is of features, such as voxels, and gets no labels.
const MOST_LABELS_OF_AN_AXIS: usize = 10_000;

pub struct Variable {
    pub name: String,
    pub node: Node<'static>,
    pub attributes: Attributes,
    /// Whether it is the coordinate that indexes a dimension.
    pub is_index: bool,
}

impl Variable {
    /// Its values as a person would spell them, if it is one list.
    pub fn labels(&self) -> Result<Option<Vec<String>>, Fault> {
        let array = match &self.node {
            Node::Labels(labels) => return Ok(Some(labels.clone())),
            Node::Numbers(numbers) => &numbers.array,
            _ => return Ok(None),
        };
        if array.shape().len() != 1 || array.samples() as u64 > limits::LABEL_BYTES / 8 {
            return Ok(None);
        }
        // Dates are counted from one that differs from file to file.
        let units = self.attributes.text("units");
        let suffix = if units.contains(" since ") {
            format!(" {units}")
        } else {
            String::new()
        };
        let labels = match array.wide_integers()? {
            Some(labels) => labels,
            None => array
                .read_all()?
                .into_iter()
                .map(|value| spelled(value, array.dtype()))
                .collect(),
        };
        Ok(Some(labels.into_iter().map(|label| label + &suffix).collect()))
    }

    fn is_mask(&self) -> bool {
        self.name.to_lowercase().contains("mask")
    }

    /// Whether it is a mask, or a list of texts or integers, such as ids.
    pub fn describes_samples(&self) -> bool {
        let is_integer_list = |tensor: &Tensor| tensor.shape().len() == 1 && !tensor.holds_floats();
        matches!(self.node, Node::Labels(_))
            || self.is_mask()
            || self
                .node
                .array()
                .and_then(Array::tensor)
                .is_some_and(is_integer_list)
    }

    /// A coordinate as something that is never a layer. A mask stays an array, since pooling needs it.
    fn into_coordinate(self) -> Result<Node<'static>, Fault> {
        Ok(
            match (self.labels()?, self.node.array().map(|array| array.shape())) {
                (Some(labels), _) => Node::Labels(labels),
                (None, Some([])) => Node::Nothing,
                (None, Some(_)) if !self.is_mask() => Node::other("it is a coordinate"),
                _ => self.node,
            },
        )
    }
}

/// Without the digits that come from rounding: 0.1 + 0.2 is "0.3".
fn spelled(value: f64, dtype: Dtype) -> String {
    if value.abs() < 1e-13 {
        "0".into()
    } else if value.fract() == 0.0 {
        value.to_string()
    } else if dtype == Dtype::F64 {
        format!("{value:.12e}").parse().unwrap_or(value).to_string()
    } else {
        (value as f32).to_string()
    }
}

/// Texts of `width` bytes each, which end at their first NUL.
pub fn texts(bytes: &[u8], width: usize) -> Vec<String> {
    let text = |padded: &[u8]| {
        let unpadded = padded.split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(unpadded).trim_end_matches(' ').to_owned()
    };
    bytes.chunks(width.max(1)).map(text).collect()
}

/// Counts the labels that a file's arrays get, since each has a copy of its coordinates.
#[derive(Default)]
pub struct AxisLabels {
    count: u64,
}

impl AxisLabels {
    /// Describes `axis` of an array of `shape`, which the coordinate's `labels` must fit.
    pub fn dimension(
        &mut self,
        name: String,
        labels: Option<&[String]>,
        shape: &[usize],
        axis: usize,
    ) -> Result<Dimension, Fault> {
        let is_wanted = axis == 0 || name == "sample" || shape[axis] <= MOST_LABELS_OF_AN_AXIS;
        let labels = labels.filter(|labels| is_wanted && labels.len() == shape[axis]);
        self.count += labels.map_or(0, |labels| labels.len() as u64);
        limits::check("labels along its arrays' axes", self.count, 16 * limits::OBJECTS)?;
        Ok(Dimension {
            name,
            labels: labels.map(<[_]>::to_vec),
        })
    }
}

/// The variables of a group as its entries. `group` holds the group's attributes.
pub fn entries(variables: Vec<Variable>, group: &Attributes) -> Result<Vec<(String, Node<'static>)>, Fault> {
    let all_attributes = variables
        .iter()
        .map(|variable| &variable.attributes)
        .chain([group]);
    let lists =
        all_attributes.flat_map(|attributes| ["coordinates", "bounds"].map(|key| attributes.text(key)));
    let coordinates: HashSet<String> = lists.flat_map(str::split_whitespace).map(Into::into).collect();
    let can_rename = variables.iter().all(|variable| variable.name != UNNAMED_READ_AS);
    let mut entries = Vec::new();
    for variable in variables {
        let is_renamed = can_rename && variable.name == UNNAMED;
        let name = if is_renamed {
            UNNAMED_READ_AS.into()
        } else {
            variable.name.clone()
        };
        let is_coordinate = variable.is_index || coordinates.contains(&variable.name);
        entries.push((
            name,
            if is_coordinate {
                variable.into_coordinate()?
            } else {
                variable.node
            },
        ));
    }
    Ok(entries)
}
