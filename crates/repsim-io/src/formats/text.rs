//! Reads a whole text file into memory, and decompresses it if its name ends in `.gz`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::budget::ReadBudget;
use crate::limits;
use crate::node::Fault;
use crate::table::TextCounts;

/// An upper bound on the memory that parsing a table takes, for each byte of its text.
const MAX_PARSING_BYTES_PER_BYTE: u64 = 1000;

/// The file's text. Fails if parsing the text as a table would take more memory than the budget allows.
///
/// `is_rdm` changes the estimate of that memory: an RDM's parser holds all records at once, and a plain table's a few.
pub fn read(path: &Path, is_rdm: bool, budget: ReadBudget) -> Result<Vec<u8>, Fault> {
    let file = File::open(path)?;
    // Refuse a huge file by its size on disk, before any of it is read.
    let size = file.metadata()?.len();
    limits::check("bytes of text", size, limits::PARSED_BYTES)?;

    let is_gzip = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let read_fault = |cause: io::Error| -> Fault {
        if is_gzip {
            format!("it is truncated or damaged: {cause}").into()
        } else {
            cause.into()
        }
    };
    let reader: Box<dyn Read> = if is_gzip {
        Box::new(MultiGzDecoder::new(file))
    } else {
        Box::new(file)
    };
    // One byte beyond the limit is enough to show that a gzip file decompresses to too much.
    let mut reader = reader.take(limits::PARSED_BYTES + 1);

    // Parsing holds the text twice (see `TextCounts::parsing_bytes`). So a text of over half the parsing budget is
    // sure to be refused below, and only its start is kept.
    let parsing_budget = budget.for_opening();
    let max_kept_bytes = parsing_budget / 2 + 1;
    let mut text = Vec::with_capacity(size.min(max_kept_bytes) as usize);
    reader
        .by_ref()
        .take(max_kept_bytes)
        .read_to_end(&mut text)
        .map_err(read_fault)?;

    let may_exceed_budget = text.len() as u64 * MAX_PARSING_BYTES_PER_BYTE > parsing_budget;
    if may_exceed_budget {
        // Count the part that was not kept too, so that the error can say which budget is enough.
        let mut counts = TextCounts::default();
        counts.write_all(&text)?;
        io::copy(&mut reader, &mut counts).map_err(read_fault)?;
        check_decompressed_size(counts.bytes)?;
        budget
            .check_opening(
                "a text table, which is parsed whole",
                counts.parsing_bytes(is_rdm),
            )
            .map_err(|refusal| refusal + ", or save it as .npy or Parquet")?;
    } else {
        check_decompressed_size(text.len() as u64)?;
    }
    Ok(text)
}

/// Fails if the text is over [`limits::PARSED_BYTES`], which applies whatever the budget. Reading stops just past that
/// limit, so the message says "or more".
fn check_decompressed_size(bytes_read: u64) -> Result<(), String> {
    limits::check("bytes of text or more", bytes_read, limits::PARSED_BYTES)
}
