//! Writing the server's packets.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use super::request::{HAS_MODE, HAS_OWNER, HAS_SIZE, HAS_TIMES};

const VERSION: u32 = 3;
const EXTENSIONS: [&str; 3] =
    ["posix-rename@openssh.com", "hardlink@openssh.com", "fsync@openssh.com"];

pub(super) enum Reply {
    Version,
    Done,
    End,
    Failed(io::Error),
    Handle(u32),
    Data(Vec<u8>),
    Names(Vec<(OsString, Option<Metadata>)>),
    Attributes(Metadata),
}

struct Packet(Vec<u8>);

impl Packet {
    fn new(kind: u8, id: u32) -> Self {
        Self(vec![0, 0, 0, 0, kind]).number(id)
    }

    fn number(mut self, number: u32) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    fn bytes(self, bytes: &[u8]) -> Self {
        let mut packet = self.number(length(bytes.len()));
        packet.0.extend(bytes);
        packet
    }

    fn attributes(self, file: &Metadata) -> Self {
        let time = |seconds: i64| u32::try_from(seconds.max(0)).unwrap_or(u32::MAX);
        let mut packet = self.number(HAS_SIZE | HAS_OWNER | HAS_MODE | HAS_TIMES);
        packet.0.extend(file.size().to_be_bytes());
        let numbers = [file.uid(), file.gid(), file.mode(), time(file.atime()), time(file.mtime())];
        numbers.into_iter().fold(packet, Self::number)
    }
}

fn length(len: usize) -> u32 {
    len.try_into().unwrap_or(u32::MAX)
}

/// The start of a line of `ls -l`, which `sftp` shows as it is.
fn description(file: &Metadata) -> String {
    let kind = b"?pc?d?b?-?l?s???"[(file.mode() >> 12 & 15) as usize];
    let mut text = String::from(char::from(kind));
    for (index, letter) in "rwxrwxrwx".chars().enumerate() {
        text.push(if file.mode() & 0o400 >> index == 0 { '-' } else { letter });
    }
    format!("{text} {:4} {:<8} {:<8} {:8} ", file.nlink(), file.uid(), file.gid(), file.size())
}

impl Reply {
    pub(super) fn encode(self, id: u32) -> Vec<u8> {
        let status =
            |code, text: &str| Packet::new(101, id).number(code).bytes(text.as_bytes()).bytes(b"");
        let Packet(mut bytes) = match self {
            Self::Version => EXTENSIONS.iter().fold(Packet::new(2, VERSION), |packet, name| {
                packet.bytes(name.as_bytes()).bytes(b"1")
            }),
            Self::Done => status(0, "Success"),
            Self::End => status(1, "End of file"),
            Self::Failed(error) => {
                let code = match error.kind() {
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => 2,
                    io::ErrorKind::PermissionDenied => 3,
                    io::ErrorKind::Unsupported => 8,
                    _ => 4,
                };
                status(code, &error.to_string())
            }
            Self::Handle(handle) => Packet::new(102, id).bytes(&handle.to_be_bytes()),
            Self::Data(data) => Packet::new(103, id).bytes(&data),
            Self::Names(names) => {
                let mut packet = Packet::new(104, id).number(length(names.len()));
                for (name, file) in names {
                    let start = file.as_ref().map(description).unwrap_or_default();
                    let line = [start.as_bytes(), name.as_bytes()].concat();
                    packet = packet.bytes(name.as_bytes()).bytes(&line);
                    packet = match file {
                        Some(file) => packet.attributes(&file),
                        None => packet.number(0),
                    };
                }
                packet
            }
            Self::Attributes(file) => Packet::new(105, id).attributes(&file),
        };
        let len = length(bytes.len() - 4);
        bytes[..4].copy_from_slice(&len.to_be_bytes());
        bytes
    }
}
