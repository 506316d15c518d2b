//! Datasets as NetCDF's variables. Dimension scales and h5py's labels give their axes names and coordinates.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use hdf5_reader::{Attribute as RawAttribute, Dataset};

use super::attributes;
use super::file::{File, Object};
use super::values::{self, Values};
use crate::formats::netcdf::{AxisLabels, Variable};
use crate::node::{Fault, Node};

/// How the `NAME` of a scale starts if it has no values.
const BARE_DIMENSION: &str = "This is a netCDF dimension but not a netCDF variable";
/// Put before the name of a variable that shares it with a dimension, and is not that one's coordinate.
const NOT_A_COORDINATE: &str = "_nc4_non_coord_";
/// Lists the scales of each axis.
const SCALES: &str = "DIMENSION_LIST";
const REFERENCE_BYTES: usize = 8;

#[derive(Default)]
struct Scale {
    name: String,
    labels: Option<Vec<String>>,
}

/// The scales that have been read, by their file and their address.
#[derive(Default)]
pub struct Scales {
    known: HashMap<(PathBuf, u64), Rc<Scale>>,
    axis_labels: AxisLabels,
}

fn without_dimensions(
    file: &File,
    dataset: &Arc<Dataset>,
    name: &str,
    raw: &[RawAttribute],
) -> Result<Variable, Fault> {
    let attributes = attributes::decoded(raw);
    let is_index = attributes.text("CLASS") == "DIMENSION_SCALE";
    let node = if is_index && attributes.text("NAME").starts_with(BARE_DIMENSION) {
        Node::Nothing
    } else {
        match values::read(file, dataset)? {
            Values::Numbers(block) => {
                block.decoded(&attributes, raw.iter().any(|each| each.name == SCALES))?
            }
            Values::Other(node) => node,
        }
    };
    let name = name.strip_prefix(NOT_A_COORDINATE).unwrap_or(name).to_owned();
    Ok(Variable {
        name,
        node,
        attributes,
        is_index,
    })
}

/// The address of each axis's first scale, if it has one.
fn scale_addresses(dataset: &Dataset, raw: &[RawAttribute]) -> Result<Vec<Option<u64>>, Fault> {
    let Some(lists) = raw.iter().find(|attribute| attribute.name == SCALES) else {
        return Ok(Vec::new());
    };
    let first_of = |list: &[u8]| {
        let references = dataset.resolve_vlen_reference_bytes(list, REFERENCE_BYTES)?;
        Ok(references.first_chunk().copied().map(u64::from_le_bytes))
    };
    lists
        .raw_data
        .chunks_exact(dataset.vlen_reference_size())
        .take(dataset.ndim())
        .map(first_of)
        .collect()
}

impl Scales {
    pub fn variable(&mut self, file: &File, dataset: &Arc<Dataset>, name: &str) -> Result<Variable, Fault> {
        let raw = dataset.attributes();
        let mut variable = without_dimensions(file, dataset, name, &raw)?;
        let Node::Numbers(numbers) = &mut variable.node else {
            return Ok(variable);
        };
        let addresses = scale_addresses(dataset, &raw)?;
        let axis_names = variable.attributes.texts("DIMENSION_LABELS");
        if addresses.is_empty() && axis_names.is_empty() {
            return Ok(variable);
        }
        let shape = numbers.array.shape();
        for axis in 0..shape.len() {
            let scale = match addresses.get(axis) {
                Some(&Some(address)) => self.scale(file, address)?,
                _ => Rc::default(),
            };
            let name = axis_names
                .get(axis)
                .filter(|name| !name.is_empty())
                .unwrap_or(&scale.name);
            numbers.dimensions.push(self.axis_labels.dimension(
                name.clone(),
                scale.labels.as_deref(),
                shape,
                axis,
            )?);
        }
        Ok(variable)
    }

    /// A scale that was deleted, or left behind when its dataset was copied, has no name and no labels.
    fn scale(&mut self, file: &File, address: u64) -> Result<Rc<Scale>, Fault> {
        let key = (file.path.clone(), address);
        if let Some(scale) = self.known.get(&key) {
            return Ok(scale.clone());
        }
        let mut scale = Scale::default();
        if let Some(Object::Dataset(dataset)) = file.dereference(address)? {
            let coordinate = without_dimensions(file, &dataset, dataset.name(), &dataset.attributes())?;
            if coordinate.is_index {
                scale = Scale {
                    labels: coordinate.labels()?,
                    name: coordinate.name,
                };
            }
        }
        Ok(self.known.entry(key).or_insert(scale.into()).clone())
    }
}
