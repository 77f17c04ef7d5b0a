//! Address spaces, call stacks, and the symbols that come as text.

#[cfg(target_os = "linux")]
mod images;
mod jitdump;

use super::*;
use crate::record::{About, Format, Mapping, Mode};

const KALLSYMS: &str = "\
ffffffff81000000 T _text
ffffffff81000100 T read_file
ffffffff81000200 t write_file
ffffffff81000300 T _etext
ffffffff82000000 D jiffies
ffffffffc0002000 t disk_flush\t[my_disk]
ffffffffc0001000 t disk_open\t[my_disk]
";

/// A resolver for a recording of another machine, which ignores the user's build-id cache.
fn resolver(change: impl FnOnce(&mut SymbolOptions)) -> Resolver {
    let mut options = SymbolOptions { build_id_cache: None, ..SymbolOptions::default() };
    change(&mut options);
    let request = Request { detail: Detail::Lines, addresses: Addresses::All, counts_without_samples: false };
    let mut resolver = Resolver::new(Selection::default(), options, request);
    resolver.observe(&Record::About(&About { format: Format::PerfData, ..About::default() }));
    resolver
}

fn map(resolver: &mut Resolver, pid: Option<i32>, [start, length, file_offset]: [u64; 3], path: &str, build_id: &[u8]) {
    let (path_bytes, executable) = (path.as_bytes(), true);
    let mapping =
        Mapping { pid, start, length, file_offset, path, path_bytes, build_id, executable, ..Mapping::default() };
    resolver.observe(&Record::Mapping(&mapping));
}

fn notes(resolver: &Resolver) -> String {
    resolver.notes().iter().map(|note| format!("{}\n", note.message)).collect()
}

impl Resolver {
    fn observe(&mut self, record: &Record<'_>) {
        assert!(self.record(record).samples.is_empty(), "only a sample is resolved");
    }

    fn name_at(&mut self, pid: Option<i32>, mode: Mode, address: u64) -> &str {
        self.spaces.name_at(&self.spaces.view(pid), mode, address)
    }

    /// A sample's stack, and its names from the outermost.
    fn stack_of(&mut self, pid: i32, sample: &Sample<'_>) -> (u32, String) {
        let origin = Origin::of_task(Task { pid, tid: pid }, None);
        let stack = self.record(&Record::Counts(&origin, &[], Some(sample))).samples[0].stack;
        let mut names: Vec<_> = self.table().calls(stack).map(|frame| self.table().label(frame)).collect();
        names.reverse();
        (stack.0, names.join(" > "))
    }
}

#[test]
fn addresses_follow_forks_execs_and_newer_mappings() {
    let mut resolver = resolver(|_| {});
    let (parent, child) = (Task { pid: 1, tid: 1 }, Task { pid: 2, tid: 2 });
    let both = |resolver: &mut Resolver, address| {
        [1, 2].map(|pid| resolver.name_at(Some(pid), Mode::User, address).to_owned())
    };
    map(&mut resolver, Some(1), [0x1000, 0x3000, 0x500], "/absent/old", &[]);
    assert_eq!(both(&mut resolver, 0x2010), ["old+0x1510", "0x2010"]);
    resolver.observe(&Record::Fork { parent, child, time: None });
    assert_eq!(both(&mut resolver, 0x2010), ["old+0x1510", "old+0x1510"]);
    map(&mut resolver, Some(2), [0x2000, 0x1000, 0], "/absent/new", &[]);
    assert_eq!(both(&mut resolver, 0x2010), ["old+0x1510", "new+0x10"]);
    assert_eq!(both(&mut resolver, 0x3010), ["old+0x2510", "old+0x2510"]);
    resolver.observe(&Record::Thread { task: child, name: "next", exec: true, time: None });
    assert_eq!(both(&mut resolver, 0x2010), ["old+0x1510", "0x2010"]);
    assert_eq!(notes(&resolver).lines().count(), 1, "one cause is told once");
}

#[test]
fn only_return_addresses_are_stepped_back_and_processes_share_stacks() {
    let mut resolver = resolver(|_| {});
    map(&mut resolver, None, [0xf000, 0x1000, 0xf000], "[kernel.kallsyms]_text", &[]);
    let stacks = [(1, 0x1000), (2, 0x5000)].map(|(pid, base)| {
        map(&mut resolver, Some(pid), [base, 0x1000, 0], "/absent/app", &[]);
        let stack = [0xf010, 0xf020, base + 0x30, base + 0x40];
        let sample = Sample { pc: 0xf010, mode: Mode::Kernel, stack: &stack, kernel_frames: 2, ..Sample::default() };
        resolver.stack_of(pid, &sample)
    });
    let want = (
        0,
        "[app] > app+0x3f > app+0x30 > [kernel.kallsyms] > [kernel.kallsyms]+0x1f > [kernel.kallsyms]+0x10".to_string(),
    );
    assert_eq!(stacks, [want.clone(), want]);
    assert_eq!(resolver.stack_of(1, &Sample { pc: 0x9999, ..Sample::default() }), (1, "0x9999".into()));
}

#[test]
fn callers_outside_a_process_code_are_one_unknown_frame() {
    let mut resolver = resolver(|_| {});
    map(&mut resolver, Some(1), [0x1000, 0x1000, 0], "/absent/app", &[]);
    let sample = Sample { pc: 0x90, mode: Mode::User, stack: &[0x90, 0x1011, 0x71, 0x81], ..Sample::default() };
    assert_eq!(resolver.stack_of(1, &sample).1, "[unknown] > [app] > app+0x10 > 0x90");
    assert_eq!(resolver.stack_of(2, &sample).1, "0x80 > 0x70 > 0x1010 > 0x90");
}

#[test]
fn a_table_past_its_memory_budget_drops_its_stacks_and_finds_them_again() {
    let mut resolver = resolver(|_| {});
    let (mut stack, first) = ([1; 500], Sample { stack: &[7, 8], ..Sample::default() });
    let (_, name) = resolver.stack_of(1, &first);
    assert_eq!(resolver.make_room(), None);
    for outermost in 0..3_100 {
        stack[499] = outermost;
        resolver.record(&Record::Counts(&Origin::default(), &[], Some(&Sample { stack: &stack, ..first })));
    }
    assert_eq!(resolver.make_room().unwrap().stacks, 0);
    assert_eq!(resolver.stack_of(1, &Sample { pc: 5, ..Sample::default() }), (0, "0x5".into()));
    assert_eq!(resolver.stack_of(1, &first), (1, name));
}

#[test]
fn code_without_names_gathers_under_its_module() {
    let stack = [0x1010, 0x1021, 0x2031, 0x2041, 0x1051];
    for (addresses, want) in
        [(Addresses::None, "[app] > [lib] > [app]"), (Addresses::Sampled, "[app] > [lib] > [app] > app+0x10")]
    {
        let request = Request { detail: Detail::Functions, addresses, counts_without_samples: false };
        let mut resolver = Resolver::new(Selection::default(), SymbolOptions::default(), request);
        map(&mut resolver, Some(1), [0x1000, 0x1000, 0], "/absent/app", &[]);
        map(&mut resolver, Some(1), [0x2000, 0x1000, 0], "/absent/lib", &[]);
        assert_eq!(resolver.stack_of(1, &Sample { mode: Mode::User, stack: &stack, ..Sample::default() }).1, want);
    }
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
        let mut resolver = resolver(|options| options.kallsyms = Some(path.clone()));
        map(&mut resolver, None, [text, 0x200_0000, text], "[kernel.kallsyms]_text", &[]);
        map(&mut resolver, None, [module, 0x2000, 0], "/lib/modules/6.1/my-disk.ko.xz", &[]);
        let names = [text + 0x1ff, text + 0x200, text + 0x400, module + 0x10]
            .map(|address| resolver.name_at(None, Mode::Kernel, address).to_owned());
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
        let mut resolver = resolver(|options| options.build_id_cache = cached.then(|| cache.path().into()));
        let about = About { format: Format::PerfData, kallsyms: embedded.then(|| KALLSYMS.into()), ..About::default() };
        resolver.observe(&Record::About(&about));
        map(&mut resolver, None, [text, 0x1000, text], "[kernel.kallsyms]_text", build_id);
        assert_eq!(resolver.name_at(None, Mode::Kernel, text + 0x110), want, "{case}");
        assert_eq!(notes(&resolver).contains("kallsyms` names"), want != "read_file", "{case}");
    }
}

#[test]
fn generated_code_has_the_latest_name_in_its_process_map() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("tmp")).unwrap();
    let lines = "7000 100 old\r\nnonsense\n0x7080 10 JS:*new app.js:3\n7100 10 _ZN2ns3fooEi\n7110 10 f\n";
    std::fs::write(root.path().join("tmp/perf-5.map"), lines).unwrap();
    let mut resolver = resolver(|options| options.symfs = Some(root.path().into()));
    for pid in [5, 6] {
        map(&mut resolver, Some(pid), [0x7000, 0x1000, 0x7000], "//anon", &[]);
    }
    let names = [(5, 0x7010), (5, 0x7085), (5, 0x7100), (5, 0x7110), (5, 0x7200), (6, 0x7010)]
        .map(|(pid, address)| resolver.name_at(Some(pid), Mode::User, address).to_owned());
    assert_eq!(names, ["old", "JS:*new app.js:3", "ns::foo(int)", "f", "[jit]+0x7200", "[jit]+0x7010"]);
}

#[test]
fn a_child_has_its_own_generated_code_and_what_it_inherited() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("tmp")).unwrap();
    std::fs::write(root.path().join("tmp/perf-5.map"), "7000 10 inherited\n7010 10 parents\n").unwrap();
    std::fs::write(root.path().join("tmp/perf-6.map"), "7010 10 childs\n").unwrap();
    let mut resolver = resolver(|options| options.symfs = Some(root.path().into()));
    map(&mut resolver, Some(5), [0x7000, 0x1000, 0x7000], "//anon", &[]);
    for pid in [6, 7] {
        resolver.observe(&Record::Fork {
            parent: Task { pid: 5, tid: 5 },
            child: Task { pid, tid: pid },
            time: Some(1),
        });
    }
    let names = [(5, 0x7010), (6, 0x7010), (6, 0x7000), (7, 0x7000)]
        .map(|(pid, address)| resolver.name_at(Some(pid), Mode::User, address).to_owned());
    assert_eq!(
        (names, notes(&resolver)),
        (["parents", "childs", "inherited", "inherited"].map(String::from), "".into())
    );
}

#[test]
fn a_bpf_program_is_a_function_that_needs_no_kallsyms() {
    let (mut resolver, start) = (resolver(|_| {}), 0xffff_ffff_c000_1000);
    map(&mut resolver, None, [start, 0x80, 0], "[bpf_prog_6deef7357e7b4530_filter]", &[]);
    assert_eq!(resolver.name_at(None, Mode::Kernel, start + 0x7f), "bpf_prog_6deef7357e7b4530_filter");
    assert_eq!(notes(&resolver), "");
}

#[test]
fn a_note_gives_the_recorded_path_and_the_places_tried() {
    let mut resolver = resolver(|options| {
        options.symfs = Some("/absent/copy".into());
        options.build_id_cache = Some("/absent/cache".into());
    });
    map(&mut resolver, Some(1), [0x1000, 0x1000, 0], "/absent/bin/app", &[0xab, 0xcd]);
    resolver.name_at(Some(1), Mode::User, 0x1010);
    let places = "/absent/copy/absent/bin/app, /absent/copy/app, /absent/bin/app, /absent/copy/.debug/.build-id/ab/cd, \
                  /absent/cache/.build-id/ab/cd";
    let notes = notes(&resolver).replace('\\', "/");
    assert!(notes.starts_with("functions in /absent/bin/app have") && notes.contains(places), "{notes}");
}
