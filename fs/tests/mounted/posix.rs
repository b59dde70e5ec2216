//! The share behaves as a local filesystem does.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::guest::Host;

fn require(tool: &str, remedy: &str) {
    let found = Host::new().attempt(&format!("command -v {tool}")).status.success();
    assert!(found, "this test needs {tool} on PATH: {remedy}");
}

#[test]
fn pjdfstest_fails_only_where_a_share_has_no_devices_and_no_set_id_bits() {
    require("pjdfstest", "cargo install pjdfstest");
    let host = Host::new();
    fs::write(host.top().join("config.toml"), include_str!("pjdfstest.toml")).unwrap();
    let output = host
        .guest()
        .attempt("mkdir $TOP/other; pjdfstest -c $TOP/config.toml -p $PWD -s $TOP/other");
    let report = String::from_utf8_lossy(&output.stdout);
    let with = |verdict: &'static str| {
        let lines = report.lines().filter(move |line| line.ends_with(verdict));
        lines.filter_map(|line| line.split_whitespace().next()).collect::<BTreeSet<_>>()
    };
    // These are the variants of a test that begin by making a device node.
    let mut failed = with("FAILED");
    failed.retain(|name| !name.ends_with("::block") && !name.ends_with("::char"));
    // Its last step empties the program, and then races its death. The next test has all the steps.
    failed.remove("open::etxtbsy");
    assert_eq!(failed, ["chmod::clear_isgid_bit"].into(), "{report}");
    assert!(with(" ok").len() > 280, "{report}");
    println!("{}", report.lines().last().unwrap());
}

#[test]
fn a_running_program_is_busy_for_writers_but_a_reader_that_truncates_empties_it() {
    let host = Host::with("cp /bin/sleep .");
    let guest = host.guest();
    let size = || host.path("sleep").metadata().unwrap().len();
    let open = |flags| rustix::fs::open(guest.path("sleep"), flags | OFlags::TRUNC, Mode::empty());
    let mut program = Command::new(guest.path("sleep")).arg("60").spawn().unwrap();
    for access in [OFlags::WRONLY, OFlags::RDWR] {
        assert_eq!(open(access).err(), Some(Errno::TXTBSY));
        assert_ne!(size(), 0);
    }
    // POSIX leaves this undefined. Linux has a FUSE server truncate first, and only then checks.
    let _ = open(OFlags::RDONLY);
    assert_eq!(size(), 0);
    program.kill().and_then(|()| program.wait()).unwrap();
}

#[test]
fn fsx_finds_no_corruption() {
    require("fsx", "cargo install fsx");
    let host = Host::new();
    let operations = "close_open invalidate mapread mapwrite read write truncate posix_fallocate \
        punch_hole sendfile posix_fadvise copy_file_range";
    let weights: String = operations.split(' ').map(|name| format!("{name} = 1.0\n")).collect();
    fs::write(host.top().join("fsx.toml"), format!("[weights]\n{weights}")).unwrap();
    let report = host.guest().sh("fsx -f $TOP/fsx.toml -P $TOP -S 1 -N 3000 file");
    assert!(report.contains("All operations completed A-OK"), "{report}");
}

#[test]
fn copies_of_a_sparse_file_match_after_rewrites_in_place() {
    let host = Host::new();
    let guest = host.guest();
    guest.sh("truncate -s 8M file
        for block in 3 700 3 1500; do
            head -c 5000 /dev/urandom | dd of=file bs=4096 seek=$block conv=notrunc status=none
            cp file copy; cmp file copy
            tar -cSf - file | tar -xOf - | cmp file
        done");
    let blocks = guest.path("copy").metadata().unwrap().blocks();
    assert_eq!(blocks, host.path("copy").metadata().unwrap().blocks());
    assert!((1..1000).contains(&blocks), "{blocks}");
}

#[test]
fn a_folder_can_be_synced() {
    let host = Host::with("mkdir folder");
    File::open(host.guest().path("folder")).unwrap().sync_all().unwrap();
}

#[test]
fn an_archive_extracts_as_it_does_on_the_host() {
    let host = Host::with(
        "mkdir -p $TOP/tree/a/b $TOP/tree/locked; cd $TOP/tree
        echo one > a/file; ln a/file a/b/hard; ln -s ../../a/file a/b/soft; ln -s ../../../out a/out
        echo two > locked/none; chmod 000 locked/none; echo 3 > write; chmod 200 write
        mkfifo pipe; printf x > \"$(printf 'odd\\377\\n name')\"; chmod 555 locked
        tar -cf ../all.tar --owner 77 --group 77 .",
    );
    let describe = "find . -mindepth 1 -printf '%p %y %m %n %l %Ts\\n' | sort";
    let expected = host.sh(&format!("cd $TOP/tree; {describe}"));
    assert_eq!(host.guest().sh(&format!("tar -xf $TOP/all.tar; {describe}")), expected);
    assert_eq!(host.sh(describe), expected);
}

#[test]
fn four_sqlite_writers_leave_a_sound_database() {
    require("sqlite3", "apt-get install sqlite3");
    let host = Host::new();
    host.guest().sh("sqlite3 db 'pragma journal_mode=wal; create table t(x)'
        for writer in 1 2 3 4; do
            yes 'insert into t values(randomblob(3000));' | head -200 |
                sqlite3 -cmd '.timeout 60000' -cmd 'pragma synchronous=off' db &
        done; wait");
    assert_eq!(host.sh("sqlite3 db 'pragma integrity_check; select count(*) from t'"), "ok\n800");
}

#[test]
fn a_lock_keeps_another_process_out() {
    let host = Host::new();
    let script = "flock file sh -c 'flock -n file echo in || echo out'; flock -n file echo in";
    assert_eq!(host.guest().sh(script), "out\nin");
}

#[test]
fn user_xattrs_reach_the_host() {
    let host = Host::with("touch file");
    let guest = host.guest();
    let mut buffer = [0; 64];
    rustix::fs::setxattr(guest.path("file"), "user.key", b"a\0b", XattrFlags::CREATE).unwrap();
    assert_eq!(rustix::fs::getxattr(host.path("file"), "user.key", &mut buffer), Ok(3));
    assert_eq!(rustix::fs::listxattr(guest.path("file"), &mut buffer), Ok(9));
    assert_eq!(&buffer[..9], b"user.key\0");
    rustix::fs::removexattr(guest.path("file"), "user.key").unwrap();
    assert_eq!(rustix::fs::listxattr(host.path("file"), &mut buffer), Ok(0));
}

#[test]
fn an_open_file_survives_renaming_replacing_and_unlinking() {
    let host = Host::new();
    let guest = host.guest();
    let mut file = File::create_new(guest.path("a")).unwrap();
    for step in ["mv a b", "mkdir d; mv b d; mv d e", "echo other > c; mv c e/b", "rm -r e"] {
        guest.sh(step);
        file.write_all(b"x").unwrap();
    }
    let mut text = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    assert_eq!((text.as_str(), file.metadata().unwrap().nlink()), ("xxxx", 0));
}

#[test]
fn a_file_can_get_its_name_last() {
    let host = Host::new();
    let guest = host.guest();
    let file =
        rustix::fs::open(guest.path(""), OFlags::TMPFILE | OFlags::RDWR, Mode::RUSR).unwrap();
    rustix::io::write(&file, b"whole").unwrap();
    rustix::fs::linkat(&file, "", CWD, guest.path("named"), AtFlags::EMPTY_PATH).unwrap();
    assert_eq!(host.sh("cat named"), "whole");
}

#[test]
fn appends_from_both_sides_are_all_kept() {
    let host = Host::with("echo 1 > log");
    let guest = host.guest();
    let open = |path| File::options().append(true).open(path).unwrap();
    let mut ours = open(guest.path("log"));
    let mut theirs = open(host.path("log"));
    for _ in 0..50 {
        theirs.write_all(b"host\n").and_then(|()| ours.write_all(b"guest\n")).unwrap();
    }
    assert_eq!(guest.sh("cat log"), format!("1{}", "\nhost\nguest".repeat(50)));
}

#[test]
fn fifty_thousand_files_need_no_more_than_1024_descriptors() {
    // The limit holds for a whole process, so the test starts itself again under it.
    if getrlimit(Resource::Nofile).current > Some(1024) {
        let program = std::env::current_exe().unwrap();
        let test = std::thread::current();
        let again =
            format!("ulimit -n 1024; '{}' --exact {}", program.display(), test.name().unwrap());
        return assert!(Host::new().sh(&again).contains("1 passed"));
    }
    let host = Host::new();
    let count = "seq 50000 | xargs touch; seq 50000 | xargs stat -c %s | grep -cx 0";
    assert_eq!(host.guest().sh(count), "50000");
}

#[test]
fn another_user_keeps_its_data_on_the_share_and_the_hosts_files_stay_the_users() {
    let host = Host::new();
    let as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    host.guest()
        .sh(&format!("mkdir pg; chown 65534:65534 pg; chmod 700 pg; {as_nobody} mkdir pg/base"));
    let seen = host
        .guest()
        .sh(&format!("{as_nobody} touch pg/base/f; mv pg data; stat -c %u:%g data data/base/f"));
    assert_eq!(seen, "65534:65534\n65534:65534");
    assert_eq!(host.sh("find . ! -uid 0"), "");
}
