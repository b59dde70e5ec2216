//! pkt-lines (gitprotocol-common(5)).

use std::io::{self, Read};

pub(super) const FLUSH: &[u8] = b"0000";
/// What fits a line of the smaller side band, with its length and its band.
const BAND_DATA: usize = 995;

pub(super) fn malformed() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// `None` for a flush. A line feed at the end is dropped.
pub(crate) fn read_line(input: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut head = [0; 4];
    input.read_exact(&mut head)?;
    let digit = |len: usize, byte: &u8| Some(len * 16 + char::from(*byte).to_digit(16)? as usize);
    let len = head.iter().try_fold(0, digit).ok_or_else(malformed)?;
    if len == 0 {
        return Ok(None);
    }
    let mut line = vec![0; len.checked_sub(4).ok_or_else(malformed)?];
    input.read_exact(&mut line)?;
    line.pop_if(|last| *last == b'\n');
    Ok(Some(line))
}

pub(super) fn line(data: &[u8]) -> Vec<u8> {
    [format!("{:04x}", data.len() + 4).as_bytes(), data].concat()
}

pub(super) fn in_band(band: u8, data: &[u8]) -> Vec<u8> {
    data.chunks(BAND_DATA).flat_map(|chunk| line(&[&[band], chunk].concat())).collect()
}
