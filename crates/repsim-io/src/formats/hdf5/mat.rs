//! MAT files of version 7.3. A struct is a group, a cell array is a list of references, and axes are in reverse.

use std::path::Path;
use std::sync::Arc;

use hdf5_reader::group::Group;
use hdf5_reader::messages::link::LinkTarget;
use hdf5_reader::reference::read_object_references;
use hdf5_reader::{Dataset, Datatype, ReferenceType};
use repsim_core::Source;

use super::attributes;
use super::file::{File, Object, Visits};
use super::values::{self, Values};
use crate::array::{Tensor, column_major};
use crate::budget::ReadBudget;
use crate::formats::netcdf::Block;
use crate::formats::{matlab, sparse};
use crate::node::{Fault, Node};

type Fields = Vec<(String, Node<'static>)>;

struct Reader<'a> {
    file: &'a File,
    visits: Visits,
}

pub fn open(path: &Path, budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let file = File::open(path, budget)?;
    let (variables, _) = Reader {
        file: &file,
        visits: Visits::default(),
    }
    .fields(&file.root()?, 0)?;
    Ok(Node::Dict(variables))
}

/// The struct at `index` of an array of structs, whose fields are lists.
fn element(fields: &Fields, index: usize) -> Fields {
    let field = |(name, list): &(String, Node<'static>)| match list {
        Node::List(items) => Some((name.clone(), items.get(index)?.clone())),
        _ => None,
    };
    fields.iter().filter_map(field).collect()
}

impl Reader<'_> {
    fn object(&mut self, object: &Object, depth: usize) -> Result<Node<'static>, Fault> {
        self.visits.add(depth)?;
        match object {
            Object::Group(group) => self.structs(group, depth),
            Object::Dataset(dataset) => self.array(dataset, depth),
            Object::Datatype => Ok(Node::Nothing),
            Object::Unread(cause) => Ok(Node::unread(cause)),
        }
    }

    /// A group's members, and whether any dataset among them has a class.
    fn fields(&mut self, group: &Group, depth: usize) -> Result<(Fields, bool), Fault> {
        let mut fields = Vec::new();
        let mut has_classes = false;
        // MATLAB keeps what its references point to in `#refs#`, and its objects in `#subsystem#`.
        for (name, target) in self
            .file
            .links(group)?
            .iter()
            .filter(|(name, _)| !name.starts_with('#'))
        {
            let object = match *target {
                LinkTarget::Hard { address } => self.file.object(group, name, address)?,
                _ => Object::Unread("it is an HDF5 link, which a MAT file cannot have".into()),
            };
            has_classes |=
                matches!(&object, Object::Dataset(dataset) if dataset.attribute("MATLAB_class").is_ok());
            let node = self
                .object(&object, depth + 1)
                .map_err(|cause| format!("'{name}': {cause}"))?;
            fields.push((name.clone(), node));
        }
        Ok((fields, has_classes))
    }

    fn structs(&mut self, group: &Group, depth: usize) -> Result<Node<'static>, Fault> {
        if attributes::decoded(&group.attributes()?).has("MATLAB_sparse") {
            return Ok(sparse::of_matlab());
        }
        let (fields, has_classes) = self.fields(group, depth)?;
        Ok(match fields.first() {
            // In an array of structs, each field is a list of references that has no class.
            Some((_, Node::List(first))) if !has_classes => {
                matlab::structs((0..first.len()).map(|index| element(&fields, index)).collect())
            }
            _ => matlab::structs(vec![fields]),
        })
    }

    fn cells(&mut self, dataset: &Arc<Dataset>, depth: usize) -> Result<Node<'static>, Fault> {
        let mut cells = Vec::new();
        for address in read_object_references(&values::whole(self.file, dataset)?, 8)? {
            let object = self.file.dereference(address)?.ok_or("a reference is damaged")?;
            cells.push(self.object(&object, depth + 1)?);
        }
        Ok(Node::List(cells))
    }

    fn array(&mut self, dataset: &Arc<Dataset>, depth: usize) -> Result<Node<'static>, Fault> {
        let attributes = attributes::decoded(&dataset.attributes());
        let class = attributes.text("MATLAB_class");
        let is_small = values::is_small(self.file, dataset)?;
        if attributes.has("MATLAB_empty") {
            return Ok(Node::Nothing);
        } else if attributes.has("MATLAB_object_decode") {
            return Ok(matlab::unsupported(class));
        } else if is_small
            && matches!(
                dataset.dtype(),
                Datatype::Reference {
                    ref_type: ReferenceType::Object,
                    ..
                }
            )
        {
            return self.cells(dataset, depth);
        }
        let Block {
            storage,
            bytes,
            stored,
            mut shape,
            ..
        } = match values::read(self.file, dataset)? {
            Values::Numbers(block) => block,
            Values::Other(node) => return Ok(node),
        };
        shape.reverse();
        if class == "char" && is_small {
            let count = (bytes.end - bytes.start) as usize / stored.bytes();
            let codes = Tensor::strided(storage, bytes, stored, vec![count], vec![1])?.read_f64(0..count)?;
            return Ok(matlab::texts(
                shape.first().copied().unwrap_or(1),
                &matlab::characters(&codes),
            ));
        }
        let strides = column_major(&shape);
        matlab::numbers(Tensor::strided(storage, bytes, stored, shape, strides)?)
    }
}
