//! All that servers, and the proxies before them, may take one request for.

use percent_encoding::percent_decode;

/// A request that has more is no honest one.
const MAX_READINGS: usize = 64;
const MAX_PATH: usize = 8 << 10;
const METHOD_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// Those of Rails, Symfony and Spring, and of Google's APIs.
const METHOD_PARAMETERS: [&str; 2] = ["_method", "$httpmethod"];
/// Those of IIS, which some frameworks heed anywhere.
const PATH_HEADERS: [&str; 2] = ["x-original-url", "x-rewrite-url"];

type Step = fn(&[u8]) -> Vec<u8>;

/// What some server does to a path. Any of them may follow any other.
const STEPS: [Step; 7] = [
    |path| percent_decode(path).collect(),
    |path| path.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect(),
    |path| before(path, b"\0?#").into(),
    |path| map_segments(path, |segment| before(segment, b";")),
    |path| map_segments(path, trim),
    merge_slashes,
    resolve_dots,
];

/// One thing that a server may take a request for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    /// In upper case.
    pub(crate) method: String,
    /// Its segments, decoded. A slash at the end does not count.
    pub(crate) path: Vec<Vec<u8>>,
}

impl Reading {
    /// In upper case.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// The segments of its path, decoded.
    pub fn path(&self) -> &[Vec<u8>] {
        &self.path
    }
}

/// The readings of a request, the literal one first. `target` is its path and query. `None` if
/// there are over 64, or a path is over 8 KiB or does not start with a slash.
pub fn readings<'a>(
    method: &str,
    target: &str,
    headers: impl IntoIterator<Item = (&'a str, &'a [u8])>,
) -> Option<Vec<Reading>> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut methods = vec![method.to_ascii_uppercase()];
    let mut paths = vec![path.as_bytes().to_vec()];
    let mut add_methods = |list: &[u8]| {
        String::from_utf8_lossy(list)
            .split(',')
            .try_for_each(|method| add(&mut methods, method.trim().to_ascii_uppercase()))
    };
    for (name, value) in headers {
        // CGI gives both spellings one name.
        let name = name.to_ascii_lowercase().replace('_', "-");
        if METHOD_HEADERS.contains(&name.as_str()) {
            add_methods(value)?;
        } else if PATH_HEADERS.contains(&name.as_str()) {
            add(&mut paths, before(value, b"?").into())?;
        }
    }
    for (name, value) in query.split(['&', ';']).filter_map(|pair| pair.split_once('=')) {
        // PHP reads a dot in a name as an underscore.
        let name = percent_decode(name.as_bytes()).decode_utf8_lossy().replace('.', "_");
        if METHOD_PARAMETERS.iter().any(|known| known.eq_ignore_ascii_case(&name)) {
            add_methods(&Vec::from_iter(percent_decode(value.as_bytes())))?;
        }
    }
    if !paths.iter().all(|path| path.starts_with(b"/") && path.len() <= MAX_PATH) {
        return None;
    }
    let mut done = 0;
    while let Some(path) = paths.get(done).cloned() {
        STEPS.iter().try_for_each(|step| add(&mut paths, step(&path)))?;
        done += 1;
    }
    let mut all = Vec::new();
    for path in &paths {
        let path = path.strip_suffix(b"/").unwrap_or(path);
        let path: Vec<Vec<u8>> = segments(path).map(|it| percent_decode(it).collect()).collect();
        for method in &methods {
            add(&mut all, Reading { method: method.clone(), path: path.clone() })?;
        }
    }
    Some(all)
}

/// `None` if that makes too many.
fn add<T: PartialEq>(list: &mut Vec<T>, item: T) -> Option<()> {
    if !list.contains(&item) {
        list.push(item);
    }
    (list.len() <= MAX_READINGS).then_some(())
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').skip(1)
}

fn join<'a>(segments: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    [&b"/"[..], &Vec::from_iter(segments).join(&b'/')].concat()
}

fn map_segments(path: &[u8], change: fn(&[u8]) -> &[u8]) -> Vec<u8> {
    join(segments(path).map(change))
}

fn before<'a>(text: &'a [u8], ends: &[u8]) -> &'a [u8] {
    text.split(|byte| ends.contains(byte)).next().unwrap_or_default()
}

/// Spring drops the spaces around a name, and Windows the dots at its end.
fn trim(segment: &[u8]) -> &[u8] {
    let segment = segment.trim_ascii();
    let last = segment.iter().rposition(|&byte| byte != b'.');
    last.and_then(|last| segment.get(..=last)).unwrap_or(segment)
}

fn merge_slashes(path: &[u8]) -> Vec<u8> {
    join(segments(path).filter(|segment| !segment.is_empty()))
}

/// RFC 3986, section 5.2.4. An escaped dot counts, as in the URL Standard.
fn resolve_dots(path: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for segment in segments(path) {
        match &*Vec::from_iter(percent_decode(segment)) {
            b"." => {}
            b".." => _ = kept.pop(),
            _ => kept.push(segment),
        }
    }
    join(kept)
}
