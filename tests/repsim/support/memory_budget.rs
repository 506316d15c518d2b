//! A memory budget has two parts: an allowance for the program, and room for the work.

/// The part of a memory budget that is set aside for the program itself.
pub const ALLOWANCE_MIB: u64 = repsim_io::PROCESS_BYTES >> 20;

/// The `--memory` flag for a budget that leaves `room_mib` for the work.
pub fn memory_with_room(room_mib: u64) -> String {
    format!("--memory {}MiB", ALLOWANCE_MIB + room_mib)
}
