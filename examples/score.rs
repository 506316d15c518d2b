//! Scores a zoo from Rust: `cargo run --example score -- ZOO MEASURE...`.

use repsim::{Event, Measure, Rule, Run, Zoo};

fn main() -> repsim::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let zoo = Zoo::open([arguments.next().unwrap_or("examples/zoo".into())])?;
    let measures = arguments
        .map(|name| name.parse())
        .collect::<repsim::Result<Vec<Measure>>>()?;
    let run = if measures.is_empty() {
        Run::new(&zoo)
    } else {
        Run::new(&zoo).measures(measures)
    };
    let show = |event: &Event| {
        if let Event::Warning(warning) = event {
            eprintln!("warning: {warning}");
        }
    };
    let results = run.on_event(show).score()?;
    for &measure in results.measures() {
        let summary = results.summary(measure, Rule::default())?;
        println!("{measure}, between {:?}:\n{:.3}", summary.rows, summary.values);
    }
    Ok(())
}
