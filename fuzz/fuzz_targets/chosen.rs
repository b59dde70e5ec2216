//! The target that `CLAWK_FUZZ_TARGET` names. One program serves for all, so that they are
//! instrumented and linked once. Without cargo-fuzz, it runs the files that it is given.

#![cfg_attr(fuzzing, no_main)]

use std::sync::LazyLock;

static TARGET: LazyLock<clawk_fuzz::Target> = LazyLock::new(|| {
    let wanted = std::env::var("CLAWK_FUZZ_TARGET").unwrap_or_default();
    let found = clawk_fuzz::TARGETS.iter().find(|(name, _)| *name == wanted);
    found.expect("CLAWK_FUZZ_TARGET must name a folder in fuzz/inputs").1
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    std::env::args_os().skip(1).try_for_each(|file| std::fs::read(file).map(|input| TARGET(&input)))
}
