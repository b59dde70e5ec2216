//! The user's language and time zone, in images that have never heard of them.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

/// Makes `name` another name of glibc's plain UTF-8 locale. With a `LANG` that does not exist,
/// programs would warn and fall back to ASCII. A locale that is generated later comes first.
pub fn provide(name: &str) -> io::Result<()> {
    let locales = Path::new("/usr/lib/locale");
    let plain = ["C.utf8", "C.UTF-8"].into_iter().find(|plain| locales.join(plain).exists());
    let exists = locales.join(name.replace(".UTF-8", ".utf8")).exists();
    plain.filter(|_| !exists).map_or(Ok(()), |plain| symlink(plain, locales.join(name)))
}

/// Programs learn the zone's name from the link.
pub fn set_time_zone(name: &str, data: &[u8]) -> io::Result<()> {
    let file = Path::new("/usr/share/zoneinfo").join(name);
    let link = "/etc/localtime";
    if !file.exists() {
        file.parent().map(fs::create_dir_all).transpose()?;
        fs::write(&file, data)?;
    }
    if fs::read_link(link).is_ok_and(|target| target == file) {
        return Ok(());
    }
    let _ = fs::remove_file(link);
    symlink(file, link)
}
