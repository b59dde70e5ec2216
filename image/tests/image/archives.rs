//! The forms that an image comes in.

use std::fs;

use clawk_image::{Error, ImageRef};
use serde_json::json;

use crate::disk;
use crate::fixture::{
    ARCH, Bench, Tar, assert_fails, gzip, program, run, sha256, skopeo_copy, zstd,
};

fn layers() -> [Tar; 2] {
    [Tar::default().file("a", "1").file("b", "2"), Tar::default().file(".wh.a", "").file("c", "3")]
}

fn marked(name: &str) -> [Tar; 1] {
    [Tar::default().file(name, "")]
}

#[test]
fn every_packing_of_an_image_gives_the_same_disk() {
    let bench = Bench::with(&layers());
    let image = bench.convert().unwrap();
    assert_eq!(image.env(), ["PATH=/bin", "EMPTY="]);

    let to = |transport: &str, name| format!("{transport}:{}", bench.path(name).display());
    skopeo_copy(&[], &bench.transport(), &to("docker-archive", "docker.tar:app:1"));
    skopeo_copy(&[], &bench.transport(), &to("oci-archive", "oci.tar"));
    skopeo_copy(
        &["--dest-compress-format=zstd"],
        &to("docker-archive", "docker.tar"),
        &to("oci", "z"),
    );
    let docker = fs::read(bench.path("docker.tar")).unwrap();
    fs::write(bench.path("docker.tar.gz"), gzip(&docker)).unwrap();
    fs::write(bench.path("docker.tar.zst"), zstd(&docker)).unwrap();
    bench.tag(&[("latest", bench.image(ARCH, &layers(), <[u8]>::to_vec))]);
    run(program("tar", "tar").current_dir(bench.path("oci")).args(["-cf", "../plain.tar", "."]));

    for name in ["docker.tar", "docker.tar.gz", "docker.tar.zst", "oci.tar", "z", "plain.tar"] {
        let cache = clawk_image::Cache::new(bench.path(format!("{name}.cache")));
        let other = cache.image(&bench.reference(name)).unwrap();
        assert_eq!(other.id(), image.id(), "{name}");
        assert_eq!(disk::paths(&other), ["b", "c"], "{name}");
    }
}

/// `docker save`'s tar, with a repeated layer stored as a symlink.
fn saved(arch: &str, index: Option<&str>) -> Vec<u8> {
    let [first, second] = layers().map(|layer| layer.finish());
    let diff_ids = [sha256(&first), sha256(&second), sha256(&first)];
    let config = json!({"os": "linux", "architecture": arch, "rootfs": {"diff_ids": diff_ids}});
    let name = format!("{}.json", &sha256(config.to_string().as_bytes())[7..]);
    let paths = ["1/layer.tar", "2/layer.tar", "3/layer.tar"];
    let manifest = json!([{"Config": name, "RepoTags": null, "Layers": paths}]);
    let tar = Tar::default().file(paths[0], first).file(paths[1], second);
    let tar = tar.symlink(paths[2], "../1/layer.tar").file(&name, config.to_string());
    let tar = tar.file("manifest.json", manifest.to_string());
    index.iter().fold(tar, |tar, index| tar.file("index.json", index)).finish()
}

#[test]
fn docker_saves_with_linked_layers_or_an_empty_index_are_read() {
    for index in [None, Some(r#"{"schemaVersion":2,"manifests":null}"#)] {
        let bench = Bench::new();
        fs::write(bench.path("a.tar"), saved(ARCH, index)).unwrap();
        let image = bench.cache().image(&bench.reference("a.tar")).unwrap();
        assert_eq!(disk::paths(&image), ["a", "b", "c"]);
    }
}

#[test]
fn nested_indexes_resolve_to_the_baseline_build_for_this_platform() {
    let bench = Bench::new();
    let mut tuned = bench.image(ARCH, &marked("tuned"), gzip);
    tuned["platform"]["variant"] = "v3".into();
    // `docker save` lists other platforms without holding their blobs.
    let absent = json!({"digest": sha256(b"absent"), "size": 6,
                        "platform": {"os": "linux", "architecture": "s390x"}});
    let inner = bench.index(&[absent, tuned, bench.image(ARCH, &marked("baseline"), gzip)]);
    let outer = bench.index(&[inner]);
    bench.tag(&[("latest", outer.clone()), ("alias", outer)]);
    assert_eq!(disk::paths(&bench.convert().unwrap()), ["baseline"]);
}

#[test]
fn an_image_for_other_platforms_lists_them() {
    let bench = Bench::new();
    let mut attestation = bench.image("unknown", &[], gzip);
    attestation["platform"]["os"] = "unknown".into();
    let mut unlabelled = bench.image("riscv64", &[], gzip);
    unlabelled["platform"].take();
    let index = bench.index(&[bench.image("s390x", &[], gzip), attestation, unlabelled]);
    bench.tag(&[("latest", index)]);
    let expected = format!("no build for linux/{ARCH}; it offers linux/riscv64, linux/s390x");
    assert!(bench.convert().unwrap_err().to_string().ends_with(&expected));

    fs::write(bench.path("a.tar"), saved("s390x", None)).unwrap();
    let result = bench.cache().image(&bench.reference("a.tar"));
    assert!(matches!(result, Err(Error::NoSuchPlatform { .. })));
}

#[test]
fn several_images_in_one_layout_are_named_and_not_guessed_at() {
    let bench = Bench::new();
    bench.tag(&["one", "two"].map(|tag| (tag, bench.image(ARCH, &marked(tag), gzip))));
    assert_fails(bench.convert(), r#"several images, ["one", "two"]"#);
}

#[test]
fn what_is_not_an_image_gets_a_plain_answer() {
    let bench = Bench::new();
    for (content, expected) in [
        (layers()[0].finish(), "not `docker export`"),
        (b"some text".to_vec(), "not a tar"),
        (saved(ARCH, None)[..2000].to_vec(), "cut short"),
    ] {
        let name = format!("{}.tar", content.len());
        fs::write(bench.path(&name), content).unwrap();
        assert_fails(bench.cache().image(&bench.reference(&name)), expected);
    }
    assert_fails(bench.cache().image(&bench.reference("typo.tar")), "typo.tar: No such file");
    assert_fails(bench.convert(), "no index.json");
}

#[test]
fn references_parse_and_print() {
    let path = |text: &str| ImageRef::Path(text.into());
    for (text, expected) in [
        ("default", ImageRef::Default),
        ("alpine:3.22", ImageRef::Registry("alpine:3.22".into())),
        ("/a b/é", path("/a b/é")),
        ("../oci", path("../oci")),
    ] {
        assert_eq!(text.parse::<ImageRef>().unwrap(), expected);
        assert_eq!(expected.to_string(), text);
    }
    assert_eq!("out/app.tgz".parse::<ImageRef>().unwrap(), path("out/app.tgz"));
    assert_eq!(path("alpine").to_string(), "./alpine");
    assert_fails("Alpine".parse::<ImageRef>(), "lowercase");
}
