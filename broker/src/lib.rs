//! Uses the host's credentials on a guest's behalf, so that they never enter it.
