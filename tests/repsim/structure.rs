//! Rules for the source code itself: which modules may import which, and a name that nothing may have.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::visit::{self, Visit};

use crate::support::*;

/// The segments of a Rust path: `crate::run::Job` is `["crate", "run", "Job"]`.
type Segments = Vec<String>;

/// Every Rust file in a folder and below it.
fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

fn parse(file: &Path) -> syn::File {
    let source = std::fs::read_to_string(file).unwrap();
    syn::parse_file(&source).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

/// Collects the paths that a file names outside its unit tests, in imports, code and macros.
#[derive(Default)]
struct PathCollector {
    paths: Vec<Segments>,
    /// How many `mod name { ... }` blocks enclose the item that is being visited.
    inline_depth: usize,
}

impl PathCollector {
    /// Adds a path, without the leading `super`s that only leave a `mod` block and so stay within the file.
    fn add(&mut self, path: &[String]) {
        let within_file = leading_supers(path).min(self.inline_depth);
        self.paths.push(path[within_file..].to_vec());
    }

    /// Adds each path of an import: `a::{b, c::d}` has `a::b` and `a::c::d`.
    fn add_use_tree(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let extended = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.add_use_tree(&extended(&path.ident), &path.tree),
            syn::UseTree::Name(name) => self.add(&extended(&name.ident)),
            syn::UseTree::Rename(rename) => self.add(&extended(&rename.ident)),
            syn::UseTree::Glob(_) => self.add(prefix),
            syn::UseTree::Group(group) => {
                for branch in &group.items {
                    self.add_use_tree(prefix, branch);
                }
            }
        }
    }

    /// Adds the paths among the tokens of a macro or an attribute, which `syn` leaves unparsed.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let scan = |input: ParseStream| {
            while !input.is_empty() {
                if input.fork().parse::<syn::ItemUse>().is_ok() {
                    self.visit_item_use(&input.parse()?);
                } else if input.fork().parse::<syn::ExprPath>().is_ok() {
                    self.visit_expr_path(&input.parse()?);
                } else if let TokenTree::Group(group) = input.parse()? {
                    self.add_tokens(group.stream());
                }
            }
            Ok(())
        };
        scan.parse2(tokens).unwrap();
    }
}

impl Visit<'_> for PathCollector {
    fn visit_item_use(&mut self, import: &syn::ItemUse) {
        self.add_use_tree(&[], &import.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Segments = path
            .segments
            .iter()
            .map(|segment| segment.ident.to_string())
            .collect();
        self.add(&segments);
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.add_tokens(tokens.clone());
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.attrs.iter().any(is_cfg_test) {
            return;
        }
        self.inline_depth += 1;
        visit::visit_item_mod(self, module);
        self.inline_depth -= 1;
    }

    /// The path in `pub(in crate::run)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn is_cfg_test(attribute: &syn::Attribute) -> bool {
    match &attribute.meta {
        syn::Meta::List(list) => list.path.is_ident("cfg") && list.tokens.to_string() == "test",
        _ => false,
    }
}

fn leading_supers(path: &[String]) -> usize {
    path.iter().take_while(|segment| *segment == "super").count()
}

/// The paths that each module in a source folder names. The root module's key is empty.
fn paths_by_module(source: &Path) -> BTreeMap<Segments, Vec<Segments>> {
    let mut modules = BTreeMap::new();
    for file in rust_files(source) {
        let relative = file.strip_prefix(source).unwrap().with_extension("");
        let mut module: Segments = relative.iter().map(|name| name.display().to_string()).collect();
        if relative.ends_with("mod") || relative.ends_with("lib") {
            module.pop();
        }

        let mut collector = PathCollector::default();
        collector.visit_file(&parse(&file));
        modules.insert(module, collector.paths);
    }
    modules
}

/// Two modules with the same parent, of which `importer`, or a module within it, uses `imported`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Import {
    importer: Segments,
    imported: Segments,
}

/// Spells out from the crate's root a path that starts with `crate` or `super`. Any other path gives `None`.
fn from_crate_root(module: &[String], path: &[String]) -> Option<Segments> {
    if path.first()? == "crate" {
        return Some(path[1..].to_vec());
    }
    let supers = leading_supers(path);
    if supers == 0 {
        return None;
    }
    Some([&module[..module.len() - supers], &path[supers..]].concat())
}

/// The child module of `parent` that has this name, or from which `parent` re-exports this name.
fn child_providing(
    modules: &BTreeMap<Segments, Vec<Segments>>,
    parent: &[String],
    name: &str,
) -> Option<Segments> {
    let child = |name: &str| [parent, &[name.to_owned()]].concat();
    let mut candidates = vec![child(name)];
    for path in &modules[parent] {
        if let [first, .., last] = path.as_slice()
            && last == name
        {
            candidates.push(child(first));
        }
    }
    candidates
        .into_iter()
        .find(|candidate| modules.contains_key(candidate))
}

/// The imports between sibling modules, at every depth of a crate's source folder.
fn imports(source: &Path) -> BTreeSet<Import> {
    let modules = paths_by_module(source);
    let mut imports = BTreeSet::new();
    for (module, paths) in &modules {
        for path in paths {
            let Some(target) = from_crate_root(module, path) else {
                continue;
            };

            // The siblings are the two children of the deepest module that holds both the importer and its target.
            let shared = module.iter().zip(&target).take_while(|(a, b)| a == b).count();
            if shared == module.len() || shared == target.len() {
                continue;
            }
            let importer = module[..=shared].to_vec();
            if let Some(imported) = child_providing(&modules, &module[..shared], &target[shared]) {
                imports.insert(Import { importer, imported });
            }
        }
    }
    imports
}

/// The imports that are part of a circle or lead to one. They remain when the modules that import nothing are removed,
/// again and again.
fn circular(mut imports: BTreeSet<Import>) -> BTreeSet<Import> {
    imports.retain(|import| import.importer != import.imported);
    loop {
        let count_before = imports.len();
        let importers: BTreeSet<Segments> = imports.iter().map(|import| import.importer.clone()).collect();
        imports.retain(|import| importers.contains(&import.imported));
        if imports.len() == count_before {
            return imports;
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut sources = vec![repository("src")];
    for entry in repository("crates").read_dir().unwrap() {
        sources.push(entry.unwrap().path().join("src"));
    }
    for source in sources {
        assert_eq!(
            circular(imports(&source)),
            BTreeSet::new(),
            "{}",
            source.display()
        );
    }

    let planted = Sandbox::new();
    planted.write("lib.rs", "mod a; mod b; pub use b::{inner::Deep, Thing};");
    planted.write("a.rs", "use crate::{Other, Thing};");
    planted.write("b/mod.rs", "mod inner;");
    planted.write("b/inner.rs", "fn f() { super::super::a::g() }");
    assert_eq!(circular(imports(&planted.path(""))).len(), 2);

    // A path in a macro closes the circle too, but a path in a unit test does not.
    planted.write("b/inner.rs", "fn f() { assert!(h(crate::a::g::<u8>())) }");
    assert_eq!(circular(imports(&planted.path(""))).len(), 2);
    planted.write("b/inner.rs", "#[cfg(test)] mod tests { use crate::a::g; }");
    assert_eq!(circular(imports(&planted.path(""))).len(), 0);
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
    let position = |module: &Segments| order.iter().position(|name| *name == module[0]).unwrap();

    let imports = imports(&repository("crates/repsim-engine/src"));
    assert!(imports.len() > order.len());
    for Import { importer, imported } in &imports {
        assert!(
            position(importer) >= position(imported),
            "{importer:?} imports {imported:?}"
        );
    }
}

#[test]
fn the_command_and_python_use_only_the_library() {
    for source in ["src/cli", "crates/repsim-python/src"] {
        for (module, paths) in paths_by_module(&repository(source)) {
            for path in paths {
                let is_in_internal_crate = path.len() > 1 && path[0].starts_with("repsim_");
                assert!(!is_in_internal_crate, "{source}: {module:?} uses {path:?}");
            }
        }
    }
}

/// Looks for an identifier in code and macros. Comments and strings do not count.
struct NameSearch {
    name: &'static str,
    is_found: bool,
}

impl Visit<'_> for NameSearch {
    fn visit_ident(&mut self, identifier: &syn::Ident) {
        if identifier == self.name {
            self.is_found = true;
        }
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        for token in tokens.clone() {
            match token {
                TokenTree::Ident(identifier) => self.visit_ident(&identifier),
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
    }
}

fn has_identifier(file: &syn::File, name: &'static str) -> bool {
    let mut search = NameSearch {
        name,
        is_found: false,
    };
    search.visit_file(file);
    search.is_found
}

/// The name `own` says nothing of what a value is. Use the thing's noun, such as `fold` or `row`.
#[test]
fn nothing_is_named_own() {
    for planted in [
        "fn f() { let own = 1; }",
        "fn f(own: u8) {}",
        "fn f() { g(|own| 1); }",
        "fn f() { assert!(g(|own| true)); }",
        "struct S { own: u8 }",
        "fn own() {}",
    ] {
        assert!(
            has_identifier(&syn::parse_file(planted).unwrap(), "own"),
            "{planted}"
        );
    }
    let innocent = syn::parse_file("/// Its own.\nfn owner() { g(\"own\") }").unwrap();
    assert!(!has_identifier(&innocent, "own"));

    let mut files = vec![repository("build.rs")];
    for folder in ["benches", "crates", "examples", "kernels", "src", "tests"] {
        files.extend(rust_files(&repository(folder)));
    }
    files.retain(|file| has_identifier(&parse(file), "own"));
    assert!(files.is_empty(), "something is named `own` in {files:#?}");
}
