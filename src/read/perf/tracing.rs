//! The kernel's descriptions of tracepoints, which perf copies into a recording.

use super::catalog::Catalog;
use crate::events::kind::TRACEPOINT;
use crate::read::fields::{Fields, Order};
use crate::record::TracepointFormat;

/// Finds each tracepoint's `system:name` and its fields. Gives `None` where the descriptions break off.
pub fn read(mut data: Fields<'_>, catalog: &mut Catalog) -> Option<()> {
    let (_magic, _version) = (data.bytes(10)?, data.c_string());
    data.order = if data.bytes(6)?[0] == 0 { Order::Little } else { Order::Big };
    for _header in 0..2 {
        data.c_string();
        file(&mut data)?;
    }
    for _ftrace_format in 0..data.u32()? {
        file(&mut data)?;
    }
    for _ in 0..data.u32()? {
        let system = data.c_string();
        for _ in 0..data.u32()? {
            let text = String::from_utf8_lossy(file(&mut data)?);
            let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
            let (Some(Ok(id)), Some(name)) = (value("ID:").map(str::parse), value("name:")) else { continue };
            catalog.names_by_code.insert((TRACEPOINT, id), format!("{system}:{name}"));
            catalog.formats.extend(TracepointFormat::parse(&text, data.order == Order::Big).map(|format| (id, format)));
        }
    }
    Some(())
}

fn file<'a>(data: &mut Fields<'a>) -> Option<&'a [u8]> {
    let length = data.u64()?;
    data.bytes(length)
}
