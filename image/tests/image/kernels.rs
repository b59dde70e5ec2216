//! Kernels from files and URLs. The end-to-end tests boot the real ones.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use clawk_image::{Error, Kernel, KernelRef, Maintenance, Result};

use crate::fixture::{Bench, assert_fails, noise};
use crate::server::serve;

/// It has the magic of an arm64 `Image` too, so that it is a kernel on every host.
fn elf() -> Vec<u8> {
    let header = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x3e\0";
    let header = [&header[..], &[0; 36], b"ARM\x64"].concat();
    [&header, &b"Linux version %s (%s)\0Linux version 6.1.2-test (a@b)"[..], &noise(9000)].concat()
}

fn import(bench: &Bench, content: &[u8]) -> Result<Kernel> {
    let path = bench.path(format!("kernel-{}", content.len()));
    fs::write(&path, content).unwrap();
    bench.cache().kernel(&KernelRef::Path(path))
}

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use super::*;
    use crate::fixture::{gzip, program, zstd};

    fn bzimage(payload: &[u8]) -> Vec<u8> {
        let mut image = vec![0; 3 * 512 + 100];
        image[0x1f1] = 2;
        image[0x202..0x206].copy_from_slice(b"HdrS");
        image[0x248] = 100;
        image[0x24c..0x250].copy_from_slice(&u32::try_from(payload.len()).unwrap().to_le_bytes());
        [&image, payload, b"the decompressor"].concat()
    }

    #[test]
    fn every_form_of_a_kernel_gives_the_same_elf() {
        let bench = Bench::new();
        fs::write(bench.path("elf"), elf()).unwrap();
        let mut xz = program("xz", "xz-utils");
        let xz =
            xz.args(["--check=crc32", "--x86", "--lzma2", "-c"]).arg(bench.path("elf")).output();
        let sized = |stream: Vec<u8>| [stream, vec![1, 2, 3, 4]].concat();
        let payloads = [gzip(&elf()), sized(zstd(&elf())), sized(xz.unwrap().stdout)];
        for form in payloads.iter().map(|payload| bzimage(payload)).chain([elf(), gzip(&elf())]) {
            let kernel = import(&bench, &form).unwrap();
            assert_eq!(fs::read(kernel.image()).unwrap(), elf());
            assert_eq!((kernel.name(), kernel.release()), ("custom", "6.1.2-test"));
            assert_eq!(Maintenance(&bench.cache()).kernels().unwrap(), [kernel]);
        }
    }

    #[test]
    fn what_cannot_boot_is_refused() {
        let bench = Bench::new();
        assert_fails(import(&bench, b"#!/bin/sh"), "neither");
        assert_fails(import(&bench, &bzimage(&gzip(&elf()))[..2000]), "cut short");
        assert_fails(import(&bench, &bzimage(b"\x02\x21\x4c\x18")), "use its vmlinux");
        assert_fails(import(&bench, &elf()[..30]), "banner");
        assert_fails(import(&bench, &[&elf()[..18], &[183], &elf()[19..]].concat()), "x86-64");
    }
}

#[test]
fn the_fast_kernel_is_never_built_unasked() {
    let error = Bench::new().cache().kernel(&KernelRef::Fast).unwrap_err();
    assert!(matches!(error, Error::KernelNotBuilt));
    assert!(error.to_string().contains("`clawk kernel build`"));
}

#[test]
fn a_kept_kernel_outlives_its_removal_from_the_cache() {
    let bench = Bench::new();
    let kernel = import(&bench, &elf()).unwrap();
    let kept = kernel.keep_in(bench.path("home")).unwrap();
    assert!(Maintenance(&bench.cache()).remove_kernel(&kernel).unwrap());
    assert!(Maintenance(&bench.cache()).kernels().unwrap().is_empty());
    assert_eq!(fs::read(Kernel::open(kept.folder()).unwrap().image()).unwrap(), elf());
}

#[test]
fn a_url_is_fetched_once_through_redirects_and_a_broken_transfer() {
    static TRANSFERS: AtomicUsize = AtomicUsize::new(0);
    let address = serve(|request| match &*request.target {
        "/dir/latest" => request.redirect("vmlinux"),
        // This server ignores `Range`.
        "/dir/vmlinux" if TRANSFERS.fetch_add(1, Ordering::Relaxed) == 0 => {
            request.reply_partly(200, "", &elf(), 5000);
        }
        "/dir/vmlinux" => request.reply(200, "", &elf()),
        "/loop" => request.redirect("/loop"),
        _ => request.reply(404, "", b""),
    });
    let bench = Bench::new();
    let fetch = |path| bench.cache().kernel(&format!("http://{address}/{path}").parse().unwrap());
    for _ in 0..2 {
        assert_eq!(fs::read(fetch("dir/latest").unwrap().image()).unwrap(), elf());
    }
    assert_eq!(TRANSFERS.load(Ordering::Relaxed), 2);
    assert_fails(fetch("typo"), "404");
    assert_fails(fetch("loop"), "redirects without end");
}

#[test]
fn references_parse_and_print() {
    for text in ["default", "fast", "stock", "./vmlinux", "https://kernels.test/vmlinux"] {
        assert_eq!(text.parse::<KernelRef>().unwrap().to_string(), text);
    }
    assert_fails("fats".parse::<KernelRef>(), "`kata`, a path or a URL");
}
