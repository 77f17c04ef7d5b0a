//! Writes the branches of one binary as a profile for BOLT or llvm-profgen.
//!
//! Each tool counts addresses from its own base. Given a wrong base, it writes
//! an empty profile and no error.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};
use std::path::Path;

use super::profile::{BranchProfile, Taken};
use crate::resolve::{Binary, Location};
use crate::{Error, Result};

/// llvm-profgen rounds the address of the first executable segment down to this.
const PROFGEN_PAGE: u64 = 4096;
/// The address by which llvm-profgen knows all code outside the binary.
const PROFGEN_EXTERNAL: u64 = 1;

/// A profile format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Export {
    /// BOLT's pre-aggregated profile, in `B`, `F` and `f` records.
    Bolt,
    /// The same with `T` records, which BOLT reads from version 21 on.
    BoltTraces,
    /// llvm-profgen's unsymbolized profile.
    LlvmProfgen,
}

/// A trace in the binary's link-time addresses, where `None` is outside it.
struct Linked {
    from: Option<u64>,
    to: Option<u64>,
    /// The block that followed, if it is in the binary.
    block: Option<(u64, u64)>,
    /// How often the branch was taken, if it is wanted as an edge.
    edge: Option<Taken>,
    count: u64,
}

/// An address as BOLT reads it, or `None` for anywhere outside the binary.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BoltAddress(Option<u64>);

impl fmt::Display for BoltAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(address) => write!(f, "{address:x}"),
            None => f.write_str("X:0"),
        }
    }
}

impl BranchProfile {
    /// Writes the profile of the program or library at `binary`, and returns how many taken branches it holds.
    /// Fails if that is not a file that was recorded, or if no branch is in it.
    pub(crate) fn export(&self, format: Export, binary: &Path, out: &mut dyn Write) -> Result<u64> {
        let (file, modules) = self.resolver.spaces.symbols.identify(binary)?;
        let linked =
            |location: Location| file.address_of(location.offset).filter(|_| modules.contains(&location.module));
        let traces = self.traces().map(|(trace, taken)| {
            let (from, to) = (linked(trace.from), linked(trace.to));
            let edge = Some(taken).filter(|_| trace.edge_in_focus() && from.or(to).is_some());
            Linked { from, to, block: to.zip(trace.block_end().and_then(linked)), edge, count: taken.count }
        });
        let traces: Vec<Linked> = traces.filter(|trace| trace.edge.is_some() || trace.block.is_some()).collect();
        if traces.is_empty() {
            return Err(Error::Usage(format!("none of the selected branches starts or ends in {}", binary.display())));
        }
        match format {
            Export::LlvmProfgen => write_profgen(&traces, &file, out),
            Export::Bolt | Export::BoltTraces => write_bolt(&traces, &file, format == Export::BoltTraces, out),
        }
        .map_err(Error::output)?;
        Ok(traces.iter().filter_map(|trace| trace.edge).map(|taken| taken.count).sum())
    }
}

fn write_bolt(traces: &[Linked], binary: &Binary, as_traces: bool, out: &mut dyn Write) -> io::Result<()> {
    let first_segment = binary.segments().first().filter(|_| binary.is_position_independent());
    let base = first_segment.map_or(0, |segment| segment.address);
    let at = |address: Option<u64>| BoltAddress(address.map(|address| address.wrapping_sub(base)));
    let function = |address: u64| binary.function_at(address).map(|(extent, _)| extent);
    let (mut edges, mut blocks, mut whole) = (BTreeMap::<_, Taken>::new(), BTreeMap::new(), BTreeMap::new());
    for trace in traces {
        let (from, to, mut edge) = (at(trace.from), at(trace.to), trace.edge);
        match (trace.block, &mut edge) {
            (Some((_, end)), Some(taken)) if as_traces => {
                // Only `B` has a field for mispredictions in every version, so the mispredictions get a `B` record of their own.
                *whole.entry((from, to, at(Some(end)))).or_insert(0) += std::mem::take(&mut taken.count);
            }
            (Some((start, end)), _) => {
                let kind = if trace.from.and_then(function) == function(start) { 'F' } else { 'f' };
                *blocks.entry((kind, to, at(Some(end)))).or_insert(0) += trace.count;
            }
            (None, _) => {}
        }
        if let Some(taken) = edge.filter(|taken| taken.count > 0 || taken.mispredicted > 0) {
            edges.entry((from, to)).or_default().add(taken);
        }
    }
    for ((from, to, end), count) in whole {
        writeln!(out, "T {from} {to} {end} {count}")?;
    }
    for ((from, to), taken) in edges {
        writeln!(out, "B {from} {to} {} {}", taken.count, taken.mispredicted)?;
    }
    blocks.iter().try_for_each(|((kind, start, end), count)| writeln!(out, "{kind} {start} {end} {count}"))
}

fn write_profgen(traces: &[Linked], binary: &Binary, out: &mut dyn Write) -> io::Result<()> {
    let code = binary.segments().iter().find(|segment| segment.executable);
    let base = code.map_or(0, |segment| segment.address - segment.address % PROFGEN_PAGE);
    let (mut blocks, mut edges) = (BTreeMap::new(), BTreeMap::new());
    for trace in traces {
        if let Some(block) = trace.block {
            *blocks.entry(block).or_insert(0) += trace.count;
        }
        // Calls from outside give a function its entry count; branches to the outside tell nothing.
        if let (Some(to), Some(taken)) = (trace.to, trace.edge) {
            *edges.entry((trace.from.unwrap_or(PROFGEN_EXTERNAL), to)).or_insert(0) += taken.count;
        }
    }
    for (pairs, joint) in [(blocks, "-"), (edges, "->")] {
        writeln!(out, "{}", pairs.len())?;
        for ((first, second), count) in pairs {
            writeln!(out, "{:x}{joint}{:x}:{count}", first.wrapping_sub(base), second.wrapping_sub(base))?;
        }
    }
    Ok(())
}
