//! Git's patch format (git-diff(1), "Generating patch text").

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use clawk_api::PatchStyle;
use clawk_message::sanitize_lines;
use clawk_vmm::undo::Version;
use flate2::write::ZlibEncoder;
use sha1::{Digest, Sha1};
use sha2::Sha256;
use similar::{Algorithm, DiffTag};

use super::Difference;
use crate::digest;

const MAX_FILE: u64 = 64 << 20;
const CONTEXT: usize = 3;
/// After this, a file's patch is still right, but longer than it need be.
const TIMEOUT: Duration = Duration::from_secs(1);
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// How a repository names its objects. A binary patch must give their names in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::checkpoints) enum Hash {
    Sha1,
    Sha256,
}

/// One side of a patch.
struct Blob {
    mode: u32,
    bytes: Vec<u8>,
}

impl Blob {
    fn of(version: Option<&Version>) -> io::Result<Option<Self>> {
        let Some(version) = version.filter(|it| it.is_file() || it.is_symlink()) else {
            return Ok(None);
        };
        Ok(Some(Self { mode: git_mode(version.mode()), bytes: version.read(MAX_FILE)? }))
    }
}

/// What git makes of the `st_mode` of a file or a link.
fn git_mode(mode: u32) -> u32 {
    match (mode & !0o7777, mode & 0o100) {
        (0o120_000, _) => 0o120_000,
        (_, 0) => 0o100_644,
        _ => 0o100_755,
    }
}

impl Difference {
    /// Its part of a patch. An error says why it has none, though it needs one.
    pub fn patch(&self, style: PatchStyle) -> io::Result<Vec<u8>> {
        if self.is_in_git() || self.is_off_limits || self.path.is_absolute() {
            return Err(io::Error::other("it is not among the workspace's own files"));
        }
        let side = |version: Option<&Version>| match version {
            // Git removes and makes the folder of a submodule, which no other entry can ask for.
            Some(_) if self.is_in_the_way => Ok(Some(Blob { mode: 0o160_000, bytes: Vec::new() })),
            version => Blob::of(version),
        };
        let old = side(self.before.as_ref())?;
        let new = side(self.after.as_ref())?;
        let paths = [self.moved_from.as_deref().unwrap_or(&self.path), &self.path];
        let patch = write(paths, [old.as_ref(), new.as_ref()], style, self.hash)?;
        let is_implied = self.is_folder() && self.modes().contains(&None);
        if patch.is_empty() && !is_implied {
            return Err(io::Error::other("a patch cannot express such a mode"));
        }
        Ok(patch)
    }
}

/// The patch between two versions of the file or link at `path`.
pub(in crate::checkpoints) fn between(
    path: &Path,
    versions: [&Option<clawk_fs::Blob>; 2],
    style: PatchStyle,
    hash: Hash,
) -> io::Result<Vec<u8>> {
    let blob = |it: &clawk_fs::Blob| Blob { mode: git_mode(it.mode), bytes: it.bytes.clone() };
    let [old, new] = versions.map(|version| version.as_ref().map(blob));
    write([path, path], [old.as_ref(), new.as_ref()], style, hash)
}

fn write(
    paths: [&Path; 2],
    blobs: [Option<&Blob>; 2],
    style: PatchStyle,
    hash: Hash,
) -> io::Result<Vec<u8>> {
    let mut patch = Vec::new();
    match blobs {
        [Some(old), Some(new)] if (old.mode ^ new.mode) > 0o777 => {
            write_file(&mut patch, paths, [Some(old), None], style, hash)?;
            write_file(&mut patch, paths, [None, Some(new)], style, hash)?;
        }
        blobs => write_file(&mut patch, paths, blobs, style, hash)?,
    }
    Ok(if style == PatchStyle::Exact {
        patch
    } else {
        sanitize_lines(String::from_utf8_lossy(&patch)).into()
    })
}

fn quote(prefix: &str, path: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    let name: String = path.as_os_str().as_encoded_bytes().iter().map(escape).collect();
    if name.contains(['\\', ' ']) {
        format!("\"{prefix}{name}\"")
    } else {
        format!("{prefix}{name}")
    }
}

fn write_file(
    out: &mut Vec<u8>,
    [from, to]: [&Path; 2],
    blobs: [Option<&Blob>; 2],
    style: PatchStyle,
    hash: Hash,
) -> io::Result<()> {
    let mut header = match blobs.map(|blob| blob.map(|blob| blob.mode)) {
        [None, Some(mode)] => format!("new file mode {mode:o}\n"),
        [Some(mode), None] => format!("deleted file mode {mode:o}\n"),
        [Some(old), Some(new)] if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
        _ => String::new(),
    };
    if from != to {
        header += &format!("rename from {}\nrename to {}\n", quote("", from), quote("", to));
    }
    let [old, new] = blobs.map(|blob| blob.map_or(&[][..], |blob| &blob.bytes));
    if header.is_empty() && old == new {
        return Ok(());
    }
    let a = quote("a/", from);
    let b = quote("b/", to);
    write!(out, "diff --git {a} {b}\n{header}")?;
    if old == new {
        return Ok(());
    }
    let [a, b] = [(blobs[0], a), (blobs[1], b)]
        .map(|(blob, name)| blob.map_or("/dev/null".into(), |_| name));
    match (old.contains(&0) || new.contains(&0), style) {
        (false, _) => writeln!(out, "--- {a}\n+++ {b}").and_then(|()| write_hunks(out, old, new)),
        (true, PatchStyle::Sanitized) => writeln!(out, "Binary files {a} and {b} differ"),
        (true, PatchStyle::Exact) => {
            let [from, to] = blobs.map(|blob| object_name(blob, hash));
            writeln!(out, "index {from}..{to}\nGIT binary patch")?;
            write_literal(out, new).and_then(|()| write_literal(out, old))
        }
    }
}

fn write_hunks(out: &mut Vec<u8>, old: &[u8], new: &[u8]) -> io::Result<()> {
    let [old, new] =
        [old, new].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let deadline = Some(Instant::now() + TIMEOUT);
    let edits = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    let mut added = 0isize;
    for hunk in similar::group_diff_ops(edits, CONTEXT) {
        let mut lines = Vec::new();
        for (tag, from, to) in hunk.iter().map(similar::DiffOp::as_tag_tuple) {
            let is_equal = tag == DiffTag::Equal;
            lines.extend(old[from].iter().map(|line| (if is_equal { b' ' } else { b'-' }, line)));
            lines.extend(new[to].iter().filter(|_| !is_equal).map(|line| (b'+', line)));
        }
        let count = |other| lines.iter().filter(|(sign, _)| *sign != other).count();
        // Only the first hunk can lack context, and then it starts at the top.
        let first = hunk.first().filter(|edit| edit.tag() == DiffTag::Equal);
        let start = first.map_or(0, |edit| edit.old_range().start);
        let old_len = count(b'+');
        let new_len = count(b'-');
        let new_start = start.saturating_add_signed(added);
        added += new_len.cast_signed() - old_len.cast_signed();
        writeln!(
            out,
            "@@ -{} +{} @@",
            span(start..start + old_len),
            span(new_start..new_start + new_len)
        )?;
        for (sign, line) in lines {
            out.push(sign);
            out.extend(*line);
            if !line.ends_with(b"\n") {
                out.extend(b"\n\\ No newline at end of file\n");
            }
        }
    }
    Ok(())
}

fn span(lines: Range<usize>) -> String {
    format!("{},{}", lines.start + usize::from(!lines.is_empty()), lines.len())
}

fn object_name(blob: Option<&Blob>, hash: Hash) -> String {
    fn name<D: Digest>(blob: Option<&Blob>) -> String {
        let hash = |blob: &Blob| {
            let header = format!("blob {}\0", blob.bytes.len());
            D::new().chain_update(header).chain_update(&blob.bytes).finalize()
        };
        digest::hex(&blob.map(hash).unwrap_or_default())
    }
    match hash {
        Hash::Sha1 => name::<Sha1>(blob),
        Hash::Sha256 => name::<Sha256>(blob),
    }
}

/// Deflated, in base 85, on lines that each start with a letter for their length.
fn write_literal(out: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    let mut packer = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes)?;
    writeln!(out, "literal {}", bytes.len())?;
    for line in packer.finish()?.chunks(52) {
        out.push(BASE85[9 + line.len()]);
        for group in line.chunks(4) {
            let value =
                u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            out.extend((0..5).rev().map(|digit| BASE85[(value / 85u32.pow(digit) % 85) as usize]));
        }
        out.push(b'\n');
    }
    writeln!(out)
}
