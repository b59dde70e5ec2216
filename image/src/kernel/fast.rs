//! The `fast` kernel: Linux 6.12, built with the guest crate's configuration.

use std::collections::HashSet;
use std::num::NonZero;
use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use clawk_guest::KERNEL_CONFIG;

use super::arch::GUEST;
use super::{Kernel, modules, source, vmlinux};
use crate::debian::Packages;
use crate::error::At;
use crate::folder::Draft;
use crate::program::{self, Program};
use crate::progress::Task;
use crate::scratch::Scratch;
use crate::store::Key;
use crate::{Cache, Error, Result};

/// The folder, beside the kernel, with its licence, its origin and its whole configuration.
const NOTICES: &str = "notices";

const MAKE: Program = Program { name: "make", package: "make" };
const STRIP: Program = Program { name: "strip", package: "binutils" };
const TOOLS: [Program; 9] = [
    MAKE,
    STRIP,
    source::TAR,
    Program { name: "gcc", package: "gcc" },
    Program { name: "flex", package: "flex" },
    Program { name: "bison", package: "bison" },
    Program { name: "bc", package: "bc" },
    Program { name: "perl", package: "perl" },
    Program { name: "xz", package: "xz-utils" },
];

/// Rewording a comment in the configuration does not cost a build.
pub(crate) fn key() -> Key {
    let parts = [NOTICES, source::PACKAGE].into_iter().chain(options(KERNEL_CONFIG));
    Key::named("fast", &parts.collect::<String>())
}

/// Returns `current` unless Debian has a newer source.
pub(crate) fn build(cache: &Cache, parent: &Path, current: Option<Kernel>) -> Result<Kernel> {
    if current.is_none() {
        check_host()?;
    }
    let (packages, task) = Packages::open(cache, "Fetching the kernel's source")?;
    let version = packages.version(source::PACKAGE)?;
    if let Some(current) = current.filter(|it| !it.is_older_than(&version)) {
        return Ok(current);
    }
    check_host()?;
    let draft = Draft::new(parent)?;
    let scratch = Scratch::for_programs()?;
    let source = source::fetch(&packages, scratch.path(), &task)?;
    drop(task);
    let tree = &source.tree;

    let task = Task::start(&*cache.progress, "Compiling the fast kernel", None);
    configure(tree, &task)?;
    let jobs = thread::available_parallelism().map_or(1, NonZero::get);
    program::run(make(tree, &[&format!("-j{jobs}"), GUEST.goal])?, &task)?;
    let image = tree.join(GUEST.product);
    if GUEST.is_elf {
        program::output(STRIP.command()?.arg(&image))?;
    }
    let kernel = vmlinux::unpack(fs::read(&image).at("read", &image)?)?;

    // With these, `modprobe` of a built-in driver succeeds.
    let lists = draft.scratch().join("lists");
    fs::create_dir(&lists).at("create", &lists)?;
    fs::write(lists.join("modules.order"), "").at("write to", &lists)?;
    for name in ["modules.builtin", "modules.builtin.modinfo"] {
        fs::copy(tree.join(name), lists.join(name)).at("copy", tree.join(name))?;
    }
    modules::install(&lists, &draft)?;
    source.write_notices(&draft.path().join(NOTICES))?;
    Kernel::create(draft, "fast", &kernel, Default::default())
}

/// Names all that is missing in one install command.
fn check_host() -> Result<()> {
    let mut missing: Vec<_> = TOOLS.into_iter().filter(|tool| tool.find().is_err()).collect();
    if GUEST.is_elf && !Path::new("/usr/include/gelf.h").exists() {
        missing.push(Program { name: "libelf", package: "libelf-dev" });
    }
    let packages: Vec<_> = missing.iter().map(|tool| tool.package).collect();
    missing.first().map_or(Ok(()), |first| Err(program::missing(first.name, &packages.join(" "))))
}

fn make(tree: &Path, arguments: &[&str]) -> Result<Command> {
    let mut make = MAKE.command()?;
    // Kbuild takes orders from dozens of variables, such as ARCH, CC and MAKEFLAGS. Those that
    // ccache reads stay.
    for (name, _) in env::vars_os() {
        let is_kept = ["PATH", "HOME", "LANG", "XDG_CACHE_HOME"].iter().any(|kept| name == *kept);
        if !is_kept && !name.as_encoded_bytes().starts_with(b"CCACHE_") {
            make.env_remove(name);
        }
    }
    // The banner would otherwise tell every guest who built it, and where.
    make.env("KBUILD_BUILD_USER", "clawk").env("KBUILD_BUILD_HOST", "clawk");
    make.current_dir(tree).args(arguments);
    Ok(make)
}

fn configure(tree: &Path, task: &Task) -> Result<()> {
    let path = tree.join(".config");
    program::run(make(tree, &["tinyconfig"])?, task)?;
    let tiny = fs::read_to_string(&path).at("read", &path)?;
    fs::write(&path, merge(&tiny, KERNEL_CONFIG)).at("write", &path)?;
    program::run(make(tree, &["olddefconfig"])?, task)?;

    let dropped = dropped(KERNEL_CONFIG, &fs::read_to_string(&path).at("read", &path)?).join(", ");
    if !dropped.is_empty() {
        return Err(Error::InvalidKernel(format!("its source does not accept {dropped}")));
    }
    Ok(())
}

/// The lines that set or unset an option.
fn options(config: &str) -> impl Iterator<Item = &str> {
    config.lines().filter(|line| line.starts_with("CONFIG_") || unset(line).is_some())
}

fn unset(line: &str) -> Option<&str> {
    line.strip_prefix("# ")?.strip_suffix(" is not set").filter(|name| name.starts_with("CONFIG_"))
}

fn name(line: &str) -> &str {
    unset(line).or(line.split('=').next()).unwrap_or(line)
}

fn merge(base: &str, fragment: &str) -> String {
    let overridden: HashSet<_> = options(fragment).map(name).collect();
    let kept = options(base).filter(|line| !overridden.contains(name(line)));
    kept.chain(options(fragment)).flat_map(|line| [line, "\n"]).collect()
}

/// The options that `fragment` sets and Kconfig dropped, which it does in silence. An option that
/// was unset may come back as another's dependency, and that does no harm.
fn dropped<'a>(fragment: &'a str, config: &str) -> Vec<&'a str> {
    let kept: HashSet<_> = options(config).collect();
    options(fragment).filter(|line| unset(line).is_none() && !kept.contains(line)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fragment_overrides_the_base() {
        let base = "# Tiny\nCONFIG_A=y\n# CONFIG_B is not set\nCONFIG_C=1\n";
        let fragment = "# Why\n# CONFIG_A is not set\nCONFIG_B=y\n";
        assert_eq!(merge(base, fragment), "CONFIG_C=1\n# CONFIG_A is not set\nCONFIG_B=y\n");
    }

    #[test]
    fn options_that_kconfig_dropped_are_found() {
        let fragment = "CONFIG_KEPT=y\nCONFIG_LOST=y\nCONFIG_N=4\n\
                        # CONFIG_FORCED is not set\n# CONFIG_HIDDEN is not set\n";
        let config = "CONFIG_KEPT=y\n# CONFIG_LOST is not set\nCONFIG_N=8\nCONFIG_FORCED=y\n";
        let expected = ["CONFIG_LOST=y", "CONFIG_N=4"];
        assert_eq!(dropped(fragment, config), expected);
    }
}
