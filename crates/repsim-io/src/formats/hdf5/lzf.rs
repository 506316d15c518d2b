//! LZF, h5py's own compression, which HDF5 libraries leave to a plug-in. The only crate for it is deprecated.
//!
//! A stream is a sequence of *tokens*. Each is either some literal bytes, or a *match*, which repeats earlier output.

use std::io::{Read, Write};

use crate::node::Fault;

pub const FILTER_ID: u16 = 32000;
pub const DAMAGED: &str = "a chunk of LZF is damaged";

/// The longest token is a control byte and 32 literal bytes.
const MAX_TOKEN_BYTES: usize = 33;
/// With this length code, the token's next byte is added to the match's length.
const LONG_MATCH_CODE: usize = 7;
/// A match is this much longer than its code says.
const MATCH_LEN_BIAS: usize = 2;
/// How far back a match may start.
const HISTORY_BYTES: usize = 8 << 10;
/// How much of a stream is read at a time. A block decompresses to at most 88 times its size.
const BLOCK_BYTES: u64 = 8 << 10;

/// Takes one token from the front of `packed`, and appends what it stands for to `out`. `None` if it is damaged.
///
/// The top three bits of a token's control byte are 0 for a run of literal bytes, and otherwise the length code of a
/// match. The other five are the run's length minus 1, or the high bits of the match's distance back.
fn decode_token(packed: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    let control = *packed.split_off_first()?;
    let len_code = usize::from(control >> 5);
    let low_bits = usize::from(control & 0x1f);
    if len_code == 0 {
        out.extend_from_slice(packed.split_off(..low_bits + 1)?);
        return Some(());
    }

    let mut len = len_code + MATCH_LEN_BIAS;
    if len_code == LONG_MATCH_CODE {
        len += usize::from(*packed.split_off_first()?);
    }
    let distance = (low_bits << 8 | usize::from(*packed.split_off_first()?)) + 1;
    let start = out.len().checked_sub(distance)?;

    // A match that is longer than its distance repeats bytes that it has itself just added, so it takes several copies.
    let final_len = out.len() + len;
    while out.len() < final_len {
        let missing = final_len - out.len();
        out.extend_from_within(start..out.len().min(start + missing));
    }
    Some(())
}

/// `None` if the data are damaged, or give more than `max_bytes`.
pub fn decompress(mut packed: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    while !packed.is_empty() {
        decode_token(&mut packed, &mut out)?;
        if out.len() > max_bytes {
            return None;
        }
    }
    Some(out)
}

/// As [`decompress`], but holds only a block at a time.
pub fn decompress_stream(packed: &mut impl Read, out: &mut impl Write, max_bytes: u64) -> Result<(), Fault> {
    // Input that has been read and not yet decoded.
    let mut pending = Vec::new();
    // The latest output, which a match may refer back to.
    let mut history = Vec::new();
    let mut written_bytes = 0;
    loop {
        let is_at_end = packed.take(BLOCK_BYTES).read_to_end(&mut pending)? == 0;

        // Until the stream ends, a token that may be incomplete waits for the next block.
        let min_undecoded_bytes = if is_at_end { 1 } else { MAX_TOKEN_BYTES };
        let mut undecoded = &pending[..];
        let new_start = history.len();
        while undecoded.len() >= min_undecoded_bytes {
            decode_token(&mut undecoded, &mut history).ok_or(DAMAGED)?;
        }

        let new_bytes = &history[new_start..];
        out.write_all(new_bytes)?;
        written_bytes += new_bytes.len() as u64;
        if written_bytes > max_bytes {
            return Err(DAMAGED.into());
        }
        if is_at_end {
            return Ok(());
        }

        pending = undecoded.to_vec();
        history.drain(..history.len().saturating_sub(HISTORY_BYTES));
    }
}
