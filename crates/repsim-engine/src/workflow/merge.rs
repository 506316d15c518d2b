//! From the sum of all units to scores.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use ndarray::Array2;
use repsim_core::{Error, Measure, Result};

use crate::inference::resample::Resampled;
use crate::inference::{resample, shuffle};
use crate::measures;
use crate::planner::CEILINGS;
use crate::prepare::{Surveys, for_each_layer};
use crate::request::GpuSetup;
use crate::results::frozen::{FrozenPlan, now};
use crate::results::parts::{Layout, MODELS_CHANCE, RESAMPLES, TARGETS};
use crate::results::record::Record;
use crate::results::tables::{Results, Table};
use crate::routes::{ObservedScores, Partial, Values};
use crate::run::checkpoints::Partials;

/// The device that did the work, each kind of GPU that took part, and when this process began.
pub type Made = (String, Vec<GpuSetup>, Instant);

fn split<const N: usize>(
    names: [&'static str; N],
    slots: Option<Vec<[f64; N]>>,
) -> Vec<(Option<&'static str>, Vec<f64>)> {
    let part = |at: usize| {
        Some((
            Some(names[at]),
            slots.as_ref()?.iter().map(|slot| slot[at]).collect(),
        ))
    };
    (0..N).filter_map(part).collect()
}

/// A pair without a score has NaN in all its columns.
fn by_column(frozen: &FrozenPlan, measure: Measure, all: &Partial) -> Result<Array2<f64>> {
    let layout = Layout::of(frozen, measure, Some(TARGETS));
    let slots = frozen.plan.slots(measure);
    let mut values = Vec::new();
    for (a, &(b, width)) in layout
        .rows
        .iter()
        .flat_map(|&a| layout.columns.iter().map(move |run| (a, run)))
    {
        let end = values.len() + width;
        values.extend(
            all.piece_at(Values::ByColumn, slots.slot(a, b))
                .unwrap_or_default(),
        );
        values.resize(end, f64::NAN);
    }
    Array2::from_shape_vec(layout.dim(), values).map_err(Error::failure)
}

pub fn merge(
    frozen: &FrozenPlan,
    surveys: &Surveys,
    partials: &Partials,
    (device, gpus, start): Made,
) -> Result<Results> {
    let plan = &frozen.plan;
    let none = Partial::default();
    let mut tables = HashMap::new();
    let mut intervals = BTreeMap::new();
    let mut reasons = BTreeMap::new();
    let mut to_summarise = Vec::new();
    let mut doubted = BTreeMap::new();
    let mut missing_intervals = BTreeSet::new();
    let groups = measures::groups(plan);
    for (index, group) in groups.iter().enumerate() {
        let all = partials.get(&index).unwrap_or(&none);
        for ((place, measure), ObservedScores { scores, undefined }) in group
            .measures()
            .into_iter()
            .enumerate()
            .zip(group.finish(plan, surveys, all))
        {
            let resampled = Resampled::of(plan, all, (place, measure));
            let mut parts = split(
                resample::PARTS,
                resampled.as_ref().map(|own| own.outcomes(&scores)),
            );
            if resampled
                .as_ref()
                .is_some_and(|resampled| resampled.lacks_an_interval(&scores))
            {
                missing_intervals.insert(measure.to_string());
            }
            if let Some(kept) = resampled
                .as_ref()
                .and_then(|resampled| resampled.kept(plan, measure))
            {
                tables.insert((measure, Some(RESAMPLES)), Table::Whole(kept.into()));
            }
            if let Some(outcomes) = shuffle::summary_outcomes(plan, all, (place, measure), &scores) {
                let dim = Layout::of(frozen, measure, Some(MODELS_CHANCE)).dim();
                let table = Array2::from_shape_vec(dim, outcomes.into_flattened()).map_err(Error::failure)?;
                tables.insert((measure, Some(MODELS_CHANCE)), Table::Whole(table.into()));
            }
            to_summarise.extend(resampled.map(|own| (measure, own, scores.clone())));
            parts.extend(split(
                shuffle::PARTS,
                shuffle::outcomes(plan, all, place, &scores),
            ));
            parts.push((None, scores));
            tables.extend(
                parts
                    .into_iter()
                    .map(|(part, values)| ((measure, part), Table::BySlot(values.into()))),
            );
            if plan.by_column_count(measure) > 0 {
                tables.insert(
                    (measure, Some(TARGETS)),
                    Table::Whole(by_column(frozen, measure, all)?.into()),
                );
            }
            let layers = Vec::from_iter(
                all.values(Values::Doubted)
                    .into_iter()
                    .map(|layer| layer as usize),
            );
            doubted.extend((!layers.is_empty()).then(|| (measure.to_string(), layers)));
            intervals.extend(resample::method(plan, measure).map(|method| (measure.to_string(), method)));
            reasons.insert(
                measure.to_string(),
                (0..)
                    .zip(undefined)
                    .filter_map(|(layer, reason)| Some((layer, reason?)))
                    .collect(),
            );
        }
    }
    let timings = [
        ("since_plan", now().saturating_sub(frozen.planned_at) as f64),
        ("last_command", start.elapsed().as_secs_f64()),
    ];
    let timings = timings.map(|(name, seconds)| (name.to_owned(), seconds)).into();
    let health = for_each_layer(plan, |layer| surveys.health(layer));
    let seed = plan.request.seed();
    let is_promoted = for_each_layer(plan, |layer| {
        groups.iter().any(|group| group.is_promoted(plan, surveys, layer))
    });
    let promoted = (0..plan.shape.layers())
        .filter(|&layer| is_promoted[layer])
        .collect();
    let ceilings = |(place, measure): (usize, &Measure)| {
        let found = |target| {
            partials
                .get(&CEILINGS)?
                .piece_at(Values::Ceilings { measure: place }, target)
        };
        let ends = |target| [0, 1].map(|end| found(target).map(|ends| ends[end]).filter(|end| !end.is_nan()));
        (
            measure.to_string(),
            (0..plan.shape.sides()[1].len()).map(ends).collect(),
        )
    };
    let record = Record {
        noise_ceilings: plan
            .request
            .measures
            .iter()
            .enumerate()
            .filter(|_| plan.shape.subjects)
            .map(ceilings)
            .collect(),
        frozen: frozen.clone(),
        promoted,
        doubted,
        seed,
        device,
        gpus,
        timings,
        health,
        intervals,
        missing_intervals,
        undefined: reasons,
        contents: (0..plan.shape.layers())
            .map(|layer| Some(format!("{:016x}", surveys.contents.get(&layer)?)))
            .collect(),
        checksums: BTreeMap::new(),
    };
    let mut results = Results {
        record,
        tables,
        hash: String::new(),
    };
    for (measure, resampled, scores) in to_summarise {
        results.add_summary_intervals(measure, &scores, &resampled)?;
    }
    Ok(results)
}
