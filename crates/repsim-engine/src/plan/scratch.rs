//! The least scratch in which the CPU back end can do its operations.

const STRIP: usize = 16;
const BLOCK_ROWS: usize = 192;
const CHUNK: usize = 1024;

pub fn for_sums(rows: usize, sums: usize, wide_bytes: usize) -> usize {
    (rows + STRIP + BLOCK_ROWS) * CHUNK * wide_bytes + (16 * sums).max(4 << 20).min(512 * sums) + (2 << 20)
}

pub fn for_weighted_sums(resamples: usize, edge: usize, wide_bytes: usize) -> usize {
    resamples * edge * 48 + resamples.min(1) * edge * edge * wide_bytes
}

pub fn for_survey(features: usize) -> usize {
    288 * features + (1 << 20)
}

pub const PANEL_PADDING_ROWS: usize = 48;
pub const FIXED_BYTES: usize = 2 << 20;
pub const SURVEY_BYTES_PER_COLUMN: usize = 288;
pub const SURVEY_FIXED_BYTES: usize = 1 << 20;
