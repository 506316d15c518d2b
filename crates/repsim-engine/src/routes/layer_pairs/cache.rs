//! Keeps as many prepared layers in memory as the budget allows.

use foldhash::{HashMap, HashSet};
use repsim_core::Result;

use crate::prepare::{Context, Preparation, Rows};
use crate::routes::scorable::Scorable;

/// A pair adds at most this many entries: two layers, each as it is and under a replicate.
const ENTRIES_PER_PAIR: usize = 4;

/// One of a pair's two layers, as it is or under a replicate.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Side {
    pub layer: usize,
    /// The number of the unit's replicate that changes the layer, or `None` for the layer as it is.
    pub replicate: Option<usize>,
}

impl Side {
    pub fn observed(layer: usize) -> Self {
        Self {
            layer,
            replicate: None,
        }
    }
}

/// A unit's replicates (its resamples or shuffles), each as the list of samples that it picks. Observed scores use
/// `None`.
#[derive(Clone, Copy)]
pub enum Replicates<'r> {
    None,
    Resamples(&'r [Rows]),
    Shuffles(&'r [Rows]),
}

impl<'r> Replicates<'r> {
    pub fn rows(self) -> &'r [Rows] {
        match self {
            Self::None => &[],
            Self::Resamples(rows) | Self::Shuffles(rows) => rows,
        }
    }
}

/// The prepared layers in memory. The layers below `pinned_layers` are *pinned*: once loaded, they stay. All other
/// entries, and all replicates, stay only while the current batch of pairs needs them.
pub struct LayerCache<'a, P: Preparation> {
    preparation: &'a P,
    context: &'a Context<'a>,
    /// The layers that can be prepared, and so scored. No other is ever loaded.
    scorable: Scorable<()>,
    /// `None` where a replicate has no score.
    entries: HashMap<Side, Option<P::Ready<'a>>>,
    pinned_layers: usize,
    /// The most entries that there is memory for, beside the pinned ones.
    most_unpinned: usize,
}

impl<'a, P: Preparation> LayerCache<'a, P> {
    /// Pinned layers get half of the budget for stacks, and the others half of the scratch.
    pub fn new(preparation: &'a P, context: &'a Context<'a>) -> Self {
        let layer_bytes = preparation.ready_bytes(context.plan);
        // If a prepared layer takes no memory, any number fit.
        let layers_in_half_of = |bytes: u64| {
            (bytes as usize / 2)
                .checked_div(layer_bytes)
                .unwrap_or(usize::MAX)
        };
        Self {
            preparation,
            context,
            scorable: Scorable::new(context.plan, |layer| preparation.admit(context.surveyed(layer))),
            entries: HashMap::default(),
            pinned_layers: layers_in_half_of(context.budget.host_stacks),
            most_unpinned: layers_in_half_of(context.budget.scratch),
        }
    }

    /// A side that has been loaded, if it has a score.
    pub fn get(&self, side: Side) -> Option<&P::Ready<'a>> {
        self.entries.get(&side)?.as_ref()
    }

    /// Drops the last unit's replicates, since the next unit numbers its replicates from 0 too.
    pub fn drop_replicates(&mut self) {
        self.entries.retain(|side, _| side.replicate.is_none());
    }

    /// Loads as many of `pairs` as fit, from the start, but at least one. Returns how many it has loaded.
    pub fn load_batch(&mut self, pairs: &[[Side; 2]], replicates: Replicates) -> Result<usize> {
        let pinned_layers = self.pinned_layers;
        let is_pinned = |side: &Side| side.layer < pinned_layers && side.replicate.is_none();
        let mut needed = HashSet::default();
        let mut unpinned = 0;
        let mut batch_len = 0;
        for &[first, second] in pairs {
            if batch_len > 0 && unpinned + ENTRIES_PER_PAIR > self.most_unpinned {
                break;
            }
            // A replicate is made from the layer as it is, so that is needed too.
            for side in [
                Side::observed(first.layer),
                first,
                Side::observed(second.layer),
                second,
            ] {
                if !self.scorable.contains(side.layer) {
                    continue;
                }
                let is_new = needed.insert(side);
                if is_new && !is_pinned(&side) {
                    unpinned += 1;
                }
            }
            batch_len += 1;
        }

        // Evict what this batch does not need, and then load what it lacks.
        self.entries
            .retain(|side, _| is_pinned(side) || needed.contains(side));
        let mut missing = Vec::from_iter(needed.into_iter().filter(|side| !self.entries.contains_key(side)));
        missing.sort_unstable();
        let (observed, replicated): (Vec<Side>, Vec<Side>) =
            missing.into_iter().partition(|side| side.replicate.is_none());
        self.load_observed(&observed)?;
        self.make_replicates(&replicated, replicates)?;
        Ok(batch_len)
    }

    fn load_observed(&mut self, sides: &[Side]) -> Result<()> {
        let layers: Vec<usize> = sides.iter().map(|side| side.layer).collect();
        let loaded = self.preparation.load_all(self.context, &layers)?;
        for (&side, ready) in sides.iter().zip(loaded) {
            self.entries.insert(side, Some(ready));
        }
        Ok(())
    }

    fn make_replicates(&mut self, sides: &[Side], replicates: Replicates) -> Result<()> {
        // `load_batch` has loaded each side's layer as it is, so every side has a source, and the two lists stay
        // aligned.
        let source_of = |side: &Side| {
            let observed = self.get(Side::observed(side.layer))?;
            Some((observed, &replicates.rows()[side.replicate?]))
        };
        let sources: Vec<_> = sides.iter().filter_map(source_of).collect();
        if sources.is_empty() {
            return Ok(());
        }
        let replicated = if let Replicates::Resamples(_) = replicates {
            self.preparation.resampled(self.context, &sources)?
        } else {
            let shuffled = self.preparation.shuffled(self.context, &sources)?;
            shuffled.into_iter().map(Some).collect()
        };
        self.entries.extend(sides.iter().copied().zip(replicated));
        Ok(())
    }
}
