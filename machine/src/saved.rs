//! A backend's saved state, tagged so that it is never read as something else.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

/// The backend's name, and the version of its state.
pub type Format = (&'static str, u32);

/// The bytes for [`Backend::save`](crate::Backend::save).
pub fn encode(format: Format, state: &impl Serialize) -> Result<Vec<u8>, Error> {
    postcard::to_stdvec(&(format, state)).map_err(|error| Error::State(error.to_string()))
}

/// Reads what [`encode`] wrote with the same `format`.
pub fn decode<T: DeserializeOwned>(format: Format, bytes: &[u8]) -> Result<T, Error> {
    let damaged = |error| Error::State(format!("its state is damaged: {error}"));
    match postcard::take_from_bytes::<(&str, u32)>(bytes).map_err(damaged)? {
        (found, state) if found == format => postcard::from_bytes(state).map_err(damaged),
        ((name, version), _) => Err(Error::State(format!("it is for {name:?}, version {version}"))),
    }
}
