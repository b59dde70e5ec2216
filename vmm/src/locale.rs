//! The host's language and time zone.

use std::path::Path;
use std::{env, fs};

const ZONES: &str = "/usr/share/zoneinfo";

/// The user's locale with UTF-8 for its encoding, unless it is the plain one.
pub(crate) fn language() -> Option<String> {
    let set = ["LC_ALL", "LANG"]
        .into_iter()
        .filter_map(|name| env::var(name).ok())
        .find(|value| !value.is_empty())?;
    let name = set.split(['.', '@']).next()?;
    let is_language =
        name.contains('_') && name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    is_language.then(|| format!("{name}.UTF-8"))
}

/// The zone's name and its TZif file, unless it is UTC or has no name.
pub(crate) fn time_zone() -> Option<(String, Vec<u8>)> {
    let set = env::var("TZ").ok().map(|zone| zone.trim_start_matches(':').to_owned());
    let path = set
        .filter(|zone| !zone.is_empty())
        .map_or("/etc/localtime".into(), |zone| Path::new(ZONES).join(zone));
    let named = if path.starts_with(ZONES) { path.clone() } else { fs::read_link(&path).ok()? };
    let (_, name) = named.to_str()?.rsplit_once("zoneinfo/")?;
    let data = fs::read(&path).ok().filter(|data| data.starts_with(b"TZif"))?;
    (!name.ends_with("UTC") && !name.contains("..")).then(|| (name.into(), data))
}
