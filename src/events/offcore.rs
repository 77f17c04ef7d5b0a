//! Builds an offcore-response event from libpfm4's separate request, supplier and snoop names.
//!
//! From Sandy Bridge to Cascade Lake, the extra register selects requests in bits 0 to 15, the
//! suppliers of the data in bits 16 to 30, and snoop outcomes in bits 31 to 37. Names that Intel's
//! table uses get the bits that they have there; the rest are those of Intel's manual.

use crate::{Error, Result};

const REQUESTS: u64 = 0xffff;
/// The request bits that are not reserved.
const REQUESTS_BEFORE_SKYLAKE: u64 = 0x8fff;
const SKYLAKE_REQUESTS: u64 = 0x85b7;
const OTHER_REQUESTS: u64 = 1 << 15;
const SUPPLIERS: u64 = 0x7fff_0000;
const SNOOPS: u64 = 0x3f_8000_0000;
/// Matches whatever the supplier and the snoop, and so overrides both.
const ANY_RESPONSE: u64 = 1 << 16;

const BEFORE_SKYLAKE: [&str; 8] =
    ["sandybridge", "jaketown", "ivybridge", "ivytown", "haswell", "haswellx", "broadwell", "broadwellx"];
const SKYLAKE: [&str; 3] = ["skylake", "skylakex", "cascadelakex"];

type Bits = &'static [(&'static [&'static str], u64)];

const COMMON_BITS: Bits = &[
    (&["DMND_DATA_RD"], 1),
    (&["DMND_RFO"], 1 << 1),
    (&["DMND_CODE_RD", "DMND_IFETCH"], 1 << 2),
    (&["OTHER"], OTHER_REQUESTS),
    (&["ANY_RESPONSE"], ANY_RESPONSE),
    (&["NO_SUPP", "SUPPLIER_NONE"], 1 << 17),
    (&["L3_HITM"], 1 << 18),
    (&["L3_HITE"], 1 << 19),
    (&["L3_HITS"], 1 << 20),
    (&["L3_HITF"], 1 << 21),
    (&["SNP_NONE", "SNOOP_NONE"], 1 << 31),
    (&["SNP_NOT_NEEDED", "NO_SNP_NEEDED", "SNOOP_NOT_NEEDED"], 1 << 32),
    (&["SNP_MISS", "SNOOP_MISS"], 1 << 33),
    (&["SNP_NO_FWD", "SNP_HIT_NO_FWD", "SNOOP_HIT_NO_FWD"], 1 << 34),
    (&["SNP_FWD", "SNP_HIT_WITH_FWD", "SNOOP_HIT_WITH_FWD"], 1 << 35),
    (&["SNP_HITM", "HITM", "SNOOP_HITM"], 1 << 36),
    (&["SNP_NON_DRAM", "NON_DRAM", "SNOOP_NON_DRAM"], 1 << 37),
    (&["SNP_ANY", "ANY_SNOOP"], SNOOPS),
];

const BITS_BEFORE_SKYLAKE: Bits = &[
    (&["WB"], 1 << 3),
    (&["PF_DATA_RD"], 1 << 4),
    (&["PF_RFO"], 1 << 5),
    (&["PF_CODE_RD", "PF_IFETCH"], 1 << 6),
    (&["PF_L3_DATA_RD"], 1 << 7),
    (&["PF_L3_RFO"], 1 << 8),
    (&["PF_L3_CODE_RD", "PF_L3_IFETCH"], 1 << 9),
    (&["BUS_LOCKS", "SPLIT_LOCK_UC_LOCK"], 1 << 10),
    (&["STRM_ST"], 1 << 11),
];

/// The register's value for `parts`, given the names and values of the model's offcore events. `None` if a part is unknown.
pub(super) fn compose<'a>(
    model: &str,
    listed: impl Iterator<Item = (&'a str, u64)> + Clone,
    parts: &[String],
) -> Option<Result<u64>> {
    let older = BEFORE_SKYLAKE.contains(&model);
    if !older && !SKYLAKE.contains(&model) {
        return None;
    }
    let values = || listed.clone();
    let listed_requests = values().fold(OTHER_REQUESTS, |all, (_, value)| all | value);
    let all_requests = if older { REQUESTS_BEFORE_SKYLAKE } else { listed_requests & SKYLAKE_REQUESTS };
    let mut value = 0;
    for part in parts {
        let part = part.to_ascii_uppercase().replace("LLC", "L3");
        let part = if part == "L3_MISS_LOCAL" { "L3_MISS_LOCAL_DRAM".into() } else { part };
        let mut fixed = COMMON_BITS.iter().chain(BITS_BEFORE_SKYLAKE.iter().filter(|_| older));
        // Finds the events whose name has `part` as its word number `place`, and takes their common bits in `field`.
        let listed = |place: usize, field: u64| {
            let has_part =
                |name: &str| name.split('.').nth(place).is_some_and(|word| word.replace("LLC", "L3") == part);
            let named = || values().filter(|(name, _)| has_part(name));
            // Before Skylake, the last word may narrow the supplier, and only ANY_RESPONSE leaves it whole.
            let whole = named().find(|(name, _)| name.ends_with(".ANY_RESPONSE")).map(|(_, value)| value & field);
            whole.or_else(|| named().map(|(_, value)| value & field).reduce(|a, b| a & b)).filter(|&bits| bits != 0)
        };
        value |= (fixed.find(|(names, _)| names.contains(&part.as_str())).map(|(_, bits)| *bits))
            .or_else(|| (part == "ANY_REQUEST").then_some(all_requests))
            .or_else(|| listed(1, REQUESTS))
            .or_else(|| listed(2, SUPPLIERS))?;
    }
    let requests = if value & REQUESTS == 0 { all_requests } else { value & REQUESTS };
    Some(match (value & SUPPLIERS, value & SNOOPS) {
        (0 | ANY_RESPONSE, 0) => Ok(requests | ANY_RESPONSE),
        (0, _) => Err(Error::Usage("a snoop outcome counts nothing alone; add a supplier such as L3_HIT".into())),
        (suppliers, _) if suppliers & ANY_RESPONSE != 0 => {
            Err(Error::Usage("ANY_RESPONSE overrides every supplier and snoop outcome; give it alone".into()))
        }
        (suppliers, snoops) => Ok(requests | suppliers | if snoops == 0 { SNOOPS } else { snoops }),
    })
}
