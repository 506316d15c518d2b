//! Scores a zoo from Rust: `cargo run --example score -- ZOO MEASURE...`.

use repsim::{Event, Measure, Rule, Run, Zoo};

fn show_warning(event: &Event) {
    if let Event::Warning(warning) = event {
        eprintln!("warning: {warning}");
    }
}

fn main() -> repsim::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().unwrap_or("examples/zoo".into());
    let mut measures = Vec::new();
    for name in arguments {
        measures.push(name.parse()?);
    }
    if measures.is_empty() {
        measures.push(Measure::default());
    }

    let zoo = Zoo::open([path])?;
    let results = Run::new(&zoo).measures(measures).on_event(show_warning).score()?;
    for &measure in results.measures() {
        let summary = results.summary(measure, Rule::default())?;
        println!("{measure}, between {:?}:\n{:.3}", summary.rows, summary.values);
    }
    Ok(())
}
