//! Addresses as text, since numbers above 2^53 do not survive in viewers.

use std::io::Write;

use crate::record::Branch;

/// So many branches get their digits in one call.
const AT_ONCE: usize = 32;
/// A line has up to 48 bytes with its break, and its parts are copied whole and then cut.
const ROOM: usize = 64;

pub(super) fn address(address: u64, out: &mut Vec<u8>) {
    write!(out, "{address:#x}").expect("a Vec takes any text");
}

/// Appends a line per branch, as `perf script` spells them: `0x401145/0x401132/M/3`.
pub(super) fn branch_lines<const BREAK: usize>(entries: &[Branch], line_break: &[u8; BREAK], out: &mut Vec<u8>) {
    let unused_digits = |address: u64| (address | 1).leading_zeros() as usize / 4;
    let (mut bytes, mut digits) = ([[[0; 8]; 2]; AT_ONCE], [[[0; 16]; 2]; AT_ONCE]);
    for some in entries.chunks(AT_ONCE) {
        for (bytes, branch) in bytes.iter_mut().zip(some) {
            *bytes = [branch.from, branch.to].map(|address| (address << (4 * unused_digits(address))).to_be_bytes());
        }
        let (bytes, text) = (bytes[..some.len()].as_flattened(), digits[..some.len()].as_flattened_mut());
        hex::encode_to_slice(bytes.as_flattened(), text.as_flattened_mut()).expect("a byte has two digits");
        let mut end = out.len();
        out.resize(end + some.len() * ROOM, 0);
        for ([from, to], branch) in digits.iter().zip(some) {
            let (line, mut at) = (&mut out[end..][..ROOM], 0);
            let mut put = |text: &[u8], unused: usize| {
                line[at..at + text.len()].copy_from_slice(text);
                at += text.len() - unused;
            };
            put(b"0x", 0);
            put(from, unused_digits(branch.from));
            put(b"/0x", 0);
            put(to, unused_digits(branch.to));
            put(&[b'/', branch.prediction_letter() as u8], 0);
            if let Some(letter) = branch.untaken_letter() {
                put(&[letter as u8], 0);
            }
            put(b"/", 0);
            match branch.cycles {
                cycles @ ..10 => put(&[b'0' + cycles as u8], 0),
                cycles => put(itoa::Buffer::new().format(cycles).as_bytes(), 0),
            }
            put(line_break, 0);
            end += at;
        }
        out.truncate(end);
    }
    if !entries.is_empty() {
        out.truncate(out.len() - BREAK);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_those_of_the_standard_formatter_at_every_length() {
        let branch = |index: u32| Branch {
            from: u64::MAX.unbounded_shr(index),
            to: 0x8000_0000_0000_0000u64.unbounded_shr(index / 2),
            cycles: u16::MAX >> (index % 16),
            mispredicted: [None, Some(true), Some(false)][index as usize % 3],
            not_taken: index.is_multiple_of(5),
            ..Branch::default()
        };
        for number in [0, 1, 32, 70] {
            let (entries, mut out): (Vec<_>, _) = ((0..number).map(branch).collect(), b"=".to_vec());
            branch_lines(&entries, br"\n", &mut out);
            let line = |it: &Branch| {
                let untaken = if it.not_taken { "N" } else { "" };
                format!("{:#x}/{:#x}/{}{untaken}/{}", it.from, it.to, it.prediction_letter(), it.cycles)
            };
            assert_eq!(
                str::from_utf8(&out).unwrap(),
                format!("={}", entries.iter().map(line).collect::<Vec<_>>().join(r"\n"))
            );
        }
    }
}
