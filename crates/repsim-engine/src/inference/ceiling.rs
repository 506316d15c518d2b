//! Noise ceilings: how well a target's subjects agree with each other.

use std::ops::Range;

use repsim_core::{Measure, Method, Metric, Result};
use repsim_io::store::Store;

use super::subjects::mean;
use crate::measures;
use crate::measures::rsa_with_gaps::WithGaps;
use crate::plan::{MemoryBudget, Needs, Plan};
use crate::prepare::condensed_rdm::CondensedRdm;
use crate::prepare::midranks::midranks;
use crate::prepare::{Context, LayerRequirements, Preparation, PreparationCost, Surveys, sweep};
use crate::request::{Control, Request};
use crate::routes::layer_pairs::LayerPairMeasure;
use crate::routes::{Partial, Values};

/// One measure's ceiling for one target, each by its place.
#[derive(Clone, Copy)]
pub struct Ceiling {
    pub measure: usize,
    pub target: usize,
}

impl Ceiling {
    /// Those that a plan has left to find.
    pub fn all(plan: &Plan) -> impl Iterator<Item = Self> {
        let targets = if plan.shape.subjects {
            plan.shape.sides()[1].len()
        } else {
            0
        };
        let all = (0..plan.request.measures.len())
            .flat_map(move |measure| (0..targets).map(move |target| Self { measure, target }));
        all.filter(|own| {
            let (measure, subjects) = own.parts(plan);
            subjects.len() > 1 && !plan.is_settled(measure, (subjects.start, subjects.start))
        })
    }

    fn parts(self, plan: &Plan) -> (Measure, &Range<usize>) {
        (
            plan.request.measures[self.measure],
            &plan.shape.sides()[1][self.target],
        )
    }

    /// A plain run of the subjects against each other.
    fn among_subjects(self, plan: &Plan) -> Plan {
        let (measure, subjects) = self.parts(plan);
        let request = Request {
            measures: vec![measure],
            bootstrap: None,
            permutations: None,
            per_target: false,
            ..plan.request.clone()
        };
        Plan {
            request,
            shape: plan.shape.of_model(subjects),
            prior_run: None,
            ..*plan
        }
    }

    /// Here `flops` is all of its work.
    pub fn needs(self, plan: &Plan) -> Needs {
        let own = &self.among_subjects(plan);
        if let Measure::Rsa(metric, method) = own.request.measures[0] {
            let lists = WithGaps { metric, method }.prepare();
            let pairs = own.shape.sample_pairs();
            let needs = lists.needs(own);
            let ranking = 2000.0 * (own.shape.layers() * pairs) as f64;
            return Needs {
                held: 0,
                unit: 80 * pairs as u64,
                scratch: sweep::needs(own, 1).scratch,
                flops: 2.0 * needs.flops + ranking,
                ..needs
            };
        }
        let group = measures::groups(own).remove(0);
        let needs = group.needs(own);
        let flops = needs.flops + group.units(own, None).iter().sum::<f64>();
        Needs {
            held: 0,
            unit: needs.unit + needs.held + Surveys::bytes(&own.shape, 2),
            flops,
            ..needs
        }
    }

    /// Its lower and upper ends, with NaN for one that does not apply.
    pub fn unit(self, context: &Context) -> Result<Partial> {
        let plan = &self.among_subjects(context.plan);
        let subjects = self.parts(context.plan).1;
        let unwatched = Control::default();
        let context = &Context {
            plan,
            layers: &context.layers[subjects.clone()],
            names: &context.names[subjects.clone()],
            surveys: &context.surveys.moved(subjects.clone(), 0),
            store: &Store::passing(),
            budget: MemoryBudget {
                alone: true,
                ..context.budget
            },
            step: &unwatched.begin("", 1.0),
            guard: &|_| Ok(()),
            bookmarks: Default::default(),
            ..*context
        };
        let ends = match plan.request.measures[0] {
            Measure::Rsa(metric, method) => by_pooling(context, metric, method)?,
            measure => [between_subjects(context, measure)?, f64::NAN],
        };
        Ok(Partial::piece(
            Values::Ceilings {
                measure: self.measure,
            },
            self.target,
            ends.to_vec(),
        ))
    }
}

/// The mean score of two different subjects.
fn between_subjects(context: &Context, measure: Measure) -> Result<f64> {
    let &Context { plan, surveys, .. } = context;
    let group = measures::groups(context.plan).remove(0);
    let spilled = Vec::from_iter(
        (0..plan.shape.layers()).filter(|&layer| !group.spills(plan, surveys, layer).is_empty()),
    );
    if !spilled.is_empty() && !group.stays_resident(plan, context.budget) {
        group.spill(context, &spilled)?;
    }
    let all = group
        .start(context)?
        .units(0..group.units(plan, Some(surveys)).len())?;
    let scores = plan
        .slots(measure)
        .pairs()
        .zip(group.finish(plan, surveys, &all).remove(0).scores);
    Ok(mean(scores.filter(|((a, b), _)| a != b).map(|(_, score)| score)))
}

/// The mean score of a subject's RDM against the pooled RDM of the others, and against that of all (Nili et al. 2014).
fn by_pooling(context: &Context, metric: Metric, method: Method) -> Result<[f64; 2]> {
    let formula = WithGaps { metric, method };
    let pairs = context.plan.shape.sample_pairs();
    let lists = formula.prepare();
    let subjects = Vec::from_iter(
        (0..context.layers.len()).filter(|&layer| lists.admit(context.surveyed(layer)).is_ok()),
    );
    if subjects.len() < 2 {
        return Ok([f64::NAN; 2]);
    }
    let mut pool = vec![(0.0, 0.0); pairs];
    for &subject in &subjects {
        let values = on_a_common_scale(&lists.load(context, subject)?, method);
        for ((sum, count), value) in pool.iter_mut().zip(values).filter(|(_, value)| !value.is_nan()) {
            (*sum, *count) = (*sum + value, *count + 1.0);
        }
    }
    let of_all = lists.list(pool.iter().map(|(sum, count)| sum / count).collect());
    let mut scores = Vec::new();
    for &subject in &subjects {
        context.control.check()?;
        let own = lists.load(context, subject)?;
        let without = |(&(sum, count), value): (&(f64, f64), f64)| {
            if count > 1.0 {
                (sum - value) / (count - 1.0)
            } else {
                f64::NAN
            }
        };
        let of_others = lists.list(
            pool.iter()
                .zip(on_a_common_scale(&own, method))
                .map(without)
                .collect(),
        );
        scores.push(formula.score(context.backend, &[[&own, &of_others], [&own, &of_all]])?);
    }
    Ok([0, 1].map(|end| mean(scores.iter().map(|own| own[end]))))
}

/// z-scores for Pearson's correlation, and else ranks. Without gaps those are halves, whose sums are exact and so keep their ties.
fn on_a_common_scale(list: &CondensedRdm, method: Method) -> Vec<f64> {
    let mut values = list.values.clone();
    midranks(
        &list.values,
        list.sorted.iter().map(|&at| at as usize),
        &mut values,
    );
    let peak = values.iter().fold(0.0, |peak, value| value.abs().max(peak));
    let (centre, scale) = if method == Method::Pearson {
        let centre = mean(values.iter().copied());
        (
            centre,
            peak * mean(values.iter().map(|value| ((value - centre) / peak).powi(2))).sqrt(),
        )
    } else {
        (0.0, list.sorted.len() as f64 / values.len() as f64)
    };
    values.into_iter().map(|value| (value - centre) / scale).collect()
}
