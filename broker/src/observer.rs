//! A callback that can be replaced while others call it.

use std::sync::{Arc, PoisonError, RwLock};

type Callback<T> = Arc<dyn Fn(T) + Send + Sync>;

pub(crate) struct Observer<T>(RwLock<Option<Callback<T>>>);

impl<T> Observer<T> {
    pub(crate) fn set(&self, callback: impl Fn(T) + Send + Sync + 'static) {
        let _old =
            self.0.write().unwrap_or_else(PoisonError::into_inner).replace(Arc::new(callback));
    }

    /// No lock is held during the call, so the callback may use whatever owns this.
    pub(crate) fn tell(&self, event: T) {
        let callback = self.0.read().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some(callback) = callback {
            callback(event);
        }
    }
}

impl<T> Default for Observer<T> {
    fn default() -> Self {
        Self(RwLock::new(None))
    }
}

/// Bytes from a stranger, as short text that cannot act on a terminal or forge a line of a log.
pub(crate) fn sanitize_bytes(bytes: &[u8]) -> String {
    clawk_message::sanitize(format_args!("{:.256}", String::from_utf8_lossy(bytes)))
}
