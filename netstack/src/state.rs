//! What a snapshot keeps of the network: the name table, since the guest caches its addresses.

use crate::name::Name;
use crate::name_table::NameTable;

const VERSION: u8 = 1;

/// Why [`Stack::restore`](crate::Stack::restore) refused a saved state.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// Another build wrote it.
    #[error("the saved network state has version {0}, and this build reads version {VERSION}")]
    Version(u8),
    /// It is cut short or altered.
    #[error("the saved network state is damaged")]
    Damaged,
}

/// A version byte, then each name on its own line, then an empty line.
pub(crate) fn encode(table: &NameTable) -> Vec<u8> {
    let mut state = vec![VERSION];
    for line in table.names().map(Name::as_str).chain([""]) {
        state.extend_from_slice(line.as_bytes());
        state.push(b'\n');
    }
    state
}

pub(crate) fn decode(state: &[u8]) -> Result<NameTable, RestoreError> {
    match state {
        [VERSION, body @ ..] => decode_body(body).ok_or(RestoreError::Damaged),
        [version, ..] => Err(RestoreError::Version(*version)),
        [] => Err(RestoreError::Damaged),
    }
}

fn decode_body(body: &[u8]) -> Option<NameTable> {
    let mut lines = str::from_utf8(body).ok()?.split_terminator('\n');
    lines.next_back().filter(|last| last.is_empty())?;
    NameTable::from_names(lines.map(|line| Name::new(line).ok()).collect::<Option<_>>()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_state_of_this_version_is_read() {
        let mut table = NameTable::default();
        assert_eq!(decode(&encode(&table)).unwrap().names().count(), 0);
        table.address_of(&Name::new("a.test").unwrap());
        let address = table.address_of(&Name::new("b.test").unwrap());
        let state = encode(&table);

        assert_eq!(decode(&state).unwrap().name_at(address).unwrap().as_str(), "b.test");
        for cut in 0..state.len() {
            assert_eq!(decode(&state[..cut]).err(), Some(RestoreError::Damaged));
        }
        assert_eq!(decode(b"\x01a.test\na.test\n\n").err(), Some(RestoreError::Damaged));
        assert_eq!(decode(b"\x02\n").err(), Some(RestoreError::Version(2)));
    }
}
