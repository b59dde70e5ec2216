//! The program with which a keeper tells the user's desktop about a detached session.

use crate::client::Notifier;
use crate::store::Home;

/// Set to `0`, it turns the notifications off.
const VARIABLE: &str = "CLAWK_NOTIFY";
/// What leads to the desktop of the caller's login.
const DESKTOP: [&str; 5] =
    ["DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR"];
/// The title and the text are its arguments, so they are never read as a script.
const APPLE_SCRIPT: &str =
    "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run";

impl Home {
    pub(super) fn notifier(&self) -> Option<Notifier> {
        let caller = self.caller();
        let (program, args) = match cfg!(target_os = "macos") {
            _ if caller.text(VARIABLE) == Some("0") => return None,
            true => ("osascript", ["-e", APPLE_SCRIPT]),
            false => ("notify-send", ["--app-name=clawk", "--"]),
        };
        let env =
            DESKTOP.iter().filter_map(|name| Some((name.into(), caller.variable(name)?.into())));
        Some(Notifier {
            program: self.find_program(program)?,
            args: args.map(String::from).into(),
            env: env.collect(),
        })
    }
}
