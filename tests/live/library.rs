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

#[test]
#[ignore = "needs perf_event_open"]
fn saved_cases_can_be_gated() {
    let (counters, folder) = (Counters::open(&["page-faults"]).unwrap(), tempfile::tempdir().unwrap());
    let run = |case, pages| (case, counters.measure(|| touch(pages)).unwrap().1);
    for (file, pages) in [("base.json", 500), ("same.json", 500), ("head.json", 750)] {
        let runs = (0..3).flat_map(|_| [run("steady", 500), run("grown", pages)]);
        counters.save(folder.path().join(file), runs).unwrap();
    }
    let check = |head: &str, status| {
        super::run(
            super::measuring(&format!("check base.json {head} --limit page-faults=+10%"), &[]).current_dir(&folder),
            status,
        )
        .0
    };
    check("same.json", 0);
    assert!(check("head.json", 1).contains("grown"));
}
