//! Encodes the two packets that a trace has millions of: samples and counter values.
//!
//! prost writes a varint byte by byte, and measures each message before it writes it, which
//! was over a third of a conversion's time. A test holds these to the schema's own encoding.

/// The longest counter packet has nine values: 8 times 23 bytes, and 50 for the rest.
const COUNTER_ROOM: usize = 256;
const SAMPLE_ROOM: usize = 80;
const RECENT_CONTEXTS: usize = 256;
const VARINT: u64 = 0;
const DOUBLE: u64 = 1;
const MESSAGE: u64 = 2;
const COUNTER_EVENT: u64 = 4;

#[derive(Debug, Clone, Copy)]
pub(super) enum Value {
    Whole(i64),
    Double(f64),
}

/// The fields of a `SamplePacket` that many samples share.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Context {
    pub sequence: u32,
    pub cpu: Option<u32>,
    pub pid: u32,
    pub tid: u32,
    /// 0 is unknown.
    pub mode: u32,
}

/// Encodes samples, and remembers the encoding of recent contexts.
pub(super) struct SampleEncoder(Box<[Encoded; RECENT_CONTEXTS]>);

/// A packet from its sequence to the last of the context's fields, and where the `PerfSample` begins in it.
#[derive(Clone, Copy, Default)]
struct Encoded {
    context: Option<Context>,
    bytes: [u8; 32],
    length: u8,
    sample_start: u8,
}

impl SampleEncoder {
    pub fn new() -> Self {
        SampleEncoder(Box::new([Encoded::default(); RECENT_CONTEXTS]))
    }

    /// Appends a `SamplePacket`.
    #[inline(always)]
    pub fn encode(&mut self, time: u64, context: Context, callstack: u64, period: Option<u64>, out: &mut Vec<u8>) {
        let slot = context.cpu.unwrap_or(context.tid).wrapping_add(context.sequence << 5) << 1 | context.mode & 1;
        let encoded = &mut self.0[slot as usize % RECENT_CONTEXTS];
        if encoded.context != Some(context) {
            *encoded = Encoded::of(context);
        }
        packet::<SAMPLE_ROOM>(
            time,
            out,
            #[inline(always)]
            |packet| {
                packet.bytes[packet.at..][..32].copy_from_slice(&encoded.bytes);
                let start = packet.at + usize::from(encoded.sample_start);
                packet.at += usize::from(encoded.length);
                packet.number(4, callstack).optional(6, period);
                packet.end_message(start);
            },
        );
    }
}

impl Encoded {
    #[inline(never)]
    fn of(context: Context) -> Self {
        let mut bytes = [0; 40];
        let mut cursor = Cursor { bytes: &mut bytes, at: 0 };
        let start = cursor.number(10, context.sequence.into()).begin_message(66);
        cursor.optional(1, context.cpu.map(u64::from));
        cursor
            .number(2, context.pid.into())
            .number(3, context.tid.into())
            .optional(5, (context.mode != 0).then_some(context.mode.into()));
        let length = cursor.at as u8;
        Encoded {
            context: Some(context),
            bytes: std::array::from_fn(|index| bytes[index]),
            length,
            sample_start: start as u8,
        }
    }
}

/// Appends a `CounterPacket` of one to nine tracks' uuids and values.
#[inline]
pub(super) fn counters(time: u64, sequence: u32, points: &[(u64, Value)], out: &mut Vec<u8>) {
    packet::<COUNTER_ROOM>(time, out, |event| {
        let start = event.number(10, sequence.into()).begin_message(11);
        event.number(9, COUNTER_EVENT);
        for (index, &(uuid, value)) in points.iter().enumerate() {
            match (index, value) {
                (0, Value::Whole(whole)) => event.number(11, uuid).number(30, whole as u64),
                (0, Value::Double(double)) => event.number(11, uuid).double(44, double),
                (_, Value::Whole(whole)) => event.number(31, uuid).number(12, whole as u64),
                (_, Value::Double(double)) => event.number(45, uuid).double(46, double),
            };
        }
        event.end_message(start);
    });
}

#[inline(always)]
fn packet<const ROOM: usize>(time: u64, out: &mut Vec<u8>, rest: impl FnOnce(&mut Cursor<'_>)) {
    let before = out.len();
    out.extend_from_slice(&[0; ROOM]);
    let mut packet = Cursor { bytes: &mut out[before..][..ROOM], at: 0 };
    let start = packet.begin_message(1);
    rest(packet.number(8, time));
    packet.end_message(start);
    let length = packet.at;
    out.truncate(before + length);
}

/// Writes whole words, and advances only past the bytes that count.
struct Cursor<'a> {
    bytes: &'a mut [u8],
    at: usize,
}

impl Cursor<'_> {
    #[inline(always)]
    fn put(&mut self, word: u64, length: usize) {
        self.bytes[self.at..self.at + 8].copy_from_slice(&word.to_le_bytes());
        self.at += length;
    }

    #[inline(always)]
    fn varint(&mut self, value: u64) {
        const MORE: u64 = 0x8080_8080_8080_8080;
        // Moves each seven bits of the low 56 into a byte of their own.
        let spread = |value: u64| {
            let halves = value & 0xfff_ffff | (value & 0xff_ffff_f000_0000) << 4;
            let quarters = halves & 0x3fff_0000_3fff | (halves & 0x0fff_c000_0fff_c000) << 2;
            quarters & 0x007f_007f_007f_007f | (quarters & 0x3f80_3f80_3f80_3f80) << 1
        };
        if value < 0x80 {
            return self.put(value, 1);
        }
        let mut rest = value;
        if value >> 56 != 0 {
            self.put(spread(value) | MORE, 8);
            rest >>= 56;
        }
        let word = spread(rest);
        let more = (word | 1).ilog2() / 8;
        self.put(word | MORE & ((1 << (8 * more)) - 1), more as usize + 1);
    }

    #[inline(always)]
    fn number(&mut self, field: u64, value: u64) -> &mut Self {
        self.varint(field << 3 | VARINT);
        self.varint(value);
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
        self.varint(field << 3 | DOUBLE);
        self.put(value.to_bits(), 8);
        self
    }

    /// Leaves a byte for the length, and gives where the message starts.
    #[inline(always)]
    fn begin_message(&mut self, field: u64) -> usize {
        self.varint(field << 3 | MESSAGE);
        self.at += 1;
        self.at
    }

    #[inline(always)]
    fn end_message(&mut self, start: usize) {
        let length = self.at - start;
        // Below 256, a length's low byte already has the bit that says another follows.
        self.bytes[start - 1] = length as u8;
        if length >= 0x80 {
            self.bytes.copy_within(start..self.at, start + 1);
            (self.bytes[start], self.at) = (1, self.at + 1);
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
        let mut encoder = SampleEncoder::new();
        for round in 0..3000 {
            let mut number =
                || if round % 10 == 0 { u64::MAX } else { random.random::<u64>() >> random.random_range(0..64) };
            let (time, sequence, present) = (number(), number() as u32, round % 3 != 1);
            let ([cpu, pid, tid], mode) = ([(); 3].map(|()| number() as u32), 1 + round as u32 % 5);
            let (cpu, mode, period, callstack) =
                (present.then_some(cpu), present.then_some(mode), present.then_some(number()), number());
            let mut bytes = Vec::new();
            let context = Context { sequence, cpu, pid, tid, mode: mode.unwrap_or(0) };
            encoder.encode(0, context, 1, None, &mut Vec::new());
            encoder.encode(time, context, callstack, period, &mut bytes);
            let perf_sample =
                proto::PerfSample { cpu, pid, tid, callstack_iid: callstack, cpu_mode: mode, timebase_count: period };
            assert_eq!(
                decoded::<proto::SamplePacket>(&bytes),
                proto::SamplePacket { timestamp: time, trusted_packet_sequence_id: sequence, perf_sample }
            );

            let (mut points, mut want) = (Vec::new(), proto::CounterEvent { r#type: 4, ..Default::default() });
            for index in 0..=round % 9 {
                let (uuid, whole, is_whole) = (number(), number() as i64, number() % 2 == 1);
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
            counters(time, sequence, &points, &mut bytes);
            assert_eq!(
                decoded::<proto::CounterPacket>(&bytes),
                proto::CounterPacket { timestamp: time, trusted_packet_sequence_id: sequence, track_event: want }
            );
        }
    }
}
