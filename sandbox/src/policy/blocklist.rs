//! Subscribed blocklists, and the home's copies of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clawk_api::{Code, Error};
use clawk_message::Context;
use clawk_vmm::{BlocklistSummary, ByteSize, Layer};
use serde::{Deserialize, Serialize};

use crate::digest;
use crate::error::vm_error;
use crate::store::Home;

const FOLDER: &str = "blocklists";
const DEFAULT_REFRESH: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_SIZE: ByteSize = ByteSize::mib(256);

/// A list of hosts to deny, in hosts, domain-list or Adblock syntax.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocklist {
    /// Where it comes from.
    pub url: String,
    /// The copy, as it was served.
    pub(super) file: PathBuf,
    refresh: Duration,
}

impl Home {
    /// It is made if need be, since a worker can be let into only a folder that exists.
    pub(crate) fn blocklist_folder(&self) -> Result<PathBuf, Error> {
        let folder = self.path().join(FOLDER);
        fs::create_dir_all(&folder).context(format_args!("create {}", folder.display()))?;
        Ok(folder)
    }
}

impl Blocklist {
    pub(super) fn new(home: &Home, url: &str, refresh: Option<Duration>) -> Self {
        let file = home.path().join(FOLDER).join(digest::short(url));
        Self { url: url.into(), file, refresh: refresh.unwrap_or(DEFAULT_REFRESH) }
    }

    /// When the copy was made, if there is one.
    pub fn fetched(&self) -> Option<SystemTime> {
        fs::metadata(&self.file).and_then(|file| file.modified()).ok()
    }

    /// Whether the copy is missing, or due to be replaced.
    pub fn is_stale(&self) -> bool {
        self.fetched().and_then(|time| time.elapsed().ok()).is_none_or(|age| age >= self.refresh)
    }

    /// Replaces the copy, unless the server fails or sends something that is no blocklist.
    pub fn fetch(&self, home: &Home) -> Result<BlocklistSummary, Error> {
        let draft = tempfile::NamedTempFile::new_in(home.private_folder(FOLDER)?)
            .context("store a blocklist")?;
        clawk_image::download(
            &home.cache,
            &format!("the blocklist {}", self.url),
            &self.url,
            MAX_SIZE.bytes(),
            draft.as_file(),
        )
        .map_err(vm_error)?;
        let (_, summary) = self.read(draft.path())?;
        let stored = draft.as_file().sync_all().and_then(|()| Ok(draft.persist(&self.file)?));
        stored.context("store a blocklist")?;
        Ok(summary)
    }

    /// Reads the copy.
    pub fn load(&self) -> Result<(Layer, BlocklistSummary), Error> {
        self.read(&self.file)
    }

    fn read(&self, path: &Path) -> Result<(Layer, BlocklistSummary), Error> {
        let bytes = fs::read(path).context(format_args!("read the blocklist {}", self.url))?;
        let mut layer = Layer::default();
        match layer.deny_blocklist(&String::from_utf8_lossy(&bytes)) {
            Ok(summary) => Ok((layer, summary)),
            Err(error) => Err(Error::new(
                Code::DownloadFailed,
                format!("{} is not a blocklist: {error}", self.url),
            )),
        }
    }
}
