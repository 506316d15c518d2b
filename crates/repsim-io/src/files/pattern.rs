//! Paths with fields, such as `rdms/sub-{subject}_{region}.csv`, and the files that match them.
//!
//! A field that is named after an axis, as `{subject}` is, lays its files along that axis of one model. The value
//! of any other field, such as `{region}`, stays in the name.

use std::path::{Path, PathBuf};

use repsim_core::{Error, Result};

use super::template::Template;
use crate::infer::Field;

/// A file or folder that matches a pattern.
pub struct Match {
    pub path: PathBuf,
    /// The path without the values of the fields that are axes, such as `rdms/IT.csv` for `rdms/sub-01_IT.csv`. The
    /// files of one model share it.
    pub model_path: PathBuf,
    pub fields: Vec<Field>,
    /// Whether the path's last component holds a field.
    pub has_fields_in_name: bool,
}

impl Match {
    pub fn without_fields(path: PathBuf) -> Self {
        Self {
            model_path: path.clone(),
            path,
            fields: Vec::new(),
            has_fields_in_name: false,
        }
    }
}

/// A path with fields.
pub struct Pattern {
    /// The folders before the first field.
    pub root: PathBuf,
    /// The path's components below the root, with their fields still in braces.
    components: Vec<String>,
    /// The `TENSOR` of `PATH:TENSOR`.
    pub tensor: Option<String>,
}

impl Pattern {
    /// `None` for a path that has no fields, or that exists as it is.
    pub fn parse(spec: &Path) -> Result<Option<Self>> {
        let text = spec.to_string_lossy();
        if !Template::new(&text).has_fields() || spec.exists() {
            return Ok(None);
        }
        let (path, tensor) = split_tensor(&text);

        let mut components = Vec::from_iter(
            Path::new(path)
                .iter()
                .map(|name| name.to_string_lossy().into_owned()),
        );
        let root_len = components
            .iter()
            .take_while(|name| !Template::new(name).has_fields())
            .count();
        let root = Path::new(".").join(PathBuf::from_iter(components.drain(..root_len)));
        let root = root
            .canonicalize()
            .map_err(|cause| Error::bad_file(spec, cause))?;

        for name in &components {
            Template::new(name)
                .check_matchable()
                .map_err(|cause| Error::bad_file(spec, cause))?;
        }
        Ok(Some(Self {
            root,
            components,
            tensor: tensor.map(Into::into),
        }))
    }

    /// Every file or folder that has the pattern's form.
    pub fn matches(&self) -> Vec<Match> {
        let mut matches = vec![Match::without_fields(self.root.clone())];
        for component in &self.components {
            matches = matches
                .iter()
                .flat_map(|folder| matches_in(folder, component))
                .collect();
        }
        matches
    }
}

/// Splits `PATH:TENSOR` at the first colon after the last field.
fn split_tensor(spec: &str) -> (&str, Option<&str>) {
    let last_brace = spec.rfind('}').unwrap_or(0);
    match spec[last_brace..].find(':') {
        Some(distance) => {
            let colon = last_brace + distance;
            (&spec[..colon], Some(spec[colon + 1..].trim_start_matches('/')))
        }
        None => (spec, None),
    }
}

/// The entries of a folder whose names have the form `pattern`. Hidden entries never match.
fn matches_in(folder: &Match, pattern: &str) -> Vec<Match> {
    let template = Template::new(pattern);
    let Ok(entries) = folder.path.read_dir() else {
        return Vec::new();
    };

    let mut matches = Vec::new();
    for name in entries
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
    {
        if name.starts_with('.') {
            continue;
        }
        let Some(fields) = template.match_name(&name, &folder.fields) else {
            continue;
        };
        let path = folder.path.join(&name);
        let model_name = if template.has_axis() {
            model_name(pattern, &fields, path.is_file())
        } else {
            name
        };
        matches.push(Match {
            path,
            // Collecting the components drops the slash that an empty name leaves.
            model_path: folder.model_path.join(model_name).components().collect(),
            fields,
            has_fields_in_name: template.has_fields(),
        });
    }
    matches
}

/// A matched name without the fields that are axes: `sub-01_IT.csv` gives `IT.csv` for `sub-{subject}_IT.csv`. A file
/// keeps its extension. If nothing else is left of its name, the result is empty, and the folder names the model.
fn model_name(pattern: &str, fields: &[Field], is_file: bool) -> String {
    // An ending with a field in it, as in `acts.{subject}`, is no extension.
    if is_file
        && let Some((stem, extension)) = pattern.trim_end_matches(".gz").rsplit_once('.')
        && !extension.contains('}')
    {
        let stem = Template::new(stem).without_axes(fields);
        return if stem.is_empty() {
            stem
        } else {
            format!("{stem}.{extension}")
        };
    }
    Template::new(pattern).without_axes(fields)
}
