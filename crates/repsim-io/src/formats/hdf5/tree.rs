//! The groups and datasets of an HDF5 or NetCDF-4 file as a tree.

use std::path::Path;
use std::rc::Rc;

use hdf5_reader::group::Group;
use hdf5_reader::messages::link::LinkTarget;

use super::attributes;
use super::file::{File, Object, ObjectKey, VisitCounter};
use super::follow::{LinkFollower, Member};
use super::scales::VariableReader;
use crate::budget::ReadBudget;
use crate::formats::netcdf::{self, Attributes, Variable};
use crate::formats::sparse;
use crate::node::{Fault, Node};

/// MATLAB and the Python package hdf5storage keep the targets of their references in this group, which is skipped.
const REFERENCES_GROUP: &str = "#refs#";

struct TreeReader {
    /// The file that was opened, from which links may lead to others.
    main_file: Rc<File>,
    follower: LinkFollower,
    variable_reader: VariableReader,
    visits: VisitCounter,
    /// The groups that are being read, from the root on.
    ancestors: Vec<ObjectKey>,
}

/// A dict for the root group, with a dict within it for each further group.
pub fn read(path: &Path, budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let file = Rc::new(File::open(path, budget)?);
    let mut reader = TreeReader {
        main_file: file.clone(),
        follower: LinkFollower::new(&file)?,
        variable_reader: VariableReader::default(),
        visits: VisitCounter::default(),
        ancestors: Vec::new(),
    };
    reader.group(&file, &file.root()?)
}

/// Records that the arrays in `node` lie in the file at `path`, unless they already name another.
fn mark_elsewhere(node: &mut Node, path: &Path) {
    match node {
        Node::Numbers(numbers) => {
            numbers.elsewhere.get_or_insert_with(|| path.into());
        }
        Node::Dict(entries) => {
            for (_, entry) in entries {
                mark_elsewhere(entry, path);
            }
        }
        _ => {}
    }
}

impl TreeReader {
    /// A dict of a group's members. Any attribute of the group or of a member that may list ids becomes an entry too.
    fn group(&mut self, file: &Rc<File>, group: &Group) -> Result<Node<'static>, Fault> {
        let key = file.object_key(group.address());
        if self.ancestors.contains(&key) {
            return Ok(Node::not_data("it links to a group that holds it"));
        }
        let group_attributes = attributes::decode(&group.attributes()?);
        if group_attributes.has("MATLAB_sparse") {
            return Ok(sparse::of_matlab());
        }

        self.ancestors.push(key);
        let mut variables = Vec::new();
        let mut id_candidates = Vec::new();
        for (name, target) in file.links(group)?.iter() {
            if name == REFERENCES_GROUP {
                continue;
            }
            self.visits.add_visit(self.ancestors.len())?;
            let variable = self
                .member(file, group, name, target)
                .map_err(|cause| format!("'{name}': {cause}"))?;
            id_candidates.extend(attributes::id_candidates(
                &variable.attributes,
                &format!("{name}_"),
            ));
            variables.push(variable);
        }
        self.ancestors.pop();

        variables.retain(|variable| !matches!(variable.node, Node::Nothing));
        let mut entries = netcdf::entries(variables, &group_attributes)?;
        if let Some(matrix) = sparse::saved_by_scipy(&entries) {
            return Ok(matrix);
        }

        entries.extend(id_candidates);
        let no_prefix = "";
        entries.extend(attributes::id_candidates(&group_attributes, no_prefix));
        entries.sort_by(|(name, _), (other_name, _)| name.cmp(other_name));
        Ok(Node::Dict(entries))
    }

    /// Reads what one link of `group` leads to.
    fn member(
        &mut self,
        file: &Rc<File>,
        group: &Group,
        name: &str,
        target: &LinkTarget,
    ) -> Result<Variable, Fault> {
        let bare_variable = |node| Variable {
            name: name.into(),
            node,
            attributes: Attributes::default(),
            is_dimension_coordinate: false,
        };
        let Member {
            file: target_file,
            object,
        } = self.follower.follow(file, group, name, target)?;

        // The walk reaches every object of the main file under its own name, and a layer must not count twice. So a
        // soft link within that file is replaced by a note, unless it leads to ids or a mask.
        let alias_note = match target {
            LinkTarget::Soft { path } if Rc::ptr_eq(file, &self.main_file) => Some(Node::not_data(format!(
                "it is a link to '{path}', which is read under that name"
            ))),
            _ => None,
        };

        Ok(match object {
            Object::Unreadable(cause) => bare_variable(Node::unreadable(cause)),
            Object::Datatype => bare_variable(Node::Nothing),
            Object::Group(subgroup) => match alias_note {
                Some(note) => bare_variable(note),
                None => bare_variable(self.group(&target_file, &subgroup)?),
            },
            Object::Dataset(dataset) => {
                let mut variable = self.variable_reader.read(&target_file, &dataset, name)?;
                if !Rc::ptr_eq(&target_file, &self.main_file) {
                    mark_elsewhere(&mut variable.node, &target_file.path);
                }
                match alias_note {
                    Some(note) if !variable.describes_samples() => bare_variable(note),
                    _ => variable,
                }
            }
        })
    }
}
