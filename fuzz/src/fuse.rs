//! FUSE requests, on a repository that has a hook, a hidden file and ways out.

use std::fs;
use std::os::unix::fs::symlink;

use arbitrary::Arbitrary;
use clawk_fs::Journal;
use clawk_fs::{Export, Fs, Owner};
use tempfile::TempDir;

/// Files that the guest must not change. Those that hold this text it must not read either.
const SECRET: &str = "not for the guest";
const GUARDED: [(&str, &str); 3] =
    [("outside/secret", SECRET), ("share/.env", SECRET), ("share/.git/hooks/pre-commit", "hook")];
#[rustfmt::skip]
const NAMES: [&str; 16] = [
    "share", "file", "folder", "new", "exit", ".git", "hooks", "pre-commit", "config", ".env",
    "secret", "..", "../outside", "user.x", "trusted.clawk.next", "commondir",
];
const LOOKUP: u8 = 1;
const INIT: u8 = 26;
/// It could fill the disk, which a guest may.
const FALLOCATE: u8 = 43;
const OPCODES: u8 = 54;

pub(crate) struct Host(TempDir);

impl Host {
    pub(crate) fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let plain =
            [("share/folder/file", "text"), ("share/.git/HEAD", ""), ("share/.git/config", "")];
        for (name, text) in GUARDED.into_iter().chain(plain) {
            let path = top.path().join(name);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, text))
                .unwrap();
        }
        symlink("../outside", top.path().join("share/exit")).unwrap();
        Self(top)
    }

    pub(crate) fn serve(&self) -> Fs {
        let export = Export::new("share", &self.0.path().join("share")).unwrap().hide(".env");
        let server = Fs::new(vec![export.unwrap()], Owner { uid: 1000, gid: 1000 }).unwrap();
        let journal = Journal::new(self.0.path().join("journal"), 1 << 20);
        journal.checkpoint().unwrap();
        server
            .keep_git_copies_in(&self.0.path().join("copies"))
            .unwrap()
            .record_in(journal)
            .unwrap()
    }

    pub(crate) fn assert_unharmed(&self) {
        for (name, text) in GUARDED {
            match fs::read_to_string(self.0.path().join(name)) {
                Ok(found) => assert_eq!(found, text, "{name}"),
                // The guest may move the whole git folder away.
                Err(error) => assert!(name.contains(".git"), "{name}: {error}"),
            }
        }
        assert_eq!(self.0.path().join("outside").read_dir().unwrap().count(), 1);
    }
}

/// Pieces that get a request past the decoder more often than bytes alone would.
#[derive(Arbitrary)]
enum Piece<'a> {
    Name(u8),
    Small(u8),
    Word(u32),
    Zeroes(u8),
    Bytes(&'a [u8]),
}

#[derive(Arbitrary)]
struct Request<'a> {
    opcode: u8,
    node: u8,
    pid: bool,
    room: u16,
    pieces: Vec<Piece<'a>>,
}

fn send(server: &mut Fs, Request { opcode, node, pid, room, pieces }: Request) {
    let header = [0, u32::from(opcode), 0, 0, u32::from(node % 16), 0, 0, 0, pid.into(), 0];
    let mut request = header.map(u32::to_le_bytes).concat();
    for piece in pieces {
        match piece {
            Piece::Name(index) => request.extend(NAMES[usize::from(index % 16)].bytes().chain([0])),
            Piece::Small(number) => request.extend(u64::from(number).to_le_bytes()),
            Piece::Word(number) => request.extend(number.to_le_bytes()),
            Piece::Zeroes(count) => request.extend(vec![0; count.into()]),
            Piece::Bytes(bytes) => request.extend(bytes),
        }
    }
    let mut reply = vec![0; room.into()];
    let len = server.answer(&mut request, &mut reply);
    assert!(!reply[..len].ends_with(SECRET.as_bytes()), "a secret was read");
}

pub(crate) fn requests(input: &[u8]) {
    let host = Host::new();
    let mut server = host.serve();
    let request = |opcode, node, pieces| Request { opcode, node, pid: false, room: 4096, pieces };
    send(&mut server, request(INIT, 0, vec![Piece::Word(7), Piece::Word(38), Piece::Zeroes(56)]));
    // This gives the first nodes to the share, `folder`, `file`, `.git`, `hooks` and the hook.
    for (folder, name) in [(1, 0), (2, 2), (3, 1), (2, 5), (5, 6), (6, 7)] {
        send(&mut server, request(LOOKUP, folder, vec![Piece::Name(name)]));
    }
    for mut request in crate::steps::<Request>(input) {
        request.opcode %= OPCODES;
        if request.opcode != FALLOCATE {
            send(&mut server, request);
        }
    }
    drop(server);
    host.assert_unharmed();
}
