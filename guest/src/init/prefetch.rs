//! Reading a program into the page cache without running it, so that it will start sooner.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

/// A larger program needs little of itself to start.
const MAX_BYTES: u64 = 16 << 20;
/// About what a small program writes as it starts.
const SCRATCH: usize = 2 << 20;

pub fn main(program: &OsStr) -> ExitCode {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders: Vec<PathBuf> = if program.as_encoded_bytes().contains(&b'/') {
        vec![PathBuf::new()]
    } else {
        env::split_paths(&path).collect()
    };
    // Opening a FIFO would wait.
    let open = |file| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(file).ok();
    let mut files = folders.iter().map(|folder| folder.join(program)).filter(|it| it.is_file());
    if let Some(file) = files.find_map(open) {
        let _ = io::copy(&mut file.take(MAX_BYTES), &mut io::sink());
    }
    // The pages that this frees are the next to be handed out, and the host then has them mapped.
    std::hint::black_box(vec![1u8; SCRATCH]);
    ExitCode::SUCCESS
}
