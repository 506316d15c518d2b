//! Prints the simulated tables of `docs/intervals.md` and `docs/chance.md`. Its argument is `independent`, which is the
//! default, `dependent` or `chance`.

use repsim::{Bootstrap, Measure, Method, Metric, Result};
use repsim_parity::coverage::Simulation;
use repsim_parity::dependent::Sampling;

const RESAMPLES: usize = 400;

/// The measures of the tables about tests against chance.
const WITH_TESTS: [Measure; 6] = [
    Measure::CkaDebiased,
    Measure::Rsa(Metric::Cosine, Method::Pearson),
    Measure::RSA,
    Measure::Procrustes,
    Measure::MutualKnn,
    Measure::Ridge,
];

/// The measures of the tables about intervals on dependent samples.
const WITH_INTERVALS: [Measure; 5] = [
    Measure::Cka,
    Measure::CkaDebiased,
    Measure::Rsa(Metric::Cosine, Method::Pearson),
    Measure::RSA,
    Measure::Procrustes,
];

/// Works on all items at once, each in a thread.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| work(item))));
        let mut outcomes = Vec::new();
        for thread in threads {
            match thread.join() {
                Ok(outcome) => outcomes.push(outcome?),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
        Ok(outcomes)
    })
}

fn print_header(title: &str, columns: &[String]) {
    println!("| {title} | {} |", columns.join(" | "));
    println!("|---|{}", "---|".repeat(columns.len()));
}

fn print_row(name: &str, shares: &[f64]) {
    let cells = String::from_iter(shares.iter().map(|share| format!(" {:.1}% |", 100.0 * share)));
    println!("| {name} |{cells}");
}

/// The coverage of each measure's intervals, on independent samples.
fn independent() -> Result<()> {
    let trials = 500;
    let mut columns = Vec::new();
    let mut simulations = Vec::new();
    for (method, bootstrap) in [
        ("auto", Bootstrap::new(RESAMPLES)),
        ("jackknife", Bootstrap::jackknife()),
    ] {
        columns.push(format!("`{method}`, small"));
        simulations.push(Simulation {
            samples: 50,
            widths: [20, 30],
            trials,
            bootstrap,
        });
        columns.push(format!("`{method}`, wide"));
        simulations.push(Simulation {
            samples: 100,
            widths: [200, 120],
            trials,
            bootstrap,
        });
    }

    print_header("Measure", &columns);
    for measure in Measure::all().filter(|measure| measure.about().intervals.is_some()) {
        let coverages = in_parallel(&simulations, |simulation| simulation.coverage(measure))?;
        print_row(&format!("`{measure}`"), &coverages);
    }
    Ok(())
}

/// Prints a table with a row for each way of sampling, and a column for each measure.
fn print_by_sampling(
    title: &str,
    measures: &[Measure],
    shares: impl Fn(&Sampling) -> Result<Vec<f64>> + Sync,
) -> Result<()> {
    let columns = Vec::from_iter(measures.iter().map(|measure| format!("`{measure}`")));
    print_header(title, &columns);
    let samplings = Sampling::all();
    let rows = in_parallel(&samplings, shares)?;
    for (sampling, row) in samplings.iter().zip(rows) {
        print_row(sampling.name, &row);
    }
    println!();
    Ok(())
}

/// The coverage on samples that depend on each other, where that is declared and where it is not.
fn dependent() -> Result<()> {
    let coverage =
        |sampling: &Sampling, trials| sampling.coverage(&WITH_INTERVALS, Bootstrap::new(RESAMPLES), trials);
    print_by_sampling("Declared", &WITH_INTERVALS, |sampling| coverage(sampling, 2000))?;
    print_by_sampling("Taken as independent", &WITH_INTERVALS, |sampling| {
        coverage(&sampling.clone().treated_as_independent(), 300)
    })
}

/// How often the test against chance finds what is not there, and what is.
fn chance() -> Result<()> {
    print_by_sampling("False findings", &WITH_TESTS, |sampling| {
        sampling.false_findings(&WITH_TESTS, 1000)
    })?;
    print_by_sampling("Power", &WITH_TESTS, |sampling| sampling.power(&WITH_TESTS, 200))?;
    print_by_sampling("Taken as independent", &WITH_TESTS, |sampling| {
        sampling
            .clone()
            .treated_as_independent()
            .false_findings(&WITH_TESTS, 200)
    })
}

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("dependent") => dependent(),
        Some("chance") => chance(),
        _ => independent(),
    }
}
