//! Split DWARF: the entries that `-gsplit-dwarf` moves into a `.dwo` file for each unit, or that `dwp` packs together.
//!
//! The line tables stay in the program. Each unit has a hash of its contents, which tells its `.dwo` from a later build's.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use addr2line::gimli::{self, DwarfPackage, DwoId};

use super::dwarf::{Contents, Section, UnitRef};
use super::elf::ElfFile;
use super::finder::beneath;

/// Where split DWARF may be.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct SplitPlaces {
    /// The paths of the program and of its debug file. A package is called after one of them.
    pub binaries: Vec<PathBuf>,
    pub symfs: Option<PathBuf>,
}

pub(super) struct SplitFiles {
    places: SplitPlaces,
    /// One for each of the binaries, read when it is first needed.
    packages: Vec<OnceLock<Option<Package>>>,
}

/// Here and in [`SplitUnit`], what borrows from the contents is declared, and so dropped, before them.
struct Package {
    index: DwarfPackage<Section>,
    _contents: Contents,
}

/// A unit from a package also borrows from its [`SplitFiles`].
pub(super) struct SplitUnit {
    unit: gimli::Unit<Section>,
    dwarf: gimli::Dwarf<Section>,
    _contents: Contents,
}

impl SplitFiles {
    pub fn new(places: SplitPlaces) -> Self {
        SplitFiles { packages: places.binaries.iter().map(|_| OnceLock::new()).collect(), places }
    }

    /// The entries of a unit that has only a skeleton in the program.
    pub fn unit(&self, skeleton: UnitRef<'_>) -> Option<SplitUnit> {
        let id = skeleton.dwo_id?;
        let mut packages = self.packages.iter().zip(&self.places.binaries);
        let packed = packages.find_map(|(package, binary)| {
            let package = package.get_or_init(|| Package::open(&binary.with_added_extension("dwp"))).as_ref()?;
            SplitUnit::new(package.index.find_cu(id, skeleton.dwarf).ok()??, Contents::default(), id, skeleton)
        });
        packed.or_else(|| self.dwo_places(skeleton)?.iter().find_map(|place| SplitUnit::open(place, id, skeleton)))
    }

    fn dwo_places(&self, skeleton: UnitRef<'_>) -> Option<Vec<PathBuf>> {
        let path_of = |text: Section| PathBuf::from(text.to_string_lossy().as_ref());
        let name = path_of(skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?);
        let compiled = skeleton.comp_dir.map(path_of).unwrap_or_default().join(&name);
        let mut places = Vec::from_iter(self.places.symfs.as_ref().map(|root| beneath(root, &compiled)));
        places.push(compiled);
        for folder in self.places.binaries.iter().filter_map(|binary| binary.parent()) {
            places.extend([beneath(folder, &name), folder.join(name.file_name()?)]);
        }
        Some(places)
    }
}

impl Package {
    fn open(path: &Path) -> Option<Self> {
        let (file, mut contents) = (ElfFile::open(path)?, Contents::default());
        let empty = contents.section(&file, None).ok()?;
        let index = DwarfPackage::load(|id| contents.section(&file, id.dwo_name()), empty).ok()?;
        Some(Package { index, _contents: contents })
    }
}

impl SplitUnit {
    fn open(path: &Path, id: DwoId, skeleton: UnitRef<'_>) -> Option<Self> {
        let (file, mut contents) = (ElfFile::open(path)?, Contents::default());
        let mut dwarf = gimli::Dwarf::load(|id| contents.section(&file, id.dwo_name())).ok()?;
        dwarf.make_dwo(skeleton.dwarf);
        Self::new(dwarf, contents, id, skeleton)
    }

    fn new(dwarf: gimli::Dwarf<Section>, contents: Contents, id: DwoId, skeleton: UnitRef<'_>) -> Option<Self> {
        let mut units = dwarf.units().map_while(Result::ok).filter_map(|header| dwarf.unit(header).ok());
        let mut unit = units.find(|unit| unit.dwo_id == Some(id))?;
        unit.copy_relocated_attributes(&skeleton);
        Some(SplitUnit { unit, dwarf, _contents: contents })
    }

    pub fn entries(&self) -> UnitRef<'_> {
        self.unit.unit_ref(&self.dwarf)
    }
}
