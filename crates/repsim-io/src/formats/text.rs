//! Reads a text file whole, which may have `.gz`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::budget::ReadBudget;
use crate::limits;
use crate::node::Fault;
use crate::table::TextCounts;

/// No text takes more than this for each of its bytes while it is parsed.
const MOST_BYTES_PER_BYTE: u64 = 1000;

/// Its bytes. It fails if they could not be parsed as a table within the budget.
pub fn read(path: &Path, is_rdm: bool, budget: ReadBudget) -> Result<Vec<u8>, Fault> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    limits::check("bytes of text", size, limits::PARSED_BYTES)?;
    let is_packed = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let damaged = |cause: io::Error| -> Fault {
        if is_packed {
            format!("it is truncated or damaged: {cause}").into()
        } else {
            cause.into()
        }
    };
    let reader: Box<dyn Read> = if is_packed {
        Box::new(MultiGzDecoder::new(file))
    } else {
        Box::new(file)
    };
    let mut reader = reader.take(limits::PARSED_BYTES + 1);
    // A text of half the budget is refused, so what follows is only counted.
    let most_bytes = budget.for_opening() / 2 + 1;
    let mut bytes = Vec::with_capacity(size.min(most_bytes) as usize);
    reader
        .by_ref()
        .take(most_bytes)
        .read_to_end(&mut bytes)
        .map_err(damaged)?;
    if bytes.len() as u64 * MOST_BYTES_PER_BYTE > budget.for_opening() {
        let mut counts = TextCounts::default();
        counts.write_all(&bytes)?;
        io::copy(&mut reader, &mut counts).map_err(damaged)?;
        limits::check("bytes of text or more", counts.bytes, limits::PARSED_BYTES)?;
        let advice = |refusal| refusal + ", or save it as .npy or Parquet";
        budget
            .check_opening(
                "a text table, which is parsed whole",
                counts.parsing_bytes(is_rdm),
            )
            .map_err(advice)?;
    }
    limits::check("bytes of text or more", bytes.len() as u64, limits::PARSED_BYTES)?;
    Ok(bytes)
}
