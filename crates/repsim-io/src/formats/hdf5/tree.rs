//! The groups and datasets of an HDF5 or NetCDF-4 file as a tree.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use hdf5_reader::group::Group;
use hdf5_reader::messages::link::LinkTarget;

use super::attributes;
use super::file::{File, Object, Visits};
use super::follow::{Follower, Member};
use super::scales::Scales;
use crate::budget::ReadBudget;
use crate::formats::netcdf::{self, Attributes, Variable};
use crate::formats::sparse;
use crate::node::{Fault, Node};

/// hdf5storage keeps what references point to in this group, as MATLAB does.
const REFERENCED: &str = "#refs#";

struct Reader {
    /// The file that was opened, from which links may lead to others.
    first: Rc<File>,
    follower: Follower,
    scales: Scales,
    visits: Visits,
    /// The file and the address of each group that is being read, from the root on.
    ancestors: Vec<(PathBuf, u64)>,
}

pub fn read(path: &Path, budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let file = Rc::new(File::open(path, budget)?);
    let mut reader = Reader {
        first: file.clone(),
        follower: Follower::new(&file)?,
        scales: Scales::default(),
        visits: Visits::default(),
        ancestors: Vec::new(),
    };
    reader.group(&file, &file.root()?)
}

/// Has every array in `node` say which file holds it.
fn mark_elsewhere(node: &mut Node, path: &Path) {
    match node {
        Node::Numbers(numbers) => _ = numbers.elsewhere.get_or_insert_with(|| path.into()),
        Node::Dict(entries) => entries
            .iter_mut()
            .for_each(|(_, entry)| mark_elsewhere(entry, path)),
        _ => {}
    }
}

impl Reader {
    fn group(&mut self, file: &Rc<File>, group: &Group) -> Result<Node<'static>, Fault> {
        let identity = (file.path.clone(), group.address());
        if self.ancestors.contains(&identity) {
            return Ok(Node::other("it links to a group that holds it"));
        }
        let group_attributes = attributes::decoded(&group.attributes()?);
        if group_attributes.has("MATLAB_sparse") {
            return Ok(sparse::of_matlab());
        }
        self.ancestors.push(identity);
        let mut variables = Vec::new();
        let mut lists = Vec::new();
        for (name, target) in file.links(group)?.iter().filter(|(name, _)| *name != REFERENCED) {
            self.visits.add(self.ancestors.len())?;
            let variable = self
                .member(file, group, name, target)
                .map_err(|cause| format!("'{name}': {cause}"))?;
            lists.extend(attributes::lists(&variable.attributes, &format!("{name}_")));
            variables.push(variable);
        }
        self.ancestors.pop();
        variables.retain(|variable| !matches!(variable.node, Node::Nothing));
        let mut entries = netcdf::entries(variables, &group_attributes)?;
        if let Some(matrix) = sparse::saved_by_scipy(&entries) {
            return Ok(matrix);
        }
        entries.extend(lists);
        entries.extend(attributes::lists(&group_attributes, ""));
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Node::Dict(entries))
    }

    fn member(
        &mut self,
        file: &Rc<File>,
        group: &Group,
        name: &str,
        target: &LinkTarget,
    ) -> Result<Variable, Fault> {
        let plain = |node| Variable {
            name: name.into(),
            node,
            attributes: Attributes::default(),
            is_index: false,
        };
        let Member { file: holder, object } = self.follower.follow(file, group, name, target)?;
        // All of the first file is in the tree, and a layer must not count twice.
        let alias = match target {
            LinkTarget::Soft { path } if Rc::ptr_eq(file, &self.first) => Some(plain(Node::other(format!(
                "it is a link to '{path}', which is read under that name"
            )))),
            _ => None,
        };
        Ok(match object {
            Object::Unread(cause) => plain(Node::unread(cause)),
            Object::Datatype => plain(Node::Nothing),
            Object::Group(inner) => match alias {
                Some(alias) => alias,
                None => plain(self.group(&holder, &inner)?),
            },
            Object::Dataset(dataset) => {
                let mut variable = self.scales.variable(&holder, &dataset, name)?;
                if !Rc::ptr_eq(&holder, &self.first) {
                    mark_elsewhere(&mut variable.node, &holder.path);
                }
                alias
                    .filter(|_| !variable.describes_samples())
                    .unwrap_or(variable)
            }
        })
    }
}
