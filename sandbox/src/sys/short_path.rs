//! Sockets in deep folders, on a host that cannot name a folder by its descriptor.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// The size of `sun_path` on macOS, which includes a NUL.
const MAX_ADDRESS: usize = 104;

/// `folder` is absolute. A longer path than an address holds is reached through a link,
/// which lasts only for `action`.
pub(super) fn at_short_path<T>(
    folder: &Path,
    name: &str,
    action: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let path = folder.join(name);
    if path.as_os_str().len() < MAX_ADDRESS {
        return action(path);
    }
    // `$TMPDIR` may itself be too long. Nobody else can swap a link in a folder of ours.
    let private = Permissions::from_mode(0o700);
    let scratch = tempfile::Builder::new().permissions(private).tempdir_in("/tmp")?;
    let link = scratch.path().join("to");
    symlink(folder, &link)?;
    action(link.join(name))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileTypeExt;
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn a_socket_is_bound_and_reached_at_any_depth_and_no_link_is_left() {
        let top = tempfile::tempdir_in("/tmp").unwrap();
        let shortest_too_long = MAX_ADDRESS - top.path().as_os_str().len() - "//socket".len();
        for len in [shortest_too_long - 1, shortest_too_long, 255] {
            let folder = top.path().join("n".repeat(len));
            std::fs::create_dir(&folder).unwrap();
            let _listener = at_short_path(&folder, "socket", UnixListener::bind).unwrap();
            assert!(folder.join("socket").metadata().unwrap().file_type().is_socket());

            let connect = |path| UnixStream::connect(&path).map(|_| path);
            let used = at_short_path(&folder, "socket", connect).unwrap();
            assert!(used.as_os_str().len() < MAX_ADDRESS);
            assert_eq!(used.exists(), len < shortest_too_long);
        }
    }
}
