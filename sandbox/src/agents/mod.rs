//! Coding agents: what each is, where it comes from, what it is given, and how it starts.

mod briefing;
mod definition;
mod document;
mod equipment;
mod gateway;
mod install;
mod launch;
mod launcher;
mod library;
mod login;
mod npm;
mod own;
mod state;
mod state_files;
mod sync;

pub(crate) use self::briefing::files as briefing_files;
pub(crate) use self::definition::Definition;
pub(crate) use self::equipment::Equipment;
pub(crate) use self::install::update;
pub(crate) use self::login::{Login, Renewer};
pub(crate) use self::state::{
    DOWNLOADS, files, is_in_shared_folder, is_shared_folder, place_in_state, shares,
};
pub(crate) use self::state_files::StateFiles;
