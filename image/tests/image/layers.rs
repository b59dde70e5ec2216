//! Layers give the tree that the OCI specification defines.

use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tar::EntryType;

use crate::disk::{self, Listing};
use crate::fixture::{Bench, Tar, noise};

/// The disk's tree, which umoci agrees with.
#[track_caller]
fn agreed(layers: &[Tar]) -> Listing {
    let bench = Bench::with(layers);
    let listing = disk::list(&bench.convert().unwrap());
    assert_eq!(listing, disk::list_with_umoci(&bench.path("oci")));
    listing
}

fn paths(listing: Listing) -> Vec<String> {
    listing.into_keys().collect()
}

fn tar() -> Tar {
    Tar::default()
}

#[test]
fn whiteouts_remove_files_and_whole_folders() {
    let lower = tar().folder("d").file("d/f", "1").file("gone", "2").file("kept", "3");
    let upper = tar().file(".wh.d", "").file(".wh.gone", "").file(".wh.never", "");
    assert_eq!(paths(agreed(&[lower, upper])), ["kept"]);
}

#[test]
fn an_opaque_folder_hides_only_lower_layers_wherever_its_marker_stands() {
    let lower = tar().folder("d").folder("d/sub").file("d/sub/old", "").file("d/old", "");
    let upper = tar().folder("d").folder("d/sub").file("d/sub/before", "");
    let upper = upper.file("d/.wh..wh..opq", "").file("d/after", "");
    assert_eq!(paths(agreed(&[lower, upper])), ["d", "d/after", "d/sub", "d/sub/before"]);
}

#[test]
fn a_whiteout_spares_its_own_layer() {
    let lower = tar().folder("d").file("d/old", "");
    let upper = tar().file("f", "").file(".wh.f", "").folder("d").file("d/new", "");
    let image = Bench::with(&[lower, upper.file(".wh.d", "")]);
    assert_eq!(disk::paths(&image.convert().unwrap()), ["d", "d/new", "f"]);
}

#[test]
fn an_opaque_folder_that_replaces_a_symlink_leaves_its_target_alone() {
    let lower = tar().folder("target").file("target/f", "").symlink("d", "target");
    let upper = tar().folder("d").file("d/.wh..wh..opq", "");
    assert_eq!(paths(agreed(&[lower, upper])), ["d", "target", "target/f"]);
}

#[test]
fn hard_links_reach_across_layers_and_outlive_their_first_name() {
    let listing = agreed(&[
        tar().file("a", "old").hard_link("b", "a").file("x", "x"),
        tar().hard_link("c", "a").hard_link("y", "x"),
        tar().file("a", "new").file(".wh.x", ""),
    ]);
    let of = |name: &str| (&listing[name].content[..], listing[name].links_and_time.unwrap().0);
    assert_eq!([of("a"), of("b"), of("c")], [(&b"new"[..], 1), (b"old", 2), (b"old", 2)]);
    assert_eq!(of("y"), (&b"x"[..], 1));
}

#[test]
fn files_and_folders_replace_each_other() {
    let lower = tar().folder("a").file("a/f", "").file("b", "");
    let upper = tar().file("a", "file").folder("b").file("b/f", "");
    assert_eq!(paths(agreed(&[lower, upper])), ["a", "b", "b/f"]);
}

#[test]
fn files_go_through_symlinked_folders() {
    let lower = tar().folder("usr").folder("usr/bin").symlink("bin", "usr/bin");
    let listing = agreed(&[lower, tar().file("bin/sh", "shell")]);
    assert_eq!(listing["usr/bin/sh"].content, b"shell");
}

#[test]
fn owners_setuid_devices_long_names_and_large_files_survive() {
    let mut setuid = Tar::header(EntryType::Regular, 2);
    setuid.set_mode(0o4755);
    let long = "é".repeat(120);
    let mut layer =
        tar().entry(setuid, &[("path", b"su"), ("uid", b"3000000"), ("gid", b"7")], b"su");
    for (name, kind) in [("c", EntryType::Char), ("b", EntryType::Block), ("p", EntryType::Fifo)] {
        let mut header = Tar::header(kind, 0);
        header.set_device_major(1).and(header.set_device_minor(3)).unwrap();
        layer = layer.entry(header, &[("path", name.as_bytes())], b"");
    }
    let large = [noise(70_001), vec![0; 300_000], noise(5)].concat();
    let layer = layer.file(&long, large).symlink("link", &long).file("empty", "");
    let listing = agreed(std::slice::from_ref(&layer));
    assert_eq!((listing["su"].mode, listing["su"].owner), (0o104_755, (3_000_000, 7)));
    let bench = Bench::with(&[layer]);
    assert!(disk::debugfs(&bench.convert().unwrap(), "stat c").contains("number: 01:03"));
}

#[test]
fn gnu_long_names_are_read() {
    let name = "n".repeat(200);
    let target = "t".repeat(200);
    let mut builder = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(EntryType::Symlink);
    header.set_size(0);
    builder.append_link(&mut header, &name, &target).unwrap();
    assert_eq!(agreed(&[Tar(builder.into_inner().unwrap())])[&name].content, target.as_bytes());
}

#[test]
fn capabilities_and_acls_survive_and_foreign_attributes_are_dropped() {
    // Both hold a newline, which line-based pax readers choke on.
    let capability = b"\x01\0\0\x02\x0a\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
    let acl = b"\x02\0\0\0\x01\0\x06\0\xff\xff\xff\xff\x02\0\x04\0\x0a\0\0\0\
                \x04\0\x04\0\xff\xff\xff\xff\x10\0\x04\0\xff\xff\xff\xff\x20\0\x04\0\xff\xff\xff\xff";
    let pax: [(_, &[u8]); _] = [
        ("path", b"f"),
        ("SCHILY.xattr.security.capability", capability),
        ("SCHILY.xattr.system.posix_acl_access", acl),
        ("SCHILY.xattr.com.apple.provenance", b"x"),
    ];
    let bench = Bench::with(&[tar().entry(Tar::header(EntryType::Regular, 0), &pax, b"")]);
    let image = bench.convert().unwrap();
    assert_eq!(disk::paths(&image), ["f"]);
    let get = |name| disk::debugfs(&image, &format!("ea_get -x f {name}"));
    assert!(get("security.capability").contains("(20) = 01 00 00 02 0a 00"));
    // debugfs turns ext4's form back into the one that went in, with ids zeroed where unused.
    let acl = get("system.posix_acl_access");
    assert!(acl.contains("(44) = 02 00 00 00 01 00 06 00") && acl.contains("04 00 0a 00"), "{acl}");
    assert!(!disk::debugfs(&image, "ea_list f").contains("apple"));
}

#[test]
fn an_images_lost_and_found_gives_way_to_the_filesystems() {
    for layer in
        [tar().folder("lost+found").file("lost+found/f", "x"), tar().file("lost+found", "")]
    {
        let bench = Bench::with(&[layer.file("kept", "")]);
        assert_eq!(disk::paths(&bench.convert().unwrap()), ["kept"]);
    }
}

#[test]
fn the_disk_is_sparse_read_only_and_journalled() {
    let bench = Bench::with(&[tar().file("zeros", vec![0; 16 << 20])]);
    let image = bench.convert().unwrap();
    let file = image.disk().metadata().unwrap();
    assert_eq!((file.len(), file.mode() & 0o777), (64 << 30, 0o444));
    assert!(file.blocks() * 512 < 8 << 20, "{} blocks", file.blocks());
    assert!(disk::debugfs(&image, "features").contains("has_journal"));
}

/// Entries over a few names, so that they collide. A layer names each path's folder first, and
/// whiteouts before all else, as image builders do.
fn any_layer() -> impl Strategy<Value = Tar> {
    let entry = (prop::sample::select(&["a", "b"]), prop::sample::select(&["x", "y"]), 0..8);
    prop::collection::vec(entry, 1..6).prop_map(|mut entries| {
        entries.sort_by_key(|(.., action)| *action);
        entries.into_iter().fold(tar(), |tar, (top, name, action)| {
            let path = format!("{top}/{name}");
            match action {
                0 => tar.file(&format!(".wh.{top}"), ""),
                1 => tar.folder(top).file(&format!("{top}/.wh..wh..opq"), ""),
                2 => tar.folder(top).file(&format!("{top}/.wh.{name}"), ""),
                3 => tar.folder(top).file(&path, name).hard_link(name, &path),
                4 => tar.folder(top).symlink(&path, "../x"),
                5 => tar.folder(top).folder(&path).file(&format!("{path}/f"), top),
                6 => tar.folder(top).file(&path, top),
                _ => tar.file(top, name),
            }
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        max_shrink_iters: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_layers_give_the_tree_that_umoci_gives(
        layers in prop::collection::vec(any_layer(), 2..5),
    ) {
        agreed(&layers);
    }
}
