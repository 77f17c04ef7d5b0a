//! The values of flags: times, lists, patterns, limits, formulas and CPU models.
#![no_main]

#[expect(dead_code, reason = "the commands use the rest")]
#[path = "../../src/cli/flags.rs"]
mod flags;

use clap::Parser;
// The included file looks for these in its own crate.
use cpuperf_import::{events, read, record, report, select, track};

use cpuperf_import::events::{AttrCode, kind, vendor_name};
use cpuperf_import::metrics::{Formula, MetricOptions};
use cpuperf_import::report::{exact_time, parse_time};
use cpuperf_import::tally::Amount;
use cpuperf_import::tally::gate::{Gate, Limit};
use cpuperf_import_fuzz::{Choices, tally_of};
use libfuzzer_sys::fuzz_target;

#[derive(Parser)]
struct Shared {
    #[command(flatten)]
    track: flags::TrackFlags,
    #[command(flatten)]
    read: flags::ReadFlags,
}

fuzz_target!(|input: &[u8]| {
    let Some((mut choices, Ok(text))) = Choices::split(input).map(|(choices, rest)| (choices, str::from_utf8(rest)))
    else {
        return;
    };
    choices.pick([time, amount, formula, limit, cpu_model, shared])(text);
});

fn time(text: &str) {
    if let Ok(nanos) = parse_time(text) {
        assert_eq!(parse_time(&exact_time(nanos)).unwrap(), nanos);
    }
}

fn amount(text: &str) {
    if let Ok(amount) = text.parse::<Amount>() {
        assert_eq!(amount.to_string().parse::<Amount>().ok(), Some(amount));
    }
}

fn formula(text: &str) {
    let formulas = text.parse::<Formula>().into_iter().collect();
    judge(Gate { metrics: MetricOptions { formulas, ..Default::default() }, ..Gate::default() });
}

fn limit(text: &str) {
    let limits = [Limit::change(text), Limit::max(text), Limit::min(text)];
    judge(Gate { limits: limits.into_iter().flatten().collect(), ..Gate::default() });
}

fn judge(gate: Gate) {
    if !gate.metrics.formulas.is_empty() || !gate.limits.is_empty() {
        let tally = tally_of(b"200,,cycles,1000,100.00,,\n300,,instructions,1000,100.00,,\n").unwrap();
        let _ = gate.judge(Some(&tally), &tally).map(|judgement| judgement.to_table());
    }
}

fn cpu_model(text: &str) {
    vendor_name(text, None, &AttrCode::new(kind::RAW, 0xc4));
}

fn shared(text: &str) {
    if let Ok(flags) = Shared::try_parse_from(["cpuperf-import"].into_iter().chain(text.split('\n'))) {
        let _ = (flags.track.options(None, None), flags.read.options());
    }
}
