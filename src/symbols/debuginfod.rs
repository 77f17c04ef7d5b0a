//! Downloads what is missing here from debuginfod servers, by build id, into the cache that gdb and elfutils share.
//!
//! Only a file that is absent or has no symbol table is asked for. A download is used only if it has the build id.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use super::binary::Binary;
#[cfg(feature = "debuginfod")]
use super::download::get;
use super::elf::ElfFile;
use super::finder::{Finder, id_forms, same_build};
use super::modules::Module;
use super::unnamed::Unnamed;
use crate::record::{Note, NoteKind};

/// An empty file in the cache says that no server had the file. elfutils believes it for this long.
const MISS_LASTS: Duration = Duration::from_secs(600);

/// Is told how many bytes have arrived, and how many are to come in all, until it is dropped.
pub(crate) type DownloadProgress = Box<dyn FnMut(u64, Option<u64>)>;

/// Is called with a description before each request. Only the command line sets it.
pub(crate) static SHOW_DOWNLOAD: OnceLock<fn(&str) -> DownloadProgress> = OnceLock::new();

/// The servers that one recording's files are asked for.
pub(super) struct Debuginfod {
    /// A server that fails is taken off this list, so that its time limit is spent only once.
    servers: Vec<String>,
    is_enabled: bool,
    /// One for each server that failed.
    pub notes: Vec<Note>,
}

impl Debuginfod {
    pub fn new(servers: &[String]) -> Self {
        Debuginfod { servers: servers.to_vec(), is_enabled: !servers.is_empty(), notes: Vec::new() }
    }

    /// Downloads a module's file if none was found, and its debug file if it has no symbol table.
    pub fn complete(
        &mut self,
        finder: &Finder,
        module: &Module,
        found: Result<Binary, Unnamed>,
    ) -> Result<Binary, Unnamed> {
        let mut binary = found.or_else(|mut why| {
            let file = self.fetch(&module.build_id, "executable", module.name(), &mut why.tried).ok_or(why)?;
            Ok::<_, Unnamed>(finder.with_debug_file(file, &module.file))
        })?;
        if !binary.is_stripped() {
            return Ok(binary);
        }
        let build_id = binary.build_id().to_vec();
        let Some(debug) = self.fetch(&build_id, "debuginfo", module.name(), &mut binary.debug_places) else {
            return Ok(binary);
        };
        let fetched = || self.fetch(debug.supplement_link()?.1, "debuginfo", module.name(), &mut Vec::new());
        let supplement = finder.supplement(&debug).or_else(fetched);
        Ok(finder.assemble(binary.into_file(), Some(debug), supplement, &module.file))
    }

    /// The `executable` or `debuginfo` of a build, from the cache or a server. Adds to the places that were `tried`.
    pub fn fetch(&mut self, build_id: &[u8], kind: &str, name: &str, tried: &mut Vec<PathBuf>) -> Option<ElfFile> {
        self.is_enabled.then_some(())?;
        let id = hex::encode(id_forms(build_id).last()?);
        let place = cache_folder()?.join(&id).join(kind);
        let open = |path: &Path| ElfFile::open(path).filter(|file| same_build(build_id, &file.build_id));
        if let Some(file) = open(&place) {
            return Some(file);
        }
        tried.splice(..0, self.servers.iter().map(|server| without_password(server).into()));
        let is_recent =
            |file: &fs::Metadata| file.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age < MISS_LASTS));
        if self.servers.is_empty() || place.metadata().is_ok_and(|file| file.len() == 0 && is_recent(&file)) {
            return None;
        }
        for server in self.servers.clone() {
            let shown = without_password(&server);
            let mut progress =
                SHOW_DOWNLOAD.get().map(|show| show(&format!("asking {shown} for the {kind} of {name}")));
            let url = format!("{}/buildid/{id}/{kind}", server.trim_end_matches('/'));
            let mut report = |received, size| progress.iter_mut().for_each(|progress| progress(received, size));
            match store(&url, &place, |path| open(path).is_some(), &mut report) {
                Ok(true) => return open(&place),
                Ok(false) => {}
                Err(cause) => {
                    self.servers.retain(|other| *other != server);
                    let message = format!("the {kind} of {name} did not come from {shown}, which was not asked again");
                    self.notes.push(NoteKind::MissingNames.warning(format!("{message}: {cause}")));
                }
            }
        }
        if self.notes.is_empty() {
            // Without this mark the next run only asks again.
            let _ = fs::write(&place, "");
        }
        None
    }
}

fn cache_folder() -> Option<PathBuf> {
    let chosen = |name: &str| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let home = std::env::home_dir();
    let old = home.as_ref().map(|home| home.join(".debuginfod_client_cache")).filter(|folder| folder.is_dir());
    let usual = || Some(chosen("XDG_CACHE_HOME").or(home.map(|home| home.join(".cache")))?.join("debuginfod_client"));
    chosen("DEBUGINFOD_CACHE_PATH").or(old).or_else(usual)
}

/// A server's scheme, host and port. The rest of its URL may be secret, and notes end up in traces.
fn without_password(server: &str) -> String {
    let (scheme, rest) = server.split_once("://").unwrap_or(("http", server));
    let host = rest.rsplit('@').next().and_then(|rest| rest.split(['/', '?']).next());
    format!("{scheme}://{}", host.unwrap_or_default())
}

/// Stores the file at `url` as `place`, whole or not at all. Says whether the server has it.
fn store(
    url: &str,
    place: &Path,
    is_right: impl Fn(&Path) -> bool,
    report: &mut impl FnMut(u64, Option<u64>),
) -> io::Result<bool> {
    let folder = place.parent().unwrap_or(place);
    fs::create_dir_all(folder)?;
    let Some((mut body, size)) = get(url)? else { return Ok(false) };
    let (mut file, mut buffer, mut received) = (tempfile::NamedTempFile::new_in(folder)?, vec![0; 1 << 16], 0);
    while let length @ 1.. = body.read(&mut buffer)? {
        file.write_all(&buffer[..length])?;
        received += length as u64;
        report(received, size);
    }
    if !is_right(file.path()) {
        return Err(io::Error::other("it sent a file without that build id"));
    }
    file.persist(place)?;
    Ok(true)
}

#[cfg(not(feature = "debuginfod"))]
fn get(_: &str) -> io::Result<Option<(io::Empty, Option<u64>)>> {
    Err(io::Error::other("this program was built without the cargo feature `debuginfod`"))
}
