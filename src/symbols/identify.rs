//! Finds which of a recording's modules is a file that the user names.

use std::path::Path;

use super::binary::Binary;
use super::elf::ElfFile;
use super::finder::same_build;
use super::modules::{ModuleId, ModuleKind};
use super::sources::Symbols;
use crate::{Error, Result};

impl Symbols {
    /// Opens `path`, and finds it among the modules: by build id, or where none was recorded, by path or name.
    pub(crate) fn identify(&self, path: &Path) -> Result<(Binary, Vec<ModuleId>)> {
        let refuse = |cause: String| Error::Usage(format!("{} {cause}", path.display()));
        let file = ElfFile::open(path).ok_or_else(|| refuse("is not a readable ELF file".into()))?;
        let real_path = path.canonicalize().unwrap_or_else(|_| path.into());
        let is_its_name = |file: &Path| [path, &real_path].iter().any(|path| path.file_name() == file.file_name());
        let files = || self.modules().filter(|(_, module)| matches!(module.kind, ModuleKind::File(_)));
        let namesakes = || files().filter(|(_, module)| is_its_name(&module.file));

        let mut found: Vec<_> = files().filter(|(_, module)| same_build(&module.build_id, &file.build_id)).collect();
        let unidentified = || namesakes().filter(|(_, module)| module.build_id.is_empty());
        found.extend(unidentified().filter(|(_, module)| module.file == real_path));
        if found.is_empty() {
            found.extend(unidentified());
            if let [(_, first), (_, second), ..] = found[..] {
                let cause = format!("could be {} or {}: neither has a recorded build id", first.path, second.path);
                return Err(refuse(cause));
            }
        }
        if found.is_empty() {
            return Err(refuse(match namesakes().next() {
                Some((_, module)) => {
                    format!("is not the recorded build, whose id is {}", hex::encode(&module.build_id))
                }
                None => "was not mapped by any recorded process".into(),
            }));
        }
        Ok((self.finder.with_debug_file(file, &real_path), found.into_iter().map(|(index, _)| index).collect()))
    }
}
