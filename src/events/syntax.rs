//! The grammar around event names: lists, groups, numbers and modifiers.

use super::code::{AttrCode, with_modifiers};
use crate::{Error, Result};

/// libpfm4's modifiers, and the PMU's terms that they set.
const FIELDS: [(&[&str], &str); 8] = [
    (&["c", "cmask"], "cmask"),
    (&["i", "inv"], "inv"),
    (&["e", "edge"], "edge"),
    (&["t", "any"], "any"),
    (&["intx"], "in_tx"),
    (&["intxcp"], "in_tx_cp"),
    (&["ldlat"], "ldlat"),
    (&["fe_thres"], "fe_thres"),
];

/// Reads a decimal number, or a hexadecimal one after `0x`.
pub fn parse_number(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.strip_prefix("0x").map_or_else(|| lower.parse(), |digits| u64::from_str_radix(digits, 16));
    number.map_err(|_| Error::Usage(format!("`{text}` is not a 64-bit number, in decimal or after 0x")))
}

/// Splits `a,{b,c}:u,cpu/event=1,umask=2/` into groups of names. A name outside braces is a group of one.
pub fn parse_groups(list: &str) -> Result<Vec<Vec<String>>> {
    let malformed = |cause: &str| Error::Usage(format!("the event list `{list}` has {cause}"));
    let parse = |item: &str| {
        let (members, letters) = match item.strip_prefix('{') {
            Some(inner) => inner.rsplit_once('}').ok_or_else(|| malformed("a { without its }"))?,
            None => (item, ""),
        };
        let name = |member: &str| match member {
            "" => Err(malformed("an empty name")),
            _ if member.contains(['{', '}']) => Err(malformed("a stray or nested brace")),
            _ => Ok(with_modifiers(member, letters.trim_start_matches(':'))),
        };
        split_list(members).map(name).collect()
    };
    split_list(list).map(parse).collect()
}

/// Splits a list of events at the commas that are neither between slashes nor between braces.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let (mut in_terms, mut in_group) = (false, false);
    let is_separator = move |c| {
        in_terms ^= c == '/';
        in_group = c == '{' || in_group && c != '}';
        c == ',' && !in_terms && !in_group
    };
    list.split(is_separator).map(str::trim)
}

/// Splits `a=1,b` into names and values.
pub(super) fn pairs(list: &str) -> impl Iterator<Item = (&str, &str)> {
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(|item| item.split_once('=').map_or((item, ""), |(name, value)| (name.trim(), value.trim())))
}

/// Whether two names differ only in letter case and in dots for underscores.
pub(super) fn is_spelled(name: &str, other: &str) -> bool {
    let plain = |byte: u8| if byte == b'.' { b'_' } else { byte.to_ascii_uppercase() };
    name.len() == other.len() && name.bytes().map(plain).eq(other.bytes().map(plain))
}

/// What follows an event's name.
#[derive(Debug, Clone, Default)]
pub(super) struct Modifiers {
    /// Whether user code, the kernel and the hypervisor were asked for (`u`) or declined (`u=0`).
    levels: [Option<bool>; 3],
    pub precise: u64,
    /// perf's `P`: as precise as the hardware can be.
    pub most_precise: bool,
    pub period: Option<u64>,
    pub frequency: Option<u64>,
    /// Terms of the PMU, and their values.
    pub fields: Vec<(&'static str, u64)>,
}

impl Modifiers {
    /// Reads words that must all be modifiers.
    pub fn parse<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut modifiers = Modifiers::default();
        for word in words {
            if !modifiers.take(word)? {
                return Err(Self::unknown(word));
            }
        }
        Ok(modifiers)
    }

    pub fn unknown(word: &str) -> Error {
        let known = "u, k, h, p, P, precise=, period=, freq=, c=, i, e, t, ldlat=, fe_thres=, intx and intxcp";
        Error::Usage(format!("`{word}` is not a modifier; there are {known}"))
    }

    /// Takes `word` if it is a modifier, and returns whether it is.
    pub fn take(&mut self, word: &str) -> Result<bool> {
        // A capital H is perf's "host only", and must not pass for the hypervisor.
        if word.chars().all(|letter| "ukhpUKP".contains(letter)) {
            for letter in word.chars() {
                match "ukh".find(letter.to_ascii_lowercase()) {
                    Some(level) => self.levels[level] = Some(true),
                    None if letter == 'P' => self.most_precise = true,
                    None => self.precise += 1,
                }
            }
            return Ok(true);
        }
        let word = word.to_ascii_lowercase();
        let (key, value) = word.split_once('=').map_or((word.as_str(), None), |(key, value)| (key, Some(value)));
        let number = || match value {
            Some(value) => parse_number(value),
            None if matches!(key, "i" | "inv" | "e" | "edge" | "t" | "intx" | "intxcp") => Ok(1),
            None => Err(Error::Usage(format!("`{key}` needs a value, as in {key}=3"))),
        };
        match (key, FIELDS.iter().find(|(spellings, _)| spellings.contains(&key))) {
            // Alone, ANY is the name of many a unit mask.
            ("any" | "h", _) if value.is_none() => return Ok(false),
            (_, Some((_, term))) => self.set_field(term, number()?)?,
            ("u" | "k" | "h", _) => match number()? {
                wanted @ (0 | 1) => self.levels["ukh".find(key).unwrap_or(0)] = Some(wanted == 1),
                other => return Err(Error::Usage(format!("{key}={other} is out of range: it takes 0 or 1"))),
            },
            ("precise", _) => self.precise = number()?,
            ("period", _) => self.period = Some(number()?),
            ("freq", _) => self.frequency = Some(number()?),
            _ if value.is_some() => return Err(Self::unknown(&word)),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn set_field(&mut self, term: &'static str, value: u64) -> Result<()> {
        if self.fields.iter().any(|&(earlier, other)| earlier == term && other != value) {
            return Err(Error::Usage(format!("{term} is given two values")));
        }
        self.fields.push((term, value));
        Ok(())
    }

    /// Sets the privilege levels and the precision.
    pub fn apply(&self, code: &mut AttrCode) -> Result<()> {
        let only_those_named = self.levels.contains(&Some(true));
        [code.exclude_user, code.exclude_kernel, code.exclude_hv] =
            self.levels.map(|wanted| wanted.map_or(only_those_named, |wanted| !wanted));
        if self.levels[..2] == [Some(false); 2] && self.levels[2].is_none() {
            return Err(Error::Usage("u=0 and k=0 leave nothing to count".into()));
        }
        let too_precise = || Error::Usage(format!("precision {} is out of range: it takes 0 to 3", self.precise));
        code.precise_ip = u8::try_from(self.precise).ok().filter(|&level| level <= 3).ok_or_else(too_precise)?;
        Ok(())
    }
}
