//! The shell script that starts a runner, for `clawk run` and on the guest's `PATH`.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clawk_api::Error;
use clawk_config::{Value, Variable};
use clawk_guest::{KEPT, LAUNCHERS};
use clawk_message::Context;
use clawk_vmm::GuestFile;

use super::Definition;
use super::briefing::INSTRUCTIONS;
use super::install::Package;
use super::state::has_own_share;
use crate::digest;
use crate::store::{Home, PROGRAMS, Record, Sandbox};

/// The variable that keeps a launcher from adding the runner's `autonomy`.
pub(super) const SAFE: &str = "CLAWK_SAFE";
const OPEN: &str = include_str!("xdg-open.sh");
/// Moves a folder of the home to where the host keeps it, and leaves a link. A guest that the first
/// release has booted has no such place.
const KEEP: &str = r#"keep() {
    [ ! -L "$HOME/$1" ] && [ -w "$KEPT" ] || return 0
    mkdir -p "$KEPT/$1" "$(dirname "$HOME/$1")"
    [ ! -d "$HOME/$1" ] || { cp -an "$HOME/$1/." "$KEPT/$1"; mv "$HOME/$1" "$HOME/$1.before-clawk"; }
    ln -s "$KEPT/$1" "$HOME/$1"
}
"#;

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn is_variable(word: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| name.bytes().all(|it| it.is_ascii_uppercase() || it == b'_');
    word.split_once('=').filter(|(name, _)| !name.is_empty() && is_name(name))
}

fn words<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    let instructions = format!("'\"$(cat {INSTRUCTIONS})\"'");
    words
        .into_iter()
        .map(|word| quote(word).replace("${INSTRUCTIONS}", &instructions) + " ")
        .collect()
}

impl Definition {
    /// `unpacked` is the program and any interpreter before it, if the host has installed it.
    pub(super) fn launcher(&self, unpacked: &[PathBuf]) -> String {
        let block = &self.block;
        let mut script = String::from("#!/bin/sh\n");
        let kept: Vec<_> = block.state.iter().filter(|it| !has_own_share(it)).collect();
        if !kept.is_empty() {
            script += &format!("KEPT={KEPT}\n{KEEP}");
            script.extend(kept.iter().map(|it| format!("keep {}\n", quote(&it.to_string_lossy()))));
        }
        // An agent starts its browser without a terminal.
        script += &format!(
            "[ ! -t 0 ] || export CLAWK_TTY=\"$(tty)\"\nexport BROWSER=\"${{BROWSER:-{}/xdg-open}}\"\n",
            LAUNCHERS[1]
        );
        for Variable { name, value } in &block.env {
            script += &match value {
                Value::Literal(text) => {
                    format!("[ \"${{{name}+set}}\" ] || export {name}={}\n", quote(text))
                }
                Value::Host { name: key, .. } if block.secrets.contains_key(key) => {
                    format!("[ \"${name}\" ] || [ -z \"${key}\" ] || export {name}=\"${key}\"\n")
                }
                Value::Host { .. } => continue,
            };
        }
        script += &format!("if [ -z \"${SAFE}\" ]; then\n");
        for (name, value) in block.autonomy.iter().filter_map(|word| is_variable(word)) {
            script += &format!("    export {name}={}\n", quote(value));
        }
        let flags = block.autonomy.iter().filter(|word| is_variable(word).is_none());
        script += &format!("    set -- {}\"$@\"\nfi\n", words(flags));

        let (program, arguments) = block.command.split_at(block.command.len().min(1));
        let unpacked: Vec<String> = unpacked.iter().map(|it| it.to_string_lossy().into()).collect();
        if unpacked.is_empty() {
            script += &self.installation();
        }
        let program = if unpacked.is_empty() { program } else { &unpacked };
        script + &format!("exec {}{}\"$@\"\n", words(program), words(arguments))
    }

    /// Installs its package in the guest, once for each disk, and puts that on the `PATH`.
    fn installation(&self) -> String {
        let name = &self.name;
        let (package, install) = match (&self.block.npm, &self.block.pypi) {
            (Some(_), _) if self.block.unpack.is_some() => {
                return format!(
                    "echo '{name} is not downloaded yet; run `clawk update {name}` on the host' >&2\nexit 127\n"
                );
            }
            (Some(package), _) => (
                package,
                r#"npm install --global --no-fund --no-audit --prefix "$place" "$package""#,
            ),
            (_, Some(package)) => (
                package,
                r#"if command -v uv >/dev/null; then UV_TOOL_DIR="$place/tool" UV_TOOL_BIN_DIR="$place/bin" PATH="$place/bin:$PATH" uv tool install --force "$package"
        else python3 -m venv "$place" && "$place/bin/pip" install "$package"; fi"#,
            ),
            (None, None) => return String::new(),
        };
        format!(
            r#"package={}
place="$HOME/.local/share/clawk/{name}-{}"
if [ ! -e "$place/installed" ]; then
    echo "clawk: installing $package" >&2
    {{
        {install}
    }} </dev/null >&2 || {{ echo "clawk: cannot install $package for the runner {name}" >&2; exit 127; }}
    : >"$place/installed"
fi
[ -x "$place/bin/"{program} ] || {{ echo "clawk: $package has no command" {program}"; it has:" $(ls "$place/bin") >&2; exit 127; }}
PATH="$place/bin:$PATH"
"#,
            quote(package),
            &digest::short(package)[..8],
            program = words(self.block.command.first()).trim_end(),
        )
    }

    /// A script that would find only itself is no use.
    fn launcher_for_path(&self, home: &Home) -> Option<String> {
        let has_package = self.block.npm.is_some() || self.block.pypi.is_some();
        let is_itself = self.block.command.first().is_some_and(|it| it == self.name.name());
        (has_package || !is_itself).then(|| self.launcher(&Package::installed(self, home)))
    }
}

impl Home {
    /// Puts the built-in and the stored runners on the `PATH` of every guest, as they are installed.
    pub(crate) fn write_launchers(&self) -> Result<(), Error> {
        let folder = self.private_folder(Path::new(PROGRAMS).join("bin"))?;
        let runners = self.runners(None)?;
        let scripts =
            runners.iter().filter_map(|it| Some((it.name.name(), it.launcher_for_path(self)?)));
        for (name, script) in scripts.chain([("xdg-open", OPEN.into())]) {
            let write = || -> io::Result<()> {
                let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
                draft.write_all(script.as_bytes())?;
                draft.as_file().set_permissions(Permissions::from_mode(0o755))?;
                Ok(draft.persist(folder.join(name)).map(drop)?)
            };
            if fs::read_to_string(folder.join(name)).ok().as_ref() != Some(&script) {
                write().context(format_args!("write the launcher of {name}"))?;
            }
        }
        Ok(())
    }
}

/// Those of the runners in the sandbox's own `clawk.mod`, each with its path in the guest.
fn own_launchers(home: &Home, record: &Record) -> Vec<(PathBuf, String)> {
    let launcher = |name: &String| {
        let script =
            home.runner(&name.parse().ok()?, Some(record)).ok()?.launcher_for_path(home)?;
        Some((Path::new(LAUNCHERS[0]).join(name), script))
    };
    record.runners.keys().filter_map(launcher).collect()
}

pub(super) fn files(home: &Home, record: &Record) -> impl Iterator<Item = GuestFile> {
    let launchers = own_launchers(home, record).into_iter();
    launchers.map(|(path, script)| GuestFile::new(path, script).mode(0o755))
}

impl Sandbox {
    pub(crate) fn refresh_launchers(&self, record: &Record) -> Result<(), Error> {
        let write = |(path, script): &(PathBuf, String)| {
            self.write_in_guest(path, script.as_bytes(), 0o755, false)
        };
        own_launchers(self.home(), record).iter().try_for_each(write)
    }

    /// A shell passes over a file that is no program.
    pub(crate) fn remove_launcher(&self, name: &str) -> Result<(), Error> {
        self.write_in_guest(&Path::new(LAUNCHERS[0]).join(name), b"", 0o644, false)
    }
}
