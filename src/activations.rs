use ndarray::{ArrayBase, Data, Dimension};
use repsim_core::Layer;
use repsim_io::{Array, Frame, Node};

use crate::{Element, Error, Result};

/// An array of `f16`, `bf16`, `f32` or `f64` with samples along its first axis. Any [`ndarray`] array or view turns into
/// one, and is read in place. In a [`Zoo`](crate::Zoo), it can also be what a file may hold beside such arrays.
#[derive(Clone)]
pub struct Activations<'a>(pub(crate) Node<'a>);

impl<'a, S: Data<Elem: Element> + Send + Sync + 'a, D: Dimension + 'a> From<ArrayBase<S, D>>
    for Activations<'a>
{
    fn from(array: ArrayBase<S, D>) -> Self {
        Self(Array::held(array).into())
    }
}

impl<'a> Activations<'a> {
    /// Under [`join`](crate::ZooBuilder::join), the batches of one layer. Otherwise several layers, or the samples of one if
    /// they have one shape and outnumber their rows. Where it may be batches all the same, opening the zoo fails.
    pub fn list(items: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self(Node::List(items.into_iter().map(|item| item.into().0).collect()))
    }

    /// Several layers, such as a transformer's hidden states. Under [`join`](crate::ZooBuilder::join) they are batches.
    pub fn tuple(items: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self(Node::Tuple(items.into_iter().map(|item| item.into().0).collect()))
    }

    /// Named layers, with their ids and masks. In a [tree](crate::ZooBuilder::tree), the entries may be models.
    pub fn dict<N: Into<String>, A: Into<Self>>(entries: impl IntoIterator<Item = (N, A)>) -> Self {
        Self(Node::Dict(
            entries
                .into_iter()
                .map(|(name, value)| (name.into(), value.into().0))
                .collect(),
        ))
    }

    /// The same array with a name for each axis, and perhaps a label for each index along it, as xarray has them. Names
    /// such as `sample` and `subject` [declare the axes](crate::ZooBuilder::axes), and the samples' labels are ids.
    #[must_use]
    pub fn dimensions<N: Into<String>>(
        self,
        axes: impl IntoIterator<Item = (N, Option<Vec<String>>)>,
    ) -> Self {
        let dimension = |(name, labels): (N, _)| repsim_io::Dimension {
            name: name.into(),
            labels,
        };
        Self(self.0.with_dimensions(axes.into_iter().map(dimension).collect()))
    }

    /// The same array with a further label for each sample, which `ids`, `groups` and `test` can name.
    #[must_use]
    pub fn coordinate(self, name: impl Into<String>, labels: impl IntoIterator<Item: ToString>) -> Self {
        Self(self.0.with_labels(
            name.into(),
            labels.into_iter().map(|label| label.to_string()).collect(),
        ))
    }

    /// The same array with the record of how it was extracted, for the manifest and the report's Methods paragraph.
    #[must_use]
    pub fn extraction(self, extraction: crate::Extraction) -> Self {
        Self(self.0.with_extraction(extraction))
    }

    /// A text for each sample. Under a name such as `ids`, they are the ids of the model's layers.
    pub fn labels(labels: impl IntoIterator<Item: ToString>) -> Self {
        Self(Node::Labels(
            labels.into_iter().map(|label| label.to_string()).collect(),
        ))
    }

    /// The same array as a table, whose columns follow the rules for tables in files. `names` has one for each of its
    /// columns, and `texts` holds any further columns, such as ids, with their names.
    #[must_use]
    pub fn table(self, names: Vec<String>, texts: Vec<(String, Vec<String>)>) -> Self {
        self.0
            .array()
            .cloned()
            .map_or(self, |values| Self(Node::Frame(Frame { values, names, texts })))
    }

    /// With its further axes flattened.
    pub(crate) fn into_layer(self, name: &str) -> Result<Layer<'a>> {
        match self.0.array() {
            Some(array) if array.shape().len() > 1 => Ok(array.layer()),
            array => Err(Error::input(format!(
                "{name} has shape {:?}, and a layer needs samples × features",
                array.map_or(&[][..], Array::shape)
            ))),
        }
    }
}
