//! Images that try to leave the root, exhaust the host or lie about their content.

use std::fs;

use clawk_image::Error;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tar::EntryType;

use crate::disk;
use crate::fixture::{ARCH, Bench, Tar, assert_fails, gzip, sha256, zstd};

fn tar() -> Tar {
    Tar::default()
}

#[track_caller]
fn assert_refused(layer: Tar, expected: &str) {
    let bench = Bench::with(&[layer]);
    assert_fails(bench.convert(), expected);
    assert_eq!(fs::read_dir(bench.path("cache/images")).unwrap().count(), 0);
}

#[test]
fn names_that_leave_the_root_are_refused() {
    assert_refused(tar().file("../escape", ""), "leaves the root");
    assert_refused(tar().file("a/../../escape", ""), "leaves the root");
    assert_refused(tar().hard_link("f", "../secret"), "outside the root");
    assert_refused(tar().symlink(".", "/"), "replaces the root");
}

#[test]
fn symlinks_and_absolute_names_stay_inside_the_image() {
    let host = tempfile::tempdir().unwrap();
    let outside = host.path().to_str().unwrap();
    fs::write(host.path().join("secret"), "secret").unwrap();
    let layer = tar().symlink("out", outside).file("out/planted", "").file("out/.wh.secret", "");
    let layer = layer.symlink("up", "../../..").file("up/climbed", "").file("/absolute", "");
    let bench = Bench::with(std::slice::from_ref(&layer));

    let listing = disk::list(&bench.convert().unwrap());
    for path in [&format!("{}/planted", &outside[1..]), "climbed", "absolute"] {
        assert!(listing.contains_key(path), "{path} in {listing:?}");
    }
    assert_eq!(Vec::from_iter(disk::list_folder(host.path()).into_keys()), ["secret"]);
    assert_refused(layer.hard_link("stolen", "out/secret"), "not in the image");
}

#[test]
fn impossible_trees_are_refused_by_name() {
    assert_refused(tar().symlink("a", "b").symlink("b", "a").file("a/f", ""), "never resolves");
    assert_refused(tar().file("a", "").file("a/f", ""), "\"a/f\" in layer");
    assert_refused(tar().folder("d").hard_link("l", "d"), "hard link to a folder");
    assert_refused(tar().file(&"n".repeat(256), ""), "ext4 cannot hold");
    let latin1 = [("path", &b"caf\xe9"[..])];
    assert_refused(tar().entry(Tar::header(EntryType::Regular, 0), &latin1, b""), "caf\\xe9");
}

#[test]
fn claimed_sizes_are_refused_before_they_are_read() {
    let claim = |kind, size| tar().raw(Tar::header(kind, size), b"");
    assert_refused(claim(EntryType::XHeader, 1 << 40), "1 MiB of extended headers");
    assert_refused(claim(EntryType::GNULongName, u64::MAX >> 1), "1 MiB of extended headers");
    assert_refused(claim(EntryType::Regular, 1 << 50), "60 GiB");
    assert_refused(claim(EntryType::Regular, 2 << 30), "expands to over");
    assert_refused(claim(EntryType::Regular, 4096), "cut short");
}

#[test]
fn endless_zeros_after_a_layer_are_refused() {
    let bench = Bench::new();
    let bomb = zstd(&vec![0; 16 << 20]).repeat(4096);
    bench.tag(&[("latest", bench.manifest(ARCH, &[(sha256(b""), bomb)]))]);
    assert_fails(bench.convert(), "expands to over");
}

#[test]
fn every_blob_is_verified() {
    let bench = Bench::with(&[tar().file("f", "content")]);
    let blobs: Vec<_> = fs::read_dir(bench.path("oci/blobs/sha256")).unwrap().collect();
    assert_eq!(blobs.len(), 3);
    for path in blobs.into_iter().map(|blob| blob.unwrap().path()) {
        let good = fs::read(&path).unwrap();
        fs::write(&path, [&good[..], b" "].concat()).unwrap();
        assert!(matches!(bench.convert(), Err(Error::DigestMismatch { .. })), "{path:?}");
        fs::write(&path, good).unwrap();
    }
    bench.convert().unwrap();
}

#[test]
fn a_layer_cannot_pose_as_another() {
    let bench = Bench::new();
    let honest = tar().file("f", "honest").finish();
    let forged = tar().file("f", "forged").finish();
    bench.tag(&[("latest", bench.manifest(ARCH, &[(sha256(&honest), gzip(&forged))]))]);
    assert!(matches!(bench.convert(), Err(Error::DigestMismatch { .. })));
}

#[test]
fn a_digest_cannot_name_a_path() {
    let bench = Bench::new();
    bench.tag(&[("latest", serde_json::json!({"digest": "sha256:../../oci-layout", "size": 1}))]);
    assert_fails(bench.convert(), "is not a sha256 or sha512 digest");
}

#[test]
fn indexes_cannot_nest_without_end() {
    let bench = Bench::new();
    let top = (0..200).fold(bench.index(&[]), |inner, _| bench.index(&[inner.clone(), inner]));
    bench.tag(&[("latest", top)]);
    assert_fails(bench.convert(), "over 128 manifests");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mangled_layer_is_refused_or_gives_a_sound_disk(
        edits in prop::collection::vec((0..12_usize, 0..160_usize, any::<u8>()), 1..4),
    ) {
        let mut layer = tar().folder("d").file("d/f", "x").symlink("s", "d").hard_link("h", "s/f");
        for (block, offset, byte) in edits {
            let block = &mut layer.0[block * 512..][..512];
            block[offset] = byte;
            if block[257..].starts_with(b"ustar") {
                let mut header = tar::Header::from_byte_slice(block).clone();
                header.set_cksum();
                block.copy_from_slice(header.as_bytes());
            }
        }
        let bench = Bench::with(&[layer]);
        match bench.convert() {
            Ok(image) => drop(disk::list(&image)),
            Err(error) => prop_assert!(matches!(error, Error::InvalidImage(_)), "{error}"),
        }
    }
}
