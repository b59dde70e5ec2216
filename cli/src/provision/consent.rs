//! Asking the user before a repository's `clawk.mod` takes effect.

use std::io::{self, IsTerminal, Write};

use clawk_sandbox::Error;
use clawk_sandbox::modfile::{Approved, Blueprint};

use crate::host::Host;
use crate::output;

pub fn approve(host: &Host, blueprint: Blueprint) -> Result<Approved, Error> {
    let review = blueprint.review(&host.home)?;
    if review.needs_consent() {
        output::notice(review.to_string().trim_end());
        if host.globals.yes {
            output::notice("approved by --yes");
        } else {
            ask()?;
        }
    }
    let approved = review.approve(&host.home)?;
    approved.warnings(&host.home)?.iter().for_each(output::notice);
    Ok(approved)
}

fn ask() -> Result<(), Error> {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Err(Error::Invalid(
            "this needs your approval, and there is no terminal to ask on; run the command in one, or pass --yes".into(),
        ));
    }
    let mut answer = String::new();
    write!(io::stderr(), "Approve? [y/N] ")
        .and_then(|()| io::stdin().read_line(&mut answer))
        .map_err(|cause| Error::Host { action: "ask for approval".into(), cause })?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::Invalid("not approved, so nothing was created".into())),
    }
}
