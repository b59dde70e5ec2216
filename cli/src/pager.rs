//! Colours and a pager, for a patch on a terminal.

use std::io::Write;
use std::process::Stdio;

use clawk_api::Result;

use crate::client::Client;
use crate::output;

const PAGERS: [&str; 3] = ["CLAWK_PAGER", "GIT_PAGER", "PAGER"];

/// `text` must hold nothing that a terminal would act on.
pub fn paint(text: &str, style: &str) -> String {
    format!("\x1b[{style}m{text}\x1b[m")
}

/// Git's colours, for a sanitized patch.
pub fn colour_patch(patch: &str) -> String {
    let mut is_in_hunk = false;
    let colour = |line: &str| {
        is_in_hunk = line.starts_with("@@") || (is_in_hunk && !line.starts_with("diff "));
        let style = match line.as_bytes().first() {
            _ if !is_in_hunk => "1",
            Some(b'@') => "36",
            Some(b'+') => "32",
            Some(b'-') => "31",
            _ => return format!("{line}\n"),
        };
        paint(line, style) + "\n"
    };
    patch.lines().map(colour).collect()
}

/// Shows `text` in the user's pager, or if that does not start, without one.
pub fn page(client: &Client, text: &str) -> Result<()> {
    let caller = &client.call.caller;
    // As for git, one that is set but empty means no pager.
    let chosen = PAGERS.iter().find_map(|name| caller.variables.get(std::ffi::OsStr::new(name)));
    let pager = chosen.map_or("less", |pager| pager.to_str().unwrap_or_default());
    if text.is_empty() || pager.is_empty() {
        return output::write(text.as_bytes());
    }
    let mut command = client.host_command("/bin/sh");
    command.args(["-c", pager]).stdin(Stdio::piped());
    // It keeps colours, and leaves at once if all fits on the screen.
    command.env("LESS", caller.text("LESS").map_or("FRX".into(), |own| format!("{own} -R")));
    if chosen.is_none() {
        command.stderr(Stdio::null());
    }
    // Ctrl-C is for the pager, which would otherwise be left behind with the terminal.
    let _ = signal_hook::flag::register(
        signal_hook::consts::SIGINT,
        std::sync::Arc::<std::sync::atomic::AtomicBool>::default(),
    );
    let status = command.spawn().and_then(|mut pager| {
        let _ = pager.stdin.take().map(|mut input| input.write_all(text.as_bytes()));
        pager.wait()
    });
    match status.map(|status| status.code()) {
        Err(_) | Ok(Some(126 | 127)) => output::write(text.as_bytes()),
        Ok(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_line_that_looks_like_a_header_is_still_red() {
        let coloured =
            colour_patch("diff --git a/x b/x\n--- a/x\n@@ -1,2 +1,1 @@\n--- rule\n same\n");
        let expected = [
            paint("--- a/x", "1"),
            paint("@@ -1,2 +1,1 @@", "36"),
            paint("--- rule", "31"),
            " same".into(),
        ];
        assert_eq!(coloured.lines().skip(1).collect::<Vec<_>>(), expected);
    }
}
