//! Container images as base disks, and guest kernels.
