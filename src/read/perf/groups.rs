//! Finds which attrs were opened as one group of counters.

use std::ops::Range;

use super::attr::{Attr, read_format};

/// Intel's `slots` and `mem-loads-aux` must lead their groups, but the second member takes the samples.
const SILENT_LEADERS: [u64; 2] = [0x400, 0x8203];

/// The groups that the attrs from `first` on make up, in order. A lone attr is a group too.
///
/// `stated` holds those that the header lists. Recordings without that list show only the groups that are read together.
pub fn find(attrs: &[Attr], first: usize, stated: &[Range<usize>]) -> Vec<Range<usize>> {
    let is_read = |attr: &Attr| attr.read_format & read_format::GROUP != 0;
    let is_silent_leader = |attr: &Attr| {
        is_read(attr) && !attr.is_software() && !attr.takes_samples() && SILENT_LEADERS.contains(&attr.code.config)
    };
    let mut groups = Vec::new();
    let mut start = first;
    while start < attrs.len() {
        let listed = stated.binary_search_by_key(&start, |group| group.start).map(|position| stated[position].end);
        let end = listed.unwrap_or_else(|_| {
            let members = start + 1 + usize::from(is_silent_leader(&attrs[start]));
            let is_member = |attr: &&Attr| is_read(attr) && !attr.takes_samples() && !is_silent_leader(attr);
            members + attrs.iter().skip(members).take_while(is_member).count()
        });
        let end = end.clamp(start + 1, attrs.len());
        groups.push(start..end);
        start = end;
    }
    groups
}

/// Whether a kernel stops a whole group when it throttles one member, and tells only of the leader. Linux 6.16 began to.
pub fn throttles_whole_groups(kernel_release: Option<&str>) -> bool {
    let mut numbers = kernel_release.unwrap_or_default().split(['.', '-']).map_while(|number| number.parse().ok());
    numbers.next().zip(numbers.next()).is_none_or(|version: (u32, u32)| version >= (6, 16))
}
