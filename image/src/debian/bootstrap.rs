//! The default image, which mmdebstrap installs and hands over as one layer. A second
//! layer has what Debian lacks.

use std::fs;
use std::path::Path;

use super::mirror::{self, Mirror};
use super::privilege::Privilege;
use super::{SUITE, apt, base, extras, in_guest};
use crate::digest::Kind;
use crate::disk::{self, Budget, Layer};
use crate::error::At;
use crate::folder::Draft;
use crate::oci::ARCHITECTURE;
use crate::program;
use crate::progress::Task;
use crate::region::Region;
use crate::scratch::Scratch;
use crate::store::Key;
use crate::{Cache, Image, Result};

/// What decides the image's content. A change here gives every user a new image.
const PACKAGE_OPTIONS: &[&str] = &[
    "--variant=minbase",
    "--include=ca-certificates,curl,git,openssh-client,sudo,jq,ripgrep",
    "--include=python3,python3-pip,python3-venv,python-is-python3,nodejs,npm",
    "--include=gcc,g++,libc6-dev,make,patch,pkgconf",
    "--include=file,iproute2,iputils-ping,kmod,less,nano,ncurses-term,netbase,procps,tzdata",
    "--include=gh,git-lfs,rsync,sqlite3,tmux,unzip,vim-tiny,wget,xz-utils",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/share/info/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    // Packages that register manual pages as alternatives need the folders.
    "--dpkgopt=path-include=/usr/share/man/man[1-9]",
    // The host's name, resolver and proxy were needed only to install. Whether git uses LFS is for
    // the user's own settings to say.
    r#"--customize-hook=cd "$1/etc" && rm -f gitconfig hostname resolv.conf apt/apt.conf.d/99mmdebstrap"#,
];

/// The repository is another filesystem than uv's cache, which uv would warn of at each install.
const ENV: [&str; 3] = [
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LANG=C.UTF-8",
    "UV_LINK_MODE=copy",
];

pub(crate) fn key() -> Key {
    let package_options = PACKAGE_OPTIONS.join("\n");
    let env = ENV.join("\n");
    Key::named(
        "default",
        &format!("{} {SUITE} {package_options} {env} {}", disk::FORMAT, extras::versions()),
    )
}

/// How this host can run mmdebstrap, unless it cannot or the user has asked for a VM.
fn privilege() -> Option<Privilege> {
    (base::chosen().is_none() && apt::is_usable()).then(Privilege::find).flatten()
}

/// Whether [`build`] needs a VM.
pub(crate) fn is_made_in_a_vm() -> bool {
    privilege().is_none()
}

pub(crate) fn build(cache: &Cache, parent: &Path) -> Result<Image> {
    let progress = &*cache.progress;
    let draft = Draft::new(parent)?;
    let tar = draft.scratch().join("root.tar");
    match privilege() {
        Some(privilege) => install(cache, privilege, &tar)?,
        None => in_guest::install(cache, PACKAGE_OPTIONS, &tar)?,
    }

    let tar = Region::open(&tar)?;
    let task = Task::start(progress, "Reading the layers", Some(tar.len()));
    let layer = Layer::read(tar, Kind::Sha256, draft.scratch(), &Budget::new(), &task)?;
    drop(task);
    let extras = extras::layer(cache, &layer, draft.scratch())?;
    let settings = crate::image::Settings { env: ENV.map(Into::into).into(), ..Default::default() };
    Image::create(draft, &[layer, extras], settings, progress)
}

fn install(cache: &Cache, privilege: Privilege, tar: &Path) -> Result<()> {
    let mirror = Mirror::find(cache)?;
    let task = Task::start(&*cache.progress, "Installing Debian for the default image", None);
    privilege.sweep();
    let scratch = Scratch::for_programs()?;
    let settings = scratch.join("apt.conf");
    fs::write(&settings, mirror::apt_settings()?).at("write", &settings)?;
    let mut command = privilege.mmdebstrap(&scratch)?;
    command.args(["--verbose", "--format=tar"]).args(PACKAGE_OPTIONS);
    command.arg(format!("--architectures={ARCHITECTURE}"));
    command.arg("--aptopt").arg(settings).arg(SUITE).arg(tar).args(mirror.sources());
    program::run(command, &task)
}
