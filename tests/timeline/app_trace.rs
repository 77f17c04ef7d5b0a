//! The application's own trace beside ours, and recordings that are given a start.

use std::io::Read;
use std::path::Path;

use perfetto_protos::clock_snapshot::{ClockSnapshot, clock_snapshot::Clock};
use perfetto_protos::trace::Trace;
use perfetto_protos::trace_packet::TracePacket;
use protobuf::Message;

use crate::common::{cpuperf, shared};
use crate::perf_file::{PID, PLAIN, PerfFile, words};

const SECOND: u64 = 1_000_000_000;
const STAT: &str = "1.000000000,500,,cycles,1000000000,100.00,,\n2.000000000,700,,cycles,1000000000,100.00,,\n";
/// The wall-clock time at which the recording's clock read 100 s.
const WALL: u64 = 1_800_000_000 * SECOND;

/// A stream with samples from 100 s to 101 s, on `CLOCK_MONOTONIC` or on perf's own clock.
fn recording(is_monotonic: bool) -> Vec<u8> {
    let mut file = PerfFile::new(&[PLAIN]);
    if is_monotonic {
        file.record(80, 0, &words(&[29, 1 << 32 | 1, WALL, 100 * SECOND]));
    }
    for step in 0..=10 {
        file.sample(1, 100 * SECOND + step * SECOND / 10, 1000, &[]);
    }
    let mut stream = file.stream();
    // The attr follows the stream's header and its own. Bit 25 of its flags is `use_clockid`.
    let attr = &mut stream[16 + 8..];
    attr[40 + 3] |= u8::from(is_monotonic) << 1;
    attr[92] = 1;
    stream
}

fn json(start: u64) -> Vec<u8> {
    let name = format!(r#"{{"ph":"M","name":"thread_name","ts":0,"pid":{PID},"tid":{PID},"args":{{"name":"main"}}}}"#);
    let span = format!(r#"{{"ph":"X","name":"request","ts":{},"dur":900000,"pid":{PID},"tid":{PID}}}"#, start / 1000);
    format!("[{name},\n{span}]").into()
}

/// A trace on `CLOCK_BOOTTIME`, from a machine that was suspended for 50 s.
fn perfetto() -> Vec<u8> {
    let snapshot = |monotonic: u64| {
        let clock = |(id, time)| Clock { clock_id: Some(id), timestamp: Some(time), ..Clock::default() };
        let clocks = [(6, monotonic + 50 * SECOND), (3, monotonic)].map(clock).into();
        let mut packet = TracePacket::new();
        packet.set_clock_snapshot(ClockSnapshot { clocks, ..ClockSnapshot::default() });
        packet
    };
    Trace { packet: vec![snapshot(99 * SECOND), snapshot(102 * SECOND)], ..Trace::default() }.write_to_bytes().unwrap()
}

/// Converts `ours` and `theirs` to `ours.zip` in `folder`, and gives the messages.
fn convert(folder: &Path, ours: &[u8], theirs: &[u8], flags: &[&str], status: i32) -> String {
    std::fs::write(folder.join("ours"), ours).unwrap();
    std::fs::write(folder.join("app"), theirs).unwrap();
    let assert = cpuperf().current_dir(folder).args(["ours", "app"]).args(flags).assert().code(status);
    String::from_utf8_lossy(&assert.get_output().stderr).into()
}

#[test]
fn the_zip_holds_the_applications_trace_unchanged_and_ours_on_its_clock() {
    let (monotonic, own_clock) = (recording(true), recording(false));
    for (case, ours, theirs, flags, start, warning) in [
        ("one clock", &monotonic[..], json(100 * SECOND), &[][..], 100 * SECOND, ""),
        ("wall clock", &monotonic, json(WALL), &[], WALL, ""),
        ("boot clock", &monotonic, perfetto(), &[], 150 * SECOND, ""),
        ("perf's clock", &own_clock, json(100 * SECOND), &[], 100 * SECOND, "drifts"),
        ("apart", &own_clock, json(WALL), &[], 100 * SECOND, "-k CLOCK_MONOTONIC"),
        ("from 0", &monotonic, json(0), &[], 100 * SECOND, "99.10 s away"),
        ("aligned", &own_clock, json(7 * SECOND), &["--align"], 7 * SECOND, ""),
        ("intervals", STAT.as_bytes(), json(100 * SECOND), &[], 0, "--start-at"),
        ("a time", STAT.as_bytes(), json(100 * SECOND), &["--start-at", "ours=99.5s"], 99 * SECOND + SECOND / 2, ""),
        ("its start", STAT.as_bytes(), json(100 * SECOND), &["--start-at", "app"], 100 * SECOND, ""),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let messages = convert(folder.path(), ours, &theirs, flags, 0);
        assert!(messages.contains(warning) && messages.contains("warning") != warning.is_empty(), "{case}: {messages}");
        let mut zip = zip::ZipArchive::new(std::fs::File::open(folder.path().join("ours.zip")).unwrap()).unwrap();
        let [application, counters] = [0, 1].map(|index| {
            let mut bytes = Vec::new();
            zip.by_index(index).unwrap().read_to_end(&mut bytes).unwrap();
            bytes
        });
        let packets = Trace::parse_from_bytes(&counters).unwrap().packet;
        let events = packets.iter().filter(|packet| packet.has_track_event() || packet.has_perf_sample());
        assert_eq!((application, events.map(TracePacket::timestamp).min()), (theirs, Some(start)), "{case}");
    }
}

#[test]
fn what_cannot_apply_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (ours, flags, cause) in [
        (STAT.as_bytes(), &["-o", "out.pftrace"][..], "end the name in .zip"),
        (STAT.as_bytes(), &["--format", "json"], "end the name in .zip"),
        (STAT.as_bytes(), &["-o", "app", "--format", "pftrace"], "is the input"),
        (STAT.as_bytes(), &["--start-at", "5"], "no time with a unit"),
        (STAT.as_bytes(), &["--start-at", "other=5s"], "none of the recordings"),
        (STAT.as_bytes(), &["ours", "--start-at", "5s"], "say which recording"),
        (&json(0), &[], "no input is a recording"),
    ] {
        let messages = convert(folder.path(), ours, &json(0), flags, 2);
        assert!(messages.contains(cause), "{flags:?}: {messages}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn perfetto_shows_spans_and_samples_on_one_thread() {
    let folder = tempfile::tempdir().unwrap();
    convert(folder.path(), &recording(true), &json(100 * SECOND), &[], 0);
    let query = "select 'samples ' || count(*) from perf_sample p join thread_track t using (utid) \
                 join slice s on s.track_id = t.id \
                 where s.name = 'request' and p.ts >= s.ts and p.ts < s.ts + s.dur";
    let output = std::process::Command::new(shared("tools/trace-sql"))
        .arg(folder.path().join("ours.zip"))
        .arg(query)
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("samples 9"), "{output:?}");
}
