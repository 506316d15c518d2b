//! The trait of the measures that are computed for one pair of layers at a time.

use repsim_core::{Backend, Result};

use crate::prepare::Preparation;
use crate::request::Shape;

/// A prepared layer, as the measure `M` gets it.
pub type Ready<'a, M> = <<M as LayerPairMeasure>::Prepared as Preparation>::Ready<'a>;

/// A pair's score, with the extra outputs that some measures have.
#[derive(Default)]
pub struct Detailed {
    pub score: f64,
    /// The score of each column of the second layer, such as each voxel. It is empty unless `per_target` asks for it.
    pub by_column: Vec<f64>,
    /// Whether the measure's [warning](LayerPairMeasure::DOUBT) applies to the first layer.
    pub is_doubted: bool,
}

impl From<f64> for Detailed {
    fn from(score: f64) -> Self {
        Self {
            score,
            ..Self::default()
        }
    }
}

/// A function of what was prepared of two layers.
pub trait LayerPairMeasure: Send + Sync {
    type Prepared: Preparation;

    /// The score of a layer with itself, if that needs no computing.
    const WITH_ITSELF: Option<f64> = Some(1.0);

    /// A warning about scores that may be poor. The names of the [doubted](Detailed::is_doubted) layers are added to
    /// it. It is empty for a measure that never doubts a layer.
    const DOUBT: &'static str = "";

    /// What the measure needs of each layer.
    fn prepare(&self) -> Self::Prepared;

    /// A warning, if the numbers of samples and features alone fix or bound the scores, whatever the data are.
    fn shape_warning(&self, _shape: &Shape) -> Option<String> {
        None
    }

    /// Scores pairs, of which there is at least one. In each pair, the layer of the result's row comes first.
    fn score(&self, backend: &dyn Backend, pairs: &[[&Ready<Self>; 2]]) -> Result<Vec<f64>>;

    /// Like [`Self::score`], for a measure that finds more than a score.
    fn in_detail(&self, backend: &dyn Backend, pairs: &[[&Ready<Self>; 2]]) -> Result<Vec<Detailed>> {
        let scores = self.score(backend, pairs)?;
        Ok(scores.into_iter().map(Detailed::from).collect())
    }
}
