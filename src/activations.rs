//! Arrays in memory, and the lists, dicts and labels around them, as inputs of a zoo.

use ndarray::{ArrayBase, Data, Dimension};
use repsim_core::Layer;
use repsim_io::{Array, Frame, Node};

use crate::{Element, Error, Result};

/// An array of `f16`, `bf16`, `f32` or `f64` with samples along its first axis. Any [`ndarray`] array or view turns
/// into one, and is read in place. In a [`Zoo`](crate::Zoo), it can also be a list or dict of such arrays, labels, or a
/// table, as in a file.
#[derive(Clone)]
pub struct Activations<'a> {
    pub(crate) node: Node<'a>,
}

impl<'a, S: Data<Elem: Element> + Send + Sync + 'a, D: Dimension + 'a> From<ArrayBase<S, D>>
    for Activations<'a>
{
    fn from(array: ArrayBase<S, D>) -> Self {
        Self {
            node: Array::in_memory(array).into(),
        }
    }
}

impl<'a> Activations<'a> {
    /// A list of arrays, which is read in one of three ways:
    ///
    /// - Under [`join`](crate::ZooBuilder::join), the arrays are the batches of one layer.
    /// - Otherwise, if all have one shape and there are more arrays than rows in each, each array is one sample.
    /// - Otherwise each array is a layer.
    ///
    /// Opening the zoo fails if the arrays look like batches and `join` is not set.
    pub fn list(items: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self {
            node: Node::List(as_nodes(items)),
        }
    }

    /// Several layers, such as a transformer's hidden states. Under [`join`](crate::ZooBuilder::join) they are batches.
    pub fn tuple(items: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self {
            node: Node::Tuple(as_nodes(items)),
        }
    }

    /// Named layers, with their ids and masks. In a [tree](crate::ZooBuilder::tree), the entries may be models.
    pub fn dict<N: Into<String>, A: Into<Self>>(entries: impl IntoIterator<Item = (N, A)>) -> Self {
        let entries = entries
            .into_iter()
            .map(|(name, value)| (name.into(), value.into().node));
        Self {
            node: Node::Dict(entries.collect()),
        }
    }

    /// The same array with a name for each axis, and perhaps a label for each index along it, as xarray has them. Names
    /// such as `sample` and `subject` [declare the axes](crate::ZooBuilder::axes), and the samples' labels are ids.
    #[must_use]
    pub fn dimensions<N: Into<String>>(
        self,
        axes: impl IntoIterator<Item = (N, Option<Vec<String>>)>,
    ) -> Self {
        let dimensions = axes.into_iter().map(|(name, labels)| repsim_io::Dimension {
            name: name.into(),
            labels,
        });
        Self {
            node: self.node.with_dimensions(dimensions.collect()),
        }
    }

    /// The same array with a further label for each sample, like a coordinate in xarray. The builder's
    /// [`ids`](crate::ZooBuilder::ids), [`groups`](crate::ZooBuilder::groups) and [`test`](crate::ZooBuilder::test) can
    /// refer to these labels by `name`.
    #[must_use]
    pub fn coordinate(self, name: impl Into<String>, labels: impl IntoIterator<Item: ToString>) -> Self {
        Self {
            node: self.node.with_labels(name.into(), as_texts(labels)),
        }
    }

    /// The same array with the record of how it was extracted, for the manifest and the report's Methods paragraph.
    #[must_use]
    pub fn extraction(self, extraction: crate::Extraction) -> Self {
        Self {
            node: self.node.with_extraction(extraction),
        }
    }

    /// A text for each sample. Under a name such as `ids`, they are the ids of the model's layers.
    pub fn labels(labels: impl IntoIterator<Item: ToString>) -> Self {
        Self {
            node: Node::Labels(as_texts(labels)),
        }
    }

    /// The same array as a table, whose columns are read as those of a table in a file. `names` names each of its
    /// columns, and `texts` holds any further columns, such as ids, with their names. Anything but an array is returned
    /// unchanged.
    #[must_use]
    pub fn table(self, names: Vec<String>, texts: Vec<(String, Vec<String>)>) -> Self {
        let Some(values) = self.node.array().cloned() else {
            return self;
        };
        Self {
            node: Node::Frame(Frame { values, names, texts }),
        }
    }

    /// The array as samples × features, with its further axes flattened. `name` is for the error.
    pub(crate) fn into_layer(self, name: &str) -> Result<Layer<'a>> {
        let shape = match self.node.array() {
            Some(array) if array.shape().len() > 1 => return Ok(array.layer()),
            Some(array) => array.shape(),
            None => &[],
        };
        Err(Error::input(format!(
            "{name} has shape {shape:?}, and a layer needs samples × features"
        )))
    }
}

fn as_nodes<'a>(items: impl IntoIterator<Item: Into<Activations<'a>>>) -> Vec<Node<'a>> {
    items.into_iter().map(|item| item.into().node).collect()
}

fn as_texts(labels: impl IntoIterator<Item: ToString>) -> Vec<String> {
    labels.into_iter().map(|label| label.to_string()).collect()
}
