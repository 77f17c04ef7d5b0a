//! Lets recordings that are read at the same time share the DWARF of their common files, such as the C library's.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::inlined::Inlined;
use super::snapshot::Identity;
use super::split::SplitPlaces;

/// A file's DWARF, once someone has asked for it. It holds `None` if the file has none.
pub(super) type LazyDwarf = OnceLock<Option<Inlined>>;

/// All that a file's DWARF is read from: the file, its supplement, and the places of its split units.
pub(super) type Sources = (Identity, Option<Identity>, SplitPlaces);

static IN_USE: Mutex<Vec<(Sources, Weak<LazyDwarf>)>> = Mutex::new(Vec::new());

pub(super) fn dwarf_of(sources: Sources) -> Arc<LazyDwarf> {
    let mut in_use = IN_USE.lock().expect("nothing panics under this lock");
    in_use.retain(|(_, dwarf)| dwarf.strong_count() > 0);
    in_use.iter().find(|(known, _)| *known == sources).and_then(|(_, dwarf)| dwarf.upgrade()).unwrap_or_else(|| {
        let dwarf = Arc::default();
        in_use.push((sources, Arc::downgrade(&dwarf)));
        dwarf
    })
}
