//! Patterns for private folders. `*` stands for any part of one name, and `**` for any number of
//! folders. Every other character stands for itself.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Whether the whole of the relative `path` matches.
pub fn matches(pattern: &Path, path: &Path) -> bool {
    let pattern: Vec<&OsStr> = pattern.iter().collect();
    let names: Vec<&OsStr> = path.iter().collect();
    wildcard_match(&pattern, &names, |part| *part == "**", |part, name| matches_name(part, name))
}

/// Whether one name matches one part of a pattern.
pub fn matches_name(part: &OsStr, name: &OsStr) -> bool {
    wildcard_match(part.as_bytes(), name.as_bytes(), |byte| *byte == b'*', |a, b| a == b)
}

/// Only the last wildcard is ever tried again, so the time is at most the product of the lengths.
fn wildcard_match<T>(
    pattern: &[T],
    items: &[T],
    is_wildcard: impl Fn(&T) -> bool,
    fits: impl Fn(&T, &T) -> bool,
) -> bool {
    let mut part = 0;
    let mut item = 0;
    let mut retry = None;
    while item < items.len() {
        match pattern.get(part) {
            Some(next) if is_wildcard(next) => {
                part += 1;
                retry = Some((part, item));
            }
            Some(next) if fits(next, &items[item]) => {
                part += 1;
                item += 1;
            }
            _ => {
                let Some((after_wildcard, taken)) = retry else { return false };
                part = after_wildcard;
                item = taken + 1;
                retry = Some((part, item));
            }
        }
    }
    pattern[part..].iter().all(is_wildcard)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_starts_at_the_top_and_matches_whole_paths() {
        for (pattern, path, expected) in [
            ("**/node_modules", "node_modules", true),
            ("**/node_modules", "a/b/node_modules", true),
            ("**/node_modules", "node_modules/a", false),
            ("**/node_modules", "my_node_modules", false),
            ("apps/*/dist", "apps/web/dist", true),
            ("apps/*/dist", "apps/web/x/dist", false),
            ("*.egg-info", "a.b.egg-info", true),
            ("*.egg-info", "src/a.egg-info", false),
            ("a/**/b/**/c", "a/b/x/b/c", true),
        ] {
            assert_eq!(matches(pattern.as_ref(), path.as_ref()), expected, "{pattern} {path}");
        }
    }
}
