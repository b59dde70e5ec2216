//! Landlock for paths, and seccomp for calls.

mod calls;
mod filter;
mod paths;

use std::io;

pub(crate) use self::filter::Filter;
pub(crate) use self::paths::PathRules;

pub(crate) fn enter(rules: &PathRules, filter: &Filter) -> io::Result<()> {
    // SAFETY: it takes no pointers. Both mechanisms ask for it.
    if unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) } != 0 {
        return Err(io::Error::last_os_error());
    }
    rules.enter().and_then(|()| filter.enter())
}
