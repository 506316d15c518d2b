//! Labels of the samples: their ids, and where their groups and their split come from.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A label for each sample, or where to find them.
///
/// A path converts to [`Labels::File`]. So does a string if there is such a file, and any other string converts to
/// [`Labels::Name`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Labels {
    /// A text file with one label on each line, a table of ids and labels, a file of one array, or `FILE:TENSOR`.
    File(PathBuf),
    /// A column or an array beside the data.
    Name(String),
    /// The labels themselves, in the order of the inputs' rows.
    Values(Vec<String>),
    /// The labels with the id of each, as a pandas Series has them. If the inputs have those ids, labels are matched to
    /// rows by id.
    #[allow(missing_docs)]
    ById { ids: Vec<String>, labels: Vec<String> },
}

impl Labels {
    /// The labels themselves, in the order of the inputs' rows.
    pub fn of(labels: impl IntoIterator<Item: ToString>) -> Self {
        Self::Values(labels.into_iter().map(|label| label.to_string()).collect())
    }

    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) => Some(name),
            _ => None,
        }
    }
}

impl From<&Path> for Labels {
    fn from(file: &Path) -> Self {
        Self::File(file.to_owned())
    }
}

impl From<PathBuf> for Labels {
    fn from(file: PathBuf) -> Self {
        Self::File(file)
    }
}

impl From<&str> for Labels {
    fn from(text: &str) -> Self {
        // In `FILE:TENSOR`, the file's name may end at any colon.
        let mut candidate_paths = text
            .match_indices(':')
            .map(|(colon, _)| &text[..colon])
            .chain([text]);
        if candidate_paths.any(|file| Path::new(file).is_file()) {
            Self::File(text.into())
        } else {
            Self::Name(text.into())
        }
    }
}

impl From<String> for Labels {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

/// How well a list of labels can serve as ids, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LabelKind {
    /// Some repeat, as classes do.
    Repeating,
    /// They count from 0 or 1, as any table's rows would.
    Counting,
    /// Each names one stimulus.
    Naming,
}

/// A label for each row.
#[derive(Debug)]
pub struct Ids {
    pub values: Vec<String>,
    /// Where they were found, such as "column 'id'".
    pub source: String,
    pub kind: LabelKind,
    /// Whether an option, such as `--ids`, names the column or array that these labels come from.
    pub is_named_by_user: bool,
}

/// A label in the form that it is compared in. Whole numbers are compared by value, since a spreadsheet drops leading
/// zeros, and pandas may add ".0".
pub fn normalised(label: &str) -> String {
    let label = label.trim();
    match label.strip_suffix(".0").unwrap_or(label).parse::<i128>() {
        Ok(number) => number.to_string(),
        Err(_) => label.to_owned(),
    }
}

impl Ids {
    /// Normalises the labels, and finds their kind. With `is_named_by_user`, labels such as 0, 1, 2 are [`LabelKind::Naming`],
    /// not [`LabelKind::Counting`].
    pub fn new(
        values: impl IntoIterator<Item: AsRef<str>>,
        source: String,
        is_named_by_user: bool,
    ) -> Arc<Self> {
        let values = Vec::from_iter(values.into_iter().map(|value| normalised(value.as_ref())));
        let counts_from = |first: usize| {
            values
                .iter()
                .zip(first..)
                .all(|(value, count)| value.parse() == Ok(count))
        };
        let has_repeats = HashSet::<&String>::from_iter(&values).len() < values.len();
        let kind = if has_repeats {
            LabelKind::Repeating
        } else if !is_named_by_user && (counts_from(0) || counts_from(1)) {
            LabelKind::Counting
        } else {
            LabelKind::Naming
        };
        Arc::new(Self {
            values,
            source,
            kind,
            is_named_by_user,
        })
    }

    /// Labels that came with the data, and that the user did not name.
    pub fn unasked(values: impl IntoIterator<Item: AsRef<str>>, source: String) -> Arc<Self> {
        let is_named_by_user = false;
        Self::new(values, source, is_named_by_user)
    }

    pub fn set(&self) -> HashSet<&String> {
        self.values.iter().collect()
    }

    /// The index of each of these ids among `others`. `None` if one is not there, or if some of these repeat.
    pub fn indices_in(&self, others: &Self) -> Option<Vec<usize>> {
        if self.kind == LabelKind::Repeating {
            return None;
        }
        let index_of: HashMap<&String, usize> = others.values.iter().zip(0..).collect();
        self.values.iter().map(|id| index_of.get(id).copied()).collect()
    }
}

/// The words for a missing value that pandas, R and Excel write, in lower case.
pub const MISSING_WORDS: [&str; 11] = [
    "na", "nan", "-nan", "n/a", "null", "<na>", "#n/a", "#div/0!", "#value!", "#num!", "#ref!",
];

/// Whether a label is how some program writes a missing value.
pub fn is_missing(label: &str) -> bool {
    let label = label.trim();
    label.is_empty() || label == "None" || MISSING_WORDS.contains(&label.to_lowercase().as_str())
}
