//! The two streams between a user's terminal and a guest: the keys that go in, and the requests that
//! come out. A guest can put bytes in both. Nothing here does I/O.

#![forbid(unsafe_code)]

mod keys;
mod requests;

pub use keys::{Decoder, Input, bracketed, control_key};
pub use requests::{Request, Scanner};
