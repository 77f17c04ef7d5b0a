//! The fields of a tracepoint's samples, as the recording's own format description lays them out.

use std::fmt;

/// How to read the payloads of one tracepoint.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TracepointFormat {
    fields: Vec<TracepointField>,
}

/// One field of a tracepoint's payload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TracepointField {
    pub name: String,
    offset: usize,
    size: usize,
    place: Place,
    kind: Kind,
    is_big_endian: bool,
}

/// Where a field's bytes are. A field of varying length holds only their length and offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Place {
    Inline,
    FromPayloadStart,
    FromFieldEnd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Signed,
    Unsigned,
    Pointer,
    Text,
    /// Numbers of this many bytes each.
    Array(usize),
}

/// What a field holds in one sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FieldValue<'a> {
    Number(i64),
    /// A pointer, or a number too large for viewers, which hold signed numbers.
    Address(u64),
    Text(&'a [u8]),
    Array {
        bytes: &'a [u8],
        element_size: usize,
        is_big_endian: bool,
    },
}

impl TracepointFormat {
    /// Reads the text of the tracepoint's `format` file. Gives `None` if a field's line is damaged, or if there is none.
    pub(crate) fn parse(text: &str, is_big_endian: bool) -> Option<Self> {
        let lines = text.lines().take_while(|line| !line.starts_with("print fmt:")).map(str::trim);
        let lines = lines.skip_while(|&line| line != "format:").skip(1).filter(|line| !line.is_empty());
        let fields: Vec<_> = lines.map(|line| TracepointField::parse(line, is_big_endian)).collect::<Option<_>>()?;
        (!fields.is_empty()).then_some(TracepointFormat { fields })
    }

    pub(crate) fn field(&self, name: &str) -> Option<&TracepointField> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// The fields other than those that every tracepoint has.
    pub(crate) fn own_fields(&self) -> impl Iterator<Item = &TracepointField> + Clone {
        self.fields.iter().filter(|field| !field.name.starts_with("common_"))
    }
}

impl TracepointField {
    /// Reads a line such as `field:char comm[16]; offset:8; size:16; signed:0;`.
    fn parse(line: &str, is_big_endian: bool) -> Option<Self> {
        let part = |key: &str| line.split(';').find_map(|part| part.trim().strip_prefix(key));
        let number = |key: &str| part(key)?.parse::<u16>().ok().map(usize::from);
        let (declaration, offset, size) = (part("field:")?, number("offset:")?, number("size:")?);
        let (head, length) = match declaration.strip_suffix(']').and_then(|open| open.split_once('[')) {
            Some((head, length)) => (head, Some(length)),
            None => (declaration, None),
        };
        let (type_name, name) = head.split_at(head.rfind([' ', '*'])? + 1);
        let place = match type_name.split(' ').next() {
            Some("__data_loc") => Place::FromPayloadStart,
            Some("__rel_loc") => Place::FromFieldEnd,
            _ => Place::Inline,
        };
        let is_array = length.is_some() || place != Place::Inline;
        let is_word = |size: &usize| [1, 2, 4, 8].contains(size);
        let kind =
            if is_array && type_name.contains("char") && !type_name.contains("unsigned") && !type_name.contains('*') {
                Kind::Text
            } else if is_array || !is_word(&size) {
                let element_size = length.and_then(|length| size.checked_div(length.parse().ok()?));
                Kind::Array(element_size.filter(is_word).unwrap_or(1))
            } else if type_name.contains('*') {
                Kind::Pointer
            } else if number("signed:") == Some(1) {
                Kind::Signed
            } else {
                Kind::Unsigned
            };
        let is_sound = !name.is_empty() && (place == Place::Inline || size == 4);
        is_sound.then(|| TracepointField { name: name.into(), offset, size, place, kind, is_big_endian })
    }

    /// The field as a number, or `None` if it is no number or the payload is too short.
    #[inline]
    pub fn number(&self, payload: &[u8]) -> Option<i64> {
        let word = unsigned(payload.get(self.offset..self.offset + self.size)?, self.is_big_endian)?;
        let unused = 64 - 8 * self.size as u32;
        Some(if self.kind == Kind::Signed { (word << unused) as i64 >> unused } else { word as i64 })
    }

    /// The field's value, or `None` if the payload is too short.
    pub fn value<'a>(&self, payload: &'a [u8]) -> Option<FieldValue<'a>> {
        let end = self.offset + self.size;
        let bytes = match self.place {
            // An array without a size takes the rest of the payload.
            Place::Inline if self.size == 0 => payload.get(self.offset..)?,
            Place::Inline => payload.get(self.offset..end)?,
            place => {
                let location = self.number(payload)? as usize;
                let start = (location & 0xffff) + if place == Place::FromFieldEnd { end } else { 0 };
                payload.get(start..start + (location >> 16))?
            }
        };
        Some(match self.kind {
            Kind::Text => FieldValue::Text(bytes.split(|&byte| byte == 0).next()?),
            Kind::Array(element_size) => FieldValue::Array { bytes, element_size, is_big_endian: self.is_big_endian },
            kind => match self.number(payload)? {
                number if kind == Kind::Signed || kind == Kind::Unsigned && number >= 0 => FieldValue::Number(number),
                number => FieldValue::Address(number as u64),
            },
        })
    }
}

#[inline]
fn unsigned(bytes: &[u8], is_big_endian: bool) -> Option<u64> {
    let little = match bytes.len() {
        1 => bytes[0].into(),
        2 => u16::from_le_bytes(*bytes.first_chunk()?).into(),
        4 => u32::from_le_bytes(*bytes.first_chunk()?).into(),
        8 => u64::from_le_bytes(*bytes.first_chunk()?),
        _ => return None,
    };
    Some(if is_big_endian { little.swap_bytes() >> (64 - 8 * bytes.len()) } else { little })
}

impl fmt::Display for FieldValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            FieldValue::Number(number) => write!(f, "{number}"),
            FieldValue::Address(address) => write!(f, "{address:#x}"),
            FieldValue::Text(text) => f.write_str(&String::from_utf8_lossy(text)),
            FieldValue::Array { bytes, element_size, is_big_endian } => {
                let mut elements =
                    bytes.chunks(element_size).filter_map(|bytes| unsigned(bytes, is_big_endian)).enumerate();
                elements.try_for_each(|(index, element)| write!(f, "{}{element:#x}", if index > 0 { "," } else { "" }))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: &str = "name: probe\nID: 7\nformat:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;

\tfield:short change;\toffset:2;\tsize:2;\tsigned:1;
\tfield:char comm[4];\toffset:4;\tsize:4;\tsigned:0;
\tfield:const char * buffer;\toffset:8;\tsize:4;\tsigned:0;
\tfield:u16 ports[2];\toffset:12;\tsize:4;\tsigned:0;
\tfield:__data_loc char[] path;\toffset:16;\tsize:4;\tsigned:0;
\tfield:__rel_loc char[] name;\toffset:20;\tsize:4;\tsigned:0;

print fmt: \"field:%s\", REC->comm\n";

    fn decoded(payload: &[u8], is_big_endian: bool) -> String {
        let format = TracepointFormat::parse(FORMAT, is_big_endian).unwrap();
        let shown = |field: &TracepointField| field.value(payload).map_or("?".into(), |value| value.to_string());
        format.own_fields().map(|field| format!("{}={} ", field.name, shown(field))).collect()
    }

    #[test]
    fn every_kind_of_field_is_read_in_either_byte_order() {
        let little = b"\x07\0\xfe\xffsh\0x\x00\x10\0\0\x50\0\xbb\x01\x18\0\x05\0\x01\0\x04\0/bin\0";
        let big = b"\0\x07\xff\xfesh\0x\0\0\x10\x00\0\x50\x01\xbb\0\x05\0\x18\0\x04\0\x01/bin\0";
        let expected = "change=-2 comm=sh buffer=0x1000 ports=0x50,0x1bb path=/bin name=bin ";
        assert_eq!([decoded(little, false), decoded(big, true)], [expected; 2]);
        assert_eq!(decoded(&little[..26], false), "change=-2 comm=sh buffer=0x1000 ports=0x50,0x1bb path=? name=? ");
    }

    #[test]
    fn a_damaged_description_is_refused() {
        for (sound, damaged) in [("offset:2;", "offset:-2;"), ("size:2;", ""), ("field:short", "fiel"), ("format:", "")]
        {
            assert_eq!(TracepointFormat::parse(&FORMAT.replace(sound, damaged), false), None, "{sound}");
        }
    }
}
