//! Buffers that come back from another thread, to be filled again.

/// Readies the room for `length` more entries, which another core has just read.
///
/// Small writes take such memory back one cache line at a time, which between chiplets
/// is four times as slow as clearing it all at once and then writing it.
pub(crate) fn claim<T>(list: &mut Vec<T>, length: usize) {
    let room = list.spare_capacity_mut();
    // SAFETY: the bytes are within the spare capacity, which may hold anything. `fill` would write entry by entry.
    unsafe { room.as_mut_ptr().write_bytes(0, length.min(room.len())) }
}
