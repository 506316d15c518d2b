//! Reads HDF5 datasets as NetCDF variables. An axis gets its name and its labels from a *dimension scale*, another
//! dataset that is attached to it. A name in h5py's attribute `DIMENSION_LABELS` overrides the scale's name.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use hdf5_reader::{Attribute as RawAttribute, Dataset};

use super::attributes;
use super::file::{File, Object, ObjectKey};
use super::values::{self, Values};
use crate::formats::netcdf::{DefaultFill, DimensionBuilder, Variable};
use crate::node::{Fault, Node};

/// A scale whose attribute `NAME` starts with this text only names an axis, and has no labels.
const BARE_DIMENSION: &str = "This is a netCDF dimension but not a netCDF variable";
/// NetCDF-4 puts this before the name of a variable that is named like a dimension, and is not its coordinate.
const NON_COORDINATE_PREFIX: &str = "_nc4_non_coord_";
/// The attribute that lists references to the scales of each axis.
const DIMENSION_LIST: &str = "DIMENSION_LIST";
const REFERENCE_BYTES: usize = 8;

/// A dimension scale: a dataset that names an axis of other datasets, and labels its indices.
#[derive(Default)]
struct Scale {
    name: String,
    labels: Option<Vec<String>>,
}

/// Reads datasets as variables, with the names and labels of their axes.
#[derive(Default)]
pub struct VariableReader {
    /// The scales that have been read, since many datasets share one.
    scale_cache: HashMap<ObjectKey, Rc<Scale>>,
    dimension_builder: DimensionBuilder,
}

impl VariableReader {
    pub fn read(&mut self, file: &File, dataset: &Arc<Dataset>, name: &str) -> Result<Variable, Fault> {
        let raw_attributes = dataset.attributes();
        let mut variable = read_without_dimensions(file, dataset, name, &raw_attributes)?;
        let Node::Numbers(numbers) = &mut variable.node else {
            return Ok(variable);
        };
        let scale_addresses = scale_addresses(dataset, &raw_attributes)?;
        let axis_names = variable.attributes.texts(attributes::DIMENSION_LABELS);
        if scale_addresses.is_empty() && axis_names.is_empty() {
            return Ok(variable);
        }

        let shape = numbers.array.shape();
        for axis in 0..shape.len() {
            let scale = match scale_addresses.get(axis) {
                Some(&Some(address)) => self.scale(file, address)?,
                _ => Rc::default(),
            };
            let dimension_name = match axis_names.get(axis) {
                Some(axis_name) if !axis_name.is_empty() => axis_name.clone(),
                _ => scale.name.clone(),
            };
            let dimension =
                self.dimension_builder
                    .dimension(dimension_name, scale.labels.as_deref(), shape, axis)?;
            numbers.dimensions.push(dimension);
        }
        Ok(variable)
    }

    /// The scale at `address`. The result has no name or labels if no scale is there, as happens when the scale was
    /// deleted, or its dataset was copied to another file without it.
    fn scale(&mut self, file: &File, address: u64) -> Result<Rc<Scale>, Fault> {
        let key = file.object_key(address);
        if let Some(scale) = self.scale_cache.get(&key) {
            return Ok(scale.clone());
        }

        let mut scale = Scale::default();
        if let Some(Object::Dataset(dataset)) = file.dereference(address)? {
            let variable = read_without_dimensions(file, &dataset, dataset.name(), &dataset.attributes())?;
            if variable.is_dimension_coordinate {
                scale = Scale {
                    labels: variable.labels()?,
                    name: variable.name,
                };
            }
        }

        let scale = Rc::new(scale);
        self.scale_cache.insert(key, scale.clone());
        Ok(scale)
    }
}

fn read_without_dimensions(
    file: &File,
    dataset: &Arc<Dataset>,
    name: &str,
    raw_attributes: &[RawAttribute],
) -> Result<Variable, Fault> {
    let attributes = attributes::decode(raw_attributes);
    let is_scale = attributes.text("CLASS") == "DIMENSION_SCALE";
    // A dataset with scales is taken for a NetCDF variable, so NetCDF's default fill value marks its missing values.
    let default_fill = match dimension_list(raw_attributes) {
        Some(_) => DefaultFill::Netcdf,
        None => DefaultFill::Absent,
    };

    let node = if is_scale && attributes.text("NAME").starts_with(BARE_DIMENSION) {
        Node::Nothing
    } else {
        match values::read(file, dataset)? {
            Values::Numbers(array) => array.decode(&attributes, default_fill)?,
            Values::Other(node) => node,
        }
    };
    Ok(Variable {
        name: name
            .strip_prefix(NON_COORDINATE_PREFIX)
            .unwrap_or(name)
            .to_owned(),
        node,
        attributes,
        is_dimension_coordinate: is_scale,
    })
}

fn dimension_list(raw_attributes: &[RawAttribute]) -> Option<&RawAttribute> {
    raw_attributes
        .iter()
        .find(|attribute| attribute.name == DIMENSION_LIST)
}

/// For each axis, the address of its first scale, if it has one.
fn scale_addresses(dataset: &Dataset, raw_attributes: &[RawAttribute]) -> Result<Vec<Option<u64>>, Fault> {
    let Some(attribute) = dimension_list(raw_attributes) else {
        return Ok(Vec::new());
    };
    // For each axis, the attribute points to a list of variable length ("vlen"), which holds the addresses of its
    // scales.
    let scale_lists = attribute.raw_data.chunks_exact(dataset.vlen_reference_size());

    let mut addresses = Vec::new();
    for scale_list in scale_lists.take(dataset.ndim()) {
        let references = dataset.resolve_vlen_reference_bytes(scale_list, REFERENCE_BYTES)?;
        addresses.push(references.first_chunk().copied().map(u64::from_le_bytes));
    }
    Ok(addresses)
}
