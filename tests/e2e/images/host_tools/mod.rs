//! Tests that need docker-registry, skopeo, musl-gcc, dpkg-deb or the checkout.

mod packages;
mod registry;
mod served;
mod stock;
