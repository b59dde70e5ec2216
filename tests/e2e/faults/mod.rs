//! What is left after something has gone wrong. The backend plays little part, so most of it is
//! in `host_tools`, which one of them runs.

mod host_tools;
