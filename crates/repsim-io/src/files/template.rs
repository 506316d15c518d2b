//! One name with fields, such as `sub-{subject}_{region}.csv`, and the values that a real name gives those fields.

use crate::infer::Field;
use crate::manifest::Axis;

/// More fields than this in one name would take long to match.
const MOST_FIELDS: usize = 6;

#[derive(Clone, Copy)]
enum Segment<'a> {
    /// Literal text.
    Text(&'a str),
    /// The name between a pair of braces.
    Field(&'a str),
}

/// A name, cut into its text and its fields.
pub struct Template<'a> {
    segments: Vec<Segment<'a>>,
}

fn is_field_name(name: &str) -> bool {
    name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

impl<'a> Template<'a> {
    /// Cuts `text` at its fields. If a `{` starts no valid field, it and everything after it are literal text.
    pub fn new(mut text: &'a str) -> Self {
        let mut segments = Vec::new();
        while let Some((before, rest)) = text.split_once('{')
            && let Some((field, after)) = rest.split_once('}')
            && is_field_name(field)
        {
            if !before.is_empty() {
                segments.push(Segment::Text(before));
            }
            segments.push(Segment::Field(field));
            text = after;
        }
        if !text.is_empty() {
            segments.push(Segment::Text(text));
        }
        Self { segments }
    }

    fn field_names(&self) -> impl Iterator<Item = &'a str> {
        self.segments.iter().filter_map(|&segment| match segment {
            Segment::Field(name) => Some(name),
            Segment::Text(_) => None,
        })
    }

    /// The axes that fields are named after, as `{subject}` is.
    fn axes(&self) -> impl Iterator<Item = Axis> {
        self.field_names().filter_map(Axis::named)
    }

    pub fn has_fields(&self) -> bool {
        self.field_names().next().is_some()
    }

    pub fn has_axis(&self) -> bool {
        self.axes().next().is_some()
    }

    /// Fails if files cannot be matched by these fields.
    pub fn check_matchable(&self) -> Result<(), String> {
        if let Some(axis) = self.axes().find(|axis| axis.is_pooled() || axis.is_condensed()) {
            return Err(format!(
                "files cannot lie along the axis {{{axis}}}; stack them into one array, and give ⟦axes⟧"
            ));
        }
        let are_both_fields = |pair: &[Segment]| matches!(pair, [Segment::Field(_), Segment::Field(_)]);
        if self.segments.windows(2).any(are_both_fields) {
            return Err(
                "nothing stands between two of its fields, so it is unknown where the first ends".into(),
            );
        }
        if self.field_names().count() > MOST_FIELDS {
            return Err(format!("one name in it has over {MOST_FIELDS} fields"));
        }
        Ok(())
    }

    /// The values that `name` gives the template's fields, or `None` if it does not fit. The result starts with
    /// `known`, the fields that the folders above have set.
    ///
    /// Where `name` can be cut in several ways, the fields that are axes, such as `{subject}`, get the shortest values.
    pub fn match_name(&self, name: &str, known: &[Field]) -> Option<Vec<Field>> {
        let bytes_in_axes = |fields: &Vec<Field>| -> usize {
            let axes = fields.iter().filter(|field| field.axis().is_some());
            axes.map(|field| field.value.len()).sum()
        };
        assignments(&self.segments, name, known)
            .into_iter()
            .min_by_key(bytes_in_axes)
    }

    /// The name that is left when the axes are taken out: `sub-{subject}_{region}` leaves the region's value, and
    /// `sub-{subject}_IT` leaves `IT`. A word is the literal text between two underscores, and one that touches an
    /// axis, as `sub-` does, goes with the axis.
    pub fn without_axes(&self, fields: &[Field]) -> String {
        let mut kept = Vec::<String>::new();
        let mut word = String::new();
        let mut word_has_axis = false;

        // One more underscore ends the last word.
        for &segment in self.segments.iter().chain(&[Segment::Text("_")]) {
            match segment {
                Segment::Field(name) if Axis::named(name).is_some() => {
                    // In `sub_{subject}`, the previous word `sub` only abbreviates the axis, so it is dropped.
                    if word.is_empty() {
                        let abbreviates_axis =
                            |previous: &mut String| name.starts_with(&previous.to_lowercase());
                        kept.pop_if(abbreviates_axis);
                    }
                    word_has_axis = true;
                }
                Segment::Field(name) => kept.push(value_of(name, fields).unwrap_or_default().into()),
                Segment::Text(text) => {
                    for letter in text.chars() {
                        if letter != '_' {
                            word.push(letter);
                            continue;
                        }
                        let trimmed = word.trim_matches(['-', '.', ' ']);
                        if !word_has_axis && !trimmed.is_empty() {
                            kept.push(trimmed.into());
                        }
                        word.clear();
                        word_has_axis = false;
                    }
                }
            }
        }
        kept.join("_")
    }
}

fn value_of<'f>(name: &str, fields: &'f [Field]) -> Option<&'f str> {
    let field = fields.iter().find(|field| field.name == name)?;
    Some(&field.value)
}

/// Every set of field values with which `segments` spell `name`. A field that is `known` must have the same value again.
fn assignments(segments: &[Segment], name: &str, known: &[Field]) -> Vec<Vec<Field>> {
    let Some((&segment, later_segments)) = segments.split_first() else {
        return if name.is_empty() {
            vec![known.to_vec()]
        } else {
            Vec::new()
        };
    };
    let after_prefix = |prefix: &str| match name.strip_prefix(prefix) {
        Some(rest) => assignments(later_segments, rest, known),
        None => Vec::new(),
    };
    let field_name = match segment {
        Segment::Text(text) => return after_prefix(text),
        Segment::Field(field_name) => field_name,
    };
    if let Some(value) = value_of(field_name, known) {
        return after_prefix(value);
    }

    // Try each non-empty prefix of the name as the new field's value.
    let mut results = Vec::new();
    for (start, letter) in name.char_indices() {
        let (value, rest) = name.split_at(start + letter.len_utf8());
        let mut fields = known.to_vec();
        fields.push(Field {
            name: field_name.into(),
            value: value.into(),
        });
        results.extend(assignments(later_segments, rest, &fields));
    }
    results
}
