//! Giving a guest the image or the file that the user has put on an agent's terminal.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use clawk_api::{Attachment, Code, Error};
use clawk_message::{Context, sanitize};

use crate::store::{GUEST_HOME, Place, Sandbox, follow};

const MAX_BYTES: u64 = 32 << 20;

impl Sandbox {
    /// `write` puts bytes at a path in the guest.
    pub(super) fn attach_file(
        &self,
        attachment: Attachment,
        write: impl FnOnce(&str, &[u8]) -> Result<(), Error>,
    ) -> Result<Option<String>, Error> {
        let (name, bytes) = match attachment {
            Attachment::Png(bytes) => ("image.png".to_owned(), bytes),
            Attachment::File { path, is_confirmed } => {
                let Some(bytes) = self.read_dropped(&path, is_confirmed)? else { return Ok(None) };
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                // The path is typed into the agent, so it must need no quotes.
                (name.replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "_"), bytes)
            }
        };
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Error::new(Code::LimitExceeded, format!("{name} has over 32 MiB"))
                .hint("copy it in with `clawk cp`"));
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let path = format!("{GUEST_HOME}/.cache/clawk/pasted/{now:x}/{name}");
        write(&path, &bytes).map(|()| Some(path))
    }

    fn read_dropped(&self, path: &Path, is_confirmed: bool) -> Result<Option<Vec<u8>>, Error> {
        let home = self.home();
        let shown = sanitize(path.display());
        let record = self.record()?;
        let trees: Vec<_> = record.trees.into_iter().map(|tree| tree.path).collect();
        if !matches!(follow(path, &trees), Some(Place::Host(_))) {
            return Ok(None);
        }
        let real = home.resolve_typed(path)?;
        let is_hidden = real.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
            || home.own_folders().iter().any(|folder| real.starts_with(folder))
            || real.starts_with("/proc");
        if is_hidden && !is_confirmed {
            return Err(Error::new(Code::ApprovalRequired, format!("{shown} is a hidden file")));
        }
        let mut bytes = Vec::new();
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(real);
        file.and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .context(format_args!("read {shown}"))?;
        Ok(Some(bytes))
    }
}
