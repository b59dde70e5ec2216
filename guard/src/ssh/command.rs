//! The commands that git and git-lfs give a server.

use crate::git::{FETCH, PUSH};

#[derive(Debug, PartialEq)]
pub(super) struct Command {
    pub(super) kind: Kind,
    /// It means nothing to a shell.
    pub(super) path: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Fetch,
    Push,
    LfsDownload,
    LfsUpload,
}

impl Command {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let words = shlex::split(text)?;
        let (kind, path) = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["git-upload-pack", path] => (Kind::Fetch, path),
            ["git-receive-pack", path] => (Kind::Push, path),
            ["git-lfs-authenticate", path, "download"] => (Kind::LfsDownload, path),
            ["git-lfs-authenticate", path, "upload"] => (Kind::LfsUpload, path),
            _ => return None,
        };
        let is_plain = path.chars().all(|c| c.is_alphanumeric() || "/._-~+@ ".contains(c))
            && !path.starts_with('-')
            && path.split('/').all(|name| name != "..");
        is_plain.then(|| Self { kind, path: path.into() })
    }

    /// The server gets this, and not the guest's text.
    pub(super) fn line(&self) -> String {
        let path = &self.path;
        match self.kind {
            Kind::Fetch => format!("git-upload-pack '{path}'"),
            Kind::Push => format!("git-receive-pack '{path}'"),
            // GitHub takes no quotes here.
            Kind::LfsDownload => {
                format!("git-lfs-authenticate {} download", path.replace(' ', "\\ "))
            }
            Kind::LfsUpload => format!("git-lfs-authenticate {} upload", path.replace(' ', "\\ ")),
        }
    }

    /// Its repository, as in a URL.
    pub(super) fn repository(&self) -> String {
        let mut url = url::Url::parse("ssh://server/").expect("it is a URL");
        url.set_path(self.path.trim_matches('/'));
        url.path().into()
    }

    /// The path of the POST that does the same over HTTP, by which the rules judge it.
    pub(super) fn target(&self) -> String {
        let is_write = matches!(self.kind, Kind::Push | Kind::LfsUpload);
        format!("{}{}", self.repository(), if is_write { PUSH } else { FETCH })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_but_one_of_gits_commands_gets_through() {
        let push = Command::parse("git-receive-pack 'team/my app.git'").unwrap();
        assert_eq!(push.target(), "/team/my%20app.git/git-receive-pack");
        assert_eq!(push.line(), "git-receive-pack 'team/my app.git'");
        for text in [
            "cat > stolen",
            "git-upload-pack a; id",
            "git-upload-pack 'a'\\''$(id)'",
            "git-upload-pack '--help'",
            "git-receive-pack 'team/app.git/../../other.git'",
            "git-upload-archive a",
        ] {
            assert_eq!(Command::parse(text), None, "{text}");
        }
    }
}
