//! Files from elsewhere: an image's layers, a snapshot, a journal, and a repository's settings.

use std::fs;
use std::os::unix::fs::FileExt;

use clawk_fs::Journal;
use clawk_fs::{Export, History};
use tempfile::NamedTempFile;

use crate::file_of;

const TAR_BLOCK: usize = 512;
const TAR_CHECKSUM: std::ops::Range<usize> = 148..156;
const SNAPSHOT_INDEX: u64 = 6 << 20;

/// A tar, in which each header's checksum is mended. It is applied twice, so that it meets itself
/// as a lower layer. Writing the disk is slow, and is done if the length is odd.
pub(crate) fn layer(input: &[u8]) {
    let mut tar = input.to_vec();
    for header in tar.chunks_exact_mut(TAR_BLOCK).filter(|block| block[257..].starts_with(b"ustar"))
    {
        header[TAR_CHECKSUM].fill(b' ');
        let sum: u32 = header.iter().map(|&byte| u32::from(byte)).sum();
        header[TAR_CHECKSUM].copy_from_slice(format!("{sum:06o}\0 ").as_bytes());
    }
    let folder = tempfile::tempdir().unwrap();
    let _ = clawk_image::fuzz::unpack(file_of(&tar), folder.path(), input.len() % 2 == 1);
}

/// The input is the index, in a file whose header vouches for it, or else the whole file.
pub(crate) fn snapshot(input: &[u8]) {
    let file = NamedTempFile::new().unwrap();
    if input.starts_with(b"CLAWKSNP") {
        file.as_file().write_all_at(input, 0).unwrap();
    } else {
        let words = [1, crc32c::crc32c(input)].map(u32::to_le_bytes);
        let place = [SNAPSHOT_INDEX, input.len() as u64].map(u64::to_le_bytes);
        let header = [b"CLAWKSNP", words.as_flattened(), place.as_flattened()].concat();
        file.as_file().write_all_at(&header, 0).unwrap();
        file.as_file().write_all_at(input, SNAPSHOT_INDEX).unwrap();
    }
    let _ = clawk_vmm::fuzz::load_snapshot(file.path(), &file_of(b""));
}

/// A log of the shares, as a worker that was taken over could write it. Version 1 has no checksums
/// for a fuzzer to guess, and the same records.
pub(crate) fn journal(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::new(folder.path().into(), u64::MAX);
    let since = journal.checkpoint().unwrap();
    fs::write(journal.folder_of(since).join("files.1"), input).unwrap();
    // Nothing is rolled back, so it is safe for every path to be in the share.
    let share = Export::new("share", &std::env::temp_dir()).unwrap();
    let _ = History::read(&journal, vec![share], since).and_then(|history| history.changes());
}

pub(crate) fn modfile(input: &[u8]) {
    let said = match clawk_config::parse("clawk.mod".as_ref(), &clawk_config::decode(input)) {
        Ok((_, warnings)) => warnings.join("\n"),
        Err(error) => error.to_string(),
    };
    assert_printable(&said);
}

fn assert_printable(said: &str) {
    assert!(!said.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{said:?}");
}

/// Each word is expanded too, with every variable set to the file's first line.
pub(crate) fn dockerfile(input: &[u8]) {
    use clawk_config::dockerfile::{Dockerfile, Expander};
    let text = clawk_config::decode(input);
    let file = match Dockerfile::parse("Dockerfile".as_ref(), &text) {
        Ok(file) => file,
        Err(error) => return assert_printable(&error.to_string()),
    };
    let expander =
        Expander { escape: file.escape, lookup: &|_| text.lines().next().map(String::from) };
    for instruction in file.stages.iter().flat_map(|stage| &stage.instructions) {
        instruction.words(file.escape).into_iter().for_each(|word| _ = expander.word(word));
        instruction.heredocs.iter().for_each(|heredoc| _ = expander.heredoc(&heredoc.content));
    }
}

pub(crate) fn devcontainer(input: &[u8]) {
    let text = clawk_config::decode(input);
    let parsed =
        clawk_config::devcontainer::DevContainer::parse("file".as_ref(), &text, "/repo".as_ref());
    parsed.err().iter().for_each(|error| assert_printable(&error.to_string()));
}
