//! Undo without a VM.
