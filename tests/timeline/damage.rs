//! Cut and corrupt inputs give an error or a marked partial result, and never a panic.

use std::fs;
use std::io::{self, Cursor};

use cpuperf_import::Result;
use cpuperf_import::convert::{ConvertOptions, Trace, TraceFormat};
use cpuperf_import::read::{Input, Period, ReadOptions};
use cpuperf_import::symbols::SymbolOptions;
use cpuperf_import::track::Tracked;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::command::{gzip, zstd};
use crate::common::testdata;
use crate::fuchsia::{CYCLES, INSTRUCTIONS, MS, TEMPERATURE, buffer};
use crate::perf_file::{Attr, BRANCH_STACK, CALLCHAIN, PC, PLAIN, PerfFile};

struct Kind {
    name: &'static str,
    bytes: Vec<u8>,
    /// Where it can end unnoticed, since its format has no length and no end mark.
    seams: Vec<usize>,
}

fn record_ends(stream: &[u8]) -> Vec<usize> {
    let next = |&at: &usize| Some(at + usize::from(u16::from_le_bytes(*stream.get(at + 6..)?.first_chunk()?)));
    std::iter::successors(Some(16), next).collect()
}

fn kinds() -> Vec<Kind> {
    let mut cpu = buffer();
    let mut perf = PerfFile::new(&[Attr { fields: CALLCHAIN | BRANCH_STACK, ..PLAIN }, PLAIN]);
    perf.name_thread(b"app").map(b"/no/such/app");
    for time in 1..=12 {
        cpu.time(time).pc(INSTRUCTIONS, 1, PC).count(CYCLES, 9).value(TEMPERATURE, 50).last_branch(
            INSTRUCTIONS,
            1,
            &[[1, 2, 3]],
        );
        perf.sample(1, time * MS, 10, &[2, PC, 2 * PC, 1, 1, 2, 3]).sample(2, time * MS, 10, &[]).end_round();
    }
    let (cpu, stream) = (cpu.time(13).count(INSTRUCTIONS, 1).count(CYCLES, 1).bytes(), perf.stream());
    let (group, pipe) = (fs::read(testdata("perf/group.data")).unwrap(), fs::read(testdata("perf/pipe.data")).unwrap());
    let kind = |name, bytes| Kind { name, bytes, seams: Vec::new() };
    vec![
        Kind { name: "Fuchsia buffers", bytes: cpu.repeat(2), seams: vec![cpu.len()] },
        Kind { name: "a recorded stream", seams: record_ends(&pipe), bytes: pipe },
        kind("gzipped buffers", gzip(&cpu.repeat(2))),
        kind("a gzipped stream", gzip(&stream)),
        kind("a zstd stream", zstd(&stream)),
        kind("a gzipped file", gzip(&group)),
        kind("a group read", group),
        kind("a file", perf.file()),
        kind("compressed records", perf.compress(100).file()),
        Kind { name: "a stream", seams: record_ends(&stream), bytes: stream },
    ]
}

fn convert(bytes: &[u8], format: TraceFormat) -> Result<Tracked> {
    let symbols = SymbolOptions { enabled: false, ..SymbolOptions::default() };
    let mut trace = Trace::new(io::sink(), ConvertOptions { format, symbols, ..ConvertOptions::default() })?;
    let mut converter = trace.converter(None, None);
    let options = ReadOptions { periods: vec![Period { event: None, occurrences: 100 }], ..ReadOptions::default() };
    Input::from_reader("input", Cursor::new(bytes.to_vec())).read(&options, &mut converter)?;
    let tracked = converter.finish()?;
    trace.finish().map(|_| tracked)
}

fn sum(tracked: &Tracked) -> u128 {
    tracked.events.iter().map(|event| u128::from(event.total)).sum()
}

#[test]
fn a_cut_input_never_passes_for_a_whole_one() {
    let mut random = StdRng::seed_from_u64(1);
    for Kind { name, bytes, seams } in kinds() {
        let whole = convert(&bytes, TraceFormat::Perfetto).unwrap();
        assert!(whole.complete && sum(&whole) > 0, "{name}");
        let near_seams = seams.iter().take(3).flat_map(|seam| seam + 1..seam + 26);
        let anywhere = (0..100).map(|_| random.random_range(0..bytes.len()));
        let mut salvaged = 0;
        for length in (0..20).chain(bytes.len() - 20..bytes.len()).chain(near_seams).chain(anywhere) {
            let Ok(part) = convert(&bytes[..length], TraceFormat::Perfetto) else { continue };
            assert!(!part.complete || seams.contains(&length), "{name}, cut to {length} bytes");
            assert!(sum(&part) <= sum(&whole), "{name}, cut to {length} bytes");
            salvaged += 1;
        }
        // These are one zstd block, of which no part can be unpacked.
        assert!(salvaged > 0 || ["a zstd stream", "compressed records"].contains(&name), "{name}");
    }
}

#[test]
fn a_corrupt_input_gives_an_error_or_a_consistent_result() {
    let mut random = StdRng::seed_from_u64(2);
    let extremes = [0, 1, u32::MAX.into(), 1 << 40, i64::MAX as u64 - 1, i64::MAX as u64, 1 << 63, u64::MAX];
    for Kind { name, bytes, .. } in kinds() {
        let mut noticed = 0;
        for round in 0..200 {
            let mut bytes = bytes.clone();
            for _ in 0..random.random_range(1..4) {
                let at = random.random_range(0..bytes.len() - 8);
                if random.random() {
                    bytes[at] ^= 1 << random.random_range(0..8);
                } else {
                    bytes[at & !3..][..8]
                        .copy_from_slice(&extremes[random.random_range(0..extremes.len())].to_le_bytes());
                }
            }
            let format = [TraceFormat::Perfetto, TraceFormat::FuchsiaChrome, TraceFormat::Csv][round % 3];
            let outcome = convert(&bytes, format);
            for event in outcome.iter().flat_map(|tracked| &tracked.events) {
                let shares: u64 = event.per_lane.iter().map(|(_, share)| share).sum();
                assert!(shares == event.total && event.undrawn <= event.total, "{name}, round {round}");
            }
            noticed += usize::from(!outcome.is_ok_and(|tracked| tracked.complete));
        }
        assert!(noticed > 10, "{name}: only {noticed} were noticed");
    }
}
