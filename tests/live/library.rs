//! Counters inside a program.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cpuperf_import::live::Counters;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the system allocator's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Takes one page fault for each page. A mapping of one page cannot become a huge one.
fn touch(pages: usize) {
    (0..pages).for_each(|_| std::hint::black_box(memmap2::MmapMut::map_anon(1).unwrap())[0] = 1);
}

#[test]
#[ignore = "needs perf_event_open"]
fn a_closure_is_measured_without_allocating() {
    let counters = Counters::open(&["software/config=999/", "page-faults", "task-clock"]).unwrap();
    let before = ALLOCATIONS.get();
    let ((), counts) = counters.measure(|| touch(500)).unwrap();
    let figures =
        (counts.get("software/config=999/"), counts.get("page-faults").unwrap(), counts.running("task-clock"));
    assert_eq!(ALLOCATIONS.get(), before);
    assert!(matches!(figures, (None, 500..520, Some(1.0))), "{figures:?}");
    assert_eq!(counts.iter().count(), 3);
    assert!(counters.notes()[0].message.contains("not supported"));
}

#[test]
#[ignore = "needs perf_event_open"]
fn other_threads_count_only_when_asked_for() {
    let both = [Counters::open(&["faults"]).unwrap(), Counters::open_with_children(&["faults"]).unwrap()];
    let before = both.each_ref().map(|counters| counters.snapshot().unwrap());
    std::thread::spawn(|| touch(500)).join().unwrap();
    let faults = [0, 1].map(|index| (both[index].snapshot().unwrap() - before[index]).get("faults").unwrap());
    assert!(matches!(faults, [0..100, 500..600]), "{faults:?}");
}
