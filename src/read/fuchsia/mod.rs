//! Fuchsia cpuperf: a buffer per CPU and iteration, in one file or many.

mod buffer;
mod declare;
mod decode;
mod names;
mod side_files;
mod span;
mod survey;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use buffer::{Buffer, Payload, RawRecord};
use declare::Declarations;
use side_files::Spec;
use survey::Survey;

pub(super) use buffer::recognises;
pub(super) use side_files::{BufferFile, Session, is_spec};

use super::bytes::{Bytes, Seekable};
use super::feed::Feed;
use super::{IdRevision, Progress, ReadOptions};
use crate::record::{About, Format, Note, NoteKind, Record, Run};
use crate::{Error, Result, setting};

/// The buffers of one recording, and where its spec may lie.
pub(super) struct Recording {
    files: Vec<BufferFile>,
    /// The recording's only file, if it is already open. A stream cannot be opened again.
    opened: Option<Seekable>,
    folder: Option<PathBuf>,
    /// The names that its spec may have, without the extension.
    stems: Vec<String>,
    session: Option<Session>,
}

/// A buffer, with its CPU and iteration.
struct FoundBuffer<'a> {
    iteration: u32,
    cpu: u32,
    buffer: &'a Buffer,
    input: &'a mut Seekable,
}

impl Recording {
    pub fn of_bytes(bytes: Bytes, path: Option<&Path>) -> Result<Self> {
        let recording = Self::of_files(&[path.unwrap_or(Path::new("")).into()]);
        Ok(Recording {
            opened: Some(bytes.into_seekable()?),
            folder: recording.folder.filter(|_| path.is_some()),
            ..recording
        })
    }

    pub fn of_files(paths: &[PathBuf]) -> Self {
        let mut files: Vec<BufferFile> = paths.iter().map(|path| BufferFile::named(path).0).collect();
        // A buffer sorts before its compressed copy, which is then left out.
        files.sort_by_key(|file| (file.iteration, file.cpu, file.cpu.map(|_| file.path.as_os_str().len())));
        let stems = BufferFile::named(&paths[0]).1.into_iter().chain(stems_of(&paths[0])).collect();
        Recording { files, opened: None, folder: paths[0].parent().map(Path::to_path_buf), stems, session: None }
    }

    /// The buffers of a session that comes from a pipe are looked for in the current folder.
    pub fn of_session(session: Session, path: Option<&Path>) -> Self {
        let folder = path.and_then(Path::parent).unwrap_or(Path::new(""));
        let stems = path.into_iter().flat_map(stems_of).chain([session.prefix().into()]).collect();
        Recording {
            files: session.files_in(folder),
            opened: None,
            folder: Some(folder.into()),
            stems,
            session: Some(session),
        }
    }

    pub fn buffer_files(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().map(|file| file.path.clone())
    }

    pub fn specs(&self) -> Vec<PathBuf> {
        let stems: Vec<&str> = self.stems.iter().map(String::as_str).collect();
        self.folder.as_ref().map(|folder| Spec::beside(folder, &stems)).unwrap_or_default()
    }

    pub fn read(mut self, options: &ReadOptions, feed: &mut Feed<'_>) -> Result<()> {
        let mut survey = self.survey(survey::FIRST_PASS_BYTES)?;
        if survey.needs_whole_buffers() {
            survey = self.survey(u64::MAX)?;
        }
        let span = survey.span();
        let is_arm = survey.arch == names::ARM64;
        let model =
            self.session.as_ref().and_then(|session| session.model_name.clone()).filter(|model| model != "default");
        let arch = (survey.arch != 0).then(|| if is_arm { "aarch64" } else { "x86_64" }.into());
        feed.send(Record::About(&About {
            format: Format::Fuchsia,
            begin: span.begin,
            cpu_model: model,
            arch,
            ..About::default()
        }))?;
        let spec = self.spec(options, &survey, feed)?;
        let revision = self.revision(options, &survey, spec.as_ref(), feed)?;
        let mut declarations = Declarations::new(&survey, revision, spec.as_ref(), &options.periods, feed)?;

        let mut current = None;
        let mut remarks = Vec::from_iter(self.missing_buffer().into_iter().chain(span.moved.note()));
        let mut warned_of_clock = false;
        let faults = self.for_each_buffer(&options.progress, |FoundBuffer { iteration, cpu, buffer, input }| {
            if current.replace(iteration).is_some_and(|previous| previous != iteration) {
                feed.send(Record::RunEnd(&Run::default()))?;
            }
            if buffer.is_full {
                remarks.push(NoteKind::PartlyMeasured.incomplete(format!(
                    "the buffer of CPU {cpu} was FULL, so counting stopped early; raise buffer_size_in_mb or the rate in the .cpspec"
                )));
            }
            if buffer.ticks_per_second == 0 && !std::mem::replace(&mut warned_of_clock, true) {
                remarks.push(NoteKind::OddTimes.warning(format!("the buffer of CPU {cpu} gives 0 ticks per second, so it has totals but no times")));
            }
            decode::decode(cpu, buffer, &span.believed, input, &mut declarations, feed)
        })?;
        first_few(faults).into_iter().chain(first_few(remarks)).try_for_each(|note| feed.note(note))
    }

    /// Prints the records as Fuchsia's raw printer does.
    pub fn dump(mut self, progress: &Progress, out: &mut dyn Write) -> Result<Vec<Note>> {
        let (mut current, mut records) = (None, 0u64);
        let faults = self.for_each_buffer(progress, |FoundBuffer { iteration, cpu, buffer, input }| {
            if current.replace(iteration) != Some(iteration) {
                writeln!(out, "\nIteration {iteration}\n==============").map_err(Error::output)?;
            }
            buffer.walk(input, buffer.records(), |record| {
                records += 1;
                if record.offset == buffer.records().start {
                    writeln!(out, "\nTrace {cpu}\n--------").map_err(Error::output)?;
                }
                print(record, out).map_err(Error::output)
            })?;
            if buffer.is_full {
                Err(Error::at_byte(buffer.start + buffer.length, "the buffer was FULL"))
            } else {
                Ok(())
            }
        })?;
        if records == 0
            && let Some(fault) = faults.first()
        {
            return Err(Error::Unusable(fault.message.clone()));
        }
        writeln!(out).map_err(Error::output)?;
        Ok(first_few(faults))
    }

    /// Warns of the first buffer that is missing from the sequence of file names, as after a failed save.
    fn missing_buffer(&self) -> Option<Note> {
        let named: BTreeSet<_> = self.files.iter().filter_map(|file| Some((file.iteration, file.cpu?))).collect();
        let last_cpu = named.iter().map(|&(_, cpu)| cpu).max().filter(|_| named.len() > 1)?;
        let iterations: BTreeSet<u32> = named.iter().map(|&(iteration, _)| iteration).collect();
        let mut expected = iterations.into_iter().flat_map(|iteration| (0..=last_cpu).map(move |cpu| (iteration, cpu)));
        let (iteration, cpu) = expected.find(|buffer| !named.contains(buffer))?;
        Some(
            NoteKind::PartlyMeasured
                .warning(format!("no file is given for CPU {cpu} in iteration {iteration}, so the totals lack it")),
        )
    }

    fn survey(&mut self, depth: u64) -> Result<Survey> {
        let mut survey = Survey::default();
        self.for_each_buffer(&Progress::default(), |FoundBuffer { cpu, buffer, input, .. }| {
            survey.add(cpu, buffer, input, depth)
        })?;
        Ok(survey)
    }

    fn spec(&self, options: &ReadOptions, survey: &Survey, feed: &mut Feed<'_>) -> Result<Option<Spec>> {
        let open =
            |path: &Path| Spec::open(path).map_err(|error| Error::Unusable(format!("{}: {error}", path.display())));
        if let Some(path) = &options.spec {
            return open(path).map(Some);
        }
        let [path] = &self.specs()[..] else { return Ok(None) };
        let spec = open(path)?;
        if self.stems.iter().any(|stem| path.file_stem().is_some_and(|own| own == stem.as_str())) {
            return Ok(Some(spec));
        }
        // A spec with another name is believed only if it lists exactly what was recorded.
        let lists = |revision| {
            survey.ids.keys().all(|&id| {
                names::look_up(survey.arch, revision, id).is_some_and(|event| event.position_in(&spec).is_some())
            })
        };
        if spec.events.len() != survey.ids.len() || !(lists(IdRevision::SixTen) || lists(IdRevision::FiveEleven)) {
            return Ok(None);
        }
        feed.note(NoteKind::Assumed.info(format!("periods are from {}", path.display())))?;
        Ok(Some(spec))
    }

    fn revision(
        &self,
        options: &ReadOptions,
        survey: &Survey,
        spec: Option<&Spec>,
        feed: &mut Feed<'_>,
    ) -> Result<IdRevision> {
        let session_is_old = self.session.as_ref().is_some_and(|session| session.model_name.is_none());
        if let Some(revision) = options.id_revision.or_else(|| survey.revision(spec, session_is_old)) {
            return Ok(revision);
        }
        let (revision, matters) = survey.likeliest_revision();
        if matters {
            feed.note(NoteKind::Assumed.warning(format!("its event ids exist in both layouts, 6+10 and 5+11, and were read as fixed counters; {} chooses the layout", setting("id_revision"))))?;
        }
        Ok(revision)
    }

    /// Visits every buffer that can be found. Damage to one buffer becomes a note, and the others are still read.
    fn for_each_buffer(
        &mut self,
        progress: &Progress,
        mut visit: impl FnMut(FoundBuffer<'_>) -> Result<()>,
    ) -> Result<Vec<Note>> {
        let (mut faults, mut next_cpu) = (Vec::new(), 0);
        for copies in self.files.chunk_by(BufferFile::is_same_buffer) {
            let file = &copies[0];
            faults.extend(copies[1..].iter().map(|copy| {
                NoteKind::LeftOut.warning(format!(
                    "{} is left out as a copy of {}",
                    copy.path.display(),
                    file.path.display()
                ))
            }));
            let prefix = if self.opened.is_some() { String::new() } else { format!("{}: ", file.path.display()) };
            let mut note_damage = |outcome: Result<()>, cpu: Option<u32>| match outcome {
                Err(error)
                    if error.spares_earlier_records()
                        || matches!(error, Error::Unusable(_) | Error::TooLarge(_) if cpu.is_none() && !prefix.is_empty()) =>
                {
                    let whose = cpu.map(|cpu| format!("; the rest of CPU {cpu} is missing")).unwrap_or_default();
                    faults.push(NoteKind::Damaged.incomplete(format!("{prefix}{error}{whose}")));
                    Ok(())
                }
                outcome => outcome,
            };
            let mut reopened;
            let input = match &mut self.opened {
                Some(input) => input,
                None => match Bytes::open(&file.path, progress).and_then(Bytes::into_seekable) {
                    Ok(input) => {
                        reopened = input;
                        &mut reopened
                    }
                    Err(error) => {
                        note_damage(Err(error), None)?;
                        continue;
                    }
                },
            };
            let (buffers, remark) = match Buffer::find_all(input) {
                Ok(found) => found,
                Err(error) => (note_damage(Err(error), None).map(|()| Vec::new())?, None),
            };
            next_cpu = file.cpu.unwrap_or(next_cpu);
            for buffer in &buffers {
                note_damage(
                    visit(FoundBuffer { iteration: file.iteration, cpu: next_cpu, buffer, input }),
                    Some(next_cpu),
                )?;
                next_cpu = next_cpu.saturating_add(1);
            }
            let cut = input.cut_by.as_ref().map(|error| NoteKind::Damaged.incomplete(error.to_string()));
            faults.extend(
                remark.into_iter().chain(cut).map(|note| Note { message: format!("{prefix}{}", note.message), ..note }),
            );
        }
        Ok(faults)
    }
}

/// `trace.bin.gz` may go with `trace.bin.cpspec` or `trace.cpspec`.
fn stems_of(path: &Path) -> Vec<String> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    std::iter::successors(Some(&*name), |name| Some(name.rsplit_once('.')?.0)).map(String::from).collect()
}

/// Keeps the first few notes, so that a fault in every CPU's buffer does not fill the screen.
fn first_few(mut notes: Vec<Note>) -> Vec<Note> {
    const SHOWN: usize = 4;
    if let Some(severity) = notes.iter().skip(SHOWN).map(|note| note.severity).max() {
        let message = format!("and {} more like these", notes.len() - SHOWN);
        notes.splice(SHOWN.., [Note { severity, message, ..notes[SHOWN].clone() }]);
    }
    notes
}

fn print(RawRecord { offset, event, payload }: RawRecord<'_>, out: &mut dyn Write) -> std::io::Result<()> {
    write!(out, "{offset:04x}: ")?;
    match payload {
        Payload::Time(ticks) => writeln!(out, "Time: {ticks}"),
        Payload::Tick => writeln!(out, "Tick: Event {event:#x}"),
        Payload::Count(count) => writeln!(out, "Count: Event {event:#x}, {count}"),
        Payload::Value(value) => writeln!(out, "Value: Event {event:#x}, {value}"),
        Payload::Pc { aspace, pc } => writeln!(out, "PC: Event {event:#x}, aspace {aspace:#x}, pc {pc:#x}"),
        Payload::LastBranch { aspace, entries } => {
            writeln!(out, "LastBranch: Event {event:#x}, aspace {aspace:#x}, {} branches", entries.len())
        }
    }
}
