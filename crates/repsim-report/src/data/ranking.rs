//! The rankings as the figures need them.

use repsim_core::{Measure, Result};
use repsim_engine::results::{By, LayerScore, Over, RankOptions, Ranked, Ranking, Results};
use serde_json::{Value, json};

use super::pack;
use super::sides::Side;

/// A run without subjects gets rankings if it has at most so many targets.
const MOST_TARGETS: usize = 64;

pub fn has_rankings(results: &Results) -> bool {
    let shape = &results.record.frozen.plan.shape;
    shape.subjects || shape.against > 0 && shape.sides()[1].len() <= MOST_TARGETS
}

/// A lone model, such as a file of hypotheses' RDMs, has nothing to be ranked among but its own layers.
pub fn ranks_layers(results: &Results) -> bool {
    matches!(results.record.frozen.plan.shape.sides()[0], [only] if only.len() > 1)
}

/// The ranking against each target, if the run has targets.
pub fn rankings(results: &Results, measure: Measure, over: Option<Over>) -> Result<Vec<Ranking>> {
    let by = if ranks_layers(results) {
        By::Layer
    } else {
        By::Model
    };
    let options = RankOptions::new().by(by).over(over).top(usize::MAX);
    if has_rankings(results) {
        results.rank(measure, options, None)
    } else {
        Ok(Vec::new())
    }
}

pub struct RankingData<'a> {
    pub ranking: &'a Ranking,
    pub rows: &'a Side<'a>,
    pub columns: &'a Side<'a>,
    pub ranks_layers: bool,
}

impl RankingData<'_> {
    pub fn to_json(&self) -> Value {
        let ranking = self.ranking;
        let beaten = ranking.beaten_ranks();
        let bars = ranking
            .models
            .iter()
            .enumerate()
            .map(|(place, ranked)| self.bar(ranked, place, &beaten[place]));
        let by_depth = self.by_depth();
        json!({
            "bars": Vec::from_iter(bars),
            "captions": self.captions(),
            "table": ranking.table(),
            "notes": ranking.notes,
            "lead": ranking.lead_text(),
            "subjects": ranking.subjects,
            "ceiling": ranking.noise_ceiling.map(|ceiling| [ceiling.lower, ceiling.upper.unwrap_or(ceiling.lower)]),
            "ceilingCaptions": ranking.ceiling_captions(),
            "means": pack::scores(by_depth.iter().map(|layer| layer.map_or(f64::NAN, |layer| layer.mean))),
            "errors": pack::scores(by_depth.iter().map(|layer| layer.map_or(f64::NAN, |layer| layer.sem))),
        })
    }

    fn bar(&self, ranked: &Ranked, place: usize, beaten: &str) -> Value {
        let model = self.rows.place_of_model(&ranked.model);
        let layer = chosen_layer(self.rows, model, &ranked.layer);
        let target = self.columns.place_of_model(&self.ranking.target);
        json!({
            "model": model,
            "rank": place + 1,
            "name": if self.ranks_layers { format!("{}/{}", ranked.model, ranked.layer.as_deref().unwrap_or("")) } else { ranked.model.clone() },
            "label": if self.ranks_layers { layer } else { Some(&*self.rows.models[model].label) },
            "layer": layer.filter(|_| !self.ranks_layers),
            "targetLayer": chosen_layer(self.columns, target, &ranked.target_layer),
            "value": ranked.mean,
            "low": ranked.ci_low,
            "high": ranked.ci_high,
            "heldOut": ranked.held_out_mean.filter(|_| ranked.by_depth.len() > 1),
            "isAboveChance": ranked.is_above_chance(),
            "beats": beaten,
        })
    }

    /// Each of the rows' layers.
    fn by_depth(&self) -> Vec<Option<LayerScore>> {
        let mut all = vec![None; self.rows.layers.len()];
        for ranked in &self.ranking.models {
            let model = self.rows.place_of_model(&ranked.model);
            let lone_layer = ranked.layer.as_ref().filter(|_| self.ranks_layers);
            let start = lone_layer.and_then(|name| self.rows.place_of_layer(model, name));
            let places = start.unwrap_or(self.rows.models[model].layers.start)..;
            places
                .zip(&ranked.by_depth)
                .for_each(|(place, &layer)| all[place] = Some(layer));
        }
        all
    }

    fn captions(&self) -> Vec<String> {
        let mut captions = self.ranking.captions();
        if self.ranking.chooses_layers
            && self
                .ranking
                .models
                .iter()
                .any(|ranked| ranked.held_out_mean.is_some())
        {
            captions.insert(
                1,
                "Diamonds: the mean at the layer that the other subjects prefer.".into(),
            );
        }
        captions
    }
}

/// The label of a model's layer, if the model has others to choose from.
fn chosen_layer<'a>(side: &'a Side, model: usize, name: &Option<String>) -> Option<&'a str> {
    let place = side.place_of_layer(model, name.as_ref()?)?;
    (side.models[model].layers.len() > 1).then_some(&side.layers[place].label)
}
