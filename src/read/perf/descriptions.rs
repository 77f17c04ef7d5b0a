//! Takes the records that describe a recording into its catalog.

use super::catalog::Catalog;
use super::{features, kind, stat, tracing};
use crate::read::fields::Fields;

impl Catalog {
    /// Takes in a description record, or gives `None` if it is corrupt.
    pub fn learn(&mut self, kind: u32, misc: u16, mut body: Fields<'_>) -> Option<()> {
        match kind {
            kind::FEATURE => features::read(body.u64()?, body, self)?,
            kind::BUILD_ID => features::build_id(misc, body, self)?,
            kind::TRACING_DATA | kind::SIMPLEPERF_TRACING_DATA => {
                // In a file, simpleperf's record has the length that a stream's payload has left behind.
                let data = if body.rest().starts_with(b"\x17\x08D") { Some(body) } else { body.at(4) };
                data.and_then(|data| tracing::read(data, self));
            }
            kind::SIMPLEPERF_KERNEL_SYMBOLS => self.about.kallsyms = body.string(),
            kind::STAT_CONFIG => self.is_stat = true,
            kind::CPU_MAP => self.counted_cpus = stat::cpu_map(body).unwrap_or_default(),
            kind::THREAD_MAP => {
                let thread = |body: &mut Fields<'_>| {
                    Some((body.u64()? as i32, body.order.fields(body.bytes(16)?).c_string().into_owned()))
                };
                self.threads = (0..body.u64()?).map(|_| thread(&mut body)).collect::<Option<_>>()?;
            }
            kind::EVENT_UPDATE => {
                let (what, id) = (body.u64()?, body.u64()?);
                let Some(index) = self.attrs.with_id(id) else { return Some(()) };
                let details = self.details.entry(index).or_default();
                match what {
                    0 => details.unit = Some(body.c_string().into_owned()).filter(|unit| !unit.is_empty()),
                    1 => {
                        details.scale =
                            Some(f64::from_bits(body.u64()?)).filter(|scale| scale.is_normal() && *scale > 0.0)
                    }
                    2 => details.name = Some(body.c_string().into_owned()),
                    _ => {}
                }
            }
            _ => self.attrs.learn(kind, body)?,
        }
        Some(())
    }
}
