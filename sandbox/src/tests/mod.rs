//! Sandboxes whose guest is a mount through `/dev/fuse`: real git on both sides, at native speed.

mod accept;
mod bed;
mod git;
mod layers;
mod oracle;
mod rollback;
mod snapshot;
mod undo_oracle;
