//! What a file holds, before anything is made of it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use repsim_core::{Error, Result, Source};

use crate::array::{Array, Tensor};
use crate::labels::Ids;
use crate::limits;
use crate::manifest::Extraction;

/// Why a file cannot be read.
pub type Fault = Box<dyn std::error::Error>;

/// A fault as an error that names `path`, in the words of `describe`. One that is an error already stays as it is.
pub fn in_file<T: Display>(path: &Path, fault: Fault, describe: impl FnOnce(Fault) -> T) -> Error {
    fault
        .downcast()
        .map_or_else(|fault| Error::bad_file(path, describe(fault)), |error| *error)
}

/// Why a sound entry of a file is passed over.
#[derive(Clone)]
pub struct Unfit {
    pub cause: String,
    /// Whether it may well hold activations. That earns a warning, and an error if the file has nothing else.
    pub may_be_data: bool,
}

/// An array, with what its file says of it.
#[derive(Clone)]
pub struct Numbers<'a> {
    pub array: Array<'a>,
    pub ids: Option<Arc<Ids>>,
    /// Further labels of its samples by their names, such as a table's column of groups.
    pub labels: Vec<(String, Arc<Ids>)>,
    /// The names of a table's columns, or of the RDMs in a stack.
    pub titles: Vec<String>,
    /// The names and coordinates that the file gives its axes: one for each, or none.
    pub dimensions: Vec<Dimension>,
    /// The file that holds the values, if it is not the one that was opened.
    pub elsewhere: Option<PathBuf>,
    pub extraction: Option<Box<Extraction>>,
}

/// An axis as NetCDF or xarray describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dimension {
    /// As the file spells it.
    pub name: String,
    /// The label of each index, from the coordinate of the same name.
    pub labels: Option<Vec<String>>,
}

/// A table in memory.
#[derive(Clone)]
pub struct Frame<'a> {
    /// Its columns of numbers.
    pub values: Array<'a>,
    /// Their names.
    pub names: Vec<String>,
    /// Its other columns, with theirs.
    pub texts: Vec<(String, Vec<String>)>,
}

/// A file's contents, or a part of them.
#[derive(Clone)]
#[allow(missing_docs)]
pub enum Node<'a> {
    Numbers(Numbers<'a>),
    Frame(Frame<'a>),
    /// One text or whole number.
    Label(String),
    Labels(Vec<String>),
    List(Vec<Self>),
    Tuple(Vec<Self>),
    /// In the file's own order, or else in alphabetical order.
    Dict(Vec<(String, Self)>),
    Unfit(Unfit),
    /// Something too small to mention, such as one number.
    Nothing,
}

impl<'a> From<Array<'a>> for Numbers<'a> {
    fn from(array: Array<'a>) -> Self {
        Self {
            array,
            ids: None,
            labels: Vec::new(),
            titles: Vec::new(),
            dimensions: Vec::new(),
            elsewhere: None,
            extraction: None,
        }
    }
}

impl<'a> From<Array<'a>> for Node<'a> {
    fn from(array: Array<'a>) -> Self {
        Self::Numbers(array.into())
    }
}

impl From<Tensor> for Node<'_> {
    fn from(tensor: Tensor) -> Self {
        Array::from(tensor).into()
    }
}

/// A node that has no others in it.
#[derive(Clone)]
pub struct Leaf<'a> {
    /// Its keys and indices, with dots between them.
    pub name: String,
    /// If it lies in a list, its name without that index.
    pub list: Option<String>,
    /// Whether that list is a tuple.
    pub is_in_tuple: bool,
    pub node: Node<'a>,
}

impl<'a> Node<'a> {
    /// Something that is plainly no activations.
    pub(crate) fn other(cause: impl Into<String>) -> Self {
        Self::Unfit(Unfit {
            cause: cause.into(),
            may_be_data: false,
        })
    }

    /// Something that cannot be read, and could be activations.
    pub(crate) fn unread(cause: impl Into<String>) -> Self {
        Self::Unfit(Unfit {
            cause: cause.into(),
            may_be_data: true,
        })
    }

    /// Its array, if it is one.
    pub fn array(&self) -> Option<&Array<'a>> {
        if let Self::Numbers(numbers) = self {
            Some(&numbers.array)
        } else {
            None
        }
    }

    pub(crate) fn unfit(&self) -> Option<&Unfit> {
        if let Self::Unfit(unfit) = self {
            Some(unfit)
        } else {
            None
        }
    }

    /// The same array, with the names and coordinates of its axes.
    pub fn with_dimensions(self, dimensions: Vec<Dimension>) -> Self {
        if let Self::Numbers(numbers) = self {
            Self::Numbers(Numbers {
                dimensions,
                ..numbers
            })
        } else {
            self
        }
    }

    /// The same array, with the record of how it was extracted.
    pub fn with_extraction(mut self, extraction: Extraction) -> Self {
        if let Self::Numbers(numbers) = &mut self {
            numbers.extraction = Some(Box::new(extraction));
        }
        self
    }

    pub(crate) fn extraction(&self) -> Option<&Extraction> {
        if let Self::Numbers(numbers) = self {
            numbers.extraction.as_deref()
        } else {
            None
        }
    }

    /// The same array, with a further label for each of its samples.
    pub fn with_labels(mut self, name: String, labels: Vec<String>) -> Self {
        if let Self::Numbers(numbers) = &mut self {
            let ids = Ids::new(labels, format!("coordinate '{name}'"), false);
            numbers.labels.push((name, ids));
        }
        self
    }

    /// Its texts, or its whole numbers as texts, if it is one list of either.
    pub(crate) fn labels(&self) -> Result<Option<Vec<String>>> {
        Ok(match self {
            Self::Label(label) => Some(vec![label.clone()]),
            Self::Labels(labels) => Some(labels.clone()),
            Self::Numbers(Numbers { array, .. })
                if matches!(array.shape(), [] | [_] | [_, 1])
                    && array.samples() as u64 <= limits::LABEL_BYTES / 8 =>
            {
                if let Some(labels) = array.wide_integers()? {
                    return Ok(Some(labels));
                }
                let whole = |value: f64| (value.fract() == 0.0).then(|| value.to_string());
                array.read_all()?.into_iter().map(whole).collect()
            }
            _ => None,
        })
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        let Self::Dict(entries) = self else { return None };
        entries.iter().find(|(own, _)| own == key).map(|(_, node)| node)
    }

    /// Its leaves in order, under `name`. Among lists within each other, batches are those of the outermost, and
    /// of a tuple only if there is no list.
    pub(crate) fn leaves(self, name: &str) -> Vec<Leaf<'a>> {
        let mut leaves = Vec::new();
        self.gather(
            &mut Vec::from_iter((!name.is_empty()).then(|| (name.to_owned(), 0))),
            &mut leaves,
        );
        leaves
    }

    /// Each step of `path` has a rank: 0 for a key, 1 for a tuple's index and 2 for a list's.
    fn gather(self, path: &mut Vec<(String, u8)>, leaves: &mut Vec<Leaf<'a>>) {
        let label = |node: &Self| {
            if let Self::Label(text) = node {
                Some(text.clone())
            } else {
                None
            }
        };
        let rank = if matches!(self, Self::List(_)) { 2 } else { 1 };
        let inner: Vec<((String, u8), Self)> = match self {
            Self::Dict(entries) => entries.into_iter().map(|(key, node)| ((key, 0), node)).collect(),
            Self::List(items) | Self::Tuple(items) => {
                match items.iter().map(label).collect::<Option<Vec<_>>>() {
                    Some(labels) if !labels.is_empty() => return Self::Labels(labels).gather(path, leaves),
                    _ => items
                        .into_iter()
                        .enumerate()
                        .map(|(index, node)| ((index.to_string(), rank), node))
                        .collect(),
                }
            }
            Self::Nothing => return,
            node => {
                let without = |skipped: usize| {
                    let steps = path.iter().enumerate().filter(|&(at, _)| at != skipped);
                    Vec::from_iter(steps.map(|(_, (key, _))| &**key)).join(".")
                };
                let batches = (0..path.len())
                    .rev()
                    .filter(|&at| path[at].1 > 0)
                    .max_by_key(|&at| path[at].1);
                let is_in_tuple = batches.is_some_and(|step| path[step].1 == 1);
                return leaves.push(Leaf {
                    name: without(usize::MAX),
                    list: batches.map(without),
                    is_in_tuple,
                    node,
                });
            }
        };
        for (step, node) in inner {
            path.push(step);
            node.gather(path, leaves);
            path.pop();
        }
    }
}
