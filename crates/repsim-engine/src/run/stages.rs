//! Shares a stage's units out between a process's devices.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use repsim_core::{Backend, Error, Layer, Result};
use repsim_devices::{FLOPS_PER_VALUE_READ, Wanted, Workers};
use repsim_io::store::{Spill, Store};
use repsim_io::{Contents, LayerName};

use super::checkpoints::{Checkpoints, Entry, Partials, Payload, Stage};
use crate::inference::{resample, shuffle};
use crate::measures;
use crate::plan::{MemoryBudget, Plan};
use crate::planner::{Shard, Task, Unit, layer_costs, unit_costs};
use crate::prepare::{Context, Guard, Surveys};
use crate::request::{Control, DeviceKind, Hardware, Step};

/// A run's plan, and where its work is kept.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub plan: &'a Plan,
    pub names: &'a [LayerName],
    pub store: &'a Store,
    pub control: &'a Control,
    pub guard: Guard<'a>,
}

pub struct Runner<'a> {
    site: Site<'a>,
    layers: Vec<Layer<'a>>,
    contents: Vec<Arc<Contents>>,
    /// Each worker's.
    budget: MemoryBudget,
    pub workers: Workers,
}

/// Takes the result of the next so many units.
type Record<'a, P> = dyn FnMut(usize, P) -> Result<()> + 'a;

impl<'a> Runner<'a> {
    /// For a process that does all the work, by [`Self::whole`].
    pub fn alone(site: Site<'a>, layers: &[Layer<'a>], hardware: &Hardware) -> Result<Self> {
        Self::new(
            site,
            layers,
            hardware,
            MemoryBudget {
                alone: true,
                ..site.plan.budget(hardware.memory())?
            },
        )
    }

    /// For one that does a [shard](Self::shard).
    pub fn among_others(site: Site<'a>, layers: &[Layer<'a>], hardware: &Hardware) -> Result<Self> {
        Self::new(site, layers, hardware, site.plan.budget(hardware.memory())?)
    }

    fn new(site: Site<'a>, layers: &[Layer<'a>], hardware: &Hardware, budget: MemoryBudget) -> Result<Self> {
        let Site { plan, control, .. } = site;
        // What a group keeps resident, every GPU must make for itself. That pays only if the units are most of the work.
        let resident = measures::groups(plan)
            .into_iter()
            .filter(|group| group.stays_resident(plan, budget));
        let repeated = resident.map(|group| group.needs(plan).flops).sum::<f64>();
        let forecast = plan.forecast();
        let most = if 2.0 * repeated > forecast.flops {
            1
        } else {
            forecast.units
        };
        let one = Wanted::one(
            plan.device,
            plan.request.precision,
            budget.scratch,
            plan.gpu_memory,
        );
        let workers = Workers::open(
            hardware,
            Wanted {
                most,
                gpu_peak: plan.gpu_peak(),
                ..one
            },
            &layers[0],
            control,
        )?;
        let count = workers.count() as u64;
        let capacity = workers.capacity();
        let budget = MemoryBudget {
            stacks: budget.stacks / count,
            scratch: budget.scratch / count,
            capacity,
            ..budget
        };
        let (layers, contents) = layers
            .iter()
            .map(|layer| Contents::watch(&control.stoppable(layer)))
            .unzip();
        Ok(Self {
            site,
            layers,
            contents,
            budget,
            workers,
        })
    }

    /// Both stages. A short run writes no checkpoint at all.
    pub fn whole(&self) -> Result<(Surveys, Partials)> {
        let Site {
            plan,
            store,
            control,
            guard,
            ..
        } = self.site;
        let layers = 0..self.layers.len();
        let guard = || guard(layers.clone());
        let prepared = Checkpoints::new(store, control, &guard);
        let surveys: Surveys = prepared.complete(&layers, || self.survey(&prepared, &layers))?;
        // Scores are of no use without the surveys that they rest on.
        let save_surveys = || {
            if prepared.covers(layers.len())? {
                guard()
            } else {
                prepared.write(&layers, &surveys)
            }
        };
        let scored = Checkpoints::new(store, control, &save_surveys);
        let units = plan.units(Some(&surveys));
        let all = 0..units.len();
        // Nor are spill files and bookmarks, since the surveys say which contents they came from.
        let once = OnceLock::new();
        let before_files = |own| {
            once.get_or_init(save_surveys)
                .clone()
                .and_then(|()| self.before_file(own))
        };
        let partials = scored.complete(&all, || {
            (self.spill(&surveys, &layers, &before_files))
                .and_then(|()| self.score(&scored, &surveys, &units, &all, &before_files))
                .inspect_err(|_| drop(save_surveys()))
        })?;
        guard().map(|()| (surveys, partials))
    }

    /// One shard of one stage, saved.
    pub fn shard(&self, stage: Stage, shard: Shard) -> Result<()> {
        let Site {
            plan,
            store,
            control,
            guard,
            ..
        } = self.site;
        let layers = 0..self.layers.len();
        let guard = || guard(layers.clone());
        let prepared = Checkpoints::new(store, control, &guard);
        if stage == Stage::Prepare {
            let own = shard.part(&layer_costs(plan), &layers);
            let surveys = prepared.complete(&own, || {
                let mut entries = self.survey(&prepared, &own)?;
                entries
                    .iter_mut()
                    .try_for_each(|entry| prepared.save(entry))
                    .map(|()| entries)
            })?;
            return self.spill(&surveys, &own, &|own| self.before_file(own));
        }
        let (surveys, gaps) = prepared.collect(&layers)?;
        if !gaps.is_empty() {
            return Err(Error::failure("the prepare stage is not complete"));
        }
        let scored = Checkpoints::new(store, control, &guard);
        let units = plan.units(Some(&surveys));
        let own = shard.part(&unit_costs(&units), &(0..units.len()));
        self.score(&scored, &surveys, &units, &own, &|own| self.before_file(own))?
            .iter_mut()
            .try_for_each(|entry| scored.save(entry))
    }

    /// What precedes a spill file or a bookmark that comes from these layers.
    fn before_file(&self, layers: Range<usize>) -> Result<()> {
        (self.site.guard)(layers).map(|()| self.site.control.saved())
    }

    fn context<'c>(
        &'c self,
        backend: &'c dyn Backend,
        surveys: &'c Surveys,
        step: &'c Step,
        guard: Guard<'c>,
    ) -> Context<'c> {
        let Site {
            plan, store, control, ..
        } = self.site;
        let layers = &self.layers;
        let budget = self.budget;
        Context {
            plan,
            backend,
            layers,
            names: self.site.names,
            surveys,
            store,
            budget,
            control,
            step,
            guard,
            bookmarks: Default::default(),
        }
    }

    fn survey(&self, checkpoints: &Checkpoints<Surveys>, own: &Range<usize>) -> Result<Vec<Entry<Surveys>>> {
        let plan = self.site.plan;
        let norms = self.site.plan.norms();
        let ordered = self.site.plan.ordered_norms();
        let quick = (plan.unit_flops() / FLOPS_PER_VALUE_READ) as usize
            / (plan.shape.samples * plan.shape.widest().max(1));
        self.advance(
            checkpoints,
            ("reading", &layer_costs(plan)),
            own,
            |backend, _, layers, record| {
                let most = if plan.device == DeviceKind::Cuda {
                    256
                } else {
                    24 * rayon::current_num_threads()
                };
                let at_once = quick.min(most).max(rayon::current_num_threads());
                let mut batches = layers
                    .clone()
                    .step_by(at_once)
                    .map(|start| start..layers.end.min(start + at_once));
                batches.try_for_each(|batch| {
                    let mut surveys = Surveys::take(backend, &norms, &ordered, &self.layers, batch.clone())?;
                    for layer in batch.clone() {
                        // A layer on a GPU has not been read. A folder needs its hash all the same.
                        let hash = match self.contents[layer].hash() {
                            None if matches!(self.site.store, Store::Lasting { .. }) => {
                                Contents::of(&self.layers[layer])?
                            }
                            hash => hash,
                        };
                        surveys.contents.extend(hash.map(|hash| (layer, hash)));
                    }
                    record(batch.len(), surveys)
                })
            },
        )
    }

    /// Makes the spill files that `own` still lacks.
    fn spill(&self, surveys: &Surveys, own: &Range<usize>, guard: Guard) -> Result<()> {
        let Site {
            plan, store, control, ..
        } = self.site;
        let count = self.workers.count();
        // A preparation with larger files may make another's on its way.
        let mut groups = measures::groups(plan);
        groups.sort_by_cached_key(|group| std::cmp::Reverse(group.needs(plan).disk));
        for group in groups
            .iter()
            .filter(|group| !group.stays_resident(plan, self.budget))
        {
            let mut missing = Vec::new();
            for layer in own.clone() {
                let files = group
                    .spills(plan, surveys, layer)
                    .into_iter()
                    .map(|kind| Spill::new(store, &kind, layer));
                missing
                    .extend((!files.collect::<Result<Vec<_>>>()?.iter().all(Spill::exists)).then_some(layer));
            }
            if !missing.is_empty() {
                let step = control.begin("preparing", missing.len() as f64);
                let part = |worker: usize| {
                    &missing[missing.len() * worker / count..missing.len() * (worker + 1) / count]
                };
                let outcomes = self.workers.on_each(|worker, backend| {
                    group.spill(&self.context(backend, surveys, &step, guard), part(worker))
                });
                outcomes.into_iter().collect::<Result<()>>()?;
            }
        }
        Ok(())
    }

    fn score(
        &self,
        checkpoints: &Checkpoints<Partials>,
        surveys: &Surveys,
        units: &[Unit],
        own: &Range<usize>,
        guard: Guard,
    ) -> Result<Vec<Entry<Partials>>> {
        let plan = self.site.plan;
        let groups = measures::groups(self.site.plan);
        self.advance(
            checkpoints,
            ("scoring", &unit_costs(units)),
            own,
            |backend, step, todo, record| {
                let context = self.context(backend, surveys, step, guard);
                for run in units[todo].chunk_by(|a, b| a.group == b.group) {
                    let Some(group) = groups.get(run[0].group) else {
                        for unit in run {
                            let Task::Ceiling(ceiling) = unit.task else {
                                continue;
                            };
                            record(1, [(unit.group, ceiling.unit(&context)?)].into())?;
                        }
                        continue;
                    };
                    let scorer = &mut *group.start(&context)?;
                    let mut null_thresholds = Vec::new();
                    // A GPU does the real units between two checkpoints without the host waiting for it.
                    let unwatched =
                        plan.device == DeviceKind::Cuda && context.control.checkpoint_every.is_none();
                    let mut flops = 0.0;
                    let together = |a: &Unit, b: &Unit| {
                        flops += a.flops;
                        let are_real = matches!((&a.task, &b.task), (Task::Observed(_), Task::Observed(_)));
                        let joins = unwatched && are_real && flops + b.flops <= plan.unit_flops() / 4.0;
                        flops *= f64::from(joins);
                        joins
                    };
                    for units in run.chunk_by(together) {
                        let unit = &units[0];
                        context.control.check()?;
                        let partial = match &unit.task {
                            Task::Observed(index) => scorer.units(*index..index + units.len()),
                            Task::Resamples {
                                place,
                                measure,
                                batch,
                            } => resample::unit(plan, scorer, (*place, *measure), batch.clone()),
                            Task::Ceiling(ceiling) => ceiling.unit(&context),
                            Task::Shuffles(batch) => {
                                if null_thresholds.is_empty() {
                                    // Their bookmarks stay, for the next process that needs them.
                                    null_thresholds = shuffle::thresholds(plan, scorer, &group.measures())?;
                                    context.take_bookmarks();
                                }
                                shuffle::unit(
                                    plan,
                                    scorer,
                                    &group.measures(),
                                    &null_thresholds,
                                    batch.clone(),
                                )
                            }
                        };
                        record(units.len(), [(unit.group, partial?)].into())?;
                        context.take_bookmarks().iter().for_each(Spill::remove);
                    }
                }
                Ok(())
            },
        )
    }

    /// Does the units of `own` that are not done. All is saved but the entries that it gives.
    fn advance<P: Payload>(
        &self,
        checkpoints: &Checkpoints<P>,
        (name, costs): (&'static str, &[f64]),
        own: &Range<usize>,
        work: impl Fn(&dyn Backend, &Step, Range<usize>, &mut Record<P>) -> Result<()> + Sync,
    ) -> Result<Vec<Entry<P>>> {
        let cost = |units: Range<usize>| costs[units].iter().map(|cost| cost + 1.0).sum::<f64>();
        let gaps = checkpoints.gaps(own)?;
        let step = self.site.control.begin(name, cost(own.clone()));
        step.advance(cost(own.clone()) - gaps.iter().cloned().map(cost).sum::<f64>());
        let mut entries = Vec::new();
        for gap in gaps {
            entries
                .drain(..)
                .try_for_each(|mut entry| checkpoints.save(&mut entry))?;
            let outcomes = self.workers.on_each(|worker, backend| {
                let todo = Shard::new(worker, self.workers.count())?.part(costs, &gap);
                let first = if todo.start == gap.start && !todo.is_empty() {
                    own.start
                } else {
                    todo.start
                };
                let mut entry = checkpoints.resume(todo.start, first)?;
                let outcome = work(backend, &step, todo, &mut |count, payload| {
                    step.advance(cost(entry.units.end..entry.units.end + count));
                    checkpoints.record(&mut entry, count, payload)
                });
                // Another device may yet fail, or take long.
                if outcome.is_err() || self.workers.count() > 1 {
                    checkpoints.save(&mut entry)?;
                }
                outcome.map(|()| entry)
            });
            entries = outcomes.into_iter().collect::<Result<_>>()?;
        }
        Ok(entries)
    }
}
