//! The way in for the fuzz target of git's files.

use std::path::Path;

use super::config::Config;
use super::harmless::{self, HostFile};
use super::{Guard, index, url};
use crate::hidden::{Hidden, Pattern};

const HOSTS: &[u8] = b"[remote \"origin\"]\n\turl = https://forge.test/a\n";

/// Reads `input` as each file of git's that a guest can write, and as a pattern with a path.
///
/// # Panics
///
/// If what is made of it for the other side says something else.
pub fn git_file(input: &[u8]) {
    if let Some(masked) = index::with_skip_bits(input, |path, _| path.len() % 2 == 0) {
        assert!(index::staged(&masked).is_some());
    }
    url::reach(input);

    let top = Path::new("/nowhere");
    let guard = Guard::new(std::iter::empty());
    for is_new in [false, true] {
        let host = HostFile { text: HOSTS, is_new };
        let text = harmless::update(&guard, &[top], &top.join(".git/config"), &host, input);
        let Some(text) = text else { continue };
        let config = Config::parse(&text);
        assert!(config.is_some(), "{}", text.escape_ascii());
        for (section, name) in config.into_iter().flat_map(|it| it.settings().into_keys()) {
            let is_known = ["branch", "core", "extensions", "index", "remote", "submodule"]
                .contains(&&*section.name);
            assert!(is_known && !["fsmonitor", "hookspath", "update"].contains(&&*name));
        }
    }

    let text = String::from_utf8_lossy(input);
    if let Some((pattern, path)) = text.split_once('\n')
        && let Ok(pattern) = Pattern::parse(top, pattern)
    {
        let mut hidden = Hidden::default();
        hidden.extend(vec![pattern]);
        path.split('/').try_fold(hidden.start(top), |at, name| hidden.step(&at, name.as_bytes()));
    }
}
