//! The default image, which mmdebstrap installs and hands over as one layer.

use std::fs;
use std::path::Path;

use super::mirror::{self, Mirror};
use super::privilege::Privilege;
use super::{MMDEBSTRAP, SUITE, in_guest};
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
use crate::{Cache, Error, Image, Progress, Result};

/// What decides the image's content. A change here gives every user a new image.
const PACKAGE_OPTIONS: &[&str] = &[
    "--variant=minbase",
    "--include=ca-certificates,curl,git,openssh-client,sudo,jq,ripgrep",
    "--include=python3,python3-pip,python3-venv,python-is-python3,nodejs,npm",
    "--include=gcc,g++,libc6-dev,make,patch,pkgconf",
    "--include=file,iproute2,iputils-ping,kmod,less,nano,ncurses-term,netbase,procps,tzdata",
    "--include=unzip,xz-utils",
    // A Linux host shares its own with any image.
    #[cfg(target_os = "macos")]
    "--include=git-lfs",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/share/info/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    // Packages that register manual pages as alternatives need the folders.
    "--dpkgopt=path-include=/usr/share/man/man[1-9]",
    // The host's name, resolver and proxy were needed only to install.
    r#"--customize-hook=cd "$1/etc" && rm -f hostname resolv.conf apt/apt.conf.d/99mmdebstrap"#,
];

const ENV: [&str; 2] =
    ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8"];

pub(crate) fn key() -> Key {
    let package_options = PACKAGE_OPTIONS.join("\n");
    let env = ENV.join("\n");
    Key::named("default", &format!("{} {SUITE} {package_options} {env}", disk::FORMAT))
}

pub(crate) fn missing() -> Vec<Error> {
    if in_guest::base().is_some() {
        return Vec::new();
    }
    let mmdebstrap = MMDEBSTRAP.find().and_then(|_| Privilege::find());
    mmdebstrap.err().into_iter().chain(mirror::missing_keyring()).collect()
}

pub(crate) fn build(cache: &Cache, parent: &Path, progress: &dyn Progress) -> Result<Image> {
    missing().into_iter().next().map_or(Ok(()), Err)?;
    let draft = Draft::new(parent)?;
    let tar = draft.scratch().join("root.tar");
    match in_guest::base() {
        Some(base) => in_guest::install(cache, &base, PACKAGE_OPTIONS, &tar, progress)?,
        None => {
            install(&tar, &Task::start(progress, "Installing Debian for the default image", None))?
        }
    }

    let tar = Region::open(&tar)?;
    let task = Task::start(progress, "Reading the layers", Some(tar.len()));
    let layer = Layer::read(tar, Kind::Sha256, draft.scratch(), &Budget::new(), &task)?;
    drop(task);
    Image::create(draft, &[layer], ENV.map(Into::into).into(), progress)
}

fn install(tar: &Path, task: &Task) -> Result<()> {
    let privilege = Privilege::find()?;
    privilege.sweep();
    let scratch = Scratch::for_programs()?;
    let settings = scratch.join("apt.conf");
    fs::write(&settings, mirror::apt_settings()?).at("write", &settings)?;
    let mut command = privilege.mmdebstrap(&scratch)?;
    command.args(["--verbose", "--format=tar"]).args(PACKAGE_OPTIONS);
    command.arg(format!("--architectures={ARCHITECTURE}"));
    command.arg("--aptopt").arg(settings).arg(SUITE).arg(tar).args(Mirror::find()?.sources());
    program::run(command, task)
}
