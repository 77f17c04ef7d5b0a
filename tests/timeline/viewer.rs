//! Reads our traces back as a viewer would, with Perfetto's own schema and with `serde_json`.

use std::collections::HashMap;

use perfetto_protos::trace_packet::TracePacket;
use perfetto_protos::track_event::{TrackEvent, track_event::Type};
use serde_json::Value;

#[derive(Debug, Default)]
pub struct View {
    pub curves: Vec<Curve>,
    pub samples: Vec<Sample>,
    pub slices: Vec<Slice>,
    /// The sum of the samples that stand for time off the CPU, which are not among `samples`.
    pub off_cpu_ns: u64,
}

#[derive(Debug, Default, PartialEq)]
pub struct Curve {
    /// Without the zeros that JSON pads numbers with.
    pub name: String,
    /// The name of its thread or process, which is not part of `name`.
    pub task: Option<String>,
    pub unit: String,
    /// JSON has no parents.
    pub parent: Option<String>,
    pub points: Vec<(u64, f64)>,
}

#[derive(Debug, PartialEq)]
pub struct Sample {
    pub time: u64,
    /// The outermost frame comes first.
    pub stack: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Slice {
    pub name: String,
    pub start: u64,
    pub end: u64,
    pub arguments: HashMap<String, String>,
}

impl Curve {
    fn named(name: &str, unit: &str) -> Self {
        let (name, task) = name.split_once(" · ").map_or((name, None), |(name, task)| (name, Some(task.into())));
        Curve { name: name.into(), task, unit: unit.into(), ..Curve::default() }
    }

    /// `CPU 2` and `cycles`, of `CPU 2 cycles`.
    pub fn place_and_subject(&self) -> (&str, &str) {
        let words = if ["All ", "Total ", "Package "].iter().any(|word| self.name.starts_with(word)) { 1 } else { 2 };
        self.name.match_indices(' ').nth(words - 1).map_or(("", ""), |(at, _)| (&self.name[..at], &self.name[at + 1..]))
    }

    pub fn is_rate(&self) -> bool {
        self.unit.ends_with("/s")
    }

    /// The count that a rate stands for. Its points must be in order, and it must end at rest.
    pub fn area(&self) -> f64 {
        assert!(self.points.is_sorted_by(|a, b| a.0 < b.0), "out of order: {self:?}");
        assert!(self.points.last().is_none_or(|(_, rate)| *rate == 0.0), "not closed: {self:?}");
        self.points.windows(2).map(|pair| pair[0].1 * (pair[1].0 - pair[0].0) as f64 / 1e9).sum()
    }

    pub fn at(&self, time: u64) -> f64 {
        self.points.iter().rfind(|(own, _)| *own <= time).map_or(0.0, |(_, value)| *value)
    }

    pub fn peak(&self) -> f64 {
        self.points.iter().map(|(_, value)| *value).fold(0.0, f64::max)
    }
}

impl View {
    pub fn of_protobuf(bytes: &[u8]) -> Self {
        let mut reader = ProtobufReader::default();
        crate::common::packets_of(bytes).iter().for_each(|packet| reader.read(packet));
        assert!(reader.open_slices.is_empty(), "a slice never ends");
        reader.view
    }

    pub fn of_json(bytes: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(bytes).expect("a JSON trace");
        let (mut view, mut curves) = (View::default(), HashMap::new());
        let nanos = |micros: &Value| (micros.as_f64().unwrap_or(0.0) * 1000.0).round() as u64;
        for event in json["traceEvents"].as_array().unwrap() {
            let (time, name) = (nanos(&event["ts"]), event["name"].as_str().unwrap());
            let arguments = || event["args"].as_object().into_iter().flatten();
            match event["ph"].as_str().unwrap() {
                "M" => {}
                "C" => {
                    assert_eq!(arguments().count(), 1, "{event}");
                    let (unit, value) = arguments().next().unwrap();
                    let index = *curves.entry((name, unit)).or_insert_with(|| {
                        view.curves.push(Curve::named(&unpadded(name), unit));
                        view.curves.len() - 1
                    });
                    view.curves[index].points.push((time, value.as_f64().unwrap()));
                }
                _ if event["cat"] == "sample" => {
                    let stack = event["args"]["stack"].as_str().unwrap_or(name);
                    view.samples.push(Sample { time, stack: stack.split(';').map(String::from).collect() });
                }
                _ => view.slices.push(Slice {
                    name: name.into(),
                    start: time,
                    end: time + nanos(&event["dur"]),
                    arguments: arguments()
                        .filter_map(|(key, text)| Some((key.clone(), text.as_str()?.into())))
                        .collect(),
                }),
            }
        }
        view
    }

    pub fn curve(&self, name: &str) -> &Curve {
        let names = || self.curves.iter().map(|curve| &curve.name).collect::<Vec<_>>();
        self.curves.iter().find(|curve| curve.name == name).unwrap_or_else(|| panic!("no {name} in {:?}", names()))
    }

    pub fn curves_of<'a>(&'a self, subject: &'a str) -> impl Iterator<Item = &'a Curve> {
        self.curves.iter().filter(move |curve| curve.place_and_subject().1 == subject)
    }

    pub fn slices_named<'a>(&'a self, word: &'a str) -> impl Iterator<Item = &'a Slice> {
        self.slices.iter().filter(move |slice| slice.name.contains(word))
    }

    pub fn points(&self) -> usize {
        self.curves.iter().map(|curve| curve.points.len()).sum()
    }

    /// Checks that an event's `All` track, and its other tracks together, each stand for `drawn` occurrences.
    pub fn assert_area(&self, event: &str, drawn: f64, case: &str) {
        let (mut all, mut split) = (0.0, 0.0);
        for curve in self.curves_of(event).filter(|curve| curve.is_rate()) {
            *(if curve.place_and_subject().0 == "All" { &mut all } else { &mut split }) += curve.area();
        }
        assert_close(all, drawn, &format!("{case}: the area under All {event}"));
        assert_close(split, drawn, &format!("{case}: the area under the split of {event}"));
    }

    /// The same for each event of a JSON tally.
    pub fn assert_areas(&self, tally: &Value, case: &str) {
        for (label, total, undrawn) in counted_events(tally) {
            self.assert_area(&label, total - undrawn, case);
        }
    }
}

/// The label, total and undrawn part of each event in a JSON tally that has a total.
pub fn counted_events(tally: &Value) -> Vec<(String, f64, f64)> {
    let figures = |event: &Value| {
        let details = [&event["alias"], &event["cgroup"]].map(|text| text.as_str().map(|text| format!(" ({text})")));
        let label = event["name"].as_str()?.to_string() + &details.into_iter().flatten().collect::<String>();
        Some((label, event["total"].as_f64()?, event["undrawn"].as_f64().unwrap_or(0.0)))
    };
    tally["events"].as_array().unwrap().iter().filter_map(figures).collect()
}

/// Large rates are rounded to whole numbers, which may cost a millionth.
#[track_caller]
pub fn assert_close(actual: f64, expected: f64, what: &str) {
    assert!((actual - expected).abs() <= 1e-6 * (expected.abs() + 1.0), "{what} is {actual}, not {expected}");
}

fn unpadded(name: &str) -> String {
    let mut words: Vec<String> = name.split(' ').map(String::from).collect();
    if let Some(number) = words.get(1).and_then(|word| word.parse::<u32>().ok()) {
        words[1] = number.to_string();
    }
    words.join(" ")
}

#[derive(Default)]
struct ProtobufReader {
    view: View,
    /// Each track's name, and its place among the curves if it is a counter.
    tracks: HashMap<u64, (String, Option<usize>)>,
    open_slices: HashMap<u64, usize>,
    off_cpu_sequence: u32,
    /// Interned data, by sequence and id.
    functions: HashMap<(u32, u64), String>,
    frames: HashMap<(u32, u64), String>,
    stacks: HashMap<(u32, u64), Vec<String>>,
}

impl ProtobufReader {
    fn read(&mut self, packet: &TracePacket) {
        let (sequence, time, data) = (packet.trusted_packet_sequence_id(), packet.timestamp(), &packet.interned_data);
        for name in &data.function_names {
            self.functions.insert((sequence, name.iid()), String::from_utf8(name.str().into()).unwrap());
        }
        for frame in &data.frames {
            self.frames.insert((sequence, frame.iid()), self.functions[&(sequence, frame.function_name_id())].clone());
        }
        for stack in &data.callstacks {
            let frames = stack.frame_ids.iter().map(|&id| self.frames[&(sequence, id)].clone());
            self.stacks.insert((sequence, stack.iid()), frames.collect());
        }
        if packet.trace_packet_defaults.perf_sample_defaults.timebase.name().contains("off-CPU") {
            self.off_cpu_sequence = sequence;
        } else if packet.has_perf_sample() && sequence == self.off_cpu_sequence {
            self.view.off_cpu_ns += packet.perf_sample().timebase_count();
        } else if packet.has_perf_sample() {
            // A repeated sample without weight chooses the process that the flame graph opens on.
            let is_last = self.view.samples.last().is_some_and(|last| last.time + 1 == time);
            if is_last && packet.perf_sample().timebase_count.unwrap_or(0) == 0 {
                return;
            }
            let stack = self.stacks[&(sequence, packet.perf_sample().callstack_iid())].clone();
            self.view.samples.push(Sample { time, stack });
        } else if packet.has_track_event() {
            self.event(time, packet.track_event());
        } else if packet.has_track_descriptor() {
            let track = packet.track_descriptor();
            let parent = track.parent_uuid.map(|uuid| self.tracks[&uuid].0.clone());
            let index = track.counter.as_ref().map(|counter| {
                self.view.curves.push(Curve { parent, ..Curve::named(track.name(), counter.unit_name()) });
                self.view.curves.len() - 1
            });
            assert!(self.tracks.insert(track.uuid(), (track.name().into(), index)).is_none(), "a uuid is used twice");
        }
    }

    fn event(&mut self, time: u64, event: &TrackEvent) {
        let uuid = event.track_uuid();
        match event.type_() {
            Type::TYPE_COUNTER => {
                let own =
                    if event.has_counter_value() { event.counter_value() as f64 } else { event.double_counter_value() };
                let uuids = [&[uuid][..], &event.extra_counter_track_uuids, &event.extra_double_counter_track_uuids];
                let whole: Vec<f64> = event.extra_counter_values.iter().map(|&value| value as f64).collect();
                let values = [&[own][..], &whole, &event.extra_double_counter_values];
                for (uuid, value) in uuids.concat().into_iter().zip(values.concat()) {
                    assert!(value.is_finite());
                    self.view.curves[self.tracks[&uuid].1.expect("a counter track")].points.push((time, value));
                }
            }
            Type::TYPE_SLICE_END => self.view.slices[self.open_slices.remove(&uuid).unwrap()].end = time,
            kind => {
                // Threads and processes are described last.
                assert!(self.tracks.get(&uuid).is_none_or(|track| track.1.is_none()), "a slice is on a counter track");
                if kind == Type::TYPE_SLICE_BEGIN {
                    assert!(self.open_slices.insert(uuid, self.view.slices.len()).is_none(), "slices overlap");
                }
                let arguments = event.debug_annotations.iter();
                let arguments = arguments.map(|text| (text.name().into(), text.string_value().into())).collect();
                self.view.slices.push(Slice { name: event.name().into(), start: time, end: time, arguments });
            }
        }
    }
}

/// A row of our CSV.
#[derive(Debug, serde::Deserialize)]
pub struct Row {
    pub name: String,
    pub kind: String,
    pub split: String,
    pub end_ns: Option<u64>,
    pub count: Option<f64>,
}

pub fn rows(csv: &[u8]) -> Vec<Row> {
    csv::Reader::from_reader(csv).deserialize().map(Result::unwrap).collect()
}

pub fn count_in(rows: &[Row], event: &str) -> f64 {
    rows.iter().filter(|row| row.name == event).filter_map(|row| row.count).sum()
}
