//! What the end-to-end tests and the benchmarks share. The tests themselves are in `e2e/`.

mod small_image;

pub use small_image::SmallImage;
