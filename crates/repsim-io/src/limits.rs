//! Limits on the sizes and counts that a file may claim. They are far above what real zoos need, and keep a damaged or
//! hostile file from taking the machine's memory or disk.

/// The largest `.npy` header. NumPy itself stops at 10,000 bytes.
pub const NPY_HEADER_BYTES: u64 = 16 << 10;
/// The largest safetensors header or index.
pub const SAFETENSORS_HEADER_BYTES: u64 = 32 << 20;
/// The most objects in a pickle, a MAT file or an HDF5 file. Each item of a container counts as one more.
pub const OBJECTS: u64 = 4_000_000;
/// The deepest nesting of dicts, lists, groups, structs and cells.
pub const NESTING: u64 = 16;
/// The longest name of a tensor.
pub const NAME_BYTES: u64 = 1024;
/// The most bytes in one list of labels, all texts together. A longer list is skipped.
pub const LABEL_BYTES: u64 = 64 << 20;
/// The most tensors in one file, and the most layers along one axis.
pub const TENSORS: u64 = 100_000;
/// The most axes of one tensor.
pub const AXES: u64 = 32;
/// The largest size that one compressed array may unpack to.
pub const UNPACKED_BYTES: u64 = 256 << 30;
/// The largest text table or pickle. Both are parsed whole in memory.
pub const PARSED_BYTES: u64 = 2 << 30;
/// The largest row of an HDF5 or Parquet array, and the largest chunk of an HDF5 array.
pub const ROW_OR_CHUNK_BYTES: u64 = 1 << 30;

/// Fails if `count` is over `limit`. `what` names the things counted, such as "axes".
pub fn check(what: &str, count: u64, limit: u64) -> Result<(), String> {
    if count <= limit {
        Ok(())
    } else {
        Err(format!("it has {count} {what}, over the limit of {limit}"))
    }
}

/// Fails if a file of `size` bytes ends before the offset `data_end`, which is `None` if computing it has overflowed.
pub fn check_not_truncated(size: u64, data_end: Option<u64>) -> Result<(), String> {
    match data_end {
        Some(needed) if needed <= size => Ok(()),
        Some(needed) => Err(format!(
            "the file is truncated: it has {size} bytes, and its header asks for {needed}"
        )),
        None => Err("its header asks for an impossible size".into()),
    }
}

/// The most that deflate can give from a file of `size` bytes.
pub fn max_unpacked_bytes(size: u64) -> u64 {
    const MOST_DEFLATE_RATIO: u64 = 1100;
    size.saturating_mul(MOST_DEFLATE_RATIO)
}

/// Fails if `what`, in a file of `size` bytes, claims to unpack to `len` bytes and that is over [`UNPACKED_BYTES`] or
/// more than deflate can give.
pub fn check_unpacked(what: &str, len: u64, size: u64) -> Result<(), String> {
    check(
        &format!("bytes in {what} once it is unpacked"),
        len,
        UNPACKED_BYTES.min(max_unpacked_bytes(size)),
    )
}
