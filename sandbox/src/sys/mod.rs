//! What differs between host operating systems.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
pub(crate) use linux::{
    RECEIVE_FLAGS, available_memory, close_inherited, connect, listen, name_process, this_program,
};
