//! `clawk pr`.

use clap::Args;
use clawk_sandbox::Error;
use clawk_sandbox::ticket::{Proposal, Published};

use super::ticket_of;
use crate::args::Target;
use crate::host::Host;
use crate::output::{self, notice};

#[derive(Args)]
pub struct Pr {
    #[command(flatten)]
    target: Target,
    /// The branch to merge into [default: that of each repo's origin]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    /// Open them as drafts
    #[arg(long)]
    draft: bool,
    /// Their title [default: the branch's name]
    #[arg(long)]
    title: Option<String>,
    /// Do not push first
    #[arg(long)]
    no_push: bool,
}

pub fn pr(host: &Host, args: Pr) -> Result<(), Error> {
    let mut ticket = ticket_of(host, &host.require(args.target.name.as_ref())?)?;
    let mut proposal = Proposal::default();
    (proposal.base, proposal.title) = (args.base, args.title);
    (proposal.draft, proposal.skip_push) = (args.draft, args.no_push);

    let (mut rows, mut has_failed) = (Vec::new(), false);
    for Published { repo, branch, outcome, url, has_uncommitted, .. } in
        ticket.publish(&proposal)?
    {
        if has_uncommitted {
            notice(format_args!("{repo} has uncommitted changes, which are not pushed"));
        }
        let outcome = outcome.unwrap_or_else(|error| {
            notice(format_args!("{repo}: {error}"));
            has_failed = true;
            "failed"
        });
        rows.push([repo, branch, outcome.into(), url.unwrap_or_default()]);
    }
    output::table(rows)?;
    if has_failed {
        return Err(Error::Invalid("not all is done; mend that, and run `clawk pr` again".into()));
    }
    Ok(())
}
