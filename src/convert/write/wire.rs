//! Encodes the two packets that a trace has millions of: samples and counter values.
//!
//! prost writes a varint byte by byte, and measures each message before it writes it, which
//! was over a third of a conversion's time. A test holds these to the schema's own encoding.

/// One more in a counter packet, and Perfetto drops it whole.
pub(super) const MAX_VALUES: usize = 9;
/// With more, a sample's packet could reach 256 bytes.
pub(crate) const MAX_FOLLOWERS: usize = 16;
/// No packet reaches 256 bytes, so a byte can hold a place in one. The rest is for writing whole words at the last.
const ROOM: usize = 256 + CONTEXT_ROOM;
const CONTEXT_ROOM: usize = 32;
/// How far the output is lengthened at a time.
const GROWTH: usize = 2048;
const VARINT: u64 = 0;
const DOUBLE: u64 = 1;
const MESSAGE: u64 = 2;
const COUNTER_EVENT: u64 = 4;
/// Set in each byte of a varint but its last.
const MORE: u64 = 0x8080_8080_8080_8080;

#[derive(Debug, Clone, Copy)]
pub(super) enum Value {
    Whole(i64),
    Double(f64),
}

/// The fields of a `SamplePacket` that many samples share.
#[derive(Debug, Clone, Copy)]
pub(super) struct Context {
    pub sequence: u32,
    pub cpu: Option<u32>,
    pub pid: u32,
    pub tid: u32,
    /// 0 is unknown.
    pub mode: u32,
    pub has_period: bool,
}

/// A packet from its sequence to the last of the context's fields, and where the `PerfSample` begins in it.
#[derive(Clone, Copy, Default)]
pub(super) struct EncodedContext {
    bytes: [u8; CONTEXT_ROOM],
    length: u8,
    sample_start: u8,
    has_period: bool,
}

impl From<Context> for EncodedContext {
    fn from(Context { sequence, cpu, pid, tid, mode, has_period }: Context) -> Self {
        let mut bytes = [0; ROOM];
        let mut cursor = Cursor { bytes: &mut bytes, at: 0 };
        let sample_start = cursor.number(10, sequence.into()).begin_message(66);
        cursor.optional(1, cpu.map(u64::from));
        cursor.number(2, pid.into()).number(3, tid.into()).optional(5, (mode != 0).then_some(mode.into()));
        let length = cursor.at;
        EncodedContext { bytes: std::array::from_fn(|index| bytes[index]), length, sample_start, has_period }
    }
}

/// Appends packets to an output, which has spare bytes at its end until this is dropped.
pub(super) struct Packets<'a> {
    out: &'a mut Vec<u8>,
    end: usize,
    /// The upper bits of the latest time, which change four times a second, and their [`short_varint`].
    upper_time: u64,
    upper_varint: (u64, u8),
}

impl<'a> Packets<'a> {
    #[inline(always)]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Packets { end: out.len(), out, upper_time: 0, upper_varint: short_varint(0) }
    }

    /// Lets `append` add other packets.
    #[inline(always)]
    pub fn interrupt(&mut self, append: impl FnOnce(&mut Vec<u8>)) {
        self.out.truncate(self.end);
        append(self.out);
        self.end = self.out.len();
    }

    /// Appends a `SamplePacket`.
    #[inline(always)]
    pub fn sample(&mut self, time: u64, context: &EncodedContext, callstack: u64, period: u64, followers: &[u64]) {
        let mut packet = self.begin(time);
        packet.bytes[packet.at.into()..][..CONTEXT_ROOM].copy_from_slice(&context.bytes);
        let start = packet.at + context.sample_start;
        packet.at += context.length;
        packet.number(4, callstack).optional(6, context.has_period.then_some(period));
        for &amount in followers {
            packet.number(7, amount);
        }
        packet.end_message(start);
        packet.end_message(2);
        self.end += usize::from(packet.at);
    }

    /// Appends a `CounterPacket` of one to [`MAX_VALUES`] tracks' uuids, which are below 2^35, and values.
    #[inline(always)]
    pub fn counters(&mut self, time: u64, sequence: u32, mut points: impl Iterator<Item = (u64, Value)>) {
        let mut packet = self.begin(time);
        let start = packet.number(10, sequence.into()).begin_message(11);
        packet.number(9, COUNTER_EVENT);
        match points.next() {
            Some((uuid, Value::Whole(whole))) => packet.number(11, uuid).number(30, whole as u64),
            Some((uuid, Value::Double(double))) => packet.number(11, uuid).double(44, double),
            None => return,
        };
        for (uuid, value) in points {
            match value {
                Value::Whole(whole) => packet.number(31, uuid).number(12, whole as u64),
                Value::Double(double) => packet.number(45, uuid).double(46, double),
            };
        }
        packet.end_message(start);
        packet.end_message(2);
        self.end += usize::from(packet.at);
    }

    /// Opens a packet, whose message starts at its third byte, and writes its time.
    #[inline(always)]
    fn begin(&mut self, time: u64) -> Cursor<'_> {
        if self.out.len() - self.end < ROOM {
            grow(self.out);
        }
        if time >> 28 != self.upper_time {
            (self.upper_time, self.upper_varint) = (time >> 28, short_varint(time >> 28));
        }
        let bytes = self.out[self.end..].first_chunk_mut().expect("it was lengthened");
        let mut packet = Cursor { bytes, at: 0 };
        packet.begin_message(1);
        // The low 28 bits always take four bytes. For an early time that is more than needed, which protobuf allows.
        packet.put(8 << 3 | VARINT | (spread_28(time) | MORE >> 32) << 8, 5);
        let (word, length) = self.upper_varint;
        packet.put(word, length);
        packet
    }
}

impl Drop for Packets<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.out.truncate(self.end);
    }
}

#[inline(never)]
fn grow(out: &mut Vec<u8>) {
    out.extend_from_slice(&[0; GROWTH]);
}

/// Moves each seven bits of the low 28 into a byte of their own.
#[inline(always)]
fn spread_28(value: u64) -> u64 {
    let halves = value & 0x3fff | (value & 0xfff_c000) << 2;
    halves + (halves & 0x3f80_3f80)
}

/// The bytes of a value below 2^56, and their number.
#[inline(always)]
fn short_varint(value: u64) -> (u64, u8) {
    let word = if value >> 28 == 0 { spread_28(value) } else { spread_28(value) | spread_28(value >> 28) << 32 };
    let last = (word | 1).ilog2() / 8;
    const MORE_BEFORE: [u64; 8] =
        [0, MORE >> 56, MORE >> 48, MORE >> 40, MORE >> 32, MORE >> 24, MORE >> 16, MORE >> 8];
    (word | MORE_BEFORE[last as usize], last as u8 + 1)
}

/// Writes whole words, and advances only past the bytes that count.
struct Cursor<'a> {
    bytes: &'a mut [u8; ROOM],
    at: u8,
}

impl Cursor<'_> {
    #[inline(always)]
    fn put(&mut self, word: u64, length: u8) {
        self.bytes[self.at.into()..][..8].copy_from_slice(&word.to_le_bytes());
        self.at += length;
    }

    #[inline(always)]
    fn tag(&mut self, field: u64, kind: u64) {
        let (word, length) = short_varint(field << 3 | kind);
        self.put(word, length);
    }

    #[inline(always)]
    fn number(&mut self, field: u64, mut value: u64) -> &mut Self {
        self.tag(field, VARINT);
        if value < 0x80 {
            self.put(value, 1);
            return self;
        }
        if value >> 56 != 0 {
            self.put(spread_28(value) | spread_28(value >> 28) << 32 | MORE, 8);
            value >>= 56;
        }
        let (word, length) = short_varint(value);
        self.put(word, length);
        self
    }

    #[inline(always)]
    fn optional(&mut self, field: u64, value: Option<u64>) {
        if let Some(value) = value {
            self.number(field, value);
        }
    }

    #[inline(always)]
    fn double(&mut self, field: u64, value: f64) -> &mut Self {
        self.tag(field, DOUBLE);
        self.put(value.to_bits(), 8);
        self
    }

    /// Leaves a byte for the length, and gives where the message starts.
    #[inline(always)]
    fn begin_message(&mut self, field: u64) -> u8 {
        self.tag(field, MESSAGE);
        self.at += 1;
        self.at
    }

    #[inline(always)]
    fn end_message(&mut self, start: u8) {
        // Below 256, a length's low byte already has the bit that says another follows.
        self.bytes[usize::from(start - 1)] = self.at - start;
        if self.at - start >= 0x80 {
            self.bytes.copy_within(usize::from(start)..self.at.into(), usize::from(start) + 1);
            (self.bytes[usize::from(start)], self.at) = (1, self.at + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::super::perfetto::proto;
    use super::*;

    fn decoded<Packet: Message + Default>(bytes: &[u8]) -> Packet {
        let (tag, mut rest) = (bytes[0], &bytes[1..]);
        let packet = Packet::decode_length_delimited(&mut rest).unwrap();
        assert_eq!((tag, rest.len()), (0x0a, 0));
        packet
    }

    #[test]
    fn the_schema_reads_back_what_was_written() {
        let mut random = StdRng::seed_from_u64(1);
        for round in 0..3000 {
            let mut number =
                || if round % 10 == 0 { u64::MAX } else { random.random::<u64>() >> random.random_range(0..64) };
            let (time, sequence, present) = (number(), number() as u32, round % 3 != 1);
            let ([cpu, pid, tid], mode) = ([(); 3].map(|()| number() as u32), 1 + round as u32 % 5);
            let (cpu, mode, period, callstack) =
                (present.then_some(cpu), present.then_some(mode), present.then_some(number()), number());
            let follower_counts: Vec<u64> = (0..round % (MAX_FOLLOWERS + 1)).map(|_| number()).collect();
            let mut bytes = Vec::new();
            let context = Context { sequence, cpu, pid, tid, mode: mode.unwrap_or(0), has_period: present };
            Packets::new(&mut bytes).sample(time, &context.into(), callstack, period.unwrap_or(7), &follower_counts);
            let perf_sample = proto::PerfSample {
                cpu,
                pid,
                tid,
                callstack_iid: callstack,
                cpu_mode: mode,
                timebase_count: period,
                follower_counts,
            };
            assert_eq!(
                decoded::<proto::SamplePacket>(&bytes),
                proto::SamplePacket { timestamp: time, trusted_packet_sequence_id: sequence, perf_sample }
            );

            let (mut points, mut want) = (Vec::new(), proto::CounterEvent { r#type: 4, ..Default::default() });
            for index in 0..=round % 9 {
                let (uuid, whole, is_whole) = (number() >> 29, number() as i64, number() % 2 == 1);
                points.push((uuid, if is_whole { Value::Whole(whole) } else { Value::Double(whole as f64 / 3.0) }));
                match (index, is_whole) {
                    (0, true) => (want.track_uuid, want.counter_value) = (uuid, Some(whole)),
                    (0, false) => (want.track_uuid, want.double_counter_value) = (uuid, Some(whole as f64 / 3.0)),
                    (_, true) => {
                        want.extra_counter_track_uuids.push(uuid);
                        want.extra_counter_values.push(whole);
                    }
                    (_, false) => {
                        want.extra_double_counter_track_uuids.push(uuid);
                        want.extra_double_counter_values.push(whole as f64 / 3.0);
                    }
                }
            }
            bytes.clear();
            Packets::new(&mut bytes).counters(time, sequence, points.into_iter());
            assert_eq!(
                decoded::<proto::CounterPacket>(&bytes),
                proto::CounterPacket { timestamp: time, trusted_packet_sequence_id: sequence, track_event: want }
            );
        }
    }
}
