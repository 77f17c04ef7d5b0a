//! `--fit` shrinks a trace that would not open, and keeps its counts.

use std::io::Cursor;

use cpuperf_import::convert::{Contents, ConvertOptions, Trace};
use cpuperf_import::read::{Input, ReadOptions};

use crate::folder::Folder;
use crate::fuchsia::MS;
use crate::perf_file::{Attr, CALLCHAIN, PC, PLAIN, PerfFile};
use crate::viewer::View;

fn convert(perf: &PerfFile, options: &ConvertOptions) -> (View, Contents) {
    let mut trace = Trace::new(Vec::new(), options.clone()).unwrap();
    let mut converter = trace.converter(None, None);
    Input::from_reader("input", Cursor::new(perf.file())).read(&ReadOptions::default(), &mut converter).unwrap();
    converter.finish().unwrap();
    let (bytes, contents) = trace.finish().unwrap();
    (View::of_protobuf(&bytes), contents)
}

#[test]
fn fitting_buckets_the_counts_and_thins_the_samples_evenly() {
    let mut perf = PerfFile::new(&[PLAIN]);
    for sample in 0..8000 {
        perf.cpu = sample % 4;
        // A count that equals the previous one would add no point.
        perf.sample(1, (sample + 1) * MS, [9, 11][sample as usize / 4 % 2], &[]);
    }
    let mut options = ConvertOptions::default();
    let mut contents = convert(&perf, &options).1;
    assert!(!contents.is_too_big(options.format) && options.fit(&contents).is_empty());

    (contents.points, contents.samples) = (1000 * contents.points, 1000 * contents.samples);
    assert!(contents.is_too_big(options.format));
    assert_eq!(options.fit(&contents).len(), 2);
    // Four CPUs' 8 s in about two million points. Drawing those would only be slow.
    assert_eq!(options.track.bucket.take(), Some(20_000));
    let view = convert(&perf, &options).0;
    view.assert_area("cycles", 79_964.0, "the fitted trace");
    let mut kept = [[0usize; 4]; 2];
    for sample in view.samples.iter().map(|sample| (sample.time / MS - 1) as usize) {
        kept[sample / 4000][sample % 4] += 1;
    }
    let share = view.samples.len() / 8;
    assert!((50..500).contains(&share));
    assert!(kept.as_flattened().iter().all(|kept| kept.abs_diff(share) < share / 10), "by half and CPU: {kept:?}");
}

#[test]
#[cfg(unix)]
fn the_summary_names_fit_and_fit_says_what_it_thinned() {
    // JSON spells each stack out, so deep ones with long names make 300 MB of a small input.
    let stack = [vec![100], vec![PC; 100]].concat();
    let mut perf = PerfFile::new(&[Attr { fields: CALLCHAIN, ..PLAIN }]);
    perf.map(&[b'x'; 2000]);
    for sample in 1..=1500 {
        perf.sample(1, sample * MS, 10, &stack);
    }
    let folder = Folder::with(perf.file());
    folder.run("in --no-symbols --format json -o /dev/null", 0).says("add --fit");
    let fitted = folder.run("in --no-symbols --format json -o /dev/null --fit", 0).says("of 1,500 samples");
    assert!((500..1200).contains(&fitted.wrote("sample")) && !fitted.stderr.contains("too big"), "{}", fitted.stderr);
}
