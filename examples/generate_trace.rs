//! Writes `testdata/trace.bin` and `trace.cpspec`: a made-up Fuchsia recording of a batch job on four CPUs.
//!
//! The job parses its input, joins tables in memory, sorts, compresses and writes. Each phase has its own
//! IPC and miss rates, and the package warms up with the load. Only integers are used, so that every
//! machine writes the same bytes.

#[path = "../tests/timeline/buffer.rs"]
pub(crate) mod buffer;

use std::path::Path;

use buffer::Buffer;

const TICKS_PER_SECOND: u64 = 2_400_000_000;
const TICKS_PER_MS: u64 = TICKS_PER_SECOND / 1000;
const START: u64 = 100 * TICKS_PER_SECOND;
/// Reference cycles per sample: 4 ms of a busy CPU.
const PERIOD: u64 = 4 * TICKS_PER_MS;
/// The kernel writes branches with every sample or none. Fewer keep the file small.
const SAMPLES_PER_BRANCH_RECORD: u64 = 64;
const ASPACE: u64 = 0x1_2f4a_3000;
const MISPREDICTED: u64 = 1 << 63;

const TIMEBASE: u16 = 0x1003;
const TEMPERATURE: u16 = 0x201c;
/// In the kernel's order: programmable counters, then fixed ones.
const FOLLOWERS: [(u16, &str, &str); 6] = [
    (0x0803, "arch", "llc_references"),
    (0x0804, "arch", "llc_misses"),
    (0x0805, "arch", "branch_instructions_retired"),
    (0x0806, "arch", "branch_misses_retired"),
    (0x1001, "fixed", "instructions_retired"),
    (0x1002, "fixed", "unhalted_core_cycles"),
];

/// What a CPU does for a while.
struct Work {
    /// Where its hot loop starts.
    code: u64,
    busy_percent: u64,
    megahertz: u64,
    instructions_per_100_cycles: u64,
    /// References per 1,000 instructions, and misses per 1,000 references.
    cache: [u64; 2],
    /// Branches per 1,000 instructions, and misses per 1,000 branches.
    branches: [u64; 2],
}

const fn work(code: u64, busy_percent: u64, megahertz: u64, ipc: u64, cache: [u64; 2], branches: [u64; 2]) -> Work {
    Work { code, busy_percent, megahertz, instructions_per_100_cycles: ipc, cache, branches }
}

const IDLE: Work = work(0xffff_ffff_0010_8000, 12, 1400, 60, [12, 150], [180, 25]);
const PARSE: Work = work(0x40_1000, 100, 3600, 210, [4, 80], [240, 18]);
const JOIN: Work = work(0x40_2000, 100, 3200, 42, [70, 620], [120, 8]);
const SORT: Work = work(0x40_3000, 100, 3200, 105, [9, 120], [260, 130]);
const COMPRESS: Work = work(0x40_4000, 100, 2900, 330, [2, 40], [90, 5]);
const WRITE: Work = work(0xffff_ffff_0014_2000, 45, 2600, 90, [25, 300], [170, 20]);

/// Each CPU's work, and the millisecond at which it ends. CPU 3 gets the join's largest partition.
const SCHEDULES: [&[(&Work, u64)]; 4] = [
    &[(&PARSE, 600), (&JOIN, 1500), (&SORT, 2400), (&COMPRESS, 3400), (&WRITE, 4000)],
    &[(&IDLE, 150), (&PARSE, 600), (&JOIN, 1450), (&SORT, 2350), (&COMPRESS, 3450), (&IDLE, 4000)],
    &[(&IDLE, 600), (&JOIN, 1550), (&SORT, 2450), (&COMPRESS, 3300), (&IDLE, 4000)],
    &[(&IDLE, 600), (&JOIN, 1950), (&SORT, 2600), (&COMPRESS, 3500), (&IDLE, 4000)],
];

fn work_at(cpu: usize, ticks: u64) -> Option<&'static Work> {
    SCHEDULES[cpu].iter().find(|(_, end)| ticks < end * TICKS_PER_MS).map(|(work, _)| *work)
}

/// A linear congruential generator, since a library's may change its sequence.
struct Noise(u64);

impl Noise {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % limit
    }

    /// `value`, give or take `percent`.
    fn around(&mut self, value: u64, percent: u64) -> u64 {
        value * (1000 - 10 * percent + self.below(20 * percent + 1)) / 1000
    }
}

impl Work {
    /// What the followers count during so many reference cycles.
    fn counts(&self, reference_cycles: u64, noise: &mut Noise) -> [u64; 6] {
        let cycles = noise.around(reference_cycles * self.megahertz * 1000 / TICKS_PER_MS, 1);
        let instructions = noise.around(cycles * self.instructions_per_100_cycles / 100, 6);
        let [[references, cache_misses], [branches, branch_misses]] =
            [self.cache, self.branches].map(|[rate, miss_rate]| {
                let attempts = noise.around(instructions * rate / 1000, 5);
                [attempts, noise.around(attempts * miss_rate / 1000, 10)]
            });
        [references, cache_misses, branches, branch_misses, instructions, cycles]
    }

    /// Sixteen rounds of a loop with two taken branches.
    fn branch_history(&self, noise: &mut Noise) -> Vec<[u64; 3]> {
        let edges = [(0x5c, 0x00, 9), (0x1a, 0x38, 5)].into_iter().cycle().take(32);
        let entry = |(from, to, instructions): (u64, u64, u64)| {
            let cycles = noise.around(instructions * 100, 30).div_ceil(self.instructions_per_100_cycles);
            let is_missed = noise.below(1000) < self.branches[1];
            [self.code + from, self.code + to, if is_missed { (cycles + 16) | MISPREDICTED } else { cycles }]
        };
        edges.map(entry).collect()
    }
}

/// Moves a temperature in millidegrees towards what the load at `ticks` sustains.
fn warmed(millidegrees: u64, ticks: u64, elapsed: u64) -> u64 {
    let works = (0..SCHEDULES.len()).filter_map(|cpu| work_at(cpu, ticks));
    let heat: u64 = works.map(|work| work.busy_percent * (work.instructions_per_100_cycles + 150) / 4).sum();
    let inertia = 300 * TICKS_PER_MS;
    (millidegrees * inertia + (40_000 + heat) * elapsed) / (inertia + elapsed)
}

fn record_cpu(cpu: usize) -> Buffer {
    let (mut buffer, mut noise) = (Buffer::new(TICKS_PER_SECOND), Noise(cpu as u64));
    let stop = SCHEDULES[cpu].last().map_or(0, |(_, end)| end * TICKS_PER_MS);
    let (mut ticks, mut samples, mut millidegrees) = (0, 0, 44_000);
    while let Some(work) = work_at(cpu, ticks) {
        let whole = PERIOD * 100 / work.busy_percent;
        let elapsed = (whole + noise.below(whole / 100)).min(stop - ticks);
        millidegrees = warmed(millidegrees, ticks, elapsed);
        ticks += elapsed;
        samples += 1;
        let is_stop = ticks == stop;
        let reference_cycles = if is_stop { (elapsed * work.busy_percent / 100).min(PERIOD - 1) } else { PERIOD };

        buffer.time(START + ticks);
        if !is_stop {
            buffer.pc(TIMEBASE, ASPACE, work.code + [0x08, 0x08, 0x08, 0x1a, 0x44][noise.below(5) as usize]);
        }
        for ((id, ..), count) in FOLLOWERS.iter().zip(work.counts(reference_cycles, &mut noise)) {
            buffer.count(*id, count);
        }
        if is_stop {
            buffer.count(TIMEBASE, reference_cycles);
        }
        if cpu == 0 {
            buffer.value(TEMPERATURE, millidegrees / 1000);
        }
        if !is_stop && samples % SAMPLES_PER_BRANCH_RECORD == 0 {
            buffer.last_branch(TIMEBASE, ASPACE, &work.branch_history(&mut noise));
        }
    }
    buffer
}

/// The four buffers, one after another.
pub fn recording() -> Vec<u8> {
    (0..SCHEDULES.len()).flat_map(|cpu| record_cpu(cpu).bytes()).collect()
}

/// The recorder's settings, which hold the period.
pub fn spec() -> String {
    let mut events = vec![serde_json::json!({
        "group_name": "fixed",
        "event_name": "unhalted_reference_cycles",
        "rate": PERIOD,
        "flags": ["os", "user", "timebase", "pc", "last_branch"],
    })];
    let follower =
        |(_, group, name)| serde_json::json!({"group_name": group, "event_name": name, "flags": ["os", "user"]});
    events.extend(FOLLOWERS.map(follower));
    events.push(serde_json::json!({"group_name": "misc", "event_name": "package_temperature"}));
    format!("{:#}\n", serde_json::json!({"config_name": "generated", "duration": 4, "events": events}))
}

fn main() -> std::io::Result<()> {
    let testdata = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata");
    std::fs::write(testdata.join("trace.bin"), recording())?;
    std::fs::write(testdata.join("trace.cpspec"), spec())
}
