//! Writes call paths in pprof's format. The field numbers are those of its `profile.proto`.

use indexmap::IndexSet;
use prost::Message;
use rustc_hash::FxBuildHasher;

use super::Paths;

#[derive(Message)]
struct ProfileMessage {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
    /// Keeps pprof from looking for the file to name its code again.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    /// Each is inlined into the next.
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint64, tag = "2")]
    number: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

/// Gives each distinct item an id, counted from 1.
struct Ids<T>(IndexSet<T, FxBuildHasher>);

impl<T: std::hash::Hash + Eq> Ids<T> {
    fn new() -> Self {
        Ids(IndexSet::default())
    }

    fn of(&mut self, item: T) -> u64 {
        self.0.insert_full(item).0 as u64 + 1
    }

    fn into_list(self) -> impl Iterator<Item = (u64, T)> {
        (1..).zip(self.0)
    }
}

impl Paths {
    /// The uncompressed profile of `event`, whose costs are in `unit`. It also counts the samples, if there are any.
    pub fn to_pprof(&self, event: &str, unit: &str) -> Vec<u8> {
        let (mut strings, mut modules, mut functions, mut locations) = (Ids::new(), Ids::new(), Ids::new(), Ids::new());
        // pprof shows the last type unless it is asked for another.
        let first_type = usize::from(self.total().samples == 0);
        let sample_types = [("samples", "count"), (event, unit)][first_type..]
            .iter()
            .map(|&(name, unit)| ValueType { name: strings.of(name), unit: strings.of(unit) })
            .collect();
        let mut samples = Vec::new();
        for (path, cost) in &self.costs {
            let addresses = path.chunk_by(|&step, _| self.steps[step as usize].is_inlined);
            let values = [cost.samples, cost.total][first_type..].into();
            samples.push(Sample { locations: addresses.map(|steps| locations.of(steps)).collect(), values });
        }
        let location = |(id, steps): (u64, &[u32])| {
            let line = |&step: &u32| {
                let step = &self.steps[step as usize];
                let (file, number) = step.line.as_ref().map_or(("", 0), |(file, number)| (file.as_str(), *number));
                Line { function: functions.of((step.function.as_str(), file)), number: number.into() }
            };
            let mapping = modules.of(self.steps[steps[0] as usize].module.as_str());
            Location { id, mapping, lines: steps.iter().map(line).collect() }
        };
        let locations = locations.into_list().map(location).collect();
        let mapping = |(id, path)| Mapping { id, file: strings.of(path), has_functions: true };
        let mappings = modules.into_list().map(mapping).collect();
        let function = |(id, (name, file))| Function { id, name: strings.of(name), file: strings.of(file) };
        let functions = functions.into_list().map(function).collect();
        // String 0 must be the empty one.
        let strings = [""].into_iter().chain(strings.0).map(String::from).collect();
        ProfileMessage { sample_types, samples, mappings, locations, functions, strings }.encode_to_vec()
    }
}
