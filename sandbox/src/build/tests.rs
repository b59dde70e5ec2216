//! Builds that run no command, and so need no guest.

use std::fs;
use std::os::unix::fs::symlink;

use clawk_config::dockerfile::Dockerfile;

use super::*;
use crate::store::Tree;

/// The files of the image, or why there is none. The context has a secret beside it, and hides `.env`.
fn built(dockerfile: &str, ignored: &str) -> Result<String, String> {
    let top = tempfile::tempdir().unwrap();
    let top = top.path().canonicalize().unwrap();
    let folder = top.join("context");
    fs::create_dir_all(folder.join("src/deep")).unwrap();
    for name in ["../secret", ".env", "a.txt", "src/b.txt", "src/deep/c.log"] {
        fs::write(folder.join(name), name).unwrap();
    }
    symlink(top.join("secret"), folder.join("absolute")).unwrap();
    symlink("..", folder.join("up")).unwrap();
    let home = Home::for_tests(&top.join("home"));
    let site = Site {
        home: &home,
        machine: &clawk_vmm::Vm::builder,
        policy: &|_, _| Ok(Policy::new([])),
        ignores_cache: false,
    };
    let mut context =
        Context::open(&folder, &[Tree { hide: vec![".env".into()], ..Tree::new(folder.clone()) }])
            .unwrap();
    context.ignore(ignored);
    let path = "Dockerfile".as_ref();
    let file = Dockerfile::parse(path, &format!("FROM scratch\n{dockerfile}")).unwrap();
    let stage = build(site, path, &file, &context, &BuildOptions::default())
        .map_err(|error| error.to_string())?;
    let view = stage.stack.view().unwrap();
    let mut pending = vec![Vec::new()];
    let mut found = Vec::new();
    while let Some(path) = pending.pop() {
        pending.extend(view.names(&path).iter().map(|name| copy::child(&path, name)));
        found.extend((!Files::is_folder(&view, &path)).then(|| path.join("/")));
    }
    found.sort();
    Ok(found.join(" "))
}

#[test]
fn the_last_line_of_dockerignore_that_matches_decides() {
    assert_eq!(built("COPY . /", "").unwrap(), "a.txt absolute src/b.txt src/deep/c.log up");
    assert_eq!(built("COPY . /", "*\n!src/deep\n").unwrap(), "src/deep/c.log");
    assert_eq!(built("COPY src /", "*.log\n/src/b.*").unwrap(), "deep/c.log");
}

#[test]
fn nothing_is_copied_from_outside_the_context_or_from_what_is_hidden() {
    for source in ["../secret", "absolute", "up/secret", ".env"] {
        let error = built(&format!("COPY {source} /got"), "").unwrap_err();
        assert!(error.starts_with("Dockerfile:2: there is no"), "{source}: {error}");
    }
}

#[test]
fn add_fetches_only_what_the_rules_allow() {
    let error = built("ADD http://127.0.0.1:9/file /", "").unwrap_err();
    assert!(error.contains("no network rule allows 127.0.0.1:9"), "{error}");
}

#[test]
fn stages_that_need_each_other_are_refused() {
    let error = built("COPY --from=1 / /\nFROM scratch\nCOPY --from=0 / /", "").unwrap_err();
    assert!(error.contains("in a circle"), "{error}");
}
