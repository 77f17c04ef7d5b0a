//! The symbols that simpleperf stores for each file that its samples hit.
//!
//! The section is a list of entries, each behind its length. They were plain fields until Android 12, and are protobuf since.

use prost::Message;

use crate::read::fields::Fields;
use crate::record::{StoredFile, StoredFiles};

pub const PLAIN_FILES: u64 = 128;
pub const PROTOBUF_FILES: u64 = 132;

const KERNEL: u32 = 0;
const ELF_FILE: u32 = 2;
const DEX_FILE: u32 = 3;
const UNKNOWN_OFFSET: u64 = u64::MAX;

/// `FileFeature` in simpleperf's `record_file.proto`, as far as we need it.
#[derive(Message)]
struct File {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(uint32, tag = "2")]
    kind: u32,
    #[prost(uint64, tag = "3")]
    code_address: u64,
    #[prost(message, repeated, tag = "4")]
    functions: Vec<Function>,
    #[prost(message, optional, tag = "6")]
    elf: Option<Elf>,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    address: u64,
    #[prost(uint32, tag = "2")]
    length: u32,
    #[prost(string, tag = "3")]
    name: String,
}

#[derive(Message)]
struct Elf {
    #[prost(uint64, tag = "1")]
    code_offset: u64,
}

/// Adds a section's files. A damaged entry costs only its names, since no count depends on it.
pub fn read_files(id: u64, mut section: Fields<'_>, files: &mut StoredFiles) {
    while let Some(entry) = section.u32().and_then(|length| section.bytes(length.into())) {
        let file = if id == PLAIN_FILES { plain_file(section.order.fields(entry)) } else { File::decode(entry).ok() };
        let Some(file) = file.filter(|file| matches!(file.kind, KERNEL | ELF_FILE | DEX_FILE)) else { continue };
        let is_bytecode = file.kind == DEX_FILE;
        let code_offset = file.elf.map(|elf| elf.code_offset).filter(|&offset| offset != UNKNOWN_OFFSET);
        let functions = file.functions.into_iter().filter(|function| !function.name.is_empty());
        let functions = functions.map(|own| (own.address..own.address.saturating_add(own.length.into()), own.name));
        let stored = StoredFile {
            is_bytecode,
            // The addresses of bytecode are its file offsets.
            code_address: if is_bytecode { 0 } else { file.code_address },
            code_offset: if is_bytecode { Some(0) } else { code_offset },
            functions: functions.collect(),
        };
        files.insert(file.path, stored);
    }
}

fn plain_file(mut entry: Fields<'_>) -> Option<File> {
    let (path, kind, code_address) = (entry.c_string().into_owned(), entry.u32()?, entry.u64()?);
    let mut functions = Vec::new();
    for _ in 0..entry.u32()? {
        functions.push(Function { address: entry.u64()?, length: entry.u32()?, name: entry.c_string().into_owned() });
    }
    let elf = entry.u64().filter(|_| kind == ELF_FILE).map(|code_offset| Elf { code_offset });
    Some(File { path, kind, code_address, functions, elf })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read::fields::Order;

    fn files_in(id: u64, entries: &[&[u8]]) -> StoredFiles {
        let framed = entries.iter().flat_map(|entry| [&(entry.len() as u32).to_le_bytes(), *entry].concat());
        let mut files = StoredFiles::default();
        read_files(id, Order::Little.fields(&framed.collect::<Vec<u8>>()), &mut files);
        files
    }

    #[test]
    fn both_layouts_give_the_same_and_a_damaged_entry_is_passed_over() {
        let word = u64::to_le_bytes;
        let plain =
            [&b"/a\0\x02\0\0\0"[..], &word(0x70), b"\x01\0\0\0", &word(0x78), b"\x04\0\0\0f\0", &word(0x30)].concat();
        let protobuf = b"\x0a\x02/a\x10\x02\x18\x70\x22\x07\x08\x78\x10\x04\x1a\x01f\x32\x02\x08\x30";
        let functions = vec![(0x78..0x7c, "f".into())];
        let want = StoredFile { is_bytecode: false, code_address: 0x70, code_offset: Some(0x30), functions };
        let endless = [&b"/b\0\x02\0\0\0"[..], &word(0), &[0xff; 30]].concat();
        assert_eq!(files_in(PLAIN_FILES, &[&endless, &plain]).get("/a"), Some(&want));
        assert_eq!(files_in(PROTOBUF_FILES, &[&endless, protobuf]).get("/a"), Some(&want));
        assert_eq!(files_in(PLAIN_FILES, &[&plain[..plain.len() - 8]]).get("/a").unwrap().code_offset, None);
    }
}
