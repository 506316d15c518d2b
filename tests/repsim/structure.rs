//! Which modules may import which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::harness::repository;

type Module = Vec<String>;

/// Each module's source, without its tests and comments.
fn modules(folder: &Path, parent: &[String], all: &mut BTreeMap<Module, String>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().display().to_string();
        let own = if ["mod", "lib"].contains(&&*stem) {
            parent.to_vec()
        } else {
            [parent, &[stem]].concat()
        };
        if path.is_dir() {
            modules(&path, &own, all);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(path).unwrap();
            let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
            all.insert(
                own,
                lines
                    .flat_map(|line| [line.split("//").next().unwrap(), " "])
                    .collect(),
            );
        }
    }
}

/// Every path in a source, with the braces of imports multiplied out.
fn paths(source: &str) -> Vec<Module> {
    let mut found = Vec::new();
    let mut prefixes = vec![Module::new()];
    let mut rest = source;
    let mut path = Module::new();
    while let Some(first) = rest.chars().next() {
        let (word, after) = rest.split_at(
            rest.find(|c: char| !c.is_alphanumeric() && c != '_')
                .unwrap_or(rest.len()),
        );
        path.extend((!word.is_empty()).then(|| word.to_owned()));
        if let Some(inside) = after.strip_prefix("::{") {
            prefixes.push([prefixes[prefixes.len() - 1].clone(), std::mem::take(&mut path)].concat());
            rest = inside;
        } else if let Some(more) = after.strip_prefix("::") {
            rest = more;
        } else if !path.is_empty() {
            found.push([prefixes[prefixes.len() - 1].clone(), std::mem::take(&mut path)].concat());
            rest = after;
        } else {
            prefixes.truncate((prefixes.len() - usize::from(first == '}')).max(1));
            rest = &rest[first.len_utf8()..];
        }
    }
    found
}

/// The pairs of siblings of which the first, or a module within it, imports from the second.
fn imports(source: &Path) -> BTreeSet<(Module, Module)> {
    let mut all = BTreeMap::new();
    modules(source, &[], &mut all);
    let paths: BTreeMap<_, _> = all
        .iter()
        .map(|(module, source)| (module, paths(source)))
        .collect();
    let mut pairs = BTreeSet::new();
    for (module, path) in paths
        .iter()
        .flat_map(|(module, own)| own.iter().map(move |path| (*module, path)))
    {
        let climbs = path.iter().take_while(|word| *word == "super").count();
        let (base, below) = if path[0] == "crate" {
            (&module[..0], &path[1..])
        } else {
            (&module[..module.len() - climbs], &path[climbs..])
        };
        if below.is_empty() || below.len() == path.len() {
            continue;
        }
        let mut target = [base, below].concat();
        let shared = module.iter().zip(&target).take_while(|(a, b)| a == b).count();
        target.truncate(shared + 1);
        // A name that the common parent passes on belongs to the child that it comes from.
        let passed_on = paths[&module[..shared].to_vec()]
            .iter()
            .filter(|own| own.len() > 1 && own.last() == target.last());
        let children = passed_on.map(|own| [&module[..shared], &own[..1]].concat());
        let owner = [target.clone()]
            .into_iter()
            .chain(children)
            .find(|child| all.contains_key(child));
        pairs.extend(
            owner
                .filter(|_| module.len() > shared)
                .map(|owner| (module[..=shared].to_vec(), owner)),
        );
    }
    pairs
}

/// What is left once the modules that import nothing are taken away, again and again.
fn circles(mut pairs: BTreeSet<(Module, Module)>) -> BTreeSet<(Module, Module)> {
    pairs.retain(|(from, to)| from != to);
    loop {
        let before = pairs.len();
        let importing = BTreeSet::from_iter(pairs.iter().map(|(from, _)| from.clone()));
        pairs.retain(|(_, to)| importing.contains(to));
        if pairs.len() == before {
            return pairs;
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let crates = repository("crates")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for source in crates.chain([repository("")]).map(|folder| folder.join("src")) {
        assert_eq!(circles(imports(&source)), BTreeSet::new(), "{}", source.display());
    }
    let planted = crate::harness::Sandbox::new();
    planted.write("lib.rs", "mod a; mod b; pub use b::{inner::Deep, Thing};");
    planted.write("a.rs", "use crate::{Other, Thing};");
    planted.write("b/mod.rs", "mod inner;");
    planted.write("b/inner.rs", "fn f() { super::super::a::g() }");
    assert_eq!(circles(imports(&planted.path(""))).len(), 2);
}

#[test]
fn data_moves_one_way_through_the_engine() {
    let order = [
        "request",
        "plan",
        "prepare",
        "routes",
        "measures",
        "inference",
        "planner",
        "run",
        "results",
        "workflow",
        "matrix",
    ];
    let place = |module: &Module| order.iter().position(|name| *name == module[0]).unwrap();
    let pairs = imports(&repository("crates/repsim-engine/src"));
    assert!(pairs.len() > order.len());
    pairs
        .iter()
        .for_each(|(from, to)| assert!(place(from) >= place(to), "{from:?} imports {to:?}"));
}

#[test]
fn the_command_and_python_use_only_the_library() {
    let mut all = BTreeMap::new();
    modules(&repository("src/cli"), &["cli".into()], &mut all);
    modules(
        &repository("crates/repsim-python/src"),
        &["python".into()],
        &mut all,
    );
    for (module, source) in all {
        assert!(
            !paths(&source)
                .iter()
                .any(|path| path.len() > 1 && path[0].starts_with("repsim_")),
            "{module:?}"
        );
    }
}
