//! Prints the simulated tables of `docs/intervals.md` and `docs/chance.md`. Its argument is `independent`, which is the
//! default, `dependent` or `chance`.

use repsim::{Bootstrap, Measure, Method, Metric, Result};
use repsim_parity::coverage::Simulation;
use repsim_parity::dependent::Sampling;

const WITH_INTERVALS: [Measure; 5] = [
    Measure::Cka,
    Measure::CkaDebiased,
    Measure::Rsa(Metric::Cosine, Method::Pearson),
    Measure::RSA,
    Measure::Procrustes,
];

/// Works on all items at once.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| work(item))));
        threads
            .into_iter()
            .map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    })
}

fn print_header(first: &str, columns: &[String]) {
    println!(
        "| {first} | {} |\n|---|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}

fn print_row(name: &str, shares: &[f64]) {
    println!(
        "| {name} |{}",
        String::from_iter(shares.iter().map(|share| format!(" {:.1}% |", 100.0 * share)))
    );
}

fn independent() -> Result<()> {
    print_header(
        "Measure",
        &[
            "`auto`, small",
            "`auto`, wide",
            "`jackknife`, small",
            "`jackknife`, wide",
        ]
        .map(String::from),
    );
    let sizes = [(50, [20, 30]), (100, [200, 120])];
    let of_method = |bootstrap| {
        sizes.map(|(samples, widths)| Simulation {
            samples,
            widths,
            trials: 500,
            bootstrap,
        })
    };
    let simulations = [Bootstrap::new(400), Bootstrap::jackknife()]
        .map(of_method)
        .concat();
    for measure in Measure::all().filter(|measure| measure.about().intervals.is_some()) {
        print_row(
            &format!("`{measure}`"),
            &in_parallel(&simulations, |simulation| simulation.coverage(measure))?,
        );
    }
    Ok(())
}

/// A row for each way of sampling, and a column for each measure.
fn by_sampling(
    title: &str,
    measures: &[Measure],
    shares: impl Fn(&Sampling) -> Result<Vec<f64>> + Sync,
) -> Result<()> {
    print_header(
        title,
        &Vec::from_iter(measures.iter().map(|measure| format!("`{measure}`"))),
    );
    let samplings = Sampling::all();
    samplings
        .iter()
        .zip(in_parallel(&samplings, shares)?)
        .for_each(|(sampling, row)| print_row(sampling.name, &row));
    println!();
    Ok(())
}

fn dependent() -> Result<()> {
    let coverage =
        |sampling: &Sampling, trials| sampling.coverage(&WITH_INTERVALS, Bootstrap::new(400), trials);
    by_sampling("Declared", &WITH_INTERVALS, |sampling| coverage(sampling, 2000))?;
    by_sampling("Taken as independent", &WITH_INTERVALS, |sampling| {
        coverage(&sampling.clone().ignored(), 300)
    })
}

fn chance() -> Result<()> {
    let measures = &[&WITH_INTERVALS[1..], &[Measure::MutualKnn, Measure::Ridge]].concat();
    by_sampling("False findings", measures, |sampling| {
        sampling.false_findings(measures, 1000)
    })?;
    by_sampling("Power", measures, |sampling| sampling.power(measures, 200))?;
    by_sampling("Taken as independent", measures, |sampling| {
        sampling.clone().ignored().false_findings(measures, 200)
    })
}

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("dependent") => dependent(),
        Some("chance") => chance(),
        _ => independent(),
    }
}
