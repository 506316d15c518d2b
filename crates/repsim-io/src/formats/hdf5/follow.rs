//! Follows soft links, and external links into other files.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use hdf5_reader::group::Group;
use hdf5_reader::messages::link::LinkTarget;

use super::file::{File, Object};
use crate::node::Fault;

/// The most soft and external links that may lie on the way to one object. HDF5 itself has the same limit.
const MAX_HOPS: u32 = 16;

/// An object, with the file that it lies in.
pub struct Member {
    pub file: Rc<File>,
    pub object: Object,
}

pub struct LinkFollower {
    /// The files that have been opened, by their canonical paths, so that each is opened once.
    files: HashMap<PathBuf, Rc<File>>,
    /// How many soft and external links have been followed on the way to the current object.
    hops: u32,
}

/// The member for a link in `file` that cannot be followed.
fn unreadable(file: &Rc<File>, cause: String) -> Member {
    Member {
        file: file.clone(),
        object: Object::Unreadable(cause),
    }
}

impl LinkFollower {
    pub fn new(main_file: &Rc<File>) -> Result<Self, Fault> {
        Ok(Self {
            files: HashMap::from([(main_file.path.canonicalize()?, main_file.clone())]),
            hops: 0,
        })
    }

    /// What the link `name` of `group` leads to. `target` is that link's stored destination.
    pub fn follow(
        &mut self,
        file: &Rc<File>,
        group: &Group,
        name: &str,
        target: &LinkTarget,
    ) -> Result<Member, Fault> {
        self.hops = 0;
        self.resolve(file, group, name, target)
    }

    /// Follows one link, and any further links on the path that it names.
    fn resolve(
        &mut self,
        file: &Rc<File>,
        group: &Group,
        name: &str,
        target: &LinkTarget,
    ) -> Result<Member, Fault> {
        if let &LinkTarget::Hard { address } = target {
            return Ok(Member {
                file: file.clone(),
                object: file.object(group, name, address)?,
            });
        }

        self.hops += 1;
        match target {
            LinkTarget::Soft { path } if self.hops <= MAX_HOPS => {
                let missing = || unreadable(file, format!("it links to '{path}', which does not exist"));
                Ok(self.member_at(file, group, path)?.unwrap_or_else(missing))
            }
            LinkTarget::External { filename, path } if self.hops <= MAX_HOPS => {
                self.in_other_file(file, filename, path)
            }
            // There have been more than `MAX_HOPS` hops.
            _ => Ok(unreadable(file, "its links go round in a circle".into())),
        }
    }

    /// Follows an external link from `file` to the object at `path` in the file `filename`.
    fn in_other_file(&mut self, file: &Rc<File>, filename: &str, path: &str) -> Result<Member, Fault> {
        let link_description = format!("it links to '{path}' in {filename}");
        let Some(location) = file.find_linked_file(filename) else {
            return Ok(unreadable(
                file,
                format!("{link_description}, and that file is missing; put it beside this one"),
            ));
        };

        let other_file = match self.files.get(&location) {
            Some(other_file) => other_file.clone(),
            None => {
                let other_file = File::open(&location, file.budget)
                    .map_err(|cause| format!("{link_description}: {cause}"))?;
                Rc::new(other_file)
            }
        };
        self.files.insert(location, other_file.clone());

        let member = self.member_at(&other_file, &other_file.root()?, path)?;
        Ok(member.unwrap_or_else(|| {
            unreadable(file, format!("{link_description}, which that file does not have"))
        }))
    }

    /// The object at `path`, which starts from `group` unless it is absolute. `None` if there is no such object.
    fn member_at(&mut self, file: &Rc<File>, group: &Group, path: &str) -> Result<Option<Member>, Fault> {
        let start = if path.starts_with('/') {
            file.root()?
        } else {
            group.clone()
        };
        let mut member = Member {
            file: file.clone(),
            object: Object::Group(start),
        };
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            let group = match &member.object {
                Object::Group(group) => group,
                // The path leads through an unreadable object. Return that object, so that its cause is reported.
                Object::Unreadable(_) => break,
                _ => return Ok(None),
            };
            let links = member.file.links(group)?;
            let Some(target) = links.get(name) else {
                return Ok(None);
            };
            member = self.resolve(&member.file, group, name, target)?;
        }
        Ok(Some(member))
    }
}
