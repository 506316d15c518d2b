//! MAT files of version 7.3. A struct is a group, a cell array is a list of references, and HDF5 lists an array's axes
//! in the reverse of MATLAB's order.

use std::path::Path;
use std::sync::Arc;

use hdf5_reader::group::Group;
use hdf5_reader::messages::link::LinkTarget;
use hdf5_reader::reference::read_object_references;
use hdf5_reader::{Dataset, Datatype, ReferenceType};
use repsim_core::Source;

use super::attributes;
use super::file::{File, Object, VisitCounter};
use super::values::{self, Values};
use crate::array::{Tensor, column_major};
use crate::budget::ReadBudget;
use crate::formats::matlab_values::{self, Fields};
use crate::formats::netcdf::RawArray;
use crate::formats::sparse;
use crate::node::{Fault, Node};

/// The size of a reference to an object.
const REFERENCE_BYTES: u8 = 8;

struct Reader<'a> {
    file: &'a File,
    visits: VisitCounter,
}

/// What a group holds: the file's variables, or the fields of a struct.
struct Members {
    fields: Fields,
    /// Whether any dataset in the group has the attribute `MATLAB_class`.
    has_classes: bool,
}

pub fn open(path: &Path, budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let file = File::open(path, budget)?;
    let mut reader = Reader {
        file: &file,
        visits: VisitCounter::default(),
    };
    let depth = 0;
    let variables = reader.members(&file.root()?, depth)?;
    Ok(Node::Dict(variables.fields))
}

/// The struct at `index` of an array of structs, in which each field is a list with an item for every struct.
fn struct_at(field_lists: &Fields, index: usize) -> Fields {
    let mut fields = Vec::new();
    for (name, list) in field_lists {
        if let Node::List(items) = list
            && let Some(item) = items.get(index)
        {
            fields.push((name.clone(), item.clone()));
        }
    }
    fields
}

fn holds_object_references(dataset: &Dataset) -> bool {
    matches!(
        dataset.dtype(),
        Datatype::Reference {
            ref_type: ReferenceType::Object,
            ..
        }
    )
}

/// The rows of a `char` array. MATLAB's first axis is HDF5's last.
fn text_node(array: RawArray) -> Result<Node<'static>, Fault> {
    let rows = array.shape.last().copied().unwrap_or(1);
    let count = (array.bytes.end - array.bytes.start) as usize / array.stored.bytes();
    let flat = Tensor::strided(array.storage, array.bytes, array.stored, vec![count], vec![1])?;
    let characters = matlab_values::characters(&flat.read_f64(0..count)?);
    Ok(matlab_values::texts(rows, &characters))
}

/// A numeric array, with its axes in MATLAB's order.
fn numeric_node(array: RawArray) -> Result<Node<'static>, Fault> {
    let mut shape = array.shape;
    shape.reverse();
    let strides = column_major(&shape);
    matlab_values::numbers(Tensor::strided(
        array.storage,
        array.bytes,
        array.stored,
        shape,
        strides,
    )?)
}

impl Reader<'_> {
    fn object_node(&mut self, object: &Object, depth: usize) -> Result<Node<'static>, Fault> {
        self.visits.add_visit(depth)?;
        match object {
            Object::Group(group) => self.structs(group, depth),
            Object::Dataset(dataset) => self.array(dataset, depth),
            Object::Datatype => Ok(Node::Nothing),
            Object::Unreadable(cause) => Ok(Node::unreadable(cause)),
        }
    }

    fn members(&mut self, group: &Group, depth: usize) -> Result<Members, Fault> {
        let mut fields = Vec::new();
        let mut has_classes = false;
        for (name, target) in self.file.links(group)?.iter() {
            // MATLAB keeps what its references point to in `#refs#`, and its objects in `#subsystem#`.
            if name.starts_with('#') {
                continue;
            }
            let object = match *target {
                LinkTarget::Hard { address } => self.file.object(group, name, address)?,
                _ => Object::Unreadable("it is an HDF5 link, which a MAT file cannot have".into()),
            };
            if let Object::Dataset(dataset) = &object {
                has_classes |= dataset.attribute("MATLAB_class").is_ok();
            }
            let node = self
                .object_node(&object, depth + 1)
                .map_err(|cause| format!("'{name}': {cause}"))?;
            fields.push((name.clone(), node));
        }
        Ok(Members { fields, has_classes })
    }

    /// Reads a group, which is a struct, an array of structs, or a sparse matrix.
    fn structs(&mut self, group: &Group, depth: usize) -> Result<Node<'static>, Fault> {
        if attributes::decode(&group.attributes()?).has("MATLAB_sparse") {
            return Ok(sparse::of_matlab());
        }
        let Members { fields, has_classes } = self.members(group, depth)?;
        let structs = match fields.first() {
            // An array of structs stores each field as a list of references, with one for each struct. The lack of a
            // class tells such a list from a cell array that is the field of a single struct.
            Some((_, Node::List(items))) if !has_classes => {
                (0..items.len()).map(|index| struct_at(&fields, index)).collect()
            }
            _ => vec![fields],
        };
        Ok(matlab_values::structs(structs))
    }

    fn cells(&mut self, dataset: &Arc<Dataset>, depth: usize) -> Result<Node<'static>, Fault> {
        let addresses = read_object_references(&values::read_whole(self.file, dataset)?, REFERENCE_BYTES)?;
        let mut cells = Vec::new();
        for address in addresses {
            let object = self.file.dereference(address)?.ok_or("a reference is damaged")?;
            cells.push(self.object_node(&object, depth + 1)?);
        }
        Ok(Node::List(cells))
    }

    /// Reads a dataset, which holds cells, characters or numbers.
    fn array(&mut self, dataset: &Arc<Dataset>, depth: usize) -> Result<Node<'static>, Fault> {
        let attributes = attributes::decode(&dataset.attributes());
        let class = attributes.text("MATLAB_class");
        let can_read_whole = values::can_read_whole(self.file, dataset)?;
        if attributes.has("MATLAB_empty") {
            return Ok(Node::Nothing);
        }
        // This attribute marks an instance of a MATLAB class, such as a table or a string.
        if attributes.has("MATLAB_object_decode") {
            return Ok(matlab_values::unsupported(class));
        }
        if can_read_whole && holds_object_references(dataset) {
            return self.cells(dataset, depth);
        }

        match values::read(self.file, dataset)? {
            Values::Numbers(array) if class == "char" && can_read_whole => text_node(array),
            Values::Numbers(array) => numeric_node(array),
            Values::Other(node) => Ok(node),
        }
    }
}
