//! Making a ticket's sandbox, and adding repositories to it.

use std::path::{Path, PathBuf};

use clawk_api::{Code, Error, SandboxName, TicketRequest};
use clawk_config::FILE_NAME;
use clawk_message::Context;

use crate::blueprint::Blueprint;
use crate::store::{Home, Sandbox, Status};
use crate::tickets::Ticket;

impl Home {
    pub(super) fn open_ticket(&self, request: &TicketRequest) -> Result<SandboxName, Error> {
        let name = request.name.clone().unwrap_or_else(|| SandboxName::of_ticket(&request.ticket));
        match self.get(&name) {
            None => self.create_ticket(&name, request)?,
            Some(sandbox) => {
                self.check_resumable(&name, request)?;
                if request.bare {
                    sandbox.reconfigure(&request.start)?;
                }
            }
        }
        Ok(name)
    }

    /// A ticket that exists is never made again, whatever the files here say.
    fn check_resumable(&self, name: &SandboxName, request: &TicketRequest) -> Result<(), Error> {
        let is_meant =
            |ticket: &Ticket| [ticket.title(), name.as_str()].contains(&&*request.ticket);
        let Some(ticket) = Ticket::open(self, name)?.filter(is_meant) else {
            let message = format!("a sandbox named {name} exists, and is not this ticket's");
            return Err(Error::new(Code::AlreadyExists, message).hint("pick another with --name"));
        };
        if let Some(repo) = request.only.iter().find(|repo| ticket.checkout(repo).is_err()) {
            return Err(Error::new(Code::Conflict, format!("{name} exists without {repo}"))
                .hint(format!("run `clawk worktree add {name} {repo}`")));
        }
        self.notice(format_args!("{name} exists, and keeps the settings that it was made with"));
        Ok(())
    }

    fn create_ticket(&self, name: &SandboxName, request: &TicketRequest) -> Result<(), Error> {
        let mut blueprint = match &request.template {
            Some(path) => Blueprint::from_file(&self.config_file_at(path), self)?,
            None => Blueprint::nearest(self, &self.workspace()?)?,
        };
        if !request.only.is_empty() {
            let wanted = request.only.iter().map(|repo| blueprint.find(repo.trim()));
            blueprint.keep_only(&wanted.collect::<Result<Vec<_>, _>>()?);
        }
        blueprint.repos().try_for_each(|repo| Ticket::check(self, repo, &request.ticket))?;
        let files =
            blueprint.with_recipe(self, self.image_of(&request.start)?.as_ref())?.approve(self)?;
        let mut record = self.draft(&files, Some(&Ticket::folder(self, name)), &request.start)?;
        record.auto_forward |= self.preferences()?.auto_forward;

        let mut ticket = Ticket::begin(self, name, &request.ticket, files.blueprint().root_file())?;
        // Another process may have been quicker.
        if self.get(name).is_some() {
            drop(ticket);
            return self.check_resumable(name, request);
        }
        let repos: Vec<_> = files.blueprint().repos().collect();
        ticket.add(&repos, None, || self.create_new(name, &record).map(drop))
    }

    /// The repo that `word` names in the ticket's workspace or as a path, and the files that shape it.
    fn find_new_repo(&self, ticket: &Ticket, word: &str) -> Result<(PathBuf, Blueprint), Error> {
        let at_path =
            self.caller().absolute(word).canonicalize().map(|path| self.workspace_at(path));
        let Some(root_file) = ticket.root_file() else {
            let repo = at_path.context(format_args!("find {word}"))?;
            return Ok((repo.root().into(), Blueprint::of(&repo, self)?));
        };
        let mut blueprint = Blueprint::from_file(root_file, self)?;
        let checkout = blueprint
            .find(word)
            .or_else(|error| at_path.map(|repo| repo.root().into()).or(Err(error)))?;
        blueprint.include(&checkout, self)?;
        blueprint.keep_only(std::slice::from_ref(&checkout));
        Ok((checkout, blueprint))
    }
}

impl Sandbox {
    pub(super) fn ticket(&self) -> Result<Ticket, Error> {
        Ticket::open(self.home(), self.name())?.ok_or_else(|| {
            Error::new(Code::WrongState, format!("{} is not a ticket's sandbox", self.name()))
                .hint("`clawk work TICKET` makes one")
        })
    }

    pub(super) fn add_worktree(&self, word: &str, branch: Option<&str>) -> Result<(), Error> {
        let home = self.home();
        let name = self.name();
        let mut ticket = self.ticket()?;
        if let Ok(checkout) = ticket.checkout(word).map(Path::to_owned) {
            return ticket.add(&[&checkout], branch, || Ok(()));
        }
        let (checkout, blueprint) = home.find_new_repo(&ticket, word)?;
        Ticket::check(home, &checkout, branch.unwrap_or(ticket.title()))?;
        let trees = blueprint.approve(home)?.trees(Some(&Ticket::folder(home, name)));
        ticket.add(&[&checkout], branch, || {
            self.edit(|record| {
                record.trees.extend(trees);
                Ok(())
            })
        })?;
        if checkout.join(FILE_NAME).exists() {
            home.notice(
                "of its clawk.mod, only `hide` and `private` apply to a sandbox that exists",
            );
        }
        let status = self.status()?;
        if matches!(status, Status::Running(_)) || status.is_hibernating() {
            home.notice(format_args!(
                "the guest sees it after `clawk down {name} && clawk up {name}`"
            ));
        }
        Ok(())
    }
}
