//! Asking the user before a repository's `clawk.mod` takes effect.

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
    if !output::can_ask() {
        return Err(Error::Invalid(
            "this needs your approval, and there is no terminal to ask on; run the command in one, or pass --yes".into(),
        ));
    }
    if output::ask("Approve?")? {
        Ok(())
    } else {
        Err(Error::Invalid("not approved, so nothing was created".into()))
    }
}
