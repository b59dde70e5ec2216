//! A small arm64 guest, and the emulated machine in which it can be given KVM.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use clawk_tests::SmallImage;
use clawk_vmm::{Builder, ByteSize, Cache, Image, Kernel, KernelRef, Provider, Share, Stdio, Vm};
use tempfile::TempDir;

/// Names a tar of Debian's arm64 packages, which `scripts/test` makes.
const PACKAGES: &str = "CLAWK_TEST_PACKAGES";
/// Set in the emulated machine, which has what was prepared outside below `/mnt`.
const EMULATED: (&str, &str) = ("CLAWK_TEST_BED", "emulated-kvm");
/// A bound that only a fault reaches, even in an emulator on a busy host.
const BOOT_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Bed {
    kernel: Kernel,
    image: Image,
    /// Its own, so that the first start is cold.
    cache: Cache,
    folder: TempDir,
}

pub fn stock_kernel() -> Kernel {
    Cache::from_env().unwrap().kernel(&KernelRef::Stock).unwrap()
}

/// Runs a script as root, which must succeed, and returns its output.
#[track_caller]
pub fn sh(vm: &Vm, script: &str) -> String {
    let output = vm.shell().as_root().args(["-c", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

fn is_emulated() -> bool {
    env::var_os(EMULATED.0).is_some_and(|bed| bed == EMULATED.1)
}

impl Bed {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path().join("cache"));
        if is_emulated() {
            let kernel = Kernel::open("/mnt/kernel");
            let image = Image::open("/mnt/image");
            return Self { kernel: kernel.unwrap(), image: image.unwrap(), cache, folder };
        }
        let packages = env::var_os(PACKAGES).expect("run these through `scripts/test arm64`");
        // The packages were only unpacked. Their BusyBox runs its applets without links.
        let links =
            ["bin -> usr/bin", "lib -> usr/lib", "sbin -> usr/sbin", "usr/bin/sh -> busybox"];
        let image = SmallImage::default().archive(fs::read(packages).unwrap());
        let path = folder.path().join("image");
        image.layer(links.map(|link| (link, &[][..]))).unwrap().save_as_oci_folder(&path).unwrap();
        let image = cache.image(&clawk_vmm::ImageRef::Path(path)).unwrap();
        Self { kernel: stock_kernel(), image, cache, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn machine(&self, provider: Provider) -> Builder {
        Vm::builder()
            .provider(provider)
            .cache(self.cache.clone())
            .prepared_kernel(self.kernel.clone())
            .prepared_image(self.image.clone())
            // QEMU's user-mode emulator has neither seccomp nor Landlock.
            .confine(is_emulated())
            .cpus(2)
            .memory(ByteSize::mib(256))
            .boot_timeout(BOOT_TIMEOUT)
    }

    /// The emulated machine must have it.
    pub fn has_kvm(&self) -> bool {
        is_emulated() || Provider::Kvm.select(&self.cache).is_ok()
    }

    /// Runs one of this program's tests in a guest whose emulated CPU has EL2.
    pub fn run_in_emulated_machine(&self, test: &str) {
        let programs = self.path("programs");
        fs::create_dir(&programs).unwrap();
        fs::copy(env::current_exe().unwrap(), programs.join("tests")).unwrap();
        let vm = (self.machine(Provider::Qemu).nested(true).cold(true).memory(ByteSize::gib(2)))
            .mount(Share::new(self.kernel.folder(), "/mnt/kernel").read_only(true))
            .mount(Share::new(self.image.folder(), "/mnt/image").read_only(true))
            .mount(Share::new(programs, "/mnt/programs").read_only(true))
            .boot()
            .unwrap();
        sh(&vm, "modprobe veth");
        let mut tests = vm.command("/mnt/programs/tests");
        tests.as_root().args(["--exact", test]).envs([EMULATED]).stdin(Stdio::null());
        let output = tests.output().unwrap();
        let report = [output.stdout, output.stderr].concat();
        let report = String::from_utf8_lossy(&report);
        assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
    }
}
