//! A small `sudo` for images that have none. It asks nothing: the VM is the boundary, and
//! everyone inside may be root.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use crate::init::setup::accounts::Account;

const USAGE: &str = "usage: sudo [-EHnSk] [-u USER] [-i | -s] [NAME=VALUE...] [COMMAND...]";

#[derive(Debug, Default, PartialEq, Eq)]
struct Request {
    user: Option<String>,
    shell: bool,
    login: bool,
    /// `-v` and `-k` manage a password that is never asked for, and need no command.
    idle: bool,
    variables: Vec<(String, String)>,
    command: Vec<OsString>,
}

pub fn main() -> ExitCode {
    let Err(error) = parse(std::env::args_os().skip(1)).and_then(run) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("sudo: {error}");
    ExitCode::FAILURE
}

fn parse(mut args: impl Iterator<Item = OsString>) -> io::Result<Request> {
    let usage = || {
        io::Error::other(format!(
            "this is clawk's stand-in; install sudo for more than this\n{USAGE}"
        ))
    };
    let mut request = Request::default();
    while let Some(arg) = args.next() {
        let word = arg.to_str().unwrap_or_default();
        if word == "--" {
            break;
        } else if let Some(user) = word.strip_prefix("--user=") {
            request.user = Some(user.into());
        } else if word.starts_with("--preserve-env") || word == "--non-interactive" {
            // Always so.
        } else if let Some(letters) = word.strip_prefix('-') {
            let (letters, user) = letters
                .split_once('u')
                .map_or((letters, None), |(flags, user)| (flags, Some(user)));
            if !letters.chars().all(|letter| "EHnSkvis".contains(letter)) {
                return Err(usage());
            }
            request.login |= letters.contains('i');
            request.shell |= letters.contains(['i', 's']);
            request.idle |= letters.contains(['k', 'v']);
            match user {
                Some("") => {
                    request.user = Some(
                        args.next().and_then(|user| user.into_string().ok()).ok_or_else(usage)?,
                    )
                }
                Some(user) => request.user = Some(user.into()),
                None => {}
            }
        } else if let Some((name, value)) =
            word.split_once('=').filter(|(name, _)| !name.contains('/'))
        {
            request.variables.push((name.into(), value.into()));
        } else {
            request.command.push(arg);
            break;
        }
    }
    request.command.extend(args);
    if request.command.is_empty() && !request.shell && !request.idle {
        Err(usage())
    } else {
        Ok(request)
    }
}

/// Returns only on failure, or when there is nothing to run.
fn run(request: Request) -> io::Result<()> {
    let name = request.user.as_deref().unwrap_or("root");
    let account =
        Account::find(name).ok_or_else(|| io::Error::other(format!("unknown user {name}")))?;
    let mut command = match request.command.split_first() {
        Some((program, args)) => {
            let mut command = Command::new(program);
            command.args(args);
            command
        }
        None if request.shell => {
            let mut command = Command::new(&account.shell);
            command.args(request.login.then_some("-l"));
            command
        }
        None => return Ok(()),
    };
    if request.login {
        command.current_dir(&account.home);
    }
    command.envs(std::env::var_os("USER").map(|user| ("SUDO_USER", user)));
    command
        .envs([("HOME", account.home.as_str()), ("USER", name), ("LOGNAME", name)])
        .envs(request.variables);
    let error = command.uid(account.uid).gid(account.gid).exec();
    Err(io::Error::other(format!("{}: {error}", command.get_program().display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> io::Result<Request> {
        parse(line.split_whitespace().map(OsString::from))
    }

    #[test]
    fn options_end_where_the_command_begins() {
        let expected = Request {
            user: Some("postgres".into()),
            variables: vec![("A".into(), "b=c".into())],
            command: ["env", "-u", "X=1"].map(OsString::from).into(),
            ..Request::default()
        };
        assert_eq!(parsed("-EHu postgres A=b=c env -u X=1").unwrap(), expected);
        assert_eq!(parsed("--user=postgres A=b=c -- env -u X=1").unwrap(), expected);
    }

    #[test]
    fn what_it_cannot_do_is_refused() {
        for line in ["", "-u", "-l", "--edit file"] {
            assert!(parsed(line).unwrap_err().to_string().contains(USAGE), "{line}");
        }
        assert!(parsed("-i").unwrap().login);
    }
}
