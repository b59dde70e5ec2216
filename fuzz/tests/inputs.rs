//! The inputs that are kept: seeds, and whatever once broke something.

use std::fs;
use std::path::Path;

#[test]
fn no_kept_input_upsets_its_target() -> std::io::Result<()> {
    for (name, target) in clawk_fuzz::TARGETS {
        for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name))? {
            let path = file?.path();
            println!("{}", path.display());
            target(&fs::read(path)?);
        }
    }
    Ok(())
}
