//! Names each model by its path below its argument, and lengthens the names that would be the same.
//!
//! An owner is the file or folder that a model is named after. Its root is the folder of the argument that led to it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::origin::Owner;

/// Joins a model's name and its target's names with slashes, as in `brain/V1/time=3`. Empty names are left out.
pub fn with_target(model: &str, target: &[String]) -> String {
    let mut names = vec![model];
    names.extend(target.iter().map(String::as_str));
    names.retain(|name| !name.is_empty());
    names.join("/")
}

/// The folders and extensions that have been added to the models' names so far, to make them distinct.
struct Naming<'r> {
    /// The folder below which each model is named.
    roots: &'r BTreeMap<Owner, PathBuf>,
    /// For each root, how many of the last folders in its path go in front of its models' names. With 1, the model
    /// `net` below `/zoo/a` is `a/net`.
    extra_folders: HashMap<&'r Path, usize>,
    /// The owners whose names keep their file's extension.
    keep_extension: HashSet<&'r Owner>,
}

impl<'r> Naming<'r> {
    fn owners_by_name(&self) -> BTreeMap<String, Vec<&'r Owner>> {
        let mut owners_by_name = BTreeMap::<String, Vec<&Owner>>::new();
        for (owner, root) in self.roots {
            let extra_folders = self.extra_folders.get(root.as_path()).copied().unwrap_or(0);
            let name = if self.keep_extension.contains(owner) {
                owner.name_with_extension(root, extra_folders)
            } else {
                owner.name(root, extra_folders)
            };
            owners_by_name.entry(name).or_default().push(owner);
        }
        owners_by_name
    }

    /// Lengthens by one step the names that several owners share, and says whether any could be lengthened.
    fn lengthen_shared_names(&mut self) -> bool {
        let mut has_changed = false;
        let mut roots_to_lengthen = BTreeSet::new();
        for owners in self.owners_by_name().into_values() {
            if owners.len() < 2 {
                continue;
            }
            let have_extensions = owners.iter().all(|owner| self.keep_extension.contains(owner));
            if !have_extensions && any_differ_only_in_extension(&owners) {
                self.keep_extension.extend(owners);
                has_changed = true;
            } else {
                roots_to_lengthen.extend(owners.iter().map(|&owner| self.roots[owner].as_path()));
            }
        }

        for root in roots_to_lengthen {
            let extra_folders = self.extra_folders.entry(root).or_default();
            if *extra_folders < root.components().count() {
                *extra_folders += 1;
                has_changed = true;
            }
        }
        has_changed
    }
}

fn any_differ_only_in_extension(owners: &[&Owner]) -> bool {
    let no_root = Path::new("");
    let extra_folders = 0;
    let paths_without_extension: HashSet<String> = owners
        .iter()
        .map(|owner| owner.name(no_root, extra_folders))
        .collect();
    paths_without_extension.len() < owners.len()
}

/// Names each owner by its path below its root. If two roots have models of one name, all of their models gain folders.
/// If two files differ in their extensions alone, they keep their extensions.
pub fn names_by_owner(roots: &BTreeMap<Owner, PathBuf>) -> BTreeMap<Owner, String> {
    let mut naming = Naming {
        roots,
        extra_folders: HashMap::new(),
        keep_extension: HashSet::new(),
    };
    while naming.lengthen_shared_names() {}

    let mut names = BTreeMap::new();
    for (name, owners) in naming.owners_by_name() {
        for owner in owners {
            names.insert(owner.clone(), name.clone());
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(path: &str) -> Owner {
        if path.ends_with(".safetensors") {
            Owner::File(path.into())
        } else {
            Owner::Folder(path.into())
        }
    }

    /// The names of some models, each given as its path and its root.
    fn names_of(models: &[(&str, &str)]) -> Vec<String> {
        let roots = models
            .iter()
            .map(|&(path, root)| (owner(path), root.into()))
            .collect();
        let names = names_by_owner(&roots);
        models
            .iter()
            .map(|(path, _)| names[&owner(path)].clone())
            .collect()
    }

    #[test]
    fn a_model_is_named_by_its_path_below_its_argument() {
        let paths = [
            "/z/a/model.safetensors",
            "/z/b/model.safetensors",
            "/z/b/other.safetensors",
            "/z/net.safetensors",
            "/z/net",
            "/z/gpt-1.5",
            "/z",
        ];
        let names = names_of(&paths.map(|path| (path, "/z")));
        assert_eq!(
            names,
            [
                "a/model",
                "b/model",
                "b/other",
                "net.safetensors",
                "net",
                "gpt-1.5",
                "z"
            ]
        );
    }

    #[test]
    fn only_the_arguments_whose_names_collide_gain_a_folder() {
        let names = names_of(&[
            ("/z/a/model.safetensors", "/z/a"),
            ("/z/b/model.safetensors", "/z/b"),
            ("/z/b/other.safetensors", "/z/b"),
            ("/z/c/third.safetensors", "/z/c"),
        ]);
        assert_eq!(names, ["a/model", "b/model", "b/other", "third"]);
    }
}
