//! Address spaces, call stacks, and the symbols that come as text.

use std::collections::HashMap;

use cpuperf_import::record::{About, Format, Mapping, Mode, Record, Sample, Task};
use cpuperf_import::symbols::{Definition, StackId, Stacks, SymbolOptions, Symbolizer};

const KALLSYMS: &str = "\
ffffffff81000000 T _text
ffffffff81000100 T read_file
ffffffff81000200 t write_file
ffffffff81000300 T _etext
ffffffff82000000 D jiffies
ffffffffc0002000 t disk_flush\t[my_disk]
ffffffffc0001000 t disk_open\t[my_disk]
";

/// A symbolizer for a recording of the machine called `hostname`, which ignores the user's build-id cache.
pub fn symbolizer(hostname: &str, change: impl FnOnce(&mut SymbolOptions)) -> Symbolizer {
    let mut options = SymbolOptions { build_id_cache: None, ..SymbolOptions::default() };
    change(&mut options);
    let mut symbolizer = Symbolizer::new(options);
    let about = About { format: Format::PerfData, hostname: Some(hostname.into()), ..About::default() };
    symbolizer.observe(&Record::About(&about));
    symbolizer
}

pub fn map(
    symbolizer: &mut Symbolizer,
    pid: Option<i32>,
    [start, length, file_offset]: [u64; 3],
    path: &str,
    build_id: &[u8],
) {
    symbolizer.observe(&Record::Mapping(&Mapping {
        pid,
        start,
        length,
        file_offset,
        path,
        path_bytes: path.as_bytes(),
        build_id,
        executable: true,
    }));
}

pub fn notes(symbolizer: &Symbolizer) -> String {
    symbolizer.notes().iter().map(|note| format!("{}\n", note.message)).collect()
}

/// Reads interned stacks back, as a trace's reader would.
#[derive(Default)]
pub struct Interned {
    stacks: Stacks,
    modules: u64,
    frames: HashMap<u64, String>,
    defined: HashMap<StackId, String>,
}

impl Interned {
    /// The stack's id, and its names from the outermost.
    pub fn of(&mut self, symbolizer: &mut Symbolizer, pid: i32, sample: &Sample<'_>) -> (StackId, String) {
        let id = self.stacks.intern(symbolizer, Some(pid), sample, &mut |definition| match definition {
            Definition::Module { id, .. } => {
                self.modules += 1;
                assert_eq!(id, self.modules);
            }
            Definition::Frame { id, module, name, .. } => {
                assert!((1..=self.modules).contains(&module) && self.frames.insert(id, name.into()).is_none());
            }
            Definition::Stack { id, frames } => {
                let names: Vec<&str> = frames.iter().map(|frame| self.frames[frame].as_str()).collect();
                assert!(self.defined.insert(id, names.join(" > ")).is_none());
            }
        });
        (id, self.defined[&id].clone())
    }
}

#[test]
fn addresses_follow_forks_execs_and_newer_mappings() {
    let mut symbolizer = symbolizer("other", |_| {});
    let (parent, child) = (Task { pid: 1, tid: 1 }, Task { pid: 2, tid: 2 });
    let both = |symbolizer: &mut Symbolizer, address| {
        [1, 2].map(|pid| symbolizer.name_at(Some(pid), Mode::User, address).to_owned())
    };
    map(&mut symbolizer, Some(1), [0x1000, 0x3000, 0x500], "/absent/old", &[]);
    assert_eq!(both(&mut symbolizer, 0x2010), ["old+0x1510", "0x2010"]);
    symbolizer.observe(&Record::Fork { parent, child, time: None });
    assert_eq!(both(&mut symbolizer, 0x2010), ["old+0x1510", "old+0x1510"]);
    map(&mut symbolizer, Some(2), [0x2000, 0x1000, 0], "/absent/new", &[]);
    assert_eq!(both(&mut symbolizer, 0x2010), ["old+0x1510", "new+0x10"]);
    assert_eq!(both(&mut symbolizer, 0x3010), ["old+0x2510", "old+0x2510"]);
    symbolizer.observe(&Record::Thread { task: child, name: "next", exec: true, time: None });
    assert_eq!(both(&mut symbolizer, 0x2010), ["old+0x1510", "0x2010"]);
    assert_eq!(notes(&symbolizer).lines().count(), 1, "one cause is told once");
}

#[test]
fn only_return_addresses_are_stepped_back_and_processes_share_stacks() {
    let (mut symbolizer, mut interned) = (symbolizer("other", |_| {}), Interned::default());
    map(&mut symbolizer, None, [0xf000, 0x1000, 0xf000], "[kernel.kallsyms]_text", &[]);
    let stacks = [(1, 0x1000), (2, 0x5000)].map(|(pid, base)| {
        map(&mut symbolizer, Some(pid), [base, 0x1000, 0], "/absent/app", &[]);
        let stack = [0xf010, 0xf020, base + 0x30, base + 0x40];
        let sample = Sample { pc: 0xf010, mode: Mode::Kernel, stack: &stack, kernel_frames: 2, ..Sample::default() };
        interned.of(&mut symbolizer, pid, &sample)
    });
    let want = (1, "app+0x3f > app+0x30 > [kernel.kallsyms]+0x1f > [kernel.kallsyms]+0x10".to_string());
    assert_eq!(stacks, [want.clone(), want]);
    assert_eq!(interned.of(&mut symbolizer, 1, &Sample { pc: 0x9999, ..Sample::default() }), (2, "0x9999".into()));
}

#[test]
fn callers_outside_a_process_code_are_one_unknown_frame() {
    let (mut symbolizer, mut interned) = (symbolizer("other", |_| {}), Interned::default());
    map(&mut symbolizer, Some(1), [0x1000, 0x1000, 0], "/absent/app", &[]);
    let sample = Sample { pc: 0x90, mode: Mode::User, stack: &[0x90, 0x1011, 0x71, 0x81], ..Sample::default() };
    assert_eq!(interned.of(&mut symbolizer, 1, &sample).1, "[unknown] > app+0x10 > 0x90");
    assert_eq!(interned.of(&mut symbolizer, 2, &sample).1, "0x80 > 0x70 > 0x1010 > 0x90");
}

#[test]
fn past_the_memory_budget_a_stack_is_defined_again_under_a_new_id() {
    let (mut symbolizer, mut interned) = (symbolizer("other", |_| {}), Interned::default());
    let (mut stack, first) = ([1; 500], Sample { stack: &[7, 8], ..Sample::default() });
    let (id, name) = interned.of(&mut symbolizer, 1, &first);
    for outermost in 0..3_100 {
        stack[499] = outermost;
        interned.of(&mut symbolizer, 1, &Sample { stack: &stack, ..Sample::default() });
    }
    // Another pc gets past the fixed-size cache of recent samples, to the table that has the budget.
    let again = interned.of(&mut symbolizer, 1, &Sample { pc: 1, ..first });
    assert!(again.0 > id && again.1 == name);
}

#[test]
fn kernel_symbols_move_with_the_boot_but_a_moved_module_has_no_names() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kallsyms");
    std::fs::write(&path, KALLSYMS).unwrap();
    for (text, module, want) in [
        (0xffffffff81000000, 0xffffffffc0001000, "disk_open"),
        (0xffffffff9a000000, 0xffffffffc0001000, "disk_open"),
        (0xffffffff9a000000, 0xffffffffc0002000, "my-disk.ko.xz+0x10"),
    ] {
        let mut symbolizer = symbolizer("other", |options| options.kallsyms = Some(path.clone()));
        map(&mut symbolizer, None, [text, 0x200_0000, text], "[kernel.kallsyms]_text", &[]);
        map(&mut symbolizer, None, [module, 0x2000, 0], "/lib/modules/6.1/my-disk.ko.xz", &[]);
        let names = [text + 0x1ff, text + 0x200, text + 0x400, module + 0x10]
            .map(|address| symbolizer.name_at(None, Mode::Kernel, address).to_owned());
        assert_eq!(names, ["read_file", "write_file", "[kernel.kallsyms]+0x400", want]);
    }
}

#[test]
fn another_kernel_is_named_only_from_its_own_symbols() {
    let (text, build_id) = (0xffffffff81000000, [0xab; 20]);
    let cache = tempfile::tempdir().unwrap();
    let entry = cache.path().join(".build-id/ab").join("ab".repeat(19));
    std::fs::create_dir_all(&entry).unwrap();
    std::fs::write(entry.join("kallsyms"), KALLSYMS).unwrap();
    for (case, build_id, embedded, cached, want) in [
        ("another build", &build_id[..], false, false, "[kernel.kallsyms]+0x110"),
        ("another machine", &[], false, false, "[kernel.kallsyms]+0x110"),
        ("embedded", &[], true, false, "read_file"),
        ("cached", &build_id[..], false, true, "read_file"),
    ] {
        let mut symbolizer =
            symbolizer("other", |options| options.build_id_cache = cached.then(|| cache.path().into()));
        let about = About { format: Format::PerfData, kallsyms: embedded.then(|| KALLSYMS.into()), ..About::default() };
        symbolizer.observe(&Record::About(&about));
        map(&mut symbolizer, None, [text, 0x1000, text], "[kernel.kallsyms]_text", build_id);
        assert_eq!(symbolizer.name_at(None, Mode::Kernel, text + 0x110), want, "{case}");
        assert_eq!(notes(&symbolizer).contains("--kallsyms"), want != "read_file", "{case}");
    }
}

#[test]
fn generated_code_has_the_latest_name_in_its_process_map() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("tmp")).unwrap();
    let lines = "7000 100 old\r\nnonsense\n0x7080 10 JS:*new app.js:3\n7100 10 _ZN2ns3fooEi\n7110 10 f\n";
    std::fs::write(root.path().join("tmp/perf-5.map"), lines).unwrap();
    let mut symbolizer = symbolizer("other", |options| options.symfs = Some(root.path().into()));
    for pid in [5, 6] {
        map(&mut symbolizer, Some(pid), [0x7000, 0x1000, 0x7000], "//anon", &[]);
    }
    let names = [(5, 0x7010), (5, 0x7085), (5, 0x7100), (5, 0x7110), (5, 0x7200), (6, 0x7010)]
        .map(|(pid, address)| symbolizer.name_at(Some(pid), Mode::User, address).to_owned());
    assert_eq!(names, ["old", "JS:*new app.js:3", "ns::foo(int)", "f", "[jit]+0x7200", "[jit]+0x7010"]);
}
