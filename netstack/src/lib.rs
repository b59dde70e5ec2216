//! The guest's network in user space.
