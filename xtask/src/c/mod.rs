//! The C library: its header, its installation, and the programs that test it.

pub mod abi;
pub mod install;
pub mod programs;
