//! Counts the events of a piece of code, and then what counting itself costs.
//!
//! ```sh
//! cargo run --release --example count_in_a_benchmark
//! ```

#[cfg(target_os = "linux")]
fn main() -> cpuperf_import::Result<()> {
    use std::hint::black_box;
    use std::time::Instant;

    use cpuperf_import::live::Counters;

    const SNAPSHOTS: u32 = 100_000;

    let counters = Counters::open(&["instructions", "branch-misses", "task-clock", "page-faults"])?;
    for note in counters.notes() {
        eprintln!("{}", note.message);
    }

    let (mut numbers, filling) = counters.measure(|| (0..1u64 << 20).map(|n| n * 7919 % 65_521).collect::<Vec<_>>())?;
    println!("filling 8 MiB took {:?} page faults", filling.get("page-faults"));

    let before = counters.snapshot()?;
    black_box(&mut numbers).sort_unstable();
    let sorting = counters.snapshot()? - before;
    for (name, count) in sorting.iter() {
        println!("sorting: {name:16} {}", count.map_or("not counted".into(), |count| count.to_string()));
    }

    let start = Instant::now();
    for _ in 0..SNAPSHOTS {
        black_box(counters.snapshot()?);
    }
    println!("one snapshot takes {:?}", start.elapsed() / SNAPSHOTS);
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("live counters need Linux");
}
