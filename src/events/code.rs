//! The part of `perf_event_attr` that says what to count.

/// The values of `perf_event_attr.type` that are the same on every machine.
pub mod kind {
    /// Generic hardware events, such as `cycles`.
    pub const HARDWARE: u32 = 0;
    /// Events that the kernel counts, such as `page-faults`.
    pub const SOFTWARE: u32 = 1;
    /// Tracepoints.
    pub const TRACEPOINT: u32 = 2;
    /// Generic cache events, such as `LLC-load-misses`.
    pub const CACHE: u32 = 3;
    /// The core PMU's own codes.
    pub const RAW: u32 = 4;
    /// Hardware breakpoints.
    pub const BREAKPOINT: u32 = 5;
}

/// An event as the kernel knows it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct AttrCode {
    /// `perf_event_attr.type`: a constant of [`kind`], or the number that sysfs gives a PMU.
    pub kind: u32,
    /// The event's code. For generic events on a hybrid CPU, bits 32 to 63 name the PMU.
    pub config: u64,
    /// The extra register of offcore-response, load-latency and frontend events, or an uncore filter.
    pub config1: u64,
    /// A second extra register, which few PMUs have.
    pub config2: u64,
    /// Leaves user code out.
    pub exclude_user: bool,
    /// Leaves the kernel out.
    pub exclude_kernel: bool,
    /// Leaves the hypervisor out.
    pub exclude_hv: bool,
    /// How little skid a sample may have, from 0 (any) to 3 (none).
    pub precise_ip: u8,
}

impl AttrCode {
    /// An event that is counted at every privilege level.
    pub fn new(kind: u32, config: u64) -> Self {
        AttrCode { kind, config, ..AttrCode::default() }
    }

    /// The same event in user code only.
    #[cfg(target_os = "linux")]
    pub(crate) fn user_only(self) -> Self {
        AttrCode { exclude_kernel: true, exclude_hv: true, ..self }
    }

    /// Whether it is `cpu-clock` or `task-clock`, which count nanoseconds.
    pub fn is_clock(&self) -> bool {
        self.kind == kind::SOFTWARE && self.config <= 1
    }

    /// The letters that perf puts after the name for the privilege levels and the precision: `upp`.
    pub fn modifiers(&self) -> String {
        let mut letters = String::new();
        if self.exclude_user || self.exclude_kernel || self.exclude_hv {
            let levels = [(self.exclude_kernel, 'k'), (self.exclude_user, 'u'), (self.exclude_hv, 'h')];
            letters.extend(levels.iter().filter(|(excluded, _)| !excluded).map(|(_, letter)| letter));
        }
        letters + &"p".repeat(self.precise_ip.into())
    }
}

/// Appends modifier letters to a name, in the way that its form asks for.
pub(crate) fn with_modifiers(name: &str, letters: &str) -> String {
    let has_only_precision = name.trim_end_matches(['p', 'P']).ends_with([':', '/']) && !letters.contains(['=', ':']);
    let colon = if letters.is_empty() || name.ends_with('/') || has_only_precision { "" } else { ":" };
    format!("{name}{colon}{letters}")
}
