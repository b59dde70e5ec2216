//! What a home and its cache hold, and removing what no sandbox uses.

mod dump;
mod inventory;
mod prune;
mod space;

pub(crate) use self::space::freed_with;
