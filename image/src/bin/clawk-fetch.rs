//! Fills the cache, and prints where each result is. `scripts/install` runs it while the rest of
//! clawk compiles.
//!
//! ```sh
//! cargo run -p clawk-image -- image default kernel stock
//! ```

use std::process::ExitCode;
use std::sync::Arc;

use clawk_image::{Cache, KernelRef, Progress, Result};

struct Log;

impl Progress for Log {
    fn start(&self, task: &str, _total_bytes: Option<u64>) {
        eprintln!("clawk: {task}");
    }
    fn advance(&self, _bytes: u64) {}
    fn detail(&self, _line: &str) {}
    fn finish(&self) {}
}

fn fetch(kind: &str, name: &str) -> Result<()> {
    let cache = Cache::from_env()?.with_progress(Arc::new(Log));
    let path = match kind {
        "image" => cache.image(&name.parse()?)?.disk().to_owned(),
        _ => match name.parse()? {
            KernelRef::Fast => cache.build_kernel()?.image().to_owned(),
            kernel => cache.kernel(&kernel)?.image().to_owned(),
        },
    };
    println!("{}", path.display());
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    for pair in arguments.chunks(2) {
        let result = match pair {
            [kind, name] if kind == "image" || kind == "kernel" => {
                fetch(kind, name).map_err(|error| error.to_string())
            }
            _ => Err("usage: clawk-fetch [image REF | kernel REF]...".into()),
        };
        if let Err(message) = result {
            eprintln!("clawk: {}", clawk_message::sanitize_lines(message));
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
