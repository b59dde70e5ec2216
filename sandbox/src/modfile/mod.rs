//! `clawk.mod`: what a repository asks of its sandbox.
