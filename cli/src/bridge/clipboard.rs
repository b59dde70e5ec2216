//! The image on the user's clipboard, and the files that a paste names.

use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use url::Url;

use crate::client::Client;

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";
/// A little more than is accepted, so that a larger image is refused and not cut.
const MAX_OUTPUT: u64 = 65 << 20;
/// The program that owns the clipboard may never answer.
const TIMEOUT: Duration = Duration::from_secs(5);

/// `None` if the clipboard holds anything else. An error says what to install.
pub fn image(client: &Client) -> Result<Option<Vec<u8>>, String> {
    let has = |name| client.call.caller.variable(name).is_some();
    let tools: [(bool, &[&str]); 3] = [
        (cfg!(target_os = "macos"), &["osascript", "-e", "the clipboard as «class PNGf»"]),
        (has("WAYLAND_DISPLAY"), &["wl-paste", "--type", "image/png"]),
        (has("DISPLAY"), &["xclip", "-selection", "clipboard", "-target", "image/png", "-out"]),
    ];
    let mut missing = None;
    for (_, words) in tools.into_iter().filter(|(applies, _)| *applies) {
        match output_of(client, words) {
            Ok(output) => {
                return Ok(Some(from_apple_script(output)).filter(|it| it.starts_with(PNG)));
            }
            Err(_) => missing = missing.or(Some(words[0])),
        }
    }
    missing
        .map_or(Ok(None), |tool| Err(format!("to paste an image, install {tool} on this machine")))
}

fn output_of(client: &Client, words: &[&str]) -> io::Result<Vec<u8>> {
    let mut command = client.host_command(words[0]);
    let mut tool =
        command.args(&words[1..]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let stdout = tool.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (done, read) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        stdout.take(MAX_OUTPUT).read_to_end(&mut bytes).map(|_| done.send(bytes))
    });
    let bytes = read.recv_timeout(TIMEOUT).unwrap_or_default();
    let _ = tool.kill();
    tool.wait().map(|_| bytes)
}

/// AppleScript prints data in hex.
fn from_apple_script(output: Vec<u8>) -> Vec<u8> {
    let Some(hex) = output.strip_prefix("«data PNGf".as_bytes()) else { return output };
    hex.chunks(2)
        .map_while(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok())
        .collect()
}

/// A terminal pastes a dropped file as its path: plain, quoted for a shell, or as a URL. This is
/// empty unless the whole paste is such files.
pub fn dropped_files(paste: &[u8]) -> Vec<PathBuf> {
    let file = |word: &str| {
        let path =
            Url::parse(word).ok().and_then(|url| url.to_file_path().ok()).unwrap_or(word.into());
        (path.is_absolute() && path.is_file()).then_some(path)
    };
    let text = str::from_utf8(paste).unwrap_or_default().trim().replace('\r', "\n");
    let words = || shlex::split(&text)?.iter().map(|word| file(word)).collect();
    file(&text).map(|path| vec![path]).or_else(words).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drop_is_known_as_each_terminal_writes_it_and_a_sentence_is_none() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("a b.png");
        std::fs::write(&file, "").unwrap();
        let top = folder.path().display();
        for paste in [
            format!("{top}/a b.png"),
            format!("'{top}/a b.png' "),
            format!(r"{top}/a\ b.png"),
            format!("file://{top}/a%20b.png\r"),
        ] {
            assert_eq!(dropped_files(paste.as_bytes()), std::slice::from_ref(&file), "{paste}");
        }
        for paste in [format!("see '{top}/a b.png'"), top.to_string()] {
            assert!(dropped_files(paste.as_bytes()).is_empty(), "{paste}");
        }
    }
}
