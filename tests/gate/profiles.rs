//! Tables by line, caller and callee, source listings, and profiles for other tools.

use serde_json::{Value, json};

use crate::common::testdata;
use crate::{Folder, assert_says};

/// `main` calls `walk`, which calls itself and `leaf` at both depths.
const RECURSIVE: &str = "# callgrind format\nevents: Ir\nfl=a.c
fn=main\n1 5\ncfn=walk\ncalls=1 10\n2 330
fn=walk\n10 10\ncfn=leaf\ncalls=1 20\n11 100\ncfn=walk'2\ncalls=1 10\n12 220
fn=walk'2\n10 20\ncfn=leaf\ncalls=1 20\n11 200
fn=leaf\n20 300\ntotals: 335\n";

fn orders() -> Folder {
    Folder::with("", std::fs::read_to_string(testdata("gate/orders-head.out")).unwrap())
}

fn split(folder: &Folder, flags: &str, key: &str) -> Value {
    folder.json(&format!("tally head {flags}"), 0)["events"][0][key].clone()
}

/// The figures are callgrind_annotate's, with and without --inclusive=yes.
#[test]
fn callgrinds_costs_are_split_by_function_caller_and_callee() {
    let folder = orders();
    let own = split(&folder, "--by function", "per_function");
    assert_eq!(json!([own["hash"], own["validate"], own["parse"]]), json!([12_093_520, 1_729_570, 160_000]));
    let all = split(&folder, "--inclusive", "per_inclusive");
    assert_eq!(json!([all["main"], all["parse"], all["price"]]), json!([14_342_786, 8_210_000, 4_173_312]));
    assert_eq!(split(&folder, "--callers hash", "per_caller"), json!({"parse": 8_050_000, "price": 4_043_520}));
    assert_eq!(split(&folder, "--callees parse", "per_callee"), json!({"hash": 8_050_000, "[self]": 160_000}));
    assert_says(&folder.run("tally head --callers hsah", 2).err, "no function called hsah");
}

#[test]
fn recursion_counts_once() {
    let folder = Folder::with("", RECURSIVE);
    assert_eq!(split(&folder, "--inclusive", "per_inclusive"), json!({"main": 335, "walk": 330, "leaf": 300}));
    assert_eq!(split(&folder, "--callees walk", "per_callee"), json!({"leaf": 300, "[self]": 30}));
    assert_eq!(split(&folder, "--callers walk", "per_caller"), json!({"main": 330}));
    assert_eq!(split(&folder, "--by line", "per_line"), json!({"a.c:20": 300, "a.c:10": 30, "a.c:1": 5}));
    assert_eq!(folder.run("head -o - --format folded", 0).out, "main 5\nmain;walk 30\nmain;walk;leaf 300\n");
}

#[test]
fn a_listing_shows_the_source_beside_the_counts() {
    let folder = Folder::with("", RECURSIVE);
    assert_says(&folder.run("tally head --source walk", 0).out, "a.c is not here; --source-dir");
    folder.write("src/a.c", String::from_iter((1..=30).map(|line| format!("text of {line}\n"))));
    let words = |flags: &str, line: &str| {
        let out = folder.run(&format!("tally head --source walk --source-dir src{flags}"), 0).out;
        out.lines().find(|row| row.ends_with(line)).map(|row| Vec::from_iter(row.split_whitespace()).join(" "))
    };
    assert_eq!(words("", "of 10").unwrap(), "8.96% 30 10 text of 10");
    assert_eq!(words("", "of 11").unwrap(), "11 text of 11");
    assert_eq!(words(" --inclusive", "of 11").unwrap(), "89.55% 300 11 text of 11");
    assert_eq!(words("", "of 20"), None);
}

#[test]
fn a_profile_weighs_what_the_tally_counts_under_the_same_filters() {
    let (folder, input) = (Folder::new(), testdata("perf/group.data").display().to_string());
    for flags in ["", " --event page-faults", " --from 10ms --event page-faults"] {
        let folded = folder.run(&format!("{input} --no-symbols -o - --format folded{flags}"), 0).out;
        let sum: u64 = folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
        let modules = &folder.json(&format!("tally {input} --by module{flags}"), 0)["events"][0]["per_module"];
        assert_eq!(sum, modules.as_object().unwrap().values().map(|n| n.as_u64().unwrap()).sum::<u64>(), "{flags}");
    }
    assert_says(&folder.run(&format!("{input} -o out.svg --bucket 1ms"), 2).err, "applies to a timeline");
}

#[test]
fn names_stay_text() {
    let name = "<script>a;b</script> [x](y) | & \u{1b}[2J 12";
    let folder = Folder::with(RECURSIVE, RECURSIVE.replace("leaf", name));
    let folded = folder.run("head -o - --format folded", 0).out;
    assert_says(&folded, "main;walk;<script>a:b</script> [x](y) | & \\u{1b}[2J_12 300\n");
    assert_says(
        &folder.run("diff base head --format markdown", 0).out,
        r"&lt;script&gt;a;b&lt;/script&gt; \[x\](y) \| &amp;",
    );
    for line in ["head -o out.svg", "diff base head -o out.svg"] {
        folder.run(line, 0);
        let (text, options) =
            (folder.read("out.svg"), roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() });
        let picture = roxmltree::Document::parse_with_options(&text, options).unwrap();
        assert_eq!(
            picture.descendants().filter(|node| node.has_tag_name("script")).count(),
            1,
            "only the picture's own"
        );
        let mut titles = picture.descendants().filter(|node| node.has_tag_name("title")).filter_map(|node| node.text());
        assert!(titles.any(|title| title.starts_with("<script>a:b") && title.contains("(300 Ir")), "{line}");
    }
}

#[test]
fn a_sparkline_follows_the_rate_and_times_have_their_unit() {
    let row = |tenth: u32| {
        let faults = if (21..=40).contains(&tenth) { 700 } else { 100 };
        let time = f64::from(tenth) / 10.0;
        format!("{time:.9},{faults},,page-faults,1000,100.00,,\n{time:.9},10.00,msec,task-clock,1000,100.00,,\n")
    };
    let folder = Folder::with("", String::from_iter((1..=82).map(row)));
    let table = folder.run("tally head --sparklines", 0).out;
    let line = |name: &str| table.lines().find(|line| line.starts_with(name)).unwrap();
    let mut bars: Vec<char> = line("page-faults").rsplit(' ').next().unwrap().chars().collect();
    assert_eq!(bars.iter().position(|&bar| bar == '█').map(|at| (at + 1) * 4 / bars.len()), Some(1), "{table}");
    bars.retain(|bar| "▂█".contains(*bar));
    bars.dedup();
    assert_eq!(bars, ['▂', '█', '▂'], "{table}");
    assert_says(line("task-clock"), "820.0 ms");
    assert!(!folder.run("tally head", 0).out.contains('█'), "a pipe gets none");
}
