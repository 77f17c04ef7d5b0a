//! Finds the programs and libraries that were recorded, and refuses look-alikes.

use std::path::{Path, PathBuf};

use super::apk;
use super::binary::Binary;
use super::elf::ElfFile;
use super::finder::{Finder, beneath, same_build};
use super::machine::{is_other_file, latest_date_of, own_vdso};
use super::modules::{FirstMapping, Module, VDSO};
use super::unnamed::{Cause, Unnamed};

impl Finder {
    /// A module's file, with its separate debug file if it has one.
    pub(super) fn binary(&self, module: &Module, mapping: &FirstMapping) -> Result<Binary, Unnamed> {
        let Module { path, build_id, .. } = module;
        if let Some(vdso) = (path == VDSO).then(|| self.running_vdso(build_id)).flatten() {
            return Ok(self.with_debug_file(vdso, Path::new(path)));
        }
        let absent = if path == VDSO { Cause::NoVdso } else { Cause::Missing };
        let undeleted = module.name().strip_suffix(" (deleted)").filter(|_| !build_id.is_empty());
        let file = &undeleted.map_or(module.file.clone(), |name| module.file.with_file_name(name));
        // A name such as `[vdso]` is no path.
        let path = path.starts_with('/').then_some(file.as_path());
        let mut places = Vec::from_iter(path.map(|path| self.rooted(path)));
        if !build_id.is_empty() {
            places.extend(self.by_bare_name(file));
            places.extend(path.map(PathBuf::from));
            places.extend(self.cache_entries(build_id));
        }
        let in_containers = mapping.pids.iter().filter_map(|&pid| Some(beneath(&self.running(pid)?.root?, path?)));
        let (mut tried, mut failure) = (Vec::new(), None);
        for place in places.into_iter().chain(in_containers) {
            if tried.contains(&place) {
                continue;
            }
            // An entry of the build-id cache is a folder, or in old caches the file itself.
            let mut names = [place.clone(), place.join("elf"), place.join("vdso")].into_iter();
            if let Some(found) = names.find_map(|name| ElfFile::open(&name)) {
                match self.verify(&found, module, mapping) {
                    Ok(()) => return Ok(self.with_debug_file(found, file)),
                    Err(cause) => failure = failure.or(Some(cause)),
                }
            }
            tried.push(place);
        }
        Err(failure.unwrap_or(absent).after(tried))
    }

    /// This process's own vDSO, if it has the recorded build id or, without one, is of the recorded kernel.
    fn running_vdso(&self, build_id: &[u8]) -> Option<ElfFile> {
        let is_this_kernel = self.is_live || self.is_this_machine() && self.is_this_release();
        let vdso = (is_this_kernel || !build_id.is_empty()).then(own_vdso)??;
        (build_id.is_empty() || same_build(build_id, &vdso.build_id)).then_some(vdso)
    }

    /// Checks that `file` is the one that was mapped.
    fn verify(&self, file: &ElfFile, module: &Module, mapping: &FirstMapping) -> Result<(), Cause> {
        if !module.build_id.is_empty() {
            return same_build(&module.build_id, &file.build_id).then_some(()).ok_or(Cause::OtherBuild);
        }
        if self.options.symfs.as_ref().is_some_and(|root| file.path.starts_with(root)) {
            // The user vouches for these files, unless the recording itself speaks against this one.
            let is_contradicted = mapping.had_wrong_id && !file.has_code_at(&mapping.offsets);
            return if is_contradicted { Err(Cause::OtherShape) } else { Ok(()) };
        }
        // Without a build id, only the machine's name and the file's inode, age and shape can vouch for a file.
        // The shape tells a container's libraries from its host's.
        if !self.is_this_machine() {
            return Err(Cause::Unverified);
        }
        let place = apk::split(&file.path).map_or(file.path.as_path(), |(archive, _)| archive);
        let modified = place.metadata().and_then(|metadata| metadata.modified()).ok();
        // A copy of a recording is younger than the recording, and a pipe has no age, so the mapping's time counts too.
        let mut deadlines = self.options.recorded_at.into_iter().chain(mapping.time.and_then(latest_date_of));
        let is_replaced = mapping.inode.is_some_and(|inode| is_other_file(place, inode));
        if is_replaced || deadlines.any(|deadline| modified > Some(deadline)) {
            return Err(Cause::Changed);
        }
        file.has_code_at(&mapping.offsets).then_some(()).ok_or(Cause::OtherShape)
    }

    /// Whether a module has the build id of a file here that cannot be the one that was mapped.
    ///
    /// perf reads the ids when it ends. If a container has ended before, it reads the host's file of the same path.
    pub(super) fn has_hosts_id(&self, module: &Module, mapping: &FirstMapping) -> bool {
        if !self.options.enabled || module.build_id.is_empty() || !self.is_this_machine() {
            return false;
        }
        let is_replaced = mapping.inode.is_some_and(|inode| is_other_file(&module.file, inode));
        let here = is_replaced.then(|| ElfFile::open(&module.file)).flatten();
        let Some(here) = here.filter(|file| same_build(&module.build_id, &file.build_id)) else { return false };
        let is_rival = |copy: ElfFile| copy.build_id != here.build_id && copy.has_code_at(&mapping.offsets);
        // A mapping from before the recording may have been split since, so a misfit says nothing.
        (mapping.time.is_some() && !here.has_code_at(&mapping.offsets))
            || ElfFile::open(&self.rooted(&module.file)).is_some_and(is_rival)
    }
}
