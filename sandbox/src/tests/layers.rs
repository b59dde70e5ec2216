//! The order of this crate's modules.

use std::fs;
use std::path::Path;

fn sources(path: &Path) -> Vec<String> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|it| it != "rs") => Vec::new(),
        Err(_) => vec![fs::read_to_string(path.with_extension("rs")).unwrap()],
    }
}

#[test]
fn each_module_imports_only_those_that_are_declared_before_it() {
    let lines = include_str!("../lib.rs").lines().filter(|&line| line != "mod tests;");
    let modules: Vec<_> =
        lines.filter_map(|it| it.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert!(modules.contains(&"service"));
    for (index, module) in modules.iter().enumerate() {
        for text in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module)) {
            for later in &modules[index + 1..] {
                assert!(!text.contains(&format!("crate::{later}")), "{module} imports {later}");
            }
            // One line for each module keeps the search above exact.
            assert!(!text.contains(concat!("crate::", "{")), "{module} has a grouped import");
        }
    }
}
