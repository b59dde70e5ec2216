//! Other names for parts of the public API and of lower crates. None of it is part of the API.
#![allow(missing_docs)]

use std::net::TcpStream;
use std::path::{Path, PathBuf};

pub use clawk_broker::{Authority, Broker, Secret};
use clawk_fs::Export;
pub use clawk_fs::{Blob, Editor, Held, check_pattern};
pub use clawk_image::{Upkeep, download, report, with_installer};
use clawk_jail::Need;

pub use crate::dns::{Answer, Question, Resolver, SystemResolver};
use crate::error::Context;
use crate::undo::Journal;
pub use crate::undo::roll_back_disk_for_good;
use crate::{
    Builder, CredentialProxy, Error, GuestStream, Intercepted, KernelRef, Listening, Share, Vm,
};

pub fn default_kernel(nested: bool) -> KernelRef {
    Builder::default_kernel(nested)
}

pub fn confine_caller(builder: Builder, readable: &[&Path], writable: &[&Path]) -> Builder {
    builder.confine_caller(readable, writable)
}

pub fn confine_to_messages() -> Result<(), Error> {
    clawk_jail::confine_thread(&[], &[Need::Descriptors]).context("confine a thread")
}

pub fn intercept(
    vm: &Vm,
    secrets: &[Secret],
    handler: impl Fn(Intercepted) + Send + Sync + 'static,
) {
    let hosts = secrets.iter().flat_map(Secret::hosts).filter_map(|host| host.parse().ok());
    // This part alone cannot fail.
    let _ = vm.set_credential_proxy(CredentialProxy::default().intercept(hosts, handler));
}

pub fn serve_ssh_agent(
    vm: &Vm,
    serve: impl Fn(GuestStream) + Send + Sync + 'static,
) -> Result<(), Error> {
    vm.set_credential_proxy(CredentialProxy::default().ssh_agent(serve))
}

pub fn trust(vm: &Vm, pem: &str) -> Result<(), Error> {
    vm.set_credential_proxy(CredentialProxy::default().trust(pem))
}

pub fn listen(port: u16, serve: impl Fn(TcpStream) + Send + 'static) -> Result<Listening, Error> {
    Listening::bind(port, serve)
}

pub fn off_limits(
    share: &Share,
    paths: impl IntoIterator<Item = PathBuf>,
) -> Result<Vec<PathBuf>, Error> {
    Ok(share.export("share")?.off_limits(paths))
}

pub fn held(shares: &[Share], store: &Path) -> Result<Vec<Vec<Held>>, Error> {
    let exports =
        shares.iter().map(|share| share.export("share")).collect::<Result<Vec<_>, _>>()?;
    Held::find(&exports, store).map_err(|error| Error::Invalid(error.to_string()))
}

pub fn blob(share: &Share, path: &Path) -> Result<Option<Blob>, Error> {
    share.export("share")?.blob(path).map_err(|error| Error::Invalid(error.to_string()))
}

pub fn exports(shares: &[Share]) -> Result<Vec<Export>, Error> {
    crate::share::open_all(shares).map(|(exports, _)| exports)
}

pub fn editor(journal: &Journal, folders: &[PathBuf]) -> Result<Editor, Error> {
    Ok(Editor::new(journal, Export::of_real_folders(folders).context("open the workspace")?))
}

pub fn with_resolver(builder: Builder, resolver: impl Resolver + 'static) -> Builder {
    builder.resolver(resolver)
}

pub fn while_still<T>(vm: &Vm, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    vm.while_still(work)
}

pub fn with_git_copies_in(builder: Builder, folder: &Path) -> Builder {
    builder.git_copies(folder)
}

pub fn hide(vm: &Vm, folder: &Path, pattern: &str) -> Result<(), Error> {
    vm.hide(folder, pattern)
}
