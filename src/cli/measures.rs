//! `repsim measures`, which also writes `docs/choosing.md`.

use clap::Args;
use repsim::{About, Measure, Resampling, Result};

use super::Console;

const WIDTH: usize = 100;

const METRICS: &str = "In RSA, METRIC is `cosine`, `correlation` or `euclidean`, as in SciPy's `pdist`. `cosine` \
    ignores rotation and each sample's scale, `correlation` each sample's scale and mean, and `euclidean` scale, \
    shift and rotation. `rsa` is short for `rsa-cosine-spearman`.";

#[derive(Args)]
pub struct Measures {
    /// The measures to describe [default: all]
    #[arg(value_name = "MEASURE", value_delimiter = ',')]
    chosen: Vec<Measure>,
    /// Print the manual's page, in Markdown
    #[arg(long, conflicts_with = "chosen")]
    markdown: bool,
}

fn facts(about: &About) -> [(&'static str, String); 7] {
    let intervals = match about.intervals {
        Some(Resampling::DistinctPairs) => "By a bootstrap of distinct pairs.",
        Some(_) => "By a jackknife.",
        None => "None, since no method has been shown to keep its coverage.",
    };
    let [double, single, half] = about.tolerance;
    let [least, most] = about
        .range
        .map(|end| format!("{}", (1e3 * end).round() / 1e3).replace('-', "−"));
    let range = if about.range == about.finite_range() {
        format!("{least} to {most}")
    } else {
        "Unbounded".into()
    };
    let direction = if about.higher_is_closer {
        ""
    } else {
        " Lower is closer."
    };
    let order = if about.symmetric {
        ""
    } else {
        " It is not symmetric."
    };
    [
        ("Range", format!("{range}.{direction}{order}")),
        ("Ignores", about.ignores.into()),
        ("Bias", about.bias.into()),
        ("Cost", about.cost.into()),
        ("Intervals", intervals.into()),
        (
            "Accuracy",
            format!("{double:e} at f64, {single:e} at f32, {half:e} at f16."),
        ),
        ("Source", about.source.into()),
    ]
}

fn wrapped(text: &str, first: &str, rest: &str) -> String {
    textwrap::fill(
        text,
        textwrap::Options::new(WIDTH)
            .initial_indent(first)
            .subsequent_indent(rest),
    ) + "\n"
}

fn as_text(name: &str, about: &About) -> String {
    let fact = |(title, text): (&str, String)| wrapped(&text, &format!("  {title:11}"), &" ".repeat(13));
    format!(
        "{name}\n{}{}",
        wrapped(about.definition, "  ", "  "),
        facts(about).map(fact).concat()
    )
}

fn as_markdown(name: &str, about: &About) -> String {
    let rows = facts(about).map(|(title, text)| format!("| {title} | {text} |\n"));
    format!(
        "## `{name}`\n\n{}\n| | |\n|---|---|\n{}",
        wrapped(about.definition, "", ""),
        rows.concat()
    )
}

impl Measures {
    pub fn run(&self, console: &Console) -> Result<()> {
        let mut entries = Vec::from_iter(self.chosen.iter().map(|&measure| (measure.to_string(), measure)));
        entries.extend(Measure::entries().filter(|_| self.chosen.is_empty()));
        let describe = if self.markdown { as_markdown } else { as_text };
        let mut parts = Vec::from_iter(self.markdown.then(|| include_str!("measures.md").to_owned()));
        parts.extend(
            entries
                .iter()
                .map(|(name, measure)| describe(name, &measure.about())),
        );
        if entries
            .iter()
            .any(|(_, measure)| matches!(measure, Measure::Rsa(..)))
        {
            parts.push(wrapped(METRICS, "", ""));
        }
        if !self.markdown {
            parts.push("Costs are in flops, for L layers of n samples and d features.\n".into());
        }
        console.print(&parts.join("\n"))
    }
}
