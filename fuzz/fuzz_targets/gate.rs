//! A limits file, and the two reports or saved tallies that it judges.
#![no_main]

use cpuperf_import::Result;
use cpuperf_import::tally::Merger;
use cpuperf_import::tally::gate::Gate;
use cpuperf_import_fuzz::{Choices, assert_json, assert_plain, files, tally_of};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|input: &[u8]| {
    if let Some((choices, input)) = Choices::split(input) {
        let _ = check(choices, files(input));
    }
});

fn check(mut choices: Choices, [limits, head, base]: [&[u8]; 3]) -> Result<()> {
    let gate = Gate::from_toml(&String::from_utf8_lossy(limits)).unwrap_or_default();
    let (mut head, base) = (tally_of(head)?, tally_of(base).ok());
    if let (Some(base), true) = (&base, choices.pick([false, true])) {
        let mut merger = Merger::default();
        merger.add(head)?;
        merger.add(base.clone())?;
        head = merger.finish()?;
    }
    let judgement = gate.judge(base.as_ref(), &head)?;
    match choices.pick(["table", "markdown", "json", "junit"]) {
        "table" => assert_plain(&judgement.to_table()),
        "markdown" => assert_plain(&judgement.to_markdown()),
        "json" => assert_json(judgement.to_json().as_bytes()),
        _ => drop(roxmltree::Document::parse(&judgement.to_junit()).unwrap()),
    }
    Ok(())
}
