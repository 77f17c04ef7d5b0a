//! Top-down in traces.

use perfetto_protos::trace::Trace;
use perfetto_protos::track_descriptor::TrackDescriptor;
use protobuf::Message;

use super::*;

/// The values that a trace's CSV has for a metric, in one kind of place.
fn curve(input: &str, metric: &str, split: &str) -> Vec<f64> {
    let (text, _) = run(&["-", "-o", "-", "--format", "csv"], input, 0);
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let rows = reader.deserialize::<BTreeMap<String, String>>().map(Result::unwrap);
    rows.filter(|row| row["name"] == metric && row["split"] == split).map(|row| row["value"].parse().unwrap()).collect()
}

#[test]
fn each_interval_has_the_share_that_perf_printed() {
    let text = report("three-phases.csv");
    let printed =
        text.lines().filter_map(|line| line.strip_suffix(",%  tma_memory_bound")?.rsplit(',').next()?.parse().ok());
    let (want, got): (Vec<f64>, _) = (printed.collect(), curve(&stripped(&text), "memory bound", "total"));
    assert_eq!((want.len(), got.len()), (30, 30));
    assert!(want.iter().zip(&got).all(|(want, got)| (want - got).abs() <= 0.051), "{want:?} {got:?}");
}

#[test]
fn a_table_without_counts_becomes_tracks() {
    for name in ["table.txt", "table.csv", "table.json"] {
        assert_eq!(curve(&report(name), "retiring", "cpu"), [44.2, 43.1, 41.9, 40.5, 25.1, 25.8, 26.3, 26.9], "{name}");
        assert!(!run(&["-", "-o", "-", "--format", "csv"], &report(name), 0).0.contains("tma_"), "{name}");
    }
}

#[test]
fn shares_have_one_order_one_axis_and_their_parts_beneath_them() {
    let output = common::cpuperf().args(["-", "-o", "-"]).write_stdin(report("three-phases.csv")).output().unwrap();
    let packets = Trace::parse_from_bytes(&output.stdout).unwrap().packet;
    let tracks: Vec<&TrackDescriptor> =
        packets.iter().filter(|packet| packet.has_track_descriptor()).map(|packet| packet.track_descriptor()).collect();
    let named = |name: &str| *tracks.iter().find(|track| track.name() == name).unwrap_or_else(|| panic!("no {name}"));
    let mut top: Vec<&str> = tracks.iter().filter(|track| !track.has_parent_uuid()).map(|track| track.name()).collect();
    top.sort_unstable();
    assert_eq!(
        top[..4],
        ["All 1: retiring", "All 2: bad speculation", "All 3: frontend bound", "All 4: backend bound"]
    );
    let (memory, core) = (named("All memory bound"), named("All core bound"));
    assert_eq!([memory.parent_uuid(), core.parent_uuid()], [named(top[3]).uuid(); 2]);
    assert!(memory.sibling_order_rank() < core.sibling_order_rank());
    for track in [named(top[1]), memory, named("Total machine clears")] {
        let mut events = packets.iter().map(|packet| packet.track_event());
        let is_its = |event: &&perfetto_protos::track_event::TrackEvent| {
            event.track_uuid() == track.uuid() || event.extra_double_counter_track_uuids.contains(&track.uuid())
        };
        assert_eq!(events.find(is_its).unwrap().counter_value(), 100, "{}", track.name());
    }
}
