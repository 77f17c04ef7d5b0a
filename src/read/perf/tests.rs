//! The layouts here follow `include/uapi/linux/perf_event.h`.

use super::attr::{Attr, Attrs, field, read_format};
use super::catalog::Catalog;
use super::gaps::Gaps;
use super::sample;
use super::{features, groups, header};
use crate::read::feed::Feed;
use crate::read::fields::Order;
use crate::record::{BranchKind, EventId, Gap, Origin, Record, Task};

const SAMPLE_ID_ALL: u64 = 1 << 18;
const USE_CLOCKID: u64 = 1 << 25;

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A hardware event's attr, with the words at these byte offsets set.
fn attr(words: &[(usize, u64)]) -> Attr {
    let mut all = [0; 16];
    words.iter().for_each(|(offset, word)| all[offset / 8] = *word);
    Attr::parse(&bytes(&all), Order::Little).unwrap()
}

#[test]
fn the_magic_number_gives_the_byte_order() {
    let orders = [&b"PERFILE2"[..], b"2ELIFREP", b"PERFFILE", b"PERF"].map(header::byte_order);
    assert_eq!(orders, [Some(Order::Little), Some(Order::Big), None, None]);
}

#[test]
fn a_big_endian_attr_has_its_flags_at_the_top_of_their_word() {
    let mut big = [0; 64];
    big[3] = 4;
    big[8..16].copy_from_slice(&0x20c4u64.to_be_bytes());
    // `inherit` is the second bit of the field, and `exclude_kernel` the sixth.
    big[40] = 0b0100_0100;
    let attr = Attr::parse(&big, Order::Big).unwrap();
    assert_eq!((attr.code.kind, attr.code.config), (4, 0x20c4));
    assert_eq!((attr.inherit, attr.code.exclude_user, attr.code.exclude_kernel), (true, false, true));
    assert!(Attr::parse(&big[..63], Order::Big).is_none());
}

#[test]
fn the_clock_counts_only_with_its_flag() {
    let monotonic = (88, 1 << 32);
    assert_eq!([attr(&[monotonic]).clock_id, attr(&[monotonic, (40, USE_CLOCKID)]).clock_id], [None, Some(1)]);
}

#[test]
fn the_identifier_comes_first_though_its_bit_is_high() {
    let head = attr(&[(24, field::IDENTIFIER | field::IP | field::TIME | field::ID | field::PERIOD)]).head;
    assert_eq!((head.pc, head.time, head.period, head.words), (1, 2, 4, 5));
}

#[test]
fn a_group_has_its_times_before_its_values_and_a_lone_counter_after() {
    let format = read_format::ENABLED | read_format::RUNNING | read_format::ID;
    for (case, format, sample, first_value_and_id) in [
        ("lone", format, &[0xa, 500, 90, 80, 7, 0xe][..], [500, 7]),
        ("group", format | read_format::GROUP, &[0xa, 2, 90, 80, 500, 7, 600, 8, 0xe], [500, 7]),
        ("with losses", format | read_format::GROUP | read_format::LOST, &[0xa, 1, 90, 80, 500, 7, 0, 0xe], [500, 7]),
    ] {
        let layout = attr(&[(24, field::IP | field::READ), (32, format)]).read;
        assert_eq!(
            ([sample[layout.value], sample[layout.id]], sample[layout.times]),
            (first_value_and_id, 90),
            "{case}"
        );
        assert_eq!(layout.rest(Order::Little.fields(&bytes(sample))).unwrap().u64(), Some(0xe), "{case}");
    }
}

#[test]
fn a_trailer_gives_the_origin_and_time_zero_is_no_time() {
    let attr = attr(&[(24, field::TID | field::TIME | field::ID | field::CPU), (40, SAMPLE_ID_ALL)]);
    for (time, want) in [(1234, Some(1234)), (0, None)] {
        let record = bytes(&[0xb0d1, 11 << 32 | 10, time, 99, 3]);
        let (own, origin) = attr.split_trailer(Order::Little.fields(&record)).unwrap();
        assert_eq!(own.rest(), bytes(&[0xb0d1]));
        assert_eq!(origin, Origin { time: want, cpu: Some(3), task: Some(Task { pid: 10, tid: 11 }), group: None });
    }
    assert!(attr.split_trailer(Order::Little.fields(&[0; 24])).is_none());
}

#[test]
fn ids_that_share_their_low_bits_find_their_own_attrs() {
    let mut attrs = Attrs::default();
    for id in [5, 5 + (1 << 20)] {
        attrs.add(attr(&[(24, field::IDENTIFIER)]), &bytes(&[id]), Order::Little).unwrap();
    }
    assert_eq!([5, 5 + (1 << 20), 6].map(|id| attrs.with_id(id)), [Some(0), Some(1), None]);
}

#[test]
fn a_length_that_exceeds_its_sample_gives_nothing() {
    let attr = attr(&[(24, field::CALLCHAIN | field::BRANCH_STACK)]);
    for length in [3, u64::MAX / 3 + 1, u64::MAX] {
        let sample = bytes(&[length, 1, 2]);
        assert!(sample::call_chain(&attr, &mut Order::Little.fields(&sample)).is_none());
        assert!(sample::branch_words(&attr, &mut Order::Little.fields(&sample)).is_none());
    }
}

#[test]
fn the_branch_filter_says_what_a_branch_stack_holds() {
    let (user, any, any_call, call_stack) = (1, 1 << 3, 1 << 4, 1 << 11);
    let kinds =
        [user | any, user | any_call, user | call_stack].map(|filter| sample::branch_kind(&attr(&[(72, filter)])));
    assert_eq!(kinds, [BranchKind::All, BranchKind::Filtered, BranchKind::CallStack]);
}

#[test]
fn groups_show_by_their_silent_members() {
    let (read, period) = ((32, read_format::GROUP), (16, 1000));
    let (leader, member, slots) = (attr(&[read, period]), attr(&[read]), attr(&[read, (0, 4), (8, 0x400)]));
    let attrs = [&leader, &member, &member, &attr(&[period]), &slots, &leader, &member].map(Attr::clone);
    assert_eq!(groups::find(&attrs, 0, &[]), [0..3, 3..4, 4..7]);
    assert_eq!(groups::find(&attrs, 0, &[0..2, 2..4]), [0..2, 2..4, 4..7]);
}

#[test]
fn losses_that_perf_repeats_at_its_exit_count_once() {
    let mut gaps_sent = Vec::new();
    let mut sink = |record: Record<'_>| {
        if let Record::Gap(_, gap) = record {
            gaps_sent.push(gap);
        }
        Ok(())
    };
    let (feed, mut gaps) = (&mut Feed::new(&mut sink), Gaps::default());
    let at = |time| Origin { time: Some(time), ..Origin::default() };
    gaps.lost(&at(10), 7, feed).unwrap();
    gaps.throttle(1, at(20), vec![EventId(0)], feed).unwrap();
    gaps.unthrottle(2, &at(25), feed).unwrap();
    gaps.unthrottle(1, &at(30), feed).unwrap();
    gaps.lost_samples(&Origin::default(), 9, feed).unwrap();
    gaps.finish(&Catalog::default(), feed).unwrap();
    assert_eq!(gaps_sent, [Gap::Overflow(7), Gap::Throttle { event: EventId(0), since: 20 }, Gap::Dropped(2)]);
}

#[test]
fn the_losses_that_simpleperf_states_count_once() {
    let meta = b"record_stat\0sample_record_count=90,kernelspace_lost_records=5,userspace_lost_samples=30\0";
    let (mut catalog, mut lost) = (Catalog::default(), Vec::new());
    features::read(129, Order::Little.fields(meta), &mut catalog).unwrap();
    let mut sink = |record: Record<'_>| {
        lost.extend(if let Record::Gap(_, gap) = record { Some(gap) } else { None });
        Ok(())
    };
    let (feed, mut gaps) = (&mut Feed::new(&mut sink), Gaps::default());
    gaps.lost(&Origin::default(), 5, feed).unwrap();
    gaps.finish(&catalog, feed).unwrap();
    assert_eq!(lost, [Gap::Overflow(5), Gap::Dropped(30)]);
}
