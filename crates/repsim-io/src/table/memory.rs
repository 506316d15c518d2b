//! The memory that parsing a text table takes. A table's layout may depend on any line, so its text is held whole.

use std::io::{self, Write};

use super::records::EXAMINED_RECORDS;
use crate::budget::label_bytes;

/// The memory for one value: an f64, doubled because a growing `Vec` may have room for twice its length.
const VALUE_BYTES: u64 = 16;
/// The memory for one field of a record, apart from its characters.
const FIELD_BYTES: u64 = 64;
/// The memory for one column before it has values: its name, its kind and its empty lists.
const COLUMN_BYTES: u64 = 400;

/// A writer that keeps nothing, and counts the bytes, fields and lines of its text.
#[derive(Default)]
pub struct TextCounts {
    pub bytes: u64,
    /// An estimate of the number of fields. The delimiter is not known yet, so whatever could be one ends a field.
    fields: u64,
    lines: u64,
    /// The last byte that was counted. With it, `\r\n` counts as one line end, and `, ` or several spaces as one
    /// delimiter.
    previous: u8,
}

impl Write for TextCounts {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        for &byte in text {
            let is_line_end = byte == b'\r' || (byte == b'\n' && self.previous != b'\r');
            let is_delimiting_space = byte == b' ' && !matches!(self.previous, b' ' | b',');
            self.lines += u64::from(is_line_end);
            self.fields +=
                u64::from(is_line_end || is_delimiting_space || matches!(byte, b',' | b';' | b'\t' | b'|'));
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
    /// About how much memory parsing the text takes. All records of an RDM are held at once, and of any other table the
    /// first few.
    pub fn parsing_bytes(&self, is_rdm: bool) -> u64 {
        let lines = self.lines.max(1);
        let columns = self.fields / lines;
        let held_lines = if is_rdm {
            lines
        } else {
            lines.min(EXAMINED_RECORDS as u64)
        };

        // The text as it was read, and its copy without comments.
        let text = 2 * self.bytes;
        let bytes_per_line = self.bytes / lines;
        let records = held_lines * (columns * FIELD_BYTES + bytes_per_line);
        let values = self.fields * VALUE_BYTES;
        let column_headers = columns * COLUMN_BYTES;
        // The labels' characters are counted in `text`.
        let label_text_bytes = 0;
        let row_labels = label_bytes(lines, label_text_bytes);
        text + records + values + column_headers + row_labels
    }
}
