//! libibverbs, libmlx5 and librdmacm, loaded at run time.
//!
//! Only what bluebell uses is declared, under its C name. Nothing is linked: [`Verbs::load`] and its
//! like open the libraries and look each function up at a pinned symbol version, so a program builds
//! without rdma-core and starts without it.
//!
//! This crate is a part of `bluebell`, and any release may change its API.
//!
//! Every field is declared with its offset and every struct with its size. The compiler checks
//! them against the Rust layout, and `cargo xtask layout` checks them against the C headers.
#![no_std]
#![allow(non_camel_case_types)]

#[macro_use]
pub mod layout;

mod clock;
mod constants;
mod inline;
mod library;
mod mlx5dv;
mod objects;
mod queue_pair;
mod rdma_cma;
mod work;

pub use clock::*;
pub use constants::*;
pub use inline::*;
pub use library::{LoadError, Mlx5, RdmaCm, Verbs};
pub use mlx5dv::*;
pub use objects::*;
pub use queue_pair::*;
pub use rdma_cma::*;
pub use work::*;
