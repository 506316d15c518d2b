//! The rankings as the figures need them.

use repsim_core::{Measure, Result, counted};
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
    matches!(results.record.frozen.plan.shape.sides()[0], [only] if (2..=200).contains(&only.len()))
}

/// The ranking against each target, if the run has targets.
pub fn rankings(results: &Results, measure: Measure, over: Option<Over>) -> Result<Vec<Ranking>> {
    let by = if ranks_layers(results) { By::Layer } else { By::Model };
    let options = RankOptions::new().by(by).over(over).top(usize::MAX);
    if has_rankings(results) { results.rank(measure, options, None) } else { Ok(Vec::new()) }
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
        let bars =
            ranking.models.iter().enumerate().map(|(place, ranked)| self.bar(ranked, place, &beaten[place]));
        let by_depth = self.by_depth();
        let ceiling_text = ranking.ceiling_text().map(|text| text + ", in grey.");
        json!({
            "bars": Vec::from_iter(bars),
            "captions": self.captions(),
            "table": ranking.table(),
            "notes": ranking.notes,
            "lead": ranking.lead_text(),
            "subjects": ranking.subjects,
            "ceiling": ranking.noise_ceiling.map(|ceiling| [ceiling.lower, ceiling.upper.unwrap_or(ceiling.lower)]),
            "ceilingCaptions": Vec::from_iter(ceiling_text.as_deref().into_iter().chain(ranking.low_ceiling_note())),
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
            places.zip(&ranked.by_depth).for_each(|(place, &layer)| all[place] = Some(layer));
        }
        all
    }

    /// What the bars and the marks mean.
    fn captions(&self) -> Vec<String> {
        let ranking = self.ranking;
        let any = |has: fn(&Ranked) -> bool| ranking.models.iter().any(has);
        let chooses_layers = ranking.chooses_layers;
        let mut captions = vec![match ranking.subjects {
            Some(count) if chooses_layers => {
                format!("Bars: the best layer's mean over {}.", counted(count, "subject"))
            }
            Some(count) => format!("Bars: the mean over {}.", counted(count, "subject")),
            None => "Bars: the score of the closest pair of layers.".into(),
        }];
        let sample = match ranking.over {
            Some(Over::Subjects) => "subjects",
            Some(Over::Both) => "subjects and stimuli",
            _ => "stimuli",
        };
        if any(|ranked| ranked.ci_low.is_some()) {
            let choice = if chooses_layers { ", which allow for the choice of layer" } else { "" };
            captions.push(format!(
                "Lines: {}% intervals over {sample}{choice}.",
                (100.0 * ranking.ci_level) as f32
            ));
        }
        if chooses_layers && any(|ranked| ranked.held_out_mean.is_some()) {
            captions.push("Diamonds: the mean at the layer that the other subjects prefer.".into());
        }
        let has_chance_tests = any(|ranked| ranked.p_chance.is_some());
        if has_chance_tests {
            let marks = if any(Ranked::is_above_chance) {
                "*: closer than chance."
            } else {
                "None is significantly closer than chance."
            };
            captions.push(marks.into());
        }
        if !ranking.comparisons.is_empty() {
            let has_leads = ranking.beaten_ranks().iter().any(|ranks| !ranks.is_empty());
            let marks = if has_leads {
                "Beats: the ranks that are significantly farther."
            } else {
                "No two differ significantly."
            };
            captions.push(marks.into());
        }
        if has_chance_tests || !ranking.comparisons.is_empty() {
            let basis = if ranking.over.is_some() {
                format!("over {sample}")
            } else {
                "against shuffled stimuli".into()
            };
            captions.push(format!("Tests are {basis}, at p ≤ 0.05 with Holm's correction."));
        }
        captions
    }
}

/// The label of a model's layer, if the model has others to choose from.
fn chosen_layer<'a>(side: &'a Side, model: usize, name: &Option<String>) -> Option<&'a str> {
    let place = side.place_of_layer(model, name.as_ref()?)?;
    (side.models[model].layers.len() > 1).then_some(&side.layers[place].label)
}
