//! Limits on what a file may claim. Each constant is the most bytes or items that the thing in its comment may have.
//! The limits are far above what real zoos need, and keep a damaged or hostile file from taking the machine's memory or
//! disk.

/// A `.npy` header. NumPy itself stops at 10,000.
pub const NPY_HEADER_BYTES: u64 = 16 << 10;
/// A safetensors header or index.
pub const HEADER_BYTES: u64 = 32 << 20;
/// The objects in a pickle or a MAT file, counting each item of a container as one more.
pub const OBJECTS: u64 = 4_000_000;
/// The nesting depth of dicts, lists, groups, structs and cells.
pub const NESTING: u64 = 16;
/// A tensor's name.
pub const NAME_BYTES: u64 = 1024;
/// One list of texts. A longer one is skipped.
pub const LABEL_BYTES: u64 = 64 << 20;
/// The tensors in one file, and the layers along one axis.
pub const TENSORS: u64 = 100_000;
/// The axes of one tensor.
pub const AXES: u64 = 32;
/// One array of a compressed archive, once unpacked.
pub const UNPACKED_BYTES: u64 = 256 << 30;
/// What is parsed whole: a text table, or a pickle.
pub const PARSED_BYTES: u64 = 2 << 30;
/// One row of an HDF5 or Parquet array, and one chunk of an HDF5 array.
pub const PIECE_BYTES: u64 = 1 << 30;

/// Fails if `count` is over `limit`.
pub fn check(what: &str, count: u64, limit: u64) -> Result<(), String> {
    if count <= limit {
        Ok(())
    } else {
        Err(format!("it has {count} {what}, over the limit of {limit}"))
    }
}

/// Fails if a file of `size` bytes ends before its data does. `needed` is `None` if the data's size has overflowed.
pub fn check_size(size: u64, needed: Option<u64>) -> Result<(), String> {
    match needed {
        Some(needed) if needed <= size => Ok(()),
        Some(needed) => Err(format!(
            "the file is truncated: it has {size} bytes, and its header asks for {needed}"
        )),
        None => Err("its header asks for an impossible size".into()),
    }
}

/// The most that deflate can give from a file of `size` bytes.
pub fn most_unpacked(size: u64) -> u64 {
    const MOST_DEFLATE_RATIO: u64 = 1100;
    size.saturating_mul(MOST_DEFLATE_RATIO)
}

/// Fails if a file of `size` bytes claims to unpack to more than deflate can give.
pub fn check_unpacked(what: &str, len: u64, size: u64) -> Result<(), String> {
    check(
        &format!("bytes in {what} once it is unpacked"),
        len,
        UNPACKED_BYTES.min(most_unpacked(size)),
    )
}
