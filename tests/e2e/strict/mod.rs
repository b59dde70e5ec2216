//! The policy `strict`.

mod host_tools;
