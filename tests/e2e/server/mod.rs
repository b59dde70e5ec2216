//! `clawk serve` and `clawk ui`.

mod host_tools;
