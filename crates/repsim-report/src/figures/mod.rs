//! The figures that are written beside the page, as SVG for a paper.

mod heat_map;
mod ranking;
mod svg;

use std::collections::HashSet;
use std::io::{self, Write};

use ndarray::Array2;
use repsim_core::{Measure, Result};
use repsim_engine::results::{Results, Rule, figure_stem};

use crate::colour::extent;
use crate::map::{self, Side};
use crate::{ReportOptions, families};
use heat_map::{Axis, HeatMap};
use ranking::Target;

/// Takes the end of a figure's name, which follows the measure's, and the way to write it.
pub type Sink<'a> = &'a mut dyn FnMut(&str, &dyn Fn(&mut dyn Write) -> io::Result<()>) -> Result<()>;

/// Hands over each figure of one measure.
pub fn each(results: &Results, measure: Measure, options: &ReportOptions, sink: Sink) -> Result<()> {
    let (sides, about, square) =
        (map::sides(results), measure.about(), results.record.frozen.plan.shape.against == 0);
    // A layer or a model with itself would take up the range. Of two, there would be no range without them.
    let range = |scores: &Array2<f64>| {
        let others =
            scores.indexed_iter().filter(|((row, column), _)| !square || row != column || scores.len() <= 4);
        options.range.unwrap_or_else(|| extent(others.map(|(_, &score)| score)))
    };
    let (scores, axes) = (map::values(results, measure, None)?, sides.each_ref().map(of_layers));
    let layers = HeatMap { title: measure.to_string(), about, axes, range: range(&scores), scores };
    sink("", &|out| layers.write(out))?;

    if sides.iter().any(|side| side.models.len() > 1) {
        let scores = results.summary(measure, Rule::default())?;
        let orders = sides.each_ref().map(|side| {
            if square { families::order(&about, &scores) } else { (0..side.models.len()).collect() }
        });
        let scores = scores.select(ndarray::Axis(0), &orders[0]).select(ndarray::Axis(1), &orders[1]);
        let (title, axes) = (
            format!("{measure}: {}", results.description(Rule::default())),
            [0, 1].map(|at| of_models(&sides[at], &orders[at])),
        );
        let models = HeatMap { title, about, axes, range: range(&scores), scores };
        sink(".models", &|out| models.write(out))?;
    }

    let (rankings, mut taken) = (map::rankings(results, measure)?, HashSet::new());
    for (ranking, (target, _)) in rankings.iter().zip(&sides[1].models) {
        let stem = if rankings.len() == 1 { String::new() } else { format!(".{}", figure_stem(target.name)) };
        let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        let name = names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default();
        let target = Target {
            results,
            ranking,
            rows: &sides[0],
            title: format!("{measure} against {}", target.label),
        };
        sink(&format!(".ranking{name}"), &|out| target.write_ranking(out))?;
        if sides[0].layers.len() > sides[0].models.len() {
            sink(&format!(".depth{name}"), &|out| target.write_depths(out))?;
        }
    }
    Ok(())
}

fn of_layers<'a>(side: &'a Side) -> Axis<'a> {
    Axis {
        cells: side.layers.iter().map(|(layer, _)| &*layer.label).collect(),
        groups: side.models.iter().map(|(model, layers)| (&*model.label, layers.clone())).collect(),
    }
}

fn of_models<'a>(side: &'a Side, order: &[usize]) -> Axis<'a> {
    let groups = order.iter().enumerate().map(|(at, &model)| (&*side.models[model].0.label, at..at + 1));
    Axis { cells: Vec::new(), groups: groups.collect() }
}
