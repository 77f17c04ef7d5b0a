//! Other people's binary recordings, against the figures that their own tools report.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::common::shared;
use crate::folder::{Folder, event, event_names};
use crate::viewer::{View, assert_close, count_in, counted_events, rows};

pub const FUCHSIA_SETS: [&str; 2] = ["last-branch", "pc-value"];

pub struct Recording {
    pub name: String,
    /// Holds it as `in`.
    pub folder: Folder,
    pub truth: Value,
    /// The exit status of reading it.
    pub status: i32,
}

impl Recording {
    pub fn at(path: &Path) -> Option<Self> {
        let truth = serde_json::from_slice(&fs::read(path.with_added_extension("truth.json")).ok()?).unwrap();
        let name = path.file_name()?.to_str()?.to_string();
        Some(Recording {
            status: if name.contains("sigkill") { 3 } else { 0 },
            name,
            folder: Folder::linking(path),
            truth,
        })
    }

    pub fn all_in(folder: &str) -> Vec<Self> {
        let mut paths: Vec<PathBuf> = shared(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        let recordings: Vec<Self> = paths.iter().filter_map(|path| Self::at(path)).collect();
        assert!(recordings.len() > 30, "{folder} is not all there");
        recordings
    }

    /// perf cannot read one recording, whose truth therefore has no events.
    pub fn has_times(&self) -> bool {
        !self.truth["first_ns"].is_null() || self.truth["events"].is_null()
    }

    pub fn tally(&self, flags: &str) -> Value {
        self.folder.tally_ending(&format!("in {flags}"), self.status).0
    }

    pub fn events(&self) -> impl Iterator<Item = &Value> {
        let counts =
            |event: &&Value| !["dummy", "intel_pt", "cs_etm"].iter().any(|kind| name_of(event).starts_with(kind));
        self.truth["events"].as_array().into_iter().flatten().filter(counts)
    }

    pub fn convert(&self, format: &str, flags: &str) -> Vec<u8> {
        self.folder.run(&format!("in --no-symbols -o - --format {format} {flags}"), self.status).stdout
    }
}

/// A Fuchsia set's files in a folder of their own, and its facts.
pub fn fuchsia_set(name: &str) -> (Folder, Value) {
    let copy = |folder: Folder, entry: fs::DirEntry| {
        folder.and(entry.file_name().to_str().unwrap(), fs::read(entry.path()).unwrap())
    };
    let folder = shared("corpus/fuchsia").join(name).read_dir().unwrap().flatten().fold(Folder::new(), copy);
    let facts = serde_json::from_slice(&folder.read("facts.json")).unwrap();
    (folder, facts)
}

fn name_of(event: &Value) -> &str {
    event["name"].as_str().unwrap()
}

/// Where a file stores no names, perf invents them, with a modifier. It also ignores simpleperf's `cpu-cycles`.
fn counterpart<'a>(tally: &'a Value, truth: &Value) -> &'a Value {
    let (name, own) = (name_of(truth), event_names(tally));
    let spellings = [name, name.trim_end_matches(['H', 'G']).trim_end_matches(':'), &format!("cpu-{name}")];
    event(tally, spellings.into_iter().find(|spelling| own.contains(spelling)).unwrap_or(name))
}

/// `perf stat` prints times to hundredths, and cuts the fraction off each scaled count.
#[track_caller]
fn assert_figure(actual: Option<f64>, expected: &Value, truth: &Value, what: &str) {
    let rows = truth["samples"].as_f64().unwrap();
    let slack = if truth["unit"] == "msec" { 0.005 * rows } else { 0.0 };
    let matches =
        actual.zip(expected.as_f64()).map_or(actual.is_none() && expected.is_null(), |(a, b)| (a - b).abs() <= slack);
    assert!(matches, "{what} of {} is {actual:?}, not {expected}", truth["name"]);
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn perf_recordings_match_their_truth() {
    for recording in Recording::all_in("corpus/perf") {
        let (name, tally) = (&recording.name, recording.tally(""));
        for truth in recording.events() {
            let own = counterpart(&tally, truth);
            assert_eq!(own["samples"], truth["samples"], "{name} {}", truth["name"]);
            assert_eq!(own["status"], truth["status"].as_str().unwrap_or("counted"), "{name} {}", truth["name"]);
            assert_figure(own["total"].as_f64(), &truth["total"], truth, &format!("{name}: the total"));
        }
        let with_samples = |events: Vec<&Value>| events.iter().filter(|event| event["samples"] != 0).count();
        if !recording.truth["events"].is_null() {
            let own = tally["events"].as_array().unwrap().iter().collect();
            assert_eq!(with_samples(own), with_samples(recording.events().collect()), "{name}");
        }
        for (key, split) in [("per_cpu", "cpu"), ("per_tid", "thread")] {
            let truths: Vec<_> =
                recording.events().filter_map(|truth| Some((truth, truth[key].as_object()?))).collect();
            let Some(tally) = (!truths.is_empty()).then(|| recording.tally(&format!("--by {split}"))) else { continue };
            for (truth, places) in truths {
                let own = &counterpart(&tally, truth)[format!("per_{split}")];
                for (place, share) in places {
                    assert_figure(own[place].as_f64().or(Some(0.0)), share, truth, &format!("{name}: {split} {place}"));
                }
            }
        }
        // No recording here has both a full ring buffer and samples that the hardware dropped.
        let lost = ["lost_records", "lost_samples"].map(|key| recording.truth[key].as_u64().unwrap_or(0));
        assert_eq!(tally["diagnostics"]["lost_records"], lost[0].max(lost[1]), "{name}");
    }
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn csv_rows_match_the_intervals_that_perf_stat_printed() {
    let recordings = ["corpus/perf", "corpus/perf-stat"].into_iter().flat_map(Recording::all_in);
    for recording in recordings.filter(|recording| !recording.truth["intervals"].is_null()) {
        let (name, rows) = (&recording.name, rows(&recording.convert("csv", "")));
        for truth in recording.events().filter(|truth| truth["per_interval"].is_array()) {
            let mut sums = BTreeMap::<_, f64>::new();
            let is_own = |own: &str| own.split(" (").next() == Some(name_of(truth));
            for row in rows.iter().filter(|row| row.kind == "count" && is_own(&row.name)) {
                *sums.entry(row.end_ns).or_default() += row.count.unwrap();
            }
            let expected: Vec<_> =
                truth["per_interval"].as_array().unwrap().iter().filter(|sum| !sum.is_null()).collect();
            assert_eq!(sums.len(), expected.len(), "{name} {}", truth["name"]);
            for (sum, expected) in sums.into_values().zip(expected) {
                assert_figure(Some((sum * 1e6).round() / 1e6), expected, truth, &format!("{name}: an interval"));
            }
        }
    }
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn traces_hold_every_count_sample_and_branch() {
    for recording in ["corpus/perf", "corpus/perf-stat"].into_iter().flat_map(Recording::all_in) {
        let (name, truth) = (&recording.name, &recording.truth);
        if !recording.has_times() {
            let has_counts = recording.events().any(|event| event["samples"] != 0);
            recording.folder.run("in", 2).says(if has_counts { "tally" } else { "no samples or counts" });
            continue;
        }
        let tally = recording.tally("");
        let rows = rows(&recording.convert("csv", ""));
        for (label, total, _) in counted_events(&tally) {
            assert_close(count_in(&rows, &label), total, &format!("{name}: the CSV's sum of {label}"));
        }
        for view in
            [View::of_protobuf(&recording.convert("pftrace", "")), View::of_json(&recording.convert("json", ""))]
        {
            view.assert_areas(&tally, name);
            if let Some(samples) = truth["records"]["SAMPLE"].as_u64() {
                // A last sample of weight 0 may choose the process that Perfetto opens on.
                assert!((samples..=samples + 1).contains(&(view.samples.len() as u64)), "{name}");
            }
            let records = view.slices_named("LBR").map(|slice| &slice.arguments["branches"]);
            let entries: Vec<&str> = records.flat_map(|branches| branches.lines()).collect();
            let found = [
                view.slices_named("LBR").count(),
                entries.len(),
                entries.iter().filter(|entry| entry.contains("/M/")).count(),
            ];
            let expected = ["branch_samples", "branch_entries", "mispredicted"]
                .map(|key| truth[key].as_u64().unwrap_or(0) as usize);
            assert_eq!(found, expected, "{name}");
            let timed_losses = truth["records"]["LOST"].as_u64().unwrap_or(0) as usize;
            assert!(view.slices_named("lost").count() >= timed_losses, "{name}");
            assert!(truth["records"]["THROTTLE"].is_null() || view.slices_named("throttled").count() > 0, "{name}");
        }
    }
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn the_area_holds_under_every_split_bucket_and_window() {
    for recording in Recording::all_in("corpus/perf") {
        let Some((first, last)) = recording.truth["first_ns"].as_u64().zip(recording.truth["last_ns"].as_u64()) else {
            continue;
        };
        let length = last - first;
        let window = format!("--from {}ns --to {}ns", length / 3, length * 2 / 3);
        let has = |key: &str| recording.events().any(|event| event[key].is_object());
        let splits = [("", true), ("--by thread", has("per_tid")), ("--by process", has("per_tid"))];
        for (split, _) in splits.into_iter().filter(|(_, applies)| *applies && length > 0) {
            for (window, buckets) in [("", None), ("", Some(7)), (&window, None), (&window, Some(23))] {
                let bucket = buckets.map(|buckets| format!("--bucket {}ns", length / buckets)).unwrap_or_default();
                let flags = format!("{split} {window} {bucket} --no-samples --no-branches");
                let tally = recording.tally(&format!("{split} {window}"));
                View::of_protobuf(&recording.convert("pftrace", &flags))
                    .assert_areas(&tally, &format!("{} {flags}", recording.name));
            }
        }
    }
}

fn view_of(name: &str, flags: &str) -> View {
    View::of_protobuf(&Recording::at(&shared("corpus/perf").join(name)).unwrap().convert("pftrace", flags))
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn no_track_shows_what_the_processor_cannot_do() {
    // Each processor's highest clock and the instructions that it can retire in a cycle, fused ones too.
    for (name, gigahertz, width) in [
        ("x86-3.8-throttle-fixed-period.data", 2.3, 5.0),
        ("i686-3.4-six-events.data", 1.7, 2.0),
        ("x86-3.8-lbr-callchain.data", 2.3, 5.0),
    ] {
        for flags in ["", "--by thread", "--bucket 10ms"] {
            let view = view_of(name, flags);
            assert!(view.curves_of("cycles").count() > 1);
            for curve in &view.curves {
                let limit = match curve.place_and_subject() {
                    // The idle task runs on all CPUs at once.
                    ("All" | "Thread 0", "cycles") => continue,
                    // A few samples' jitter remains.
                    (_, "cycles") => 1.5 * gigahertz * 1e9,
                    (_, "IPC") => width,
                    _ if curve.unit.starts_with('%') => 100.0,
                    _ => continue,
                };
                assert!(curve.peak() <= limit, "{name} {flags}: {} reaches {}", curve.name, curve.peak());
            }
        }
    }
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn a_multiplexed_group_shows_its_steady_clock() {
    let view = view_of("qemu-arm64-group-read-multiplexed.data", "");
    let rates = view.curves_of("cycles").flat_map(|curve| &curve.points).filter(|(_, rate)| *rate > 0.0);
    assert!(rates.count() > 20);
    for curve in view.curves_of("cycles").filter(|curve| curve.name.starts_with("CPU")) {
        // The first reading's running time includes the setting up of the counters.
        for (time, rate) in curve.points.iter().filter(|(_, rate)| *rate > 0.0).skip(1) {
            assert!((0.8e9..1.1e9).contains(rate), "{} is {rate} at {time}", curve.name);
        }
    }
}

#[test]
#[ignore = "needs CPUPERF_SHARED"]
fn fuchsia_sets_match_their_facts_however_they_are_given() {
    for set in FUCHSIA_SETS {
        let (folder, facts) = fuchsia_set(set);
        let files = [0, 1, 2, 3].map(|cpu| format!("raw-test.0.{cpu}.cpuperf"));
        let joined = files.iter().flat_map(|name| folder.read(name)).collect::<Vec<u8>>();
        let folder = folder.and("trace.bin", joined);
        let cpus = facts["cpus"].as_array().unwrap();
        let per_cpu: Value =
            cpus.iter().map(|cpu| (cpu["cpu"].to_string(), cpu["events"]["0x0801"]["total"].clone())).collect();
        let (records, temperature) = (&facts["records_by_type"], &cpus[0]["events"]["0x101c"]);
        let branch_sum = |key: &str| cpus.iter().filter_map(|cpu| cpu["last_branch"][key].as_u64()).sum::<u64>();
        for input in ["raw-test.cpsession", "trace.bin", &files.join(" ")] {
            let tally = folder.tally(input);
            let (counted, read) = (event(&tally, "instructions_retired"), event(&tally, "package_temperature"));
            assert_eq!(
                [&counted["total"], &counted["samples"], &counted["per_cpu"]],
                [&facts["event_totals"]["0x0801"], &records["pc"], &per_cpu]
            );
            assert_eq!(
                ["samples", "last", "min", "max"].map(|key| &read[key]),
                ["readings", "last", "min", "max"].map(|key| &temperature[key])
            );
            let seconds = facts["span_ticks"].as_f64().unwrap() / facts["ticks_per_second"].as_f64().unwrap();
            assert!((tally["duration_ns"].as_f64().unwrap() - seconds * 1e9).abs() <= 1.0);
            assert_eq!(
                folder.run(&format!("dump {input}"), 0).text().as_bytes(),
                folder.read("raw-expected-output.txt")
            );
            for view in folder.views(input) {
                view.assert_areas(&tally, set);
                assert_eq!(
                    json!([view.samples.len(), view.slices_named("LBR").count()]),
                    json!([records["pc"], records["last_branch"]])
                );
                let entries = view.slices_named("LBR").flat_map(|slice| slice.arguments["branches"].lines());
                let found = entries.fold([0; 3], |[entries, missed, cycles], entry| {
                    let own_cycles: u64 = entry.rsplit('/').next().unwrap().parse().unwrap();
                    [entries + 1, missed + u64::from(entry.contains("/M/")), cycles + own_cycles]
                });
                assert_eq!(found, ["entries", "info_bit_63_set", "cycles_sum"].map(branch_sum));
            }
        }
    }
}
