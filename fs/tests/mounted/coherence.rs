//! What the host changes, the guest sees and hears of.

use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::guest::Host;

struct Listener(OwnedFd);

impl Listener {
    fn on(path: &Path) -> Self {
        let listener = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
        let reads = WatchFlags::OPEN | WatchFlags::ACCESS | WatchFlags::CLOSE_NOWRITE;
        inotify::add_watch(&listener, path, WatchFlags::ALL_EVENTS - reads).unwrap();
        Self(listener)
    }

    fn so_far(&self) -> Vec<(ReadFlags, String)> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.0, &mut buffer);
        let mut events = Vec::new();
        while let Ok(event) = reader.next() {
            let name = event.file_name().unwrap_or_default().to_string_lossy().into_owned();
            events.push((event.events(), name));
        }
        events
    }

    /// Waits for these events, in this order, with nothing but the doorbell to bring them.
    #[track_caller]
    fn expect(&self, wanted: &[(ReadFlags, &str)]) {
        let mut wanted = wanted;
        let mut seen = Vec::new();
        while !wanted.is_empty() {
            let timeout = Timespec { tv_sec: 10, tv_nsec: 0 };
            let ready = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timeout));
            assert_ne!(ready, Ok(0), "{wanted:?} did not follow {seen:?}");
            for (flags, name) in self.so_far() {
                wanted = wanted
                    .strip_prefix(&[(flags, name.as_str())])
                    .map_or(wanted, |rest| &wanted[wanted.len() - rest.len()..]);
                seen.push((flags, name));
            }
        }
    }
}

#[test]
fn each_kind_of_host_change_raises_that_kind_of_event() {
    let host = Host::with("mkdir src");
    let guest = host.guest();
    let listener = Listener::on(&guest.path("src"));
    let folder = |flags| flags | ReadFlags::ISDIR;
    let steps: [(&str, &[(ReadFlags, &str)]); 8] = [
        (": > src/a", &[(ReadFlags::CREATE, "a")]),
        ("echo 1 > src/a", &[(ReadFlags::MODIFY, "a"), (ReadFlags::CLOSE_WRITE, "a")]),
        ("chmod +x src/a", &[(ReadFlags::ATTRIB, "a")]),
        ("mv src/a src/b", &[(ReadFlags::MOVED_FROM, "a"), (ReadFlags::MOVED_TO, "b")]),
        ("echo 2 > src/t; mv src/t src/b", &[(ReadFlags::CREATE, "t"), (ReadFlags::MOVED_TO, "b")]),
        ("rm src/b", &[(ReadFlags::DELETE, "b")]),
        ("mkdir src/d", &[(folder(ReadFlags::CREATE), "d")]),
        ("rmdir src/d", &[(folder(ReadFlags::DELETE), "d")]),
    ];
    for (script, events) in steps {
        host.sh(script);
        listener.expect(events);
    }
    assert_eq!(host.sh("ls -A src"), "", "the replay must not touch the host");
}

#[test]
fn a_watched_file_hears_that_it_was_replaced() {
    let host = Host::with("echo 1 > file");
    let guest = host.guest();
    let listener = Listener::on(&guest.path("file"));
    host.sh("echo 2 > draft; mv draft file");
    listener.expect(&[(ReadFlags::DELETE_SELF, "")]);
}

#[test]
fn the_guests_own_changes_do_not_come_back() {
    let script = "echo 1 > a; echo 2 >> a; chmod +x a; mv a b; ln b c; rm b c; mkdir d; rmdir d";
    let host = Host::new();
    let local = Host::new();
    let guest = host.guest();
    let ours = Listener::on(&guest.path(""));
    let theirs = Listener::on(&local.path(""));
    guest.sh(script);
    guest.settle();
    local.sh(script);
    assert_eq!(ours.so_far(), theirs.so_far());
}

#[test]
fn a_file_that_is_read_again_costs_only_its_opening() {
    let host = Host::with("mkdir -p a/b; echo text > a/b/file");
    let guest = host.guest();
    let look = || {
        assert_eq!(guest.path("a/b").read_dir().unwrap().count(), 1);
        assert!(guest.path("a/b/file").is_file() && !guest.path("a/absent").exists());
    };
    let read = || assert_eq!(fs::read(guest.path("a/b/file")).unwrap(), b"text\n");
    // A read makes the kernel ask for the time of last access, once.
    for _ in 0..3 {
        look();
        read();
    }
    guest.sh("true");
    assert_eq!(guest.requests(look), 0);
    assert!(guest.requests(read) <= 2);
}

#[test]
fn a_rewrite_that_keeps_size_and_time_is_seen() {
    let host = Host::with("echo old > file; touch -d @5 file");
    let guest = host.guest();
    assert_eq!(guest.sh("cat file"), "old");
    host.sh("echo new > file; touch -d @5 file");
    assert_eq!(guest.sh("cat file"), "new");
}

#[test]
fn a_write_through_a_hard_link_outside_the_share_is_seen() {
    let host = Host::with("echo 1 > $TOP/store; ln $TOP/store file");
    let guest = host.guest();
    assert_eq!(guest.sh("stat -c %s file"), "2");
    host.sh("echo 234 >> $TOP/store");
    assert_eq!(guest.sh("stat -c %s file; cat file"), "6\n1\n234");
}

/// The text that the host writes in a round. Its length does not follow from its neighbours'.
fn version(round: usize) -> String {
    format!("{round:04}").repeat(1 + round * 37 % 3000)
}

#[track_caller]
fn assert_whole(text: &str) {
    assert!(text == version(text[..4].parse().unwrap()), "{} bytes of {text:.12}", text.len());
}

#[test]
fn a_running_reader_never_gets_a_mix_of_old_and_new() {
    let host = Host::new();
    let guest = host.guest();
    fs::write(host.path("file"), version(0)).unwrap();
    for round in 1..200 {
        fs::write(host.path("file"), version(round)).unwrap();
        assert_whole(&fs::read_to_string(guest.path("file")).unwrap());
    }
}

#[test]
fn a_file_that_the_host_keeps_replacing_can_always_be_read() {
    let host = Host::new();
    fs::write(host.path("file"), version(0)).unwrap();
    let guest = host.guest();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 1..1000 {
                fs::write(host.path("draft"), version(round)).unwrap();
                fs::rename(host.path("draft"), host.path("file")).unwrap();
                std::thread::sleep(std::time::Duration::from_micros(300));
            }
        });
        while !writer.is_finished() {
            assert_whole(&fs::read_to_string(guest.path("file")).unwrap());
        }
    });
}

#[test]
fn a_working_folder_follows_the_hosts_rename() {
    let host = Host::with("mkdir -p a/b; echo text > a/b/file");
    let script = "cd a/b; mv $TOP/share/a $TOP/share/c
        until [ \"$(/bin/pwd -P)\" != \"$PWD\" ]; do sleep 0.01; done; cat file; /bin/pwd -P";
    let output = host.guest().sh(script);
    assert!(output.starts_with("text\n") && output.ends_with("/share/c/b"), "{output}");
}

const DESCRIBE: &str =
    "find . -mindepth 1 \\( -type d -printf '%p %m\\n' -o -printf '%p %y %m %s %l\\n' \\) | sort
    for a in a b c; do for b in . a b c; do [ ! -e $a/$b ] || echo $a/$b; done; done
    grep -r '' . | sort";

fn host_step() -> impl Strategy<Value = String> {
    let path = || vec(select(vec!["a", "b", "c"]), 1..3).prop_map(|names| names.join("/"));
    let verbs = ["mkdir -p", "rm -rf", "chmod 700", "echo $$ >>", "echo $$ >", "ln -s none"];
    prop_oneof![
        3 => (select(verbs.to_vec()), path()).prop_map(|(verb, path)| format!("{verb} {path}")),
        2 => (path(), path()).prop_map(|(from, to)| format!("mv -T {from} {to}")),
        1 => (path(), path()).prop_map(|(from, to)| format!("ln -T {from} {to}")),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0,
        ..Config::default()
    })]

    #[test]
    fn the_next_command_sees_whatever_the_host_did(bursts in vec(vec(host_step(), 1..10), 8)) {
        let host = Host::new();
        let guest = host.guest();
        for burst in bursts {
            let script: String = burst.iter().map(|step| format!("{step} || true\n")).collect();
            host.sh(&script);
            prop_assert_eq!(guest.sh(DESCRIBE), host.sh(DESCRIBE), "after {}", script);
        }
    }
}

#[test]
fn files_that_the_host_made_and_deleted_cost_the_guest_nothing_and_net_changes_are_heard() {
    let host = Host::with("mkdir build; echo 1 >build/edited; echo 1 >build/removed");
    let guest = host.guest();
    guest.sh("cat build/*");
    let churn = "cd build; seq 3000 | split -l 1 -a 4; rm x*";
    let requests = guest.requests(|| {
        guest.mount.while_busy(|| _ = host.sh(churn));
        guest.settle();
    });
    assert!(requests < 200, "{requests}");

    let listener = Listener::on(&guest.path("build"));
    guest
        .mount
        .while_busy(|| _ = host.sh(&format!("{churn}; echo 2 >edited; rm removed; echo 1 >new")));
    guest.settle();
    let heard = listener.so_far();
    for (flag, name) in
        [(ReadFlags::MODIFY, "edited"), (ReadFlags::DELETE, "removed"), (ReadFlags::CREATE, "new")]
    {
        assert!(heard.contains(&(flag, name.into())), "{name}");
    }
    assert_eq!(guest.sh("cd build; ls; cat edited"), "edited\nnew\n2");
}

#[test]
fn rewriting_many_files_that_nobody_watches_costs_the_guest_little() {
    let host = Host::with("mkdir src; cd src; seq 2000 | split -l 1 -a 4");
    let guest = host.guest();
    guest.sh("cat src/*");
    let requests = guest.requests(|| {
        guest.mount.while_busy(|| _ = host.sh("sed -i s/^/new/ src/*"));
        guest.settle();
    });
    assert!(requests < 200, "{requests}");
    assert_eq!(guest.sh("cat src/*"), host.sh("cat src/*"));
}

#[test]
fn a_link_that_replaces_a_file_is_counted_under_the_old_name() {
    let host = Host::with("mkdir d; for n in $(seq 30); do touch $n d/$n; done");
    let guest = host.guest();
    guest.sh("stat * d/*");
    host.sh("for n in $(seq 30); do ln -f $n d/$n; done");
    assert_eq!(guest.sh("stat -c %h $(seq 30) | sort -u"), "2");
}
