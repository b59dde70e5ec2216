//! Which of a guest's URLs the host's git may be given (git-clone(1), "GIT URLS").

/// Where a URL leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Network,
    /// A folder of the host. Pushing to one runs its hooks, and the guest may have made it.
    Folder,
}

/// `None` for whatever could make git run a program, be read as an option, or hold a password.
pub fn reach(url: &[u8]) -> Option<Reach> {
    let url = str::from_utf8(url).ok().filter(|url| !url.contains(char::is_control))?;
    if url.strip_prefix("file://").unwrap_or(url).starts_with('/') {
        return Some(Reach::Folder);
    }
    let (authority, path) = match url.split_once("://") {
        Some(("https" | "http" | "ssh" | "git", rest)) => rest.split_once('/')?,
        Some(_) => return None,
        None => url.split_once(':')?,
    };
    let (user, place) = authority.split_once('@').unwrap_or(("git", authority));
    let (host, port) = place.split_once(':').unwrap_or((place, "0"));
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let is_plain = !path.starts_with('-')
        && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-~+%@".contains(&byte));
    (is_word(user) && is_word(host) && port.parse::<u16>().is_ok() && is_plain)
        .then_some(Reach::Network)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_urls_pass_and_those_that_run_something_do_not() {
        for url in ["https://a.test/o/r.git", "git@a.test:o/r", "ssh://git@a.test:22/~o/r"] {
            assert_eq!(reach(url.as_bytes()), Some(Reach::Network), "{url}");
        }
        for url in ["/src/my lib", "file:///src/lib"] {
            assert_eq!(reach(url.as_bytes()), Some(Reach::Folder), "{url}");
        }
        for url in [
            "ext::sh -c evil",
            "evil::x",
            "evil://a.test/r",
            "ssh://-oProxyCommand=evil/r",
            "-oProxyCommand=evil:r",
            "a.test:-r",
            "./a:b",
            "../lib",
            "https://me:secret@a.test/r",
            "https://a.test%0a/r",
            "/lib\n[core]",
        ] {
            assert_eq!(reach(url.as_bytes()), None, "{url}");
        }
    }
}
