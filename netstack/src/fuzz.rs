//! A way in for the fuzz targets. It is no part of the API.

use crate::inspect::{Inspector, relay};
use crate::name::Name;

/// Sends `stream` to port 443 of `name` in pieces. Returns what reached the server, and whether
/// that was allowed to the end.
pub fn inspect(name: &str, stream: &[u8], piece: usize) -> (Vec<u8>, bool) {
    let Ok(name) = Name::new(name) else { return (Vec::new(), false) };
    let (passed, verdict) = relay(Inspector::Fresh(name, 443), stream, piece);
    (passed, verdict.is_ok())
}
