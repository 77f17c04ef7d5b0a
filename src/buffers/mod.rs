//! Small tools that keep the busiest loops from copying, allocating or waiting for memory.

mod recent;
mod window;

pub(crate) use recent::Recent;
pub(crate) use window::Window;

/// The golden ratio's fraction, in 64 bits. Its multiples spread as evenly as any can.
pub(crate) const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// A key's place in a cache of `slots` entries, which is a power of two. This is Fibonacci hashing.
#[inline]
pub(crate) fn cache_slot(key: u64, slots: usize) -> usize {
    (key.wrapping_mul(GOLDEN_RATIO) >> (64 - slots.ilog2())) as usize
}

/// Readies the room for `length` more entries in a buffer that has come back from another thread.
///
/// Small writes take such memory back one cache line at a time, which between chiplets
/// is four times as slow as clearing it all at once and then writing it.
pub(crate) fn claim<T>(list: &mut Vec<T>, length: usize) {
    let room = list.spare_capacity_mut();
    // SAFETY: the bytes are within the spare capacity, which may hold anything. `fill` would write entry by entry.
    unsafe { room.as_mut_ptr().write_bytes(0, length.min(room.len())) }
}

/// The entry at `index` of a list that grows as it is needed.
#[inline]
pub(crate) fn grown<T: Default>(list: &mut Vec<T>, index: u32) -> &mut T {
    if list.len() <= index as usize {
        list.resize_with(index as usize + 1, T::default);
    }
    &mut list[index as usize]
}

/// Frees a value on another thread. Large symbol tables take milliseconds to free, which nobody need wait for.
pub(crate) fn drop_elsewhere(value: impl Send + 'static) {
    let _ = std::thread::Builder::new().spawn(move || drop(value));
}

/// An empty buffer with room for `length` bytes, unless memory is short.
///
/// It asks for huge pages, since taking megabytes in small ones costs more than filling them.
pub(crate) fn large_buffer(length: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length.try_into().ok()?).ok()?;
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let room = bytes.spare_capacity_mut();
        let aligned = room.split_at_mut(room.as_ptr().align_offset(HUGE_PAGE).min(room.len())).1;
        let (start, length) = (aligned.as_mut_ptr().cast(), aligned.len() / HUGE_PAGE * HUGE_PAGE);
        // SAFETY: the pages lie within the buffer, and this advice changes no contents. The kernel may refuse it.
        let _ = (length > 0).then(|| unsafe { rustix::mm::madvise(start, length, rustix::mm::Advice::LinuxHugepage) });
    }
    Some(bytes)
}
