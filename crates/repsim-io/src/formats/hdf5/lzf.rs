//! LZF, h5py's own compression, which HDF5 libraries leave to a plug-in. Its one crate is deprecated.

use std::io::{Read, Write};

use crate::node::Fault;

pub const FILTER_ID: u16 = 32000;
pub const DAMAGED: &str = "a chunk of LZF is damaged";

/// A control byte and 32 literal ones.
const LONGEST_TOKEN: usize = 33;
/// How far back a match may start.
const HISTORY_BYTES: usize = 8 << 10;
/// How much of a stream is read at a time. It gives at most 88 times as much.
const BLOCK_BYTES: u64 = 8 << 10;

/// Takes a run of literal bytes or a match from the front of `packed`. `None` if it is damaged.
fn token(packed: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    let control = *packed.split_off_first()?;
    let low_bits = usize::from(control & 0x1f);
    match usize::from(control >> 5) {
        0 => out.extend_from_slice(packed.split_off(..low_bits + 1)?),
        short_len => {
            let extra_len = if short_len == 7 {
                *packed.split_off_first()?
            } else {
                0
            };
            let distance = (low_bits << 8 | usize::from(*packed.split_off_first()?)) + 1;
            let start = out.len().checked_sub(distance)?;
            // A match may reach into the bytes that it adds.
            let end = out.len() + short_len + usize::from(extra_len) + 2;
            while out.len() < end {
                out.extend_from_within(start..out.len().min(start + end - out.len()));
            }
        }
    }
    Some(())
}

/// `None` if the data are damaged, or give more than `most_bytes`.
pub fn decompress(mut packed: &[u8], most_bytes: usize) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    while !packed.is_empty() {
        token(&mut packed, &mut out).filter(|()| out.len() <= most_bytes)?;
    }
    Some(out)
}

/// The same, a block at a time.
pub fn decompress_stream(packed: &mut impl Read, out: &mut impl Write, most_bytes: u64) -> Result<(), Fault> {
    let mut pending = Vec::new();
    let mut history = Vec::new();
    let mut written_bytes = 0;
    loop {
        let is_last = packed.take(BLOCK_BYTES).read_to_end(&mut pending)? == 0;
        let mut rest = &pending[..];
        let new_start = history.len();
        while rest.len() >= if is_last { 1 } else { LONGEST_TOKEN } {
            token(&mut rest, &mut history).ok_or(DAMAGED)?;
        }
        out.write_all(&history[new_start..])?;
        written_bytes += (history.len() - new_start) as u64;
        if written_bytes > most_bytes {
            return Err(DAMAGED.into());
        } else if is_last {
            return Ok(());
        }
        pending = rest.to_vec();
        history.drain(..history.len().saturating_sub(HISTORY_BYTES));
    }
}
