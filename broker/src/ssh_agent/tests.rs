//! Arbitrary requests, before an agent that would agree to anything.

use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::sync::mpsc;
use std::thread;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::wire::{EXTENSION, IDENTITIES_ANSWER, SIGN_REQUEST, string};
use super::*;

const BIND: &[u8] = b"session-bind@openssh.com";

fn sign(key: &[u8]) -> Vec<u8> {
    [vec![SIGN_REQUEST], string(key), string(b"SSHSIG\0\0\0\x03git"), vec![0; 4]].concat()
}

fn extension(name: &[u8]) -> Vec<u8> {
    [vec![EXTENSION], string(name), string(b"field").repeat(3), vec![0]].concat()
}

/// Sends `bytes` on one connection, and returns the answers.
fn converse(filter: &SshAgent, bytes: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let (mut guest, served) = UnixStream::pair()?;
    guest.write_all(bytes).and(guest.shutdown(Shutdown::Write))?;
    filter.serve(served)?;
    std::iter::from_fn(|| wire::receive(&mut guest).transpose()).collect()
}

#[test]
fn whatever_the_guest_sends_only_lists_bindings_and_offered_keys_reach_the_agent() {
    let folder = tempfile::tempdir().unwrap();
    let listener = UnixListener::bind(folder.path().join("agent")).unwrap();
    let (tell, heard) = mpsc::channel();
    thread::spawn(move || {
        let keys = ["shown", "hidden"].map(|key| Identity { key: key.into(), comment: key.into() });
        for mut stream in listener.incoming().flatten() {
            while let Ok(Some(message)) = wire::receive(&mut stream) {
                let answer = match message[0] {
                    REQUEST_IDENTITIES => Identity::encode_list(&keys),
                    SIGN_REQUEST => vec![SIGN_RESPONSE],
                    _ => vec![SUCCESS],
                };
                tell.send(message).unwrap();
                wire::send(&mut stream, &answer).unwrap();
            }
        }
    });
    let filter = SshAgent::new();
    filter.set_socket(Some(folder.path().join("agent")));
    filter.set_keys(Keys::Only(vec!["shown".into()]));

    let good = [vec![REQUEST_IDENTITIES], sign(b"shown"), extension(BIND)];
    let answers = converse(&filter, &good.each_ref().map(|it| string(it)).concat()).unwrap();
    let kinds: Vec<_> = answers.iter().map(|answer| answer[0]).collect();
    assert_eq!(kinds, [IDENTITIES_ANSWER, SIGN_RESPONSE, SUCCESS]);

    let seeds = [&good[..], &[sign(b"hidden"), extension(b"query")]].concat();
    let damage = prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3);
    let damaged = (prop::sample::select(seeds), damage).prop_map(|(mut message, damage)| {
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut message) = *byte);
        message
    });
    let message = prop_oneof![damaged, prop::collection::vec(any::<u8>(), 0..20)];
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(500) };
    let outcome = TestRunner::new(config).run(&prop::collection::vec(message, 1..8), |messages| {
        let bytes: Vec<_> = messages.iter().flat_map(|message| string(message)).collect();
        let answers = converse(&filter, &bytes)?;
        prop_assert_eq!(answers.len(), messages.len());
        prop_assert!(!answers.concat().windows(6).any(|bytes| bytes == b"hidden"));
        for message in heard.try_iter() {
            let starts = |kind, field| message.starts_with(&[vec![kind], string(field)].concat());
            let is_list = message == [REQUEST_IDENTITIES];
            prop_assert!(is_list || starts(SIGN_REQUEST, b"shown") || starts(EXTENSION, BIND));
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn an_oversized_or_unfinished_message_ends_the_connection() {
    let kind = |bytes| converse(&SshAgent::new(), bytes).unwrap_err().kind();
    assert_eq!(kind(&[0, 4, 0, 1]), io::ErrorKind::InvalidData);
    assert_eq!(kind(&[0, 4, 0, 0, REQUEST_IDENTITIES]), io::ErrorKind::UnexpectedEof);
}
