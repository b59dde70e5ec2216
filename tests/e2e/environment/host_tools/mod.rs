//! The tests in which the backend plays no part.

mod builds;
mod changes;
mod remotes;
mod ssh;

use std::fs;
use std::process::Command;

use clawk_tests::SmallImage;

use crate::fixture::{Outcome, Project, program, text};

/// An image with every applet of busybox, and with these programs.
fn toolbox(programs: &[(&str, &str)]) -> SmallImage {
    let applets = Command::new(program("busybox")).arg("--list").succeeds();
    let links: Vec<_> = applets
        .lines()
        .filter(|it| *it != "busybox")
        .map(|it| format!("bin/{it} -> busybox"))
        .collect();
    let binary = fs::read(program("busybox")).unwrap();
    let accounts = [
        ("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:1235::/:/bin/sh\n"),
        ("etc/group", "root:x:0:\napp:x:1235:\n"),
        ("tmp/.keep", ""),
    ];
    let files = programs.iter().chain(&accounts).map(|(path, text)| (*path, text.as_bytes()));
    let links = links.iter().map(|link| (link.as_str(), &[][..]));
    SmallImage::default()
        .layer([("bin/busybox", &binary[..])].into_iter().chain(links).chain(files))
        .unwrap()
}

impl Project {
    /// With a cache of its own, which starts with the shared one's kernels, images and templates.
    fn that_builds() -> Self {
        let mut project = Self::new();
        let cache = project.outside().join("cache");
        let shared = clawk_vmm::Cache::from_env().unwrap();
        fs::create_dir(&cache).unwrap();
        for (name, how) in [("kernels", "-al"), ("images", "-al"), ("refs", "-a")] {
            Command::new("cp").arg(how).arg(shared.path().join(name)).arg(&cache).succeeds();
        }
        std::os::unix::fs::symlink(shared.path().join("registries"), cache.join("registries"))
            .unwrap();
        project.env.push(("CLAWK_CACHE", cache.into()));
        project
    }

    /// What a command that must succeed says on stderr.
    #[track_caller]
    fn says(&self, args: &[&str]) -> String {
        let output = self.clawk(args).output().unwrap();
        assert!(output.status.success(), "{args:?}: {}", text(&output.stderr));
        text(&output.stderr)
    }
}
