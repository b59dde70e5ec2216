//! The stock kernel, on a host that has none of Debian's tools.

use std::process::Command;

use clawk_vmm::{Cache, KernelRef};

use super::served::Served;
use crate::fixture::{Outcome, Project, assert_contains, busybox, program};

#[test]
fn it_is_fetched_checked_and_updated_with_no_program_but_qemu() {
    let files = std::env::var("CLAWK_TEST_DEBIAN").expect("scripts/test sets CLAWK_TEST_DEBIAN");
    let mirror = Served::start(format!("{files}/mirror").into());
    let mut project = Project::new();
    let bin = project.outside().join("bin");
    std::fs::create_dir(&bin).unwrap();
    let qemu = format!("qemu-system-{}", std::env::consts::ARCH);
    std::os::unix::fs::symlink(program(&qemu), bin.join(qemu)).unwrap();
    project.env.push(("PATH", bin.into()));
    project.env.push(("CLAWK_DEBIAN_MIRROR", mirror.address.clone().into()));
    busybox().save_as_docker_tar(&project.outside().join("image.tar")).unwrap();

    let script = "busybox uname -r; sudo busybox modprobe loop; busybox lsmod";
    let run = ["run", "--rm", "--image", "../image.tar", "--", "sh", "-ec", script];
    let seen = project.with_own_cache(&run).succeeds();
    assert_contains(&seen, "-cloud-");
    assert_contains(&seen, "\nloop ");
    let updated = project.with_own_cache(&["kernel", "update"]).output().unwrap();
    assert!(updated.status.success(), "{updated:?}");
    assert_contains(
        &String::from_utf8([updated.stdout, updated.stderr].concat()).unwrap(),
        "stock is up to date",
    );
}

#[test]
fn modprobe_finds_the_same_in_our_index_as_in_depmods() {
    let kernel = Cache::from_env().unwrap().cached_kernel(&KernelRef::Stock).unwrap();
    let script = r#"for who in ours theirs; do
            mkdir -p $who/lib/modules; cp -rs "$1/modules" "$who/lib/modules/$2"
        done
        (cd "theirs/lib/modules/$2"; rm -f modules.{dep,alias,symbols,softdep,builtin.*bin,devname} *.bin)
        depmod -b theirs "$2"
        names=$(sed 's,.*/,,; s/[.].*//' "theirs/lib/modules/$2/modules.order"
            sed -n 's/^alias \(\(fs\|net-pf\|rtnl-link\|crypto\|nft\)-[^ *]*\) .*/\1/p' "theirs/lib/modules/$2/modules.alias"
            echo ext4 unix)
        for who in ours theirs; do
            for name in $names; do
                modprobe -C /dev/null -d $who -S "$2" --show-depends $name 2>&1 | sed "s,/$who/,/,; s,^,$name ," || :
            done | sort -u >$who.txt
        done
        diff ours.txt theirs.txt >&2; wc -l <ours.txt"#;
    let scratch = tempfile::tempdir().unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-ec", script, "bash"]).arg(kernel.folder()).arg(kernel.release());
    assert!(bash.current_dir(&scratch).succeeds().parse::<u32>().unwrap() > 1000);
}
