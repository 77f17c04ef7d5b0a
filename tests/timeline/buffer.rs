//! Builds one CPU's Fuchsia cpuperf buffer, record by record.

pub const X86_64: u16 = 1;

#[derive(Debug, Clone)]
pub struct Buffer {
    pub arch: u16,
    pub is_full: bool,
    pub ticks_per_second: u64,
    pub records: Vec<u8>,
}

impl Buffer {
    pub fn new(ticks_per_second: u64) -> Self {
        Buffer { arch: X86_64, is_full: false, ticks_per_second, records: Vec::new() }
    }

    pub fn time(&mut self, ticks: u64) -> &mut Self {
        self.record(1, 0, &[ticks])
    }

    pub fn count(&mut self, event: u16, count: u64) -> &mut Self {
        self.record(3, event, &[count])
    }

    pub fn value(&mut self, event: u16, value: u64) -> &mut Self {
        self.record(4, event, &[value])
    }

    pub fn pc(&mut self, event: u16, aspace: u64, pc: u64) -> &mut Self {
        self.record(5, event, &[aspace, pc])
    }

    /// Each entry is from, to and info, and the newest comes first.
    pub fn last_branch(&mut self, event: u16, aspace: u64, entries: &[[u64; 3]]) -> &mut Self {
        self.record(6, event, &[]).records.extend((entries.len() as u32).to_le_bytes());
        self.words(&[aspace]).words(entries.as_flattened())
    }

    pub fn record(&mut self, kind: u8, event: u16, payload: &[u64]) -> &mut Self {
        self.records.extend([kind, 0]);
        self.records.extend(event.to_le_bytes());
        self.words(payload)
    }

    fn words(&mut self, words: &[u64]) -> &mut Self {
        self.records.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        self
    }

    /// The header and the records.
    pub fn bytes(&self) -> Vec<u8> {
        let capture_end = 24 + self.records.len() as u64;
        [
            &0u16.to_le_bytes()[..],
            &self.arch.to_le_bytes(),
            &u32::from(self.is_full).to_le_bytes(),
            &self.ticks_per_second.to_le_bytes(),
            &capture_end.to_le_bytes(),
            &self.records,
        ]
        .concat()
    }
}
