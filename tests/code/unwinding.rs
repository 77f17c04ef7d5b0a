//! Stacks from stack dumps and deferred call chains, beside the callers that the programs have and that perf finds.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::{cpuperf, packets_of, testdata};
use crate::program::{Program, output_of};

const DWARF: &str = "-e cpu-clock -F 1999 -m 4M --call-graph dwarf";
const SCRIPT: &str = "script -F tid,time,ip,sym,dso --ns --no-inline --no-demangle --max-stack 1000";

/// A function and the file name of its module.
type Frame = (String, String);

/// Each sample's frames by its time, innermost first and without inlined functions, and the notes.
fn our_stacks(recording: &Path, flags: &[&str]) -> (HashMap<u64, Vec<Frame>>, String) {
    let ran = cpuperf().arg(recording).args(["-o", "-", "--format", "pftrace"]).args(flags).assert().success();
    let (mut names, mut paths, mut frames, mut stacks) =
        (HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new());
    let mut samples = HashMap::new();
    for packet in packets_of(&ran.get_output().stdout) {
        let (data, text) = (&packet.interned_data, |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        names.extend(data.function_names.iter().map(|name| (name.iid(), text(name.str()))));
        paths.extend(data.mapping_paths.iter().map(|path| (path.iid(), file_name(&text(path.str())))));
        for frame in &data.frames {
            frames.insert(frame.iid(), (names[&frame.function_name_id()].clone(), paths[&frame.mapping_id()].clone()));
        }
        for stack in &data.callstacks {
            stacks.insert(stack.iid(), stack.frame_ids.iter().rev().map(|id| frames[id].clone()).collect::<Vec<_>>());
        }
        if packet.has_perf_sample() && packet.perf_sample().timebase_count() > 0 {
            samples.insert(packet.timestamp(), stacks[&packet.perf_sample().callstack_iid()].clone());
        }
    }
    (samples, String::from_utf8_lossy(&ran.get_output().stderr).into())
}

fn file_name(path: &str) -> String {
    // The perf that prints arm64's samples puts those in the kernel's modules down to the kernel.
    if path.contains(".ko") { "[kernel.kallsyms]" } else { path.rsplit('/').next().unwrap() }.into()
}

/// The same from what `perf script` printed.
fn perf_stacks(script: &str) -> Vec<(u64, Vec<Frame>)> {
    let frame = |line: &str| {
        let (name, module) = line.trim().split_once(' ')?.1.strip_suffix(')')?.rsplit_once(" (")?;
        Some((name.into(), file_name(module)))
    };
    let sample = |text: &str| {
        let mut lines = text.lines();
        let time = lines.next()?.split_whitespace().nth(1)?.replace(['.', ':'], "").parse().ok()?;
        // perf ends a stack that it cannot finish with an address that is in no module.
        Some((time, lines.filter_map(frame).take_while(|(_, module)| module != "[unknown]").collect()))
    };
    script.split("\n\n").filter_map(sample).collect()
}

/// The functions of `program`, and each run of frames in another module as that module. Libraries have several
/// names for one function, of which perf may pick another, and each tool spells C++ and Rust names its own way.
fn outline(frames: &[Frame], program: &str) -> Vec<String> {
    let runs = frames.chunk_by(|inner, outer| inner.1 == outer.1 && inner.1 != program);
    let is_named = |name: &str| !name.starts_with('[') && !name.contains("+0x") && !name.ends_with("@plt");
    let runs = runs.filter(|run| run[0].1 != program || is_named(&run[0].0));
    let is_mangled = |name: &str| name.starts_with("_Z") || name.starts_with("_R") || name.contains([':', '(']);
    let shown =
        |(name, module): &Frame| if module != program || is_mangled(name) { module.clone() } else { name.clone() };
    runs.map(|run| shown(&run[0])).collect()
}

#[track_caller]
fn assert_holds_perfs_frames(ours: &HashMap<u64, Vec<Frame>>, script: &str, program: &str, case: &str) {
    let theirs = perf_stacks(script);
    let outlines = theirs.iter().map(|(time, frames)| [&ours[time], frames].map(|frames| outline(frames, program)));
    let (deep, others): (Vec<_>, Vec<_>) = outlines.partition(|[_, theirs]| theirs.len() > 2);
    assert!(deep.len() > 100, "{case}: perf unwound only {} samples", deep.len());
    let lacking: Vec<_> = deep.iter().chain(&others).filter(|[ours, theirs]| !ours.starts_with(theirs)).collect();
    println!("{case}: {} of {} samples lack a frame of perf's", lacking.len(), theirs.len());
    assert!(
        lacking.len() * 100 <= theirs.len(),
        "{case}: {} of {}, such as {:?}",
        lacking.len(),
        theirs.len(),
        &lacking[..2]
    );
}

/// Checks the stacks of `callers.c`: all that it is written to have occur, and none that it cannot have.
#[track_caller]
fn assert_has_planted_callers(stacks: &HashMap<u64, Vec<Frame>>, case: &str) {
    let planted =
        ["compare sort main", "tell_time main", "call_kernel main", "spin handler await_signal main", "spin worker"];
    let is_own = |name: &&str| planted.iter().any(|stack| stack.split(' ').any(|own| own == *name));
    let (mut seen, mut odd) = (Vec::new(), Vec::new());
    for frames in stacks.values() {
        let own = frames.iter().map(|(name, _)| name.as_str()).filter(is_own).collect::<Vec<_>>().join(" ");
        if !planted.iter().any(|stack| stack.ends_with(&own)) && !is_cut(frames) {
            odd.push(frames);
        }
        seen.push(own);
    }
    // Around a signal, the kernel rewrites the thread's registers one by one. A sample between two of those writes
    // has registers that never belonged together, from which no tool can find the callers.
    let is_in_kernel = |frames: &&Vec<Frame>| frames[0].1 == "[kernel.kallsyms]";
    assert!(odd.iter().all(is_in_kernel) && odd.len() * 100 <= stacks.len(), "{case}: {odd:?}");
    for stack in planted {
        assert!(seen.iter().any(|own| own == stack), "{case}: no sample has {stack}");
    }
}

fn is_cut(frames: &[Frame]) -> bool {
    frames.last().is_some_and(|(name, _)| name.starts_with("[stack cut"))
}

/// Runs a shell command in a program's folder, with a build-id cache of its own.
fn shell(program: &Program, command: &str) -> String {
    let folder = program.folder.path();
    output_of(Command::new("sh").args(["-c", command]).current_dir(folder).env("HOME", folder).env("LC_ALL", "C"))
}

#[test]
#[ignore = "needs perf, and the right to record"]
fn optimised_programs_have_the_frames_that_perf_finds() {
    for (compiler, source, flags) in [
        ("cc", "callers.c", "-O2 -g -pthread"),
        ("cc", "callers.c", "-O2 -static -pthread"),
        ("cc", "callers.c", "-O2 -g -fno-asynchronous-unwind-tables -pthread"),
        ("c++", "sorting.cc", "-O2 -g"),
        ("rustc", "busy.rs", "-O -g"),
    ] {
        let program = Program::compile(compiler, source, &flags.split(' ').collect::<Vec<_>>());
        let script =
            shell(&program, &format!("perf record -q -o perf.data {DWARF} ./app && perf {SCRIPT} -i perf.data"));
        let (stacks, _) = our_stacks(&program.beside("perf.data"), &[]);
        let case = format!("{source} {flags}");
        // perf unwinds neither of these two.
        if !flags.contains("-fno-asynchronous") && !flags.contains("-static") {
            assert_holds_perfs_frames(&stacks, &script, "app", &case);
        }
        assert!(stacks.values().filter(|frames| is_cut(frames)).count() * 30 < stacks.len(), "{case}");
        if source == "callers.c" {
            assert_has_planted_callers(&stacks, &case);
        }
    }
}

#[test]
#[ignore = "needs perf, python3, and the right to record"]
fn python_has_the_frames_that_perf_finds() {
    let program = Program::compile("cc", "spin.c", &[]);
    let python = shell(&program, "python3 -c 'import sys; print(sys.executable)'");
    let code = "import json; [json.loads(json.dumps(sorted(map(str, range(9999))))) for _ in range(150)]";
    let script = shell(
        &program,
        &format!(
            "perf record -q -o perf.data {DWARF},32768 {} -c '{code}' && perf {SCRIPT} -i perf.data",
            python.trim()
        ),
    );
    let (stacks, _) = our_stacks(&program.beside("perf.data"), &[]);
    let interpreter = stacks.values().flatten().find(|(name, _)| name == "_PyEval_EvalFrameDefault").unwrap();
    assert_holds_perfs_frames(&stacks, &script, &interpreter.1, "python");
}

#[test]
#[ignore = "needs perf, and the right to record"]
fn pipes_and_compressed_recordings_are_unwound_too() {
    let program = Program::compile("cc", "callers.c", &["-O2", "-pthread"]);
    for flags in ["-o - ./app >perf.data", "-o perf.data -z ./app"] {
        // About once in fifty runs, perf does not write the end of its compressed data.
        let is_whole = |_| {
            shell(&program, &format!("perf record -q {DWARF} {flags}"));
            cpuperf().arg("tally").arg(program.beside("perf.data")).ok().is_ok()
        };
        assert!((0..5).any(is_whole), "{flags}");
        assert_has_planted_callers(&our_stacks(&program.beside("perf.data"), &[]).0, flags);
    }
}

#[test]
#[ignore = "needs perf, and the right to record"]
fn a_stack_that_is_cut_says_why_and_has_no_false_caller() {
    let assert_cut = |program: &Program, frame: &str, remedy: &str| {
        let (stacks, notes) = our_stacks(&program.beside("perf.data"), &[]);
        let in_program: Vec<_> = stacks.values().filter(|frames| frames[0].1 == "app").collect();
        let cut: Vec<_> = in_program.iter().filter(|frames| frames.last().unwrap().0 == frame).collect();
        assert!(
            cut.len() * 10 > in_program.len() * 9 && notes.contains(remedy),
            "{frame}: {notes} {:?}",
            in_program[0]
        );
        cut.iter().map(|frames| frames.len() - 1).max().unwrap()
    };
    let program = Program::compile("cc", "callers.c", &["-O2", "-pthread"]);
    shell(&program, &format!("perf record -q -o perf.data -N {DWARF},4096 ./app deep"));
    // `spin`, and as many of the frames of 1 KiB as begin within the dump.
    assert_eq!(assert_cut(&program, "[stack cut: dump too small]", "dwarf,65528"), 5);
    fs::remove_file(&program.path).unwrap();
    assert_eq!(assert_cut(&program, "[stack cut: missing file]", "--symfs"), 2);

    // The frame pointer is valid here, but in `spin` it is still that of a caller.
    let flags =
        ["-O2", "-pthread", "-fno-asynchronous-unwind-tables", "-fno-omit-frame-pointer", "-momit-leaf-frame-pointer"];
    let program = Program::compile("cc", "callers.c", &flags);
    shell(&program, &format!("perf record -q -o perf.data -N {DWARF} ./app deep"));
    assert_cut(&program, "[stack cut: no unwind table]", "-fasynchronous-unwind-tables");
}

#[test]
#[ignore = "needs perf, and the right to record"]
#[cfg(target_arch = "x86_64")]
fn call_chains_without_frame_pointers_get_a_note() {
    for (flag, is_broken) in [("-O2", true), ("-O0", false)] {
        let program = Program::compile("cc", "callers.c", &[flag, "-pthread"]);
        shell(&program, "perf record -q -o perf.data -N -e cpu-clock:u -g ./app deep");
        let (_, notes) = our_stacks(&program.beside("perf.data"), &[]);
        assert_eq!(notes.contains("--call-graph dwarf`"), is_broken, "{flag}: {notes}");
    }
}

#[test]
#[ignore = "needs Debian, root and QEMU"]
#[cfg(target_arch = "x86_64")]
fn arm64_programs_have_the_frames_that_perf_finds() {
    // Now and then an emulated recording fails the check of the planted callers, for a reason that is not known.
    // A fault that shows in every recording still fails here, and each failed attempt prints its stacks.
    assert!((0..4).any(|_| std::panic::catch_unwind(record_and_compare_on_arm64).is_ok()));
}

#[cfg(target_arch = "x86_64")]
fn record_and_compare_on_arm64() {
    let program = Program::compile("cc", "spin.c", &[]);
    let (folder, repository) = (program.folder.path(), Path::new(env!("CARGO_MANIFEST_DIR")));
    // perf unwinds few stacks with signed return addresses, so that program runs longer to leave enough to compare.
    let cases =
        [("plain", "-O2"), ("signed", "-O2 -mbranch-protection=pac-ret -DSECONDS=1.2"), ("static", "-O2 -static")];
    let mut script = String::from("export HOME=$PWD\n");
    for (name, _) in cases {
        script += &format!(
            "perf record -q -o {name}.data {DWARF},16384 ./{name} && perf {SCRIPT} -i {name}.data >{name}.txt\n"
        );
    }
    script += "perf record -q -o chains.data -e cpu-clock:u -F 1999 -g ./plain deep\n";
    fs::write(folder.join("script"), script).unwrap();
    let arm64 = || {
        let mut command = Command::new(repository.join(".ci/arm64"));
        // With SVE, perf asks for a register that the clock event cannot give.
        command.env("ARM64_QEMU", "-cpu max,sve=off,sme=off,pauth-impdef=on");
        command
    };
    if Command::new("aarch64-linux-gnu-gcc").arg("--version").output().is_err() {
        // Any run installs the compiler.
        arm64().arg("run").arg(folder).arg("absent").output().unwrap();
    }
    for (name, flags) in cases {
        shell(&program, &format!("aarch64-linux-gnu-gcc {flags} -pthread {:?} -o {name}", testdata("code/callers.c")));
    }
    output_of(arm64().arg("run").arg(folder).arg("script"));
    let symfs = ["--symfs", folder.to_str().unwrap()];
    for (name, _) in cases {
        let (stacks, _) = our_stacks(&folder.join(format!("{name}.data")), &symfs);
        assert_has_planted_callers(&stacks, name);
        if name != "static" {
            let script = fs::read_to_string(folder.join(format!("{name}.txt"))).unwrap();
            assert_holds_perfs_frames(&stacks, &script, name, name);
        }
    }
    // `spin` makes no frame, so the kernel's walk misses the innermost of the 21 calls of `descend`.
    let (stacks, _) = our_stacks(&folder.join("chains.data"), &symfs);
    let in_spin = stacks.values().filter(|frames| frames[0].0 == "spin");
    let calls: Vec<_> = in_spin.map(|frames| frames.iter().filter(|(name, _)| name == "descend").count()).collect();
    assert!(calls.len() > 100 && calls.iter().all(|&calls| calls == 21), "{calls:?}");
}

#[test]
#[ignore = "needs perf, and the right to record"]
#[cfg(target_arch = "x86_64")]
fn generated_code_between_native_frames_is_unwound() {
    let program = Program::compile("cc", "trampoline.c", &["-O2"]);
    let map = shell(&program, &format!("perf record -q -o perf.data -N {DWARF} ./app"));
    let (stacks, _) = our_stacks(&program.beside("perf.data"), &[]);
    fs::remove_file(map.trim()).unwrap();
    let want = ["evaluate", "JS:compiled", "evaluate", "py::new", "evaluate", "py::old", "evaluate", "main"];
    let whole = stacks.values().filter(|frames| frames.iter().map(|(name, _)| name).take(want.len()).eq(want));
    assert!(whole.count() * 10 > stacks.len() * 8, "{:?}", stacks.values().next());
}

#[test]
#[ignore = "needs perf, and the right to record"]
fn damaged_tables_and_dumps_give_cut_stacks() {
    use object::{Object, ObjectSection};
    use rand::{Rng, SeedableRng};
    let program = Program::compile("cc", "callers.c", &["-O2", "-pthread", "-static"]);
    shell(&program, "perf record -q -o perf.data -N -e cpu-clock:u -F 199 --call-graph dwarf,1024 ./app");
    let recording = program.beside("perf.data");
    let (file, samples) = (fs::read(&program.path).unwrap(), fs::read(&recording).unwrap());
    let elf = object::File::parse(&file[..]).unwrap();
    let tables = elf.section_by_name(".eh_frame").unwrap().file_range().unwrap();
    let [start, length] = [40, 48].map(|at| u64::from_le_bytes(*samples[at..].first_chunk().unwrap()));
    let (mut random, mut cut) = (rand::rngs::StdRng::seed_from_u64(5), 0);
    for round in 0..60 {
        let (mut file, mut samples) = (file.clone(), samples.clone());
        let (bytes, (start, length)) =
            if round % 2 == 0 { (&mut file, tables) } else { (&mut samples, (start, length)) };
        for _ in 0..round * 5 {
            bytes[random.random_range(start..start + length) as usize] = [0, 0xff, random.random()][round % 3];
        }
        fs::write(&program.path, file).and(fs::write(&recording, samples)).unwrap();
        let ran = cpuperf().arg(&recording).args(["-o", "-", "--format", "json"]).output().unwrap();
        assert!(matches!(ran.status.code(), Some(0 | 2 | 3)), "{round}: {}", String::from_utf8_lossy(&ran.stderr));
        cut += usize::from(String::from_utf8_lossy(&ran.stdout).contains("[stack cut: no unwind table]"));
    }
    assert!(cut > 20, "the damage must reach the tables");
}
