//! `clawk init`, and what a new file may name.

use crate::desk::Desk;

/// The lines of the file that `init` writes after `script`, without its comments.
fn written_after(script: &str) -> String {
    Desk::new().sh(&format!("cd api; {script}\nclawk init >/dev/null; clawk mod check >&2; grep -v -e '#' -e '^$' clawk.mod | xargs"))
}

#[test]
fn it_names_the_toolchains_that_the_files_call_for_in_their_versions() {
    let script = r#"mkdir -p server web node_modules/dep
        printf 'module a\r\n\r\ngo 1.26.1\r\n' >server/go.mod; touch Cargo.toml node_modules/dep/Gemfile web/yarn.lock
        printf '[toolchain]\nchannel = "1.94.0"\n' >rust-toolchain.toml
        printf '\xef\xbb\xbf{"packageManager": "yarn@4.1.0"}' >web/package.json; echo v22.3.0 >.nvmrc"#;
    assert_eq!(
        written_after(script),
        "sandbox ( tools ( go@1.26 rust@1.94 node@22 yarn@4 ) private ( **/node_modules target ) )"
    );
}

#[test]
fn it_hides_and_keeps_private_only_what_git_does_not_track() {
    let script = r#"mkdir -p 'my app' test/node_modules; commit test/node_modules/a; commit .env.example; commit .env.test
        touch package.json pyproject.toml .env 'my app/.env.test'"#;
    assert_eq!(
        written_after(script),
        "sandbox ( private ( node_modules **/.venv ) hide ( ./my app/.env.test .env ) )"
    );
}

#[test]
fn a_dev_container_takes_the_place_of_the_toolchains_and_still_needs_approval() {
    let desk = Desk::new();
    desk.write("api/.devcontainer/devcontainer.json", r#"{"image": "registry.test/go"}"#);
    desk.says(
        "cd api; touch go.mod; clawk init; ! grep '^ *tools' clawk.mod; clawk up",
        1,
        &["boot the image registry.test/go", "--yes"],
    );
}

#[test]
fn a_file_that_exists_is_left_alone() {
    let desk = Desk::new();
    desk.says("cd api; echo mine >clawk.mod; clawk init", 1, &["exists", "--dry-run"]);
    assert_eq!(desk.sh("cat api/clawk.mod"), "mine");
}

#[test]
fn an_image_is_built_from_no_file_outside_the_repository() {
    let desk = Desk::new();
    desk.write("api/clawk.mod", "sandbox ( vm ( image ./.devcontainer ) )");
    desk.write("api/Dockerfile", "FROM scratch");
    for build in [
        r#""dockerfile": "../Dockerfile", "context": "../.." "#,
        r#""dockerfile": "../../../me/.gitconfig""#,
    ] {
        desk.write("api/.devcontainer/devcontainer.json", &format!(r#"{{"build": {{{build}}}}}"#));
        desk.says("cd api; clawk up --yes", 1, &["leads out of"]);
    }
}

#[test]
fn a_rule_for_every_sandbox_lies_above_the_policies_and_can_be_taken_back() {
    let desk = Desk::new();
    let rules = "clawk network list T | grep always.test | xargs";
    let listed = desk.sh(&format!(
        "cd api; clawk network allow --always always.test; clawk work --bare T; {rules}"
    ));
    assert_eq!(listed, "allow always.test you, always");
    assert_eq!(desk.sh(&format!("clawk network remove --always always.test; {rules}")), "");
}
