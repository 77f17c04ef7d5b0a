//! Finds the symbols and DWARF that were taken out of a program or library.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use lzma_rust2::XzReader;

use super::binary::Binary;
use super::elf::ElfFile;
use super::finder::{Finder, beneath, id_paths};
use super::snapshot::Snapshot;
use super::split::SplitPlaces;

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// MiniDebugInfo unpacks to a few megabytes, and to tens for a browser.
const MAX_MINI_BYTES: u32 = 256 << 20;

impl Finder {
    /// Adds the debug file of `file`, which was at `path` on the recorded machine.
    pub(super) fn with_debug_file(&self, file: ElfFile, path: &Path) -> Binary {
        let mut places = Vec::new();
        let mut debug = None;
        if !file.has_dwarf() {
            places = self.debug_places(&file, path);
            let is_its_own = |debug: &ElfFile| match &file.build_id[..] {
                [] => file.debug_link().is_some_and(|(_, checksum)| Some(checksum) == debug.checksum()),
                build_id => build_id == debug.build_id,
            };
            debug = places.iter().filter_map(|place| ElfFile::open(place)).find(is_its_own);
        }
        let debug = debug.or_else(|| mini_debug_info(&file));
        let supplement = self.supplement(debug.as_ref().unwrap_or(&file));
        let mut binary = self.assemble(file, debug, supplement, path);
        binary.debug_places = places;
        binary
    }

    /// Joins a file with its debug files, and with the places where its split DWARF may be.
    pub(super) fn assemble(
        &self,
        file: ElfFile,
        debug: Option<ElfFile>,
        supplement: Option<ElfFile>,
        path: &Path,
    ) -> Binary {
        let mut binaries = vec![file.path.clone(), self.rooted(path), path.into()];
        binaries.extend(debug.as_ref().map(|debug| debug.path.clone()));
        binaries.dedup();
        Binary::new(file, debug, supplement, SplitPlaces { binaries, symfs: self.options.symfs.clone() })
    }

    pub(super) fn debug_files_by_id(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let paths = id_paths(build_id).map(|entry| Path::new(DEBUG_ROOT).join(entry + ".debug"));
        let mut places: Vec<PathBuf> = paths.flat_map(|path| [self.rooted(&path), path]).collect();
        places.dedup();
        places
    }

    fn debug_places(&self, file: &ElfFile, path: &Path) -> Vec<PathBuf> {
        let mut places = self.debug_files_by_id(&file.build_id);
        let mut recorded_places: Vec<PathBuf> =
            id_paths(&file.build_id).map(|entry| Path::new(DEBUG_ROOT).join(entry + ".debug")).collect();
        if let (Some((name, _)), Some(folder)) = (file.debug_link(), path.parent()) {
            let folders = [folder.into(), folder.join(".debug"), beneath(Path::new(DEBUG_ROOT), folder)];
            recorded_places.extend(folders.map(|folder| folder.join(&name)));
            places.push(file.path.with_file_name(name));
        }
        places.extend(recorded_places.iter().map(|place| self.rooted(place)));
        // A file that was found in a container has its debug files there too.
        let depth = path.components().count().saturating_sub(1);
        if let Some(root) = file.path.ancestors().nth(depth).filter(|root| beneath(root, path) == file.path) {
            places.extend(recorded_places.iter().map(|place| beneath(root, place)));
        }
        places.extend(self.cache_entries(&file.build_id).iter().map(|entry| entry.join("debug")));
        places.retain(|place| *place != file.path);
        places.into_iter().collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    /// The file in which `dwz` has put what several debug files share.
    pub(super) fn supplement(&self, debug: &ElfFile) -> Option<ElfFile> {
        let (link, build_id) = debug.supplement_link()?;
        let mut places = self.debug_files_by_id(build_id);
        let beside = fs::canonicalize(&debug.path).ok()?.with_file_name(&link);
        places.push(if link.is_absolute() { self.rooted(&link) } else { beside });
        places.iter().filter_map(|place| ElfFile::open(place)).find(|file| file.build_id == build_id)
    }
}

/// The compressed ELF file that Fedora and Android leave in a stripped one. It names the functions that are not exported.
fn mini_debug_info(file: &ElfFile) -> Option<ElfFile> {
    let packed = file.section(".gnu_debugdata").filter(|packed| !packed.is_empty())?;
    let mut unpacked = Vec::new();
    let reader = XzReader::new_mem_limit(&packed[..], false, MAX_MINI_BYTES >> 10);
    reader.take(MAX_MINI_BYTES.into()).read_to_end(&mut unpacked).ok()?;
    ElfFile::new(&file.path, Snapshot::of_bytes(unpacked))
}
