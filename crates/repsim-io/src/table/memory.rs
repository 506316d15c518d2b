//! What parsing a text table takes. Its layout may depend on any line, so it is held whole.

use std::io::{self, Write};

use super::records::SAMPLE;
use crate::budget::label_bytes;

/// An f64 in a list that may have room for twice its length.
const VALUE_BYTES: u64 = 16;
/// A field of a record, beside its characters.
const FIELD_BYTES: u64 = 64;
/// A column's name, kind and empty lists.
const COLUMN_BYTES: u64 = 400;

/// Counts the text that is written to it.
#[derive(Default)]
pub struct TextCounts {
    pub bytes: u64,
    /// Whatever could be a delimiter counts as one.
    fields: u64,
    lines: u64,
    previous: u8,
}

impl Write for TextCounts {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        for &byte in text {
            let is_line_end = byte == b'\r' || byte == b'\n' && self.previous != b'\r';
            let is_gap = byte == b' ' && !matches!(self.previous, b' ' | b',');
            self.lines += u64::from(is_line_end);
            self.fields += u64::from(is_line_end || is_gap || matches!(byte, b',' | b';' | b'\t' | b'|'));
            self.previous = byte;
        }
        self.bytes += text.len() as u64;
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl TextCounts {
    /// All records of an RDM are held at once, and of any other table the first few.
    pub fn parsing_bytes(&self, is_rdm: bool) -> u64 {
        let lines = self.lines.max(1);
        let columns = self.fields / lines;
        let held_lines = if is_rdm { lines } else { lines.min(SAMPLE as u64) };
        let text = 2 * self.bytes;
        let records = held_lines * (columns * FIELD_BYTES + self.bytes / lines);
        text + records + self.fields * VALUE_BYTES + columns * COLUMN_BYTES + label_bytes(lines, 0)
    }
}
