//! Random requests.

use std::fs;
use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::client::{Client, Host, fingerprint, string};
use crate::Result;
use crate::tests::seeded;

/// Pieces that get a request past the decoder more often than random bytes would.
fn piece() -> impl Strategy<Value = Vec<u8>> {
    let names = ["file", "folder", "exit", "..", "../outside/secret", "secret", "user.x"];
    prop_oneof![
        select(names.to_vec()).prop_map(string),
        (0..8u64).prop_map(|number| number.to_le_bytes().to_vec()),
        select(vec![0, 1, 0o100_644, 0o40_755, u32::MAX]).prop_map(|n| n.to_le_bytes().to_vec()),
        vec(any::<u8>(), 0..24),
        Just(vec![0; 80]),
    ]
}

fn requests() -> impl Strategy<Value = Vec<(u32, u64, Vec<Vec<u8>>, usize)>> {
    // INIT and DESTROY would end the test's hold on its nodes, and FALLOCATE could fill the disk.
    let opcode = (0..54u32).prop_filter("", |opcode| ![26, 38, 43].contains(opcode));
    vec((opcode, 0..8u64, vec(piece(), 0..5), select(vec![0, 8, 200, 8192])), 200)
}

fn furnished(read_only: bool) -> (Host, Client) {
    let host = Host::new();
    host.write("folder/file", "text");
    std::os::unix::fs::symlink("../outside", host.path("exit")).unwrap();
    std::os::unix::fs::symlink("../outside/secret", host.path("secret")).unwrap();
    let mut guest = Client::new(vec![host.export().read_only(read_only)]);
    for path in ["folder/file", "exit", "secret"] {
        guest.walk(path).unwrap();
    }
    (host, guest)
}

#[derive(Clone, Debug)]
enum Step {
    Create(String),
    Mkdir(String),
    Unlink(String),
    Rmdir(String),
    Rename(String, String),
    Link(String, String),
}

fn step() -> impl Strategy<Value = Step> {
    let path = || vec(select(vec!["a", "b", "c"]), 1..3).prop_map(|names| names.join("/"));
    prop_oneof![
        path().prop_map(Step::Create),
        path().prop_map(Step::Mkdir),
        path().prop_map(Step::Unlink),
        path().prop_map(Step::Rmdir),
        (path(), path()).prop_map(|(from, to)| Step::Rename(from, to)),
        (path(), path()).prop_map(|(from, to)| Step::Link(from, to)),
    ]
}

fn place<'a>(guest: &mut Client, path: &'a str) -> Result<(u64, &'a str)> {
    match path.rsplit_once('/') {
        Some((folder, name)) => Ok((guest.walk(folder)?, name)),
        None => Ok((guest.top, path)),
    }
}

fn in_guest(guest: &mut Client, step: &Step) -> Result<()> {
    let (Step::Create(path)
    | Step::Mkdir(path)
    | Step::Unlink(path)
    | Step::Rmdir(path)
    | Step::Rename(_, path)
    | Step::Link(_, path)) = step;
    let (folder, name) = place(guest, path)?;
    match step {
        Step::Create(_) => guest.create(folder, name, 0o644).and_then(|n| guest.write(n, 0, path)),
        Step::Mkdir(_) => guest.mkdir(folder, name, 0o755).map(drop),
        Step::Unlink(_) => guest.unlink(folder, name),
        Step::Rmdir(_) => guest.rmdir(folder, name),
        Step::Rename(from, _) => {
            place(guest, from).and_then(|f| guest.rename(f, (folder, name), 0))
        }
        Step::Link(from, _) => guest.walk(from).and_then(|n| guest.link(n, folder, name)).map(drop),
    }
}

fn on_host(root: &Path, step: &Step) -> std::io::Result<()> {
    match step {
        Step::Create(path) => {
            fs::File::create_new(root.join(path)).and_then(|_| fs::write(root.join(path), path))
        }
        Step::Mkdir(path) => fs::create_dir(root.join(path)),
        Step::Unlink(path) => fs::remove_file(root.join(path)),
        Step::Rmdir(path) => fs::remove_dir(root.join(path)),
        Step::Rename(from, to) => fs::rename(root.join(from), root.join(to)),
        Step::Link(from, to) => fs::hard_link(root.join(from), root.join(to)),
    }
}

fn assert_same(guest: &mut Client, node: u64, path: &Path) {
    if path.is_file() {
        return assert_eq!(guest.read(node).unwrap(), fs::read_to_string(path).unwrap());
    }
    let names = guest.list(node);
    assert_eq!(names.len(), path.read_dir().unwrap().count());
    for name in names {
        let child = guest.lookup(node, &name).unwrap().node;
        assert_same(guest, child, &path.join(name));
    }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn no_request_reaches_outside(requests in requests()) {
        let (host, mut guest) = furnished(false);
        let before = fingerprint(&host.outside());
        for (opcode, node, pieces, room) in requests {
            let reply = guest.send(opcode, node, &[&pieces.concat()], room);
            prop_assert!(opcode != 15 || !reply.ends_with(b"secret"));
        }
        prop_assert_eq!(fingerprint(&host.outside()), before);
    }

    #[test]
    fn no_request_changes_a_read_only_export(requests in requests()) {
        let (host, mut guest) = furnished(true);
        let before = fingerprint(&host.share());
        for (opcode, node, pieces, room) in requests {
            guest.send(opcode, node, &[&pieces.concat()], room);
        }
        prop_assert_eq!(fingerprint(&host.share()), before);
    }

    #[test]
    fn the_tree_changes_as_it_would_on_the_host(steps in vec(step(), 80)) {
        let host = Host::new();
        let model = Host::new();
        let mut guest = host.client();
        for step in &steps {
            let expected = on_host(&model.share(), step).is_ok();
            prop_assert_eq!(in_guest(&mut guest, step).is_ok(), expected, "{:?}", step);
        }
        let top = guest.top;
        assert_same(&mut guest, top, &model.share());
    }
}
