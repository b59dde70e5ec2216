//! Jobs that init's own binary does as an ordinary command, so that they work in any image.
//!
//! The command's stdin starts with one [frame](crate::framing) that holds a [`Tool`]. It says on
//! stderr why it failed. As in the [protocol](crate::protocol), variants are only ever added.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// A job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Tool {
    /// Write a file or a folder to stdout, as a tar whose one top entry is named `top`.
    Pack {
        /// What to write.
        path: OsString,
        /// If that is a symlink, write what it leads to.
        follow: bool,
    },
    /// Read such a tar from stdin, and give its files to the user.
    Unpack {
        /// Where the top entry goes, unless there is a folder at that path already.
        path: OsString,
        /// The name that it then gets in that folder. Without one, the two folders are merged.
        name: Option<OsString>,
    },
    /// Write the whole disk to stdout as a layer, without what is mounted on it.
    PackDisk {
        /// Absolute paths to leave out.
        except: Vec<OsString>,
        /// More such, if they are symlinks.
        except_links: Vec<OsString>,
    },
    /// Speak SFTP on stdin and stdout.
    Sftp,
    /// Connect to a socket, write one byte to stdout, and then relay.
    Connect(Socket),
    /// Listen on this TCP port of the loopback, or with 0 on any, until stdin ends. The first line
    /// on stdout is the port. Each further one is a path at which to connect to a client.
    Listen(u16),
    /// Apply the layer on stdin, which becomes the build's layer of this number.
    AddLayer(u32),
    /// Apply the layer on stdin to a new folder at this path.
    AddFolder(OsString),
    /// Run a command, whose changes become a layer. Its output is on stdout and stderr.
    RunStep(Step),
    /// Write the build's layer of this number to stdout.
    PackLayer(u32),
    /// Do the [errand](crate::errand) that follows on stdin. It needs root.
    Errand,
}

/// The name of the top entry in the tar of [`Tool::Pack`].
pub const TOP: &str = "top";

/// Something to connect to, from inside the guest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Socket {
    /// `localhost` or an address, and a port.
    Tcp(String, u16),
    /// A path.
    Unix(OsString),
}

/// One command of a build. It runs on the image that was [set aside](crate::IMAGE_ASIDE), with the
/// layers from 1 up on top.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// The number of the layer that it makes.
    pub layer: u32,
    /// The program and its arguments.
    pub words: Vec<String>,
    /// The whole environment, but for a `HOME` that is added if it is missing.
    pub env: Vec<(String, String)>,
    /// `USER[:GROUP]`, by name or number. Empty for root.
    pub user: String,
    /// Where it starts.
    pub directory: String,
    /// What it sees beside the layers.
    pub mounts: Vec<StepMount>,
}

/// A file or folder of the VM that a [`Step`] sees, and that is no part of its layer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepMount {
    /// Its path in the VM. If nothing is there, a folder is made that anyone can write to.
    pub source: String,
    /// Its absolute path in the step.
    pub target: String,
}
