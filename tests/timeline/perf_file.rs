//! Builds perf.data files and streams, for what no recording at hand covers.

pub const CALLCHAIN: u64 = 1 << 5;
pub const BRANCH_STACK: u64 = 1 << 11;
pub const READ: u64 = 1 << 4;
pub const WEIGHT: u64 = 1 << 14;
pub const WEIGHT_STRUCT: u64 = 1 << 24;
/// IDENTIFIER, IP, TID, TIME, CPU and PERIOD, which every sample here has.
const HEAD: u64 = 1 << 16 | 1 << 8 | 1 << 7 | 0b111;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const ATTR_SIZE: u64 = 96;
const USER: u16 = 2;
pub const PID: u64 = 100;
pub const PC: u64 = 0x1000;

/// A hardware event. The first is cycles, with id 1, and the second instructions, with id 2.
#[derive(Debug, Clone, Copy, Default)]
pub struct Attr {
    /// The sample's fields after its head.
    pub fields: u64,
    pub period: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    /// Bits of the word that has `sample_id_all`.
    pub flags: u64,
}

pub const PLAIN: Attr = Attr { fields: 0, period: 1000, read_format: 0, branch_sample_type: 0, flags: 0 };

#[derive(Debug, Clone)]
pub struct PerfFile {
    attrs: Vec<Attr>,
    records: Vec<u8>,
    /// Where the following records are made.
    pub cpu: u64,
    pub tid: u64,
}

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn padded(text: &[u8]) -> Vec<u8> {
    [text, &vec![0; 8 - text.len() % 8]].concat()
}

fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &(8 + body.len() as u16).to_le_bytes(), body].concat()
}

impl PerfFile {
    pub fn new(attrs: &[Attr]) -> Self {
        PerfFile { attrs: attrs.into(), records: Vec::new(), cpu: 0, tid: PID }
    }

    pub fn record(&mut self, kind: u32, misc: u16, body: &[u8]) -> &mut Self {
        self.records.extend(record(kind, misc, body));
        self
    }

    pub fn sample(&mut self, id: u64, time: u64, period: u64, rest: &[u64]) -> &mut Self {
        self.record(9, USER, &[words(&[id, PC, self.tid << 32 | PID, time, self.cpu, period]), words(rest)].concat())
    }

    /// A kernel record other than a sample.
    pub fn side_band(&mut self, kind: u32, misc: u16, time: u64, body: &[u8]) -> &mut Self {
        self.record(kind, misc, &[body, &words(&[self.tid << 32 | PID, time, self.cpu, 1])].concat())
    }

    pub fn end_round(&mut self) -> &mut Self {
        self.record(68, 0, &[])
    }

    pub fn name_thread(&mut self, name: &[u8]) -> &mut Self {
        self.side_band(3, 0, 0, &[words(&[self.tid << 32 | PID]), padded(name)].concat())
    }

    /// Maps a file over the first megabyte.
    pub fn map(&mut self, path: &[u8]) -> &mut Self {
        self.side_band(1, USER, 0, &[words(&[PID << 32 | PID, 0, 1 << 20, 0]), padded(path)].concat())
    }

    pub fn name_event(&mut self, id: u64, name: &[u8]) -> &mut Self {
        self.record(78, 0, &[words(&[2, id]), padded(name)].concat())
    }

    /// Puts the records so far into one zstd stream, cut into compressed records of `size` bytes.
    pub fn compress(&mut self, size: usize) -> &mut Self {
        let packed = zstd::encode_all(&self.records[..], 1).unwrap();
        self.records = packed.chunks(size).flat_map(|piece| record(81, 0, piece)).collect();
        self
    }

    fn attr(&self, index: usize) -> Vec<u8> {
        let Attr { fields, period, read_format, branch_sample_type, flags } = self.attrs[index];
        let config = index as u64;
        words(&[
            ATTR_SIZE << 32,
            config,
            period,
            HEAD | fields,
            read_format,
            SAMPLE_ID_ALL | flags,
            0,
            0,
            0,
            branch_sample_type,
            0,
            0,
        ])
    }

    pub fn file(&self) -> Vec<u8> {
        let (number, entry) = (self.attrs.len() as u64, ATTR_SIZE + 16);
        let attrs_at = 104 + 8 * number;
        let sections = [104, entry, attrs_at, number * entry, attrs_at + number * entry, self.records.len() as u64];
        let ids: Vec<u64> = (1..=number).collect();
        let attrs =
            (0..self.attrs.len()).flat_map(|index| [self.attr(index), words(&[104 + 8 * index as u64, 8])].concat());
        [b"PERFILE2".into(), words(&sections), vec![0; 48], words(&ids), attrs.collect(), self.records.clone()].concat()
    }

    pub fn stream(&self) -> Vec<u8> {
        let attrs = (0..self.attrs.len())
            .flat_map(|index| record(64, 0, &[self.attr(index), words(&[index as u64 + 1])].concat()));
        [b"PERFILE2".into(), words(&[16]), attrs.collect(), self.records.clone()].concat()
    }
}
