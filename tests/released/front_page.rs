//! The code of the crate's front page and of `docs/`, and every name that they show.

#[cfg(target_os = "linux")]
#[allow(unused_imports)]
use cpuperf_import::live::{Counters, Stat};
#[allow(unused_imports)]
use cpuperf_import::{
    Error,
    branches::BranchCollector,
    convert::Trace,
    events::Machine,
    read::Input,
    record::{Note, Record, Sink},
    tally::{Collector, gate::Gate},
    values::ValueCollector,
};

#[test]
fn the_front_page_runs() -> cpuperf_import::Result<()> {
    use cpuperf_import::read::{Input, ReadOptions};
    use cpuperf_import::tally::Collector;
    use cpuperf_import::tally::gate::{Gate, Limit, Verdict};
    use cpuperf_import::track::TrackOptions;

    let perf_stat = "3000,,instructions,1000,100.00,,\n2000,,cycles,1000,100.00,,\n";
    let mut input = Input::from_reader("example", perf_stat.as_bytes());
    let mut collector = Collector::new(input.name(), TrackOptions::default());
    input.read(&ReadOptions::default(), &mut collector)?;
    let (tally, _notes) = collector.finish()?;
    assert_eq!(tally.events[0].total, Some(3000.into()));

    let gate = Gate { limits: vec![Limit::min("IPC=2")?], ..Gate::default() };
    assert_eq!(gate.judge(None, &tally)?.verdict, Verdict::Fail);
    Ok::<(), cpuperf_import::Error>(())
}

#[test]
fn the_page_of_convert_runs() -> cpuperf_import::Result<()> {
    use cpuperf_import::convert::{ConvertOptions, Trace};
    use cpuperf_import::read::{Input, ReadOptions};

    let mut trace = Trace::new(Vec::new(), ConvertOptions::default())?;
    let mut converter = trace.converter(None, None);
    Input::open("testdata/trace.bin").read(&ReadOptions::default(), &mut converter)?;
    let totals = converter.finish()?;
    let (bytes, contents) = trace.finish()?;
    assert!(totals.complete && contents.points > 0 && !bytes.is_empty());
    Ok::<(), cpuperf_import::Error>(())
}

#[test]
fn the_page_of_events_runs() -> cpuperf_import::Result<()> {
    use cpuperf_import::events::{Machine, MachineOptions};

    let skylake = MachineOptions { cpu_model: Some("GenuineIntel-6-55-4".into()), ..Default::default() };
    let machine = Machine::new(&skylake)?;
    let code = machine.encode("BR_INST_RETIRED:NEAR_TAKEN:u")?[0].code;
    assert_eq!((code.config, code.exclude_kernel), (0x20c4, true));
    assert_eq!(machine.decode(None, &code)?, ["BR_INST_RETIRED.NEAR_TAKEN"]);
    Ok::<(), cpuperf_import::Error>(())
}

fn the_page_of_branches() -> cpuperf_import::Result<()> {
    use cpuperf_import::branches::{BranchCollector, BranchOptions, Order};
    use cpuperf_import::read::{Input, ReadOptions};

    let mut collector = BranchCollector::new(BranchOptions::default());
    Input::open("perf.data").read(&ReadOptions::default(), &mut collector)?;
    for site in collector.finish()?.report(Order::Mispredicted, Some(10))?.sites {
        println!("{}: {:?} of {}", site.from, site.mispredicted, site.count);
    }
    Ok::<(), cpuperf_import::Error>(())
}

#[cfg(target_os = "linux")]
#[allow(unused_variables, clippy::redundant_closure)]
fn the_page_on_live_counters(work: fn()) -> cpuperf_import::Result<()> {
    let counters = cpuperf_import::live::Counters::open(&["instructions:u", "branch-misses:u"])?;
    let (result, counts) = counters.measure(|| work())?;
    println!("{:?}", counts.get("instructions:u"));

    let before = counters.snapshot()?;
    work();
    let counts = counters.snapshot()? - before;
    Ok(())
}
