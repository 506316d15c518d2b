//! Paths with fields, such as `rdms/sub-{subject}_{region}.csv`.

use std::path::{Path, PathBuf};

use repsim_core::{Error, Result};

use crate::infer::Field;
use crate::manifest::Axis;

/// More fields than this in one name would take long to match.
const MOST_FIELDS: usize = 6;

#[derive(Clone, Copy)]
enum Piece<'a> {
    Text(&'a str),
    Field(&'a str),
}

fn pieces(mut name: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some((before, rest)) = name.split_once('{') {
        let is_name = |field: &str| {
            field.starts_with(char::is_alphabetic)
                && field.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
        };
        let Some((field, after)) = rest.split_once('}').filter(|(field, _)| is_name(field)) else {
            break;
        };
        pieces.extend((!before.is_empty()).then_some(Piece::Text(before)));
        pieces.push(Piece::Field(field));
        name = after;
    }
    pieces.extend((!name.is_empty()).then_some(Piece::Text(name)));
    pieces
}

fn field_names(name: &str) -> Vec<&str> {
    let field = |piece| {
        if let Piece::Field(field) = piece {
            Some(field)
        } else {
            None
        }
    };
    pieces(name).into_iter().filter_map(field).collect()
}

fn has_axis(name: &str) -> bool {
    field_names(name)
        .into_iter()
        .any(|field| Axis::named(field).is_some())
}

/// Every way in which `name` has these pieces. A field that is `known` must have the same value again.
fn readings(pieces: &[Piece], name: &str, known: &[Field]) -> Vec<Vec<Field>> {
    let after = |text: &str| {
        name.strip_prefix(text)
            .map_or(Vec::new(), |rest| readings(&pieces[1..], rest, known))
    };
    match pieces.first() {
        None => Vec::from_iter(name.is_empty().then(|| known.to_vec())),
        Some(Piece::Text(text)) => after(text),
        Some(Piece::Field(field)) => {
            if let Some(earlier) = known.iter().find(|earlier| earlier.name == *field) {
                return after(&earlier.value);
            }
            let ends = name
                .char_indices()
                .map(|(start, letter)| start + letter.len_utf8());
            let with_value = |end: usize| {
                let found = Field {
                    name: (*field).into(),
                    value: name[..end].into(),
                };
                readings(&pieces[1..], &name[end..], &[known, &[found]].concat())
            };
            ends.flat_map(with_value).collect()
        }
    }
}

/// What a name says apart from its axes: `sub-{subject}_{region}` leaves the region, and `sub-{subject}_IT` leaves `IT`.
fn without_axes(name: &str, fields: &[Field]) -> String {
    let value = |field: &str| {
        fields
            .iter()
            .find(|known| known.name == field)
            .map_or("", |known| &known.value)
    };
    let mut kept = Vec::<String>::new();
    let mut word = String::new();
    let mut is_of_axis = false;
    for piece in pieces(name).into_iter().chain([Piece::Text("_")]) {
        match piece {
            Piece::Field(field) if Axis::named(field).is_some() => {
                kept.pop_if(|last| word.is_empty() && field.starts_with(&last.to_lowercase()));
                is_of_axis = true;
            }
            Piece::Field(field) => kept.push(value(field).into()),
            Piece::Text(text) => {
                for letter in text.chars() {
                    if letter != '_' {
                        word.push(letter);
                        continue;
                    }
                    let label = std::mem::take(&mut word).trim_matches(['-', '.', ' ']).to_owned();
                    kept.extend((!is_of_axis && !label.is_empty()).then_some(label));
                    is_of_axis = false;
                }
            }
        }
    }
    kept.join("_")
}

/// A file or folder that has a pattern's form.
pub struct Match {
    pub path: PathBuf,
    /// The same without what its axes' fields say. The files along an axis share it.
    pub model_path: PathBuf,
    pub fields: Vec<Field>,
    /// Whether its own name holds a field.
    pub has_fields_in_name: bool,
}

pub struct Pattern {
    /// The folders before the first field.
    pub root: PathBuf,
    names: Vec<String>,
    pub tensor: Option<String>,
}

impl Pattern {
    /// `None` for a path that has no fields, or that exists as it is.
    pub fn parse(spec: &Path) -> Result<Option<Self>> {
        let text = spec.to_string_lossy();
        if spec.exists() || field_names(&text).is_empty() {
            return Ok(None);
        }
        let last_field = text.rfind('}').unwrap_or(0);
        let colon = text[last_field..].find(':').map(|colon| last_field + colon);
        let path = Path::new(&text[..colon.unwrap_or(text.len())]);
        let mut names = Vec::from_iter(path.iter().map(|name| name.to_string_lossy().into_owned()));
        let plain = names
            .iter()
            .take_while(|name| field_names(name).is_empty())
            .count();
        let root = Path::new(".").join(PathBuf::from_iter(names.drain(..plain)));
        let root = root
            .canonicalize()
            .map_err(|cause| Error::bad_file(spec, cause))?;
        for name in &names {
            check(name).map_err(|cause| Error::bad_file(spec, cause))?;
        }
        let tensor = colon.map(|colon| text[colon + 1..].trim_start_matches('/').into());
        Ok(Some(Self { root, names, tensor }))
    }

    /// All that have its form.
    pub fn matches(&self) -> Vec<Match> {
        let root = Match {
            path: self.root.clone(),
            model_path: self.root.clone(),
            fields: Vec::new(),
            has_fields_in_name: false,
        };
        let step = |folders: Vec<Match>, name: &String| {
            folders.iter().flat_map(|folder| within(folder, name)).collect()
        };
        self.names.iter().fold(vec![root], step)
    }
}

fn check(name: &str) -> Result<(), String> {
    let fields = field_names(name);
    let is_unread = |axis: &Axis| axis.is_pooled() || axis.is_condensed();
    if let Some(axis) = fields
        .iter()
        .filter_map(|field| Axis::named(field))
        .find(is_unread)
    {
        Err(format!(
            "files cannot lie along the axis {{{axis}}}; stack them into one array, and give ⟦axes⟧"
        ))
    } else if pieces(name)
        .windows(2)
        .any(|pair| matches!(pair, [Piece::Field(_), Piece::Field(_)]))
    {
        Err("nothing stands between two of its fields, so it is unknown where the first ends".into())
    } else if fields.len() > MOST_FIELDS {
        Err(format!("one name in it has over {MOST_FIELDS} fields"))
    } else {
        Ok(())
    }
}

/// The entries of a folder that have the form `pattern`. Where a name can be cut in several ways, the axes take the least.
fn within(folder: &Match, pattern: &str) -> Vec<Match> {
    let pieces = pieces(pattern);
    let axis_letters = |fields: &Vec<Field>| -> usize {
        fields
            .iter()
            .filter(|field| field.axis().is_some())
            .map(|field| field.value.len())
            .sum()
    };
    let entry = |name: String| {
        let fields = readings(&pieces, &name, &folder.fields)
            .into_iter()
            .min_by_key(axis_letters)?;
        let path = folder.path.join(&name);
        let model_name = if has_axis(pattern) {
            model_name(pattern, &fields, path.is_file())
        } else {
            name
        };
        let model_path = folder.model_path.join(model_name).components().collect();
        Some(Match {
            path,
            model_path,
            fields,
            has_fields_in_name: !field_names(pattern).is_empty(),
        })
    };
    let names = folder.path.read_dir().into_iter().flatten().flatten();
    let names = names.filter_map(|entry| entry.file_name().into_string().ok());
    names
        .filter(|name| !name.starts_with('.'))
        .filter_map(entry)
        .collect()
}

/// A file keeps its ending, unless nothing else is left of its name.
fn model_name(pattern: &str, fields: &[Field], is_file: bool) -> String {
    let plain = pattern.trim_end_matches(".gz");
    let ending = plain
        .rsplit_once('.')
        .filter(|(_, ending)| is_file && !ending.contains('}'));
    let rest = without_axes(ending.map_or(pattern, |(stem, _)| stem), fields);
    match ending {
        Some((_, ending)) if !rest.is_empty() => format!("{rest}.{ending}"),
        _ => rest,
    }
}
