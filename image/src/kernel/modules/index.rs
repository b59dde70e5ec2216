//! Writes the files through which `modprobe` finds modules, so that the host needs no `depmod`.

use std::collections::HashMap;
use std::fs;
use std::num::NonZero;
use std::path::Path;

use super::module_name;
use super::trie::{self, Entries};
use crate::Result;
use crate::error::At;
use crate::kernel::vmlinux;
use crate::parallel::in_parallel;

struct Module {
    /// Relative to the folder of modules.
    path: String,
    name: String,
    /// Its `.modinfo` section: `KEY=VALUE`, each ended by a zero.
    info: String,
}

impl Module {
    fn read(folder: &Path, listed: &str) -> Result<Self> {
        let paths = ["", ".xz", ".zst", ".gz"].map(|suffix| format!("{listed}{suffix}"));
        let path = paths.into_iter().find(|path| folder.join(path).exists());
        let path = path.unwrap_or(listed.into());
        let file = folder.join(&path);
        let elf = fs::read(&file).and_then(vmlinux::expand).at("read", &file)?;
        let info = String::from_utf8_lossy(section(&elf, b".modinfo\0").unwrap_or_default()).into();
        Ok(Self { name: module_name(&path), path, info })
    }

    fn values(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.info.split('\0').filter_map(move |entry| entry.strip_prefix(key)?.strip_prefix('='))
    }
}

/// Indexes the modules that `modules.order` lists, and the drivers that `modules.builtin` does.
pub(super) fn write(folder: &Path) -> Result<()> {
    let read = |name| {
        let bytes = fs::read(folder.join(name)).at("read", folder.join(name));
        bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    let order = read("modules.order")?;
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
    let listed: Vec<_> = order.lines().collect();
    let modules = in_parallel(&listed, threads, |path| Module::read(folder, path))?;
    let by_name = modules.iter().map(|module| (&*module.name, module)).collect();

    let mut dependencies = Entries::new();
    let mut aliases = Entries::new();
    let mut dependency_text = String::new();
    let mut alias_text = String::new();
    let mut soft_text = String::new();
    for module in &modules {
        let mut needed = Vec::new();
        add_needed(module, &by_name, &mut needed);
        let line =
            needed.iter().rev().fold(format!("{}:", module.path), |line, it| line + " " + it);
        dependency_text += &format!("{line}\n");
        dependencies.insert(module.name.clone(), vec![line]);
        for alias in module.values("alias") {
            alias_text += &format!("alias {alias} {}\n", module.name);
            add_alias(&mut aliases, alias, &module.name);
        }
        for soft in module.values("softdep") {
            soft_text += &format!("softdep {} {soft}\n", module.name);
        }
    }

    let built_in = read("modules.builtin")?;
    let built_in = built_in.lines().map(|path| (module_name(path), vec![String::new()])).collect();
    let mut built_in_aliases = Entries::new();
    for entry in read("modules.builtin.modinfo")?.split('\0') {
        if let Some((name, alias)) = entry.split_once(".alias=") {
            add_alias(&mut built_in_aliases, alias, name);
        }
    }
    let files = [
        ("modules.dep", dependency_text.into_bytes()),
        ("modules.alias", alias_text.into_bytes()),
        ("modules.softdep", soft_text.into_bytes()),
        ("modules.dep.bin", trie::encode(&dependencies)),
        ("modules.alias.bin", trie::encode(&aliases)),
        ("modules.builtin.bin", trie::encode(&built_in)),
        ("modules.builtin.alias.bin", trie::encode(&built_in_aliases)),
        ("modules.symbols.bin", trie::encode(&Entries::new())),
    ];
    for (name, content) in files {
        fs::write(folder.join(name), content).at("write to", folder)?;
    }
    Ok(())
}

/// Adds the paths of all that `module` needs, in the order in which they are loaded.
fn add_needed<'a>(module: &Module, all: &HashMap<&str, &'a Module>, paths: &mut Vec<&'a str>) {
    let names = module.values("depends").flat_map(|list| list.split(','));
    for &needed in names.filter_map(|name| all.get(&*name.replace('-', "_"))) {
        if !paths.contains(&&*needed.path) {
            add_needed(needed, all, paths);
            paths.push(&needed.path);
        }
    }
}

/// A dash is stored as an underscore, unless it is in a range such as `[0-9]`.
fn add_alias(aliases: &mut Entries, alias: &str, module: &str) {
    let mut is_in_range = false;
    let key = alias.chars().map(|c| {
        is_in_range = c == '[' || is_in_range && c != ']';
        if c == '-' && !is_in_range { '_' } else { c }
    });
    let modules = aliases.entry(key.collect()).or_default();
    if !modules.iter().any(|known| known == module) {
        modules.push(module.into());
    }
}

/// A section of a 64-bit, little-endian ELF file (elf(5)).
fn section<'a>(elf: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let number = |from: &[u8], offset: usize, len: usize| {
        let bytes = from.get(offset..)?.get(..len)?;
        Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    let content = |header| elf.get(number(header, 0x18, 8)?..)?.get(..number(header, 0x20, 8)?);
    let mut headers =
        elf.get(number(elf, 0x28, 8)?..)?.chunks_exact(64).take(number(elf, 0x3c, 2)?);
    let names = content(headers.clone().nth(number(elf, 0x3e, 2)?)?)?;
    let name_of = |header| names.get(number(header, 0, 4)?..);
    content(headers.find(|header| name_of(header).is_some_and(|it| it.starts_with(name)))?)
}
