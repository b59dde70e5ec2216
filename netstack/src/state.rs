//! What a snapshot keeps of the network: the name table, since the guest caches its addresses,
//! and which connections were open, so that they can be reset.

use crate::Protocol;
use crate::name::Name;
use crate::name_table::NameTable;
use crate::packet::FlowKey;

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

/// A version byte, a line of `GUEST_PORT>REMOTE` words, each name on its own line, and an empty line.
pub(crate) fn encode(table: &NameTable, connections: impl Iterator<Item = FlowKey>) -> Vec<u8> {
    let connections: String =
        connections.map(|key| format!("{}>{} ", key.guest_port, key.remote)).collect();
    let mut state = vec![VERSION];
    for line in [&*connections].into_iter().chain(table.names().map(Name::as_str)).chain([""]) {
        state.extend_from_slice(line.as_bytes());
        state.push(b'\n');
    }
    state
}

pub(crate) fn decode(state: &[u8]) -> Result<(NameTable, Vec<FlowKey>), RestoreError> {
    match state {
        [VERSION, body @ ..] => decode_body(body).ok_or(RestoreError::Damaged),
        [version, ..] => Err(RestoreError::Version(*version)),
        [] => Err(RestoreError::Damaged),
    }
}

fn decode_body(body: &[u8]) -> Option<(NameTable, Vec<FlowKey>)> {
    let connection = |word: &str| {
        let (port, remote) = word.split_once('>')?;
        Some(FlowKey {
            protocol: Protocol::Tcp,
            guest_port: port.parse().ok()?,
            remote: remote.parse().ok()?,
        })
    };
    let mut lines = str::from_utf8(body).ok()?.split_terminator('\n');
    let connections = lines.next()?.split_terminator(' ').map(connection).collect::<Option<_>>()?;
    lines.next_back().filter(|last| last.is_empty())?;
    let table =
        NameTable::from_names(lines.map(|line| Name::new(line).ok()).collect::<Option<_>>()?)?;
    Some((table, connections))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_state_of_this_version_is_read() {
        let mut table = NameTable::default();
        assert_eq!(decode(&encode(&table, [].into_iter())).unwrap().0.names().count(), 0);
        table.address_of(&Name::new("a.test").unwrap());
        let address = table.address_of(&Name::new("b.test").unwrap());
        let key = FlowKey {
            protocol: Protocol::Tcp,
            guest_port: 5,
            remote: std::net::SocketAddrV4::new(address, 7),
        };
        let state = encode(&table, [key].into_iter());
        assert_eq!(decode(&state).unwrap().1, [key]);

        assert_eq!(decode(&state).unwrap().0.name_at(address).unwrap().as_str(), "b.test");
        for cut in 0..state.len() {
            assert_eq!(decode(&state[..cut]).err(), Some(RestoreError::Damaged));
        }
        assert_eq!(decode(b"\x01\na.test\na.test\n\n").err(), Some(RestoreError::Damaged));
        assert_eq!(decode(b"\x02\n").err(), Some(RestoreError::Version(2)));
    }
}
