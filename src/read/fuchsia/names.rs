//! Fuchsia's event ids and their names.

use crate::read::IdRevision;
use crate::record::EventKind;

const TABLE: &str = include_str!("events.txt");
pub const ARM64: u16 = 2;
const GROUPS: [&str; 4] = ["arch", "fixed", "model", "misc"];
/// Goldmont's events start here, and came after the change of revision.
const FIRST_GOLDMONT_EVENT: u16 = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ListedEvent {
    pub group: &'static str,
    pub name: &'static str,
    pub kind: EventKind,
    pub unit: Option<&'static str>,
}

impl IdRevision {
    fn event_bits(self) -> u32 {
        if self == IdRevision::SixTen { 10 } else { 11 }
    }

    pub(super) fn group_of(self, id: u16) -> Option<&'static str> {
        GROUPS.get(usize::from(id >> self.event_bits()).checked_sub(1)?).copied()
    }
}

pub fn look_up(arch: u16, revision: IdRevision, id: u16) -> Option<ListedEvent> {
    let (group, number) = (revision.group_of(id)?, id & ((1 << revision.event_bits()) - 1));
    if revision == IdRevision::SixTen && number >= FIRST_GOLDMONT_EVENT {
        return None;
    }
    let key = format!("{} {group} {number} ", if arch == ARM64 { "arm64" } else { "x64" });
    let mut words = TABLE.lines().find_map(|line| line.strip_prefix(&key))?.split(' ');
    let (name, kind) = (words.next()?, if words.next() == Some("value") { EventKind::Value } else { EventKind::Count });
    Some(ListedEvent { group, name, kind, unit: words.next() })
}
