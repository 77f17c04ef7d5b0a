//! The pieces of text that a JSON trace has millions of.

use super::MADE_UP_PID;
use crate::record::Nanos;

const SECOND: Nanos = 1_000_000_000;
/// An opening has 22 bytes before its time, which has up to 21.
const ROOM: usize = 48;

/// The digits of each number below 1,000, and a decimal point.
static TRIPLES: [[u8; 4]; 1000] = {
    let (mut triples, mut number) = ([*b"000."; 1000], 0);
    while number < 1000 {
        triples[number] =
            [b'0' + (number / 100) as u8, b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8, b'.'];
        number += 1;
    }
    triples
};

/// A string's content, without its quotes.
pub(super) fn escaped(text: &str) -> Vec<u8> {
    let quoted = serde_json::Value::from(text).to_string();
    quoted.as_bytes()[1..quoted.len() - 1].into()
}

#[inline]
pub(super) fn number(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub(super) fn microseconds(nanos: Nanos, out: &mut Vec<u8>) {
    number(nanos / 1000, out);
    out.push(b'.');
    out.extend_from_slice(&TRIPLES[(nanos % 1000) as usize][..3]);
}

/// Opens events, up to the end of their time. All but its last nine digits change only once a second.
pub(super) struct Opening {
    second: u64,
    text: [u8; ROOM],
    length: u8,
}

impl Default for Opening {
    fn default() -> Self {
        Opening { second: u64::MAX, text: [0; ROOM], length: 0 }
    }
}

impl Opening {
    #[inline(always)]
    pub fn append(&mut self, time: Nanos, out: &mut Vec<u8>) {
        let (second, nanos) = (time / SECOND, (time % SECOND) as u32);
        if second != self.second {
            self.start_second(second);
        }
        if second == 0 {
            // A number must not begin with zeros.
            out.extend_from_slice(&self.text[..usize::from(self.length) - 1]);
            return microseconds(time, out);
        }
        let end = out.len() + usize::from(self.length);
        out.extend_from_slice(&self.text);
        let digits = &mut out[end..][..11];
        for (at, triple) in [(0, nanos / 1_000_000), (3, nanos / 1000 % 1000), (7, nanos % 1000)] {
            digits[at..at + 4].copy_from_slice(&TRIPLES[triple as usize]);
        }
        out.truncate(end + 10);
    }

    #[inline(never)]
    fn start_second(&mut self, second: u64) {
        const LEAD: &[u8] = b",\n{\"pid\":5000000,\"ts\":";
        const _: () = assert!(MADE_UP_PID == 5_000_000, "the lead spells it out");
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(second).as_bytes();
        self.text[..LEAD.len()].copy_from_slice(LEAD);
        self.text[LEAD.len()..][..digits.len()].copy_from_slice(digits);
        (self.second, self.length) = (second, (LEAD.len() + digits.len()) as u8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opening_ends_in_exact_microseconds() {
        let mut opening = Opening::default();
        for time in [0, 7, 999_999_999, SECOND, SECOND + 1001, 12_034_056_078, 12_999_999_999, 1500, u64::MAX] {
            let mut out = Vec::new();
            opening.append(time, &mut out);
            let want = format!(",\n{{\"pid\":5000000,\"ts\":{}.{:03}", time / 1000, time % 1000);
            assert_eq!(String::from_utf8(out).unwrap(), want);
        }
    }
}
